//! Rows with gaps, and small systems that are solved for as many of them at once as a vector has lanes.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use crate::Result;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::{InstructionSet, Simd, dispatch};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::pool;

/// The most lanes of `f64` that a vector has.
pub(in crate::kernel) const WIDEST: usize = 8;
/// Only rounding can bring a pivot below this, for the noise has a floor.
const MIN_PIVOT: f64 = 1e-15;
/// The product of this many pivots can neither underflow nor overflow.
const PIVOT_RUN: usize = 16;
/// Sweeps and other updates that are added to a system at once, which spares reading and writing it.
pub(in crate::kernel) const DEPTH: usize = 4;
/// A vector of rows with more work than this, in vector operations, asks whether to stop.
const POLLED_WORK: usize = 1 << 18;

/// A block of rows with 0 in each gap.
pub struct Gappy {
    pub cells: Panel<f64>,
    /// The columns of the gaps of row i are `columns[starts[i]..starts[i + 1]]`.
    columns: Vec<u32>,
    starts: Vec<usize>,
    /// The rows that are used, most gaps first, so that those which share a vector have about as many.
    order: Vec<usize>,
    /// What [`Self::groups`] shows, for vectors of this many lanes.
    listed: Vec<[u32; WIDEST]>,
    lanes: usize,
    /// No gap lies at or beyond this column.
    pub(in crate::kernel) cols: usize,
}

impl Gappy {
    /// From cells with NaN in each gap. A row that is not `used` has 0 there too, but no gaps are listed for it.
    pub fn new(mut cells: Panel<f64>, used: impl Fn(usize) -> bool) -> Result<Self> {
        let (rows, cols) = cells.view().shape();
        let (mut columns, mut starts) = (Vec::new(), vec![0]);
        let view = cells.view_mut(rows);
        for (i, row) in view.values.chunks_mut(view.row_step).take(rows).enumerate() {
            let (row, padding) = row.split_at_mut(cols);
            padding.fill(0.0);
            dispatch!(_ => for (index, cells) in row.chunks_mut(64).enumerate() {
                let mut bits = cells.iter().enumerate().fold(0u64, |bits, (l, x)| bits | u64::from(x.is_nan()) << l);
                cells.iter_mut().for_each(|x| *x = if x.is_nan() { 0.0 } else { *x });
                while bits != 0 && used(i) {
                    columns.push(64 * index as u32 + bits.trailing_zeros());
                    bits &= bits - 1;
                }
            });
            starts.push(columns.len());
        }
        let mut order: Vec<usize> = (0..rows).filter(|&i| used(i)).collect();
        order.sort_by_key(|&i| std::cmp::Reverse(starts[i + 1] - starts[i]));
        let (mut listed, lanes) = (Vec::new(), InstructionSet::current().vector_bytes() / size_of::<f64>());
        for rows in order.chunks(lanes) {
            let (first, gaps) = (listed.len(), |row: usize| &columns[starts[row]..starts[row + 1]]);
            listed.resize(first + gaps(rows[0]).len(), [cols as u32; WIDEST]);
            for (lane, &row) in rows.iter().enumerate() {
                listed[first..].iter_mut().zip(gaps(row)).for_each(|(to, &column)| to[lane] = column);
            }
        }
        Ok(Self { cells, columns, starts, order, listed, lanes, cols })
    }

    pub fn gaps(&self, row: usize) -> &[u32] {
        &self.columns[self.starts[row]..self.starts[row + 1]]
    }

    /// The most gaps that a row has.
    pub(in crate::kernel) fn most(&self) -> usize {
        self.order.first().map_or(0, |&row| self.gaps(row).len())
    }

    /// The rows that are used, a vector of them at a time, with the columns of their first gaps, their second, and so on.
    ///
    /// Rows with fewer gaps than the first are padded with the column after the last.
    #[inline(always)]
    pub(in crate::kernel) fn groups<S: Simd>(&self) -> impl Iterator<Item = (&[usize], &[[u32; WIDEST]])> {
        assert_eq!(self.lanes, S::f64s::LEN);
        let mut rest = &self.listed[..];
        self.order
            .chunks(S::f64s::LEN)
            .map(move |rows| (rows, rest.split_off(..self.gaps(rows[0]).len()).unwrap_or_default()))
    }
}

#[inline(always)]
pub(in crate::kernel) fn poll(work: usize) -> Result<()> {
    if work > POLLED_WORK { pool::checkpoint() } else { Ok(()) }
}

/// The place of entry (i, j) of a symmetric matrix that is stored as the rows of its lower triangle.
#[inline(always)]
pub fn place(i: usize, j: usize) -> usize {
    i.max(j) * (i.max(j) + 1) / 2 + i.min(j)
}

/// Turns the lower triangle of -M into that of M⁻¹, by sweeps, and returns the logarithm of det M.
///
/// A sweep clears its row and column, and adds u uᵀ over the pivot, where u is that column with -1 for the pivot. `pending`
/// holds the u that are still to be added, and is as long as M is wide.
#[inline(always)]
pub(in crate::kernel) fn invert_negative<S: Simd>(
    simd: S,
    matrix: &mut [S::f64s],
    pending: &mut [[S::f64s; DEPTH]],
) -> Result<S::f64s> {
    let (size, zero, one) = (pending.len(), S::f64s::splat(simd, 0.0), S::f64s::splat(simd, 1.0));
    let (mut logarithm, mut product) = (zero, one);
    for first in (0..size).step_by(DEPTH) {
        poll(size * size * size)?;
        let mut inverses = [zero; DEPTH];
        // Each call is compiled for its own `q`, so that its loops unroll.
        let mut pivot = sweep::<S, 0>(simd, matrix, pending, first, &mut inverses);
        pivot *= sweep::<S, 1>(simd, matrix, pending, first, &mut inverses);
        pivot *= sweep::<S, 2>(simd, matrix, pending, first, &mut inverses);
        product *= pivot * sweep::<S, 3>(simd, matrix, pending, first, &mut inverses);
        add_outer::<S>(matrix, pending, inverses);
        if (first + DEPTH).is_multiple_of(PIVOT_RUN) || first + DEPTH >= size {
            for lane in 0..S::f64s::LEN {
                logarithm[lane] += ln(product[lane]);
            }
            product = one;
        }
    }
    Ok(logarithm)
}

/// The logarithm of a positive normal number, to a few ulps. It has no branch or call, so a loop of it is vectorised.
#[inline(always)]
fn ln(x: f64) -> f64 {
    let power = (x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i64) >> 52;
    let near_one = f64::from_bits(x.to_bits().wrapping_sub((power << 52) as u64));
    // The series of 2 atanh s, whose terms fall by a factor of 34 or more.
    let (s, mut sum) = ((near_one - 1.0) / (near_one + 1.0), 0.0);
    for term in (0..10).rev() {
        sum = sum * (s * s) + 2.0 / f64::from(2 * term + 1);
    }
    f64::from(power as i32) * LN_2 + s * sum
}

/// Adds to a lower triangle the outer product of each of the [`DEPTH`] columns of `lines` with itself, times its factor.
#[inline(always)]
fn add_outer<S: Simd>(mut matrix: &mut [S::f64s], lines: &[[S::f64s; DEPTH]], factors: [S::f64s; DEPTH]) {
    // Two rows at a time share each line that is read.
    let odd = lines.len() % 2;
    if odd == 1 {
        matrix[0] = add_line::<S>(matrix[0], &lines[0], &times::<S>(lines[0], &factors));
        matrix = &mut matrix[1..];
    }
    for i in (odd..lines.len()).step_by(2) {
        let (upper, lower) = matrix.split_off_mut(..2 * i + 3).unwrap_or_default().split_at_mut(i + 1);
        let shares = [times::<S>(lines[i], &factors), times::<S>(lines[i + 1], &factors)];
        for ((upper, lower), &line) in upper.iter_mut().zip(lower.iter_mut()).zip(lines) {
            (*upper, *lower) = (add_line::<S>(*upper, &line, &shares[0]), add_line::<S>(*lower, &line, &shares[1]));
        }
        lower[i + 1] = add_line::<S>(lower[i + 1], &lines[i + 1], &shares[1]);
    }
}

#[inline(always)]
fn times<S: Simd>(mut line: [S::f64s; DEPTH], factors: &[S::f64s; DEPTH]) -> [S::f64s; DEPTH] {
    for q in 0..DEPTH {
        line[q] *= factors[q];
    }
    line
}

#[inline(always)]
fn add_line<S: Simd>(mut sum: S::f64s, line: &[S::f64s; DEPTH], shares: &[S::f64s; DEPTH]) -> S::f64s {
    for q in 0..DEPTH {
        sum = line[q].mul_add(shares[q], sum);
    }
    sum
}

/// Makes the sweep of row `first + Q` pending, if there is such a row, and returns its pivot.
#[inline(always)]
fn sweep<S: Simd, const Q: usize>(
    simd: S,
    matrix: &mut [S::f64s],
    pending: &mut [[S::f64s; DEPTH]],
    first: usize,
    inverses: &mut [S::f64s; DEPTH],
) -> S::f64s {
    let (p, zero, one) = (first + Q, S::f64s::splat(simd, 0.0), S::f64s::splat(simd, 1.0));
    let Some(own) = pending.get(p) else { return one };
    let (mut shares, mut at) = (*inverses, place(p, 0));
    for q in 0..Q {
        shares[q] *= own[q];
    }
    for (i, line) in pending.iter_mut().enumerate() {
        let mut entry = std::mem::replace(&mut matrix[at], zero);
        for q in 0..Q {
            entry = line[q].mul_add(shares[q], entry);
        }
        line[Q] = entry;
        at += if i < p { 1 } else { i + 1 };
    }
    let pivot = (-pending[p][Q]).max(MIN_PIVOT);
    (pending[p], inverses[Q]) = ([zero; DEPTH], one / pivot);
    pending[p][Q] = -one;
    pivot
}

/// Sets `out` to the symmetric `matrix`, stored as for [`place`], times `x`.
#[inline(always)]
pub(in crate::kernel) fn multiply<S: Simd>(simd: S, matrix: &[S::f64s], x: &[S::f64s], out: &mut [S::f64s]) {
    for i in 0..out.len() {
        let line = &matrix[place(i, 0)..][..=i];
        out[i] = dot(simd, line, x);
        add_multiple::<S>(&mut out[..i], x[i], line);
    }
}

/// Over the length of `x`.
#[inline(always)]
pub(in crate::kernel) fn dot<S: Simd>(simd: S, x: &[S::f64s], y: &[S::f64s]) -> S::f64s {
    let mut sum = S::f64s::splat(simd, 0.0);
    for (x, &y) in x.iter().zip(y) {
        sum = x.mul_add(y, sum);
    }
    sum
}

#[inline(always)]
fn add_multiple<S: Simd>(y: &mut [S::f64s], factor: S::f64s, x: &[S::f64s]) {
    for (y, x) in y.iter_mut().zip(x) {
        *y = x.mul_add(factor, *y);
    }
}

/// The `values` of `rows`, a lane for each, and 0 in the lanes that are left.
#[inline(always)]
pub(in crate::kernel) fn pick<S: Simd>(simd: S, values: &[f64], rows: &[usize]) -> S::f64s {
    let mut picked = S::f64s::splat(simd, 0.0);
    rows.iter().enumerate().for_each(|(lane, &row)| picked[lane] = values[row]);
    picked
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_logarithm_agrees_with_that_of_the_library() {
        for x in (-3000..3000).flat_map(|i| [1.0001_f64, 1.21].map(|base| base.powi(i))) {
            assert!((super::ln(x) - x.ln()).abs() <= 4.0 * f64::EPSILON * x.ln().abs());
        }
    }
}
