//! Rank-one terms of cells that have weights, by alternating least squares, one term after another.

use super::factors::{Axes, CYCLES, FIRST_CYCLES, Factors, normalize, ratio};
use super::{NEGLIGIBLE, Term};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::passes::fold::{add, map_blocks, sum_blocks};
use crate::kernel::simd::{Simd, dispatch};
use crate::linalg::anderson::{Step, Steps, fixed_point};
use crate::linalg::orthonormalize::Draw;
use crate::pca::missing::observed::{Block, Incomplete};
use crate::runtime::memory;
use crate::{Progress, Result};

/// Power steps on the weighted cells before each start. Many lead to the leading pattern, and few to others.
const POWER_STEPS: [usize; 3] = [8, 2, 0];
/// Steps that each start gets before the best is picked.
const TRIAL_STEPS: usize = 3;

/// Some rows: the weights of their cells, and their residuals times those.
pub struct Weighed {
    block: Block,
    weights: Matrix,
    /// The scores on the last pattern.
    pub scores: Vec<f64>,
    /// Room for a 1 at each cell of a row that counts.
    counted: Vec<f64>,
}

impl Weighed {
    /// `unit(i)` multiplies the cell weights of row `i`.
    pub fn new(data: &Incomplete, mut block: Block, unit: impl Fn(usize) -> f64) -> Result<Self> {
        let (count, cols) = (block.rows.len(), data.table.shape().1);
        let (mut weights, mut cells) = (Matrix::zeros(count, cols)?, block.cells.view_mut(count));
        for (i, row) in block.rows.clone().enumerate() {
            let (weights, unit) = (weights.row_mut(i), unit(row));
            match data.weights_of(row) {
                Some(given) => weights.copy_from_slice(given),
                None => weights.fill(1.0),
            }
            dispatch!(_ => for (x, weight) in cells.row(i).iter_mut().zip(weights.iter_mut()) {
                (*x, *weight) = if x.is_nan() { (0.0, 0.0) } else { (*x * (*weight * unit), *weight * unit) };
            });
        }
        Ok(Self { block, weights, scores: vec![0.0; count], counted: vec![0.0; cols] })
    }

    /// Scores row `i` on a pattern, given its `squares`. Returns the score, and the fall in the loss that it brings.
    #[inline(always)]
    fn score<S: Simd>(&self, simd: S, i: usize, pattern: &[f64], squares: &[f64]) -> (f64, f64) {
        let along = level1::dot_with(simd, self.cells(i), pattern);
        let score = ratio(along, level1::dot_with(simd, self.weights.row(i), squares));
        (score, score * along)
    }

    /// The mean of the `squares` over the cells of row `i` that count, beside that over all.
    #[inline(always)]
    fn coverage<S: Simd>(&mut self, simd: S, i: usize, squares: &[f64]) -> f64 {
        self.counted.iter_mut().zip(self.weights.row(i)).for_each(|(is, &weight)| *is = f64::from(weight > 0.0));
        let sum = level1::dot_with(simd, &self.counted, squares);
        ratio(sum * squares.len() as f64, level1::dot_with(simd, &self.counted, &self.counted))
    }

    #[inline(always)]
    fn cells(&self, i: usize) -> &[f64] {
        self.block.cells.view().row(i)
    }

    /// Scores the rows on a pattern, subtracts the term, and returns the fall in the loss.
    ///
    /// A row's score shrinks in proportion if its cells hold less than `least` times their even share of the `squares`.
    pub fn subtract(&mut self, pattern: &[f64], squares: &[f64], least: f64) -> f64 {
        let (mut total, count) = (0.0, self.scores.len());
        dispatch!(simd => for i in 0..count {
            let (score, fall) = self.score(simd, i, pattern, squares);
            let kept = if least > 0.0 { (self.coverage(simd, i, squares) / least).min(1.0) } else { 1.0 };
            let (score, mut cells) = (score * kept, self.block.cells.view_mut(count));
            (self.scores[i], total) = (score, total + fall * kept * (2.0 - kept));
            cells.row(i).iter_mut().zip(self.weights.row(i)).zip(pattern).for_each(|((x, w), v)| *x -= score * v * w);
        });
        total
    }
}

pub fn squares(pattern: &[f64]) -> Vec<f64> {
    pattern.iter().map(|x| x * x).collect()
}

/// The units in which steps are measured. A tiny entry of a factor matters as much as any if its cells have a huge weight.
struct Metric<'a> {
    axes: Axes<'a>,
    /// For each entry of the factors, the root of the weight of its cells.
    sqrt_weights: Vec<f64>,
}

impl<'a> Metric<'a> {
    fn new(axes: Axes<'a>, weights: &[f64]) -> Self {
        Self { axes, sqrt_weights: axes.margins(weights).into_iter().map(f64::sqrt).collect() }
    }

    fn entries(&self, factors: &Factors) -> Vec<f64> {
        let weighted = Vec::from_iter(factors.entries().iter().zip(&self.sqrt_weights).map(|(x, root)| x * root));
        Factors::new(self.axes, &weighted).entries()
    }

    fn factors(&self, entries: &[f64]) -> Factors {
        Factors::new(
            self.axes,
            &Vec::from_iter(entries.iter().zip(&self.sqrt_weights).map(|(&x, &root)| ratio(x, root))),
        )
    }
}

/// What the terms so far have left of a table.
pub struct Residuals {
    blocks: Vec<Weighed>,
    cols: usize,
    nanos: f64,
    /// The weight of each column.
    pub weights: Vec<f64>,
    /// The loss before the first term.
    pub total: f64,
    /// The unweighted sum of squares of an observation at that time, if each column's gaps are like its other cells.
    pub row_squares: f64,
}

impl Residuals {
    pub fn new(data: &Incomplete, blocks: Vec<Block>, masses: &[f64]) -> Result<Self> {
        let unit = data.weight_unit();
        let weigh = |block| Weighed::new(data, block, |i| unit * masses[i]);
        let blocks = map_blocks(blocks.into_iter(), data.nanos(), weigh)?;
        let mut residuals = Self {
            blocks,
            cols: data.table.shape().1,
            nanos: 2.0 * data.nanos(),
            weights: Vec::new(),
            total: 0.0,
            row_squares: 0.0,
        };
        let losses = residuals.losses()?;
        (residuals.total, residuals.weights) = (losses.row(0).iter().sum(), losses.row(1).to_vec());
        residuals.row_squares = losses.row(2).iter().zip(losses.row(3)).map(|(&sum, &count)| ratio(sum, count)).sum();
        Ok(residuals)
    }

    /// Four rows: each column's weighted sum of squares and its weight, and the same if all cells that count do so alike.
    pub fn losses(&mut self) -> Result<Matrix> {
        let visit = |sums: &mut Matrix, rows: &mut Weighed| {
            let stride = sums.stride();
            let mut lines = sums.padded_mut().chunks_mut(stride);
            let [losses, weights, squares, counts] =
                [(); 4].map(|()| &mut lines.next().unwrap_or_default()[..self.cols]);
            dispatch!(_ => for i in 0..rows.scores.len() {
                for (j, (&x, &weight)) in rows.cells(i)[..losses.len()].iter().zip(rows.weights.row(i)).enumerate() {
                    let residual = ratio(x, weight);
                    (losses[j], weights[j]) = (losses[j] + x * residual, weights[j] + weight);
                    (squares[j], counts[j]) = (squares[j] + residual * residual, counts[j] + f64::from(weight > 0.0));
                }
            });
            Ok(())
        };
        sum_blocks(&mut self.blocks, self.nanos, (4, self.cols), visit, add)
    }

    /// One pass: the best scores for `factors`, and then the best factors for those. Returns the fall in the loss that
    /// the term brought before that.
    fn improve(&mut self, factors: &mut Factors) -> Result<f64> {
        let pattern = factors.pattern();
        let squares = squares(&pattern);
        let visit = |sums: &mut Matrix, rows: &mut Weighed| {
            let mut total = 0.0;
            dispatch!(simd => for i in 0..rows.scores.len() {
                let (score, fall) = rows.score(simd, i, &pattern, &squares);
                total += fall;
                level1::add_multiple_with(simd, sums.row_mut(0), score, rows.cells(i));
                level1::add_multiple_with(simd, sums.row_mut(1), score * score, rows.weights.row(i));
            });
            sums[(2, 0)] += total;
            Ok(())
        };
        let sums = sum_blocks(&mut self.blocks, self.nanos, (3, self.cols), visit, add)?;
        factors.refit(sums.row(0), &[], Some(sums.row(1)), CYCLES);
        Ok(sums[(2, 0)])
    }

    fn start(&mut self, axes: Axes, power_steps: usize, draw: &mut Draw) -> Result<(f64, Factors)> {
        let (mut factors, mut face) = (Factors::random(axes, draw), memory::zeros(self.cols)?);
        draw(&mut face);
        for _ in 0..=power_steps {
            let visit = |sums: &mut Matrix, rows: &mut Weighed| {
                dispatch!(simd => for i in 0..rows.scores.len() {
                    let cells = rows.cells(i);
                    level1::add_multiple_with(simd, sums.row_mut(0), level1::dot_with(simd, cells, &face), cells);
                });
                Ok(())
            };
            face = sum_blocks(&mut self.blocks, self.nanos, (1, self.cols), visit, add)?.row(0).to_vec();
            normalize(&mut face);
        }
        factors.refit(&face, &[], None, FIRST_CYCLES);
        let fall = (0..TRIAL_STEPS).try_fold(0.0, |_, _| self.improve(&mut factors))?;
        Ok((fall, factors))
    }

    /// The factors of the term that lowers the loss most, as far as a few starts can tell.
    pub fn best(&mut self, axes: Axes, draw: &mut Draw, progress: Progress) -> Result<Factors> {
        let mut best = self.start(axes, POWER_STEPS[0], draw)?;
        for &power_steps in &POWER_STEPS[1..] {
            let other = self.start(axes, power_steps, draw)?;
            if other.0 > best.0 {
                best = other;
            }
        }
        if best.0 <= NEGLIGIBLE * self.total {
            return Ok(best.1);
        }
        let steps = Steps::new("A weighted component", progress);
        let metric = Metric::new(axes, &self.weights);
        Ok(metric.factors(&fixed_point(metric.entries(&best.1), steps, |entries| self.step(entries, &metric))?))
    }

    fn step(&mut self, entries: &[f64], metric: &Metric) -> Result<Step> {
        let mut factors = metric.factors(entries);
        let fall = self.improve(&mut factors)?;
        Ok(Step { next: metric.entries(&factors), loss: -fall, rounding: 16.0 * f64::EPSILON * fall })
    }

    /// Takes away the term with these factors and their scores. See [`Weighed::subtract`].
    pub fn subtract(&mut self, factors: Factors, least: f64) -> Result<Term> {
        let pattern = factors.pattern();
        let squares = squares(&pattern);
        let visit = |sum: &mut Matrix, rows: &mut Weighed| {
            sum[(0, 0)] += rows.subtract(&pattern, &squares, least);
            Ok(())
        };
        let fall = sum_blocks(&mut self.blocks, self.nanos, (1, 1), visit, add)?[(0, 0)];
        let scores = self.blocks.iter().flat_map(|rows| &rows.scores).copied().collect();
        Ok(Term::new(factors, scores, ratio(fall, self.total)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::anderson::tests::assert_descends;
    use crate::linalg::orthonormalize::random_rows;
    use crate::model::Options;
    use crate::pca::missing::tests::for_each_table;

    #[test]
    fn the_loss_of_a_weighted_term_never_rises() {
        for sizes in [&[24][..], &[4, 6], &[2, 3, 4]] {
            for_each_table(24, |data| {
                let observed = data.observe(&Options::default()).unwrap();
                let mut residuals = Residuals::new(data, observed.blocks, &observed.masses).unwrap();
                let axes = Axes { sizes, reversed: false };
                let start = Factors::random(axes, &mut random_rows(0, |_| false));
                let metric = Metric::new(axes, &residuals.weights);
                assert_descends(metric.entries(&start), |entries| residuals.step(entries, &metric));
            });
        }
    }
}
