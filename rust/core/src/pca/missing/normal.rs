//! A normal distribution of some factors plus independent noise on each column. Every model fills gaps in this form.

use super::working::ROUNDED_UP;
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::em::conditional::Predictor;
use crate::kernel::simd::dispatch;
use crate::kernel::simd::lanes::{Lanes, list, sum};
use crate::linalg::cholesky::inverse_factor;
use crate::linalg::dense::Dense;
use crate::linalg::orthonormalize::{orthonormalize, random_rows};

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
#[inline(always)]
pub fn reciprocal<L: Lanes>(x: L) -> L {
    (x.splat(1.0) / x).select(x.above(x.splat(0.0)), x.splat(0.0))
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
#[inline(always)]
fn shrink_eigenvalues<L: Lanes>(values: &[L], ratio: L) -> Vec<L> {
    let (size, one) = (values.len(), ratio.splat(1.0));
    let squared_bandwidth = ((ratio * ratio / size as f64).ln() * 0.7).exp();
    list(size, |i| {
        let inverse = one / values[i];
        let pull = sum(ratio.splat(0.0), size, |j| {
            let distance = one - values[j] * inverse;
            distance / (distance * distance + squared_bandwidth)
        });
        values[i] / (one + ratio * (pull * (2.0 / size as f64) - 1.0)).max(one * 0.5).min(one * 2.0)
    })
}

/// The loadings and the noise of the covariance of so many `rows`, less the spread that sampling gave its eigenvalues.
#[inline(always)]
pub fn loadings_and_noise<M: Dense>(covariance: &M, rows: M::Entry) -> Result<(M, Vec<M::Entry>)> {
    let (size, one) = (covariance.shape().0, rows.splat(1.0));
    // In units of each column's deviation given all others, the eigenvalues of mere noise lie together.
    let precisions = inverse_factor(covariance)?.0.column_squares();
    let roots = list(size, |j| precisions[j].sqrt());
    let (values, vectors) = M::tabulate(size, size, |i, j| covariance[(i, j)] * (roots[i] * roots[j]))?.eigenpairs()?;
    let (mut values, ratio) = (list(size, |i| values[i].max(one / size as f64)), one * size as f64 / rows);
    let is_shrunk = (one * MOST_SHRUNK_RATIO).above(ratio * ROUNDED_UP);
    if M::Entry::any(is_shrunk) {
        let shrunk = shrink_eigenvalues(&values, ratio);
        values = list(size, |i| shrunk[i].select(is_shrunk, values[i]));
    }
    let level = values.iter().fold(one * f64::MAX, |least, &value| least.min(value));
    let (lengths, units) = (list(size, |r| (values[r] - level).sqrt()), list(size, |j| one / roots[j]));
    let loadings = M::tabulate(size, size, |r, j| lengths[r] * vectors[(r, j)] * units[j])?;
    Ok((loadings, list(size, |j| level.sqrt() * units[j])))
}

impl Normal {
    /// That of the [`ridged`] covariance of so many `rows`. See [`loadings_and_noise`].
    pub fn of_covariance(mean: &[f64], covariance: &Matrix, live: &[usize], ridge: f64, rows: f64) -> Result<Self> {
        let found = loadings_and_noise(&ridged(covariance, live, ridge.max(NOISE_FLOOR))?, rows)?;
        let (mut loadings, mut noise) = (Matrix::zeros(live.len(), mean.len())?, vec![0.0; mean.len()]);
        for (place, &j) in live.iter().enumerate() {
            (0..live.len()).for_each(|r| loadings[(r, j)] = found.0[(r, place)]);
            noise[j] = found.1[place];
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
