//! A positive semi-definite matrix that need only be multiplied with.

use crate::Result;
use crate::kernel::blocks::FMA_NANOS;
use crate::kernel::matrix::{Matrix, View};
use crate::kernel::product::product;

/// A dense product with this many vectors takes hardly longer than with one, for reading bounds it.
pub const WHOLE_BLOCK: usize = 8;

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
    /// The number of vectors below which [`Self::apply`] gets no faster.
    fn narrowest(&self) -> usize {
        WHOLE_BLOCK
    }
}

/// The time of multiplying `count` vectors with a stored matrix, on one core. Few are bound by reading it.
pub fn matrix_nanos(size: usize, count: usize) -> f64 {
    size as f64 * size as f64 * (0.4 + count as f64 * FMA_NANOS) + 500.0
}

impl Operator for Matrix {
    fn size(&self) -> usize {
        self.rows()
    }

    fn apply(&self, vectors: View) -> Result<Matrix> {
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
