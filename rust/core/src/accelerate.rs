//! Anderson acceleration of an iteration that lowers a loss (Walker and Ni, 2011), with a trust radius.

use std::collections::VecDeque;

use crate::eigen::orthogonal::inverse_factor;
use crate::kernel::matrix::Matrix;
use crate::kernel::{pool, vector};
use crate::{Error, Progress, Result};

/// Steps that are remembered. Each can cancel one slow direction.
const MEMORY: usize = 12;
/// Added to the diagonal of their Gram matrix, as a share of it, for they are often nearly dependent.
const RIDGE: f64 = 1e-10;
/// The least trust radius, as a multiple of the plain step.
const MIN_RADIUS: f64 = 2.0;
/// An iteration has settled when a step moves no entry by more than this.
const TOLERANCE: f64 = 1e-9;
/// One that needs more than `PATIENCE` steps is crossing a loss so flat that the data hardly determines the answer. Its
/// tolerance grows as the cube of the count, up to `FLAT_TOLERANCE`.
const PATIENCE: f64 = 100.0;
const FLAT_TOLERANCE: f64 = 1e-6;
const MAX_STEPS: usize = 20_000;

/// Counts the steps of an iteration, reports them, and ends it at the limit.
pub struct Steps<'a> {
    count: usize,
    progress: Progress<'a>,
    subject: &'static str,
}

impl<'a> Steps<'a> {
    /// `subject` names the iteration in an error.
    pub fn new(subject: &'static str, progress: Progress<'a>) -> Self {
        Self { count: 0, progress, subject }
    }

    pub fn take(&mut self) -> Result<()> {
        pool::checkpoint()?;
        self.count += 1;
        if self.count > MAX_STEPS {
            return Err(Error::Convergence(format!(
                "{} did not converge in {MAX_STEPS} steps, for the data hardly determines it. Ask for fewer \
                 components, or leave out the rows and columns that are mostly missing.",
                self.subject
            )));
        }
        (self.progress)(1)
    }

    pub fn tolerance(&self) -> f64 {
        (TOLERANCE * (self.count as f64 / PATIENCE).powi(3)).clamp(TOLERANCE, FLAT_TOLERANCE)
    }
}

/// What one plain step from a point finds.
pub struct Step {
    pub next: Vec<f64>,
    /// The loss at the point that it started from, and a bound on its rounding.
    pub loss: f64,
    pub rounding: f64,
}

/// The fixed point of `map`, whose entries are of about size 1. `map` was last called within the tolerance of it.
///
/// A leap is kept only if the loss does not rise by more than its rounding.
pub fn fixed_point(start: Vec<f64>, mut steps: Steps, mut map: impl FnMut(&[f64]) -> Result<Step>) -> Result<Vec<f64>> {
    steps.take()?;
    let mut step = map(&start)?;
    let mut change = difference(&step.next, &start);
    let (mut history, mut radius) = (History::default(), 2.0 * MIN_RADIUS);
    while !change.iter().all(|x| x.abs() <= steps.tolerance()) {
        let mut accepted = None;
        if let Some(mut point) = history.leap(&change)? {
            let length = (vector::squared_norm(&point) / vector::squared_norm(&change)).sqrt();
            vector::scale(&mut point, (radius / length).min(1.0));
            vector::add_multiple(&mut point, 1.0, &step.next);
            steps.take()?;
            let (trial, length) = (map(&point)?, length.min(radius));
            if trial.loss <= step.loss + step.rounding {
                (accepted, radius) = (Some((point, trial)), radius.max(2.0 * length));
            } else {
                radius = MIN_RADIUS.max(length / 4.0);
            }
        }
        let (point, trial) = match accepted {
            Some(leap) => leap,
            None => {
                steps.take()?;
                (step.next.clone(), map(&step.next)?)
            }
        };
        let new = difference(&trial.next, &point);
        history.push(difference(&new, &change), difference(&trial.next, &step.next));
        (step, change) = (trial, new);
    }
    Ok(step.next)
}

pub fn difference(x: &[f64], y: &[f64]) -> Vec<f64> {
    x.iter().zip(y).map(|(x, y)| x - y).collect()
}

/// From each recent step to the next: how its change and its end differed. The newest is first.
#[derive(Default)]
struct History(VecDeque<Secant>);

struct Secant {
    change: Vec<f64>,
    end: Vec<f64>,
    /// The products of `change` with itself and with each older one.
    products: Vec<f64>,
}

impl History {
    fn push(&mut self, change: Vec<f64>, end: Vec<f64>) {
        self.0.truncate(MEMORY - 1);
        let all = std::iter::once(&change).chain(self.0.iter().map(|older| &older.change));
        let products: Vec<f64> = all.map(|other| vector::dot(&change, other)).collect();
        if products[0] > 0.0 {
            self.0.push_front(Secant { change, end, products });
        }
    }

    /// The way from the end of the step `change` to where the secants put the fixed point.
    fn leap(&self, change: &[f64]) -> Result<Option<Vec<f64>>> {
        let count = self.0.len();
        if count == 0 {
            return Ok(None);
        }
        let ridge = |i, j| if i == j { 1.0 + RIDGE } else { 1.0 };
        let gram = Matrix::from_fn(count, count, |i, j| self.0[i.min(j)].products[i.abs_diff(j)] * ridge(i, j))?;
        let inverse = inverse_factor(&gram)?.0;
        let along: Vec<f64> = self.0.iter().map(|secant| vector::dot(&secant.change, change)).collect();
        let (mut shares, mut leap) = (vec![0.0; count], vec![0.0; change.len()]);
        (0..count).for_each(|i| vector::add_multiple(&mut shares, vector::dot(inverse.row(i), &along), inverse.row(i)));
        self.0.iter().zip(shares).for_each(|(secant, share)| vector::add_multiple(&mut leap, -share, &secant.end));
        // A fixed point that lies behind the step is a saddle, which the iteration is leaving: go the other way.
        if vector::dot(&leap, change) < -vector::squared_norm(change) {
            vector::scale(&mut leap, -1.0);
        }
        Ok(vector::squared_norm(&leap).is_finite().then_some(leap))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Checks that the iteration ends at the least loss that it met, and that no plain step raises the loss: neither one
    /// from any point that it tried, nor one of a run without leaps.
    pub fn assert_descends(start: Vec<f64>, mut map: impl FnMut(&[f64]) -> Result<Step>) {
        let mut plain = start.clone();
        let mut calls: Vec<Step> = Vec::new();
        let found = fixed_point(start, Steps::new("The test", &|_| Ok(())), |point| {
            let step = map(point)?;
            calls.push(Step { next: step.next.clone(), ..step });
            Ok(step)
        });
        let (found, least) = (found.unwrap(), calls.iter().map(|step| step.loss).fold(f64::MAX, f64::min));
        let last = calls.iter().rfind(|step| step.next == found).unwrap();
        assert!(least < calls[0].loss && last.loss <= least + calls.len() as f64 * last.rounding);
        for step in &calls {
            assert!(map(&step.next).unwrap().loss <= step.loss + step.rounding);
        }
        let mut loss = f64::MAX;
        for _ in 0..50 {
            let step = map(&plain).unwrap();
            assert!(step.loss <= loss + step.rounding);
            (plain, loss) = (step.next, step.loss);
        }
    }

    fn solve(start: [f64; 2], map: impl Fn(f64, f64) -> ([f64; 2], f64)) -> (Result<Vec<f64>>, usize) {
        let mut calls = 0;
        let found = fixed_point(start.to_vec(), Steps::new("The test", &|_| Ok(())), |point| {
            calls += 1;
            let (next, loss) = map(point[0], point[1]);
            Ok(Step { next: next.to_vec(), loss, rounding: 0.0 })
        });
        (found, calls)
    }

    #[test]
    fn a_descent_that_crawls_ends_in_a_few_steps() {
        let (found, calls) = solve([1.0, 1.0], |x, y| ([0.999 * x, 0.5 * y], 0.001 * x * x + 0.5 * y * y));
        assert!(vector::largest(&found.unwrap()) < 1e-6 && calls < 50);
    }

    #[test]
    fn an_iteration_without_a_fixed_point_is_an_error() {
        let (found, calls) = solve([0.0, 0.0], |x, y| ([x + 1.0, y], -x));
        assert!(matches!(found, Err(Error::Convergence(_))) && calls == MAX_STEPS);
    }
}
