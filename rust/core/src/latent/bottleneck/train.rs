//! Trains a network by Adam (Kingma and Ba, 2015), polishes it by L-BFGS, and keeps the best on held-out rows.
//!
//! One run starts from the PCA. If [`unroll`] finds other codes than the principal scores, a second run first teaches
//! each half those codes.

use super::apply::{BLOCK_ROWS, Rows, Task, collect};
use super::loss::{Curvature, Fitting, Sample};
use super::network::{Block, ENCODER, LAYERS, Network};
use super::unroll::{MOST_CODES, unroll};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::product;
use crate::kernel::simd::dispatch;
use crate::linalg::lbfgs::Lbfgs;
use crate::runtime::memory;
use crate::{Progress, Result};

/// Adam takes this many rows at a time. It makes about this many passes over all, within these counts of steps.
const BATCH: usize = BLOCK_ROWS;
const EPOCHS: usize = 10;
const STEPS: [usize; 2] = [600, 6000];
/// Its largest rate, which it reaches after the first share of its steps and lowers to 0 over the second.
const RATE: f64 = 0.04;
const RAMPS: [f64; 2] = [0.05, 0.5];
/// How slowly it forgets the gradient, and its square.
const DECAYS: [f64; 2] = [0.9, 0.99];
/// Its steps between two looks at the held-out rows.
const ADAM_ROUND: usize = 200;
/// L-BFGS takes up to this many rows for each hidden unit and code. More would hardly change the weights.
const ROWS_PER_UNIT: usize = 200;
/// The steps that it remembers, its steps between two looks at the held-out rows, and the most such rounds.
const MEMORY: usize = 20;
const ROUND: usize = 12;
const MAX_ROUNDS: usize = 60;
/// It ends when this many rounds have together gained under this share of the held-out error.
const STALLED: (usize, f64) = (3, 0.02);
/// The rows that are unrolled, and the steps in which their codes are taught.
const UNROLLED_ROWS: usize = 2048;
const TAUGHT_STEPS: usize = 1500;
/// Unrolled codes are no new start if the principal scores explain this share of each.
const SAME_START: f64 = 0.85;
/// The rows that set the scale of the hidden units.
const PLACING_ROWS: usize = 256;

/// The weighted squared error of each row of `sample`.
pub fn errors(network: &Network, sample: &Sample) -> Result<Vec<f64>> {
    let squares = collect(network, sample.rows(), Task::Measure)?;
    memory::collect(sample.weights.iter().enumerate().map(|(i, weight)| weight * squares[(i, 0)]))
}

/// The best network that is reached from the PCA `start`, whose codes are white and leave this `share` of the variance.
///
/// The `training` rows are in random order.
pub fn train(
    start: Network,
    share: f64,
    training: Sample,
    held_out: &Sample,
    random: fastrand::Rng,
    progress: Progress,
) -> Result<Network> {
    let (count, least_error) = (training.cells.rows(), level1::sum(&errors(&start, held_out)?));
    let mut trainer = Trainer { training, held_out, random, progress, best: start.copy()?, least_error };
    let (taught, mut network) = (trainer.other_codes(&start)?, start);
    trainer.place_units(&mut network)?;
    let mut second = network.copy()?;
    trainer.adam(&mut network, share, (EPOCHS * count / BATCH).clamp(STEPS[0], STEPS[1]), None)?;
    trainer.polish(network)?;
    if let Some(codes) = taught {
        for outer in [1, 3] {
            let span = second.shape.span(outer);
            second.weights_mut()[span].fill(0.0);
        }
        trainer.adam(&mut second, 1.0, TAUGHT_STEPS, Some(&codes))?;
        trainer.polish(second)?;
    }
    Ok(trainer.best)
}

struct Trainer<'a> {
    training: Sample,
    held_out: &'a Sample,
    random: fastrand::Rng,
    progress: Progress<'a>,
    /// The network that has done best on the held-out rows, and its error there.
    best: Network,
    least_error: f64,
}

impl Trainer<'_> {
    /// The held-out error of `network`, which is kept if that is the least so far.
    fn judge(&mut self, network: &Network) -> Result<f64> {
        let error = level1::sum(&errors(network, self.held_out)?);
        if error < self.least_error {
            (self.best, self.least_error) = (network.copy()?, error);
        }
        (self.progress)(1)?;
        Ok(error)
    }

    /// Unrolled codes for the first training rows, unless they are much the same as those of the `linear` network.
    fn other_codes(&self, linear: &Network) -> Result<Option<Matrix>> {
        let (size, count) = (linear.shape.codes, self.training.cells.rows().min(UNROLLED_ROWS));
        let rows = self.training.cells.view().rows(0..count);
        let Some(codes) = (size <= MOST_CODES).then(|| unroll(rows, size)).transpose()?.flatten() else {
            return Ok(None);
        };
        let scores = collect(linear, Rows { source: Standardized::plain(Table::of(rows)), gaps: None }, Task::Encode)?;
        let products = product(codes.view().t(), scores.view())?;
        let is_explained = |code| level1::squared_norm(products.row(code)) > SAME_START * (count * count) as f64;
        Ok((!(0..size).all(is_explained)).then_some(codes))
    }

    /// Gives each hidden unit a random direction, and its steepest point at a random row. Their outputs have no weight yet.
    fn place_units(&mut self, network: &mut Network) -> Result<()> {
        let (shape, count) = (network.shape, self.training.cells.rows().min(PLACING_ROWS));
        let mut block = Block::new(shape, count)?;
        block.given(ENCODER).assign(self.training.cells.view().rows(0..count));
        block.forward(network)?;
        for layer in [0, 2] {
            let (rows, mut weights) = (block.inputs(layer).cols(0..shape.inputs(layer / 2)), network.layer_mut(layer));
            for unit in 0..shape.hidden {
                // The difference of two rows points where the rows vary.
                let [from, to, centre] = [(); 3].map(|()| rows.row(self.random.usize(..count)));
                let mut direction = Vec::from_iter(from.iter().zip(to).map(|(from, to)| to - from));
                let squares: f64 = (0..count).map(|i| level1::dot(&direction, rows.row(i)).powi(2)).sum();
                level1::scale(&mut direction, if squares > 0.0 { (count as f64 / squares).sqrt() } else { 0.0 });
                direction.push(-level1::dot(&direction, centre));
                direction.iter().enumerate().for_each(|(i, &weight)| weights.row(i)[unit] = weight);
            }
        }
        Ok(())
    }

    /// Takes `steps` on a network that leaves this `share` of the variance. With `codes`, it takes only their rows.
    fn adam(&mut self, network: &mut Network, share: f64, steps: usize, codes: Option<&Matrix>) -> Result<()> {
        let mut order = memory::collect(0..codes.unwrap_or(&self.training.cells).rows())?;
        let (shape, batch) = (network.shape, order.len().min(BATCH));
        // The outer layers move in proportion to what there is to gain, and the last also to the size of a cell.
        let rates: [f64; LAYERS] = [1.0, share.sqrt(), 1.0, (share / shape.cols as f64).sqrt()];
        let (mut means, mut squares) = (memory::zeros::<f64>(shape.weights())?, memory::zeros::<f64>(shape.weights())?);
        // The shares of the two moments that are still their first zeros.
        let mut unfilled = [1.0; 2];
        for step in 0..steps {
            let first = step % (order.len() / batch) * batch;
            if first == 0 {
                self.random.shuffle(&mut order);
            }
            self.training.refill(network, &order[first..first + batch], codes)?;
            let gradient = self.training.value(network, &order[first..first + batch], codes)?.gradient;
            unfilled = [0, 1].map(|i| unfilled[i] * DECAYS[i]);
            let done = (step as f64 + 0.5) / steps as f64;
            let ramp = (done / RAMPS[0]).min((1.0 - done) / RAMPS[1]).min(1.0);
            let rate = RATE * ramp * (1.0 - unfilled[1]).sqrt() / (1.0 - unfilled[0]);
            for layer in 0..LAYERS {
                let (span, rate) = (shape.span(layer), rate * rates[layer]);
                let moments = means[span.clone()].iter_mut().zip(&mut squares[span.clone()]);
                let weights = network.weights_mut()[span.clone()].iter_mut().zip(&gradient[span]);
                dispatch!(_ => for ((weight, slope), (mean, square)) in weights.zip(moments) {
                    *mean += (1.0 - DECAYS[0]) * (slope - *mean);
                    *square += (1.0 - DECAYS[1]) * (slope * slope - *square);
                    *weight -= rate * *mean / (square.sqrt() + f64::EPSILON * f64::EPSILON);
                });
            }
            if (step + 1) % ADAM_ROUND == 0 {
                self.judge(network)?;
            }
        }
        Ok(())
    }

    fn polish(&mut self, mut network: Network) -> Result<()> {
        let count = self.training.cells.rows().min(ROWS_PER_UNIT * (network.shape.hidden + network.shape.codes));
        let (picks, mut search) = (&memory::collect(0..count)?[..], Lbfgs::new(MEMORY).rescaled());
        // The least error of this run after each round.
        let mut errors = vec![self.judge(&network)?];
        for round in 1..=MAX_ROUNDS {
            self.training.refill(&network, picks, None)?;
            let curvature = Curvature::new(&network, &self.training, picks, &mut self.random)?;
            let (mut value, mut descends) = (self.training.value(&network, picks, None)?, true);
            let mut problem = Fitting { sample: &self.training, picks, curvature };
            for _ in 0..ROUND {
                descends = descends && search.descend(&mut problem, &mut network, &mut value)?;
            }
            errors.push(self.judge(&network)?.min(errors[round - 1]));
            if !descends || (round >= STALLED.0 && errors[round] >= (1.0 - STALLED.1) * errors[round - STALLED.0]) {
                break;
            }
        }
        Ok(())
    }
}
