//! Rotations of loadings towards simple structure.
//!
//! Here loadings A have a row for each factor, and entries of at most about 1. A rotation is the matrix M for which the
//! new loadings are M A. The new factors' *axes*, of unit length, are the rows of the inverse of Mᵀ.
//!
//! The criteria have local optima, and which one a method finds depends on its path. So [`rotate`] follows several
//! paths, among them those of the usual programs ([`gradient`]), takes each to its optimum ([`sweeps`]), and keeps the
//! best. Most paths lead to an optimum that an earlier one has found, and are given up as soon as they come near it.

mod gradient;
mod newton;
mod sweeps;

use fastrand::Rng;

use self::gradient::{Point, Problem};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::product;
use crate::linalg::sign::EXACT_TIE;
use crate::linalg::sign::orient;
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::partition;
use crate::{Error, Result};

/// Random starts join the search for up to [`RANDOM_FACTORS`] factors. Most of them end at the best optimum there.
const RANDOM_STARTS: usize = 6;
/// More factors than this have so many optima of nearly the same value that a few more starts gain little.
const RANDOM_FACTORS: usize = 16;
/// From this many factors on, oblique sweeps converge so slowly that quasi-Newton steps are taken first.
const QUASI_NEWTON_FACTORS: usize = 12;
/// Oblique sweeps that have not settled after this many are in a narrow valley, which Newton's method follows better.
const SLOW_SWEEPS: usize = 48;
/// A step of Newton's method takes time with the sixth power of the factors, so it is for at most this many.
const NEWTON_FACTORS: usize = 20;
/// A path has arrived at a known optimum when the tangent of each axis' angle to one of its axes is below this.
const ARRIVED: f64 = 0.1;
/// After the first path, this many run side by side. The number of threads must not decide which optima they know.
const WAVE: usize = 3;
/// A later path wins only if it is better by this share of the criterion's size, so that rounding picks no winner.
const TIE: f64 = 1e-12;
/// About the products of the loadings with a k-by-k matrix that one path takes.
const PATH_PRODUCTS: f64 = 1e3;

/// What simple structure means.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Criterion {
    /// Uncorrelated factors that maximise Σ l⁴ - γ Σ (Σ l²)² / p, with this γ: varimax for 1, and quartimax for 0.
    Orthomax(f64),
    /// Correlated factors that minimise the sum of the products of a column's squared loadings on different factors.
    /// It is direct oblimin with γ = 0.
    Quartimin,
}

/// Tells whether an iteration that has reached these axes need not go on.
type Goal<'a> = &'a dyn Fn(&Matrix) -> bool;

/// How a path comes near an optimum.
#[derive(Clone, Copy)]
enum Path {
    /// It starts at the loadings as they are.
    Unrotated,
    /// It starts at their varimax rotation.
    Varimax,
    /// The iteration of R's `varimax`.
    FixedPoint,
    /// The iteration of R's GPArotation.
    GradientProjection,
    /// It starts at the random orthogonal rotation of this seed.
    Random(u64),
}

/// The best rotation that any path finds, with the factors in no particular order. There are at least two.
pub fn rotate(loadings: &Matrix, criterion: Criterion) -> Result<Matrix> {
    let (problem, count) = (Problem { loadings, criterion }, loadings.rows());
    let mut paths = vec![Path::Unrotated];
    if criterion != Criterion::Orthomax(1.0) {
        paths.push(Path::Varimax);
    }
    // The best angle of a single pair has a closed form, so two uncorrelated factors need no search.
    if criterion == Criterion::Quartimin || count > 2 {
        paths.extend((0..if count <= RANDOM_FACTORS { RANDOM_STARTS as u64 } else { 0 }).map(Path::Random));
        paths.push(Path::GradientProjection);
        paths.extend((criterion != Criterion::Quartimin).then_some(Path::FixedPoint));
    }
    let mut optima: Vec<Point> = Vec::new();
    // Many factors have so many optima that paths do not meet, and none needs to wait for the first.
    let (first, others) = paths.split_at(usize::from(count <= RANDOM_FACTORS));
    for wave in [first].into_iter().chain(others.chunks(WAVE)).filter(|wave| !wave.is_empty()) {
        let nanos = (wave.len() * count * count * loadings.cols()) as f64 * PATH_PRODUCTS * FMA_NANOS;
        let is_known = |axes: &Matrix| optima.iter().any(|optimum| has_arrived(axes, optimum));
        let ends = partition::map_blocks(wave.iter(), nanos, |&path| match follow(&problem, path, &is_known) {
            // Another path may settle where this one does not.
            Err(Error::Convergence(_)) => Ok(None),
            end => end,
        })?;
        optima.extend(ends.into_iter().flatten());
    }
    let best = optima.into_iter().reduce(|old, new| if new.value < old.value - TIE * old.size { new } else { old });
    Ok(best.ok_or_else(sweeps::unsettled)?.matrix)
}

/// Whether these `axes` are nearly those of `optimum`, in any order and with any signs.
fn has_arrived(axes: &Matrix, optimum: &Point) -> bool {
    (0..axes.rows()).all(|i| {
        let squares = (0..axes.rows()).map(|j| level1::dot(axes.row(i), optimum.matrix.row(j)).powi(2));
        let (sum, largest) = squares.fold((0.0, 0.0), |(sum, largest), x| (sum + x, x.max(largest)));
        sum - largest <= ARRIVED * ARRIVED * largest
    })
}

/// The optimum at the end of a path, or `None` if it `is_known` or its factors came to depend on each other.
fn follow(problem: &Problem, path: Path, is_known: Goal) -> Result<Option<Point>> {
    let (Problem { loadings, criterion }, count) = (*problem, problem.loadings.rows());
    let identity = Matrix::identity(count)?;
    let axes = match path {
        Path::Varimax => sweeps::orthomax(Matrix::of(loadings.view())?, identity, 1.0, &mut |_| false)?,
        Path::Random(seed) => {
            let mut random = Rng::with_seed(seed);
            let entries = Matrix::from_fn(count, count, |_, _| random.f64() - 0.5)?;
            gradient::nearest_orthogonal(entries)?.unwrap_or(identity)
        }
        _ => identity,
    };
    let Some(start) = problem.at(axes)? else { return Ok(None) };
    let mut near = match path {
        Path::FixedPoint => problem.fixed_point(start, is_known)?,
        Path::GradientProjection => problem.gradient_projection(start, is_known)?,
        _ => start,
    };
    let sweep = |from: Point, stop: &mut dyn FnMut(&Matrix) -> bool| {
        if is_known(&from.axes) {
            return Ok(None);
        }
        let turned = product(from.matrix.view(), loadings.view())?;
        let axes = match criterion {
            Criterion::Orthomax(gamma) => sweeps::orthomax(turned, from.axes, gamma, stop)?,
            Criterion::Quartimin => sweeps::quartimin(turned, from.axes, stop)?,
        };
        if is_known(&axes) { Ok(None) } else { problem.at(axes) }
    };
    if criterion == Criterion::Quartimin && count >= QUASI_NEWTON_FACTORS {
        near = problem.quasi_newton(near, is_known)?;
    }
    if criterion == Criterion::Quartimin && count <= NEWTON_FACTORS {
        let mut sweeps = 0;
        let mut is_slow_or_known = |axes: &Matrix| {
            sweeps += 1;
            sweeps == SLOW_SWEEPS || is_known(axes)
        };
        match sweep(near, &mut is_slow_or_known)? {
            Some(point) if sweeps == SLOW_SWEEPS => near = newton::quartimin(problem, point, is_known)?,
            end => return Ok(end),
        }
    }
    sweep(near, &mut |axes| is_known(axes))
}

/// The sign, 1 or -1, that the library's sign rule gives each row of `loadings`.
pub fn signs(loadings: View) -> Result<Vec<f64>> {
    let mut rows = Matrix::of(loadings)?;
    let sign = |i: usize| {
        let before = rows.row(i).to_vec();
        orient(rows.row_mut(i), EXACT_TIE);
        if before == rows.row(i) { 1.0 } else { -1.0 }
    };
    Ok((0..loadings.shape().0).map(sign).collect())
}
