//! Products of matrices in memory, cut into blocks and shared among threads.

use std::ops::Range;

use super::block_sizes::{KC, NC, TASK_ROWS};
use super::macrokernel::{Operand, Target, Update};
use super::pack::Panel;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Source;
use crate::kernel::data::table::Table;
use crate::kernel::simd::Real;
use crate::kernel::simd::prefetch::Prefetch;
use crate::runtime::cost::{self, FMA_NANOS};
use crate::runtime::{partition, pool};

/// A second factor is read in place by up to this many rows, or if it has no more than `IN_PLACE_CELLS`.
const IN_PLACE_ROWS: usize = 32;
const IN_PLACE_CELLS: usize = 128 * 128;

/// The matrix a b.
pub fn product(a: View, b: View) -> Result<Matrix> {
    let mut out = Matrix::zeros(a.shape().0, b.shape().1)?;
    multiply(Target::of(out.view_padded()), Update::Set, a, b)?;
    Ok(out)
}

/// Updates `out` with a b.
pub fn multiply(out: Target<f64>, update: Update, a: View, b: View) -> Result<()> {
    let (depth, cols) = b.shape();
    let operand = Operand::of(b);
    if operand.has_whole_strips() && (a.shape().0 <= IN_PLACE_ROWS || depth * cols <= IN_PLACE_CELLS) {
        multiply_packed(out, update, Operand::of(a.t()), operand)
    } else if cols <= NC {
        multiply_packed(out, update, Operand::of(a.t()), Panel::of(b)?.operand())
    } else {
        multiply_source(out, update, a, &Source::plain(Table::of(b)))
    }
}

/// Updates `out` with aᵀ b, for factors that need no packing.
pub fn multiply_packed<T: Real>(mut out: Target<f64>, update: Update, a: Operand<T>, b: Operand<T>) -> Result<()> {
    let depth = b.depth();
    let run = |out: &mut Target<f64>, a: Operand<T>, b: Operand<T>| {
        // A whole panel of `f32` is one stage, so that its bits are those of a single update.
        for (range, update) in stages_of(depth, KC * size_of::<f64>() / size_of::<T>(), update) {
            out.update(update, a.depths(range.clone()), b.depths(range), &mut Prefetch::default());
        }
    };
    let (height, nanos) = task_size(&out, depth);
    if nanos < 2.0 * cost::TASK_NANOS {
        run(&mut out, a, b);
        return Ok(());
    }
    pool::for_each(out.grid(height, NC).into_iter(), nanos, |(rows, cols, mut out)| {
        run(&mut out, a.lanes(rows), b.lanes(cols));
        Ok(())
    })
}

/// Updates `out` with a b, packing b a block at a time.
pub fn multiply_source(out: Target<f64>, update: Update, a: View, b: &Source<f64>) -> Result<()> {
    let depth = b.shape().0;
    let (height, nanos) = task_size(&out, depth);
    let nanos = nanos + (depth * b.shape().1) as f64 * cost::CELL_NANOS;
    let workspace = || Ok((Panel::strips(depth.min(KC), NC)?, Prefetch::default()));
    pool::for_each_with(out.grid(height, NC).into_iter(), nanos, workspace, |(panel, ahead), (rows, cols, mut out)| {
        for (range, update) in stages(depth, update) {
            panel.pack(b, range.clone(), cols.clone(), None)?;
            let next = b.block(range.end..depth.min(range.end + KC), cols.clone());
            ahead.aim::<f64>(next, rows.len() * cols.len() * range.len());
            out.update(update, Operand::of(a.rows(rows.clone()).cols(range).t()), panel.operand(), ahead);
        }
        Ok(())
    })
}

/// The runs into which a sum over `depth` is cut, each with what it does to the output. There is at least one.
pub fn stages(depth: usize, update: Update) -> impl Iterator<Item = (Range<usize>, Update)> {
    stages_of(depth, KC, update)
}

/// As [`stages`], in runs of `longest`.
pub(in crate::kernel) fn stages_of(
    depth: usize,
    longest: usize,
    update: Update,
) -> impl Iterator<Item = (Range<usize>, Update)> {
    partition::cut(depth.max(1), longest).map(move |range| {
        let update = if range.start > 0 { update.continued() } else { update };
        (range.start..range.end.min(depth), update)
    })
}

/// The rows of one task, few enough to give every thread several, and the time of them all.
fn task_size(out: &Target<f64>, depth: usize) -> (usize, f64) {
    let (rows, cols) = out.shape();
    let nanos = rows as f64 * cols.max(16) as f64 * depth as f64 * FMA_NANOS;
    let tasks = if pool::share(nanos) > 1 { 4 * pool::threads() } else { 1 };
    let cuts = tasks.div_ceil(cols.div_ceil(NC).max(1));
    (rows.div_ceil(cuts).next_multiple_of(16).clamp(16, TASK_ROWS), nanos)
}
