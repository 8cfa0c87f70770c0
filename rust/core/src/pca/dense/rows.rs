//! Standardised rows Z of any kind, and the operator that they make.

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::linalg::eigen::iterative::operator::{Operator, least_positive};
use crate::model::Standardization;
use crate::moments::{Precision, Weighting};

/// Rows Z, weighted so that Zᵀ Z is their covariance. Their matrix is Zᵀ Z, or Z Zᵀ if they are wide.
pub trait Rows {
    /// The rows of `vectors` times the matrix, which is never formed.
    fn apply(&self, vectors: View) -> Result<Matrix>;
    /// See [`Operator::nanos`].
    fn nanos(&self, count: usize) -> f64;
    /// See [`Operator::block_width`].
    fn block_width(&self, _count: usize) -> Option<usize> {
        None
    }
    /// The matrix, summed in `precision` or a higher one.
    fn matrix(&self, precision: Precision) -> Result<Matrix>;
    /// The matrix's trace outside the span of the orthonormal `vectors`, measured without cancellation.
    fn residual(&self, vectors: &Matrix) -> Result<f64>;
    /// `weights` times Z.
    fn combine(&self, weights: View) -> Result<Matrix>;
}

/// Rows with what is known of them.
#[derive(Clone, Copy)]
pub struct RowOperator<'a> {
    pub rows: &'a dyn Rows,
    pub scaling: &'a Standardization,
    /// If they are wide: their number, and their weighting.
    pub wide: Option<(usize, Weighting<'a>)>,
}

impl Operator for RowOperator<'_> {
    fn size(&self) -> usize {
        self.wide.map_or(self.scaling.variances.len(), |(rows, _)| rows)
    }

    fn apply(&self, vectors: View) -> Result<Matrix> {
        self.rows.apply(vectors)
    }

    fn is_empty(&self, i: usize) -> bool {
        self.wide.map_or_else(|| self.scaling.variances[i] == 0.0, |(_, weighting)| !weighting.includes(i))
    }

    fn least_diagonal(&self) -> f64 {
        if self.wide.is_some() { f64::INFINITY } else { least_positive(&self.scaling.variances) }
    }

    fn noise(&self) -> f64 {
        self.scaling.noise()
    }

    fn noise_beside(&self, found: View) -> f64 {
        if self.wide.is_some() { self.noise() } else { self.scaling.noise_beside(found) }
    }

    fn nanos(&self, count: usize) -> f64 {
        self.rows.nanos(count)
    }

    fn block_width(&self, count: usize) -> Option<usize> {
        self.rows.block_width(count)
    }
}
