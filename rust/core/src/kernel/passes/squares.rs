//! The sums of the columns of Z, and of their squares. The cells go from memory to the sums without being stored.

use std::ops::Range;

use super::syrk::CrossProducts;
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Order;
use crate::kernel::gemm::block_sizes::KC;
use crate::kernel::gemm::pack::ColumnSums;
use crate::kernel::gemm::pack_loop::{PackLoop, Sink, Square};
use crate::kernel::simd::{Simd, Vector};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::{memory, partition, pool};

/// [`super::syrk::scatter`] of the diagonal, for a source that is not transposed.
pub fn scatter(source: &Standardized, rows: Range<usize>) -> Result<CrossProducts> {
    let cols = source.shape().1;
    let (mut products, mut columns) = (Matrix::zeros(1, cols)?, memory::zeros(cols)?);
    let mut totals = ColumnSums::new(cols)?;
    for (index, block) in partition::cut_range(rows, KC).enumerate() {
        if (index + 1).is_multiple_of(partition::POLLED_BLOCKS) {
            pool::checkpoint()?;
        }
        let sink = Squares { sums: products.padded_mut(), shape: (block.len(), cols) };
        PackLoop::new(source, block, 0..cols, Some(totals.parts())).feed(sink);
        totals.drain(&mut columns);
    }
    products.padded_mut()[cols..].fill(0.0);
    Ok(CrossProducts { products, columns, varies: totals.varies() })
}

struct Squares<'a> {
    /// Whole strips.
    sums: &'a mut [f64],
    shape: (usize, usize),
}

impl Sink<f64> for Squares<'_> {
    fn shape(&self) -> (usize, usize) {
        self.shape
    }

    fn order(&self) -> Order {
        Order::Rows
    }

    #[inline(always)]
    unsafe fn take<S: Simd>(&mut self, simd: S, square: Square<S, f64>, _: Order, _: usize, col: usize) {
        let (lanes, mut sum) = (Vector::<S, f64>::LEN, square[0] * square[0]);
        for l in 1..lanes {
            sum = square[l].mul_add(square[l], sum);
        }
        let sums = &mut self.sums[col..][..lanes];
        (Vector::<S, f64>::from_slice(simd, sums) + sum).store_slice(sums);
    }
}
