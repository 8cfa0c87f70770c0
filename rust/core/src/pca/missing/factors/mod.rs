//! Factor models: cell (i, j) is z_i · a_j + μ_j plus [`Noise`], with scores z for each row and loadings a for each column.
//!
//! Rows and columns are alike in this: given the other side, each is a small regression on its observed cells. So a
//! [`sweep`] streams along the longer side, solves each of its lines, and sums what the shorter side needs. Memory grows
//! with the square of the rank only along the shorter side.
//!
//! | File | Job |
//! |---|---|
//! | [`variational`] | the variational Bayes estimator |
//! | [`truncated`] | EM for the leading directions of the covariance, with a ridge |
//! | [`pilot`] | a start from a sample of the rows of a long table |
//! | [`residual`] | the leading directions of what the factors leave, from which new factors start |
//! | [`expected`] | the expected covariance or Gram matrix of the complete table |

mod expected;
mod noise;
pub(super) mod packed;
mod pilot;
mod residual;
mod sweep;
mod truncated;
mod variational;

pub use self::expected::Expected;
pub use self::noise::{Noise, weight_caps};
use super::normal::Normal;
use super::working::Working;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::em::posterior::Prior;
use crate::kernel::gemm::driver::product;
use crate::linalg::cholesky::inverse_factor;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Rows,
    Columns,
}

impl Side {
    /// Turns the rows' and the columns' thing into this side's and the other's, and back.
    fn order<T>(self, rows: T, columns: T) -> (T, T) {
        if self == Self::Rows { (rows, columns) } else { (columns, rows) }
    }
}

pub struct Factors {
    /// The side that is streamed.
    pub side: Side,
    /// The means of (z, 1) for each row, and of (a, μ) for each column.
    scores: Matrix,
    loadings: Matrix,
    /// The second moments of those vectors for each line of the other side, [`packed`].
    moments: Matrix,
    /// Their mean over the rows, and over the live columns. The priors are fitted to these.
    score_moments: Vec<f64>,
    loading_moments: Vec<f64>,
    noise: Noise,
}

impl Factors {
    /// Independent columns.
    pub fn new(table: &Working, side: Side, noise: Noise) -> Result<Self> {
        let (rows, cols) = table.shape();
        Self::of_means(table, side, Matrix::from_fn(rows, 1, |_, _| 1.0)?, Matrix::zeros(cols, 1)?, noise)
    }

    /// The model in which the scores and the loadings are known.
    fn of_means(table: &Working, side: Side, scores: Matrix, loadings: Matrix, noise: Noise) -> Result<Self> {
        let moments = packed::outer_products(side.order(&scores, &loadings).1.view())?;
        let (score_moments, loading_moments) =
            (mean_products(table, &scores, Side::Rows)?, mean_products(table, &loadings, Side::Columns)?);
        Ok(Self { side, scores, loadings, moments, score_moments, loading_moments, noise })
    }

    pub fn rank(&self) -> usize {
        self.loadings.cols() - 1
    }

    /// The mean of the scores, and their covariance.
    fn score_distribution(&self) -> Result<(&[f64], Matrix)> {
        let (rank, moments) = (self.rank(), &self.score_moments);
        let mean = &moments[packed::place(rank, 0)..][..rank];
        Ok((mean, Matrix::from_fn(rank, rank, |r, c| moments[packed::place(r, c)] - mean[r] * mean[c])?))
    }

    /// The prior of the lines of `side`: normal, with the moments that they have now.
    ///
    /// Fitting both priors in full is the same as rotating the factors to diagonal second moments in each step, with a
    /// relevance prior on each (Luttinen and Ilin, 2010). Without it the iteration is many times slower.
    fn prior(&self, side: Side) -> Result<Prior> {
        let (rank, (mean, covariance)) = (self.rank(), self.score_distribution()?);
        let covariance = if side == Side::Rows { covariance } else { packed::unpack(&self.loading_moments, rank)? };
        let inverse = invert(&covariance)?;
        let mut precision = Vec::from_iter(packed::pairs(rank).map(|(r, c)| inverse[(r, c)]));
        if side == Side::Rows {
            return Ok(Prior { precision, pull: (0..rank).map(|r| level1::dot(inverse.row(r), mean)).collect() });
        }
        // A column's mean lies within about a deviation of that of its observed cells.
        precision.extend((0..=rank).map(|c| f64::from(c == rank)));
        Ok(Prior { precision, pull: vec![0.0; rank + 1] })
    }

    /// The distribution of a row, with `ridge` added to its noise.
    pub fn normal(&self, ridge: f64) -> Result<Normal> {
        let ((mean, covariance), rank, cols) = (self.score_distribution()?, self.rank(), self.loadings.rows());
        let loadings = match rank {
            0 => Matrix::zeros(1, cols)?,
            _ => {
                let root = product(inverse_factor(&covariance)?.0.view(), covariance.view())?;
                product(root.view(), self.loadings.view().cols(0..rank).t())?
            }
        };
        let mean = (0..cols).map(|j| self.loadings[(j, rank)] + level1::dot(mean, self.loadings.row(j))).collect();
        let deviation = |j: usize| if self.noise.own[j] > 0.0 { (self.noise.least(j) + ridge).sqrt() } else { 0.0 };
        Ok(Normal { mean, loadings, noise: (0..cols).map(deviation).collect() })
    }
}

/// The weight of line `index` in a mean over its side.
fn share(table: &Working, side: Side, index: usize) -> f64 {
    match side {
        Side::Rows => table.masses[index],
        Side::Columns => f64::from(table.columns[index].is_live) / table.live.len().max(1) as f64,
    }
}

/// The mean of x xᵀ over the `vectors` of the lines of `side`, [`packed`].
fn mean_products(table: &Working, vectors: &Matrix, side: Side) -> Result<Vec<f64>> {
    let weighted = scaled_rows(vectors.view(), |i| share(table, side, i))?;
    let products = product(weighted.view().t(), vectors.view())?;
    Ok(packed::pairs(vectors.cols()).map(|place| products[place]).collect())
}

/// A copy of `matrix`, each row times its factor.
fn scaled_rows(matrix: View, factor: impl Fn(usize) -> f64 + Sync) -> Result<Matrix> {
    Matrix::from_rows(matrix.shape().0, matrix.shape().1, |i, row| level1::add_multiple(row, factor(i), matrix.row(i)))
}

/// The inverse of a small positive definite matrix.
fn invert(matrix: &Matrix) -> Result<Matrix> {
    let root = inverse_factor(matrix)?.0;
    if root.rows() == 0 { Ok(root) } else { product(root.view().t(), root.view()) }
}

/// How far two distributions of a row lie apart, as a share of the size of the newer covariance, in the Frobenius norm.
fn distance(old: &Normal, new: &Normal) -> Result<f64> {
    let overlap = |a: &Normal, b: &Normal| -> Result<f64> {
        let products = product(a.loadings.view(), b.loadings.view().t())?;
        Ok((0..products.rows()).map(|r| level1::squared_norm(products.row(r))).sum())
    };
    let (size, noise) = (overlap(new, new)?, new.noise.iter().map(|deviation| deviation.powi(4)).sum::<f64>());
    let change = (size - 2.0 * overlap(old, new)? + overlap(old, old)?).max(0.0) / (size + noise);
    let shift: f64 = old.mean.iter().zip(&new.mean).map(|(a, b)| (a - b).powi(2)).sum();
    Ok((change + shift / new.noise.iter().filter(|&&noise| noise > 0.0).count() as f64).sqrt())
}
