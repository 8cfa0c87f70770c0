//! W Z for a wide table Z, a band of columns at a time, like GEMM. It turns eigenvectors of Z Zᵀ into components.

use std::ops::Range;

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::gemm::block_sizes::{self, KC, MAX_VECTORS, NC, STRETCH};
use crate::kernel::gemm::driver::Workspace;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::Real;
use crate::kernel::skinny::operator::Operator;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// `weights` times `source`, whose columns are mapped as `affine` says for each band.
pub fn rows(
    weights: View,
    source: Standardized,
    affine: impl Fn(Range<usize>) -> Result<Affine> + Sync,
) -> Result<Matrix> {
    let ((rows, cols), count) = (source.shape(), weights.rows);
    let is_skinny = (1..=MAX_VECTORS).contains(&count) && Operator::suits(source.table);
    let (operator, packed) = (Operator::new(source), (!is_skinny).then(|| Panel::of(weights.t())).transpose()?);
    let width = if is_skinny { STRETCH } else { NC };
    let depth = rows.div_ceil(rows.div_ceil(block_sizes::long_depth())).next_multiple_of(f64::STRIP).min(rows);
    let column_nanos = (rows + count) as f64 * CELL_NANOS + (rows * count) as f64 * FMA_NANOS;
    // Long tasks keep two threads from faulting in the same page of the output.
    let size = partition::part_rows(cols, column_nanos, 0.0).next_multiple_of(width);
    let workspace = || packed.as_ref().map(|packed| Ok((Workspace::new(depth, width.min(cols))?, packed))).transpose();
    let set = |out: Target| {
        let parts = out.grid(count.max(1), size).into_iter();
        pool::for_each_with(parts, cols as f64 * column_nanos, workspace, |gemm, (_, part, out)| {
            for (band, (_, _, mut out)) in partition::cut_range(part.clone(), width).zip(out.grid(count, width)) {
                if rows > KC {
                    pool::checkpoint()?;
                }
                let (table, affine) = (source.table.cols(band.clone()), affine(band.clone())?);
                let Some((workspace, weights)) = gemm else {
                    operator.of_columns(table, Some(&affine)).multiply_block(
                        &mut out,
                        weights,
                        (0..rows, 0..band.len()),
                    )?;
                    continue;
                };
                let next = source.table.rows(0..depth).cols(band.end..part.end.min(band.end + width));
                let band = Standardized { table, affine: Some(&affine), ..source };
                workspace.multiply(&mut out, Update::Set, weights.operand(), &band, next)?;
            }
            Ok(())
        })
    };
    // SAFETY: the bands cover the target, and each is set by its first update.
    unsafe { Target::fill(count, cols, set) }
}
