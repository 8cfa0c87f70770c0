//! Single passes over a table Z: each block is packed once, and the next is fetched while it is multiplied.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::blocks::{self, CELL_NANOS, DEPTH, FMA_NANOS};
use super::matrix::{Matrix, View, ViewMut};
use super::pack::{Panel, Source, Totals};
use super::prefetch::Prefetch;
use super::product::{multiply_packed, stages};
use super::simd::Real;
use super::table::{Kind, Table};
use super::tile::{Operand, Target, Update};
use super::{pool, vector};
use crate::Result;

/// Which products of columns a pass sums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Nothing,
    /// Each column with itself, as a matrix of one row.
    Diagonal,
    /// The lower triangle of Zᵀ Z.
    Full,
}

impl Extent {
    /// Rows of the matrix that holds these products for `cols` columns.
    pub fn rows(self, cols: usize) -> usize {
        [0, 1, cols][self as usize]
    }

    /// How `rows` by `cols` cells are cut into parts with sums of their own: the rows of each, and the time of all.
    pub fn parts(self, rows: usize, cols: usize) -> (usize, f64) {
        let (cells, products) = (cols.next_multiple_of(8) as f64, (self.rows(cols) * cols) as f64);
        let row_nanos = cells * CELL_NANOS + products / 2.0 * FMA_NANOS;
        let shared = self == Self::Full && cols > blocks::PRIVATE_SCATTER;
        let size = if shared { rows } else { blocks::part_rows(rows, row_nanos, 1e3 + 60.0 * cells + products) };
        (size.max(1), rows as f64 * row_nanos)
    }
}

/// What a pass has summed. NaN or infinity in a column shows in its sum.
pub struct Sums {
    pub products: Matrix,
    /// Of each column, weighted. Empty for a transposed source.
    pub columns: Vec<f64>,
    /// Whether any cell of the column was not 0.
    pub varies: Vec<bool>,
}

/// Sums these rows of `source`, and their products. Runs of `T` are totalled in `f64`.
pub fn scatter<T: Real>(source: &Source<T>, rows: Range<usize>, extent: Extent) -> Result<Sums> {
    let (cols, full) = (source.shape().1, extent == Extent::Full);
    let row_bytes = cols.next_multiple_of(T::STRIP) * size_of::<T>();
    let depth = match extent {
        Extent::Full if cols > blocks::BAND => DEPTH,
        Extent::Full => blocks::panel_depth(row_bytes),
        _ => blocks::near_depth(row_bytes),
    };
    let depth = depth.min(if T::KIND == Kind::F32 { blocks::SINGLE_DEPTH } else { DEPTH }).min(rows.len().max(1));
    let mut panel = if full { Panel::strips(depth, cols)? } else { Panel::rows(depth, cols)? };
    let mut products = Matrix::zeros(extent.rows(cols), cols)?;
    let totalled = if source.transposed { 0 } else { cols };
    let (mut columns, mut totals, mut ahead) = (vec![0.0; totalled], Totals::new(totalled)?, Prefetch::default());
    let work = cols * (cols + T::STRIP) / 2;
    let alone = pool::share((depth * work) as f64 * FMA_NANOS / 4.0) == 1;
    for (index, start) in rows.clone().step_by(depth).enumerate() {
        if index % 16 == 15 || cols > blocks::PRIVATE_SCATTER {
            pool::checkpoint()?;
        }
        let end = rows.end.min(start + depth);
        panel.pack(source, start..end, 0..cols, (totalled > 0).then_some(&mut totals))?;
        totals.drain(&mut columns);
        if full {
            let (mut target, block) = (Target::lower(products.view_padded()), panel.operand());
            if alone {
                ahead.aim::<T>(source.block(end..rows.end.min(end + depth), 0..cols), depth * work);
                target.update(Update::Add, block, block, &mut ahead);
            } else {
                multiply_packed(target, Update::Add, block, block)?;
            }
        } else if extent == Extent::Diagonal {
            vector::add_squares(products.row_mut(0), panel.view());
        }
    }
    Ok(Sums { products, columns, varies: totals.varies() })
}

/// The lower triangle of Zᵀ Z.
pub fn gram<T: Real>(source: &Source<T>) -> Result<Matrix> {
    let (rows, cols) = source.shape();
    let (size, nanos) = Extent::Full.parts(rows, cols);
    let part = |rows| Ok(scatter(source, rows, Extent::Full)?.products);
    pool::reduce(blocks::cut(rows, size), nanos, part, add)
}

fn add(total: &mut Matrix, part: Matrix) -> Result<()> {
    vector::add_multiple(total.padded_mut(), 1.0, part.padded());
    Ok(())
}

/// Sets `out` to Z W, and tells whether the cells' sums were finite, which they are not after NaN or infinity.
pub fn project<T: Real>(source: &Source<T>, weights: &Panel<T>, out: ViewMut<T>) -> Result<bool> {
    let ((rows, cols), kept) = (source.shape(), out.shape().1);
    let width = cols.min(DEPTH);
    let depth = blocks::panel_depth(width * size_of::<T>()).min(rows.max(1));
    let row_nanos = cols as f64 * (CELL_NANOS + kept as f64 * FMA_NANOS) + kept as f64 * CELL_NANOS;
    // Long tasks keep two threads from faulting in the same page of the output.
    let size = blocks::part_rows(rows, row_nanos, 0.0);
    let finite = AtomicBool::new(true);
    let workspace = || Ok((Panel::rows(depth, width)?, Totals::new(width)?, Prefetch::default()));
    let parts = blocks::cut(rows, size).zip(out.blocks(size));
    pool::for_each_with(parts, rows as f64 * row_nanos, workspace, |(panel, totals, ahead), (part, out)| {
        for (index, (start, out)) in part.clone().step_by(depth).zip(out.blocks(depth)).enumerate() {
            if index % 8 == 7 {
                pool::checkpoint()?;
            }
            let (end, mut target) = (part.end.min(start + depth), Target::of(out));
            for (range, update) in stages(cols, Update::Set) {
                panel.pack(source, start..end, range.clone(), Some(totals))?;
                if !totals.drain_finite(range.len()) {
                    finite.store(false, Ordering::Relaxed);
                }
                let next = match range.end < cols {
                    true => source.block(start..end, range.end..cols.min(range.end + width)),
                    false => source.block(end..part.end.min(end + depth), 0..width),
                };
                ahead.aim::<T>(next, depth * range.len() * kept.max(T::STRIP));
                target.update(update, Operand::of(panel.view().t()), weights.operand().depths(range), ahead);
            }
        }
        Ok(())
    })?;
    Ok(finite.into_inner())
}

/// The rows of `vectors` times Zᵀ Z, which is never formed.
pub fn apply(source: &Source<f64>, vectors: View) -> Result<Matrix> {
    let (count, cols) = vectors.shape();
    let part = || Matrix::zeros(count, cols);
    scored(source, vectors, part, add, |total, block, scores, ahead| {
        Target::of(total.view_padded()).update(Update::Add, Operand::of(scores), block.operand(), ahead);
    })
}

/// The sum of the squares of Z - Z Vᵀ V, where the rows of V are `vectors`.
pub fn residual(source: &Source<f64>, vectors: &Matrix) -> Result<f64> {
    let part = || Ok(0.0);
    let merge = |total: &mut f64, part| {
        *total += part;
        Ok(())
    };
    scored(source, vectors.view(), part, merge, |total, block, scores, ahead| {
        let mut rest = block.view_mut(scores.shape().0);
        Target::of(rest.reborrow()).update(
            Update::Subtract,
            Operand::of(scores.t()),
            Operand::of(vectors.view()),
            ahead,
        );
        *total += (0..rest.shape().0).map(|i| vector::squared_norm(rest.row(i))).sum::<f64>();
    })
}

/// Folds over blocks of Z and their scores on `vectors`, while the block is still in the cache.
fn scored<R: Send>(
    source: &Source<f64>,
    vectors: View,
    start: impl Fn() -> Result<R> + Sync,
    merge: impl Fn(&mut R, R) -> Result<()> + Sync,
    visit: impl Fn(&mut R, &mut Panel<f64>, View, &mut Prefetch) + Sync,
) -> Result<R> {
    let (rows, (count, cols)) = (source.shape().0, vectors.shape());
    let weights = Panel::of(vectors.t())?;
    let depth = blocks::resident_depth(cols * size_of::<f64>(), count).min(rows.next_multiple_of(8));
    let row_nanos = cols as f64 * (CELL_NANOS + 2.0 * count as f64 * FMA_NANOS);
    let size = blocks::part_rows(rows, row_nanos, ((count + depth / 4) * cols) as f64 * CELL_NANOS);
    let part = |part: Range<usize>| {
        let (mut total, mut ahead) = (start()?, Prefetch::default());
        let (mut panel, mut scores) = (Panel::rows(depth, cols)?, Matrix::zeros(depth, count)?);
        for first in part.clone().step_by(depth) {
            pool::checkpoint()?;
            let end = part.end.min(first + depth);
            panel.pack(source, first..end, 0..cols, None)?;
            ahead.aim::<f64>(source.block(end..part.end.min(end + depth), 0..cols), 2 * depth * cols * count.max(8));
            score(&panel, &weights, scores.view_padded().rows(0..end - first), &mut ahead);
            visit(&mut total, &mut panel, scores.view().rows(0..end - first), &mut ahead);
        }
        Ok(total)
    };
    pool::reduce(blocks::cut(rows, size), rows as f64 * row_nanos, part, merge)
}

/// Sets `scores` to a block in rows times `weights`.
pub fn score(block: &Panel<f64>, weights: &Panel<f64>, scores: ViewMut, ahead: &mut Prefetch) {
    let mut target = Target::of(scores);
    for (range, update) in stages(block.view().shape().1, Update::Set) {
        target.update(
            update,
            Operand::of(block.view().cols(range.clone()).t()),
            weights.operand().depths(range),
            ahead,
        );
    }
}

/// [`Table::check_finite`] for all rows, at the speed of memory where they are finite.
pub fn check_finite(table: Table) -> Result<()> {
    let ((rows, cols), source) = (table.shape(), Source::<f64>::plain(table));
    let ((size, nanos), finite) = (Extent::Nothing.parts(rows, cols), AtomicBool::new(true));
    pool::for_each(blocks::cut(rows, size), nanos, |rows| {
        let sums = scatter(&source, rows, Extent::Nothing)?.columns;
        finite.fetch_and(sums.iter().all(|sum| sum.is_finite()), Ordering::Relaxed);
        Ok(())
    })?;
    if finite.into_inner() { Ok(()) } else { table.check_finite(|_| true) }
}
