//! Independent component analysis of whitened rows.
//!
//! A few steps of FastICA (Hyvärinen, 1999) on a sample open the search, and L-BFGS on the loss of [`picard`] ends it.
//! Each step of either takes the one pass of [`statistics`].

mod picard;
mod statistics;

use self::picard::{Picard, Point};
use self::statistics::Statistics;
use super::square::{power, with_gram_power};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::block_sizes::MAX_VECTORS;
use crate::kernel::gemm::driver::product;
use crate::linalg::eigen::descending;
use crate::linalg::lbfgs::Lbfgs;
use crate::linalg::orthonormalize::{orthonormalize, random_rows};
use crate::runtime::memory;
use crate::{Error, Progress, Result};

/// The search ends when no entry of the gradient exceeds this.
const TOLERANCE: f64 = 1e-7;
/// The steps that L-BFGS remembers.
const MEMORY: usize = 12;
/// After this many steps, sources that cannot be told apart are no longer turned among each other.
const PATIENCE: usize = 500;
const MAX_STEPS: usize = 20_000;
/// The steps between two measurements of the dependence of the sources. Independent ones are found before the first.
const DEPENDENCE_STEPS: usize = 8;
/// A source that has changed its sign this often changes it again only if its κ is beyond sampling error.
const FREE_FLIPS: usize = 4;
/// The opening takes a sample of this many rows for each source, if that is under a quarter of all.
const SAMPLE_ROWS: usize = 256;
/// It ends after this many steps, or when every source's cosine with its last self is this near to 1.
const OPENING_STEPS: usize = 20;
const OPENING_CHANGE: f64 = 1e-3;
/// The standard deviation of κ √n for a normal source of unit variance.
const KAPPA_DEVIATION: f64 = 0.3535;
/// The search inflates κ. Among g normal sources, the largest is within a + b √g of its deviations in 99 of 100 fits,
/// as simulations with g from 2 to 64 and n from 50 to 20,000 show.
const NORMAL_BOUND: [f64; 2] = [1.5, 1.6];
/// Each other source counts as this much of a normal one, for the search can mix in a little of it.
const OTHER_SOURCE: f64 = 0.25;
/// With few rows for each source the search makes a spike of each row, so the bound grows by this share of g / n.
const FEW_ROWS: f64 = 0.8;

/// Sources of unit variance, in no order.
pub struct Sources {
    /// Each row makes a source of a whitened row.
    pub unmixing: Matrix,
    /// The transpose of its inverse: each row is what one source adds to a whitened row.
    pub patterns: Matrix,
    pub excess_kurtosis: Vec<f64>,
    /// Whether each source can be told from the others.
    pub identifiable: Vec<bool>,
    pub steps: usize,
}

/// The independent components of `rows`, which have the mean 0 and the identity for mean(z zᵀ).
pub fn fit(rows: View, orthogonal: bool, seed: u64, progress: Progress) -> Result<Sources> {
    let (count, size) = rows.shape();
    // Beside the memory of L-BFGS there are some matrices for each of two points, and the sums of the threads.
    memory::ensure(8.0 * (2 * MEMORY + 24) as f64 * (size * size) as f64, || "Ask for fewer components.".into())?;
    // Few sources would leave most lanes empty, so their rows are then stored by columns, and share the lanes.
    let columns = (size <= MAX_VECTORS).then(|| Matrix::of(rows.t())).transpose()?;
    let rows = columns.as_ref().map_or(rows, |columns| columns.view().t());
    let mut point = Point::new(rows, opening(rows, seed, progress)?)?;
    let signs = Vec::from_iter((0..size).map(|i| 1f64.copysign(point.kappa(i))));
    let mut problem =
        Picard { rows, orthogonal, signs, held: vec![false; size], dependence: Matrix::zeros(size, size)? };
    // A step may turn every source by about a radian.
    let mut search = Lbfgs::new(MEMORY).rescaled().within((size as f64).sqrt());
    let (mut value, mut flips, mut steps) = (problem.value(&point)?, vec![0; size], 0_usize);
    while level1::largest(&value.gradient) > TOLERANCE {
        steps += 1;
        if steps.is_multiple_of(DEPENDENCE_STEPS) {
            problem.measure_dependence(&point)?;
        }
        if steps > MAX_STEPS || !search.descend(&mut problem, &mut point, &mut value)? {
            return Err(Error::Convergence(format!(
                "ICA did not converge in {steps} steps, for the data hardly determines {size} sources. Ask for fewer \
                 components, or pass another seed."
            )));
        }
        progress(1)?;
        let mut is_redefined = update_signs(&mut problem.signs, &mut flips, &point, count);
        if steps == PATIENCE {
            (problem.held, is_redefined) = (inseparable(&standardized(rows, &point)?, count), true);
        }
        if is_redefined {
            search.clear();
            value = problem.value(&point)?;
        }
    }
    let point = if orthogonal { point } else { standardized(rows, &point)? };
    let excess_kurtosis = (0..size).map(|i| point.statistics.fourth_moment(i) - 3.0).collect();
    let identifiable = inseparable(&point, count).iter().zip(&problem.held).map(|(now, then)| !(now | then)).collect();
    let unmixing = point.unmixing;
    Ok(Sources { patterns: with_gram_power(&unmixing, -1.0)?, unmixing, excess_kurtosis, identifiable, steps })
}

/// An orthogonal matrix near the solution, by steps W ← polar(M - diag a) W from a random one.
fn opening(rows: View, seed: u64, progress: Progress) -> Result<Matrix> {
    let (count, size) = rows.shape();
    let mut unmixing = Matrix::zeros(size, size)?;
    orthonormalize(unmixing.view_mut(), 0, &mut random_rows(seed, |_| false))?;
    let (stride, mut random) = (count / (SAMPLE_ROWS * size), fastrand::Rng::with_seed(seed));
    let mut sample = None;
    if stride >= 4 {
        // Evenly spaced rows could beat with a periodic signal.
        let picks = memory::collect((0..count / stride).map(|i| i * stride + random.usize(..stride)))?;
        let picked = Matrix::from_fn(size, picks.len(), |j, i| rows.at(picks[i], j))?;
        let mut covariance = product(picked.view(), picked.view().t())?;
        level1::scale(covariance.padded_mut(), 1.0 / picks.len() as f64);
        // A sample that has missed a rare source is far from white, and is no guide.
        if (0..size).all(|i| (0..size).all(|j| (covariance[(i, j)] - f64::from(u8::from(i == j))).abs() < 0.5)) {
            unmixing = product(unmixing.view(), power(&covariance, -0.5)?.view())?;
            sample = Some(picked);
        }
    }
    for _ in 0..OPENING_STEPS {
        let statistics = Statistics::of(sample.as_ref().map_or(rows, |columns| columns.view().t()), &unmixing)?;
        let step = Matrix::from_fn(size, size, |i, j| {
            statistics.cross[(i, j)] - if i == j { statistics.slope(i) } else { 0.0 }
        })?;
        if level1::largest(step.padded()) < TOLERANCE {
            break;
        }
        let turn = with_gram_power(&step, -0.5)?;
        unmixing = product(turn.view(), unmixing.view())?;
        progress(1)?;
        if turn.diagonal().iter().all(|cosine| cosine.abs() > 1.0 - OPENING_CHANGE) {
            break;
        }
    }
    let mut unmixing = with_gram_power(&unmixing, -0.5)?;
    // This only removes rounding, unless a step was singular.
    orthonormalize(unmixing.view_mut(), 0, &mut random_rows(seed, |_| false))?;
    Ok(unmixing)
}

/// Gives each source the sign of its κ, and tells whether any changed.
fn update_signs(signs: &mut [f64], flips: &mut [usize], point: &Point, count: usize) -> bool {
    let (noise, mut changed) = (kappa_bound(1, 0, count), false);
    for i in 0..signs.len() {
        // Each further change needs more evidence, so the changes end.
        if signs[i] * point.kappa(i) < -noise * (flips[i] / FREE_FLIPS) as f64 {
            (signs[i], flips[i], changed) = (-signs[i], flips[i] + 1, true);
        }
    }
    changed
}

/// The same sources with unit variance.
fn standardized(rows: View, point: &Point) -> Result<Point> {
    let mut unmixing = Matrix::of(point.unmixing.view())?;
    (0..unmixing.rows()).for_each(|i| level1::scale(unmixing.row_mut(i), 1.0 / point.variance(i).sqrt()));
    Point::new(rows, unmixing)
}

/// The largest |κ| that a search finds among this many normal `sources`, beside the `others`, in `count` rows.
fn kappa_bound(sources: usize, others: usize, count: usize) -> f64 {
    let dimensions = sources as f64 + OTHER_SOURCE * others as f64;
    let deviations =
        (NORMAL_BOUND[0] + NORMAL_BOUND[1] * dimensions.sqrt()) * (1.0 + FEW_ROWS * dimensions / count as f64);
    KAPPA_DEVIATION * deviations / (count as f64).sqrt()
}

/// Marks the largest set of two or more sources of unit variance that could all be normal.
fn inseparable(point: &Point, count: usize) -> Vec<bool> {
    let size = point.unmixing.rows();
    let sizes = Vec::from_iter((0..size).map(|i| point.kappa(i).abs()));
    let order = descending(&sizes);
    let first =
        (0..size - 1).find(|&first| sizes[order[first]] <= kappa_bound(size - first, first, count)).unwrap_or(size);
    let mut marks = vec![false; size];
    order[first..].iter().for_each(|&i| marks[i] = true);
    marks
}
