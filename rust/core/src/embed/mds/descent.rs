//! L-BFGS on a configuration, preconditioned by dividing each point's gradient by the sum of its weights.
//!
//! With equal weights that is the step of SMACOF (de Leeuw, 1977), which never raises the stress. It is also the step
//! that L-BFGS falls back on when its memory misleads it.

use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::linalg::lbfgs::{Lbfgs, Problem, Value};
use crate::runtime::memory;
use crate::{Progress, Result};

/// The steps that L-BFGS remembers.
const MEMORY: usize = 10;
/// The gain is taken over this many steps, for a single one may be short by chance.
const WINDOW: usize = 3;
/// Only a configuration that the pairs leave nearly free to flex takes this many steps.
const MAX_STEPS: usize = 10_000;

/// Half a stress.
pub trait Loss {
    /// Below this share of Σ w δ² the fit counts as exact. A loss that tends to 0 would never cease to gain.
    const EXACT: f64 = 1e-22;

    /// Its value and its gradient, whose padding is 0.
    fn evaluate(&mut self, points: &Matrix) -> Result<(f64, Matrix)>;
}

pub struct Descent<'a> {
    /// The sum of the weights of each point's pairs.
    pub degrees: &'a [f64],
    /// Σ w δ².
    pub total: f64,
    pub progress: Progress<'a>,
}

struct Search<'a, L> {
    loss: &'a mut L,
    degrees: &'a [f64],
}

impl<L: Loss> Search<'_, L> {
    fn value(&mut self, points: &Matrix) -> Result<Value> {
        let (loss, gradient) = self.loss.evaluate(points)?;
        Ok(Value { loss, rounding: 0.0, gradient: memory::collect(gradient.padded().iter().copied())? })
    }
}

impl<L: Loss> Problem for Search<'_, L> {
    type Point = Matrix;

    fn advance(&mut self, from: &Matrix, step: &[f64]) -> Result<(Matrix, Value)> {
        let mut points = Matrix::of(from.view())?;
        level1::add_multiple(points.padded_mut(), 1.0, step);
        self.value(&points).map(|value| (points, value))
    }

    fn precondition(&self, at: &Matrix, vector: &mut [f64]) -> Result<()> {
        for axis in vector.chunks_mut(at.stride()) {
            axis.iter_mut().zip(self.degrees).for_each(|(x, degree)| *x /= degree);
        }
        Ok(())
    }
}

impl Descent<'_> {
    /// Moves the `points` down until the last steps gain under the share `tolerance`. Returns the loss, and whether they did.
    pub fn run<L: Loss>(&self, loss: &mut L, points: &mut Matrix, tolerance: f64) -> Result<(f64, bool)> {
        let (mut search, mut lbfgs) = (Search { loss, degrees: self.degrees }, Lbfgs::new(MEMORY).rescaled());
        let (mut value, mut earlier) = (search.value(points)?, [f64::INFINITY; WINDOW]);
        for step in 0..MAX_STEPS {
            let gain = std::mem::replace(&mut earlier[step % WINDOW], value.loss) - value.loss;
            let is_done = gain <= tolerance * value.loss || value.loss <= L::EXACT * self.total;
            if is_done || !lbfgs.descend(&mut search, points, &mut value)? {
                return Ok((value.loss, true));
            }
            (self.progress)(1)?;
        }
        Ok((value.loss, false))
    }
}
