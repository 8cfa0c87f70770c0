//! Cholesky factors: blocked, like LAPACK's `dpotrf`, and row by row for a small matrix that may be singular.

use super::dense::Dense;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::dispatch;
use crate::kernel::simd::lanes::Lanes;
use crate::runtime::{partition, pool};

/// Rows of the Cholesky factor that one matrix product brings up to date.
const BLOCK: usize = 48;
/// A pivot below this share of its diagonal entry is mostly rounding.
pub const RESOLVED: f64 = 1e-11;

/// Turns the upper triangle of A into the U for which Uᵀ U = A + `shift` I, or returns false if there is none.
pub fn cholesky(upper: &mut Matrix, shift: f64) -> Result<bool> {
    let size = upper.rows();
    for rows in partition::cut(size, BLOCK) {
        let (done, rest) = upper.view_mut().split(rows.start);
        let (done, mut block) = (done.view().cols(rows.start..size), rest.rows(0..rows.len()).cols(rows.start..size));
        if rows.start > 0 {
            pool::checkpoint()?;
            multiply(Target::of(block.reborrow()), Update::Subtract, done.cols(0..rows.len()).t(), done)?;
        }
        for i in 0..rows.len() {
            let (mut above, mut below) = block.reborrow().split(i + 1);
            let row = above.row(i);
            let pivot = row[i] + shift;
            if pivot <= 0.0 || !pivot.is_finite() {
                return Ok(false);
            }
            row[i] = pivot;
            // Whole vectors are quicker. What they spoil lies left of the diagonal, and is not read again.
            let first = i / 8 * 8;
            level1::scale(&mut row[first..], 1.0 / pivot.sqrt());
            dispatch!(simd => for j in i + 1..rows.len() {
                level1::add_multiple_with(simd, &mut below.row(j - i - 1)[first..], -row[j], &row[first..]);
            });
        }
    }
    Ok(true)
}

/// The L for which L Lᵀ is `gram`, and the pivots.
///
/// A row whose pivot is lost in rounding gets the pivot 0, and later rows are not reduced by it.
#[inline(always)]
pub fn lower_factor<M: Dense>(gram: &M) -> Result<(M, Vec<M::Entry>)> {
    let (size, zero) = (gram.shape().0, gram.number(0.0));
    let (mut lower, mut pivots) = (M::tabulate(size, size, |_, _| zero)?, vec![zero; size]);
    for i in 0..size {
        for j in 0..i {
            let entry = (gram[(i, j)] - lower.row_dot(j, &lower.row(i)[..j])) / lower[(j, j)];
            lower[(i, j)] = entry.select(pivots[j].above(zero), zero);
        }
        let (pivot, least) = (gram[(i, i)] - lower.row_dot(i, lower.row(i)), gram[(i, i)] * RESOLVED);
        pivots[i] = pivot.select(pivot.above(least), zero);
        lower[(i, i)] = pivot.max(least).max(zero + f64::MIN_POSITIVE).sqrt();
    }
    Ok((lower, pivots))
}

/// As [`lower_factor`], with the inverse of L.
#[inline(always)]
pub fn inverse_factor<M: Dense>(gram: &M) -> Result<(M, Vec<M::Entry>)> {
    let (size, zero, (mut factor, pivots)) = (gram.shape().0, gram.number(0.0), lower_factor(gram)?);
    let mut row = vec![zero; size];
    for i in 0..size {
        row.fill(zero);
        row[i] = zero + 1.0;
        for j in (0..i).filter(|&j| M::Entry::any(pivots[j].above(zero))) {
            factor.add_row_to(j, zero - factor[(i, j)], &mut row[..(j + 1).next_multiple_of(8).min(size)]);
        }
        let unit = (zero + 1.0) / factor[(i, i)];
        for (entry, &x) in factor.row_mut(i).iter_mut().zip(&row) {
            *entry = x * unit;
        }
    }
    Ok((factor, pivots))
}
