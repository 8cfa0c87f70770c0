//! SYRK for a table Z that lies close to the span of a few orthonormal rows V.
//!
//! Each block of rows is split into its scores T = Z Vᵀ and the rest R = Z - T V, and the products of [R T] are summed.
//! The rounding of Rᵀ R is then in proportion to R, and not to Z.

use std::ops::Range;

use super::syrk::{self, Extent};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::gemm::block_sizes::{self, BLOCK_LINES, KC};
use crate::kernel::gemm::driver::runs;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::Real;
use crate::kernel::simd::prefetch::Prefetch;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// The products of R and T.
pub struct Products {
    /// The lower triangle for the columns of R, some padding, and the columns of T.
    all: Matrix,
    cols: usize,
}

impl Products {
    /// Rᵀ R, Tᵀ R and Tᵀ T. Only the lower triangle of the first is set.
    pub fn parts(&self) -> Result<(View<'_>, View<'_>, Matrix)> {
        let (all, rest, scores) =
            (self.all.view(), 0..self.cols, self.cols.next_multiple_of(f64::STRIP)..self.all.rows());
        let mut own = Matrix::of(all.rows(scores.clone()).cols(scores.clone()))?;
        own.mirror();
        Ok((all.rows(rest.clone()).cols(rest.clone()), all.rows(scores).cols(rest), own))
    }
}

/// Splits all of `source` by the rows of `vectors`.
pub fn scatter(source: &Standardized, vectors: &Matrix) -> Result<Products> {
    let ((rows, cols), count) = (source.shape(), vectors.rows());
    let (weights, first_score) = (Panel::of(vectors.view().t())?, cols.next_multiple_of(f64::STRIP));
    let (size, depth) = (first_score + count, block_sizes::broad_depth(size_of::<f64>()));
    let split = |rows: Range<usize>, (lines, scores): &mut (Panel, Matrix)| {
        lines.pack(source, rows.clone(), 0..cols, None)?;
        let (cells, idle) = (Operand::of(lines.view().t()), &mut Prefetch::default());
        let mut out = Target::of(scores.view_padded().rows(0..rows.len()));
        for (run, update) in runs(cols, KC, Update::Set) {
            out.update(update, cells.depths(run.clone()), weights.operand().depths(run), idle);
        }
        let (scores, mut both) = (scores.view().rows(0..rows.len()), lines.view_mut(rows.len()));
        let mut rest = Target::of(both.reborrow().cols(0..cols));
        rest.update(Update::Subtract, Operand::of(scores.t()), Operand::of(vectors.view()), idle);
        both.cols(first_score..size).assign(scores);
        Ok(())
    };
    let block_nanos = (depth * cols) as f64 * (CELL_NANOS + 2.0 * count as f64 * FMA_NANOS);
    let part = |part: Range<usize>| {
        let (mut products, mut panel) = (Matrix::from_rows(size, size, |_, _| ())?, Panel::strips(depth, size)?);
        // Each thread splits a few rows at a time, which stay in its cache.
        let room = |_| Ok((Panel::rows(BLOCK_LINES, size)?, Matrix::zeros(BLOCK_LINES, count)?));
        let mut rooms = (0..pool::share(block_nanos).min(depth / BLOCK_LINES)).map(room).collect::<Result<Vec<_>>>()?;
        let mut ahead = Prefetch::default();
        for block in partition::cut_range(part.clone(), depth) {
            pool::checkpoint()?;
            for round in partition::cut_range(block.clone(), rooms.len() * BLOCK_LINES) {
                let pieces = partition::cut_range(round, BLOCK_LINES);
                pool::for_each(pieces.clone().zip(&mut rooms), block_nanos, |(rows, room)| split(rows, room))?;
                for (rows, (lines, _)) in pieces.zip(&mut rooms) {
                    panel.set_rows(rows.start - block.start, lines.view_mut(rows.len()).view());
                }
            }
            let next = source.block(block.end..part.end.min(block.end + depth), 0..cols);
            syrk::add_products(&mut products, &panel, next, &mut ahead)?;
        }
        Ok(products)
    };
    let (rows_each, nanos) = Extent::Full.parts(rows, cols);
    Ok(Products { all: pool::reduce(partition::cut(rows, rows_each), nanos, part, Matrix::merge)?, cols })
}
