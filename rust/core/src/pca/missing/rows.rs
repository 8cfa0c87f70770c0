//! The rows that EM works on, each column divided by the size of its observed cells.

use super::normal::{is_live, reciprocal};
use super::observed::Block;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::em::gappy::Gappy;
use crate::kernel::passes::fold::{add, map_blocks, sum_blocks};
use crate::kernel::simd::dispatch;
use crate::linalg::eigen::choice;
use crate::model::Standardization;
use crate::runtime::cost::FMA_NANOS;
use crate::{Error, Result};

/// Up to this many columns the whole covariance is always the model, however many gaps there are.
const ALWAYS_WHOLE: usize = 64;
/// Beyond that, a step with it may take as long as this many with factors.
const WHOLE_WORTH: f64 = 3.0;
/// And it may have this many columns, for each step decomposes it.
const MOST_WHOLE: usize = 512;
/// Factors that miss some of the data's structure bias the eigenvalues, by more than a few percent where the root mean
/// square of the rows' shares of gaps exceeds this. The whole matrix is then worth this many steps, and twice the columns.
const HEAVY_GAPS: f64 = 0.12;
const CURE_WORTH: f64 = 60.0;
/// A step moves a column by about its observed share of the way that is left. Below this share the tolerance, once it has
/// widened, would take that crawl for the end.
const LEAST_SEEN: f64 = 3e-5;
/// Fewer cells than this in a column, for each component, are few.
const FEW_CELLS: f64 = 10.0;
/// With few cells, the most that the expected variances may be, as a root mean square, beside the observed ones.
const MAX_INFLATION: f64 = 2.0;

/// The mean of the rows and the variances of the columns, given the observed cells and a model.
pub struct Expected {
    pub mean: Vec<f64>,
    pub variances: Vec<f64>,
}

/// Rows with gaps, and the sums over their observed cells, which no step changes.
pub struct Rows<'a> {
    pub blocks: Vec<(Gappy, &'a [f64])>,
    pub centered: bool,
    /// What each column was divided by. It is 0 for a constant column, which takes no part.
    pub units: Vec<f64>,
    /// The other columns.
    pub live: Vec<usize>,
    /// For each column, the mass of its observed cells, and the weighted sums of their powers 1, 2 and 4.
    /// The last takes the squares of the weights, so that a light row counts only by its share of the variance.
    pub observed: Matrix,
    /// Whether [`Self::admit`] looks.
    pub is_guarded: bool,
    /// The effective number of rows, less one for the mean.
    freedom: f64,
    /// The sums over the rows of the powers 0 to 3 of their numbers of gaps, each row counted by its mass.
    powers: [f64; 4],
}

impl<'a> Rows<'a> {
    pub fn new(
        blocks: Vec<Block>,
        masses: &'a [f64],
        counts: Option<&[f64]>,
        scaling: &Standardization,
    ) -> Result<Self> {
        let (cols, centered) = (scaling.variances.len(), scaling.sample.centered);
        let variances = scaling.variances.iter().map(|variance| variance * scaling.divisor);
        let units: Vec<f64> = variances.map(|variance| if is_live(variance) { variance.sqrt() } else { 0.0 }).collect();
        let inverse_scales: Vec<f64> = units.iter().copied().map(reciprocal).collect();
        let nanos = masses.len() as f64 * cols as f64;
        let firsts = Vec::from_iter(blocks.iter().map(|block| block.rows.start));
        let list = |Block { rows, cells }| {
            let masses = &masses[rows];
            Ok((Gappy::new(cells, |i| masses[i] > 0.0)?, masses))
        };
        let mut blocks = map_blocks(blocks.into_iter(), nanos, list)?;
        let size = scaling.sample.effective_size;
        let visit = |sums: &mut Matrix, ((block, masses), first): &mut (&mut (Gappy, &[f64]), usize)| {
            for (i, &mass) in masses.iter().enumerate() {
                block.gaps(i).iter().for_each(|&j| sums[(0, j as usize)] -= mass);
            }
            let mut cells = block.cells.view_mut(masses.len());
            dispatch!(_ => for (i, mass) in masses.iter().enumerate() {
                let count = counts.map_or(1.0, |all| all[*first + i]);
                let (cells, root) = (cells.row(i), mass * (size * reciprocal(count)).sqrt());
                cells.iter_mut().zip(&inverse_scales).for_each(|(x, inverse_scale)| *x *= inverse_scale);
                sums.row_mut(1).iter_mut().zip(&*cells).for_each(|(sum, x)| *sum += mass * x);
                sums.row_mut(2).iter_mut().zip(&*cells).for_each(|(sum, x)| *sum += mass * x * x);
                sums.row_mut(3).iter_mut().zip(&*cells).for_each(|(sum, x)| *sum += (root * x * x).powi(2));
            });
            Ok(())
        };
        let mut observed =
            sum_blocks(&mut Vec::from_iter(blocks.iter_mut().zip(firsts)), nanos, (4, cols), visit, add)?;
        observed.row_mut(0).iter_mut().for_each(|mass| *mass = (*mass + 1.0).max(f64::EPSILON));
        let (count, mut powers) = (masses.len() as f64, [0.0; 4]);
        for (block, masses) in &blocks {
            for (i, mass) in masses.iter().enumerate() {
                let (gaps, weight) = (block.gaps(i).len() as f64, mass * count);
                powers
                    .iter_mut()
                    .zip([1.0, gaps, gaps * gaps, gaps * gaps * gaps])
                    .for_each(|(sum, x)| *sum += weight * x);
            }
        }
        let live = Vec::from_iter((0..cols).filter(|&j| units[j] > 0.0));
        if let Some(j) = live.iter().find(|&&j| observed[(0, j)] < LEAST_SEEN) {
            return Err(Error::Convergence(format!(
                "The fit around the gaps cannot converge, for column {j} is observed in under {LEAST_SEEN:e} of the rows, \
                 counted by their weights. Drop that column, or fit only the rows that have it."
            )));
        }
        Ok(Self {
            blocks,
            centered,
            units,
            live,
            observed,
            is_guarded: false,
            freedom: size - f64::from(centered),
            powers,
        })
    }

    pub fn cols(&self) -> usize {
        self.units.len()
    }

    /// The degrees of freedom that `rank` components leave to a column, and at least 1.
    pub fn freedom(&self, rank: usize) -> f64 {
        (self.freedom - rank as f64).max(1.0)
    }

    /// The kurtosis of column `j` over that of normal data, and at least 1. It is large if the variance lies in a few rows.
    ///
    /// A model can explain such a row by filling its gaps with anything, so the priors count for more in such a column.
    pub fn tails(&self, j: usize) -> f64 {
        (self.observed[(3, j)] / (3.0 * self.observed[(0, j)])).max(1.0)
    }

    /// Whether the columns have so few cells that carry their variance that `rank` components may overfit.
    pub fn are_few(&self, rank: usize) -> bool {
        let shares: f64 = self.live.iter().map(|&j| self.observed[(0, j)] / self.tails(j)).sum();
        shares * self.freedom < FEW_CELLS * (rank * self.live.len()) as f64
    }

    /// Ends a guarded iteration whose expected `variances` have run wild.
    pub fn admit(&self, variances: &[f64]) -> Result<()> {
        let is_wild =
            self.is_guarded && level1::squared_norm(variances) > MAX_INFLATION.powi(2) * self.live.len() as f64;
        if is_wild { Err(Error::Convergence("The fit around the gaps overfits.".into())) } else { Ok(()) }
    }

    /// The time on one core of a step with `rank` factors.
    pub fn factor_nanos(&self, rank: usize) -> f64 {
        let ([rows, gaps, squares, _], k) = (self.powers, rank as f64);
        let passes = 2.0 * rows * self.cols() as f64 * (0.2 + rank.next_multiple_of(8) as f64 * FMA_NANOS);
        passes + 20.0 * rows + gaps * (3.0 + 0.7 * k) + 0.15 * k * (squares / 2.0).min(gaps * k)
    }

    /// The same with the whole covariance.
    pub fn whole_nanos(&self) -> f64 {
        let [rows, gaps, squares, cubes] = self.powers;
        20.0 * rows + gaps * (3.0 + 0.15 * self.cols() as f64) + 1.2 * squares + 0.03 * cubes
    }

    /// The time of a step with the whole covariance, as a multiple of one with `rank` factors.
    fn whole_cost(&self, rank: usize) -> f64 {
        // As a share of a step, it is what it would be if counts were repeated rows.
        let decomposing = choice::direct_nanos(self.live.len(), self.live.len()) * self.powers[0] / self.freedom(0);
        (self.whole_nanos() + decomposing) / self.factor_nanos(rank)
    }

    /// Whether the model for a fit of `count` components is the whole covariance, whatever the data is like.
    pub fn afford_whole(&self, count: usize) -> bool {
        let live = self.live.len();
        live <= ALWAYS_WHOLE.max(4 * count) || (live <= MOST_WHOLE && self.whole_cost(count) < WHOLE_WORTH)
    }

    /// Whether `rank` factors may be biased, and the whole covariance can be estimated and afforded instead.
    pub fn may_need_whole(&self, rank: usize) -> bool {
        let live = self.live.len() as f64;
        let is_heavy = self.powers[2] > self.powers[0] * (HEAVY_GAPS * live).powi(2);
        is_heavy && live <= self.freedom.min(2.0 * MOST_WHOLE as f64) && self.whole_cost(rank) < CURE_WORTH
    }

    /// The mean of column `j`, if its gaps are expected to add `sum` to it.
    pub fn mean(&self, j: usize, sum: f64) -> f64 {
        if self.centered { self.observed[(1, j)] + sum } else { 0.0 }
    }
}
