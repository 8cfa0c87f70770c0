//! Rank-one terms of cells that have weights, by alternating least squares, one term after another.

use super::factors::{Axes, CYCLES, FIRST_CYCLES, Factors, normalize, ratio};
use super::{NEGLIGIBLE, Term, noise_ratio};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::Affine;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::passes::fold::{add, sum_blocks};
use crate::kernel::simd::{Simd, dispatch};
use crate::linalg::anderson::{Step, Steps, fixed_point};
use crate::linalg::orthonormalize::Draw;
use crate::model::Frame;
use crate::pca::missing::incomplete::{Incomplete, Tile};
use crate::runtime::memory;
use crate::runtime::partition::map_blocks;
use crate::{Progress, Result};

/// The most power steps on the weighted cells before each start. The first leads to the leading singular vector, and the
/// others to rival patterns.
const POWER_STEPS: [usize; 3] = [60, 2, 0];
/// Power steps end once they raise the singular value's square by less than this share.
const POWER_TOLERANCE: f64 = 1e-4;
/// Steps that each start gets before the best is picked.
const TRIAL_STEPS: usize = 3;
/// A pattern that lies mostly in an observation's gaps hardly determines its score, which least squares would let grow without
/// bound. The score shrinks where the observed cells hold less than this much of their even share of the pattern's squares.
const LEAST_COVERAGE: f64 = 0.25;

/// Some rows: the weights of their cells, and their residuals times those.
pub struct Weighed {
    cells: Panel<f64>,
    weights: Matrix,
    /// The scores on the last pattern.
    pub scores: Vec<f64>,
    /// For each row, the share of its cells that count.
    shares: Vec<f64>,
}

impl Weighed {
    /// `unit(i)` multiplies the cell weights of row `i`.
    pub fn new(data: &Incomplete, affine: &Affine<f64>, tile: &Tile, unit: impl Fn(usize) -> f64) -> Result<Self> {
        let (count, cols, mut panel) = (tile.rows.len(), tile.cols.len(), data.read_checked(affine, tile)?);
        let (mut weights, mut cells) = (Matrix::zeros(count, cols)?, panel.view_mut(count));
        for (i, row) in tile.rows.clone().enumerate() {
            let (weights, unit) = (weights.row_mut(i), unit(row));
            match data.weights_of(row) {
                Some(given) => weights.copy_from_slice(given),
                None => weights.fill(1.0),
            }
            dispatch!(_ => for (x, weight) in cells.row(i).iter_mut().zip(weights.iter_mut()) {
                (*x, *weight) = if x.is_nan() { (0.0, 0.0) } else { (*x * (*weight * unit), *weight * unit) };
            });
        }
        let share = |i: usize| weights.row(i).iter().filter(|&&weight| weight > 0.0).count() as f64 / cols as f64;
        Ok(Self { cells: panel, shares: (0..count).map(share).collect(), weights, scores: vec![0.0; count] })
    }

    /// For row `i` and a unit pattern v with these `squares`: Σ w x v, Σ w v², and the share that is kept of their
    /// ratio, the least-squares score. That is 1 without gaps. See [`LEAST_COVERAGE`] and [`Term::ridge`].
    #[inline(always)]
    fn products<S: Simd>(&self, simd: S, i: usize, pattern: &[f64], squares: &[f64], ridge: f64) -> [f64; 3] {
        let (weights, mut covered) = (self.weights.row(i), [0.0; 8]);
        if self.shares[i] < 1.0 {
            for (weights, squares) in weights.chunks(covered.len()).zip(squares.chunks(covered.len())) {
                for ((sum, &weight), &square) in covered.iter_mut().zip(weights).zip(squares) {
                    *sum += if weight > 0.0 { square } else { 0.0 };
                }
            }
        }
        let covered: f64 = if self.shares[i] < 1.0 { covered.iter().sum() } else { 1.0 };
        let (coverage, shrunk) = (ratio(covered, self.shares[i]), ratio(covered, covered + ridge * (1.0 - covered)));
        let (along, weight) =
            (level1::dot_with(simd, self.cells(i), pattern), level1::dot_with(simd, weights, squares));
        [along, weight, (coverage / LEAST_COVERAGE).min(shrunk).min(1.0)]
    }

    #[inline(always)]
    fn cells(&self, i: usize) -> &[f64] {
        self.cells.view().row(i)
    }

    /// Scores the rows on a pattern, subtracts the term, and returns the fall in the loss.
    pub fn subtract(&mut self, pattern: &[f64], squares: &[f64], ridge: f64) -> f64 {
        let (mut total, count) = (0.0, self.scores.len());
        dispatch!(simd => for i in 0..count {
            let [along, weight, kept] = self.products(simd, i, pattern, squares, ridge);
            let (score, mut cells) = (ratio(along, weight) * kept, self.cells.view_mut(count));
            (self.scores[i], total) = (score, total + score * along * (2.0 - kept));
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
    pub fn new(data: &Incomplete, frame: &Frame, masses: &[f64]) -> Result<Self> {
        let (unit, affine) = (data.weight_unit(), Affine::new(data.table.shape().1, |j| frame.column(j))?);
        let weigh = |tile| Weighed::new(data, &affine, &tile, |i| unit * masses[i]);
        let blocks = map_blocks(data.row_tiles().into_iter(), data.nanos(), weigh)?;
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

    /// One pass: the best scores for `factors`, and then the best factors for those. Returns what they gained before that,
    /// and the fall in the loss that [`Self::subtract`] would have brought.
    ///
    /// Plain least squares gains by moving the pattern into the gaps of some rows, whose scores then shrink away. So for a
    /// row whose coverage is κ < 1 of the least, the gain is its fall in the loss times 2 κ / (1 + κ²), which is smooth at 1.
    fn improve(&mut self, factors: &mut Factors) -> Result<[f64; 2]> {
        let pattern = factors.pattern();
        let squares = squares(&pattern);
        let visit = |sums: &mut Matrix, rows: &mut Weighed| {
            dispatch!(simd => for i in 0..rows.scores.len() {
                let [along, weight, kept] = rows.products(simd, i, &pattern, &squares, 0.0);
                let score = ratio(along, weight) * 2.0 * kept / (1.0 + kept * kept);
                level1::add_multiple_with(simd, sums.row_mut(0), score, rows.cells(i));
                level1::add_multiple_with(simd, sums.row_mut(1), score * score * kept, rows.weights.row(i));
                // The penalty acts as a weight on every cell of the row, gaps included.
                sums[(2, 0)] += score * score * ratio(weight * (1.0 - kept * kept), 2.0 * kept);
                sums[(3, 0)] += score * along;
                sums[(4, 0)] += ratio(along, weight) * along * kept * (2.0 - kept);
            });
            Ok(())
        };
        let sums = sum_blocks(&mut self.blocks, self.nanos, (5, self.cols), visit, add)?;
        let weights = Vec::from_iter(sums.row(1).iter().map(|weight| weight + sums[(2, 0)]));
        factors.refit(sums.row(0), &[], Some(&weights), CYCLES);
        Ok([sums[(3, 0)], sums[(4, 0)]])
    }

    /// The factors after some power steps and trial steps, and the fall in the loss that they bring.
    fn start(&mut self, axes: Axes, power_steps: usize, draw: &mut Draw) -> Result<(f64, Factors)> {
        let (mut factors, mut face, mut value) = (Factors::random(axes, draw), memory::zeros(self.cols)?, 0.0);
        draw(&mut face);
        for step in 0..=power_steps {
            let visit = |sums: &mut Matrix, rows: &mut Weighed| {
                dispatch!(simd => for i in 0..rows.scores.len() {
                    let cells = rows.cells(i);
                    level1::add_multiple_with(simd, sums.row_mut(0), level1::dot_with(simd, cells, &face), cells);
                });
                Ok(())
            };
            face = sum_blocks(&mut self.blocks, self.nanos, (1, self.cols), visit, add)?.row(0).to_vec();
            let last = std::mem::replace(&mut value, normalize(&mut face));
            if step > 1 && value <= last * (1.0 + POWER_TOLERANCE) {
                break;
            }
        }
        factors.refit(&face, &[], None, FIRST_CYCLES);
        (0..TRIAL_STEPS).try_for_each(|_| self.improve(&mut factors).map(drop))?;
        self.judged(factors)
    }

    fn judged(&mut self, factors: Factors) -> Result<(f64, Factors)> {
        Ok((self.improve(&mut factors.clone())?[1], factors))
    }

    /// The factors of the term that lowers the loss most, as far as a few starts can tell.
    pub fn best(&mut self, axes: Axes, draw: &mut Draw, progress: Progress) -> Result<Factors> {
        let better = |best: (f64, Factors), other: (f64, Factors)| if other.0 > best.0 { other } else { best };
        let mut best = self.start(axes, POWER_STEPS[0], draw)?;
        for &power_steps in &POWER_STEPS[1..] {
            best = better(best, self.start(axes, power_steps, draw)?);
        }
        if best.0 <= NEGLIGIBLE * self.total {
            return Ok(best.1);
        }
        let (steps, metric) = (Steps::new("A weighted term", progress), Metric::new(axes, &self.weights));
        let settled =
            metric.factors(&fixed_point(metric.entries(&best.1), steps, |entries| self.step(entries, &metric))?);
        // The gain is not quite the fall where scores shrink, so the start may still be the better term.
        Ok(better(self.judged(settled)?, (best.0 * (1.0 - POWER_TOLERANCE), best.1)).1)
    }

    fn step(&mut self, entries: &[f64], metric: &Metric) -> Result<Step> {
        let mut factors = metric.factors(entries);
        let [gain, _] = self.improve(&mut factors)?;
        Ok(Step { next: metric.entries(&factors), loss: -gain, rounding: 16.0 * f64::EPSILON * gain })
    }

    /// Takes away the term with these factors and their scores. The earlier terms have `left` this share of the loss.
    pub fn subtract(&mut self, factors: Factors, left: f64) -> Result<Term> {
        let (fall, factors) = self.judged(factors)?;
        let ridge = noise_ratio(ratio(fall, self.total), left, self.cols);
        let pattern = factors.pattern();
        let squares = squares(&pattern);
        let visit = |sum: &mut Matrix, rows: &mut Weighed| {
            sum[(0, 0)] += rows.subtract(&pattern, &squares, ridge);
            Ok(())
        };
        let fall = sum_blocks(&mut self.blocks, self.nanos, (1, 1), visit, add)?[(0, 0)];
        let scores = self.blocks.iter().flat_map(|rows| &rows.scores).copied().collect();
        Ok(Term { ridge, ..Term::new(factors, scores, ratio(fall, self.total)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::anderson::tests::assert_descends;
    use crate::linalg::orthonormalize::random_rows;
    use crate::model::{Options, Standardization};
    use crate::pca::missing::tests::for_each_table;

    #[test]
    fn the_loss_of_a_weighted_term_never_rises() {
        for sizes in [&[24][..], &[4, 6], &[2, 3, 4]] {
            for_each_table(24, |data| {
                let survey = data.survey(None).unwrap();
                let frame = Standardization::new(&survey.moments, &Options::default()).unwrap().frame;
                let mut residuals = Residuals::new(data, &frame, &survey.masses).unwrap();
                let axes = Axes { sizes, reversed: false };
                let start = Factors::random(axes, &mut random_rows(0, |_| false));
                let metric = Metric::new(axes, &residuals.weights);
                assert_descends(metric.entries(&start), |entries| residuals.step(entries, &metric));
            });
        }
    }
}
