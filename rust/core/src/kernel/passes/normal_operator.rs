//! The covariance Zᵀ Z of a table Z as an operator: passes that score each block of rows, and multiply back.

use std::ops::Range;

use super::project::{Block, block_depth};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::Source;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::skinny::axpy::STRETCH;
use crate::kernel::skinny::fused::{self, Thin};
use crate::kernel::skinny::in_place::Linear;
use crate::kernel::skinny::lines::LONG;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// The most columns of a block that stays in the cache, if memory runs along its rows and if it runs down its columns.
const KEPT_COLUMNS: [usize; 2] = [4000, 400];

/// Whether a block that is read in long stretches fits the cache, so that [`apply`] reads the table only once.
fn reads_once(source: &Source<f64>) -> bool {
    source.shape().1 <= KEPT_COLUMNS[usize::from(source.runs_down())]
}

/// The time that [`apply`] takes for a cell on one core: for the pass, and for each vector.
pub fn cell_nanos(source: &Source<f64>) -> [f64; 2] {
    let passes = match (Linear::suits(source.table), source.runs_down()) {
        (true, false) => 0.9,
        (true, true) => 1.4,
        _ if reads_once(source) => 1.3,
        _ => 2.2,
    };
    [passes * CELL_NANOS, 2.5 * FMA_NANOS]
}

/// [`apply`] for a few vectors, reading each block twice.
fn apply_twice(source: &Source<f64>, vectors: View) -> Result<Matrix> {
    let (rows, (count, cols)) = (source.shape().0, vectors.shape());
    let row_nanos = 2.0 * cols as f64 * (CELL_NANOS + count as f64 * FMA_NANOS);
    let size = partition::part_rows(rows, row_nanos, (2 * count * cols) as f64 * CELL_NANOS);
    let part = |part: Range<usize>| {
        let depth = part.len().div_ceil(part.len().div_ceil(STRETCH)).next_multiple_of(16);
        let (mut total, mut scores) = (Matrix::zeros(count, cols)?, Matrix::zeros(count, depth)?);
        for start in part.clone().step_by(depth) {
            pool::checkpoint()?;
            let block = start..part.end.min(start + depth);
            scores.padded_mut().fill(0.0);
            let mut scores = scores.view_mut().cols(0..block.len());
            add_product(scores.reborrow(), vectors, &source.t(), (0..cols, block.clone()))?;
            for band in partition::cut(cols, STRETCH) {
                add_product(total.view_mut().cols(band.clone()), scores.view(), source, (block.clone(), band))?;
            }
        }
        Ok(total)
    };
    pool::reduce(partition::cut(rows, size), rows as f64 * row_nanos, part, super::syrk::add)
}

/// Adds a few rows of `weights` times a `block` of `source` to `out`.
fn add_product(
    mut out: ViewMut,
    weights: View,
    source: &Source<f64>,
    block: (Range<usize>, Range<usize>),
) -> Result<()> {
    let (count, cols) = out.shape();
    let mut thin = Thin::new(count, cols)?;
    thin.update(Update::Set, Panel::of(weights.t())?.operand(), source, block, None);
    (0..count).for_each(|c| level1::add_multiple(out.row(c), 1.0, thin.row(c)));
    Ok(())
}

/// The rows of `vectors` times Zᵀ Z, which is never formed.
pub fn apply(source: &Source<f64>, vectors: View) -> Result<Matrix> {
    let (count, cols) = vectors.shape();
    if (1..=fused::MAX_VECTORS).contains(&count) {
        if let Some(linear) = Linear::new(source)
            && let Some(images) = linear.apply(vectors)?
        {
            return Ok(images);
        }
        if !reads_once(source) {
            return apply_twice(source, vectors);
        }
    }
    let start = || Matrix::zeros(count, cols);
    fold(source, vectors, start, super::syrk::add, |total, cols, piece, scores, ahead| {
        Target::of(total.view_mut().cols(cols)).update(Update::Add, Operand::of(scores), piece.operand(), ahead);
    })
}

/// The sum of the squares of Z - Z Vᵀ V, where the rows of V are `vectors`.
pub fn residual(source: &Source<f64>, vectors: &Matrix) -> Result<f64> {
    let merge = |total: &mut f64, part| {
        *total += part;
        Ok(())
    };
    fold(
        source,
        vectors.view(),
        || Ok(0.0),
        merge,
        |total, cols, piece, scores, ahead| {
            let mut rest = piece.view_mut(scores.shape().0).cols(0..cols.len());
            Target::of(rest.reborrow()).update(
                Update::Subtract,
                Operand::of(scores.t()),
                Operand::of(vectors.view().cols(cols)),
                ahead,
            );
            *total += (0..rest.shape().0).map(|i| level1::squared_norm(rest.row(i))).sum::<f64>();
        },
    )
}

/// Folds over the pieces of Z, each with its columns and the scores of its rows on `vectors`.
fn fold<R: Send>(
    source: &Source<f64>,
    vectors: View,
    start: impl Fn() -> Result<R> + Sync,
    merge: impl Fn(&mut R, R) -> Result<()> + Sync,
    visit: impl Fn(&mut R, Range<usize>, &mut Panel<f64>, View, &mut Prefetch) + Sync,
) -> Result<R> {
    let (rows, (count, cols)) = (source.shape().0, vectors.shape());
    let is_long = count <= fused::MAX_VECTORS && cols >= LONG && vectors.col_step == 1 && !source.runs_down();
    let (weights, depth) = ((!is_long).then(|| Panel::of(vectors.t())).transpose()?, block_depth(source, count, true));
    let row_nanos = cols as f64 * (CELL_NANOS + 2.0 * count as f64 * FMA_NANOS);
    let size = partition::part_rows(rows, row_nanos, (2 * count * cols) as f64 * CELL_NANOS);
    let part = |part: Range<usize>| {
        let (mut total, mut block) = (start()?, Block::new(depth, cols, count, true)?);
        let mut scores = Matrix::zeros(depth, count)?;
        for first in part.clone().step_by(depth) {
            pool::checkpoint()?;
            let rows = 0..depth.min(part.end - first);
            match &weights {
                Some(weights) => {
                    block.score(source, first..part.end, weights, scores.view_padded().rows(rows.clone()))?;
                }
                None => block.score_long(source, first..part.end, vectors, &mut scores)?,
            }
            block.for_each_piece(cols, |cols, piece, ahead| {
                visit(&mut total, cols, piece, scores.view().rows(rows.clone()), ahead)
            });
        }
        Ok(total)
    };
    pool::reduce(partition::cut(rows, size), rows as f64 * row_nanos, part, merge)
}
