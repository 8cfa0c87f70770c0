//! EM on a few factors plus a noise of its own for each column, for tables with too many columns for the whole matrix.
//!
//! A step multiplies the expected covariance with the last factors, and so is also a step of subspace iteration.

use std::ops::RangeInclusive;

use super::normal::{Normal, Prior, floored, reciprocal, scale_columns};
use super::rows::{Expected, Rows};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::em::conditional::Predictor;
use crate::kernel::em::expectation::Sums;
use crate::kernel::em::gappy::Gappy;
use crate::kernel::gemm::driver::product;
use crate::kernel::passes::fold::fold_blocks;
use crate::kernel::skinny::threaded;
use crate::linalg::anderson::{Step, Steps, fixed_point};
use crate::linalg::eigen::{Pairs, direct};
use crate::linalg::orthonormalize::{inverse_factor, orthonormalize, random_rows};

/// A factor keeps at least this share of the noise's variance, so that it can grow again.
const LEAST_SIGNAL: f64 = 1e-8;
/// The prior on the noises weighs as much as this many rows. It keeps a column with few cells from being fitted exactly.
const PRIOR_ROWS: f64 = 4.0;
/// Plain steps from the start, which take the estimate to where the step is nearly linear.
const PLAIN_STEPS: RangeInclusive<usize> = 5..=12;
/// They go on while each leaves less than this share of the noise's variance, for until then weak factors are hidden in it.
const FALLING: f64 = 0.9;
/// Those steps have this many factors to spare, as far as a column has this many cells for each. More would fit the noise.
pub const SPARE: usize = 6;
const CELLS_PER_FACTOR: f64 = 6.0;
/// A spare factor is kept if it exceeds the noise by this many times the most that chance would (Marchenko and Pastur, 1967).
/// A factor of chance feeds on the gaps that it fills, and grows further by the inverse of the share that is observed.
const CLEAR: f64 = 1.2;

/// A model of factors, and what it expects.
pub struct Settled {
    pub loadings: Matrix,
    pub predictor: Predictor,
    pub expected: Expected,
}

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

    /// The model that suits the observed cells best.
    pub fn settle(mut self, count: usize, seed: u64, mut steps: Steps) -> Result<Settled> {
        let normal = if count == 0 {
            // The observed means and variances are already the best.
            let normal = self.independent(1, seed)?;
            self.expect(&normal).map(|_| normal)?
        } else {
            let start = self.start(count, seed, &mut steps)?;
            let entries = fixed_point(start, steps, |entries| self.step(entries))?;
            self.normal(&entries)?
        };
        let (predictor, expected) = self.last.expect("an iteration takes a step");
        Ok(Settled { loadings: normal.loadings, predictor, expected })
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
        let least = (1.0 + CLEAR * (ratio + 2.0 * ratio.sqrt())) / seen;
        let (mut normal, mut is_falling) = (self.independent(rank, seed)?, true);
        for step in 1..=*PLAIN_STEPS.end() {
            steps.take()?;
            let mut pairs = self.expect(&normal)?.0;
            let is_last = step == *PLAIN_STEPS.end() || (PLAIN_STEPS.contains(&step) && !is_falling);
            if is_last {
                pairs.truncate(pairs.values.partition_point(|&value| value > least).max(count));
            }
            let next = self.maximize(&normal, &pairs, false)?;
            let left: f64 = self.rows.live.iter().map(|&j| (next.noise[j] / normal.noise[j]).powi(2)).sum();
            (normal, is_falling) = (next, left < FALLING * self.rows.live.len() as f64);
            if is_last {
                break;
            }
        }
        Ok(entries_of(&normal))
    }

    fn normal(&self, entries: &[f64]) -> Result<Normal> {
        let (cols, units) = (self.rows.cols(), &self.rows.units);
        let loadings = Matrix::of(View::new(&entries[2 * cols..], entries.len() / cols - 2, cols, cols))?;
        let noise = (0..cols).map(|j| floored(entries[cols + j], f64::from(units[j] > 0.0))).collect();
        Ok(Normal { mean: entries[..cols].to_vec(), loadings, noise })
    }

    pub fn step(&mut self, entries: &[f64]) -> Result<Step> {
        let normal = self.normal(entries)?;
        let (pairs, loss, rounding) = self.expect(&normal)?;
        Ok(Step { next: entries_of(&self.maximize(&normal, &pairs, true)?), loss, rounding })
    }

    /// The leading pairs of the expected covariance in units of the noise, as far as its products with the factors show
    /// them; the penalised -2 log likelihood of a row's observed cells, less a constant; and a bound on its rounding.
    fn expect(&mut self, normal: &Normal) -> Result<(Pairs, f64, f64)> {
        let ((rank, cols), (predictor, logarithm)) = (normal.loadings.view().shape(), normal.predictor()?);
        let visit = |sums: &mut Sums, (block, masses): &mut (Gappy, &[f64])| sums.add_scores(&predictor, block, masses);
        let (nanos, start) = (self.rows.factor_nanos(rank), || Sums::new(rank + 1, cols));
        let sums = fold_blocks(&mut self.rows.blocks, nanos, 4 * rank * cols, start, visit, Sums::merge)?;

        let (mut mean, mut variances) = (vec![0.0; cols], vec![0.0; cols]);
        let noises: Vec<f64> = self.rows.live.iter().map(|&j| normal.noise[j].powi(2)).collect();
        let (mut logarithms, mut squares) = (logarithm + self.prior.penalty(&noises), 0.0);
        for (&j, noise) in self.rows.live.iter().zip(noises) {
            let ([mass, sum, square], old) = ([0, 1, 2].map(|part| self.rows.observed[(part, j)]), normal.mean[j]);
            let (gaps, line) = (sums.gaps.row(j), predictor.columns.row(j));
            let gap_squares = (1.0 - mass) + gaps.iter().zip(line).map(|(sum, entry)| sum * entry).sum::<f64>();
            mean[j] = self.rows.mean(j, gaps[rank] * normal.noise[j]);
            variances[j] = (square + gap_squares * noise - mean[j] * mean[j]).max(0.0);
            logarithms += mass * noise.ln();
            squares += (square - old * (2.0 * sum - old * mass)) / noise;
        }
        self.rows.admit(&variances)?;
        let loss = logarithms + (squares + sums.loss);
        let pairs = nystrom(&predictor, sums.totals(&predictor, rank)?, &mean)?;
        self.last = Some((predictor, Expected { mean, variances }));
        Ok((pairs, loss, 64.0 * f64::EPSILON * (squares + logarithms.abs())))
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
            let mut before = Matrix::of(last.loadings.view())?;
            scale_columns(&mut before, &Vec::from_iter(last.noise.iter().copied().map(reciprocal)));
            threaded::dots(before.view(), pairs.vectors.view())?
        } else {
            Matrix::from_fn(rank, rank, |r, c| f64::from(r + c + 1 == rank))?
        };
        scale_columns(&mut turn, &Vec::from_iter(lengths.iter().map(|length| 1.0 / length)));
        orthonormalize(turn.view_mut(), 0, &mut random_rows(0, |_| false))?;
        scale_columns(&mut turn, &lengths);
        let mut loadings = product(turn.view(), pairs.vectors.view())?;
        scale_columns(&mut loadings, &last.noise);

        let mut noise = vec![0.0; cols];
        level1::add_squares(&mut noise, loadings.view());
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

/// The eigenpairs, in units of the noise, of Y (Qᵀ Y)⁻¹ Yᵀ, where Q are the probes and Y = C Q (Nyström's approximation).
///
/// `products` are those of the cells with the scores, and `mean` is that of the cells.
fn nystrom(predictor: &Predictor, mut products: Matrix, mean: &[f64]) -> Result<Pairs> {
    let (rank, noise) = (products.rows(), &predictor.units);
    let along = product(View::new(mean, 1, mean.len(), mean.len()), predictor.probes.view())?;
    for (r, offset) in predictor.offsets.iter().enumerate() {
        level1::add_multiple(products.row_mut(r), offset - along[(0, r)], mean);
    }
    let (mut inverse, pivots) = inverse_factor(&product(products.view(), predictor.probes.view())?)?;
    (0..rank).filter(|&r| pivots[r] == 0.0).for_each(|r| inverse.row_mut(r).fill(0.0));
    let mut factor = product(inverse.view(), products.view())?;
    scale_columns(&mut factor, &Vec::from_iter(noise.iter().copied().map(reciprocal)));
    let Pairs { values, vectors } = direct::solve(&product(factor.view(), factor.view().t())?)?;
    let mut vectors = product(vectors.view(), factor.view())?;
    orthonormalize(vectors.view_mut(), 0, &mut random_rows(0, |j| noise[j] == 0.0))?;
    Ok(Pairs { values, vectors })
}
