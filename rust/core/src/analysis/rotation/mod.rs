//! Rotations of loadings towards simple structure.
//!
//! Here loadings A have a row for each factor, and entries of at most about 1. A rotation is the matrix M for which the
//! new loadings are M A. The new factors' *axes*, of unit length, are the rows of the inverse of Mᵀ.
//!
//! The criteria have local optima, and which one a method finds depends on its path. So [`rotate`] follows several
//! paths, among them those of the usual programs ([`gradient`]), takes each to its optimum ([`sweeps`]), and keeps the
//! best.

mod gradient;
mod sweeps;

use fastrand::Rng;

use self::gradient::{Point, Problem};
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::product;
use crate::linalg::sign::EXACT_TIE;
use crate::linalg::sign::orient;
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::pool;
use crate::{Error, Result};

/// Random starts join the search for up to [`RANDOM_FACTORS`] factors. Most of them end at the best optimum there.
const RANDOM_STARTS: usize = 6;
/// More factors than this have so many optima of nearly the same value that a few more starts gain little.
const RANDOM_FACTORS: usize = 16;
/// From this many factors on, oblique sweeps converge so slowly that quasi-Newton steps are taken first.
const QUASI_NEWTON_FACTORS: usize = 12;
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
        paths.push(Path::GradientProjection);
        paths.extend((criterion != Criterion::Quartimin).then_some(Path::FixedPoint));
        paths.extend((0..if count <= RANDOM_FACTORS { RANDOM_STARTS as u64 } else { 0 }).map(Path::Random));
    }
    let mut ends: Vec<Option<Result<Point>>> = paths.iter().map(|_| None).collect();
    let nanos = (paths.len() * count * count * loadings.cols()) as f64 * PATH_PRODUCTS * FMA_NANOS;
    pool::for_each(paths.into_iter().zip(&mut ends), nanos, |(path, end)| {
        *end = match follow(&problem, path) {
            // Another path may settle where this one does not.
            Err(error @ Error::Convergence(_)) => Some(Err(error)),
            outcome => outcome?.map(Ok),
        };
        Ok(())
    })?;
    let best = ends.into_iter().flatten().reduce(|best, end| match (&best, &end) {
        (Ok(old), Ok(new)) if new.value < old.value - TIE * old.size => end,
        (Err(_), Ok(_)) => end,
        _ => best,
    });
    Ok(best.unwrap_or_else(|| Err(sweeps::unsettled()))?.matrix)
}

/// The optimum at the end of a path, or `None` if its factors came to depend on each other.
fn follow(problem: &Problem, path: Path) -> Result<Option<Point>> {
    let Problem { loadings, criterion } = *problem;
    let identity = Matrix::identity(loadings.rows())?;
    let axes = match path {
        Path::Varimax => sweeps::orthomax(Matrix::of(loadings.view())?, identity, 1.0)?,
        Path::Random(seed) => {
            let mut random = Rng::with_seed(seed);
            let entries = Matrix::from_fn(loadings.rows(), loadings.rows(), |_, _| random.f64() - 0.5)?;
            gradient::nearest_orthogonal(entries)?.unwrap_or(identity)
        }
        _ => identity,
    };
    let Some(start) = problem.at(axes)? else { return Ok(None) };
    let mut near = match path {
        Path::FixedPoint => problem.fixed_point(start)?,
        Path::GradientProjection => problem.gradient_projection(start)?,
        _ => start,
    };
    if criterion == Criterion::Quartimin && loadings.rows() >= QUASI_NEWTON_FACTORS {
        near = problem.quasi_newton(near)?;
    }
    let turned = product(near.matrix.view(), loadings.view())?;
    problem.at(match criterion {
        Criterion::Orthomax(gamma) => sweeps::orthomax(turned, near.axes, gamma)?,
        Criterion::Quartimin => sweeps::quartimin(turned, near.axes)?,
    })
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
