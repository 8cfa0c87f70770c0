//! Cuts work into parts. No cut depends on the number of threads, so neither does the order of any sum.

use std::ops::Range;

use super::cost::TASK_NANOS;

/// The most parts into which a pass cuts the rows.
const MAX_PARTS: usize = 64;

/// Rows in each part of a pass that takes `row_nanos` a row and `part_nanos` to start and merge a part.
///
/// The number of parts is a power of two, which keeps the usual numbers of threads evenly loaded.
pub fn part_rows(rows: usize, row_nanos: f64, part_nanos: f64) -> usize {
    // Two parts are worth a larger overhead than many are, for the first cut gains most.
    let nanos = rows as f64 * row_nanos;
    let many = (nanos / (100.0 * part_nanos + 2.0 * TASK_NANOS)) as usize;
    let two = if nanos > 5.0 * part_nanos + 4.0 * TASK_NANOS { 2 } else { 1 };
    rows.div_ceil(1 << many.clamp(two, MAX_PARTS).ilog2()).next_multiple_of(16).max(16)
}

/// Cuts `0..len` into ranges of `step`.
pub fn cut(len: usize, step: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + Send {
    (0..len.div_ceil(step)).map(move |i| i * step..len.min((i + 1) * step))
}

/// Cuts `range` into as few as it can of nearly equal length, at whole cache lines. `most` is a multiple of those.
pub fn cut_evenly(range: Range<usize>, most: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Send {
    let (count, lines) = (range.len().div_ceil(most), range.len().div_ceil(8));
    let edge = move |index: usize| range.end.min(range.start + index * lines / count * 8);
    (0..count).map(move |index| edge(index)..edge(index + 1))
}
