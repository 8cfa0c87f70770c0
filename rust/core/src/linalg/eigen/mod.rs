//! Eigenpairs of symmetric matrices and operators: one file for each solver, and [`choice`] to pick among them.

pub mod batched;
pub mod choice;
pub mod direct;
pub mod iterative;
pub mod refine;

use libm::{ilogb, scalbn};

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::dispatch;
use crate::runtime::{cost, pool};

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

/// Entries of an eigenvector tie if they agree to this share, which allows for rounding over a gap of 1e-6.
pub const EXACT_TIE: f64 = 1e-9;

/// Makes the entry of largest magnitude positive. Among entries within the share `tie` of it, the first decides.
pub fn orient(vector: &mut [f64], tie: f64) {
    let [low, high] = level1::extremes(vector);
    let least = high.max(-low) * (1.0 - tie);
    if -low >= least && (high < least || vector.iter().find(|x| x.abs() >= least).is_some_and(|&x| x < 0.0)) {
        dispatch!(_ => vector.iter_mut().for_each(|x| *x = 0.0 - *x));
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
    let largest = (0..matrix.rows()).map(|i| level1::largest(&matrix.row(i)[..=i])).fold(0.0, f64::max);
    if largest > 0.0 { target - ilogb(largest) } else { 0 }
}

/// A copy of `matrix` whose largest entry is near `2^target`, and the exponent that scales its eigenvalues back.
fn scaled(matrix: &Matrix, target: i32) -> Result<(Matrix, i32)> {
    let exponent = scaling(matrix, target);
    Ok((Matrix::from_fn(matrix.rows(), matrix.cols(), |i, j| scalbn(matrix[(i, j)], exponent))?, -exponent))
}
