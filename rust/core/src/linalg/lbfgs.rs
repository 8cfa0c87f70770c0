//! Limited-memory BFGS (Nocedal, 1980) with a preconditioner and a backtracking line search.
//!
//! It never sees a point, only gradients and steps, and leaves it to the caller to take a step. So the points may lie on
//! a manifold, provided that gradients at nearby points are written in matching coordinates, as those of the steps
//! W ← exp(D) W are. When to stop is also for the caller to say.
//!
//! [`Lbfgs::descend`] takes one step for a [`Problem`]. To evaluate several searches at once, call [`Lbfgs::aim`] and
//! [`Lbfgs::judge`] in its place.

use std::collections::VecDeque;

use crate::Result;
use crate::kernel::blas::level1::{add_multiple, dot, scale, squared_norm};
use crate::runtime::{memory, pool};

/// A step must gain this share of what its slope promises (Armijo's condition).
const SUFFICIENT_DECREASE: f64 = 1e-4;
/// A step that fails is cut to between these shares of its length.
const CUT: [f64; 2] = [0.1, 0.5];
/// The steps that are tried along one direction. The last is between 10⁻¹¹ and 1/2048 of the first.
const MAX_TRIALS: usize = 12;
/// A step is remembered only if its cosine with the change of the gradient exceeds this, which keeps the inverse Hessian
/// positive definite.
const MIN_COSINE: f64 = 1e-10;

/// What is known of the loss at one point.
#[derive(Clone, Debug, Default)]
pub struct Value {
    pub loss: f64,
    /// A bound on the rounding of the loss. A rise within it does not count, so the gradient can go on falling after the
    /// loss has ceased to show it. With 0 the loss never rises.
    pub rounding: f64,
    pub gradient: Vec<f64>,
}

/// A loss to minimise.
pub trait Problem {
    /// A point, with whatever its evaluation has left for the preconditioner or the caller.
    type Point;

    /// Takes a `step` from a point, and evaluates the loss there. In a flat space that is at `from + step`.
    fn advance(&mut self, from: &Self::Point, step: &[f64]) -> Result<(Self::Point, Value)>;

    /// Multiplies `vector` by a positive definite approximation of the inverse Hessian.
    fn precondition(&self, _at: &Self::Point, _vector: &mut [f64]) -> Result<()> {
        Ok(())
    }
}

/// What the line search makes of the step on trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Move there, and aim again.
    Accept,
    /// Stay, and try [`Lbfgs::step`], which is now shorter.
    Shorten,
    /// Stay, and aim again. The memory gave a bad direction, and has been cleared.
    Restart,
    /// Not even the preconditioned gradient leads down.
    Stuck,
}

/// A step that was taken, how the gradient changed along it, and the product of the two.
struct Secant {
    step: Vec<f64>,
    change: Vec<f64>,
    curvature: f64,
}

/// The recent steps of one search, and the step on trial.
pub struct Lbfgs {
    /// The newest is first.
    secants: VecDeque<Secant>,
    capacity: usize,
    rescales: bool,
    longest: f64,
    step: Vec<f64>,
    trials: usize,
}

impl Lbfgs {
    /// Remembers up to `capacity` steps, in two vectors each, and trusts the size of the preconditioner.
    pub fn new(capacity: usize) -> Self {
        let (secants, step) = (VecDeque::new(), Vec::new());
        Self { secants, capacity, rescales: false, longest: f64::INFINITY, step, trials: 0 }
    }

    /// The same, but the preconditioner is scaled to the curvature along the last step (Shanno and Phua, 1978). That
    /// suits one which is known only up to a factor, such as the identity, and applies it twice for each step.
    pub fn rescaled(self) -> Self {
        Self { rescales: true, ..self }
    }

    /// The same, but no step is longer than `longest`.
    pub fn within(self, longest: f64) -> Self {
        Self { longest, ..self }
    }

    /// Forgets all steps, as is needed when the loss is redefined.
    pub fn clear(&mut self) {
        self.secants.clear();
    }

    /// The step on trial.
    pub fn step(&self) -> &[f64] {
        &self.step
    }

    /// Moves `point`, whose loss is `value`, one step down. Returns false, and changes neither, if no step leads down.
    pub fn descend<P: Problem>(&mut self, problem: &mut P, point: &mut P::Point, value: &mut Value) -> Result<bool> {
        let mut verdict = Verdict::Restart;
        while verdict != Verdict::Stuck {
            pool::checkpoint()?;
            if verdict == Verdict::Restart {
                self.aim(&value.gradient, |vector| problem.precondition(point, vector))?;
            }
            let (next, found) = problem.advance(point, &self.step)?;
            verdict = self.judge(value, &found)?;
            if verdict == Verdict::Accept {
                (*point, *value) = (next, found);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Puts the quasi-Newton step for this `gradient` on trial, by the two-loop recursion.
    pub fn aim(&mut self, gradient: &[f64], precondition: impl Fn(&mut [f64]) -> Result<()>) -> Result<()> {
        let mut step = memory::collect(gradient.iter().map(|x| -x))?;
        let mut shares = Vec::with_capacity(self.secants.len());
        for secant in &self.secants {
            let share = dot(&secant.step, &step) / secant.curvature;
            add_multiple(&mut step, -share, &secant.change);
            shares.push(share);
        }
        precondition(&mut step)?;
        if let Some(last) = self.secants.front().filter(|_| self.rescales) {
            let mut image = memory::collect(last.change.iter().copied())?;
            precondition(&mut image)?;
            scale(&mut step, last.curvature / dot(&last.change, &image));
        }
        for (secant, share) in self.secants.iter().zip(shares).rev() {
            let excess = dot(&secant.change, &step) / secant.curvature;
            add_multiple(&mut step, share - excess, &secant.step);
        }
        let length = squared_norm(&step).sqrt();
        if length > self.longest {
            scale(&mut step, self.longest / length);
        }
        (self.step, self.trials) = (step, 0);
        Ok(())
    }

    /// Judges the step on trial by the loss at its two ends. A loss of NaN counts as too high.
    pub fn judge(&mut self, before: &Value, after: &Value) -> Result<Verdict> {
        let (slope, rise) = (dot(&before.gradient, &self.step), after.loss - before.loss);
        if slope < 0.0 && rise <= SUFFICIENT_DECREASE * slope + before.rounding {
            self.remember(memory::collect(after.gradient.iter().zip(&before.gradient).map(|(x, y)| x - y))?);
            return Ok(Verdict::Accept);
        }
        self.trials += 1;
        if slope < 0.0 && self.trials < MAX_TRIALS {
            // The least of the parabola through both losses and the slope.
            let least = -slope / (2.0 * (rise - slope));
            scale(&mut self.step, if least.is_nan() { CUT[0] } else { least.clamp(CUT[0], CUT[1]) });
            return Ok(Verdict::Shorten);
        }
        let verdict = if self.secants.is_empty() { Verdict::Stuck } else { Verdict::Restart };
        self.clear();
        Ok(verdict)
    }

    fn remember(&mut self, change: Vec<f64>) {
        let (curvature, step) = (dot(&self.step, &change), std::mem::take(&mut self.step));
        if curvature > MIN_COSINE * squared_norm(&step).sqrt() * squared_norm(&change).sqrt() {
            self.secants.push_front(Secant { step, change, curvature });
            self.secants.truncate(self.capacity);
        } else {
            // The loss curves downward here, so the older steps describe another region and would keep the steps short.
            self.clear();
        }
    }
}
