//! Cuts work into parts. No cut depends on the number of threads, so neither does the order of any sum.

use std::ops::Range;

use super::cost::TASK_NANOS;
use super::pool;
use crate::Result;

/// The most parts into which a pass cuts the rows.
pub const MAX_PARTS: usize = 64;
/// The same for [`fold_blocks`], whose sums may be large.
const MAX_FOLDS: usize = 16;
/// Parts have a multiple of this many rows, which is whole vectors of either float type.
pub const GRAIN: usize = 16;
/// Work whose bits do not depend on its cuts has this many tasks for each thread, so that none waits long for the last.
pub const TASKS_PER_THREAD: usize = 4;
/// A pass looks for Ctrl-C after this many blocks, if each fits the cache and so takes only microseconds.
pub const POLLED_BLOCKS: usize = 16;
/// The `f64` in a cache line.
const LINE: usize = 8;
/// Nanoseconds that a part takes to allocate its buffers.
pub const PART_NANOS: f64 = 1e3;
/// A part must do this many times the work of starting and merging it. The first cut gains most, and needs less.
const REPAID: f64 = 40.0;
const FIRST_REPAID: f64 = 5.0;
/// Nanoseconds of work that repay each entry of a part's own sums.
const ENTRY_NANOS: f64 = 40.0;

/// Rows in each part of a pass that takes `row_nanos` a row and `part_nanos` to start and merge a part.
///
/// The number of parts is a power of two, which keeps the usual numbers of threads evenly loaded.
pub fn part_rows(rows: usize, row_nanos: f64, part_nanos: f64) -> usize {
    let nanos = rows as f64 * row_nanos;
    let many = (nanos / (REPAID * part_nanos + 2.0 * TASK_NANOS)) as usize;
    let two = if nanos > FIRST_REPAID * part_nanos + 4.0 * TASK_NANOS { 2 } else { 1 };
    rows.div_ceil(1 << many.clamp(two, MAX_PARTS).ilog2()).next_multiple_of(GRAIN).max(GRAIN)
}

/// Up to `most` different numbers below `len`, ascending: one at random from each of as many equal stretches.
pub fn stratified_sample(len: usize, most: usize, random: &mut fastrand::Rng) -> Vec<usize> {
    let size = len.min(most);
    let bound = |i: usize| i as u64 * len as u64 / size as u64;
    (0..size).map(|i| random.u64(bound(i)..bound(i + 1)) as usize).collect()
}

/// Cuts `0..len` into ranges of `step`.
pub fn cut(
    len: usize,
    step: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + DoubleEndedIterator + Clone + Send {
    cut_range(0..len, step)
}

/// The same for any `range`.
pub fn cut_range(
    range: Range<usize>,
    step: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + DoubleEndedIterator + Clone + Send {
    (0..range.len().div_ceil(step)).map(move |i| range.start + i * step..range.end.min(range.start + (i + 1) * step))
}

/// Cuts `range` into the fewest ranges of nearly equal length up to `most`, at whole cache lines of `f64`.
pub fn cut_evenly(range: Range<usize>, most: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Send {
    let (count, lines) = (range.len().div_ceil(most), range.len().div_ceil(LINE));
    let edge = move |index: usize| range.end.min(range.start + index * lines / count * LINE);
    (0..count).map(move |index| edge(index)..edge(index + 1))
}

/// What `task` makes of each of the `blocks`, in order.
pub fn map_blocks<B: Send, R: Send>(
    blocks: impl ExactSizeIterator<Item = B> + Send,
    nanos: f64,
    task: impl Fn(B) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let merge = |all: &mut Vec<R>, more: Vec<R>| {
        all.extend(more);
        Ok(())
    };
    pool::reduce(blocks, nanos, |block| Ok(vec![task(block)?]), merge)
}

/// Folds `blocks` into sums that have about this many `entries`. All blocks take `nanos` on one core.
pub fn fold_blocks<B: Send, R: Send>(
    blocks: &mut [B],
    nanos: f64,
    entries: usize,
    start: impl Fn() -> Result<R> + Sync,
    add: impl Fn(&mut R, &mut B) -> Result<()> + Sync,
    merge: impl Fn(&mut R, R) -> Result<()> + Sync,
) -> Result<R> {
    let useful = nanos / (2.0 * TASK_NANOS + ENTRY_NANOS * entries as f64);
    let count = blocks.len().div_ceil(1 << (useful as usize).clamp(2, MAX_FOLDS).ilog2());
    let part = |blocks: &mut [B]| {
        let mut sums = start()?;
        blocks.iter_mut().try_for_each(|block| pool::checkpoint().and_then(|()| add(&mut sums, block)))?;
        Ok(sums)
    };
    pool::reduce(blocks.chunks_mut(count), nanos, part, merge)
}
