//! The first pass over a tensor without gaps: its mean, its sum of squares, and a step of subspace iteration to start
//! from.

use std::ops::Range;

use super::cells::COUNT;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes::SURVEY_WIDTH;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::double_double::two_sum;
use crate::kernel::skinny::lines::Lines;
use crate::kernel::skinny::{axpy, dot};
use crate::linalg::orthonormalize::{Draw, orthonormalize};
use crate::linalg::tolerances::Centering;
use crate::model::{Frame, Options, Standardization};
use crate::moments::{Extent, Moments, Precision, Weighting};
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{memory, partition, pool};

/// Sums of squares that need no change of units, and that show every cell to be finite.
const PLAIN_TOTALS: Range<f64> = 1e-50..1e50;
/// The columns are cut into this many parts, each of which has sums for all rows.
const PARTS: usize = 8;

pub struct Survey {
    pub frame: Frame,
    /// The sum of the squares of the cells, in the frame.
    pub total: f64,
    /// [`random_scores`] times Z Zᵀ, if they came with the same pass.
    pub images: Option<Matrix>,
}

impl Survey {
    pub fn new(table: Table, options: &Options, draw: &mut Draw) -> Result<Self> {
        if let Some(survey) = Self::in_place(table, options.center, draw)? {
            return Ok(survey);
        }
        let scaling = Standardization::new(
            &Moments::of(table, Weighting::default(), Extent::Diagonal, Precision::Double)?,
            options,
        )?;
        Ok(Self { total: scaling.trace() * table.shape().0 as f64, frame: scaling.frame, images: None })
    }

    /// The survey of long rows of floats, which are measured from the first row while the mean is not yet known.
    ///
    /// Scores that sum to 0 have the same faces about that row as about the mean. `None` if too much cancels.
    fn in_place(table: Table, center: bool, draw: &mut Draw) -> Result<Option<Self>> {
        let (rows, cols) = table.shape();
        let (mut reference, mut remainder) = (memory::zeros(cols)?, memory::zeros(cols)?);
        if center {
            table.rows(0..1).for_each(|_, j, x, _| reference[j] = x);
        }
        let shifts = Vec::from_iter(reference.iter().map(|x: &f64| -x));
        let is_long = |lines: &Lines| lines.are_rows() && cols >= 2 * SURVEY_WIDTH;
        let Some(lines) = Lines::new(table, Some(&shifts)).filter(is_long) else { return Ok(None) };
        let centered = |mut scores: Matrix| {
            for r in (0..scores.rows()).filter(|_| center) {
                let mean = level1::sum(scores.row(r)) / rows as f64;
                scores.row_mut(r).iter_mut().for_each(|score| *score -= mean);
            }
            scores
        };
        let (scores, mut sums) = (centered(random_scores(rows, draw)?), memory::zeros(cols)?);
        let (images, squares) = power_step(lines, scores.view(), &mut sums)?;
        level1::scale(&mut sums, if center { 1.0 / rows as f64 } else { 0.0 });
        let total = squares - rows as f64 * level1::sum(&Vec::from_iter(sums.iter().map(|mean| mean * mean)));
        if !PLAIN_TOTALS.contains(&total) || Centering::FirstObservation.cancels(squares - total, squares) {
            return Ok(None);
        }
        for ((high, low), &mean) in reference.iter_mut().zip(&mut remainder).zip(&sums) {
            [*high, *low] = two_sum(*high, mean);
        }
        let frame = Frame { reference, remainder, scale: vec![1.0; cols], exponent: 0 };
        Ok(Some(Self { frame, total, images: Some(centered(images)) }))
    }
}

/// `scores` times L Lᵀ for the rows L of `lines`, and the sum of the squares of L.
///
/// `sums` become those of its columns. Each band of columns is read from memory once, and then from the cache.
fn power_step(lines: Lines, scores: View, sums: &mut [f64]) -> Result<(Matrix, f64)> {
    let ((rows, cols), count) = (lines.shape(), scores.shape().0);
    let weights = Matrix::from_fn(count + 1, rows, |r, i| if r < count { scores.at(r, i) } else { 1.0 })?;
    let part = |(part, mut sums): (Range<usize>, Target)| {
        let (mut images, mut faces) = (Matrix::zeros(count, rows)?, Matrix::zeros(count + 1, part.len())?);
        let (lines, mut squares) = (lines.part(0..rows, part.clone()), 0.0);
        for band in partition::cut_evenly(0..part.len(), SURVEY_WIDTH) {
            pool::checkpoint()?;
            let (lines, mut faces) = (lines.part(0..rows, band.clone()), faces.view_mut().cols(band));
            axpy::update(&mut Target::of(faces.reborrow()), Update::Set, weights.view(), lines);
            squares += lines.sum_of_squares();
            dot::for_each(lines, faces.view().rows(0..count), false, |i, r, sum| images[(r, i)] += sum);
        }
        sums.assign(faces.view().rows(count..count + 1));
        Ok((images, squares))
    };
    let size = cols.div_ceil(PARTS).next_multiple_of(partition::GRAIN).max(SURVEY_WIDTH);
    let parts = Target::of(ViewMut::new(sums, 1, cols, cols)).bands(partition::cut_evenly(0..cols, size));
    pool::reduce(parts, 2.0 * rows as f64 * cols as f64 * CELL_NANOS, part, |total, part| {
        total.1 += part.1;
        total.0.merge(part.0)
    })
}

/// [`COUNT`] orthonormal rows of this length, or as many as there can be.
pub fn random_scores(length: usize, draw: &mut Draw) -> Result<Matrix> {
    let mut scores = Matrix::zeros(COUNT.min(length), length)?;
    orthonormalize(scores.view_mut(), 0, draw).map(|()| scores)
}
