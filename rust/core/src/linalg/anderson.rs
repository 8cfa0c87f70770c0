//! Anderson acceleration of an iteration that lowers a loss (Walker and Ni, 2011), with a trust radius.

use std::collections::VecDeque;

use super::cholesky::inverse_factor;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::pool;
use crate::{Error, Progress, Result};

/// Steps that are remembered. Each can cancel one slow direction.
const MEMORY: usize = 12;
/// Entries of a leap that are summed at a time, in the first-level cache.
const STRETCH: usize = 2048;
/// Added to the diagonal of their Gram matrix, as a share of it, for they are often nearly dependent.
const RIDGE: f64 = 1e-10;
/// The least trust radius, as a multiple of the plain step.
const MIN_RADIUS: f64 = 2.0;
/// By default, an iteration has settled when a step moves no entry by more than this.
const TOLERANCE: f64 = 1e-9;
/// One that needs more than `PATIENCE` steps is crossing a loss so flat that the data hardly determines the answer. Its
/// tolerance then grows as the cube of the count, up to `MOST_SLACK` times.
const PATIENCE: f64 = 100.0;
const MOST_SLACK: f64 = 1e3;
const MAX_STEPS: usize = 20_000;

/// Counts the steps of an iteration, reports them, and ends it at the limit.
pub struct Steps<'a> {
    count: usize,
    progress: Progress<'a>,
    subject: &'static str,
    tolerance: f64,
}

impl<'a> Steps<'a> {
    /// `subject` names the iteration in an error.
    pub fn new(subject: &'static str, progress: Progress<'a>) -> Self {
        Self { count: 0, progress, subject, tolerance: TOLERANCE }
    }

    /// The same with another tolerance.
    pub fn to(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    pub fn take(&mut self) -> Result<()> {
        pool::checkpoint()?;
        self.count += 1;
        if self.count > MAX_STEPS {
            return Err(Error::Convergence(format!(
                "{} did not converge in {MAX_STEPS} steps, for the data hardly determines it. Leave out the \
                 rows and columns that are mostly missing.",
                self.subject
            )));
        }
        (self.progress)(1)
    }

    /// What a tolerance is multiplied by after this many steps.
    pub fn slack(&self) -> f64 {
        (self.count as f64 / PATIENCE).powi(3).clamp(1.0, MOST_SLACK)
    }

    pub fn tolerance(&self) -> f64 {
        self.tolerance * self.slack()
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
    let (mut point, mut anderson, mut has_leapt, mut bound) = (start, Anderson::default(), false, f64::INFINITY);
    loop {
        steps.take()?;
        let Step { next, loss, rounding } = map(&point)?;
        if has_leapt && (loss > bound || loss.is_nan()) {
            (point, has_leapt) = (anderson.retreat(), false);
            continue;
        }
        if anderson.record(&point, next)?.iter().all(|x| x.abs() <= steps.tolerance()) {
            return Ok(anderson.end);
        }
        let leap = anderson.leap()?;
        (has_leapt, bound) = (leap.is_some(), loss + rounding);
        point = leap.unwrap_or_else(|| anderson.end.clone());
    }
}

fn difference(x: &[f64], y: &[f64]) -> Vec<f64> {
    x.iter().zip(y).map(|(x, y)| x - y).collect()
}

/// The recent plain steps of an iteration, and the leaps that they suggest.
pub struct Anderson {
    /// What the last step changed, and where it ended.
    change: Vec<f64>,
    end: Vec<f64>,
    /// From each step to the next: how these two differed. The newest is first.
    secants: VecDeque<Secant>,
    /// The longest leap that is trusted, and the length of the one on trial, as multiples of the plain step.
    radius: f64,
    length: f64,
}

struct Secant {
    change: Vec<f64>,
    end: Vec<f64>,
    /// The products of `change` with itself and with each older one.
    products: Vec<f64>,
    /// That with the change of the last step.
    along: f64,
}

impl Default for Anderson {
    fn default() -> Self {
        Self { change: Vec::new(), end: Vec::new(), secants: VecDeque::new(), radius: 2.0 * MIN_RADIUS, length: 0.0 }
    }
}

impl Anderson {
    /// Notes a plain step, and returns its change. If `start` came from a leap, that is thereby accepted.
    pub fn record(&mut self, start: &[f64], end: Vec<f64>) -> Result<&[f64]> {
        let change = difference(&end, start);
        self.radius = self.radius.max(2.0 * std::mem::take(&mut self.length));
        if !self.end.is_empty() {
            self.secants.truncate(MEMORY - 1);
            let (bend, end) = (difference(&change, &self.change), difference(&end, &self.end));
            let mut products = vec![level1::squared_norm(&bend); self.secants.len() + 1];
            let nanos = (self.secants.len() * change.len()) as f64 * CELL_NANOS;
            pool::for_each(self.secants.iter_mut().zip(&mut products[1..]), nanos, |(older, product)| {
                (*product, older.along) = (level1::dot(&older.change, &bend), level1::dot(&older.change, &change));
                Ok(())
            })?;
            if products[0] > 0.0 {
                self.secants.push_front(Secant { along: level1::dot(&bend, &change), change: bend, end, products });
            }
        }
        (self.change, self.end) = (change, end);
        Ok(&self.change)
    }

    /// How far the end of a plain step seems to be from the fixed point, as a multiple of that step.
    pub fn lag(&self) -> f64 {
        self.secants.front().map_or(f64::INFINITY, |last| (level1::squared_norm(&last.end) / last.products[0]).sqrt())
    }

    /// Where the secants put the fixed point, as far as they are trusted.
    pub fn leap(&mut self) -> Result<Option<Vec<f64>>> {
        let (secants, change, count) = (&self.secants, &self.change, self.secants.len());
        if count == 0 {
            return Ok(None);
        }
        let ridge = |i, j| if i == j { 1.0 + RIDGE } else { 1.0 };
        let gram = Matrix::from_fn(count, count, |i, j| secants[i.min(j)].products[i.abs_diff(j)] * ridge(i, j))?;
        let inverse = inverse_factor(&gram)?.0;
        let along: Vec<f64> = secants.iter().map(|secant| secant.along).collect();
        let (mut shares, mut leap) = (vec![0.0; count], vec![0.0; change.len()]);
        (0..count).for_each(|i| level1::add_multiple(&mut shares, level1::dot(inverse.row(i), &along), inverse.row(i)));
        pool::for_each(
            leap.chunks_mut(STRETCH).enumerate(),
            (count * change.len()) as f64 * CELL_NANOS,
            |(index, leap)| {
                let ends = secants.iter().map(|secant| &secant.end[index * STRETCH..]);
                ends.zip(&shares).for_each(|(end, share)| level1::add_multiple(leap, -share, end));
                Ok(())
            },
        )?;
        let square = level1::squared_norm(change);
        let length = (level1::squared_norm(&leap) / square).sqrt();
        if !length.is_finite() {
            return Ok(None);
        }
        // A fixed point that lies behind the step is a saddle, which the iteration is leaving: go the other way.
        let sign = if level1::dot(&leap, change) < -square { -1.0 } else { 1.0 };
        level1::scale(&mut leap, sign * (self.radius / length).min(1.0));
        level1::add_multiple(&mut leap, 1.0, &self.end);
        self.length = length.min(self.radius);
        Ok(Some(leap))
    }

    /// Takes the last leap back, and returns the end of the plain step.
    pub fn retreat(&mut self) -> Vec<f64> {
        self.radius = MIN_RADIUS.max(std::mem::take(&mut self.length) / 4.0);
        self.end.clone()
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
        assert!(level1::largest(&found.unwrap()) < 1e-6 && calls < 50);
    }

    #[test]
    fn an_iteration_without_a_fixed_point_is_an_error() {
        let (found, calls) = solve([0.0, 0.0], |x, y| ([x + 1.0, y], -x));
        assert!(matches!(found, Err(Error::Convergence(_))) && calls == MAX_STEPS);
    }
}
