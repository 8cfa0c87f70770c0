//! A Bᵀ, C - W A and W A for matrices of long rows, as orthogonalisation needs them. The threads share the rows' length.
//!
//! A few rows take the skinny kernels, and more take GEMM.

use std::ops::Range;

use super::axpy;
use super::lines::Lines;
use super::operator::Operator;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes::{self, STRETCH};
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// Up to this many rows take the skinny kernels, if they are at least one stretch long.
const FEW: usize = 8;
/// From this length even many rows are taken a stretch at a time, for a whole copy would leave the cache.
const MANY_STRETCHES: usize = 4 * STRETCH;
/// Nanoseconds to merge the small matrix that a part of [`dots`] has summed.
const MERGE_NANOS: f64 = 100.0;

/// Whether the skinny kernels suit a few rows of this shape, and the `others` that they meet.
fn suits(few: (usize, usize), others: View) -> bool {
    few.0 <= FEW && few.1 >= STRETCH && others.col_step == 1
}

fn nanos(few: usize, others: View) -> f64 {
    (others.rows * others.cols) as f64 * (CELL_NANOS + few as f64 * FMA_NANOS)
}

/// The matrix a bᵀ. It is fastest if b has few rows.
pub fn dots(a: View, b: View) -> Result<Matrix> {
    if suits(b.shape(), a) && a.rows > 0 && b.rows > 0 {
        let mut transpose = Matrix::zeros(b.rows, a.rows)?;
        Operator::new(Standardized::plain(Table::of(a)).t()).multiply(transpose.view_mut(), b)?;
        return Matrix::of(transpose.view().t());
    }
    if a.cols < MANY_STRETCHES {
        return product(a, b.t());
    }
    let part = |part: Range<usize>| {
        let mut sums = Matrix::zeros(a.rows, b.rows)?;
        for run in partition::cut_range(part, block_sizes::KC) {
            multiply(Target::of(sums.view_padded()), Update::Add, a.cols(run.clone()), b.cols(run).t())?;
        }
        Ok(sums)
    };
    let nanos = nanos(b.rows, a);
    let size = partition::part_rows(a.cols, nanos / a.cols as f64, MERGE_NANOS);
    pool::reduce(partition::cut(a.cols, size), nanos, part, Matrix::merge)
}

/// Calls `task` with the columns of each stretch of `out`, and with its rows there. All take `nanos` on one core.
pub fn for_each_stretch(out: ViewMut, nanos: f64, task: impl Fn(Range<usize>, &mut [&mut [f64]]) + Sync) -> Result<()> {
    let ViewMut { values, rows, cols, row_step, .. } = out;
    let size = partition::part_rows(cols, nanos / cols as f64, 0.0);
    let mut rests: Vec<_> = values.chunks_mut(row_step).take(rows).map(|row| row[..cols].chunks_mut(size)).collect();
    let parts =
        partition::cut(cols, size).map(|part| (part, rests.iter_mut().flat_map(Iterator::next).collect::<Vec<_>>()));
    pool::for_each(parts, nanos, |(part, mut rows)| {
        for within in partition::cut(part.len(), STRETCH) {
            let mut rows: Vec<_> = rows.iter_mut().map(|row| &mut row[within.clone()]).collect();
            task(part.start + within.start..part.start + within.end, &mut rows);
        }
        Ok(())
    })
}

/// Subtracts `weights` times `rows` from `out`.
pub fn subtract(out: ViewMut, weights: View, rows: View) -> Result<()> {
    if !suits(out.shape(), rows) {
        return multiply(Target::of(out), Update::Subtract, weights, rows);
    }
    let nanos = nanos(weights.rows, rows);
    pool::for_each(Target::of(out).grid(FEW, STRETCH).into_iter(), nanos, |(_, cols, out)| {
        update(out, Update::Subtract, weights, rows.cols(cols))
    })
}

/// Sets `rows` to the square `weights` times them.
pub fn mix(rows: ViewMut, weights: View) -> Result<()> {
    let ((count, len), nanos) = (rows.shape(), nanos(weights.rows, rows.view()));
    let width = if suits((count, len), rows.view()) {
        STRETCH
    } else if len < MANY_STRETCHES {
        MANY_STRETCHES
    } else {
        2 * block_sizes::NC
    };
    pool::for_each(Target::of(rows).grid(count.max(1), width).into_iter(), nanos, |(_, _, mut part)| {
        let before = part.copy()?;
        update(part, Update::Set, weights, before.view())
    })
}

fn update(mut out: Target, update: Update, weights: View, rows: View) -> Result<()> {
    if !axpy::suits(weights.rows, rows.cols) || rows.col_step != 1 {
        return multiply(out, update, weights, rows);
    }
    axpy::update(&mut out, update, weights, Lines::of(rows));
    Ok(())
}
