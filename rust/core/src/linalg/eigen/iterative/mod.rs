//! The leading eigenpairs of an operator, by either iteration.
//!
//! One run resolves eigenvalues down to [`LEVEL`] times its largest. Smaller ones get a further run, orthogonal to the
//! vectors found so far. Once only noise is left, the remaining eigenvalues are 0.

pub mod forecast;
pub mod lanczos;
pub mod operator;
pub mod power;

use libm::scalbn;

use self::forecast::{Rival, Stopped};
use self::operator::Operator;
use super::Pairs;
use super::refine::LEVEL;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::linalg::orthonormalize::{Draw, deflate, orthonormalize, random_rows};

/// A pair has converged when ‖C v - λ v‖ is this share of λ.
pub const TOLERANCE: f64 = 1e-9;
/// Eigenvalues that agree to this many tolerances may be copies of one.
pub(super) const CLUSTER: f64 = 1e3;
/// Entries of an iterated vector tie if they agree to this share. See [`super::orient`].
pub const TIE: f64 = 1e-7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Lanczos,
    Power,
}

#[derive(Debug, Clone, Copy)]
pub struct Iteration {
    pub method: Method,
    pub tolerance: f64,
    pub seed: u64,
    /// Lanczos gives up if it expects to take longer.
    pub rival: Rival,
}

pub type Outcome = std::result::Result<Pairs, Stopped>;

/// One run's task.
pub(super) struct Search<'a> {
    pub operator: &'a dyn Operator,
    /// Orthonormal rows to stay clear of.
    pub found: View<'a>,
    /// The dimension that is left beside them.
    pub room: usize,
    pub count: usize,
    /// The largest eigenvalue of earlier runs.
    pub largest: f64,
    /// See [`Operator::noise_beside`].
    pub noise: f64,
    pub iteration: Iteration,
    pub draw: &'a mut Draw<'a>,
}

impl Search<'_> {
    /// The operator on the complement of `found`.
    ///
    /// The block is cleared of those rows once more, for their eigenvalues would magnify even a last bit.
    pub fn apply(&self, mut block: ViewMut) -> Result<Matrix> {
        deflate(block.reborrow(), self.found)?;
        let mut images = self.operator.apply(block.view())?;
        deflate(images.view_mut(), self.found)?;
        Ok(images)
    }

    /// The residual at which pair `i` of these Ritz `values` is done, in a run whose largest is `top`.
    pub fn allowed(&self, values: &[f64], i: usize, top: f64) -> f64 {
        let (value, tolerance) = (values[i], self.iteration.tolerance);
        let is_close = |pair: &[f64]| pair[0] - pair[1] <= CLUSTER * tolerance * value;
        if value <= self.noise {
            self.noise
        } else if value < LEVEL * top {
            // It is the next run's, and need only be shown to be small.
            0.01 * LEVEL * top
        } else if values[i.saturating_sub(1)..values.len().min(i + 2)].windows(2).any(is_close) {
            // A cluster may hide a larger eigenvalue, which shows in the residual only by its share of the start.
            tolerance * value.min(0.1 * top.max(self.largest) / (self.room as f64).sqrt())
        } else {
            tolerance * value
        }
    }
}

/// The `count` leading pairs, by descending value, unless the rival would be faster.
pub fn solve(operator: &dyn Operator, count: usize, iteration: Iteration) -> Result<Outcome> {
    let size = operator.size();
    let live = (0..size).filter(|&i| !operator.is_empty(i)).count();
    let (mut values, mut vectors) = (Vec::with_capacity(count), Matrix::zeros(count, size)?);
    while values.len() < count.min(live) {
        let done = values.len();
        let mut draw = random_rows(iteration.seed.wrapping_add(done as u64), |i| operator.is_empty(i));
        let largest = values.first().copied().unwrap_or(0.0);
        let (found, wanted) = (vectors.view().rows(0..done), count.min(live) - done);
        let noise = operator.noise_beside(found);
        let mut search =
            Search { operator, found, room: live - done, count: wanted, largest, noise, iteration, draw: &mut draw };
        let mut pairs = match iteration.method {
            Method::Power => power::solve(&mut search)?,
            Method::Lanczos => match lanczos::solve(&mut search)? {
                Ok(pairs) => pairs,
                stopped => return Ok(stopped),
            },
        };
        let least = noise.max(LEVEL * pairs.values[0]);
        pairs.truncate(pairs.values.partition_point(|&value| value > least));
        if pairs.values.is_empty() {
            break;
        }
        values.extend(&pairs.values);
        let mut new = vectors.view_mut().rows(done..values.len());
        if pairs.values.len() == wanted {
            new.assign(pairs.vectors.view());
        } else {
            // What these vectors lack would show as eigenvalues in the next run. One more product removes it.
            new.assign(operator.apply(pairs.vectors.view())?.view());
            orthonormalize(vectors.view_mut().rows(0..values.len()), done, &mut random_rows(0, |_| false))?;
        }
    }
    orthonormalize(vectors.view_mut(), values.len(), &mut random_rows(0, |_| false))?;
    values.resize(count, 0.0);
    Pairs { values, vectors }.sorted().map(Ok)
}

/// The `count` leading pairs of a finite, positive semi-definite matrix of any magnitude, by power iteration.
pub fn power_pairs(matrix: &Matrix, count: usize, seed: u64) -> Result<Pairs> {
    let (matrix, exponent) = super::scaled(matrix, 0)?;
    let iteration = Iteration { method: Method::Power, tolerance: TOLERANCE, seed, rival: Rival::NONE };
    let mut pairs = solve(&matrix, count, iteration)?.expect("power iteration has no rival");
    pairs.values.iter_mut().for_each(|value| *value = scalbn(*value, exponent));
    Ok(pairs)
}
