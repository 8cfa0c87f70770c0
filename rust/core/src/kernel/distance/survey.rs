//! The extremes of a matrix that should be symmetric, and how far it is from that, in one reading.

use std::ops::Range;

use crate::kernel::data::matrix::View;
use crate::kernel::simd::prefetch::{FAR, touch};
use crate::kernel::simd::{MAX_LANES, Simd, dispatch, transpose};
use crate::kernel::simd::{Select as _, SimdBase as _, SimdMask as _};
use crate::runtime::partition;

/// The side of the blocks that are compared with their mirror images. Two pairs of them fit the second cache.
pub const SIDE: usize = 128;

/// The extremes of some entries, and of 0. NaN takes no part in them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Survey {
    pub least: f64,
    pub greatest: f64,
    /// The largest difference across the diagonal. It is infinite if only one of the two is NaN.
    pub asymmetry: f64,
    pub has_nan: bool,
}

/// A [`Survey`] in each lane.
struct Running<S: Simd> {
    least: S::f64s,
    greatest: S::f64s,
    asymmetry: S::f64s,
    has_nan: S::mask64s,
}

impl<S: Simd> Running<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let zero = S::f64s::splat(simd, 0.0);
        Self { least: zero, greatest: zero, asymmetry: zero, has_nan: S::mask64s::splat(simd, false) }
    }

    /// Adds the entries `x`, whose mirror images are `y`.
    #[inline(always)]
    fn add(&mut self, simd: S, x: S::f64s, y: S::f64s) {
        let is_number = x.simd_eq(x);
        let gap = (is_number ^ y.simd_eq(y)).select(S::f64s::splat(simd, f64::INFINITY), (x - y).abs());
        self.least = x.simd_lt(self.least).select(x, self.least);
        self.greatest = x.simd_gt(self.greatest).select(x, self.greatest);
        self.asymmetry = gap.simd_gt(self.asymmetry).select(gap, self.asymmetry);
        self.has_nan |= !is_number;
    }

    #[inline(always)]
    fn add_one(&mut self, simd: S, x: f64, y: f64) {
        self.add(simd, S::f64s::splat(simd, x), S::f64s::splat(simd, y));
    }

    /// Adds the entries of a block that lie right of the diagonal. Meanwhile it fetches the block to its right and the
    /// mirror image of that, both along their rows.
    #[inline(always)]
    fn add_block(&mut self, simd: S, matrix: View, rows: Range<usize>, cols: Range<usize>) {
        let (lanes, zero) = (S::f64s::LEN, S::f64s::splat(simd, 0.0));
        let address = |i: usize, j: usize| matrix.values.as_ptr().wrapping_add(i * matrix.row_step + j).addr();
        for band in partition::cut_range(rows.clone(), lanes) {
            let first = cols.start.max(band.end);
            let end = first + (cols.end - first) / lanes * lanes;
            for j in (first..end).step_by(lanes) {
                let mut mirrored = [zero; MAX_LANES];
                for l in 0..lanes {
                    touch::<FAR>(address(band.start + l, j + SIDE));
                    touch::<FAR>(address(cols.end + band.start - rows.start + l, rows.start + j - cols.start));
                    mirrored[l] = S::f64s::from_slice(simd, &matrix.row(j + l)[band.start..][..lanes]);
                }
                transpose(&mut mirrored);
                for l in 0..lanes {
                    self.add(simd, S::f64s::from_slice(simd, &matrix.row(band.start + l)[j..][..lanes]), mirrored[l]);
                }
            }
            for i in band {
                for j in (cols.start.max(i + 1)..first).chain(end..cols.end) {
                    self.add_one(simd, matrix.at(i, j), matrix.at(j, i));
                }
            }
        }
    }

    #[inline(always)]
    fn finish(self) -> Survey {
        let (least, greatest) = (self.least.reduce_min(), self.greatest.reduce_max());
        Survey { least, greatest, asymmetry: self.asymmetry.reduce_max(), has_nan: self.has_nan.any_true() }
    }
}

impl Survey {
    /// Of the entries right of the diagonal in [`SIDE`] rows, or the last rows, of a square row-major `matrix`.
    pub fn of_rows(matrix: View, rows: Range<usize>) -> Self {
        dispatch!(simd => {
            let mut running = Running::new(simd);
            for cols in partition::cut_range(rows.start..matrix.cols, SIDE) {
                running.add_block(simd, matrix, rows.clone(), cols);
            }
            running.finish()
        })
    }

    /// Of `entries` that are their own mirror images.
    pub fn of(entries: &[f64]) -> Self {
        dispatch!(simd => Self::of_with(simd, entries))
    }

    #[inline(always)]
    fn of_with<S: Simd>(simd: S, entries: &[f64]) -> Self {
        let (mut running, mut chunks) = (Running::new(simd), entries.chunks_exact(S::f64s::LEN));
        for chunk in &mut chunks {
            running.add(simd, S::f64s::from_slice(simd, chunk), S::f64s::from_slice(simd, chunk));
        }
        for &x in chunks.remainder() {
            running.add_one(simd, x, x);
        }
        running.finish()
    }

    pub fn merge(&mut self, other: Self) {
        (self.least, self.greatest) = (self.least.min(other.least), self.greatest.max(other.greatest));
        (self.asymmetry, self.has_nan) = (self.asymmetry.max(other.asymmetry), self.has_nan | other.has_nan);
    }
}
