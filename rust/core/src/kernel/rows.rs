//! Copies of whole tables.

use super::blocks::{self, CELL_NANOS};
use super::matrix::ViewMut;
use super::pack::{Panel, Source};
use super::pool;
use super::simd::Real;
use crate::Result;

/// Sets `out` to all of `source`, which is not empty.
pub fn copy_rows<T: Real>(source: &Source<T>, out: ViewMut<T>) -> Result<()> {
    let (rows, cols) = source.shape();
    let (depth, nanos) = (blocks::near_depth(8 * cols).min(rows), 2.0 * rows as f64 * cols as f64 * CELL_NANOS);
    // Long tasks keep two threads from faulting in the same page.
    let size = rows.div_ceil(4 * pool::share(nanos)).next_multiple_of(depth);
    let parts = blocks::cut(rows, size).zip(out.blocks(size));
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
