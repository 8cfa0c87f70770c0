//! The dissimilarities and weights of all pairs, and the metric stress, by one pass over their upper triangle.

use std::ops::Range;

use super::Request;
use super::descent::Loss;
use crate::Result;
use crate::embed::pairs::Symmetric;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::distance::stress::{Row, Sums};
use crate::kernel::simd::dispatch;
use crate::runtime::cost::TASK_NANOS;
use crate::runtime::{memory, partition, pool};

const ROWS: usize = Sums::ROWS;
/// Nanoseconds that one core takes for a pair on each axis.
pub const AXIS_NANOS: f64 = 0.15;
/// A part has at least this many rows, to repay the gradient that it has to itself.
const PART_ROWS: usize = 64;
/// The bytes that non-metric scaling adds for each entry of the square matrix.
const ORDINAL_BYTES: f64 = 17.0;
/// A loop over pairs looks for Ctrl-C after this many.
const POLLED_PAIRS: usize = 1 << 16;

pub struct Targets {
    /// Both triangles. The diagonal, the padding and the pairs that are unknown or weigh nothing are NaN.
    dissimilarities: Matrix,
    weights: Option<Matrix>,
    /// The sum of the weights of each point's known pairs.
    pub degrees: Vec<f64>,
    /// Σ w δ².
    pub total: f64,
    /// Whether every pair counts.
    pub is_complete: bool,
}

/// Both triangles of `matrix` times `unit`, with no negative rounding. The diagonal and the padding are `blank`.
fn square(matrix: Symmetric, unit: f64, blank: f64) -> Result<Matrix> {
    let size = matrix.size();
    let mut square = Matrix::from_rows(size, size, |i, row| {
        dispatch!(_ => row[i + 1..].iter_mut().zip(matrix.after(i)).for_each(|(out, x)| *out = x.abs() * unit));
        row[i] = blank;
    })?;
    mirror(&mut square)?;
    let stride = square.stride();
    square.padded_mut().chunks_mut(stride).for_each(|row| row[size..].fill(blank));
    Ok(square)
}

/// Copies the upper triangle to the lower one.
fn mirror(square: &mut Matrix) -> Result<()> {
    for rows in partition::cut(square.rows(), PART_ROWS) {
        pool::checkpoint()?;
        let (above, below) = square.view_mut().split(rows.start);
        below.rows(0..rows.len()).cols(0..rows.start).assign(above.view().cols(rows.clone()).t());
        rows.clone().for_each(|i| (rows.start..i).for_each(|j| square[(i, j)] = square[(j, i)]));
    }
    Ok(())
}

impl Targets {
    /// Refuses at once a problem too large for the memory, with its list of pairs if it is `ordinal`.
    pub fn new(request: &Request, ordinal: bool) -> Result<Self> {
        let size = request.dissimilarities.size();
        let bytes = if request.weights.is_some() { 16.0 } else { 8.0 } + if ordinal { ORDINAL_BYTES } else { 0.0 };
        memory::ensure(bytes * size as f64 * size as f64, || {
            "Scale a sample of the points, and place the others with transform.".into()
        })?;
        let mut dissimilarities = square(request.dissimilarities, request.unit, f64::NAN)?;
        let weights = request.weights.map(|(weights, unit)| square(weights, unit, 0.0)).transpose()?;
        let (mut degrees, mut total, mut known) = (memory::zeros(size)?, 0.0, 0);
        let (ones, mut counted, mut values) = (memory::filled(size, 1.0)?, memory::zeros(size)?, memory::zeros(size)?);
        for i in 0..size {
            pool::checkpoint()?;
            let (row, weights) = (dissimilarities.row_mut(i), weights.as_ref().map_or(&ones[..], |all| all.row(i)));
            dispatch!(_ => for ((target, &weight), (counted, value)) in
                row.iter_mut().zip(weights).zip(counted.iter_mut().zip(&mut values))
            {
                let counts = (weight > 0.0) & !target.is_nan();
                (*counted, *value, *target) = if counts { (weight, *target, *target) } else { (0.0, 0.0, f64::NAN) };
                known += usize::from(counts);
            });
            (degrees[i], total) = (level1::sum(&counted), total + level1::weighted_squares(&values, &counted) / 2.0);
        }
        Ok(Self { dissimilarities, weights, degrees, total, is_complete: known == size * (size - 1) })
    }

    pub fn size(&self) -> usize {
        self.degrees.len()
    }

    pub fn symmetric(&self) -> Symmetric<'_> {
        Symmetric::Square(self.dissimilarities.view())
    }

    /// The pairs of point `i` with those `from` on.
    pub fn row(&self, i: usize, from: usize) -> Row<'_> {
        let start = i * self.dissimilarities.stride();
        let weights = self.weights.as_ref().map(|all| &all.padded()[start..]);
        Row { targets: &self.dissimilarities.padded()[start..], weights, from }
    }

    /// Gives each of these pairs (i, j), with i < j, a new dissimilarity. `total` keeps its value.
    pub fn replace(&mut self, pairs: impl Iterator<Item = ((usize, usize), f64)>) -> Result<()> {
        pairs.enumerate().try_for_each(|(count, (place, value))| {
            self.dissimilarities[place] = value;
            if count.is_multiple_of(POLLED_PAIRS) { pool::checkpoint() } else { Ok(()) }
        })?;
        mirror(&mut self.dissimilarities)
    }
}

/// The coordinates of these points, for each axis.
pub fn gather<const N: usize>(points: &Matrix, which: [usize; N], few: &mut Vec<[f64; N]>) {
    few.clear();
    few.extend((0..points.rows()).map(|axis| which.map(|i| points[(axis, i)])));
}

/// The rows of the upper triangle, in parts of equal area, and the time of a pass over all.
fn parts(points: &Matrix) -> (impl ExactSizeIterator<Item = Range<usize>> + Send + use<>, f64) {
    let size = points.cols();
    let nanos = (size as f64).powi(2) / 2.0 * points.rows() as f64 * AXIS_NANOS;
    let useful = ((nanos / (2.0 * TASK_NANOS)) as usize).min(size / PART_ROWS);
    let count: usize = 1 << useful.clamp(1, partition::MAX_PARTS).ilog2();
    let edge = move |i: usize| {
        let below = size as f64 * (1.0 - i as f64 / count as f64).sqrt();
        (size - below as usize).next_multiple_of(ROWS).min(size)
    };
    ((0..count).map(move |i| edge(i)..edge(i + 1)), nanos)
}

/// The points of a `band` of rows, each with its first pair. Those that pad a short band have no pairs.
fn members(band: &Range<usize>, size: usize) -> [(usize, usize); ROWS] {
    std::array::from_fn(|i| if i < band.len() { (band.start + i, band.start + i + 1) } else { (band.start, size) })
}

impl Loss for &Targets {
    fn evaluate(&mut self, points: &Matrix) -> Result<(f64, Matrix)> {
        let ((axes, size), (parts, nanos)) = (points.view().shape(), parts(points));
        let part = |rows: Range<usize>| {
            pool::checkpoint()?;
            let (mut sums, mut few) = (Sums::new(axes, size)?, Vec::new());
            for band in partition::cut_range(rows, ROWS) {
                let members = members(&band, size);
                gather(points, members.map(|(i, _)| i), &mut few);
                sums.add(&members.map(|(i, from)| self.row(i, from)), &few, points);
                for (axis, i) in (0..axes).flat_map(|axis| band.clone().map(move |i| (axis, i))) {
                    let own = sums.own_pull(axis, i - band.start);
                    sums.pull[(axis, i)] += own;
                }
            }
            Ok((sums.stress / 2.0, sums.pull))
        };
        pool::reduce(parts, nanos, part, merge)
    }
}

/// Adds one part's loss and gradient to those of all.
pub fn merge(all: &mut (f64, Matrix), part: (f64, Matrix)) -> Result<()> {
    all.0 += part.0;
    all.1.merge(part.1)
}

/// The stress-1 of `points`, without a copy of the dissimilarities, all of which must be known.
pub fn stress_in_place(dissimilarities: Symmetric, unit: f64, points: &Matrix) -> Result<f64> {
    let ((axes, size), (parts, nanos)) = (points.view().shape(), parts(points));
    let sums = partition::map_blocks(parts, nanos, |rows| {
        let (mut sums, mut few, mut total) = (Sums::new(axes, size)?, Vec::new(), 0.0);
        let mut copy = Matrix::zeros(ROWS, size)?;
        copy.padded_mut().fill(f64::NAN);
        for band in partition::cut_range(rows, ROWS) {
            pool::checkpoint()?;
            for i in band.clone() {
                let row = &mut copy.row_mut(i - band.start)[i + 1..];
                dispatch!(_ => row.iter_mut().zip(dissimilarities.after(i)).for_each(|(out, x)| *out = x * unit));
                total += level1::squared_norm(row);
            }
            let members = members(&band, size);
            gather(points, members.map(|(i, _)| i), &mut few);
            let row =
                |i: usize| Row { targets: &copy.padded()[i * copy.stride()..], weights: None, from: members[i].1 };
            let ahead = std::array::from_fn(|i| dissimilarities.after((band.end + i).min(size - 1)));
            sums.add_stress(&std::array::from_fn(row), &few, points, ahead);
        }
        Ok((sums.stress, total))
    })?;
    let (stress, total) = sums.iter().fold((0.0, 0.0), |all, part| (all.0 + part.0, all.1 + part.1));
    Ok(if total > 0.0 { (stress / total).sqrt() } else { 0.0 })
}
