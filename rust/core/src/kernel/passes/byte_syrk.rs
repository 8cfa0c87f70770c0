//! The lower triangle of Xᵀ X and the sums of the columns, exactly, for a table X of bytes. It is like SYRK.
//!
//! Runs of products are summed in 32-bit integers, and totalled in `f64`, which holds every total exactly. So unlike the
//! other passes, this one may cut its work by the number of threads. A further column of ones gives the sums.

use std::ops::Range;

use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::block_sizes::{BYTE_BLOCK, BYTE_SLAB, BYTE_STEPS, MR, NC, NR};
pub use crate::kernel::gemm::byte_pack::Bytes;
use crate::kernel::gemm::byte_pack::STRIP;
use crate::kernel::gemm::macrokernel::Target;
use crate::kernel::simd::CACHE_LINE;
use crate::kernel::simd::byte_dot::{self, ByteDot};
use crate::kernel::simd::prefetch::{NEAR, touch};
use crate::runtime::cost::{BYTE_NANOS, BYTE_PRODUCT_NANOS};
use crate::runtime::{partition, pool};

/// A product is below 2¹⁶, so up to this depth a few totals can be added without passing 2⁵³.
pub const MAX_DEPTH: usize = 1 << if usize::BITS > 34 { 34 } else { 31 };
/// The lanes of every tile divide this.
const TILE_LANES: usize = NR * STRIP;
/// From this many lanes on, the threads share one matrix of sums, for it has enough blocks and is too large to copy.
const SHARED_LANES: usize = 640;

/// The exact sums of a table's cells and of their products.
pub struct ByteSums {
    /// The same for the packed cells, with the bias of the instruction. The row after the last has the ones.
    raw: Matrix,
    /// What a product of these two lanes lacks is the sum of the first's first term and the second's second.
    terms: [Vec<f64>; 2],
    pub columns: Vec<f64>,
}

impl ByteSums {
    /// The products of column `i` with those up to it.
    #[inline]
    pub fn products(&self, i: usize) -> impl DoubleEndedIterator<Item = f64> {
        let own = self.terms[0][i];
        self.raw.row(i)[..=i].iter().zip(&self.terms[1]).map(move |(raw, other)| raw + own + other)
    }
}

/// Whether the processor has the instructions for [`scatter`].
pub fn is_available() -> bool {
    byte_dot::is_available()
}

/// The time of [`scatter`] on one core.
pub fn nanos((depth, lanes): (usize, usize)) -> f64 {
    depth as f64 * lanes as f64 * (BYTE_NANOS + (lanes + TILE_LANES) as f64 / 2.0 * BYTE_PRODUCT_NANOS)
}

/// Sums `bytes`, whose depth is from 1 to [`MAX_DEPTH`], if [`is_available`].
pub fn scatter(bytes: Bytes) -> Result<ByteSums> {
    assert!((1..=MAX_DEPTH).contains(&bytes.shape().0));
    byte_dot::run(bytes).expect("the caller has asked whether there is an instruction")
}

impl byte_dot::Task for Bytes<'_> {
    type Output = Result<ByteSums>;

    fn run<D: ByteDot>(self, dot: D) -> Result<ByteSums> {
        let ((depth, lanes), nanos) = (self.shape(), nanos(self.shape()));
        let parts = if lanes < SHARED_LANES { pool::share(nanos) } else { 1 };
        let parts = partition::cut(depth, depth.div_ceil(parts).next_multiple_of(BYTE_STEPS * D::GROUP));
        let raw = pool::reduce(parts, nanos, |depths| sum_part(dot, self.block(depths, 0..lanes)), Matrix::merge)?;

        // Entry (i, j) is Σ yᵢ (yⱼ + bias), and the table's cells are x = y + offset. The ones also fill the padding.
        let (bias, offset, depth) = (f64::from(D::BIAS), self.offset(), depth as f64);
        let ones = raw[(lanes, lanes)] / (1.0 + bias);
        let sums = Vec::from_iter(raw.row(lanes)[..lanes].iter().map(|sum| sum - bias * ones));
        let columns = Vec::from_iter(sums.iter().map(|sum| sum + offset * depth));
        let terms = [
            sums.iter().map(|sum| (offset - bias) * sum).collect(),
            columns.iter().map(|column| offset * column).collect(),
        ];
        Ok(ByteSums { raw, terms, columns })
    }
}

/// Packs a slab of a few runs at a time, and multiplies it with itself.
fn sum_part<D: ByteDot>(dot: D, bytes: Bytes) -> Result<Matrix> {
    let (depth, lanes) = bytes.shape();
    let (size, run) = ((lanes + 1).next_multiple_of(TILE_LANES), BYTE_STEPS * D::GROUP);
    let (strips, steps) = (size / STRIP, run.min(depth.next_multiple_of(CACHE_LINE)) / D::GROUP);
    let runs = if lanes < SHARED_LANES { 1 } else { (BYTE_SLAB / size).clamp(1, 4).min(depth.div_ceil(run)) };
    let mut sums = Matrix::from_rows(size, size, |_, _| ())?;
    let mut slab = Matrix::<f32>::from_rows(runs * strips, steps * STRIP, |_, _| ())?;
    let stride = slab.stride();
    let slab: &mut [u32] = bytemuck::cast_slice_mut(slab.padded_mut());
    let ones = u32::MAX / (u32::MAX >> (32 - 32 / D::GROUP));
    for depths in partition::cut(depth, runs * run) {
        pool::checkpoint()?;
        let runs = partition::cut_range(depths.clone(), run);
        let bands = runs.clone().zip(slab.chunks_mut(strips * stride)).flat_map(|(run, words)| {
            partition::cut(lanes + 1, NC)
                .zip(words.chunks_mut(NC / STRIP * stride))
                .map(move |band| (run.clone(), band))
        });
        let cells = (depths.len() * lanes) as f64;
        pool::for_each(Vec::from_iter(bands).into_iter(), cells * BYTE_NANOS, |(run, (band, words))| {
            if band.start < lanes {
                bytes.block(run, band.start..band.end.min(lanes)).pack::<D>(words, stride);
            }
            if band.end > lanes {
                let strip = &mut words[(lanes - band.start) / STRIP * stride..][..steps * STRIP];
                strip.chunks_exact_mut(STRIP).for_each(|step| step[lanes % STRIP] = ones);
            }
            Ok(())
        })?;
        let blocks = Target::lower(sums.view_mut().rows(0..lanes + 1)).grid(BYTE_BLOCK, BYTE_BLOCK);
        pool::for_each(blocks.into_iter(), nanos((depths.len(), lanes)), |(rows, cols, mut out)| {
            for (run, words) in runs.clone().zip(slab.chunks(strips * stride)) {
                let run = Run { words, stride, steps: run.len().div_ceil(D::GROUP) };
                dot.enable(
                    #[inline(always)]
                    || run.macrokernel(dot, rows.clone(), cols.clone(), &mut out),
                );
            }
            Ok(())
        })?;
    }
    Ok(sums)
}

/// The packed strips of one run, which are `stride` words apart.
#[derive(Clone, Copy)]
struct Run<'a> {
    words: &'a [u32],
    stride: usize,
    steps: usize,
}

impl Run<'_> {
    /// Adds the products of these lanes to `out`, as far as they lie in the lower triangle. `cols` are whole tiles.
    #[inline(always)]
    fn macrokernel<D: ByteDot>(self, dot: D, rows: Range<usize>, cols: Range<usize>, out: &mut Target) {
        let (height, width) = (D::TILE.0, D::TILE.1 * D::LANES);
        for row in rows.clone().step_by(height) {
            for col in (cols.start..cols.end.min(row + height)).step_by(width) {
                let (first, count) = (row - rows.start, height.min(rows.end - row));
                for i in first..first + count {
                    let lines = out.row(i)[col - cols.start..][..width].chunks(CACHE_LINE / size_of::<f64>());
                    lines.for_each(|line| touch::<NEAR>(line.as_ptr().addr()));
                }
                let tile = self.microkernel(dot, row, col);
                for i in 0..count {
                    let totals = &mut out.row(first + i)[col - cols.start..][..width];
                    (0..width).for_each(|j| totals[j] += f64::from(tile[i][j]));
                }
            }
        }
    }

    /// The tile of products whose first is that of the lanes `row` and `col`.
    #[inline(always)]
    fn microkernel<D: ByteDot>(self, dot: D, row: usize, col: usize) -> [[i32; TILE_LANES]; MR] {
        let start = |lane: usize, count: usize| {
            self.words[lane / STRIP * self.stride + lane % STRIP..][..(self.steps - 1) * STRIP + count].as_ptr()
        };
        let (left, mut right) = (start(row, D::TILE.0), [self.words.as_ptr(); NR]);
        for v in 0..D::TILE.1 {
            right[v] = start(col + v * D::LANES, D::LANES);
        }
        // SAFETY: words are plain integers.
        let zero: D::Words = unsafe { std::mem::zeroed() };
        let (mut sums, mut tile) = ([[zero; NR]; MR], [[0; TILE_LANES]; MR]);
        for step in 0..self.steps {
            let mut vectors = [zero; NR];
            for v in 0..D::TILE.1 {
                // SAFETY: `start` has checked the words of all steps.
                vectors[v] = unsafe { right[v].add(step * STRIP).cast::<D::Words>().read_unaligned() };
            }
            for i in 0..D::TILE.0 {
                // SAFETY: as above.
                let word = unsafe { *left.add(step * STRIP + i) };
                for v in 0..D::TILE.1 {
                    sums[i][v] = dot.add(sums[i][v], word, vectors[v]);
                }
            }
        }
        for i in 0..D::TILE.0 {
            for v in 0..D::TILE.1 {
                let out = &mut tile[i][v * D::LANES..][..D::LANES];
                // SAFETY: `out` has the size of a vector.
                unsafe { out.as_mut_ptr().cast::<D::Words>().write_unaligned(sums[i][v]) };
            }
        }
        tile
    }
}
