//! The distribution of k factors plus independent noise on each column, and the prior and the floor of any noise.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::em::conditional::Predictor;
use crate::kernel::simd::dispatch;
use crate::linalg::orthonormalize::{orthonormalize, random_rows};

/// A column's noise is at least this share of its variance. Without noise the likelihood has no maximum, and the
/// rounding in a row's system grows as the inverse of this share.
pub const NOISE_FLOOR: f64 = 1e-9;
/// The floor leaves up to about this multiple of itself in a direction that has no variance.
pub const FLOOR_MARGIN: f64 = 4.0;
/// Newton's method finds the common level of the noise in far fewer steps than this.
const LEVEL_STEPS: usize = 100;

/// The covariance is `loadings`ᵀ `loadings`, plus the squares of `noise` on the diagonal.
pub struct Normal {
    pub mean: Vec<f64>,
    pub loadings: Matrix,
    /// 0 for a constant column, which takes no part.
    pub noise: Vec<f64>,
}

/// The noise of a column with this `variance`, if the model asks for `deviation`.
pub fn floored(deviation: f64, variance: f64) -> f64 {
    if is_live(variance) { deviation.abs().max((NOISE_FLOOR * variance).sqrt()) } else { 0.0 }
}

/// Whether a column varies enough that its floor does not underflow, in a frame whose largest variance is near 1.
pub fn is_live(variance: f64) -> bool {
    variance > 1e-200
}

/// 1 / x, and 0 for 0.
pub fn reciprocal(x: f64) -> f64 {
    if x > 0.0 { 1.0 / x } else { 0.0 }
}

/// Multiplies the first columns of `matrix` by these gains.
pub fn scale_columns(matrix: &mut Matrix, inverse_scales: &[f64]) {
    dispatch!(_ => for r in 0..matrix.rows() {
        matrix.row_mut(r).iter_mut().zip(inverse_scales).for_each(|(x, inverse_scale)| *x *= inverse_scale);
    });
}

impl Normal {
    /// The predictor, and the logarithm of the determinant of the covariance in units of the noise.
    pub fn predictor(&self) -> Result<(Predictor, f64)> {
        let ((rank, cols), inverse) =
            (self.loadings.view().shape(), Vec::from_iter(self.noise.iter().copied().map(reciprocal)));
        // Gram-Schmidt on the rows of [W I] gives L⁻¹ [W I], where L Lᵀ = I + W Wᵀ, and so U = (L⁻¹ W)ᵀ.
        let mut basis = Matrix::zeros(rank, cols + rank)?;
        basis.view_mut().cols(0..cols).assign(self.loadings.view());
        scale_columns(&mut basis, &inverse);
        (0..rank).for_each(|r| basis[(r, cols + r)] = 1.0);
        orthonormalize(basis.view_mut(), 0, &mut random_rows(0, |_| false))?;
        let mut columns = Matrix::zeros(cols, rank + 1)?;
        columns.view_mut().cols(0..rank).assign(basis.view().cols(0..cols).t());
        (0..cols).for_each(|j| columns[(j, rank)] = self.mean[j] * inverse[j]);
        scale_columns(&mut basis, &inverse);
        let probes = Matrix::of(basis.view().cols(0..cols).t())?;
        let offsets = (0..rank).map(|r| level1::dot(&self.mean, basis.row(r))).collect();
        let logarithm = (0..rank).map(|r| -2.0 * basis[(r, cols + r)].ln()).sum();
        Ok((Predictor { columns, units: self.noise.clone(), probes, offsets }, logarithm))
    }
}

/// Draws variances ψ of standardised columns toward a common level s, by adding Σ w (log(ψ / s) + s / ψ - 1) to the loss of a
/// row. That is as if rows were added whose variances are all s, and the best s is a harmonic mean.
pub struct Prior {
    /// For each variance, w: the number of those rows for each real one.
    pub weights: Vec<f64>,
}

impl Prior {
    pub fn penalty(&self, variances: &[f64]) -> f64 {
        let both = || self.weights.iter().zip(variances);
        let level = self.weights.iter().sum::<f64>() / both().map(|(weight, variance)| weight / variance).sum::<f64>();
        both().map(|(weight, variance)| weight * (variance / level).ln()).sum()
    }

    /// Turns the variances of the real rows into those with the least loss, which are at or above the floor.
    pub fn shrink(&self, variances: &mut [f64]) {
        let (total, mut level) = (self.weights.iter().sum::<f64>(), NOISE_FLOOR);
        // Σ w s / ψ rises with s and is concave, so Newton's method approaches the level from below.
        for _ in 0..LEVEL_STEPS {
            let (mut sum, mut slope) = (0.0, 0.0);
            for (weight, own) in self.weights.iter().zip(&*variances) {
                let (mixed, least) = (own + weight * level, (1.0 + weight) * NOISE_FLOOR);
                let inverse = 1.0 / mixed.max(least);
                let share = weight * (1.0 + weight) * inverse;
                sum += share;
                slope += if mixed < least { share } else { share * own * inverse };
            }
            let step = (total - level * sum) / slope;
            if step.is_nan() || step <= 1e-13 * level {
                break;
            }
            level += step;
        }
        for (variance, weight) in variances.iter_mut().zip(&self.weights) {
            *variance = ((*variance + weight * level) / (1.0 + weight)).max(NOISE_FLOOR);
        }
    }
}
