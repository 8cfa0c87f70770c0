//! Newton's method for the quartimin criterion, damped as by Levenberg and Marquardt.
//!
//! The factors of graded loadings, such as those of spectra, correlate strongly. The criterion then has narrow, curved
//! valleys, along which sweeps and gradients take tens of thousands of steps, and this method about a hundred.
//!
//! The unknowns are the tilts Eᵢⱼ of each axis i towards each other one j. With Φ the factors' correlations, rᵢ = (E Φ)ᵢᵢ
//! and qᵢ = (E Φ Eᵀ)ᵢᵢ, they multiply the loadings L, to second order, by
//!
//! I + (diag(r) - Eᵀ) + (diag(q - r²) / 2 - diag(r) Eᵀ + Eᵀ Eᵀ).

use super::Goal;
use super::gradient::{Point, Problem, ROUNDING, SETTLED};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::linalg::cholesky::cholesky;
use crate::runtime::{partition, pool};

/// The most steps, with those that are refused. The sweeps go on from wherever they end.
const STEPS: usize = 2000;
/// The damping starts at this share of the criterion's size. A step that is taken divides it by the second number, and
/// one that is refused multiplies it.
const FIRST_DAMPING: f64 = 1e-3;
const DAMPING_RATIO: f64 = 4.0;
/// Newton's method squares its error, so tilts this small leave only rounding.
const LAST_TILT: f64 = 1e-8;
/// The columns whose products of loadings are held at a time.
const BLOCK: usize = 256;

/// Goes from `point` to an optimum, or to the `goal`.
pub fn quartimin(problem: &Problem, mut point: Point, goal: Goal) -> Result<Point> {
    let count = point.axes.rows();
    let pairs = Vec::from_iter((0..count).flat_map(|i| (0..count).filter(move |&j| j != i).map(move |j| (i, j))));
    let (mut damping, mut system) = (FIRST_DAMPING, derivatives(problem, &point, &pairs)?);
    for _ in 0..STEPS {
        let mut next = None;
        if let Some(solution) = solve(&system, damping * point.size)? {
            let mut tilts = Matrix::zeros(count, count)?;
            pairs.iter().zip(&solution).for_each(|(&pair, &tilt)| tilts[pair] = tilt);
            let trial = problem.step(&point, 1.0, &product(tilts.view(), point.axes.view())?)?;
            let trial = trial.filter(|trial| trial.value <= point.value + ROUNDING * point.size);
            next = trial.map(|trial| (trial, level1::largest(&solution)));
        }
        let Some((next, tilt)) = next else {
            damping = (damping * DAMPING_RATIO).max(f64::EPSILON);
            continue;
        };
        if tilt <= LAST_TILT || next.slope() <= SETTLED * next.size || goal(&next.axes) {
            return Ok(next);
        }
        (system, point, damping) = (derivatives(problem, &next, &pairs)?, next, damping / DAMPING_RATIO);
    }
    Ok(point)
}

/// The criterion's gradient by the tilts of these `pairs`, and the upper triangle of its Hessian.
fn derivatives(problem: &Problem, point: &Point, pairs: &[(usize, usize)]) -> Result<(Vec<f64>, Matrix)> {
    let (count, loadings) = (point.axes.rows(), product(point.matrix.view(), problem.loadings.view())?);
    let (moments, phi) = (fourth_moments(&loadings)?, product(point.axes.view(), point.axes.view().t())?);
    let moment = |a: usize, b: usize, x: usize, y: usize| moments[(packed(a, b), packed(x, y))];
    // For each factor a, the sums of lₓ lᵧ times the squared loadings on the other factors.
    let others = Matrix::from_fn(count, moments.cols(), |a, xy| {
        (0..count).filter(|&b| b != a).map(|b| moments[(packed(b, b), xy)]).sum::<f64>()
    })?;
    // By the entries of the matrix that multiplies L: the derivative by (a, x), and the second by (a, x) and (b, y).
    let first = |a: usize, x: usize| others[(a, packed(a, x))];
    let second = |a, x, b, y| if a == b { others[(a, packed(x, y))] } else { 2.0 * moment(a, b, x, y) };
    // What that matrix's terms of second order add.
    let curved = |(i, j): (usize, usize), (m, n): (usize, usize)| {
        let own = if m == i { first(i, i) / 2.0 * (phi[(j, n)] - phi[(i, j)] * phi[(i, n)]) } else { 0.0 };
        own + if n == i { first(j, m) - phi[(i, j)] * first(i, m) } else { 0.0 }
    };
    let mut hessian = Matrix::zeros(pairs.len(), pairs.len())?;
    for (row, &(i, j)) in pairs.iter().enumerate() {
        for (entry, &(m, n)) in hessian.row_mut(row).iter_mut().zip(pairs).skip(row) {
            let by_tilt = |a: usize| phi[(m, n)] * second(a, i, m, m) - second(a, i, n, m);
            *entry = phi[(i, j)] * by_tilt(i) - by_tilt(j) + curved((i, j), (m, n)) + curved((m, n), (i, j));
        }
    }
    Ok((pairs.iter().map(|&(i, j)| first(i, i) * phi[(i, j)] - first(j, i)).collect(), hessian))
}

/// The place of a pair of factors, in either order, in a packed triangle.
fn packed(a: usize, b: usize) -> usize {
    a.max(b) * (a.max(b) + 1) / 2 + a.min(b)
}

/// The sums over the columns of the products of four loadings, with a row and a column for each [`packed`] pair.
fn fourth_moments(loadings: &Matrix) -> Result<Matrix> {
    let size = packed(loadings.rows(), 0);
    let mut moments = Matrix::zeros(size, size)?;
    for block in partition::cut(loadings.cols(), BLOCK) {
        pool::checkpoint()?;
        let mut products = Matrix::zeros(size, block.len())?;
        for (a, b) in (0..loadings.rows()).flat_map(|a| (0..=a).map(move |b| (a, b))) {
            let factors = loadings.row(a)[block.clone()].iter().zip(&loadings.row(b)[block.clone()]);
            products.row_mut(packed(a, b)).iter_mut().zip(factors).for_each(|(out, (x, y))| *out = x * y);
        }
        multiply(Target::of(moments.view_mut()), Update::Add, products.view(), products.view().t())?;
    }
    Ok(moments)
}

/// The inverse of the Hessian plus `shift` I, times the gradient. `None` unless that matrix is positive definite.
fn solve((gradient, hessian): &(Vec<f64>, Matrix), shift: f64) -> Result<Option<Vec<f64>>> {
    let (mut upper, mut x) = (Matrix::of(hessian.view())?, gradient.clone());
    if !cholesky(&mut upper, shift)? {
        return Ok(None);
    }
    for i in 0..x.len() {
        x[i] /= upper[(i, i)];
        let factor = -x[i];
        level1::add_multiple(&mut x[i + 1..], factor, &upper.row(i)[i + 1..]);
    }
    for i in (0..x.len()).rev() {
        x[i] = (x[i] - level1::dot(&x[i + 1..], &upper.row(i)[i + 1..])) / upper[(i, i)];
    }
    Ok(Some(x))
}
