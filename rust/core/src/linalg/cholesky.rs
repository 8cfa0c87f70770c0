//! Whether a matrix that a user gives is symmetric, and whether it is definite.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::dispatch;
use crate::runtime::{partition, pool};

/// Rows of the Cholesky factor that one matrix product brings up to date.
const BLOCK: usize = 48;

/// Whether the row-major `matrix` equals its transpose.
pub fn is_symmetric(matrix: &[f64], size: usize) -> bool {
    (0..size).all(|i| (0..i).all(|j| matrix[i * size + j] == matrix[j * size + i]))
}

/// Sets `out` to the mean of the finite, row-major `matrix` and its transpose.
///
/// Stops at the first entry that is further from its mirror image than the share `tolerance` of the largest in its own
/// row and column. Were it the largest of all, one large variance would excuse all the others.
pub fn symmetrize(matrix: &[f64], size: usize, tolerance: f64, out: &mut [f64]) -> Option<usize> {
    let mut sizes: Vec<f64> = matrix.chunks(size).map(level1::largest).collect();
    for row in matrix.chunks(size) {
        sizes.iter_mut().zip(row).for_each(|(largest, entry)| *largest = largest.max(entry.abs()));
    }
    sizes.iter_mut().for_each(|largest| *largest = (*largest / 2.0).sqrt());
    for i in 0..size {
        for j in i..size {
            let (half, other) = (matrix[i * size + j] / 2.0, matrix[j * size + i] / 2.0);
            if (half - other).abs() > tolerance * sizes[i] * sizes[j] {
                return Some(i * size + j);
            }
            (out[i * size + j], out[j * size + i]) = (half + other, half + other);
        }
    }
    None
}

/// What turns a covariance `matrix` into correlations. A variance of 0 may be a small one that was rounded.
pub fn deviations(matrix: View) -> Vec<f64> {
    let variances = (0..matrix.shape().0).map(|i| matrix.at(i, i));
    let largest = variances.clone().fold(0.0, f64::max);
    let instead = if largest > 0.0 { largest } else { 1.0 };
    variances.map(|variance| if variance == 0.0 { instead } else { variance }.sqrt()).collect()
}

/// Whether every eigenvalue of the correlations of `matrix` is above `-shift`.
pub fn is_definite(matrix: View, shift: f64) -> Result<bool> {
    let (size, gains) = (matrix.shape().0, deviations(matrix).iter().map(|x| 1.0 / x).collect::<Vec<_>>());
    cholesky(&mut Matrix::from_fn(size, size, |i, j| matrix.at(i, j) * gains[i] * gains[j])?, shift)
}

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
