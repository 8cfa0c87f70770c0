//! EM on the whole covariance matrix, whose eigenvalues beyond the first k are drawn toward a common level.
//!
//! The prior weighs as much as p rows. So many rows give the plain estimate of the matrix, whatever its structure, and few
//! give probabilistic PCA (Tipping and Bishop, 1999).

use super::normal::{NOISE_FLOOR, Prior};
use super::rows::{Expected, Rows};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::em::gappy::Gappy;
use crate::kernel::em::precision;
use crate::kernel::gemm::driver::{multiply_packed, product};
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::passes::fold::{add, sum_blocks};
use crate::linalg::anderson::{Step, Steps, fixed_point};
use crate::linalg::cholesky::cholesky;
use crate::linalg::eigen::{Pairs, direct};
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::memory;

/// The iteration holds about as much as this many matrices.
const MATRICES: f64 = 32.0;
/// The prior's rows have more variance in a column whose [`Rows::tails`] exceed the ordinary: as much more as this many further
/// rows would bring for each unit of the excess. That raises the column's floor too, so there is a limit.
const ORDINARY_TAILS: f64 = 3.0;
const TAIL_ROWS: f64 = 32.0;
const MAX_STRETCH: f64 = 1e3;

/// The iteration. Its entries are the expected mean of the live columns, and a Cholesky factor of their covariance.
pub struct Whole<'r, 'a> {
    rows: &'r mut Rows<'a>,
    /// How many eigenvalues are left as they are.
    rank: usize,
    prior: Prior,
    /// For each live column, the factor from the units of the rows to those of the prior.
    inverse_scales: Vec<f64>,
    /// The weighted products of the rows with 0 in each gap.
    products: Matrix,
    /// What the last step expects, for every column.
    mean: Vec<f64>,
    covariance: Matrix,
}

impl<'r, 'a> Whole<'r, 'a> {
    /// It starts from the correlations of the cells with 0 in each gap, and the variances of those observed.
    ///
    /// They understate the correlations, so the noise starts high and falls, which keeps clear of poor local optima.
    pub fn new(rows: &'r mut Rows<'a>, count: usize) -> Result<Self> {
        let (cols, live) = (rows.cols(), rows.live.len());
        memory::ensure(MATRICES * 8.0 * cols as f64 * cols as f64, || "Ask for fewer components.".into())?;
        let visit = |total: &mut Matrix, (block, masses): &mut (Gappy, &[f64])| {
            let mut weighted = Matrix::of(block.cells.view())?;
            masses.iter().enumerate().for_each(|(i, &mass)| level1::scale(weighted.row_mut(i), mass));
            let total = Target::lower(total.view_padded());
            multiply_packed(total, Update::Add, Operand::of(weighted.view()), block.cells.operand())
        };
        let count_of_rows: usize = rows.blocks.iter().map(|(_, masses)| masses.len()).sum();
        let nanos = count_of_rows as f64 * (cols * cols) as f64 * FMA_NANOS;
        let mut products = sum_blocks(&mut rows.blocks, nanos, (cols, cols), visit, add)?;
        products.mirror();
        let inverse_scales: Vec<f64> = rows.observed.row(0).iter().map(|mass| 1.0 / mass.sqrt()).collect();
        let covariance = Matrix::from_fn(cols, cols, |i, j| products[(i, j)] * inverse_scales[i] * inverse_scales[j])?;
        let rank = count.min(live);
        let prior = Prior { weights: vec![live as f64 / rows.freedom(rank); live - rank] };
        let stretch = |j: usize| 1.0 + TAIL_ROWS * (rows.tails(j) - ORDINARY_TAILS).max(0.0) / live as f64;
        let inverse_scale = |&j: &usize| stretch(j).min(MAX_STRETCH).sqrt().recip();
        Ok(Self {
            inverse_scales: rows.live.iter().map(inverse_scale).collect(),
            rows,
            rank,
            prior,
            products,
            mean: vec![0.0; cols],
            covariance,
        })
    }

    /// The expected moments under the model that suits them best.
    pub fn settle(mut self, steps: Steps) -> Result<(Matrix, Expected)> {
        if !self.rows.live.is_empty() {
            fixed_point(self.entries()?, steps, |entries| self.step(entries))?;
        }
        let variances = self.covariance.diagonal();
        Ok((self.covariance, Expected { mean: self.mean, variances }))
    }

    /// The expected covariance, one step on from that of another model.
    pub fn step_from(mut self, covariance: Matrix, mean: &[f64]) -> Result<Matrix> {
        (self.covariance, self.mean) = (covariance, mean.to_vec());
        self.step(&self.entries()?).map(|_| self.covariance)
    }

    /// Unlike the matrix itself, its factor stays definite in a leap, and shows how far its small eigenvalues have to go.
    pub fn entries(&self) -> Result<Vec<f64>> {
        let (live, inverse_scales, mut shift) = (&self.rows.live, &self.inverse_scales, NOISE_FLOOR);
        loop {
            let mut upper = Matrix::from_fn(live.len(), live.len(), |i, j| {
                self.covariance[(live[i], live[j])] * inverse_scales[i] * inverse_scales[j]
            })?;
            if cholesky(&mut upper, shift)? || shift > 1.0 {
                let mut entries: Vec<f64> = live.iter().map(|&j| self.mean[j]).collect();
                (0..live.len()).for_each(|i| entries.extend(&upper.row(i)[i..]));
                return Ok(entries);
            }
            shift *= 4.0;
        }
    }

    pub fn step(&mut self, entries: &[f64]) -> Result<Step> {
        let (cols, size) = (self.rows.cols(), self.rows.live.len());
        let ((mean, mut rest), mut upper) = (entries.split_at(size), Matrix::zeros(size, size)?);
        (0..size).for_each(|i| upper.row_mut(i)[i..].copy_from_slice(rest.split_off(..size - i).unwrap_or_default()));
        let Pairs { mut values, mut vectors } = direct::solve(&product(upper.view().t(), upper.view())?)?;
        values.iter_mut().for_each(|value| *value = (*value - NOISE_FLOOR).max(0.0));
        let (kept, dropped) = values.split_at_mut(self.rank);
        kept.iter_mut().for_each(|value| *value = value.max(NOISE_FLOOR));
        self.prior.shrink(dropped);
        let logarithms = self.prior.penalty(dropped) + values.iter().map(|value| value.ln()).sum::<f64>();
        for (r, root) in values.iter().map(|value| value.sqrt().recip()).enumerate() {
            vectors
                .row_mut(r)
                .iter_mut()
                .zip(&self.inverse_scales)
                .for_each(|(x, inverse_scale)| *x *= inverse_scale * root);
        }
        let (inverse, squares) = self.lay_out(mean, &product(vectors.view().t(), vectors.view())?)?;

        let visit =
            |sums: &mut Matrix, (block, masses): &mut (Gappy, &[f64])| precision::add(&inverse, block, masses, sums);
        let nanos = self.rows.whole_nanos();
        let sums = sum_blocks(&mut self.rows.blocks, nanos, (cols + 2, cols + 2), visit, add)?;
        for &j in &self.rows.live {
            self.mean[j] = self.rows.mean(j, sums[(j, cols + 1)]);
        }
        for (place, &i) in self.rows.live.iter().enumerate() {
            let (products, own, mean) = (self.products.row(i), sums.row(i), self.mean[i]);
            for &j in &self.rows.live[..=place] {
                let entry = products[j] + (own[j] + sums[(j, i)]) - mean * self.mean[j];
                (self.covariance[(i, j)], self.covariance[(j, i)]) = (entry, entry);
            }
        }
        self.rows.admit(&self.covariance.diagonal())?;
        let rounding = 64.0 * f64::EPSILON * (values.iter().map(|value| 1.0 / value).sum::<f64>() + logarithms.abs());
        Ok(Step { next: self.entries()?, loss: logarithms + (squares + sums[(cols + 1, cols + 1)]), rounding })
    }

    /// The model with this `mean` and this inverse P of the covariance, as [`precision::add`] takes it, and the mean of (x - mean)ᵀ P (x - mean) over
    /// the rows with 0 in each gap.
    fn lay_out(&self, mean: &[f64], precision: &Matrix) -> Result<(Matrix, f64)> {
        let (cols, live, mut squares) = (self.rows.cols(), &self.rows.live, 0.0);
        let mut negative = Matrix::zeros(cols + 2, cols + 2)?;
        for (i, &column) in live.iter().enumerate() {
            let (line, pull) = (negative.row_mut(column), level1::dot(precision.row(i), mean));
            live.iter().zip(precision.row(i)).for_each(|(&j, entry)| line[j] = -entry);
            line[cols + 1] = pull;
            squares += pull * (mean[i] - 2.0 * self.rows.observed[(1, column)]);
            squares -= level1::dot(self.products.row(column), line);
        }
        Ok((negative, squares))
    }
}
