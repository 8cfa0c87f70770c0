//! A row-major copy of a standardised table, like LACPY, shared among the threads.

use crate::Result;
use crate::kernel::data::matrix::ViewMut;
use crate::kernel::data::standardized::Standardized;
use crate::kernel::gemm::block_sizes;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::Real;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{partition, pool};

/// Sets `out` to all of `source`, which is not empty.
pub fn copy_rows<T: Real>(source: &Standardized<T>, out: ViewMut<T>) -> Result<()> {
    let (rows, cols) = source.shape();
    let (depth, nanos) =
        (block_sizes::near_depth(size_of::<f64>() * cols).min(rows), 2.0 * rows as f64 * cols as f64 * CELL_NANOS);
    // Long tasks keep two threads from faulting in the same page.
    let size = rows.div_ceil(partition::TASKS_PER_THREAD * pool::share(nanos)).next_multiple_of(depth);
    let parts = partition::cut(rows, size).zip(out.blocks(size));
    pool::for_each_with(
        parts,
        nanos,
        || Panel::rows(depth, cols),
        |panel, (part, out)| {
            for (first, mut out) in part.step_by(depth).zip(out.blocks(depth)) {
                panel.pack(source, first..first + out.shape().0, 0..cols, None)?;
                out.assign(panel.view());
            }
            Ok(())
        },
    )
}
