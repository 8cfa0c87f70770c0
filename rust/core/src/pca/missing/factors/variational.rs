//! The variational Bayes factor model (Bishop, 1999; Oba and others, 2003; Ilin and Raiko, 2010).
//!
//! Each column's loadings have a posterior, as each row's scores have, so a column with few cells is not fitted exactly.
//! The priors are fitted too, which shrinks a factor without support until it is dropped. New factors start from the
//! residuals for as long as those hold more than noise would.

use super::super::choice::Request;
use super::super::normal::scale_columns;
use super::super::working::Working;
use super::noise::Ratio;
use super::sweep::{Lines, Other, Solved};
use super::{Factors, Side, distance, mean_products, packed, share};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::product;
use crate::linalg::anderson::Steps;
use crate::linalg::cholesky::inverse_factor;
use crate::linalg::eigen::{Pairs, direct};

/// The rank starts with up to this many factors, and at most doubles each time.
const FIRST_RANK: usize = 8;
/// A step's work grows with the square of the rank.
const MOST_RANK: usize = 128;
/// Beyond this rank, no factor is added once the weakest holds less than this share of the variance.
const FREE_RANK: usize = 16;
const NEGLIGIBLE: f64 = 1e-3;
/// Steps that new factors get before the residuals are looked at again.
const GROWING_STEPS: usize = 3;
/// A factor is dropped when the posterior means hold less than this share of its second moment on the shorter side. One
/// that the data supports keeps more than half (Nakajima and others, 2013).
const LEAST_CERTAIN: f64 = 0.25;
/// The model has settled when a step moves its covariance by less than this times the deviation of the noise, and the
/// level of the noise by less than this share. That is far within the error which the noise causes.
const TOLERANCE: f64 = 1e-2;
const NOISE_TOLERANCE: f64 = 1e-2;
/// Noise below this level means that the factors fit the cells exactly, as they can if a few rows are repeated. If those
/// cells leave some loadings open, rounding moves them ever more as the noise falls, and no tolerance is ever met.
const EXACT_NOISE: f64 = 1e-6;
/// A model that is only on trial stops at this multiple of both.
const TRIAL_SLACK: f64 = 4.0;

/// What a sweep sums.
struct Totals {
    other: Lines,
    streamed_moments: Vec<f64>,
    residuals: Vec<f64>,
    ratios: [Ratio; 2],
}

impl Factors {
    /// Finds the rank, and iterates until the model has settled.
    pub fn settle(&mut self, table: &Working, is_trial: bool, request: &Request) -> Result<()> {
        if table.live.is_empty() || (table.overlap.gaps == 0.0 && self.noise.weighted.is_none()) {
            return Ok(());
        }
        let (mut steps, mut is_settled, mut tried) = (request.steps(), false, None);
        if self.rank() == 0 && self.noise.weighted.is_some() {
            self.step(table)?;
        }
        loop {
            // The residuals are searched twice at each rank: at once, and when the noise has fallen as far as it will.
            let is_new = Some((self.rank(), is_settled)) > tried;
            tried = tried.max(Some((self.rank(), is_settled)));
            if is_new && self.grow(table, request.seed)? {
                (0..GROWING_STEPS).try_for_each(|_| steps.take().and_then(|()| self.step(table)))?;
                is_settled = false;
            } else if is_settled {
                return Ok(());
            } else {
                self.converge(table, if is_trial { TRIAL_SLACK } else { 1.0 }, &mut steps)?;
                is_settled = true;
            }
        }
    }

    /// As [`Self::settle`], for factors that have settled on a sample of the table. They have no scores yet.
    ///
    /// All rows can reveal factors that the sample could not, but beside many stronger ones those hardly matter.
    pub fn settle_after_sample(&mut self, table: &Working, request: &Request) -> Result<()> {
        let mut steps = request.steps();
        self.converge(table, 1.0, &mut steps)?;
        while self.rank() < FREE_RANK {
            let rank = self.rank();
            if self.grow(table, request.seed)? {
                self.converge(table, 1.0, &mut steps)?;
            }
            if self.rank() <= rank {
                break;
            }
        }
        Ok(())
    }

    fn converge(&mut self, table: &Working, slack: f64, steps: &mut Steps) -> Result<()> {
        let level = |noise: &super::Noise| {
            (table.live.iter().map(|&j| noise.usual(j).ln()).sum::<f64>() / table.live.len() as f64).exp()
        };
        let (mut old, mut last_moved) = ((self.normal(0.0)?, level(&self.noise)), f64::INFINITY);
        loop {
            steps.take()?;
            self.step(table)?;
            let (new, slack) = ((self.normal(0.0)?, level(&self.noise)), slack * steps.slack());
            let moved = distance(&old.0, &new.0)?;
            let has_settled = match moved <= slack * TOLERANCE * new.1.sqrt() {
                true => (new.1 / old.1).ln().abs() <= slack * NOISE_TOLERANCE,
                // Only rounding makes the steps of an exact fit grow beyond the deviation of its noise.
                false => new.1 < EXACT_NOISE && moved > new.1.sqrt().max(last_moved),
            };
            if has_settled {
                return Ok(());
            }
            (old, last_moved) = (new, moved);
        }
    }

    /// Solves both sides and refits the priors and the noise. Then it drops the factors that have died.
    fn step(&mut self, table: &Working) -> Result<()> {
        let (side, width, count) = (self.side, self.rank() + 1, self.moments.rows());
        let start = || {
            let (other, streamed_moments) = (Lines::zeros(count, width)?, vec![0.0; packed::place(width, 0)]);
            Ok(Totals { other, streamed_moments, residuals: Vec::new(), ratios: Default::default() })
        };
        let visit = |totals: &mut Totals, solved: Solved, other: Other| {
            solved.add_to(table, side, &mut totals.other, &mut totals.streamed_moments)?;
            totals.residuals.extend(&solved.residuals);
            if other.noise.weighted.is_some() {
                add_ratios(table, side, &solved, other, &mut totals.ratios)
            } else {
                Ok(())
            }
        };
        let merge = |totals: &mut Totals, part: Totals| {
            level1::add_multiple(&mut totals.streamed_moments, 1.0, &part.streamed_moments);
            totals.residuals.extend(part.residuals);
            totals.ratios.iter_mut().zip(part.ratios).for_each(|(a, b)| *a = (a.0 + b.0, a.1 + b.1));
            totals.other.merge(part.other)
        };
        let Totals { mut other, streamed_moments, mut residuals, ratios } =
            self.sweep(table, (self.moments.padded().len(), 0.0), start, visit, merge)?;

        let shorter = side.order(Side::Rows, Side::Columns).1;
        residuals.extend(other.solve(table, shorter, 0, &self.prior(shorter)?, &self.noise.own)?);
        let mut mean = vec![0.0; streamed_moments.len()];
        (0..count).for_each(|i| level1::add_multiple(&mut mean, share(table, shorter, i), other.moments.row(i)));
        (self.score_moments, self.loading_moments) = side.order(streamed_moments, mean);
        (*side.order(&mut self.scores, &mut self.loadings).1, self.moments) = (other.means, other.moments);
        match self.noise.weighted {
            Some(_) => self.noise.refit_parts(ratios),
            None => self.noise.refit_columns(table, &residuals),
        }
        self.prune(table)
    }

    /// The basis in which the scores are white and the loadings uncorrelated: each factor's share of the variance,
    /// descending, and the matrices whose rows take the scores and the loadings to it.
    fn principal_basis(&self) -> Result<(Vec<f64>, [Matrix; 2])> {
        let covariance = self.score_distribution()?.1;
        let whitening = inverse_factor(&covariance)?.0;
        let root = product(whitening.view(), covariance.view())?;
        let loadings = product(root.view(), packed::unpack(&self.loading_moments, self.rank())?.view())?;
        let Pairs { values, vectors } = direct::solve(&product(loadings.view(), root.view().t())?)?;
        Ok((values, [product(vectors.view(), whitening.view())?, product(vectors.view(), root.view())?]))
    }

    fn prune(&mut self, table: &Working) -> Result<()> {
        let (rank, shorter) = (self.rank(), self.side.order(Side::Rows, Side::Columns).1);
        if rank == 0 {
            return Ok(());
        }
        let ((shares, [to_scores, to_loadings]), mean) = (self.principal_basis()?, self.score_distribution()?.0);
        let (means, basis) = shorter.order((&self.scores, &to_scores), (&self.loadings, &to_loadings)).0;
        let certain = product(basis.view(), packed::unpack(&mean_products(table, means, shorter)?, rank)?.view())?;
        let is_kept = |&r: &usize| {
            let moment = level1::dot(certain.row(r), basis.row(r));
            let share = shorter.order(moment - level1::dot(basis.row(r), mean).powi(2), moment / shares[r]).0;
            share > LEAST_CERTAIN && shares[r] > f64::EPSILON
        };
        let kept = Vec::from_iter((0..rank).filter(is_kept));
        if kept.len() == rank {
            return Ok(());
        }
        // The last entries stay, but the mean of the scores moves into those of the columns.
        let turned = |means: &Matrix, basis: &Matrix, is_scores: bool| {
            let entry = |r: usize, c: usize| match (kept.get(r), c < rank) {
                (Some(&r), true) => basis[(r, c)],
                (Some(&r), false) if is_scores => -level1::dot(basis.row(r), mean),
                (None, true) if !is_scores => mean[c],
                _ => f64::from(r == kept.len() && c == rank),
            };
            product(means.view(), Matrix::from_fn(kept.len() + 1, rank + 1, entry)?.view().t())
        };
        let (scores, loadings) =
            (turned(&self.scores, &to_scores, true)?, turned(&self.loadings, &to_loadings, false)?);
        *self = Self::of_means(table, self.side, scores, loadings, self.noise.clone())?;
        Ok(())
    }

    /// Adds the directions of the residuals that stand clear of noise, and tells whether there were any.
    fn grow(&mut self, table: &Working, seed: u64) -> Result<bool> {
        let (rank, most) = (self.rank(), MOST_RANK.min(table.live.len()).min((table.size.round() as usize).max(1) - 1));
        if rank >= most || (rank >= FREE_RANK && self.principal_basis()?.0[rank - 1] < NEGLIGIBLE) {
            return Ok(false);
        }
        let found = self.leading_residuals(table, rank.max(FIRST_RANK).min(most - rank), seed)?;
        let count = found.values.partition_point(|&value| value > found.noise_edge);
        if count > 0 {
            self.append(table, &found, count)?;
        }
        Ok(count > 0)
    }
}

/// Adds to the sums from which [`super::Noise::refit_parts`] corrects the two parts of the noise.
///
/// Each cell counts for a part by the share of its variance that the part makes.
fn add_ratios(table: &Working, side: Side, solved: &Solved, other: Other, ratios: &mut [Ratio; 2]) -> Result<()> {
    let mut doubled = Matrix::of(solved.lines.moments.view())?;
    scale_columns(&mut doubled, &packed::multiplicities(other.means.cols()));
    let (fits, squares) =
        (solved.across(side, &solved.lines.means, other.means)?, solved.across(side, &doubled, other.moments)?);
    let (own, mut sums) = (&other.noise.own[solved.tile.cols.clone()], [0.0; 4]);
    for (i, row) in solved.tile.rows.clone().enumerate() {
        let [cells, precisions, fits, squares] =
            [solved.cells, solved.weighed[0].view(), fits.view(), squares.view()].map(|all| all.row(i));
        for j in (0..own.len()).filter(|&j| precisions[j] > 0.0) {
            let (ratio, share) =
                ((cells[j] * (cells[j] - 2.0 * fits[j]) + squares[j]) * precisions[j], own[j] * precisions[j]);
            let terms = [ratio * share, share, ratio * (1.0 - share), 1.0 - share];
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += table.masses[row] * term);
        }
    }
    ratios.iter_mut().zip(sums.chunks(2)).for_each(|(ratio, sums)| *ratio = (ratio.0 + sums[0], ratio.1 + sums[1]));
    Ok(())
}
