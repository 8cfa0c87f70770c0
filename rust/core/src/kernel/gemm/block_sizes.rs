//! The block sizes of GEMM, of the skinny products and of the passes. MR, NR, KC and NC are named as in BLIS.
//!
//! None depends on the number of threads, so neither does the order of any sum.

use crate::kernel::simd::InstructionSet;
use crate::runtime::partition::GRAIN;

/// The rows of the largest tile, and the vectors across it. Its sums fill 24 of the 32 registers of AVX-512.
pub const MR: usize = 8;
pub const NR: usize = 3;
/// The same for the narrower instruction sets, which may have only 16 registers.
pub const MR_NARROW: usize = 6;
pub const NR_NARROW: usize = 2;
/// The rows of a tile at the lower edge of a product.
pub const MR_EDGE: usize = 4;
/// The longest run of products that is summed in registers.
pub const KC: usize = 256;
/// The longest run in `f32` that is then totalled in `f64`. It holds the worst rounding error of a run under 1e-5.
pub const SINGLE_DEPTH: usize = 160;
/// The shortest run that repays loading and storing a tile of sums.
const MIN_DEPTH: usize = 128;
/// Bytes of a panel that stays in the first-level cache.
const NEAR_BYTES: usize = 32 << 10;
/// Bytes of a panel that stays in the second-level cache.
const FAR_BYTES: usize = 400 << 10;
/// Columns of a product that are finished together; their panel stays in the second-level cache.
pub const NC: usize = 192;
/// The most rows of a product that one task takes.
pub const TASK_ROWS: usize = 512;
/// Up to this many columns each task sums a scatter matrix of its own.
pub const PRIVATE_SCATTER: usize = 800;
/// Up to this many columns, this many tasks have their own. Sharing one is slow where cores have no cache in common.
pub const FEW_SCATTERS: (usize, usize) = (2048, 4);

/// The words in a run of bytes. Each adds under 2¹⁷ to a 32-bit sum, and a strip of them fits the first-level cache.
pub const BYTE_STEPS: usize = 512;
/// The side of a block of sums that one task of a product of bytes takes.
pub const BYTE_BLOCK: usize = 96;
/// The lanes times the runs that are packed at a time, which makes 16 MB. They repay fetching all the sums.
pub const BYTE_SLAB: usize = 8192;

/// Up to this many columns, SYRK is faster with a row in each lane than with tiles.
pub const SMALL_SYRK_COLUMNS: usize = 20;
/// Up to this many rows, a Gram matrix is faster by dot products than by transposing the rows for the tiles.
pub const DOT_GRAM_ROWS: usize = 48;

/// The most vectors that the skinny kernels take. More of them repay packing the table.
pub const MAX_VECTORS: usize = 12;
/// The same for the fused kernel without AVX-512, whose small squares hardly repay loading and storing many sums.
pub const MAX_FUSED_NARROW: usize = 5;
/// A line of this many cells repays summing the lanes of a dot product, and so is read in place.
pub const LONG_LINE: usize = 192;
/// The cells of a line that are best read at a time. Memory is fast in such stretches, and their sums stay in the cache.
pub const STRETCH: usize = 1024;
/// The lines in a block that is multiplied twice. It stays in the cache, and repays loading the vectors and the sums.
pub const BLOCK_LINES: usize = 24;
/// The columns in a band of whole columns that is multiplied twice in place, and so must stay in the cache.
pub const SURVEY_WIDTH: usize = 480;
/// The most columns of a packed block that stays in the cache, if memory runs along its rows and if it runs down them.
pub const KEPT_COLUMNS: [usize; 2] = [4000, 400];

/// The rows of `row_bytes` each that fit in `bytes`, in whole vectors of either float type.
fn rows_within(bytes: usize, row_bytes: usize) -> usize {
    bytes / row_bytes.max(1) / GRAIN * GRAIN
}

/// Rows of a panel for the first-level cache, whose rows take `row_bytes` each.
pub fn near_depth(row_bytes: usize) -> usize {
    rows_within(NEAR_BYTES, row_bytes).clamp(GRAIN, KC)
}

/// Rows of such a panel if a product sums over them.
pub fn panel_depth(row_bytes: usize) -> usize {
    near_depth(row_bytes).max(MIN_DEPTH)
}

/// The same for a panel of more than [`NC`] columns, whose cells take `cell_bytes`. Its sums come from a far cache.
///
/// Longer runs would be a little faster, but the rounding of repeated values, as in indicators, grows with their length.
pub fn broad_depth(cell_bytes: usize) -> usize {
    if cell_bytes == size_of::<f32>() { 3 * SINGLE_DEPTH } else { 3 * KC / 4 }
}

/// The longest run of a product whose output is too large for any cache. Small tiles take longer to repay fetching it.
pub fn long_depth() -> usize {
    if InstructionSet::current() == InstructionSet::Avx512 { KC } else { 4 * KC }
}

/// Columns of a panel of this `depth` that stay in the second-level cache while the macro-kernel runs down the rows.
pub fn cached_width(depth: usize) -> usize {
    if depth > 2 * KC { NC / 6 } else { NC }
}

/// Columns in a band of whole columns, each of `rows` cells. It stays in the second-level cache beside the next.
pub fn band_width(rows: usize) -> usize {
    const CELLS: usize = 32 << 10;
    (CELLS / rows / (2 * GRAIN) * (2 * GRAIN)).clamp(MIN_DEPTH, 2 * NC)
}

/// The length of the fused kernel's sums, which fill half the first-level cache if one entry of each takes `bytes` in
/// all.
pub fn fused_width(bytes: usize) -> usize {
    (NEAR_BYTES / 2 / bytes.max(1) / (4 * GRAIN) * (4 * GRAIN)).clamp(STRETCH / 4, STRETCH)
}

/// Columns of a panel that is scored on `vectors` vectors. With few, reading is what takes time, and long rows read best.
pub fn scored_width(cols: usize, vectors: usize) -> usize {
    cols.min(if vectors <= 2 * MR { 2 * STRETCH } else { KC })
}

/// Rows of a panel that is scored on `vectors` vectors, whose weights it must repay reading.
///
/// If the cells run `down` the columns, it takes more rows, for short stretches of memory are slow to read.
pub fn scored_depth(row_bytes: usize, vectors: usize, down: bool) -> usize {
    let least = (2 * vectors).next_multiple_of(GRAIN).clamp(BLOCK_LINES, MIN_DEPTH);
    let long = if down { rows_within(FAR_BYTES, row_bytes).clamp(KC / 4, 2 * KC) } else { 0 };
    near_depth(row_bytes / 2).max(least).max(long)
}
