//! Weighted sums of the rows of a wide table, a band of columns at a time.

use std::ops::Range;

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, Source};
use crate::kernel::gemm::block_sizes::{self, KC, NC};
use crate::kernel::gemm::driver::stages_of;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::Real;
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::skinny::axpy;
use crate::kernel::skinny::in_place::Linear;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// `weights` times `source`, whose columns are mapped as `affine` says for each band.
pub fn rows(
    weights: View,
    source: Source<f64>,
    affine: impl Fn(Range<usize>) -> Result<Affine<f64>> + Sync,
) -> Result<Matrix> {
    // SAFETY: the bands cover the target, and each is set by its first update.
    unsafe { Target::fill(weights.rows, source.shape().1, |out| set(out, weights, source, affine)) }
}

fn set(
    out: Target<f64>,
    weights: View,
    source: Source<f64>,
    affine: impl Fn(Range<usize>) -> Result<Affine<f64>> + Sync,
) -> Result<()> {
    let ((rows, cols), count) = (source.shape(), out.shape().0);
    let is_few = axpy::suits(count, cols) && Linear::suits(source.table);
    let width = if is_few { axpy::STRETCH } else { NC };
    let packed = Panel::of(weights.t())?;
    let depth = rows.div_ceil(rows.div_ceil(block_sizes::long_depth())).next_multiple_of(f64::STRIP).min(rows);
    let column_nanos = (rows + count) as f64 * CELL_NANOS + (rows * count) as f64 * FMA_NANOS;
    // Long tasks keep two threads from faulting in the same page of the output.
    let size = partition::part_rows(cols, column_nanos, 0.0).next_multiple_of(width);
    let parts = out.grid(count.max(1), size).into_iter();
    pool::for_each_with(
        parts,
        cols as f64 * column_nanos,
        || Ok(None),
        |workspace, (_, part, out)| {
            let table = source.table.cols(part.clone());
            for (_, band, mut out) in out.grid(count, width) {
                if rows > KC {
                    pool::checkpoint()?;
                }
                let affine = affine(part.start + band.start..part.start + band.end)?;
                let source = Source { table: table.cols(band.clone()), affine: Some(&affine), ..source };
                if is_few
                    && let Some(linear) = Linear::new(&source)
                    && linear.combine(weights, &mut out)?
                {
                    continue;
                }
                let (panel, ahead) = match workspace {
                    Some(workspace) => workspace,
                    None => workspace.insert((Panel::strips(depth, width.min(cols))?, Prefetch::default())),
                };
                for (run, update) in stages_of(rows, depth, Update::Set) {
                    panel.pack(&source, run.clone(), 0..band.len(), None)?;
                    let next = match run.end < rows {
                        true => source.table.rows(run.end..rows.min(run.end + depth)),
                        false => table.rows(0..depth).cols(band.end..part.len().min(band.end + width)),
                    };
                    ahead.aim::<f64>(next, count * band.len() * run.len());
                    out.update(update, packed.operand().depths(run), panel.operand(), ahead);
                }
            }
            Ok(())
        },
    )
}
