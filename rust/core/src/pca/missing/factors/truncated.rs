//! EM for the covariance with a ridge, as in [`super::super::whole`], where only its leading directions can be afforded.
//!
//! The expected covariance S is held as A Aᵀ plus a diagonal. A sweep gives its product Y = S Q with some probes Q, and the
//! next A is Y (Qᵀ Y)^(-1/2), which is Nyström's approximation and a step of subspace iteration. Unlike a likelihood for
//! the factors, that never shrinks a weak direction away, and weak directions are what carries smooth data across a gap.

use super::super::normal::NOISE_FLOOR;
use super::super::working::Working;
use super::sweep::{Lines, Other, Solved};
use super::{Factors, Noise, Side, distance, invert, packed, scaled_rows};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::product;
use crate::linalg::anderson::Steps;
use crate::linalg::cholesky::inverse_factor;

/// The directions that are kept. Beyond them the eigenvalues of smooth data are about as small as a ridge.
const RANK: usize = 48;
/// The moves of the covariance, as a share of its size, at which it has settled on trial and in the end.
const TRIAL_TOLERANCE: f64 = 2e-2;
const TOLERANCE: f64 = 3e-3;

impl Factors {
    /// The leading directions of the cells with 0 in each gap.
    pub fn truncated(table: &Working, seed: u64) -> Result<Self> {
        let mut factors = Self::new(table, Side::Rows, Noise::of_gaps(table))?;
        let found = factors.leading_residuals(table, RANK.min(table.live.len()), seed)?;
        factors.append(
            table,
            &found,
            found.values.partition_point(|&value| value > NOISE_FLOOR * found.values[0]).max(1),
        )?;
        factors.set_loadings(Matrix::of(factors.loadings.view())?, |j| f64::from(table.columns[j].is_live))?;
        Ok(factors)
    }

    pub fn settle_truncated(&mut self, table: &Working, ridge: f64, is_trial: bool, mut steps: Steps) -> Result<()> {
        self.noise.ridge = ridge;
        let mut old = self.normal(ridge)?;
        loop {
            steps.take()?;
            self.step_truncated(table)?;
            let new = self.normal(ridge)?;
            if distance(&old, &new)? <= steps.slack() * if is_trial { TRIAL_TOLERANCE } else { TOLERANCE } {
                return Ok(());
            }
            old = new;
        }
    }

    /// Takes these loadings for scores with a standard normal prior, and the noise that gives each column its `variance`.
    fn set_loadings(&mut self, loadings: Matrix, variance: impl Fn(usize) -> f64) -> Result<()> {
        let rank = self.rank();
        for (j, own) in self.noise.own.iter_mut().enumerate().filter(|(_, own)| **own > 0.0) {
            *own = (variance(j) - level1::squared_norm(&loadings.row(j)[..rank])).max(NOISE_FLOOR);
        }
        self.score_moments = packed::pairs(rank + 1).map(|(r, c)| f64::from(r == c)).collect();
        (self.moments, self.loadings) = (packed::outer_products(loadings.view())?, loadings);
        Ok(())
    }

    fn step_truncated(&mut self, table: &Working) -> Result<()> {
        let (rank, cols) = (self.rank(), table.shape().1);
        let start = || Ok((Lines::zeros(cols, rank + 1)?, vec![0.0; packed::place(rank + 1, 0)]));
        let visit = |(sums, mean): &mut (Lines, Vec<f64>), solved: Solved, _: Other| {
            solved.add_to(table, Side::Rows, sums, mean)
        };
        let merge = |all: &mut (Lines, Vec<f64>), (sums, mean): (Lines, Vec<f64>)| {
            level1::add_multiple(&mut all.1, 1.0, &mean);
            all.0.merge(sums)
        };
        let (sums, moments) = self.sweep(table, (self.moments.padded().len(), 0.0), start, visit, merge)?;

        // The probes are those that give a complete row its scores: Q = D⁻¹ A (I + Aᵀ D⁻¹ A)⁻¹, with D the noise.
        let (noise, loadings) = (&self.noise, self.loadings.view().cols(0..rank));
        let scaled = scaled_rows(loadings, |j| 1.0 / noise.usual(j))?;
        let mut information = product(scaled.view().t(), loadings)?;
        (0..rank).for_each(|r| information[(r, r)] += 1.0);
        let probes = product(scaled.view(), invert(&information)?.view())?;

        // Y is the expected covariance of the cells with the scores, of which the gaps' part follows from the model.
        let (mut images, mut variances) = (Matrix::zeros(cols, rank + 1)?, vec![0.0; cols]);
        for &j in &table.live {
            let (line, image, unit, column) =
                (self.loadings.row(j), images.row_mut(j), noise.usual(j), &table.columns[j]);
            for ((r, c), (all, seen)) in packed::pairs(rank + 1).zip(moments.iter().zip(sums.moments.row(j))) {
                image[r] += (all - seen * unit) * line[c];
                image[c] += if c < r { (all - seen * unit) * line[r] } else { 0.0 };
            }
            let squares = column.squares + level1::dot(line, image) + (1.0 - column.mass) * noise.own[j];
            level1::add_multiple(image, unit, sums.means.row(j));
            let (mean, image) = image.split_last_mut().expect("the last entry is the mean");
            level1::add_multiple(image, -*mean, &moments[packed::place(rank, 0)..]);
            level1::add_multiple(image, -(1.0 - column.mass) * noise.ridge, probes.row(j));
            variances[j] = squares - *mean * *mean;
        }
        let (mut root, pivots) = inverse_factor(&product(probes.view().t(), images.view().cols(0..rank))?)?;
        (0..rank).filter(|&r| pivots[r] == 0.0).for_each(|r| root.row_mut(r).fill(0.0));
        let next = product(images.view().cols(0..rank), root.view().t())?;
        images.view_mut().cols(0..rank).assign(next.view());
        self.set_loadings(images, |j| variances[j])
    }
}
