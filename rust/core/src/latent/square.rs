//! Functions of small square matrices.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::product;
use crate::linalg::eigen::direct;
use crate::runtime::pool;

/// Eigenvalues below this share of the largest are raised to it before a negative power is taken.
const LEAST_EIGENVALUE: f64 = 1e-14;
/// The norm up to which the exponential is summed as a series, whose terms then fall from the first on.
const SERIES_NORM: f64 = 0.5;

/// A positive semidefinite matrix that is not 0, raised to `exponent`.
pub fn power(matrix: &Matrix, exponent: f64) -> Result<Matrix> {
    let pairs = direct::solve(matrix)?;
    let (least, mut scaled) = (LEAST_EIGENVALUE * pairs.values[0], Matrix::of(pairs.vectors.view())?);
    for (i, value) in pairs.values.iter().enumerate() {
        level1::scale(scaled.row_mut(i), libm::pow(value.max(least), exponent));
    }
    product(pairs.vectors.view().t(), scaled.view())
}

/// (A Aᵀ)^`exponent` A. With -½ that is the orthogonal matrix nearest to A, and with -1 its inverse, transposed.
pub fn with_gram_power(matrix: &Matrix, exponent: f64) -> Result<Matrix> {
    product(power(&product(matrix.view(), matrix.view().t())?, exponent)?.view(), matrix.view())
}

/// The exponential of a finite matrix, by scaling and squaring.
pub fn exponential(matrix: View) -> Result<Matrix> {
    let (mut small, mut sum) = (Matrix::of(matrix)?, Matrix::identity(matrix.shape().0)?);
    let norm = level1::squared_norm(small.padded()).sqrt();
    let squarings = if norm > SERIES_NORM { libm::ilogb(norm / SERIES_NORM) + 1 } else { 0 };
    level1::scale(small.padded_mut(), libm::scalbn(1.0, -squarings));
    let (mut term, mut order) = (Matrix::of(small.view())?, 1.0);
    while level1::largest(term.padded()) > f64::EPSILON / 4.0 {
        pool::checkpoint()?;
        sum.add(&term);
        (term, order) = (product(term.view(), small.view())?, order + 1.0);
        level1::scale(term.padded_mut(), 1.0 / order);
    }
    (0..squarings).try_fold(sum, |sum, _| product(sum.view(), sum.view()))
}
