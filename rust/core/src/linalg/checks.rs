//! Whether a matrix that a user gives is symmetric, and whether it is definite.

use super::cholesky::cholesky;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};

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

/// The deviations that turn a covariance `matrix` into correlations.
///
/// A variance of 0 may be a small one that was rounded, so the largest stands in for it.
pub fn deviations(matrix: View) -> Vec<f64> {
    let variances = (0..matrix.shape().0).map(|i| matrix.at(i, i));
    let largest = variances.clone().fold(0.0, f64::max);
    let instead = if largest > 0.0 { largest } else { 1.0 };
    variances.map(|variance| if variance == 0.0 { instead } else { variance }.sqrt()).collect()
}

/// Whether every eigenvalue of the correlations of `matrix` is above `-shift`.
pub fn is_definite(matrix: View, shift: f64) -> Result<bool> {
    let (size, inverses) = (matrix.shape().0, deviations(matrix).iter().map(|x| 1.0 / x).collect::<Vec<_>>());
    cholesky(&mut Matrix::from_fn(size, size, |i, j| matrix.at(i, j) * inverses[i] * inverses[j])?, shift)
}
