//! The leading singular vectors of what the factors leave of the observed cells, by subspace iteration.
//!
//! Each residual is divided by the deviation of its noise, and the gaps are 0. Pure noise then has no eigenvalue much
//! above the edge of Marchenko and Pastur (1967).

use super::super::incomplete::Tile;
use super::super::working::Working;
use super::{Factors, scaled_rows};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, ViewMut};
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::dispatch;
use crate::linalg::eigen::{Pairs, direct};
use crate::linalg::orthonormalize::{orthonormalize, random_rows};
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::partition::fold_blocks;

/// Passes over the table. They only give a start, which the steps of the model then improve.
const PASSES: usize = 3;
/// A table is long with this many rows for each column.
const LONG_ROWS: f64 = 24.0;

pub struct Directions {
    /// The eigenvalues of the residuals' covariance, descending.
    pub values: Vec<f64>,
    /// The largest that noise of the residuals' size would have.
    pub noise_edge: f64,
    /// For each direction a column: scores of unit variance, and loadings in units of the noise.
    scores: Matrix,
    loadings: Matrix,
}

impl Factors {
    pub(super) fn leading_residuals(&self, table: &Working, count: usize, seed: u64) -> Result<Directions> {
        let (rows, cols) = table.shape();
        let draw = &mut random_rows(seed.wrapping_add(self.rank() as u64), |j| !table.columns[j].is_live);
        let (mut images, mut scores, mut total) = (Matrix::zeros(count, cols)?, Matrix::zeros(rows, count)?, 0.0);
        for _ in 0..PASSES {
            orthonormalize(images.view_mut(), 0, draw)?;
            (images, total) = self.multiply_residuals(table, &Matrix::of(images.view().t())?, &mut scores)?;
        }
        // With the scores made white, the images are the loadings. A second rotation makes those orthogonal.
        let weighted = scaled_rows(scores.view(), |i| table.masses[i])?;
        let Pairs { values, vectors } = direct::solve(&product(weighted.view().t(), scores.view())?)?;
        let whitening =
            scaled_rows(
                vectors.view(),
                |r| if values[r] > 1e-12 * values[0] { values[r].sqrt().recip() } else { 0.0 },
            )?;
        let loadings = product(whitening.view(), images.view())?;
        let Pairs { values, vectors } = direct::solve(&product(loadings.view(), loadings.view().t())?)?;
        let live = table.live.len() as f64;
        // The scores absorb the residuals along the loadings, so the rest lies in fewer directions. In a short table the
        // edge is wide enough to cover that, but in a long one every direction would pass for a factor.
        let directions = if table.size > LONG_ROWS * live { (live - self.rank() as f64).max(1.0) } else { live };
        Ok(Directions {
            values,
            noise_edge: total / directions * (1.0 + (live / table.size).sqrt()).powi(2),
            scores: product(scores.view(), product(vectors.view(), whitening.view())?.view().t())?,
            loadings: product(loadings.view().t(), vectors.view().t())?,
        })
    }

    /// With R the residuals, sets `scores` to R `vectors`. Returns the means over the rows of scoresᵀ R, and of |R|².
    fn multiply_residuals(&self, table: &Working, vectors: &Matrix, scores: &mut Matrix) -> Result<(Matrix, f64)> {
        let ((cols, count), loadings) = (vectors.view().shape(), Matrix::of(self.loadings.view().t())?);
        let visit = |(images, total): &mut (Matrix, f64), (tile, out): &mut (Tile, ViewMut)| {
            let cells = table.read(tile)?;
            let [precisions, _] = self.noise.weigh(table, tile, cells.view())?;
            let mut residuals = product(self.scores.view().rows(tile.rows.clone()), loadings.view())?;
            dispatch!(simd => for (i, row) in tile.rows.clone().enumerate() {
                for (fit, (&x, precision)) in residuals.row_mut(i).iter_mut().zip(cells.view().row(i).iter().zip(precisions.row(i))) {
                    *fit = if x.is_nan() { 0.0 } else { (x - *fit) * precision.sqrt() };
                }
                *total += table.masses[row] * level1::dot_with(simd, residuals.row(i), residuals.row(i));
            });
            multiply(Target::of(out.reborrow()), Update::Set, residuals.view(), vectors.view())?;
            let weighted = scaled_rows(out.view(), |i| table.masses[tile.rows.start + i])?;
            multiply(Target::of(images.view_padded()), Update::Add, weighted.view().t(), residuals.view())
        };
        let merge = |all: &mut (Matrix, f64), (images, total)| {
            all.1 += total;
            all.0.merge(images)
        };
        let tiles = table.data.row_tiles();
        let size = tiles[0].rows.len();
        let nanos = 2.0 * table.data.nanos() + (scores.rows() * cols * (2 * count + self.rank())) as f64 * FMA_NANOS;
        let mut items = Vec::from_iter(tiles.into_iter().zip(scores.view_mut().blocks(size)));
        fold_blocks(&mut items, nanos, count * cols, || Ok((Matrix::zeros(count, cols)?, 0.0)), visit, merge)
    }

    /// Makes factors of the first `count` of these directions.
    pub(super) fn append(&mut self, table: &Working, found: &Directions, count: usize) -> Result<()> {
        let joined = |new: &Matrix, old: &Matrix, unit: &(dyn Fn(usize) -> f64 + Sync)| {
            Matrix::from_rows(old.rows(), count + old.cols(), |i, row| {
                level1::add_multiple(&mut row[..count], unit(i), new.row(i));
                row[count..].copy_from_slice(old.row(i));
            })
        };
        // The zeros in the gaps shrink a column's loadings by its observed share, and a row's scores about as much.
        let unit = |j: usize| {
            if table.columns[j].is_live { (self.noise.usual(j) / table.columns[j].mass).sqrt() } else { 0.0 }
        };
        let (scores, loadings) =
            (joined(&found.scores, &self.scores, &|_| 1.0)?, joined(&found.loadings, &self.loadings, &unit)?);
        *self = Self::of_means(table, self.side, scores, loadings, self.noise.clone())?;
        Ok(())
    }
}
