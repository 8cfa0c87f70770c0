//! Scores of a table Z on some vectors, a block of rows at a time.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::{Affine, Source};
use crate::kernel::gemm::block_sizes::{self, KC};
use crate::kernel::gemm::driver::stages;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::gemm::pack::{Panel, Totals};
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::simd::{Real, dispatch};
use crate::kernel::skinny::dot;
use crate::kernel::skinny::fused::{self, Thin};
use crate::kernel::skinny::lines::Lines;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// One thread's block of rows. It is read and scored in pieces of `width` columns.
pub struct Block<T> {
    /// All pieces if they are kept, and otherwise the one that the tiles need, if any.
    pieces: Vec<Panel<T>>,
    /// The transposed scores, if there are few.
    thin: Option<Thin<T>>,
    totals: Totals<T>,
    ahead: Prefetch,
    depth: usize,
    width: usize,
}

impl<T: Real> Block<T> {
    /// Room for `depth` rows of `cols` columns, to be scored on `count` vectors.
    ///
    /// With `keep`, all pieces can be used again after scoring.
    pub fn new(depth: usize, cols: usize, count: usize, keep: bool) -> Result<Self> {
        let (width, is_thin) = (block_sizes::scored_width(cols, count), fused::beats_tiles(count));
        let pieces =
            (0..if keep { cols.div_ceil(width) } else { usize::from(!is_thin) }).map(|_| Panel::rows(depth, width));
        Ok(Self {
            pieces: pieces.collect::<Result<_>>()?,
            thin: is_thin.then(|| Thin::new(count, depth)).transpose()?,
            totals: Totals::new(if is_thin { 0 } else { width })?,
            ahead: Prefetch::default(),
            depth,
            width,
        })
    }

    /// Sets `scores` to rows of `source` times `weights`, starting at the first of `rest`, and aims at the next block.
    ///
    /// Tells whether the cells' sums were finite, which they are not after NaN or infinity.
    pub fn score(
        &mut self,
        source: &Source<T>,
        rest: Range<usize>,
        weights: &Panel<T>,
        mut scores: ViewMut<T>,
    ) -> Result<bool> {
        let ((rows, count), cols) = (scores.shape(), source.shape().1);
        let (end, last) = (rest.start + rows, self.pieces.len().saturating_sub(1));
        let products = rows * cols * count.max(T::STRIP) * if last > 0 && self.thin.is_none() { 2 } else { 1 };
        self.aim(source, end..rest.end, products);
        let pieces = partition::cut(cols, self.width).enumerate().map(|(index, range)| {
            (
                index.min(last),
                if index == 0 { Update::Set } else { Update::Add },
                weights.operand().depths(range.clone()),
                range,
            )
        });
        if let Some(thin) = &mut self.thin {
            for (index, update, weights, range) in pieces {
                thin.update(update, weights, &source.t(), (range, rest.start..end), self.pieces.get_mut(index));
            }
            scores.assign(thin.sums().t());
            return Ok(level1::is_finite(thin.sums()));
        }
        let (mut target, mut finite) = (Target::of(scores), true);
        for (index, update, weights, range) in pieces {
            let piece = &mut self.pieces[index];
            piece.pack(source, rest.start..end, range.clone(), (!source.transposed).then_some(&mut self.totals))?;
            finite &= self.totals.drain_finite(range.len());
            let cells = Operand::of(piece.view().t());
            for (run, update) in stages(range.len(), update) {
                target.update(update, cells.depths(run.clone()), weights.depths(run), &mut self.ahead);
            }
        }
        Ok(finite)
    }

    /// Aims at the first block of `rest`, if the tiles have `products` to do meanwhile.
    fn aim(&mut self, source: &Source<T>, rest: Range<usize>, products: usize) {
        if !rest.is_empty() && !self.pieces.is_empty() {
            let rows = rest.start..rest.end.min(rest.start + self.depth);
            self.ahead.aim::<T>(source.block(rows, 0..source.shape().1), products);
        }
    }

    /// Visits each kept piece, with its columns among `cols`.
    pub fn for_each_piece(&mut self, cols: usize, mut visit: impl FnMut(Range<usize>, &mut Panel<T>, &mut Prefetch)) {
        for (range, piece) in partition::cut(cols, self.width).zip(&mut self.pieces) {
            visit(range, piece, &mut self.ahead);
        }
    }
}

impl Block<f64> {
    /// As [`Self::score`] on a few long `vectors`, for a block that is kept. It transposes nothing.
    pub fn score_long(
        &mut self,
        source: &Source<f64>,
        rest: Range<usize>,
        vectors: View,
        scores: &mut Matrix,
    ) -> Result<()> {
        let (end, (count, cols)) = (rest.end.min(rest.start + self.depth), vectors.shape());
        self.aim(source, end..rest.end, self.depth * cols * count);
        scores.padded_mut().fill(0.0);
        for (range, piece) in partition::cut(cols, self.width).zip(&mut self.pieces) {
            piece.pack(source, rest.start..end, range.clone(), None)?;
            dot::for_each(Lines::of(piece.view()), vectors.cols(range), false, |i, c, sum| scores[(i, c)] += sum);
        }
        Ok(())
    }
}

/// Rows in a block of `source` that is scored on `count` vectors, and perhaps kept.
pub fn block_depth<T: Real>(source: &Source<T>, count: usize, keep: bool) -> usize {
    let (rows, cols) = source.shape();
    let depth = if keep || !fused::beats_tiles(count) {
        block_sizes::scored_depth(block_sizes::scored_width(cols, count) * size_of::<T>(), count, source.runs_down())
    } else {
        block_sizes::thin_width(count * size_of::<T>())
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
            if index % 16 == 15 || row_nanos > 1e5 {
                pool::checkpoint()?;
            }
            finite &= visit(&mut space, part.start + index * depth..part.end, out)?;
        }
        Ok(finite)
    };
    // Long tasks keep two threads from faulting in the same page of the output.
    let size = partition::part_rows(rows, row_nanos, 1e3);
    pool::reduce(partition::cut(rows, size).zip(out.blocks(size)), rows as f64 * row_nanos, part, |all, finite| {
        *all &= finite;
        Ok(())
    })
}

/// Sets `out` to Z W, and tells whether the cells' sums were finite.
pub fn project<T: Real>(source: &Source<T>, weights: &Panel<T>, out: ViewMut<T>) -> Result<bool> {
    if let Source { table, affine: Some(affine), sqrt_weights: None, transposed: false } = source
        && let Some(row) = table.single_row()
    {
        return Ok(project_row(row, affine, weights, out));
    }
    let (cols, count) = (source.shape().1 as f64, out.shape().1);
    let row_nanos = cols * (CELL_NANOS + count as f64 * FMA_NANOS) + count as f64 * CELL_NANOS;
    let depth = block_depth(source, count, false);
    let workspace = || Block::new(depth, source.shape().1, count, false);
    for_each_block(out, depth, row_nanos, workspace, |block, rest, out| block.score(source, rest, weights, out))
}

/// [`project`] for one row, to the same bits. Allocating and packing a block would take longer than all the rest.
fn project_row<T: Real>(row: &[T], affine: &Affine<T>, weights: &Panel<T>, out: ViewMut<T>) -> bool {
    let (mut piece, mut target, mut finite) = ([T::default(); KC], Target::of(out), true);
    for (range, update) in stages(row.len(), Update::Set) {
        piece[..range.len()].copy_from_slice(&row[range.clone()]);
        finite &=
            dispatch!(simd => affine.map(simd, range.start, &mut piece[..range.len().next_multiple_of(T::STRIP)]));
        let cells = Operand::of(View::new(&piece, range.len(), 1, 1));
        target.update(update, cells, weights.operand().depths(range), &mut Prefetch::default());
    }
    finite
}
