//! Eigenpairs of symmetric matrices and operators.
//!
//! [`direct`] solves a stored matrix, [`iterative`] finds the leading pairs of an operator, and [`batched`] solves a
//! small matrix in each SIMD lane. [`choice`] picks among them, and [`refine`] bounds and repairs the errors of small
//! eigenvalues. The folder may import the rest of `linalg`, and the layers below that.

pub mod batched;
pub mod choice;
pub mod direct;
pub mod iterative;
pub mod refine;

use std::sync::atomic::{AtomicU64, Ordering};

use libm::{ilogb, scalbn};

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::linalg::sign::orient;
use crate::runtime::{cost, partition, pool};

/// Eigenvalues, and unit eigenvectors as rows.
#[derive(Debug)]
pub struct Pairs {
    pub values: Vec<f64>,
    pub vectors: Matrix,
}

impl Pairs {
    /// The same pairs by descending value. Equal values keep their order.
    pub fn sorted(self) -> Result<Self> {
        if self.values.is_sorted_by(|a, b| a >= b) { Ok(self) } else { self.pick(&descending(&self.values)) }
    }

    pub fn pick(&self, order: &[usize]) -> Result<Self> {
        Ok(Self { values: order.iter().map(|&i| self.values[i]).collect(), vectors: self.vectors.pick(order)? })
    }

    pub fn truncate(&mut self, count: usize) {
        self.values.truncate(count);
        self.vectors.truncate(count);
    }

    /// Applies [`orient`] to every vector.
    pub fn orient(&mut self, tie: f64) -> Result<()> {
        let nanos = self.vectors.padded().len() as f64 * cost::CELL_NANOS;
        pool::for_each(self.vectors.view_mut().blocks(1), nanos, |mut vector| {
            orient(vector.row(0), tie);
            Ok(())
        })
    }
}

/// The indices of `values` from the largest down. Equal values keep their order.
pub fn descending(values: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&i, &j| (values[j] + 0.0).total_cmp(&(values[i] + 0.0)));
    order
}

/// The power of two by which to scale `matrix` so that its largest entry is near `2^target`.
fn scaling(matrix: &Matrix, target: i32) -> i32 {
    // The bits of floats without a sign have the order of the floats.
    let (size, bits) = (matrix.rows(), AtomicU64::new(0));
    pool::for_all(partition::cut(size, 2 * partition::GRAIN), (size * size) as f64 / 2.0 * cost::CELL_NANOS, |rows| {
        let largest = rows.map(|i| level1::largest(&matrix.row(i)[..=i])).fold(0.0, f64::max);
        bits.fetch_max(largest.abs().to_bits(), Ordering::Relaxed);
    });
    let largest = f64::from_bits(bits.into_inner());
    if largest > 0.0 { target - ilogb(largest) } else { 0 }
}

/// A copy of `matrix` whose largest entry is near `2^target`, and the exponent that scales its eigenvalues back.
fn scaled(matrix: &Matrix, target: i32) -> Result<(Matrix, i32)> {
    let exponent = scaling(matrix, target);
    Ok((Matrix::from_fn(matrix.rows(), matrix.cols(), |i, j| scalbn(matrix[(i, j)], exponent))?, -exponent))
}
