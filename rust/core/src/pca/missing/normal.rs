//! A normal distribution of some factors plus independent noise on each column. Every model fills gaps in this form.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::em::conditional::Predictor;
use crate::kernel::simd::dispatch;
use crate::linalg::eigen::{Pairs, direct};
use crate::linalg::orthonormalize::{inverse_factor, orthonormalize, random_rows};

/// A column's noise is at least this share of its variance. Without noise the likelihood has no maximum, and the
/// rounding in a row's system grows as the inverse of this share.
pub const NOISE_FLOOR: f64 = 1e-9;
/// With more columns than this for each row, it is the ridge that makes up for sampling.
const MOST_SHRUNK_RATIO: f64 = 0.25;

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

/// The part of `covariance` at the `live` columns, with `ridge` added to its diagonal.
pub fn ridged(covariance: &Matrix, live: &[usize], ridge: f64) -> Result<Matrix> {
    let mut matrix = Matrix::from_fn(live.len(), live.len(), |i, j| covariance[(live[i], live[j])])?;
    (0..live.len()).for_each(|i| matrix[(i, i)] += ridge);
    Ok(matrix)
}

/// The variances along the eigenvectors of a sample covariance with this `ratio` of columns to rows, from its eigenvalues.
///
/// This is the linear-inverse shrinkage of Ledoit and Wolf (2022): Stein's formula, smoothed over neighbouring values.
fn shrink_eigenvalues(values: &[f64], ratio: f64) -> Vec<f64> {
    let bandwidth = (ratio * ratio / values.len() as f64).powf(0.35);
    let shrunk = |own: &f64| {
        let pull = |other: &f64| (1.0 - other / own) / ((1.0 - other / own).powi(2) + bandwidth * bandwidth);
        own / (1.0 + ratio * (2.0 * values.iter().map(pull).sum::<f64>() / values.len() as f64 - 1.0)).clamp(0.5, 2.0)
    };
    values.iter().map(shrunk).collect()
}

impl Normal {
    /// That of the [`ridged`] covariance of so many `rows`, with the spread that sampling gave its eigenvalues taken out.
    pub fn of_covariance(mean: &[f64], covariance: &Matrix, live: &[usize], ridge: f64, rows: f64) -> Result<Self> {
        let (cols, model) = (mean.len(), ridged(covariance, live, ridge.max(NOISE_FLOOR))?);
        // In units of each column's deviation given all others, the eigenvalues of mere noise lie together.
        let mut precisions = vec![0.0; live.len()];
        level1::add_squares(&mut precisions, inverse_factor(&model)?.0.view());
        let scaled = |i: usize, j: usize| model[(i, j)] * (precisions[i] * precisions[j]).sqrt();
        let Pairs { mut values, vectors } = direct::solve(&Matrix::from_fn(live.len(), live.len(), scaled)?)?;
        values.iter_mut().for_each(|value| *value = value.max(1.0 / live.len() as f64));
        let ratio = live.len() as f64 / rows;
        if ratio < MOST_SHRUNK_RATIO {
            values = shrink_eigenvalues(&values, ratio);
        }
        let level = values.iter().copied().fold(f64::MAX, f64::min);
        let (mut loadings, mut noise) = (Matrix::zeros(live.len(), cols)?, vec![0.0; cols]);
        let lengths = Vec::from_iter(values.iter().map(|value| (value - level).sqrt()));
        for ((place, &j), unit) in live.iter().enumerate().zip(precisions.iter().map(|x| x.sqrt().recip())) {
            (0..live.len()).for_each(|r| loadings[(r, j)] = lengths[r] * vectors[(r, place)] * unit);
            noise[j] = level.sqrt() * unit;
        }
        Ok(Self { mean: mean.to_vec(), loadings, noise })
    }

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
