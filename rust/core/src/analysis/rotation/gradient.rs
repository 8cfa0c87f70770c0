//! Iterations that move all factors at once, along the gradient of the criterion with respect to their axes.
//!
//! A step takes two products of the loadings with a k-by-k matrix. None of these iterations promises an optimum: each
//! stops near one, or after a fixed number of steps, and [`super::sweeps`] finishes the work.

use std::collections::VecDeque;

use super::{Criterion, Goal};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::product;
use crate::kernel::simd::dispatch;
use crate::runtime::pool;

/// The most steps of the two usual iterations, as in R.
const USUAL_STEPS: usize = 1000;
/// They stop at a gradient of this share of the criterion's size, when it is clear which optimum they are heading for.
const NEAR: f64 = 1e-5;
/// How often a step is halved before the search for a better point ends, as in GPArotation.
const HALVINGS: usize = 10;
/// The most quasi-Newton steps. A hundred factors of pure noise take about two thousand.
const QUASI_NEWTON_STEPS: usize = 5000;
/// They stop at a gradient of this share of the criterion's size, which leaves the sweeps nothing to do.
pub const SETTLED: f64 = 5e-15;
/// The steps that L-BFGS remembers.
const MEMORY: usize = 8;
/// Near the optimum a step gains less than the rounding of the criterion, which is at most this share of its size.
pub const ROUNDING: f64 = 1e-13;
/// Newton's iteration for an orthogonal matrix squares its error, so a step this small leaves only rounding.
const POLAR_CHANGE: f64 = 1e-8;
/// With scaling it takes under ten steps for any matrix that float64 can invert.
const POLAR_STEPS: usize = 20;

#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub loadings: &'a Matrix,
    pub criterion: Criterion,
}

/// A rotation, and the criterion there. It is written as one to minimise, with the scale that GPArotation gives it.
pub struct Point {
    pub axes: Matrix,
    pub matrix: Matrix,
    pub value: f64,
    /// The size of the terms that make `value`.
    pub size: f64,
    /// The derivative of `value` by `axes`.
    gradient: Matrix,
    /// The part of `gradient` that keeps the axes orthonormal, or for correlated factors of unit length.
    projected: Matrix,
}

impl Point {
    pub fn slope(&self) -> f64 {
        inner(&self.projected, &self.projected).sqrt()
    }
}

impl Problem<'_> {
    /// The point with these valid `axes`, or `None` if they depend on each other.
    pub fn at(&self, axes: Matrix) -> Result<Option<Point>> {
        pool::checkpoint()?;
        let matrix = match self.criterion {
            Criterion::Orthomax(_) => Some(Matrix::of(axes.view())?),
            Criterion::Quartimin => inverse_transpose(&axes)?,
        };
        let Some(matrix) = matrix else { return Ok(None) };
        let mut slopes = product(matrix.view(), self.loadings.view())?;
        let (value, size) = self.differentiate(&mut slopes);
        let by_matrix = product(self.loadings.view(), slopes.view().t())?;
        let (gradient, projected) = match self.criterion {
            Criterion::Orthomax(_) => {
                let (gradient, square) = (Matrix::of(by_matrix.view().t())?, product(axes.view(), by_matrix.view())?);
                let skew = Matrix::from_fn(axes.rows(), axes.rows(), |i, j| (square[(j, i)] - square[(i, j)]) / 2.0)?;
                (gradient, product(skew.view(), axes.view())?)
            }
            Criterion::Quartimin => {
                // M is the inverse of the axes' transpose, so a derivative D by M is -M Dᵀ M by the axes.
                let mut gradient = product(product(matrix.view(), by_matrix.view())?.view(), matrix.view())?;
                level1::scale(gradient.padded_mut(), -1.0);
                let mut projected = Matrix::of(gradient.view())?;
                for i in 0..axes.rows() {
                    level1::add_multiple(projected.row_mut(i), -level1::dot(gradient.row(i), axes.row(i)), axes.row(i));
                }
                (gradient, projected)
            }
        };
        Ok(value.is_finite().then_some(Point { axes, matrix, value, size, gradient, projected }))
    }

    /// Replaces rotated `loadings` by the criterion's derivative by each, and returns its value and its size.
    fn differentiate(&self, loadings: &mut Matrix) -> (f64, f64) {
        let mut communalities = vec![0.0; loadings.cols()];
        level1::add_squares(&mut communalities, loadings.view());
        let (mut value, mut weights) = (0.0, vec![0.0; loadings.cols()]);
        for i in 0..loadings.rows() {
            let row = loadings.row_mut(i);
            // Each criterion is Σ w l² / 4, and has the derivative w l, for weights w made of the squared loadings.
            match self.criterion {
                Criterion::Orthomax(gamma) => {
                    let mean = gamma * level1::squared_norm(row) / row.len() as f64;
                    dispatch!(_ => weights.iter_mut().zip(&*row).for_each(|(w, l)| *w = mean - l * l));
                }
                Criterion::Quartimin => dispatch!(_ => {
                    weights.iter_mut().zip(&*row).zip(&communalities).for_each(|((w, l), all)| *w = all - l * l);
                }),
            }
            value += level1::weighted_squares(row, &weights) / 4.0;
            dispatch!(_ => row.iter_mut().zip(&weights).for_each(|(l, w)| *l *= w));
        }
        (value, level1::squared_norm(&communalities) / 4.0)
    }

    /// The point whose valid axes are nearest to those of `from` less `length` times `direction`.
    pub fn step(&self, from: &Point, length: f64, direction: &Matrix) -> Result<Option<Point>> {
        let mut axes = difference(&from.axes, length, direction)?;
        if let Criterion::Orthomax(_) = self.criterion {
            return nearest_orthogonal(axes)?.map_or(Ok(None), |axes| self.at(axes));
        }
        for i in 0..axes.rows() {
            let norm = level1::squared_norm(axes.row(i)).sqrt();
            level1::scale(axes.row_mut(i), 1.0 / norm);
        }
        self.at(axes)
    }

    /// The usual iteration for varimax: the next axes are the orthogonal matrix nearest to the negative gradient.
    pub fn fixed_point(&self, mut point: Point, goal: Goal) -> Result<Point> {
        for _ in 0..USUAL_STEPS {
            if point.slope() <= NEAR * point.size || goal(&point.axes) {
                break;
            }
            let mut descent = Matrix::of(point.gradient.view())?;
            level1::scale(descent.padded_mut(), -1.0);
            let Some(next) = nearest_orthogonal(descent)?.map_or(Ok(None), |axes| self.at(axes))? else { break };
            point = next;
        }
        Ok(point)
    }

    /// Gradient projection (Jennrich, 2001 and 2002), with the rule for the length of a step that GPArotation has.
    pub fn gradient_projection(&self, mut point: Point, goal: Goal) -> Result<Point> {
        let mut length = 1.0;
        for _ in 0..USUAL_STEPS {
            let (slope, mut next) = (point.slope(), None);
            if slope <= NEAR * point.size || goal(&point.axes) {
                break;
            }
            length *= 2.0;
            for _ in 0..=HALVINGS {
                next = self.step(&point, length, &point.projected)?;
                if next.as_ref().is_some_and(|next| point.value - next.value > 0.5 * slope * slope * length) {
                    break;
                }
                length /= 2.0;
            }
            let Some(next) = next else { break };
            point = next;
        }
        Ok(point)
    }

    /// L-BFGS (Liu and Nocedal, 1989) on the projected gradient.
    pub fn quasi_newton(&self, mut point: Point, goal: Goal) -> Result<Point> {
        let mut history = VecDeque::new();
        for _ in 0..QUASI_NEWTON_STEPS {
            if point.slope() <= SETTLED * point.size || goal(&point.axes) {
                break;
            }
            let (direction, mut next) = (newton_direction(&point, &history)?, None);
            for halvings in 0..=HALVINGS {
                let trial = self.step(&point, 0.5f64.powi(halvings as i32), &direction)?;
                next = trial.filter(|trial| trial.value <= point.value + ROUNDING * point.size);
                if next.is_some() {
                    break;
                }
            }
            let Some(next) = next else {
                if history.is_empty() {
                    break;
                }
                history.clear();
                continue;
            };
            let step = difference(&next.axes, 1.0, &point.axes)?;
            let change = difference(&next.projected, 1.0, &point.projected)?;
            // A step along which the criterion curves down would spoil the estimate of its curvature.
            if inner(&step, &change) > 0.0 {
                history.truncate(MEMORY - 1);
                history.push_front([step, change]);
            }
            point = next;
        }
        Ok(point)
    }
}

/// The gradient times the inverse Hessian that past steps and their changes of the gradient imply, newest first.
fn newton_direction(point: &Point, history: &VecDeque<[Matrix; 2]>) -> Result<Matrix> {
    let mut direction = Matrix::of(point.projected.view())?;
    let mut terms = Vec::with_capacity(history.len());
    for [step, change] in history {
        let curvature = inner(step, change);
        let weight = inner(step, &direction) / curvature;
        level1::add_multiple(direction.padded_mut(), -weight, change.padded());
        terms.push((weight, curvature));
    }
    let scale = history.front().map_or(1.0 / point.size, |[step, change]| inner(step, change) / inner(change, change));
    level1::scale(direction.padded_mut(), scale);
    for ([step, change], (weight, curvature)) in history.iter().zip(terms).rev() {
        let correction = weight - inner(change, &direction) / curvature;
        level1::add_multiple(direction.padded_mut(), correction, step.padded());
    }
    Ok(direction)
}

/// The sum of the products of the entries of two matrices of one shape.
fn inner(a: &Matrix, b: &Matrix) -> f64 {
    level1::dot(a.padded(), b.padded())
}

/// a - factor b.
fn difference(a: &Matrix, factor: f64, b: &Matrix) -> Result<Matrix> {
    let mut result = Matrix::of(a.view())?;
    level1::add_multiple(result.padded_mut(), -factor, b.padded());
    Ok(result)
}

/// The orthogonal factor of the polar decomposition, by Newton's scaled iteration (Higham, 1986). `None` if singular.
pub fn nearest_orthogonal(mut matrix: Matrix) -> Result<Option<Matrix>> {
    for _ in 0..POLAR_STEPS {
        let Some(inverse) = inverse_transpose(&matrix)? else { break };
        let scale = (inner(&inverse, &inverse) / inner(&matrix, &matrix)).sqrt().sqrt();
        level1::scale(matrix.padded_mut(), scale);
        let change = difference(&matrix, 1.0 / scale, &inverse)?;
        level1::add_multiple(matrix.padded_mut(), -0.5, change.padded());
        if inner(&change, &change).sqrt() <= POLAR_CHANGE {
            return Ok(Some(matrix));
        }
    }
    Ok(None)
}

/// The inverse of the transpose, by Gauss-Jordan elimination with partial pivoting. `None` if there is none.
fn inverse_transpose(matrix: &Matrix) -> Result<Option<Matrix>> {
    let (size, mut work) = (matrix.rows(), Matrix::of(matrix.view().t())?);
    let (stride, mut pivots) = (work.stride(), Vec::with_capacity(size));
    let mut pivot_row = vec![0.0; stride];
    for j in 0..size {
        if j % 64 == 63 {
            pool::checkpoint()?;
        }
        let i = (j..size).max_by(|&a, &b| work[(a, j)].abs().total_cmp(&work[(b, j)].abs())).unwrap_or(j);
        let (gain, cells) = (1.0 / work[(i, j)], work.padded_mut());
        if !gain.is_finite() {
            return Ok(None);
        }
        // Column j is about to become a unit vector, so its place can hold a column of the inverse instead.
        cells[i * stride + j] = 1.0;
        pivot_row.iter_mut().zip(&cells[i * stride..]).for_each(|(scaled, x)| *scaled = x * gain);
        cells.copy_within(j * stride..(j + 1) * stride, i * stride);
        dispatch!(simd => for row in cells.chunks_exact_mut(stride) {
            let factor = std::mem::take(&mut row[j]);
            level1::add_multiple_with(simd, row, -factor, &pivot_row);
        });
        cells[j * stride..(j + 1) * stride].copy_from_slice(&pivot_row);
        pivots.push(i);
    }
    for (j, &i) in pivots.iter().enumerate().rev() {
        (0..size).for_each(|row| work.row_mut(row).swap(i, j));
    }
    Ok(Some(work))
}
