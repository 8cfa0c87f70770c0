//! The leading eigenpairs of an [`Operator`], by block [`lanczos`] or by [`power`] iteration.
//!
//! [`leading`] takes any symmetric operator, and is accurate to the rounding of its norm. [`solve`] takes a positive
//! semi-definite one, and is accurate to a share of each eigenvalue: one run resolves them down to [`LEVEL`] times its
//! largest, and smaller ones get a further run, orthogonal to the vectors found so far. Once only noise is left, the
//! remaining eigenvalues are 0. [`forecast`] tells when to give up, and [`quadrature`] estimates the other eigenvalues.

pub mod forecast;
pub mod lanczos;
pub mod operator;
pub mod power;
pub mod quadrature;

use libm::scalbn;

use self::forecast::{Fallback, Stopped};
use self::operator::Operator;
use self::quadrature::Quadrature;
use super::Pairs;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::linalg::orthonormalize::{Draw, deflate, orthonormalize, random_rows};
use crate::linalg::tolerances::{LEVEL, MATRIX_NOISE, STRONGLY_GRADED, TOLERANCE};
use crate::runtime::error::require;

/// Eigenvalues that agree to this many tolerances may be copies of one.
const CLUSTER: f64 = 1e3;
/// Below this share of the norm of an indefinite operator, the residual of a positive eigenvalue must shrink along with it.
const SMALL: f64 = 1e-3;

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
    pub fallback: Fallback,
}

impl Iteration {
    /// To the usual tolerance, however long it takes.
    pub fn new(method: Method, seed: u64) -> Self {
        Self { method, tolerance: TOLERANCE, seed, fallback: Fallback::NONE }
    }
}

pub type Outcome<T = Pairs> = std::result::Result<T, Stopped>;

/// One run's task.
pub(super) struct Search<'a> {
    pub operator: &'a dyn Operator,
    /// Orthonormal rows to stay clear of.
    pub found: View<'a>,
    /// The dimension that is left beside them.
    pub room: usize,
    /// The pairs that are wanted. A run for none ends after a few steps, with its quadrature.
    pub count: usize,
    /// The largest eigenvalue of earlier runs.
    pub largest: f64,
    /// See [`Operator::noise_beside`]. It is `None` if the operator may be indefinite.
    pub noise: Option<f64>,
    pub iteration: Iteration,
    pub draw: &'a mut Draw<'a>,
    /// What Lanczos has learnt of the other eigenvalues.
    pub quadrature: Option<Quadrature>,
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

    /// What the error of one of these Ritz `values` is a share of: itself, or up to the norm of an indefinite operator.
    fn size_of(&self, values: &[f64], value: f64) -> f64 {
        if self.noise.is_some() {
            return value;
        }
        let norm = values[0].max(-values[values.len() - 1]);
        let rounding = self.operator.noise().max(MATRIX_NOISE * norm);
        if value > rounding { (value / SMALL).max(rounding / self.iteration.tolerance).min(norm) } else { norm }
    }

    /// Whether this run is to find `value`, which is one of its Ritz `values`.
    pub fn resolves(&self, values: &[f64], value: f64) -> bool {
        self.noise.is_none_or(|noise| value > noise.max(LEVEL * values[0]))
    }

    /// Whether two of these Ritz `values` may be copies of one eigenvalue.
    pub fn are_close(&self, values: &[f64], high: f64, low: f64) -> bool {
        high - low <= CLUSTER * self.iteration.tolerance.max(TOLERANCE) * self.size_of(values, high)
    }

    /// The residual at which pair `i` of these Ritz `values` is done, in a run whose largest is `top`.
    pub fn allowed(&self, values: &[f64], i: usize, top: f64) -> f64 {
        let (size, tolerance) = (self.size_of(values, values[i]), self.iteration.tolerance);
        let neighbours = &values[i.saturating_sub(1)..values.len().min(i + 2)];
        match self.noise {
            Some(noise) if size <= noise => noise,
            // It is the next run's, and need only be shown to be small.
            Some(_) if size < LEVEL * top => 0.01 * LEVEL * top,
            // A cluster may hide a larger eigenvalue, which shows in the residual only by its share of the start.
            _ if neighbours.windows(2).any(|pair| self.are_close(values, pair[0], pair[1])) => {
                tolerance * size.min(0.1 * top.max(size).max(self.largest) / (self.room as f64).sqrt())
            }
            _ => tolerance * size,
        }
    }
}

/// The `count` algebraically largest pairs of any symmetric operator, by descending value. Like ARPACK's `dsaupd` with
/// `"LA"`, but a repeated eigenvalue is found as often as it occurs.
///
/// Each residual is within [`TOLERANCE`] times the operator's norm, which must be within about 1e100 of 1. Those of
/// [`SMALL`] eigenvalues are smaller, down to the operator's noise. It stops early if the `fallback` is faster.
pub fn leading(operator: &dyn Operator, count: usize, seed: u64, fallback: Fallback) -> Result<Outcome> {
    let (room, none) = (operator.size(), Matrix::zeros(0, operator.size())?);
    require!((1..=room).contains(&count), "{count} eigenpairs were asked for, but there are {room}.");
    let (iteration, draw) =
        (Iteration { fallback, ..Iteration::new(Method::Lanczos, seed) }, &mut random_rows(seed, |_| false));
    let mut search = Search {
        operator,
        found: none.view(),
        room,
        count,
        largest: 0.0,
        noise: None,
        iteration,
        draw,
        quadrature: None,
    };
    lanczos::solve(&mut search)
}

/// The `count` leading pairs of a positive semi-definite operator, by descending value, unless the fallback is faster.
pub fn solve(operator: &dyn Operator, count: usize, iteration: Iteration) -> Result<Outcome> {
    Ok(solve_with_quadrature(operator, count, iteration)?.map(|(pairs, _)| pairs))
}

/// As [`solve`], with what Lanczos has learnt of the eigenvalues after those.
pub fn solve_with_quadrature(
    operator: &dyn Operator,
    count: usize,
    iteration: Iteration,
) -> Result<Outcome<(Pairs, Option<Quadrature>)>> {
    let wanted = count.min(live(operator));
    let (mut values, mut vectors, mut last) = (Vec::with_capacity(count), Matrix::zeros(count, operator.size())?, None);
    while values.len() < wanted {
        let (done, largest) = (values.len(), values.first().copied().unwrap_or(0.0));
        let (pairs, quadrature) = match run(operator, vectors.view().rows(0..done), wanted - done, largest, iteration)?
        {
            Ok(found) => found,
            stopped => return Ok(stopped),
        };
        let Some(&top) = pairs.values.first() else { break };
        values.extend(&pairs.values);
        last = quadrature.filter(|_| values.len() == wanted);
        let mut new = vectors.view_mut().rows(done..values.len());
        if values.len() == wanted && operator.least_diagonal() >= STRONGLY_GRADED * top {
            new.assign(pairs.vectors.view());
        } else {
            // The errors of these vectors would show as eigenvalues in the next run, or swamp their entries in a tiny
            // column. One more product shrinks each entry's error to the size of its column.
            new.assign(operator.apply(pairs.vectors.view())?.view());
            orthonormalize(vectors.view_mut().rows(0..values.len()), done, &mut random_rows(0, |_| false))?;
        }
    }
    orthonormalize(vectors.view_mut(), values.len(), &mut random_rows(0, |_| false))?;
    values.resize(count, 0.0);
    Ok(Ok((Pairs { values, vectors }.sorted()?, last)))
}

/// The quadrature of the eigenvalues after those `found`, from a short run of its own, which their rounding does not blur.
pub fn survey(operator: &dyn Operator, found: &Pairs, seed: u64) -> Result<Option<Quadrature>> {
    if found.values.len() >= live(operator) {
        return Ok(None);
    }
    let outcome = run(operator, found.vectors.view(), 0, found.values[0], Iteration::new(Method::Lanczos, seed))?;
    Ok(outcome.ok().and_then(|(_, quadrature)| quadrature))
}

/// The rows of the operator that are not all zeros.
fn live(operator: &dyn Operator) -> usize {
    (0..operator.size()).filter(|&i| !operator.is_empty(i)).count()
}

/// Those of the next `count` pairs that one run resolves, beside the vectors `found` for eigenvalues up to `largest`.
fn run(
    operator: &dyn Operator,
    found: View,
    count: usize,
    largest: f64,
    iteration: Iteration,
) -> Result<Outcome<(Pairs, Option<Quadrature>)>> {
    let done = found.shape().0;
    let draw = &mut random_rows(iteration.seed.wrapping_add(done as u64), |i| operator.is_empty(i));
    let (room, noise) = (live(operator) - done, Some(operator.noise_beside(found)));
    let mut search = Search { operator, found, room, count, largest, noise, iteration, draw, quadrature: None };
    let outcome = match iteration.method {
        Method::Power => Ok(power::solve(&mut search)?),
        Method::Lanczos => lanczos::solve(&mut search)?,
    };
    Ok(outcome.map(|mut pairs| {
        pairs.truncate(pairs.values.partition_point(|&value| search.resolves(&pairs.values, value)));
        (pairs, search.quadrature)
    }))
}

/// The `count` leading pairs of a finite, positive semi-definite matrix of any magnitude, by power iteration.
pub fn power_pairs(matrix: &Matrix, count: usize, seed: u64) -> Result<Pairs> {
    let (matrix, exponent) = super::scaled(matrix, 0)?;
    let mut pairs =
        solve(&matrix, count, Iteration::new(Method::Power, seed))?.expect("there is no fallback to stop for");
    pairs.values.iter_mut().for_each(|value| *value = scalbn(*value, exponent));
    Ok(pairs)
}
