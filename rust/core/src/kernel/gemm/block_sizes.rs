//! Every block size.
//!
//! None depends on the number of threads, so neither does the order of any sum.

use crate::kernel::simd::InstructionSet;

/// The longest run of products that is summed in registers.
pub const KC: usize = 256;
/// The same for a run in `f32` that is totalled in `f64`. It holds the worst rounding error of a run under 1e-5.
pub const SINGLE_DEPTH: usize = 160;
/// The shortest run that repays loading and storing a tile of sums.
const MIN_DEPTH: usize = 128;
/// Bytes of a panel that stays in the first-level cache.
const NEAR_BYTES: usize = 32 << 10;
/// The same for the second-level cache.
const FAR_BYTES: usize = 400 << 10;
/// Columns of a product that are finished together; their panel stays in the second-level cache.
pub const NC: usize = 192;
/// The most rows of a product that one task takes.
pub const TASK_ROWS: usize = 512;
/// Up to this many columns each task sums a scatter matrix of its own.
pub const PRIVATE_SCATTER: usize = 800;
/// Up to so many columns, so many tasks still do. Sharing one is slow where cores have no cache in common.
pub const FEW_SCATTERS: (usize, usize) = (2048, 4);

/// Rows of a panel for the first-level cache, whose rows take `row_bytes` each.
pub fn near_depth(row_bytes: usize) -> usize {
    (NEAR_BYTES / row_bytes.max(1) / 16 * 16).clamp(16, KC)
}

/// The same for a panel whose rows are summed over.
pub fn panel_depth(row_bytes: usize) -> usize {
    near_depth(row_bytes).max(MIN_DEPTH)
}

/// The same for a panel of more than [`NC`] columns, whose cells take `cell_bytes`. Its sums come from a far cache.
///
/// Longer runs would be a little faster, but the rounding of repeated values, as in indicators, grows with their length.
pub fn broad_depth(cell_bytes: usize) -> usize {
    if cell_bytes == 4 { 3 * SINGLE_DEPTH } else { 192 }
}

/// The longest run of a product whose output is too large for any cache. Small tiles take longer to repay fetching it.
pub fn long_depth() -> usize {
    if InstructionSet::current() == InstructionSet::Avx512 { KC } else { 4 * KC }
}

/// Columns of a panel of this `depth` that stay in the second-level cache.
pub fn covered_width(depth: usize) -> usize {
    if depth > 2 * KC { 32 } else { NC }
}

/// Columns in a band of whole columns, each of `rows` cells. It stays in the second-level cache beside the next.
pub fn band_width(rows: usize) -> usize {
    (32_768 / rows / 32 * 32).clamp(128, 384)
}

/// The length of a few sums that stay in the first-level cache, if one entry of each takes `bytes` in all.
pub fn thin_width(bytes: usize) -> usize {
    (NEAR_BYTES / 2 / bytes.max(1) / 64 * 64).clamp(256, 1024)
}

/// Columns of a panel that is scored on `vectors` vectors. With few, reading is what takes time, and long rows read best.
pub fn scored_width(cols: usize, vectors: usize) -> usize {
    cols.min(if vectors <= 16 { 8 * KC } else { KC })
}

/// Rows of a panel that is scored on `vectors` vectors, whose weights it must repay reading.
///
/// If the cells run `down` the columns, it takes more rows, for short stretches of memory are slow to read.
pub fn scored_depth(row_bytes: usize, vectors: usize, down: bool) -> usize {
    let least = (2 * vectors).next_multiple_of(16).clamp(24, MIN_DEPTH);
    let long = if down { (FAR_BYTES / row_bytes.max(1) / 16 * 16).clamp(64, 2 * KC) } else { 0 };
    near_depth(row_bytes / 2).max(least).max(long)
}
