//! A positive semi-definite matrix that need only be multiplied with.

use crate::Result;
use crate::kernel::blas::symv;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::product;
use crate::runtime::cost::FMA_NANOS;

/// Up to this many vectors, reading half of a stored matrix gains more than the tiles do.
const FEW_VECTORS: usize = 4;

pub trait Operator {
    fn size(&self) -> usize;
    /// The rows of `vectors` times the matrix.
    fn apply(&self, vectors: View) -> Result<Matrix>;
    /// Whether row `i` is known to hold only zeros.
    fn is_empty(&self, i: usize) -> bool;
    /// The largest eigenvalue that the rounding in [`Self::apply`] could feign.
    fn noise(&self) -> f64;
    /// As [`Self::noise`], for vectors orthogonal to the orthonormal rows of `_found`.
    fn noise_beside(&self, _found: View) -> f64 {
        self.noise()
    }
    /// The time of [`Self::apply`] for `count` vectors, on one core.
    fn nanos(&self, count: usize) -> f64;
}

/// The time of multiplying `count` vectors with a stored matrix, on one core. Few are bound by reading it.
pub fn matrix_nanos(size: usize, count: usize) -> f64 {
    let (read, vector) = if count <= FEW_VECTORS { (0.1, 1.5 * FMA_NANOS) } else { (0.4, FMA_NANOS) };
    size as f64 * size as f64 * (read + count as f64 * vector) + 500.0
}

impl Operator for Matrix {
    fn size(&self) -> usize {
        self.rows()
    }

    fn apply(&self, vectors: View) -> Result<Matrix> {
        if vectors.shape().0 <= FEW_VECTORS {
            return symv::product(vectors, self);
        }
        // As the first factor, the large matrix is read in the order of memory.
        Matrix::of(product(self.view(), vectors.t())?.view().t())
    }

    fn is_empty(&self, i: usize) -> bool {
        self[(i, i)] == 0.0
    }

    fn noise(&self) -> f64 {
        8.0 * f64::EPSILON * self.diagonal().iter().sum::<f64>()
    }

    fn nanos(&self, count: usize) -> f64 {
        matrix_nanos(self.rows(), count)
    }
}
