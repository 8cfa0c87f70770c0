//! EM on a few factors plus a noise of its own for each column, for tables with too many columns for the whole matrix.
//!
//! A step multiplies the expected covariance with the last factors, and so is also a step of subspace iteration.

use super::normal::{Normal, Prior, floored, reciprocal};
use super::observed::{add, sum_blocks};
use super::rows::{Expected, Rows};
use crate::Result;
use crate::accelerate::{Step, Steps, fixed_point};
use crate::eigen::orthogonal::{inverse_factor, orthonormalize, random_rows};
use crate::eigen::{Pairs, direct};
use crate::kernel::conditional::Predictor;
use crate::kernel::gappy::Gappy;
use crate::kernel::matrix::Matrix;
use crate::kernel::product::product;
use crate::kernel::{expectation, vector};

/// A factor keeps at least this share of the noise's variance, so that it can grow again.
const LEAST_SIGNAL: f64 = 1e-8;
/// The prior on the noises weighs as much as this many rows. It keeps a column with few cells from being fitted exactly.
const PRIOR_ROWS: f64 = 4.0;
/// Plain steps from the start, which take the estimate to where the step is nearly linear.
const PLAIN_STEPS: usize = 5;
/// Those steps have this many factors to spare, as far as a column has this many cells for each. More would fit the noise.
const SPARE: usize = 6;
const CELLS_PER_FACTOR: f64 = 6.0;
/// A spare factor is kept if it exceeds the noise by this many times the most that chance would (Marchenko and Pastur, 1967).
const CLEAR: f64 = 1.2;

/// The iteration. Its entries are the mean, the noises, and then the loadings of each factor.
pub struct Factors<'r, 'a> {
    rows: &'r mut Rows<'a>,
    prior: Prior,
    /// How many factors it may add to those asked for.
    spare: usize,
    /// The model of the last step, and what it expects.
    last: Option<(Predictor, Expected)>,
}

impl<'r, 'a> Factors<'r, 'a> {
    pub fn new(rows: &'r mut Rows<'a>, count: usize, may_add: bool) -> Self {
        let weights = rows.live.iter().map(|&j| PRIOR_ROWS * rows.tails(j) / rows.freedom(count)).collect();
        Self { prior: Prior { weights }, rows, spare: if may_add { SPARE } else { 0 }, last: None }
    }

    /// The model that suits the observed cells best, and what it expects.
    pub fn settle(mut self, count: usize, seed: u64, mut steps: Steps) -> Result<(Predictor, Expected)> {
        if count == 0 {
            // The observed means and variances are already the best.
            self.expect(&self.independent(1, seed)?)?;
        } else {
            let start = self.start(count, seed, &mut steps)?;
            fixed_point(start, steps, |entries| self.step(entries))?;
        }
        Ok(self.last.expect("an iteration takes a step"))
    }

    /// Independent columns, with a trace of `rank` random factors.
    fn independent(&self, rank: usize, seed: u64) -> Result<Normal> {
        let cols = self.rows.cols();
        let mut normal = Normal { mean: vec![0.0; cols], loadings: Matrix::zeros(rank, cols)?, noise: vec![0.0; cols] };
        self.rows.live.iter().for_each(|&j| normal.noise[j] = 1.0);
        let mut draw = random_rows(seed, |_| false);
        for r in 0..rank {
            draw(normal.loadings.row_mut(r));
            normal.loadings.row_mut(r).iter_mut().zip(&normal.noise).for_each(|(x, noise)| *x *= 1e-12 * noise);
        }
        Ok(normal)
    }

    /// Plain steps from independent columns with a trace of factors, of which `count` or a few more are kept.
    ///
    /// The factors need not be the leading components in the units of the fit, and one that the model lacks biases those.
    pub fn start(&mut self, count: usize, seed: u64, steps: &mut Steps) -> Result<Vec<f64>> {
        let live = &self.rows.live;
        let seen = live.iter().map(|&j| self.rows.observed[(0, j)]).sum::<f64>() / live.len() as f64;
        let rank = ((seen * self.rows.freedom(0) / CELLS_PER_FACTOR) as usize).clamp(count, count + self.spare);
        let ratio = live.len() as f64 / self.rows.freedom(count);
        let least = 1.0 + CLEAR * seen * (ratio + 2.0 * ratio.sqrt());
        let mut normal = self.independent(rank, seed)?;
        for step in 1..=PLAIN_STEPS {
            steps.take()?;
            let mut pairs = self.expect(&normal)?.0;
            if step == PLAIN_STEPS {
                pairs.truncate(pairs.values.partition_point(|&value| value > least).max(count));
            }
            normal = self.maximize(&normal, &pairs, false)?;
        }
        Ok(entries_of(&normal))
    }

    pub fn step(&mut self, entries: &[f64]) -> Result<Step> {
        let (cols, units) = (self.rows.cols(), &self.rows.units);
        let loadings = Matrix::from_fn(entries.len() / cols - 2, cols, |r, j| entries[(r + 2) * cols + j])?;
        let noise = (0..cols).map(|j| floored(entries[cols + j], f64::from(units[j] > 0.0))).collect();
        let normal = Normal { mean: entries[..cols].to_vec(), loadings, noise };
        let (pairs, loss, rounding) = self.expect(&normal)?;
        Ok(Step { next: entries_of(&self.maximize(&normal, &pairs, true)?), loss, rounding })
    }

    /// The leading pairs of the expected covariance in units of the noise, as far as its products with the factors show
    /// them; the penalised -2 log likelihood of a row's observed cells, less a constant; and a bound on its rounding.
    fn expect(&mut self, normal: &Normal) -> Result<(Pairs, f64, f64)> {
        let ((rank, cols), (predictor, logarithm)) = (normal.loadings.view().shape(), normal.predictor()?);
        let visit = |sums: &mut Matrix, (block, masses): &mut (Gappy, &[f64])| {
            expectation::add_step(&predictor, block, masses, sums)
        };
        let nanos = self.rows.factor_nanos(rank);
        let sums = sum_blocks(&mut self.rows.blocks, nanos, (cols + 2, rank + 2), visit, add)?;

        let (mut mean, mut variances) = (vec![0.0; cols], vec![0.0; cols]);
        let noises: Vec<f64> = self.rows.live.iter().map(|&j| normal.noise[j].powi(2)).collect();
        let (mut logarithms, mut squares) = (logarithm + self.prior.penalty(&noises), 0.0);
        for (&j, noise) in self.rows.live.iter().zip(noises) {
            let ([mass, sum, square], old) = ([0, 1, 2].map(|part| self.rows.observed[(part, j)]), normal.mean[j]);
            mean[j] = self.rows.mean(j, sums[(j, rank)]);
            variances[j] = (square + sums[(j, rank + 1)] - mean[j] * mean[j]).max(0.0);
            logarithms += mass * noise.ln();
            squares += (square - old * (2.0 * sum - old * mass)) / noise;
        }
        self.rows.admit(&variances)?;
        let pairs = nystrom(&predictor, &sums, &mean, &normal.noise)?;
        self.last = Some((predictor, Expected { mean, variances }));
        Ok((pairs, logarithms + (squares + sums[(cols + 1, 0)]), 64.0 * f64::EPSILON * (squares + logarithms.abs())))
    }

    /// The best factors for the `last` noise, and then the best noise for those.
    ///
    /// Any rotation of the loadings is the same model. They are of about ascending length, and if `smooth` the nearest to
    /// the last, which makes the step a smooth function.
    fn maximize(&self, last: &Normal, pairs: &Pairs, smooth: bool) -> Result<Normal> {
        let (rank, cols) = pairs.vectors.view().shape();
        let expected = &self.last.as_ref().expect("the pairs come from a step").1;
        let lengths: Vec<f64> = pairs.values.iter().map(|value| (value - 1.0).max(LEAST_SIGNAL).sqrt()).collect();
        let mut turn = if smooth {
            let before = Matrix::from_fn(rank, cols, |r, j| last.loadings[(r, j)] * reciprocal(last.noise[j]))?;
            product(before.view(), pairs.vectors.view().t())?
        } else {
            Matrix::from_fn(rank, rank, |r, c| f64::from(r + c + 1 == rank))?
        };
        (0..rank).for_each(|r| turn.row_mut(r).iter_mut().zip(&lengths).for_each(|(x, length)| *x /= length));
        orthonormalize(turn.view_mut(), 0, &mut random_rows(0, |_| false))?;
        (0..rank).for_each(|r| turn.row_mut(r).iter_mut().zip(&lengths).for_each(|(x, length)| *x *= length));
        let mut loadings = product(turn.view(), pairs.vectors.view())?;
        (0..rank).for_each(|r| loadings.row_mut(r).iter_mut().zip(&last.noise).for_each(|(x, noise)| *x *= noise));

        let mut noise = vec![0.0; cols];
        vector::add_squares(&mut noise, loadings.view());
        let mut left: Vec<f64> = self.rows.live.iter().map(|&j| (expected.variances[j] - noise[j]).max(0.0)).collect();
        self.prior.shrink(&mut left);
        self.rows.live.iter().zip(left).for_each(|(&j, variance)| noise[j] = variance.sqrt());
        Ok(Normal { mean: expected.mean.clone(), loadings, noise })
    }
}

fn entries_of(normal: &Normal) -> Vec<f64> {
    let loadings = (0..normal.loadings.rows()).map(|r| normal.loadings.row(r));
    Vec::from_iter([&normal.mean[..], &normal.noise].into_iter().chain(loadings)).concat()
}

/// The eigenpairs, in units of the `noise`, of Y (Qᵀ Y)⁻¹ Yᵀ, where Q are the probes and Y = C Q (Nyström's approximation).
fn nystrom(predictor: &Predictor, sums: &Matrix, mean: &[f64], noise: &[f64]) -> Result<Pairs> {
    let (probes, (cols, rank)) = (Matrix::of(predictor.probes.view().t())?, predictor.probes.view().shape());
    let mut products = Matrix::of(sums.view().rows(0..cols).cols(0..rank).t())?;
    for (r, offset) in predictor.offsets.iter().enumerate() {
        vector::add_multiple(products.row_mut(r), offset - vector::dot(probes.row(r), mean), mean);
    }
    let (mut inverse, pivots) = inverse_factor(&product(products.view(), predictor.probes.view())?)?;
    (0..rank).filter(|&r| pivots[r] == 0.0).for_each(|r| inverse.row_mut(r).fill(0.0));
    let mut factor = product(inverse.view(), products.view())?;
    (0..rank).for_each(|r| factor.row_mut(r).iter_mut().zip(noise).for_each(|(x, &noise)| *x *= reciprocal(noise)));
    let Pairs { values, vectors } = direct::solve(&product(factor.view(), factor.view().t())?)?;
    let mut vectors = product(vectors.view(), factor.view())?;
    orthonormalize(vectors.view_mut(), 0, &mut random_rows(0, |j| noise[j] == 0.0))?;
    Ok(Pairs { values, vectors })
}
