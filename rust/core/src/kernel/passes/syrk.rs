//! The lower triangle of Zᵀ Z, like SYRK, together with the sums of the columns, in one pass over Z.
//!
//! Each block of rows is packed once and serves as both factors, and the next is fetched while it is multiplied.
//! [`scatter`] is where a kernel for a special shape or cell type is chosen.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{small_syrk, squares};
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes;
use crate::kernel::gemm::driver::multiply_packed;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::gemm::pack::{ColumnSums, Panel};
use crate::kernel::simd::Real;
use crate::kernel::simd::prefetch::Prefetch;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{memory, partition, pool};

/// Nanoseconds for each column that a part takes to find its centre, and to merge its moments.
const PART_COLUMN_NANOS: f64 = 60.0;
/// The same for each of its sums, if they stay in the cache and if they do not.
const PART_ENTRY_NANOS: [f64; 2] = [1.0, 2.5];

/// Which products of columns a pass sums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Each column with itself, as a matrix of one row.
    Diagonal,
    /// The lower triangle of Zᵀ Z.
    Full,
}

impl Extent {
    /// Rows of the matrix that holds these products for `cols` columns.
    pub fn rows(self, cols: usize) -> usize {
        [1, cols][self as usize]
    }

    /// The time of a pass over `rows` by `cols` cells, on one core.
    pub fn nanos(self, rows: usize, cols: usize) -> f64 {
        rows as f64
            * (cols.next_multiple_of(f64::STRIP) as f64 * CELL_NANOS
                + (self.rows(cols) * cols) as f64 / 2.0 * FMA_NANOS)
    }

    /// How those cells are cut into parts with sums of their own: the rows of each, and the time that the parts share.
    pub fn parts(self, rows: usize, cols: usize) -> (usize, f64) {
        self.parts_of_at_least(0, rows, cols)
    }

    /// As [`Self::parts`], with no fewer than `least` rows in each.
    pub fn parts_of_at_least(self, least: usize, rows: usize, cols: usize) -> (usize, f64) {
        let columns = cols.next_multiple_of(f64::STRIP) as f64 * PART_COLUMN_NANOS;
        let entry_nanos = PART_ENTRY_NANOS[usize::from(cols > block_sizes::NC)];
        let part_nanos = partition::PART_NANOS + columns + (self.rows(cols) * cols) as f64 * entry_nanos;
        let size = partition::part_rows(rows, self.nanos(1, cols), part_nanos).max(least);
        if self != Self::Full || cols <= block_sizes::PRIVATE_SCATTER {
            return (size, self.nanos(rows, cols));
        }
        let most = if cols <= block_sizes::FEW_SCATTERS.0 { block_sizes::FEW_SCATTERS.1 } else { 1 };
        let size = size.max(rows.div_ceil(most).next_multiple_of(partition::GRAIN));
        (size, pool::if_even(rows.div_ceil(size), self.nanos(rows, cols)))
    }
}

/// What a pass has summed. NaN or infinity in a column shows in its sum.
pub struct CrossProducts {
    pub products: Matrix,
    /// The weighted sum of each column. Empty for a transposed source.
    pub columns: Vec<f64>,
    /// Whether any cell of the column was not 0.
    pub varies: Vec<bool>,
}

/// Sums these rows of `source`, and the products that `extent` names. Runs of `T` are totalled in `f64`.
pub fn scatter<T: Real>(source: &Standardized<T>, rows: Range<usize>, extent: Extent) -> Result<CrossProducts> {
    let cols = source.shape().1;
    if extent == Extent::Diagonal {
        return squares::scatter(&source.in_f64().expect("variances alone are summed in `f64`"), rows);
    }
    if small_syrk::suits(rows.len(), cols)
        && !source.transposed
        && let Some(source) = source.in_f64()
    {
        return small_syrk::scatter(&source, rows);
    }
    let depth = match cols > block_sizes::NC {
        true => block_sizes::broad_depth(size_of::<T>()),
        false => block_sizes::panel_depth(cols.next_multiple_of(T::STRIP) * size_of::<T>()),
    };
    let depth = depth.min(rows.len().max(1));
    let (mut panel, mut products) = (Panel::strips(depth, cols)?, Matrix::from_rows(cols, cols, |_, _| ())?);
    let totalled = if source.transposed { 0 } else { cols };
    let (mut columns, mut totals, mut ahead) =
        (memory::zeros(totalled)?, ColumnSums::new(totalled)?, Prefetch::default());
    for (index, start) in rows.clone().step_by(depth).enumerate() {
        if (index + 1).is_multiple_of(partition::POLLED_BLOCKS) || cols > block_sizes::PRIVATE_SCATTER {
            pool::checkpoint()?;
        }
        let end = rows.end.min(start + depth);
        panel.pack(source, start..end, 0..cols, (totalled > 0).then_some(&mut totals))?;
        totals.drain(&mut columns);
        add_products(&mut products, &panel, source.block(end..rows.end.min(end + depth), 0..cols), &mut ahead)?;
    }
    Ok(CrossProducts { products, columns, varies: totals.varies() })
}

/// Adds the products of the columns of `panel` to a lower triangle, and meanwhile fetches the `next` block.
#[inline]
pub(super) fn add_products<T: Real>(
    sums: &mut Matrix,
    panel: &Panel<T>,
    next: Table,
    ahead: &mut Prefetch,
) -> Result<()> {
    let (cols, block) = (sums.cols(), panel.operand());
    let (mut target, work) = (Target::lower(sums.view_padded()), block.depth() * cols * (cols + T::STRIP) / 2);
    // The threads meet after every block, so they share its product only if that has several tasks for each.
    if pool::share(work as f64 * FMA_NANOS / partition::TASKS_PER_THREAD as f64) > 1 {
        return multiply_packed(target, Update::Add, block, block);
    }
    ahead.aim::<T>(next, work);
    target.update(Update::Add, block, block, ahead);
    Ok(())
}

/// The lower triangle of Zᵀ Z.
pub fn gram<T: Real>(source: &Standardized<T>) -> Result<Matrix> {
    let (rows, cols) = source.shape();
    let (size, nanos) = Extent::Full.parts(rows, cols);
    let part = |rows| Ok(scatter(source, rows, Extent::Full)?.products);
    pool::reduce(partition::cut(rows, size), nanos, part, Matrix::merge)
}

/// [`Table::check_finite`] for all rows, at the speed of memory where they are finite.
pub fn check_finite(table: Table) -> Result<()> {
    let ((rows, cols), source) = (table.shape(), Standardized::<f64>::plain(table));
    let ((size, nanos), finite) = (Extent::Diagonal.parts(rows, cols), AtomicBool::new(true));
    pool::for_each(partition::cut(rows, size), nanos, |rows| {
        let sums = scatter(&source, rows, Extent::Diagonal)?.columns;
        finite.fetch_and(sums.iter().all(|sum| sum.is_finite()), Ordering::Relaxed);
        Ok(())
    })?;
    if finite.into_inner() { Ok(()) } else { table.check_finite(|_| true) }
}
