//! A symmetric matrix that need only be multiplied with.

use crate::Result;
use crate::kernel::blas::symv;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::product;
use crate::linalg::tolerances::{LEAST_BESIDE, MATRIX_NOISE, SPANNED};
use crate::runtime::cost::{SYMV_VECTORS, matrix_nanos};

/// Only [`super::solve`] asks about single rows or the noise beside vectors, and so no eigenvalue is then negative.
pub trait Operator {
    fn size(&self) -> usize;
    /// The rows of `vectors` times the matrix.
    fn apply(&self, vectors: View) -> Result<Matrix>;
    /// The time of [`Self::apply`] for `count` vectors, on one core.
    fn nanos(&self, count: usize) -> f64;
    /// The vectors that Lanczos should multiply at once for `_count` pairs, unless [`Self::nanos`] is to decide.
    fn block_width(&self, _count: usize) -> Option<usize> {
        None
    }
    /// Whether row `_i` is known to hold only zeros.
    fn is_empty(&self, _i: usize) -> bool {
        false
    }
    /// The least entry above 0 on the diagonal, if that is known.
    fn least_diagonal(&self) -> f64 {
        f64::INFINITY
    }
    /// The largest eigenvalue that the rounding in [`Self::apply`] could feign.
    fn noise(&self) -> f64 {
        0.0
    }
    /// As [`Self::noise`], for vectors orthogonal to the eigenvectors `_found`.
    fn noise_beside(&self, _found: View) -> f64 {
        self.noise()
    }
}

/// For each coordinate axis, the share of its square that lies outside the span of the eigenvectors `found`.
///
/// It is 0 for a column that they span, as they do one that is far larger than the others. A vector orthogonal to them
/// has so small an entry there that the column adds no more to a product than the others do, and so no more rounding.
pub fn shares_beside(found: View) -> Vec<f64> {
    let (count, cols) = found.shape();
    let beside = |j: usize| 1.0 - (0..count).map(|i| found.at(i, j).powi(2)).sum::<f64>();
    (0..cols).map(beside).map(|share| if share > SPANNED { share } else { 0.0 }).collect()
}

/// The least of these `values` that is above 0.
pub fn least_positive(values: &[f64]) -> f64 {
    values.iter().fold(f64::INFINITY, |least, &value| if value > 0.0 { least.min(value) } else { least })
}

impl Operator for Matrix {
    fn size(&self) -> usize {
        self.rows()
    }

    fn apply(&self, vectors: View) -> Result<Matrix> {
        if vectors.shape().0 <= SYMV_VECTORS {
            return symv::product(vectors, self);
        }
        // As the first factor, the large matrix is read in the order of memory.
        Matrix::of(product(self.view(), vectors.t())?.view().t())
    }

    fn is_empty(&self, i: usize) -> bool {
        self[(i, i)] == 0.0
    }

    fn least_diagonal(&self) -> f64 {
        least_positive(&self.diagonal())
    }

    fn noise(&self) -> f64 {
        MATRIX_NOISE * self.diagonal().iter().sum::<f64>()
    }

    fn noise_beside(&self, found: View) -> f64 {
        let variance = |(j, share): (usize, f64)| self[(j, j)] * if share > 0.0 { 1.0 } else { LEAST_BESIDE };
        MATRIX_NOISE * shares_beside(found).into_iter().enumerate().map(variance).sum::<f64>()
    }

    fn nanos(&self, count: usize) -> f64 {
        matrix_nanos(self.rows(), count)
    }
}
