//! A normal distribution of some factors plus independent noise on each column. Every model fills gaps in this form.

use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::em::conditional::Predictor;
use crate::kernel::simd::dispatch;
use crate::linalg::orthonormalize::{orthonormalize, random_rows};

/// A column's noise is at least this share of its variance. Without noise the likelihood has no maximum, and the
/// rounding in a row's system grows as the inverse of this share.
pub const NOISE_FLOOR: f64 = 1e-9;

/// The covariance is `loadings`ᵀ `loadings`, plus the squares of `noise` on the diagonal.
#[derive(Debug)]
pub struct Normal {
    pub mean: Vec<f64>,
    /// A row for each factor, and at least one.
    pub loadings: Matrix,
    /// 0 for a constant column, which takes no part.
    pub noise: Vec<f64>,
}

/// 1 / x, and 0 for 0.
pub fn reciprocal(x: f64) -> f64 {
    if x > 0.0 { 1.0 / x } else { 0.0 }
}

/// Multiplies the first columns of `matrix` by these factors.
pub fn scale_columns(matrix: &mut Matrix, factors: &[f64]) {
    dispatch!(_ => for r in 0..matrix.rows() {
        matrix.row_mut(r).iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
    });
}

impl Normal {
    /// What fills the gaps of rows from which the mean has been subtracted.
    pub fn predictor(&self) -> Result<Predictor> {
        let (rank, cols) = self.loadings.view().shape();
        let inverse = Vec::from_iter(self.noise.iter().copied().map(reciprocal));
        // With W the loadings in units of the noise, Gram-Schmidt on the rows of [W I] gives L⁻¹ [W I], where
        // L Lᵀ = I + W Wᵀ. By Woodbury's identity the predictor's U is (L⁻¹ W)ᵀ.
        let mut basis = Matrix::zeros(rank, cols + rank)?;
        basis.view_mut().cols(0..cols).assign(self.loadings.view());
        scale_columns(&mut basis, &inverse);
        (0..rank).for_each(|r| basis[(r, cols + r)] = 1.0);
        orthonormalize(basis.view_mut(), 0, &mut random_rows(0, |_| false))?;
        let columns = Matrix::of(basis.view().cols(0..cols).t())?;
        scale_columns(&mut basis, &inverse);
        Ok(Predictor { columns, units: self.noise.clone(), probes: Matrix::of(basis.view().cols(0..cols).t())? })
    }
}
