//! The search among the local minima of a stress. How far it goes depends only on the number of points.

use fastrand::Rng;

use super::descent::{Descent, Loss};
use super::starts;
use super::targets::Targets;
use crate::Result;
use crate::kernel::data::matrix::Matrix;

/// Rivals descend until their steps gain less than this share of the stress. Only the best goes further.
const ROUGH: f64 = 3e-5;
/// A plain start moves by this share of its spread, for a gradient neither parts points that coincide nor opens an
/// empty axis.
const JITTER: f64 = 1e-3;
/// Hops move the best configuration by these multiples of its spread, in turn. The last is as good as a random start.
const HOPS: [f64; 4] = [1.0, 2.0, 4.0, 30.0];

pub struct Search<'a> {
    pub descent: Descent<'a>,
    pub random: Rng,
    /// The starts that are shaken by random anchors, beside the plain one.
    shaken: usize,
    hops: usize,
    /// The share of the stress that the last steps must gain.
    tolerance: f64,
}

impl<'a> Search<'a> {
    /// Few points have few, deep minima, and each try costs little. Many have countless minima of nearly equal depth.
    pub fn new(descent: Descent<'a>, random: Rng) -> Self {
        let (shaken, hops, tolerance) = match descent.degrees.len() {
            0..=50 => (6, 120, 1e-13),
            51..=120 => (4, 48, 1e-12),
            121..=400 => (3, 12, 1e-10),
            _ => (1, 0, 5e-7),
        };
        Self { descent, random, shaken, hops, tolerance }
    }

    /// The loss by which configurations are compared. Exact ones tie.
    fn judge<L: Loss>(&self, loss: &mut L, points: &Matrix) -> Result<f64> {
        let (value, exact) = (loss.evaluate(points)?.0, L::EXACT * self.descent.total);
        Ok(if value.is_nan() { f64::INFINITY } else { value.max(exact) })
    }

    fn is_exact<L: Loss>(&self, value: f64) -> bool {
        value <= L::EXACT * self.descent.total
    }

    /// The best rough minimum of the metric stress that `start` leads to.
    pub fn open(&mut self, mut targets: &Targets, start: Matrix) -> Result<Matrix> {
        if self.is_exact::<&Targets>(self.judge(&mut targets, &start)?) {
            return Ok(start);
        }
        let mut rivals = Vec::new();
        for turn in 0..=self.shaken {
            let mut rival = starts::moved(&start, JITTER, &mut self.random)?;
            if turn > 0 {
                starts::shake(targets, &mut rival, &mut self.random)?;
            }
            self.descent.run(&mut targets, &mut rival, ROUGH)?;
            rivals.push(rival);
        }
        self.best(&mut targets, rivals)
    }

    /// The first of the `rivals` that has the least loss.
    pub fn best(&self, loss: &mut impl Loss, mut rivals: Vec<Matrix>) -> Result<Matrix> {
        let values = rivals.iter().map(|rival| self.judge(loss, rival)).collect::<Result<Vec<f64>>>()?;
        let least = (1..values.len()).fold(0, |least, i| if values[i] < values[least] { i } else { least });
        Ok(rivals.swap_remove(least))
    }

    /// Hops from minimum to minimum (Wales and Doye, 1997), and takes the best to its bottom. Returns whether it got there.
    pub fn finish<L: Loss>(&mut self, loss: &mut L, best: &mut Matrix) -> Result<bool> {
        let (mut least, mut converged) = self.descent.run(loss, best, self.tolerance)?;
        for &share in HOPS.iter().cycle().take(self.hops) {
            // A stress so flat that it does not settle has no basins to hop between.
            if self.is_exact::<L>(least) || !converged {
                break;
            }
            let mut rival = starts::moved(best, share, &mut self.random)?;
            if self.descent.run(loss, &mut rival, ROUGH)?.0 < least {
                (least, converged) = self.descent.run(loss, &mut rival, self.tolerance)?;
                *best = rival;
            }
        }
        Ok(converged)
    }
}
