//! Many L-BFGS searches for one view, which climb in step so that one product evaluates them all.
//!
//! A view is one or two orthonormal axes, one after the other. A step is added to them, and the nearest orthonormal axes
//! are taken. The searches that lag are given up in stages, and only the best is run to the full tolerance.

use super::index::{self, Index};
use crate::kernel::blas::level1::{add_multiple, dot, largest, scale};
use crate::kernel::data::matrix::View;
use crate::linalg::lbfgs::{Lbfgs, Value, Verdict};
use crate::runtime::pool;
use crate::{Error, Progress, Result};

/// After each run of this many passes the worse half of the searches is given up, until a vector's worth remains.
const STAGE: usize = 10;
const LAST_RIVALS: usize = 8;
/// A search has ended when no entry of its gradient exceeds this. One that is not the best ends at the second.
const TOLERANCE: f64 = 1e-8;
const RIVAL_TOLERANCE: f64 = 1e-5;
/// After this many passes only the best search goes on, and after the second it is an error.
const RIVAL_PASSES: usize = 300;
const MAX_PASSES: usize = 20_000;
/// The steps that L-BFGS remembers, and the longest that it takes, in about radians.
const MEMORY: usize = 10;
const LONGEST_STEP: f64 = 0.7;
/// Without a memory, the step has this length however flat the index is.
const FIRST_STEP: f64 = 0.3;
/// A bound on the rounding of an index, which is a mean of terms of about size 1.
const ROUNDING: f64 = 64.0 * f64::EPSILON;

struct Search {
    view: Vec<f64>,
    /// The loss is minus the index.
    value: Value,
    lbfgs: Lbfgs,
    verdict: Verdict,
}

impl Search {
    /// The next view to evaluate.
    fn trial(&mut self, size: usize) -> Result<Vec<f64>> {
        if self.verdict != Verdict::Shorten {
            // With a memory this factor cancels.
            let factor = FIRST_STEP / dot(&self.value.gradient, &self.value.gradient).sqrt();
            self.lbfgs.aim(&self.value.gradient, |step| {
                scale(step, factor);
                Ok(())
            })?;
        }
        let mut view = self.view.clone();
        add_multiple(&mut view, 1.0, self.lbfgs.step());
        Ok(nearest_orthonormal(view, size))
    }

    fn goes_on(&self, tolerance: f64) -> bool {
        self.verdict != Verdict::Stuck && largest(&self.value.gradient) > tolerance
    }
}

/// The best view that is reached from the `starts`, and its index.
pub fn climb(rows: View, index: Index, starts: Vec<Vec<f64>>, progress: Progress) -> Result<(Vec<f64>, f64)> {
    let (size, values) = (rows.shape().1, losses(rows, index, &starts)?);
    let start = |(view, value)| Search {
        view,
        value,
        lbfgs: Lbfgs::new(MEMORY).rescaled().within(LONGEST_STEP),
        verdict: Verdict::Accept,
    };
    let mut searches = Vec::from_iter(starts.into_iter().zip(values).map(start));
    for pass in 0..MAX_PASSES {
        pool::checkpoint()?;
        searches.sort_by(|a, b| a.value.loss.total_cmp(&b.value.loss));
        if pass > 0 && pass.is_multiple_of(STAGE) {
            searches.truncate(if pass < RIVAL_PASSES { (searches.len() / 2).max(LAST_RIVALS) } else { 1 });
        }
        let active = searches.iter_mut().enumerate();
        let active =
            active.filter(|(rank, search)| search.goes_on(if *rank == 0 { TOLERANCE } else { RIVAL_TOLERANCE }));
        let mut active = Vec::from_iter(active.map(|(_, search)| search));
        if active.is_empty() {
            let best = searches.swap_remove(0);
            return Ok((best.view, -best.value.loss));
        }
        let trials = active.iter_mut().map(|search| search.trial(size)).collect::<Result<Vec<_>>>()?;
        for ((search, value), view) in active.into_iter().zip(losses(rows, index, &trials)?).zip(trials) {
            search.verdict = search.lbfgs.judge(&search.value, &value)?;
            if search.verdict == Verdict::Accept {
                (search.view, search.value) = (view, value);
            }
        }
        progress(1)?;
    }
    Err(Error::Convergence(format!("Projection pursuit did not converge in {MAX_PASSES} steps. Pass another seed.")))
}

/// Minus the index of each view V, with the part of its gradient G that keeps V orthonormal: G - sym(G Vᵀ) V.
fn losses(rows: View, index: Index, views: &[Vec<f64>]) -> Result<Vec<Value>> {
    let size = rows.shape().1;
    let found = index::evaluate(rows, index, &Vec::from_iter(views.iter().map(Vec::as_slice)))?;
    let loss = |((value, slopes), view): ((f64, Vec<f64>), &Vec<f64>)| {
        let mut gradient = Vec::from_iter(slopes.iter().map(|x| -x));
        for ((gradient, slope), axis) in gradient.chunks_mut(size).zip(slopes.chunks(size)).zip(view.chunks(size)) {
            for (other_slope, other) in slopes.chunks(size).zip(view.chunks(size)) {
                add_multiple(gradient, (dot(slope, other) + dot(other_slope, axis)) / 2.0, other);
            }
        }
        Value { loss: -value, rounding: ROUNDING, gradient }
    };
    Ok(found.into_iter().zip(views).map(loss).collect())
}

/// (V Vᵀ)^-½ V for one or two independent axes. The root of a 2 × 2 matrix A is (A + √det I) / √(trace + 2 √det).
fn nearest_orthonormal(mut view: Vec<f64>, size: usize) -> Vec<f64> {
    let (x, y) = view.split_at_mut(size);
    if y.is_empty() {
        scale(x, 1.0 / dot(x, x).sqrt());
        return view;
    }
    let (xx, xy, yy) = (dot(x, x), dot(x, y), dot(y, y));
    let root = (xx * yy - xy * xy).sqrt();
    let divisor = root * (xx + yy + 2.0 * root).sqrt();
    for (x, y) in x.iter_mut().zip(y) {
        (*x, *y) = (((yy + root) * *x - xy * *y) / divisor, ((xx + root) * *y - xy * *x) / divisor);
    }
    view
}
