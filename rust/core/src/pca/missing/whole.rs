//! EM for the whole covariance matrix, with a ridge in its regressions (Dempster, Laird and Rubin, 1977; Schneider, 2001).
//!
//! Each step fills the gaps, and finds their covariance, under Σ = S + λ I, where S is the last expected covariance.
//! That lowers -2 log likelihood + λ Σ_j m_j (Σ⁻¹)_jj, where m_j is the observed share of column j, so the steps can be
//! extrapolated safely. With λ = 0 the result is the maximum-likelihood estimate.

use super::factors::Expected;
use super::incomplete::Tile;
use super::normal::{NOISE_FLOOR, Normal, ridged};
use super::working::Working;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::em::gappy::Gappy;
use crate::kernel::em::precision;
use crate::kernel::gemm::driver::{multiply_packed, product};
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::passes::fold::{add, sum_blocks};
use crate::linalg::anderson::{Step, Steps, fixed_point};
use crate::linalg::cholesky::{cholesky, inverse_factor};
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::memory;

/// The iteration holds about as much as this many matrices.
const MATRICES: f64 = 32.0;
/// The tiles of a table with up to this many cells are kept between the steps. Those of a larger one are read again.
const KEPT_CELLS: usize = 1 << 21;

pub struct Whole<'a> {
    table: &'a Working<'a>,
    tiles: Vec<(Tile, Option<Gappy>)>,
    /// The weighted products of the rows with 0 in each gap.
    products: Matrix,
    ridge: f64,
    /// What the last step expects, for every column. The covariance is S, without the ridge.
    mean: Vec<f64>,
    covariance: Matrix,
}

impl<'a> Whole<'a> {
    /// It starts from the products of the cells with 0 in each gap, scaled to the observed variances.
    ///
    /// They understate the correlations, so the noise starts high and falls, which keeps clear of poor local optima.
    pub fn new(table: &'a Working<'a>) -> Result<Self> {
        let (rows, cols) = table.shape();
        memory::ensure(MATRICES * 8.0 * cols as f64 * cols as f64, || "Pass gap_model=\"factors\".".into())?;
        let mut tiles = Vec::from_iter(table.data.row_tiles().into_iter().map(|tile| (tile, None)));
        let nanos = table.data.nanos() + rows as f64 * (cols * cols) as f64 * FMA_NANOS;
        let mut products = sum_tiles(table, &mut tiles, nanos, cols, |total, block, masses| {
            let mut weighted = Matrix::of(block.cells.view())?;
            masses.iter().enumerate().for_each(|(i, &mass)| level1::scale(weighted.row_mut(i), mass));
            let total = Target::lower(total.view_padded());
            multiply_packed(total, Update::Add, Operand::of(weighted.view()), block.cells.operand())
        })?;
        products.mirror();
        let roots = Vec::from_iter(table.columns.iter().map(|c| if c.is_live { c.mass.sqrt().recip() } else { 0.0 }));
        let covariance = Matrix::from_fn(cols, cols, |i, j| products[(i, j)] * roots[i] * roots[j])?;
        Ok(Self { table, tiles, products, ridge: 0.0, mean: vec![0.0; cols], covariance })
    }

    /// Goes on from the estimate of `other`, which saw the same columns.
    pub fn continuing(self, other: Whole) -> Self {
        Self { mean: other.mean, covariance: other.covariance, ..self }
    }

    /// Iterates to the estimate for this `ridge`.
    pub fn settle(&mut self, ridge: f64, steps: Steps) -> Result<()> {
        self.ridge = ridge.max(NOISE_FLOOR);
        fixed_point(self.entries()?, steps, |entries| self.step(entries)).map(drop)
    }

    /// The distribution under which rows are filled.
    pub fn normal(&self, ridge: f64) -> Result<Normal> {
        Normal::of_covariance(&self.mean, &self.covariance, &self.table.live, ridge, self.table.overlap.typical)
    }

    pub fn into_expected(self) -> Expected {
        Expected { mean: self.mean, variances: self.covariance.diagonal(), matrix: self.covariance }
    }

    /// The entries of the iteration: the mean of the live columns, and a Cholesky factor of Σ.
    ///
    /// Unlike Σ itself, the factor stays definite when it is extrapolated, and shows how far small eigenvalues have to go.
    pub(super) fn entries(&self) -> Result<Vec<f64>> {
        let (live, upper) = (&self.table.live, factor(|| ridged(&self.covariance, &self.table.live, self.ridge))?);
        let mut entries = Vec::from_iter(live.iter().map(|&j| self.mean[j]));
        (0..live.len()).for_each(|i| entries.extend(&upper.row(i)[i..]));
        Ok(entries)
    }

    pub(super) fn step(&mut self, entries: &[f64]) -> Result<Step> {
        let (table, (rows, cols), size) = (self.table, self.table.shape(), self.table.live.len());
        let ((mean, mut rest), mut upper) = (entries.split_at(size), Matrix::zeros(size, size)?);
        (0..size).for_each(|i| upper.row_mut(i)[i..].copy_from_slice(rest.split_off(..size - i).unwrap_or_default()));
        let inverse = inverse_factor(&product(upper.view().t(), upper.view())?)?.0;
        let precision = product(inverse.view().t(), inverse.view())?;
        let logarithm: f64 = inverse.diagonal().iter().map(|pivot| -2.0 * pivot.ln()).sum();
        let seen = table.live.iter().map(|&j| table.columns[j].mass);
        let penalty = self.ridge * seen.zip(precision.diagonal()).map(|(mass, entry)| mass * entry).sum::<f64>();
        let (negative, squares) = self.lay_out(mean, &precision)?;

        let nanos = rows as f64 * precision::row_nanos(table.overlap.gaps, cols);
        let sums = sum_tiles(table, &mut self.tiles, nanos, cols + 2, |sums, block, masses| {
            precision::add(&negative, block, masses, sums)
        })?;
        table.live.iter().for_each(|&j| self.mean[j] = table.columns[j].sum + sums[(j, cols + 1)]);
        for (place, &i) in table.live.iter().enumerate() {
            let (products, own, mean) = (self.products.row(i), sums.row(i), self.mean[i]);
            for &j in &table.live[..=place] {
                let entry = products[j] + (own[j] + sums[(j, i)]) - mean * self.mean[j];
                (self.covariance[(i, j)], self.covariance[(j, i)]) = (entry, entry);
            }
            // The variance of a gap under Σ includes the ridge, which is no part of the data.
            self.covariance[(i, i)] -= self.ridge * (1.0 - table.columns[i].mass);
        }
        let rounding = 64.0 * f64::EPSILON * (level1::sum(&precision.diagonal()) + logarithm.abs());
        let loss = logarithm + penalty + (squares + sums[(cols + 1, cols + 1)]);
        Ok(Step { next: self.entries()?, loss, rounding })
    }

    /// The model with this `mean` and this inverse P of Σ as [`precision::add`] takes it, and the mean of
    /// (x - mean)ᵀ P (x - mean) over the rows with 0 in each gap.
    fn lay_out(&self, mean: &[f64], precision: &Matrix) -> Result<(Matrix, f64)> {
        let (cols, live, mut squares) = (self.mean.len(), &self.table.live, 0.0);
        let mut negative = Matrix::zeros(cols + 2, cols + 2)?;
        for (i, &column) in live.iter().enumerate() {
            let (line, pull) = (negative.row_mut(column), level1::dot(precision.row(i), mean));
            live.iter().zip(precision.row(i)).for_each(|(&j, entry)| line[j] = -entry);
            line[cols + 1] = pull;
            squares += pull * (mean[i] - 2.0 * self.table.columns[column].sum);
            squares -= level1::dot(self.products.row(column), line);
        }
        Ok((negative, squares))
    }
}

/// The upper Cholesky factor of `matrix`, after the least shift that makes up for its rounding.
fn factor(matrix: impl Fn() -> Result<Matrix>) -> Result<Matrix> {
    let mut shift = 0.0;
    loop {
        let mut upper = matrix()?;
        if cholesky(&mut upper, shift)? || shift > 1.0 {
            return Ok(upper);
        }
        shift = (4.0 * shift).max(0.01 * NOISE_FLOOR);
    }
}

/// Sums a square matrix of this `size` over the tiles, each with its gaps listed and the masses of its rows.
fn sum_tiles(
    table: &Working,
    tiles: &mut [(Tile, Option<Gappy>)],
    nanos: f64,
    size: usize,
    add_tile: impl Fn(&mut Matrix, &Gappy, &[f64]) -> Result<()> + Sync,
) -> Result<Matrix> {
    let is_kept = table.shape().0 * table.shape().1 <= KEPT_CELLS;
    let visit = |sums: &mut Matrix, (tile, kept): &mut (Tile, Option<Gappy>)| {
        let masses = &table.masses[tile.rows.clone()];
        let block = kept.take().map_or_else(|| Gappy::new(table.read(tile)?, |i| masses[i] > 0.0), Ok)?;
        add_tile(sums, &block, masses)?;
        *kept = is_kept.then_some(block);
        Ok(())
    };
    sum_blocks(tiles, nanos, (size, size), visit, add)
}
