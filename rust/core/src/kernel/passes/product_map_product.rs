//! f(V Zᵀ) Z in one pass over a table Z, where the rows of V are some vectors and f changes their scores.
//!
//! Each block of rows is scored, mapped and multiplied back while it is in the cache, so the scores of all rows are never
//! stored. This is two GEMMs with an epilogue between them. With the identity for f it is [`super::normal_operator`].

use std::ops::Range;

use super::project::{RowBlock, block_depth};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::gemm::block_sizes::{BLOCK_LINES, KEPT_COLUMNS, LONG_LINE, MAX_VECTORS, STRETCH};
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::skinny::operator::Operator;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// The scores of a block of rows, as the kernel that made them has laid them out.
pub enum Scores<'a> {
    RowPerVector(ViewMut<'a>),
    ColumnPerVector(ViewMut<'a>),
}

/// f(V Zᵀ) Z, and what `map` has noted for each part of the rows, in their order.
///
/// `map` gets the notes of its part, some rows of Z, and their scores, which it changes in place. It must leave NaN as it
/// is. The parts do not depend on the number of threads.
pub fn run<N: Default + Send>(
    source: &Standardized,
    vectors: View,
    map: impl Fn(&mut N, Range<usize>, Scores) + Sync,
) -> Result<(Matrix, Vec<N>)> {
    let (count, cols) = vectors.shape();
    if (1..=MAX_VECTORS).contains(&count) {
        let operator = Operator::new(*source);
        if operator.is_in_place() || !is_kept(source) {
            return skinny(operator, vectors, &map);
        }
    }
    let start = || Ok((Matrix::zeros(count, cols)?, vec![N::default()]));
    fold_scored_blocks(source, vectors, start, merge, |(total, notes), rows, block, mut scores| {
        map(&mut notes[0], rows, Scores::ColumnPerVector(scores.reborrow()));
        block.for_each_piece(cols, |cols, piece, ahead| {
            let mut total = Target::of(total.view_mut().cols(cols));
            total.update(Update::Add, Operand::of(scores.view()), piece.operand(), ahead);
        });
    })
}

/// Whether a packed block of rows fits the cache, so that the cells are converted only once.
pub(super) fn is_kept(source: &Standardized) -> bool {
    source.shape().1 <= KEPT_COLUMNS[usize::from(source.runs_down())]
}

fn merge<N>(total: &mut (Matrix, Vec<N>), part: (Matrix, Vec<N>)) -> Result<()> {
    total.1.extend(part.1);
    total.0.merge(part.0)
}

/// The rows in each part of a pass with `count` vectors, and the time of them all.
fn parts((rows, cols): (usize, usize), count: usize) -> (usize, f64) {
    let row_nanos = cols as f64 * (CELL_NANOS + 2.0 * count as f64 * FMA_NANOS);
    (partition::part_rows(rows, row_nanos, (2 * count * cols) as f64 * CELL_NANOS), rows as f64 * row_nanos)
}

/// [`run`] for a few vectors. The scales and offsets of the columns are applied once, outside the loop over the blocks.
fn skinny<N: Default + Send>(
    z: Operator,
    vectors: View,
    map: &(impl Fn(&mut N, Range<usize>, Scores) + Sync),
) -> Result<(Matrix, Vec<N>)> {
    let ((rows, cols), count, mut scaled) = (z.shape(), vectors.rows, Matrix::of(vectors)?);
    let offsets = Vec::from_iter((0..count).map(|c| z.cols.before(0, scaled.row_mut(c))));
    let (transpose, depth) = (z.t(), if z.has_rows_in_place() { BLOCK_LINES } else { STRETCH });
    let part = |part: Range<usize>| {
        // The last column sums the products with the offsets of the rows.
        let (mut total, mut scores) = (Matrix::zeros(count, cols + 1)?, Matrix::zeros(count, depth)?);
        let mut notes = N::default();
        for rows in partition::cut_evenly(part, depth) {
            pool::checkpoint()?;
            let mut scores = scores.view_mut().cols(0..rows.len());
            let block = (0..cols, rows.clone());
            transpose.update_core(&mut Target::of(scores.reborrow()), Update::Set, scaled.view(), block)?;
            (0..count).for_each(|c| z.rows.after(rows.start, scores.row(c), offsets[c]));
            map(&mut notes, rows.clone(), Scores::RowPerVector(scores.reborrow()));
            (0..count).for_each(|c| total[(c, cols)] += z.rows.before(rows.start, scores.row(c)));
            let mut out = Target::of(total.view_mut().cols(0..cols));
            z.update_core(&mut out, Update::Add, scores.view(), (rows, 0..cols))?;
        }
        Ok((total, vec![notes]))
    };
    let (size, nanos) = parts((rows, cols), count);
    let (total, notes) = pool::reduce(partition::cut_evenly(0..rows, size.max(LONG_LINE)), nanos, part, merge)?;
    let mut images = scaled;
    for c in 0..count {
        images.row_mut(c).copy_from_slice(&total.row(c)[..cols]);
        z.cols.after(0, images.row_mut(c), total[(c, cols)]);
    }
    if z.reads_ignored_rows() && !level1::is_finite(images.view()) {
        return skinny(z.fused(), vectors, map);
    }
    Ok((images, notes))
}

/// Folds over packed blocks of Z. `visit` gets the total of its part, the rows, their block, and their scores on
/// `vectors`.
pub(super) fn fold_scored_blocks<R: Send>(
    source: &Standardized,
    vectors: View,
    start: impl Fn() -> Result<R> + Sync,
    merge: impl Fn(&mut R, R) -> Result<()> + Sync,
    visit: impl Fn(&mut R, Range<usize>, &mut RowBlock<f64>, ViewMut) + Sync,
) -> Result<R> {
    let (rows, (count, cols)) = (source.shape().0, vectors.shape());
    let (weights, depth) = (Panel::of(vectors.t())?, block_depth(source, count, true));
    let part = |part: Range<usize>| {
        let (mut total, mut block) = (start()?, RowBlock::new(depth, cols, count, true)?);
        let mut scores = Matrix::zeros(depth, count)?;
        for rows in partition::cut_range(part.clone(), depth) {
            pool::checkpoint()?;
            block.score(source, rows.start..part.end, &weights, scores.view_padded().rows(0..rows.len()))?;
            visit(&mut total, rows.clone(), &mut block, scores.view_mut().rows(0..rows.len()));
        }
        Ok(total)
    };
    let (size, nanos) = parts((rows, cols), count);
    pool::reduce(partition::cut(rows, size), nanos, part, merge)
}
