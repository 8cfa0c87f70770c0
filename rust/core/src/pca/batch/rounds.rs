//! Shares out the problems that suit SIMD lanes. A thread takes a run of them, and fits one for each lane in a round.

use std::sync::Mutex;

use super::scatter::LaneProblems;
use super::workspace::BatchWorkspace;
use super::{Fits, Prior, Problem, Problems, Scratch, Sizes};
use crate::Result;
use crate::kernel::data::table::Kind;
use crate::kernel::simd::lanes::{MAX_PACK, Pack};
use crate::kernel::simd::{Simd, dispatch};
use crate::model::Options;
use crate::runtime::partition;
use crate::runtime::pool::{self, lock};

/// With more columns, the matrices of all lanes outgrow the second-level cache.
pub const MAX_LANE_COLS: usize = 112;
/// With this many columns, lanes are the quicker however few the rows. With more, the Gram matrix of few rows is.
const ANY_ROWS_COLS: usize = 32;

/// A problem of these `cols` with more rows hides the overhead of a fit of its own.
pub fn longest(cols: usize) -> usize {
    ((1 << 16) / cols).max(4096)
}

/// [`Problems`], a round at a time. This loop is compiled for each kind of problems, and the rest only once.
pub trait Rounds: Problems {
    /// Puts the problems `first + slot` in lanes, and adds those that do not suit lanes to `left`.
    fn fill_lanes<'a>(
        &'a self,
        first: usize,
        slots: &[usize],
        scratches: &'a mut [Scratch],
        in_lanes: &mut LaneProblems<'a>,
        left: &mut Vec<usize>,
    );
}

impl<P: Problems> Rounds for P {
    fn fill_lanes<'a>(
        &'a self,
        first: usize,
        slots: &[usize],
        scratches: &'a mut [Scratch],
        in_lanes: &mut LaneProblems<'a>,
        left: &mut Vec<usize>,
    ) {
        for (&slot, scratch) in slots.iter().zip(scratches) {
            match self.get(first + slot, scratch) {
                Ok(problem) if suits_lanes(&problem) => {
                    in_lanes.slots.push(slot);
                    in_lanes.push(problem);
                }
                _ => left.push(first + slot),
            }
        }
    }
}

#[inline(always)]
fn suits_lanes(Problem { table, weights, prior }: &Problem) -> bool {
    let (rows, cols) = table.shape();
    // A lane takes the rounding of all cells from the table.
    let rounding = |j: usize| table.kind().map_or_else(|| table.rounding(j), Kind::rounding).max(f64::EPSILON);
    let is_plain = |prior: &Prior| {
        let mut columns = prior.moments.columns.iter().enumerate();
        columns.all(|(j, column)| column.exponent == 0 && column.rounding <= rounding(j))
    };
    weights.is_none_or(|weights| weights.len() == rows)
        && prior.as_ref().map_or(cols <= ANY_ROWS_COLS || cols <= 3 * rows, is_plain)
}

/// Fits what lanes can, and returns the other problems in order.
pub fn fit(problems: &dyn Rounds, options: &Options, fits: Fits) -> Result<Vec<usize>> {
    if problems.cols() > MAX_LANE_COLS {
        return Ok((0..problems.sizes().count()).collect());
    }
    dispatch!(simd => fit_with(simd, problems, options, fits))
}

#[inline(never)]
fn fit_with<S: Simd>(simd: S, problems: &dyn Rounds, options: &Options, mut fits: Fits) -> Result<Vec<usize>> {
    let (sizes, cols, kept) = (problems.sizes(), problems.cols(), fits.kept());
    let nanos = super::nanos(sizes.count(), sizes.total(), cols);
    let (longest, size) = (longest(cols), super::task_size(sizes.count(), nanos));
    let mut tasks: Vec<_> = partition::cut(sizes.count(), size).map(|task| (fits.take(task.len()), task)).collect();
    // Tasks that run together lie far apart, or their threads would fault in the same large pages of the output.
    let each = tasks.len().div_ceil(pool::share(nanos));
    tasks.sort_by_key(|(_, task)| task.start / size % each);
    let all_left = Mutex::new(Vec::new());
    let workspace = || Ok((BatchWorkspace::new(simd, cols, kept, options), <[Scratch; MAX_PACK]>::default()));
    pool::for_each_with(tasks.into_iter(), nanos, workspace, |(workspace, scratches), (mut fits, task)| {
        let (rows, mut order) = (|slot: &usize| sizes.range(task.start + slot).len(), Vec::from_iter(0..task.len()));
        if let Sizes::Bounds(_) = sizes {
            // Every lane waits for the longest, so problems of like length go together.
            order.sort_by_key(rows);
        }
        let (order, long) = order.split_at(order.partition_point(|slot| rows(slot) <= longest));
        let mut left: Vec<usize> = long.iter().map(|slot| task.start + slot).collect();
        let mut rounds = order.chunks(Pack::<S>::LEN).enumerate().peekable();
        while let Some((round, slots)) = rounds.next() {
            if round % 16 == 15 {
                pool::checkpoint()?;
            }
            let mut in_lanes = LaneProblems::new();
            problems.fill_lanes(task.start, slots, scratches, &mut in_lanes, &mut left);
            let (ahead, next) = (workspace.ahead(), rounds.peek().map_or(&[][..], |next| next.1));
            ahead.clear();
            for run in slots.chunk_by(|a, b| a + 1 == *b) {
                fits.foresee(run[0]..run[0] + run.len(), ahead);
            }
            for run in next.chunk_by(|a, b| a + 1 == *b) {
                problems.foresee(task.start + run[0]..task.start + run[0] + run.len(), ahead);
            }
            let done = if in_lanes.len() == 0 { 0 } else { workspace.fit(&mut in_lanes, &mut fits)? };
            let undone = in_lanes.slots.rows().iter().enumerate().filter(|(lane, _)| done >> lane & 1 == 0);
            left.extend(undone.map(|(_, slot)| task.start + slot));
        }
        lock(&all_left).append(&mut left);
        Ok(())
    })?;
    let mut left = std::mem::take(&mut *lock(&all_left));
    left.sort_unstable();
    Ok(left)
}
