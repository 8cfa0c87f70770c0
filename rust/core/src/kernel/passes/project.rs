//! The scores Z W of a table on some vectors, like GEMM, a block of rows at a time.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{View, ViewMut};
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::gemm::block_sizes::{self, KC};
use crate::kernel::gemm::driver::runs;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::gemm::pack::{ColumnSums, Panel};
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::simd::{Real, dispatch};
use crate::kernel::skinny::fused::{self, FusedProduct};
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// If a row takes longer than this, every block is a chance to stop.
const SLOW_ROW_NANOS: f64 = 1e5;

/// One thread's block of rows. It is read and scored in pieces of `width` columns.
pub struct RowBlock<T> {
    /// All pieces if they are kept, and otherwise the one that GEMM needs, if any.
    pieces: Vec<Panel<T>>,
    /// The transposed scores, if there are few.
    fused: Option<FusedProduct<T>>,
    totals: ColumnSums<T>,
    ahead: Prefetch,
    depth: usize,
    width: usize,
}

impl<T: Real> RowBlock<T> {
    /// Room for `depth` rows of `cols` columns, to be scored on `count` vectors.
    ///
    /// With `keep`, all pieces can be used again after scoring.
    pub fn new(depth: usize, cols: usize, count: usize, keep: bool) -> Result<Self> {
        let (width, is_fused) = (block_sizes::scored_width(cols, count), fused::beats_gemm(count));
        let pieces =
            (0..if keep { cols.div_ceil(width) } else { usize::from(!is_fused) }).map(|_| Panel::rows(depth, width));
        Ok(Self {
            pieces: pieces.collect::<Result<_>>()?,
            fused: is_fused.then(|| FusedProduct::new(count, depth)).transpose()?,
            totals: ColumnSums::new(if is_fused { 0 } else { width })?,
            ahead: Prefetch::default(),
            depth,
            width,
        })
    }

    /// Sets `scores` to rows of `source` times `weights`, starting at the first of `rest`, and prefetches the next block.
    ///
    /// Tells whether the cells' sums were finite, which they are not after NaN or infinity.
    pub fn score(
        &mut self,
        source: &Standardized<T>,
        rest: Range<usize>,
        weights: &Panel<T>,
        mut scores: ViewMut<T>,
    ) -> Result<bool> {
        let ((rows, count), cols) = (scores.shape(), source.shape().1);
        let (end, last) = (rest.start + rows, self.pieces.len().saturating_sub(1));
        // Pieces that are kept get multiplied again, which gives the prefetch twice the time.
        let products = rows * cols * count.max(T::STRIP) * if last > 0 && self.fused.is_none() { 2 } else { 1 };
        if end < rest.end && !self.pieces.is_empty() {
            self.ahead.aim::<T>(source.block(end..rest.end.min(end + self.depth), 0..cols), products);
        }
        let pieces = runs(cols, self.width, Update::Set).enumerate();
        let pieces = pieces.map(|(i, (run, update))| (i.min(last), update, weights.operand().depths(run.clone()), run));
        if let Some(fused) = &mut self.fused {
            for (index, update, weights, range) in pieces {
                fused.update(update, weights, &source.t(), (range, rest.start..end), self.pieces.get_mut(index));
            }
            scores.assign(fused.sums().t());
            return Ok(level1::is_finite(fused.sums()));
        }
        let (mut target, mut finite) = (Target::of(scores), true);
        for (index, update, weights, range) in pieces {
            let piece = &mut self.pieces[index];
            piece.pack(source, rest.start..end, range.clone(), (!source.transposed).then_some(&mut self.totals))?;
            finite &= self.totals.drain_finite(range.len());
            let cells = Operand::of(piece.view().t());
            for (run, update) in runs(range.len(), KC, update) {
                target.update(update, cells.depths(run.clone()), weights.depths(run), &mut self.ahead);
            }
        }
        Ok(finite)
    }

    /// Visits each kept piece, with its columns among `cols`.
    pub fn for_each_piece(&mut self, cols: usize, mut visit: impl FnMut(Range<usize>, &mut Panel<T>, &mut Prefetch)) {
        for (range, piece) in partition::cut(cols, self.width).zip(&mut self.pieces) {
            visit(range, piece, &mut self.ahead);
        }
    }
}

/// Rows in a block of `source` that is scored on `count` vectors, and perhaps kept.
pub fn block_depth<T: Real>(source: &Standardized<T>, count: usize, keep: bool) -> usize {
    let (rows, cols) = source.shape();
    let depth = if keep || !fused::beats_gemm(count) {
        block_sizes::scored_depth(block_sizes::scored_width(cols, count) * size_of::<T>(), count, source.runs_down())
    } else {
        block_sizes::fused_width(count * size_of::<T>())
    };
    depth.min(rows.max(1))
}

/// Calls `visit` for each block of `out`, with a workspace, and the rows from the block's first to its task's last.
///
/// `visit` tells whether the block was finite, and so does the result for all of them.
pub fn for_each_block<T: Real, W>(
    out: ViewMut<T>,
    depth: usize,
    row_nanos: f64,
    workspace: impl Fn() -> Result<W> + Sync,
    visit: impl Fn(&mut W, Range<usize>, ViewMut<T>) -> Result<bool> + Sync,
) -> Result<bool> {
    let rows = out.shape().0;
    if rows == 0 {
        return Ok(true);
    }
    let part = |(part, out): (Range<usize>, ViewMut<T>)| {
        let (mut space, mut finite) = (workspace()?, true);
        for (index, out) in out.blocks(depth).enumerate() {
            if (index + 1).is_multiple_of(partition::POLLED_BLOCKS) || row_nanos > SLOW_ROW_NANOS {
                pool::checkpoint()?;
            }
            finite &= visit(&mut space, part.start + index * depth..part.end, out)?;
        }
        Ok(finite)
    };
    // Long tasks keep two threads from faulting in the same page of the output.
    let size = partition::part_rows(rows, row_nanos, partition::PART_NANOS);
    pool::reduce(partition::cut(rows, size).zip(out.blocks(size)), rows as f64 * row_nanos, part, |all, finite| {
        *all &= finite;
        Ok(())
    })
}

/// Sets `out` to Z W, and tells whether the cells' sums were finite.
pub fn project<T: Real>(source: &Standardized<T>, weights: &Panel<T>, out: ViewMut<T>) -> Result<bool> {
    if let Standardized { table, affine: Some(affine), sqrt_weights: None, transposed: false } = source
        && let Some(row) = table.single_row()
    {
        return Ok(project_row(row, affine, weights, out));
    }
    let (cols, count) = (source.shape().1 as f64, out.shape().1);
    let row_nanos = cols * (CELL_NANOS + count as f64 * FMA_NANOS) + count as f64 * CELL_NANOS;
    let depth = block_depth(source, count, false);
    let workspace = || RowBlock::new(depth, source.shape().1, count, false);
    for_each_block(out, depth, row_nanos, workspace, |block, rest, out| block.score(source, rest, weights, out))
}

/// [`project`] for one row, to the same bits. Allocating and packing a block would take longer than all the rest.
fn project_row<T: Real>(row: &[T], affine: &Affine<T>, weights: &Panel<T>, out: ViewMut<T>) -> bool {
    let (mut piece, mut target, mut finite) = ([T::default(); KC], Target::of(out), true);
    for (range, update) in runs(row.len(), KC, Update::Set) {
        piece[..range.len()].copy_from_slice(&row[range.clone()]);
        finite &=
            dispatch!(simd => affine.map(simd, range.start, &mut piece[..range.len().next_multiple_of(T::STRIP)]));
        let cells = Operand::of(View::new(&piece, range.len(), 1, 1));
        target.update(update, cells, weights.operand().depths(range), &mut Prefetch::default());
    }
    finite
}
