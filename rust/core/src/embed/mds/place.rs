//! New points in a configuration that stays as it is. Each minimises its own stress, from a few starts.

use fastrand::Rng;

use super::descent::{Descent, Loss};
use super::targets::{AXIS_NANOS, gather};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::distance::stress::{Row, Sums};
use crate::runtime::error::require;
use crate::runtime::{memory, pool};

/// A new point starts beside each of this many of its nearest points.
const STARTS: usize = 6;
/// The share of its stress that the last steps must gain.
const TOLERANCE: f64 = 1e-13;
/// The evaluations that a point takes in all.
const USUAL_STEPS: f64 = 100.0;

/// A fitted configuration.
pub struct Anchors<'a> {
    pub points: &'a Matrix,
    /// What dissimilarities are multiplied by.
    pub unit: f64,
    /// Of non-metric scaling: ascending dissimilarities, and the distances that stand for them. Otherwise empty.
    pub curve: [&'a [f64]; 2],
}

struct Newcomer<'a> {
    row: Row<'a>,
    anchors: &'a Matrix,
    sums: Sums,
    few: Vec<[f64; 1]>,
}

impl Loss for Newcomer<'_> {
    fn evaluate(&mut self, point: &Matrix) -> Result<(f64, Matrix)> {
        gather(point, [0], &mut self.few);
        self.sums.stress = 0.0;
        self.sums.add(&[self.row], &self.few, self.anchors);
        Ok((self.sums.stress / 2.0, Matrix::from_fn(point.rows(), 1, |axis, _| self.sums.own_pull(axis, 0))?))
    }
}

impl Anchors<'_> {
    /// Writes the coordinates of the points that have these rows of `dissimilarities`, with NaN for unknown pairs.
    ///
    /// Each must have a known pair that weighs more than 0.
    pub fn place(&self, dissimilarities: View, weights: Option<View>, out: ViewMut) -> Result<()> {
        let ((count, size), axes) = (dissimilarities.shape(), self.points.rows());
        let agree = size == self.points.cols() && weights.is_none_or(|weights| weights.shape() == (count, size));
        require!(agree && self.curve[0].len() == self.curve[1].len(), "The shapes of a scaling's arrays do not agree.");
        let nanos = count as f64 * USUAL_STEPS * (size * axes) as f64 * AXIS_NANOS;
        pool::for_each(out.blocks(1).enumerate(), nanos, |(i, mut out)| {
            out.assign(self.place_one(dissimilarities.row(i), weights.map(|all| all.row(i)))?.view().t());
            Ok(())
        })
    }

    /// The distance that stands for a dissimilarity. Beyond the ends of the curve it is proportional.
    fn target(&self, given: f64) -> f64 {
        let ([knots, fits], given) = (self.curve, given.abs() * self.unit);
        let next = knots.partition_point(|&knot| knot <= given);
        let (from, low) = next.checked_sub(1).map_or((0.0, 0.0), |last| (knots[last], fits[last]));
        match knots.get(next) {
            Some(to) => low + (given - from) / (to - from) * (fits[next] - low),
            None if from > 0.0 => given / from * low,
            None => given,
        }
    }

    fn place_one(&self, given: &[f64], weights: Option<&[f64]>) -> Result<Matrix> {
        let ((axes, size), heaviest) = (self.points.view().shape(), weights.map_or(1.0, level1::largest));
        let weight = |j: usize| weights.map_or(1.0, |weights| weights[j] / heaviest);
        let mut known = memory::collect(0..size)?;
        known.retain(|&j| !given[j].is_nan() && weight(j) > 0.0);
        require!(!known.is_empty(), "A new point has no known pair.");
        let (mut pairs, mut degree, mut total) = (Matrix::zeros(2, size)?, 0.0, 0.0);
        let stride = pairs.stride();
        let (targets, masses) = pairs.padded_mut().split_at_mut(stride);
        targets.fill(f64::NAN);
        for &j in &known {
            (targets[j], masses[j]) = (self.target(given[j]), weight(j));
            (degree, total) = (degree + masses[j], total + masses[j] * targets[j].powi(2));
        }
        let nearest = STARTS.min(known.len());
        known.select_nth_unstable_by(nearest - 1, |&a, &b| given[a].total_cmp(&given[b]).then(a.cmp(&b)));
        known.truncate(nearest);
        // A point at 0 from fitted ones starts only from those, so that each of them is placed where it was fitted.
        if known.iter().any(|&j| given[j] == 0.0) {
            known.retain(|&j| given[j] == 0.0);
        }
        let row = Row { targets, weights: weights.and(Some(masses)), from: 0 };
        let mut newcomer = Newcomer { row, anchors: self.points, sums: Sums::new(axes, size)?, few: vec![] };
        let (descent, mut random) = (Descent { degrees: &[degree], total, progress: &|_| Ok(()) }, Rng::with_seed(0));
        let mut best = (f64::INFINITY, Matrix::from_fn(axes, 1, |_, _| f64::NAN)?);
        for j in known {
            let reach = if given[j] == 0.0 { 0.0 } else { row.targets[j] };
            let mut point = Matrix::from_fn(axes, 1, |axis, _| self.points[(axis, j)] + reach * (random.f64() - 0.5))?;
            let (loss, _) = descent.run(&mut newcomer, &mut point, TOLERANCE)?;
            if loss < best.0 {
                best = (loss, point);
            }
        }
        Ok(best.1)
    }
}
