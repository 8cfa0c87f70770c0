//! SYRK for a few columns: Zᵀ Z and the column sums, with a row of Z in each lane.
//!
//! The micro-kernel would pad so few columns to a whole tile, and compute both triangles.

use std::ops::Range;

use super::syrk::CrossProducts;
use crate::Result;
use crate::kernel::batched::lane_products::{self, TILE};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::Standardized;
use crate::kernel::gemm::block_sizes;
use crate::kernel::gemm::macrokernel::Operand;
use crate::kernel::gemm::pack::{ColumnSums, Panel};
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::kernel::simd::lanes::triangle;
use crate::kernel::simd::{Real, Simd, dispatch};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::{memory, pool};

/// The rows that repay allocating the sums.
const SETUP_ROWS: usize = 200;
/// So many of these small blocks are summed between two chances to stop.
const POLLED_BLOCKS: usize = 64;

/// Whether this is faster than the micro-kernel. The rows must also repay summing the lanes of every product.
pub fn suits(rows: usize, cols: usize) -> bool {
    cols <= block_sizes::SMALL_SYRK_COLUMNS && rows >= SETUP_ROWS + cols * cols
}

/// [`super::syrk::scatter`] of the whole triangle, for a source that is not transposed.
pub fn scatter(source: &Standardized, rows: Range<usize>) -> Result<CrossProducts> {
    let cols = source.shape().1;
    let depth = block_sizes::near_depth(cols * size_of::<f64>()).min(rows.len().max(1));
    // A last tile reads a few columns too many, which a spare strip provides.
    let mut panel = Panel::strips(cols, depth + f64::STRIP)?;
    // A strip for each product, for each column's sum, and for its bits.
    let mut lanes = Matrix::zeros(triangle(cols) + 2 * cols, f64::STRIP)?;
    // Once cells are weighed, their sums need the weights again, and a tiny cell may have become 0.
    let mut totals = source.sqrt_weights.map(|_| ColumnSums::new(cols)).transpose()?;
    let mut columns = memory::zeros(cols)?;
    for (index, start) in rows.clone().step_by(depth).enumerate() {
        if (index + 1).is_multiple_of(POLLED_BLOCKS) {
            pool::checkpoint()?;
        }
        panel.pack(&source.t(), 0..cols, start..rows.end.min(start + depth), totals.as_mut())?;
        totals.iter_mut().for_each(|totals| totals.drain(&mut columns));
        dispatch!(simd => add_block(simd, panel.operand(), lanes.padded_mut(), totals.is_none()));
    }
    let (mut products, strips) = (Matrix::zeros(cols, cols)?, lanes.padded().as_chunks::<{ f64::STRIP }>().0);
    for i in 0..cols {
        let row = products.row_mut(i)[..=i].iter_mut();
        row.zip(&strips[triangle(i)..]).for_each(|(product, strip)| *product = level1::sum_of_lanes(strip));
        columns[i] += level1::sum_of_lanes(&strips[triangle(cols) + i]);
    }
    let varies = |j: usize| strips[triangle(cols) + cols + j].iter().any(|&bits| bits != 0.0);
    let varies = totals.map_or_else(|| (0..cols).map(varies).collect(), |totals| totals.varies());
    Ok(CrossProducts { products, columns, varies })
}

/// Adds the products of the rows whose transpose is `block` to `lanes`, and `with_totals` also their sums and bits.
#[inline(always)]
fn add_block<S: Simd>(simd: S, block: Operand, lanes: &mut [f64], with_totals: bool) {
    let (width, cols) = (S::f64s::LEN, block.depth);
    let (ways, stride) = (f64::STRIP / width, block.offset(f64::STRIP) / width);
    // SAFETY: vectors are plain floats.
    let (([], cells, _), ([], lanes, _)) =
        (unsafe { (block.values.align_to::<S::f64s>(), lanes.align_to_mut::<S::f64s>()) })
    else {
        unreachable!("matrices start on cache lines")
    };
    for way in 0..ways {
        let (cells, rows) = (&cells[way..], block.lanes.saturating_sub(way * width).div_ceil(f64::STRIP));
        let add = |at: usize, sum| lanes[at * ways + way] += sum;
        lane_products::multiply::<S, true>(simd, cells, (rows, cols), stride, add, &mut PrefetchQueue::default());
        for j in (0..cols).step_by(TILE).filter(|_| with_totals) {
            let zero = S::f64s::splat(simd, 0.0);
            let (mut sums, mut bits) = ([zero; TILE], [zero.to_bits(); TILE]);
            for row in 0..rows {
                let x = &cells[row * stride + j * ways..][..(TILE - 1) * ways + 1];
                for a in 0..TILE {
                    (sums[a], bits[a]) = (sums[a] + x[a * ways], bits[a] | x[a * ways].to_bits());
                }
            }
            for a in (0..TILE).filter(|a| j + a < cols) {
                let [sum, seen] = [0, cols].map(|part| (triangle(cols) + part + j + a) * ways + way);
                lanes[sum] += sums[a];
                lanes[seen] = S::f64s::from_bits(lanes[seen].to_bits() | bits[a]);
            }
        }
    }
}
