//! Many fits in one call, each of which equals [`crate::pca::dense::fit`] on its rows.
//!
//! [`Problems`] supplies the rows and [`Fits`] receives the models. Small problems are fitted one in each SIMD lane.
//! Those that are large, or that a lane cannot vouch for, are then fitted one by one. Which way a problem takes, and
//! every bit of its result, depends on that problem alone.
//!
//! - [`sources`], [`rolling`] and [`summaries`] are the kinds of problems, and [`labels`] sorts rows into groups.
//! - `rounds` puts problems in lanes, and [`workspace`] fits them by way of `scatter` and `pairs`.
//! - [`gaps`] fits the problems that have gaps, and fills those of new rows.
//! - `fits` holds the models. [`score`] applies them to whole problems, and [`keyed`] to rows in any order.
//! - [`symmetric`] solves a stack of given matrices.
//!
//! The folder may import `pca::dense` and `pca::missing`, and the layers below `pca`.

mod fits;
pub mod gaps;
pub mod keyed;
pub mod labels;
mod pairs;
pub mod rolling;
mod rounds;
mod scatter;
pub mod score;
pub mod sources;
pub mod summaries;
pub mod symmetric;
pub mod workspace;

use std::ops::Range;
use std::sync::Mutex;

pub use self::fits::{Field, Fits, model_of};
use super::dense;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::kernel::simd::lanes::MAX_PACK;
use crate::model::{Model, Options};
use crate::moments::{Extent, Moments, Precision, Weighting};
use crate::runtime::cost::{CELL_NANOS, FIT_NANOS, FMA_NANOS, TASK_NANOS, lane_solve_nanos};
use crate::runtime::pool::{self, lock};
use crate::{Error, Result};

/// Long tasks keep two threads from faulting in the same page of the output.
const TASKS: usize = 32;
/// About the most bytes of moments or models that wait for their turn.
const WAVE_BYTES: usize = 4 << 20;

/// How many rows the problems have.
#[derive(Debug, Clone, Copy)]
pub enum Sizes<'a> {
    Equal {
        count: usize,
        rows: usize,
    },
    /// Ascending from 0: problem i has `bounds[i + 1] - bounds[i]` rows.
    Bounds(&'a [usize]),
}

impl Sizes<'_> {
    pub fn count(self) -> usize {
        match self {
            Self::Equal { count, .. } => count,
            Self::Bounds(bounds) => bounds.len() - 1,
        }
    }

    /// Where the rows of a problem lie, if those of all are put end to end.
    #[inline]
    pub fn range(self, index: usize) -> Range<usize> {
        match self {
            Self::Equal { rows, .. } => index * rows..(index + 1) * rows,
            Self::Bounds(bounds) => bounds[index]..bounds[index + 1],
        }
    }

    /// The problem whose [`Self::range`] holds `row`.
    fn holder(self, row: usize) -> usize {
        match self {
            Self::Equal { rows, .. } => row / rows,
            Self::Bounds(bounds) => bounds.partition_point(|&bound| bound <= row) - 1,
        }
    }

    pub fn total(self) -> usize {
        self.count().checked_sub(1).map_or(0, |last| self.range(last).end)
    }

    pub fn largest(self) -> usize {
        match self {
            Self::Equal { rows, .. } => rows,
            Self::Bounds(bounds) => bounds.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0),
        }
    }
}

/// The rows of one fit.
#[derive(Debug, Clone, Copy)]
pub struct Problem<'a> {
    pub table: Table<'a>,
    /// A mass for each row of the table.
    pub weights: Option<&'a [f64]>,
    pub prior: Option<Prior<'a>>,
}

/// Further rows of a problem, at least one, which are known only by their moments.
#[derive(Debug, Clone, Copy)]
pub struct Prior<'a> {
    pub moments: &'a Moments,
    /// How often their weights are halved.
    pub halvings: f64,
}

impl<'a> From<Table<'a>> for Problem<'a> {
    fn from(table: Table<'a>) -> Self {
        Self { table, weights: None, prior: None }
    }
}

/// Buffers that a problem may be built in. They hold what an earlier problem left.
#[derive(Debug, Default)]
pub struct Scratch {
    pub cells: Option<Panel<f64>>,
    pub single_cells: Option<Panel<f32>>,
    pub picks: Vec<usize>,
    pub weights: Vec<f64>,
}

/// The problems of a batch.
pub trait Problems: Sync {
    /// The columns of every problem, at least one.
    fn cols(&self) -> usize;
    /// The rows of their tables, or about as many. They serve to share out the work.
    fn sizes(&self) -> Sizes<'_>;
    /// A problem, which must be the same whenever it is asked for. An error is that problem's failure.
    fn get<'a>(&'a self, index: usize, scratch: &'a mut Scratch) -> Result<Problem<'a>>;
    /// Tells `ahead` what memory some problems, at least one, are about to read.
    fn foresee(&self, _indices: Range<usize>, _ahead: &mut PrefetchQueue) {}
}

/// A problem that cannot be fitted. A row in the error is numbered by [`Table::origin`].
#[derive(Debug)]
pub struct Failure {
    pub index: usize,
    pub error: Error,
}

/// What becomes of problems that cannot be fitted as they are.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    /// Whether failures are filled with NaN, and do not end the work.
    pub mark: bool,
    /// Whether NaN is a gap to fit around.
    pub gaps: bool,
}

/// What a batch yields beside its [`Fits`].
#[derive(Debug, Default)]
pub struct Outcome {
    /// The first problem that failed.
    pub failure: Option<Failure>,
    /// By ascending index.
    pub with_gaps: Vec<gaps::WithGaps>,
}

/// Fits all problems, and returns the first that failed. `options.keep` is all or a count, and the solver is `Auto`.
///
/// With `mark`, failures are filled with NaN. Without it they end the work, and leave `fits` unfinished.
pub fn fit(problems: &impl Problems, options: &Options, mark: bool, mut fits: Fits) -> Result<Option<Failure>> {
    let left = rounds::fit(problems, options, fits.reborrow())?;
    one_by_one(problems, &left, 1.0, mark, fits, &|_, problem| fit_alone(problem, options))
}

/// As [`fit`], for the ascending problems `left`, by a `method` that takes about as long as so many plain `passes`.
fn one_by_one(
    problems: &dyn Problems,
    left: &[usize],
    passes: f64,
    mark: bool,
    mut fits: Fits,
    method: &(dyn Fn(usize, Problem) -> Result<Model> + Sync),
) -> Result<Option<Failure>> {
    let (sizes, cols) = (problems.sizes(), problems.cols());
    let first = Mutex::new(None::<Failure>);
    let fit_one = |scratch: &mut Scratch, (index, mut fits): (usize, Fits)| {
        let is_later = || lock(&first).as_ref().is_some_and(|first| first.index < index);
        if !mark && is_later() {
            return Ok(());
        }
        match problems.get(index, scratch).and_then(|problem| method(index, problem)) {
            Ok(model) => return fits.write(&model),
            Err(error @ (Error::Interrupted | Error::Memory(_))) => return Err(error),
            Err(error) => {
                let mut first = lock(&first);
                if first.as_ref().is_none_or(|first| index < first.index) {
                    *first = Some(Failure { index, error });
                }
            }
        }
        fits.spoil();
        Ok(())
    };
    // A problem that would keep one thread busy after the others have finished gets them all.
    let cost = |&index: &usize| passes * (FIT_NANOS + 4.0 * nanos(1, sizes.range(index).len(), cols));
    let total: f64 = left.iter().map(cost).sum();
    let least = (total / (2 * pool::threads()) as f64).max(50.0 * TASK_NANOS);
    let (large, small): (Vec<usize>, Vec<usize>) = left.iter().partition(|index| cost(index) > least);
    pool::for_each_with(fits.reborrow().each(&small), total, || Ok(Scratch::default()), fit_one)?;
    fits.each(&large).try_for_each(|item| fit_one(&mut Scratch::default(), item))?;
    let first = lock(&first).take();
    Ok(first)
}

/// About the time that one core takes in lanes for `count` problems with `rows` rows in all.
pub fn nanos(count: usize, rows: usize, cols: usize) -> f64 {
    let (cells, size) = (rows as f64 * cols as f64, cols.min((rows / count.max(1)).max(rounds::MAX_LANE_COLS)) as f64);
    cells * (CELL_NANOS + size * FMA_NANOS) + count as f64 * lane_solve_nanos(size)
}

fn fit_alone(Problem { table, weights, prior }: Problem, options: &Options) -> Result<Model> {
    let weighting = Weighting::new(weights, None, table.shape().0)?;
    let Some(Prior { moments, halvings }) = prior else {
        return dense::fit(&table, weighting, options).map_err(|error| located(error, &table));
    };
    let mut all = moments.try_clone()?;
    all.tally.halve(halvings);
    all.merge(moments_of(table, weighting)?);
    dense::fit_moments(all, options)
}

fn moments_of(table: Table, weighting: Weighting) -> Result<Moments> {
    Moments::of(table, weighting, Extent::Full, Precision::Double).map_err(|error| located(error, &table))
}

fn located(error: Error, table: &Table) -> Error {
    match error {
        Error::NotFinite { row, column, missing } => Error::NotFinite { row: table.origin(row), column, missing },
        other => other,
    }
}

/// How many matrices of these `entries` to hold at a time.
fn wave_size(entries: usize) -> usize {
    (WAVE_BYTES / (8 * entries + 512)).max(2 * pool::threads())
}

/// Problems in each task, for `count` that take `nanos` in all.
fn task_size(count: usize, nanos: f64) -> usize {
    count
        .div_ceil(((nanos / TASK_NANOS / 2.0) as usize).clamp(1, TASKS.max(4 * pool::threads())))
        .max(1)
        .next_multiple_of(MAX_PACK)
}
