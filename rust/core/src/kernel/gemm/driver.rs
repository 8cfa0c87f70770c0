//! C = A B, C + A B or C - A B for matrices in memory, like GEMM: the outer loops, and their sharing among threads.

use std::ops::Range;

use super::block_sizes::{KC, NC, TASK_ROWS};
use super::macrokernel::{Operand, Target, Update};
use super::pack::Panel;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::simd::Real;
use crate::kernel::simd::prefetch::Prefetch;
use crate::runtime::cost::{self, FMA_NANOS};
use crate::runtime::partition::{self, GRAIN, TASKS_PER_THREAD};
use crate::runtime::pool;

/// Packing the second factor does not repay if the first has at most this many rows, or if it has at most this many
/// cells.
const IN_PLACE_ROWS: usize = 32;
const IN_PLACE_CELLS: usize = 128 * 128;

/// The matrix a b.
pub fn product(a: View, b: View) -> Result<Matrix> {
    let mut out = Matrix::zeros(a.shape().0, b.shape().1)?;
    multiply(Target::of(out.view_padded()), Update::Set, a, b)?;
    Ok(out)
}

/// Updates `out` with a b.
pub fn multiply(out: Target, update: Update, a: View, b: View) -> Result<()> {
    let (depth, cols) = b.shape();
    let operand = Operand::of(b);
    if operand.has_whole_strips() && (a.shape().0 <= IN_PLACE_ROWS || depth * cols <= IN_PLACE_CELLS) {
        multiply_packed(out, update, Operand::of(a.t()), operand)
    } else if cols <= NC {
        multiply_packed(out, update, Operand::of(a.t()), Panel::of(b)?.operand())
    } else {
        multiply_wide(out, update, a, b)
    }
}

/// Updates `out` with aᵀ b, for factors that need no packing.
pub fn multiply_packed<T: Real>(mut out: Target, update: Update, a: Operand<T>, b: Operand<T>) -> Result<()> {
    let depth = b.depth();
    let run = |out: &mut Target, a: Operand<T>, b: Operand<T>| {
        // A whole panel of `f32` is one run, so that its bits are those of a single update.
        for (range, update) in runs(depth, KC * size_of::<f64>() / size_of::<T>(), update) {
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
fn multiply_wide(out: Target, update: Update, a: View, b: View) -> Result<()> {
    let (height, nanos) = task_size(&out, b.rows);
    let nanos = nanos + (b.rows * b.cols) as f64 * cost::CELL_NANOS;
    let workspace = || Workspace::new(b.rows.min(KC), NC);
    pool::for_each_with(out.grid(height, NC).into_iter(), nanos, workspace, |workspace, (rows, cols, mut out)| {
        let b = Standardized::plain(Table::of(b.cols(cols)));
        workspace.multiply(&mut out, update, Operand::of(a.rows(rows).t()), &b, b.table.rows(0..0))
    })
}

/// One thread's room for products whose second factor is packed a run of rows at a time.
pub struct Workspace {
    panel: Panel,
    prefetch: Prefetch,
    depth: usize,
}

impl Workspace {
    /// Room for runs of `depth` rows and up to `cols` columns.
    pub fn new(depth: usize, cols: usize) -> Result<Self> {
        Ok(Self { panel: Panel::strips(depth, cols)?, prefetch: Prefetch::default(), depth: depth.max(1) })
    }

    /// Updates `out` with aᵀ b. Each run prefetches the next, and the last prefetches `then`.
    pub fn multiply(
        &mut self,
        out: &mut Target,
        update: Update,
        a: Operand,
        b: &Standardized,
        then: Table,
    ) -> Result<()> {
        let cols = 0..b.shape().1;
        for (run, update) in runs(a.depth, self.depth, update) {
            self.panel.pack(b, run.clone(), cols.clone(), None)?;
            let next = run.end..a.depth.min(run.end + self.depth);
            let next = if next.is_empty() { then } else { b.block(next, cols.clone()) };
            self.prefetch.aim::<f64>(next, a.lanes * cols.len() * run.len());
            out.update(update, a.depths(run), self.panel.operand(), &mut self.prefetch);
        }
        Ok(())
    }
}

/// Cuts a sum over `depth` into at least one run of up to `longest`, each with what it does to the output.
pub fn runs(depth: usize, longest: usize, update: Update) -> impl Iterator<Item = (Range<usize>, Update)> {
    partition::cut(depth.max(1), longest).map(move |range| {
        let update = if range.start > 0 { update.continued() } else { update };
        (range.start..range.end.min(depth), update)
    })
}

/// The rows of one task, few enough to give every thread several, and the time of the whole product.
fn task_size(out: &Target, depth: usize) -> (usize, f64) {
    let (rows, cols) = out.shape();
    let nanos = rows as f64 * cols.max(GRAIN) as f64 * depth as f64 * FMA_NANOS;
    let tasks = if pool::share(nanos) > 1 { TASKS_PER_THREAD * pool::available() } else { 1 };
    let cuts = tasks.div_ceil(cols.div_ceil(NC).max(1));
    (rows.div_ceil(cuts).next_multiple_of(GRAIN).clamp(GRAIN, TASK_ROWS), nanos)
}
