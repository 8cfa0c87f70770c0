//! Problems with gaps. All problems are first fitted as if they had none, so that the complete ones cost nothing more.
//!
//! Two kinds of those that fail stay in lanes: `absent` fits those that lack only whole columns, and `nested` those
//! whose [`layout`] has levels. Each of the others is fitted by [`missing::fit`].

mod absent;
pub(super) mod layout;
mod nested;

use std::sync::Mutex;

use super::{Field, Fits, Outcome, Policy, Problem, Problems, Sizes, located};
use crate::Result;
use crate::kernel::data::matrix::ViewMut;
use crate::kernel::data::table::Table;
use crate::model::{Model, Options};
use crate::pca::missing::incomplete::Incomplete;
use crate::pca::missing::{self, Fill, GapModel, Normal};
use crate::runtime::cost::{CELL_NANOS, FIT_NANOS};
use crate::runtime::pool::{self, lock};

/// A fit around gaps takes about as long as this many plain ones.
const PASSES: f64 = 20.0;

/// What a problem with gaps has beside its [`Fits`].
#[derive(Debug)]
pub struct WithGaps {
    pub index: usize,
    /// How many of its eigenvalues can be above 0.
    pub dimensions: usize,
    pub gap_model: GapModel,
}

impl WithGaps {
    /// The lines of its normal distribution: the mean, the noise, and then the loadings.
    pub fn lines(&self) -> usize {
        2 + self.gap_model.normal.loadings.rows()
    }
}

/// Writes the lines of `all` to `out`, end to end.
pub fn write_lines(all: &[WithGaps], mut out: &mut [f64]) -> Result<()> {
    let (size, nanos) = (all.len().div_ceil(super::TASKS), out.len() as f64 * CELL_NANOS);
    let tasks = all.chunks(size).map(|task| {
        let cols = task[0].gap_model.normal.noise.len();
        let out = out.split_off_mut(..cols * task.iter().map(WithGaps::lines).sum::<usize>());
        (out.expect("a place for each line").chunks_exact_mut(cols), task)
    });
    pool::for_each(tasks, nanos, |(mut out, task)| {
        for Normal { mean, noise, loadings } in task.iter().map(|problem| &problem.gap_model.normal) {
            let lines = [&mean[..], noise].into_iter().chain((0..loadings.rows()).map(|r| loadings.row(r)));
            lines.zip(&mut out).for_each(|(line, out)| out.copy_from_slice(line));
        }
        Ok(())
    })
}

/// As [`super::fit`], and around any gaps if the `policy` says so. No problem may have a prior then.
pub fn fit(problems: &impl Problems, options: &Options, policy: Policy, mut fits: Fits) -> Result<Outcome> {
    match super::fit(problems, options, policy.mark || policy.gaps, fits.reborrow())? {
        Some(_) if policy.gaps => refit(problems, options, policy.mark, fits),
        failure => Ok(Outcome { failure, with_gaps: Vec::new() }),
    }
}

/// Fits each problem that is marked as a failure again, around its gaps.
pub(super) fn refit(problems: &dyn Problems, options: &Options, mark: bool, mut fits: Fits) -> Result<Outcome> {
    let (sizes, found) = (problems.sizes(), Mutex::new(Vec::new()));
    let failed = |fits: &Fits| Vec::from_iter((0..sizes.count()).filter(|&i| fits.row(Field::Count, i) == [0.0]));
    absent::fit(problems, &failed(&fits), options, fits.reborrow(), &found)?;
    let mut left = failed(&fits);
    nested::fit(problems, &left, options, fits.reborrow(), &found)?;
    lock(&found).sort_unstable_by_key(|problem: &WithGaps| problem.index);
    left.retain(|index| lock(&found).binary_search_by_key(index, |problem| problem.index).is_err());
    let fit_one = |index: usize, Problem { table, weights, .. }: Problem| {
        let data = Incomplete { weights, ..Incomplete::with_gaps(table) };
        let (model, gap_model) = missing::fit(&data, options, None, &|_| Ok(())).map_err(|x| located(x, &table))?;
        let dimensions = model.sample.dimensions;
        lock(&found).extend(gap_model.map(|gap_model| WithGaps { index, dimensions, gap_model }));
        Ok(model)
    };
    let failure = super::one_by_one(problems, &left, PASSES, mark, fits, &fit_one)?;
    let mut with_gaps = std::mem::take(&mut *lock(&found));
    with_gaps.sort_unstable_by_key(|problem| problem.index);
    Ok(Outcome { failure, with_gaps })
}

/// Writes the rows of `table` to `out` with their gaps filled. Run i of them, as `sizes` cuts them, has the `model(i)`.
///
/// A model comes with its distribution if it was fitted around gaps. A gap in a column that it has not seen stays NaN.
pub fn fill(
    table: Table,
    sizes: Sizes,
    model: impl Fn(usize) -> Result<(Model, Option<Normal>)> + Sync,
    mut out: &mut [f64],
) -> Result<()> {
    let (rows, cols) = table.shape();
    let mut part = |i: usize| (i, out.split_off_mut(..sizes.range(i).len() * cols).expect("a place for each cell"));
    let nanos = sizes.count() as f64 * 4.0 * FIT_NANOS + rows as f64 * (cols * cols) as f64;
    pool::for_each((0..sizes.count()).map(&mut part), nanos, |(i, out)| {
        let ((model, normal), range) = (model(i)?, sizes.range(i));
        let out = ViewMut::new(out, range.len(), cols, cols);
        missing::fill(&model, normal.as_ref(), &Incomplete::with_gaps(table.rows(range)), Fill::Cells, out)
    })
}
