//! The distribution that gaps are drawn from: k components, plus independent noise on each column.

use crate::Result;
use crate::eigen::orthogonal::{orthonormalize, random_rows};
use crate::kernel::conditional::Predictor;
use crate::kernel::matrix::Matrix;

/// A column's noise is at least this share of its variance. Without noise the likelihood has no maximum, and the
/// rounding in a row's system grows as the inverse of this share.
pub const NOISE_FLOOR: f64 = 1e-9;

/// The covariance is `loadings`ᵀ `loadings`, plus the squares of `noise` on the diagonal.
pub struct Normal<'a> {
    pub mean: &'a [f64],
    pub loadings: &'a Matrix,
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

impl Normal<'_> {
    /// The predictor, and the logarithm of the determinant of the covariance in units of the noise.
    pub fn predictor(&self) -> Result<(Predictor, f64)> {
        let ((rank, cols), inverse) =
            (self.loadings.view().shape(), Vec::from_iter(self.noise.iter().copied().map(reciprocal)));
        // Gram-Schmidt on the rows of [W I] gives L⁻¹ [W I], where L Lᵀ = I + W Wᵀ, and so U = (L⁻¹ W)ᵀ.
        let entry = |r, j| if j < cols { self.loadings[(r, j)] * inverse[j] } else { f64::from(j - cols == r) };
        let mut basis = Matrix::from_fn(rank, cols + rank, entry)?;
        orthonormalize(basis.view_mut(), 0, &mut random_rows(0, |_| false))?;
        let (mut columns, mut probes) = (Matrix::zeros(cols + 1, rank + 2)?, Matrix::zeros(cols, rank)?);
        columns.view_mut().rows(0..cols).cols(0..rank).assign(basis.view().cols(0..cols).t());
        let mut offsets = vec![0.0; rank];
        for j in 0..cols {
            let line = columns.row_mut(j);
            (line[rank], line[rank + 1]) = (self.mean[j] * inverse[j], self.noise[j]);
            for ((probe, offset), u) in probes.row_mut(j).iter_mut().zip(&mut offsets).zip(&*line) {
                *probe = u * inverse[j];
                *offset += *probe * self.mean[j];
            }
        }
        let logarithm = (0..rank).map(|r| -2.0 * basis[(r, cols + r)].ln()).sum();
        Ok((Predictor { columns, probes, offsets }, logarithm))
    }
}
