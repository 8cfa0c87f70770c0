//! The GEMM macro-kernel: C ± Aᵀ B for two packed blocks, on one thread, by a loop of micro-kernels over the tiles of C.

use std::mem::MaybeUninit;

use super::block_sizes::{self, MR, MR_EDGE, MR_NARROW, NR, NR_NARROW, SINGLE_DEPTH};
use super::microkernel::{Accumulators, MicroPanel, choose, has_wide_vectors};
pub use super::operand::Operand;
pub use super::target::{Target, Update};
use crate::kernel::simd::prefetch::{NEAR, Prefetch, touch};
use crate::kernel::simd::{Real, Simd, Vector, dispatch, load, store};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

impl<U: Real> Target<'_, U> {
    /// Updates the target with aᵀ b, on this thread, and meanwhile works through `prefetch`.
    ///
    /// Each entry is summed in the order of the depth, so its bits do not depend on how the target was cut.
    pub fn update<T: Real>(&mut self, update: Update, a: Operand<T>, b: Operand<T>, prefetch: &mut Prefetch) {
        assert!(a.depth == b.depth && (a.lanes, b.lanes) == self.shape() && b.has_whole_strips());
        dispatch!(simd => self.macrokernel(simd, update, &a, &b, prefetch));
    }

    /// [`Self::update`], once the shapes are checked.
    #[inline(always)]
    fn macrokernel<S: Simd, T: Real>(
        &mut self,
        simd: S,
        update: Update,
        a: &Operand<T>,
        b: &Operand<T>,
        prefetch: &mut Prefetch,
    ) {
        let (lanes, adjacent) = (Vector::<S, T>::LEN, a.has_whole_strips());
        let (tallest, widest) = if const { has_wide_vectors::<S, T>() } { (MR, NR) } else { (MR_NARROW, NR_NARROW) };
        let room = if self.padded { self.cols.next_multiple_of(U::STRIP) } else { self.cols };
        // Accumulators in a narrower type than the target's are added to it after short runs.
        let longest = if size_of::<T>() == size_of::<U>() { usize::MAX } else { SINGLE_DEPTH };
        let out_lanes = Vector::<S, U>::LEN;
        let narrow = update == Update::Set && a.depth <= longest && self.row_step == room && room < out_lanes;
        let mut sums: Accumulators<S, T> = [[MaybeUninit::uninit(); NR]; MR];
        let band_width = block_sizes::cached_width(a.depth);
        for band in (0..self.cols).step_by(band_width) {
            let mut row = 0;
            while row < self.rows {
                // Here and below, two tiles of medium size are faster than a large one and a very small one.
                let left = self.rows - row;
                let rows = left.min(if left > tallest && left <= 2 * MR_EDGE { MR_EDGE } else { tallest });
                let wanted = self
                    .diagonal
                    .map_or(isize::MAX, |diagonal| diagonal + (row + rows).next_multiple_of(MR_EDGE) as isize);
                let end = self.cols.min(band + band_width).min(wanted.max(0) as usize);
                let (down, mut col) = (MicroPanel::new(a, row, 1), band);
                while col < end {
                    let left = (end - col).div_ceil(lanes);
                    let width = if left == NR + 1 { 2 } else { left.min(widest) };
                    let (tile, across) = (choose::<S, T>(rows, width, adjacent), MicroPanel::new(b, col, lanes));
                    let (out, cols) =
                        (self.start.wrapping_add(row * self.row_step + col), (room - col).min(width * lanes));
                    // In a narrow target without gaps, a whole vector only runs into rows that are set afterwards.
                    let cols =
                        if narrow && (self.rows - (row + rows - 1)) * cols >= out_lanes { out_lanes } else { cols };
                    // For a whole tile the loops over its entries have known lengths, and unroll.
                    let whole = (tallest, widest * lanes);
                    if (rows, cols) == whole {
                        fetch(out, whole, self.row_step);
                    } else {
                        fetch(out, (rows, cols), self.row_step);
                    }
                    let (mut first, mut update) = (0, update);
                    loop {
                        let last = first + longest.min(a.depth - first);
                        // SAFETY: a tile starts at a whole vector, an adjacent one at a multiple of `MR` rows, and each
                        // of its vectors holds a lane of `b`. It sets the sums that are then read, and all that is
                        // written lies among the target's entries.
                        unsafe {
                            tile(simd, &down, &across, first..last, &mut sums, prefetch);
                            let (sums, steps) = (sums.as_ptr().cast(), (NR * lanes, self.row_step));
                            match update {
                                Update::Add if (rows, cols) == whole => {
                                    write::<S, T, U>(simd, Update::Add, sums, out, whole, steps)
                                }
                                _ => write::<S, T, U>(simd, update, sums, out, (rows, cols), steps),
                            }
                        }
                        if last == a.depth {
                            break;
                        }
                        (first, update) = (last, update.continued());
                    }
                    col += width * lanes;
                }
                row += rows;
            }
        }
    }
}

/// Asks for the entries of the output that a tile will update.
#[inline(always)]
fn fetch<U: Real>(out: *mut U, (rows, cols): (usize, usize), step: usize) {
    for i in 0..rows {
        (0..cols.div_ceil(U::STRIP))
            .for_each(|line| touch::<NEAR>(out.wrapping_add(i * step + line * U::STRIP).addr()));
    }
}

/// Updates `rows` by `cols` entries of the output with sums whose rows are `sums_step` apart.
///
/// # Safety
/// Those entries must be ours to write, and the sums readable.
#[inline(always)]
unsafe fn write<S: Simd, T: Real, U: Real>(
    simd: S,
    update: Update,
    sums: *const T,
    out: *mut U,
    (rows, cols): (usize, usize),
    (sums_step, out_step): (usize, usize),
) {
    let lanes = Vector::<S, U>::LEN;
    let sign = U::from_f64(update.sign());
    for first in (0..cols.div_ceil(lanes)).map(|vector| vector * lanes) {
        let (mut sums, mut out) = (sums.wrapping_add(first), out.wrapping_add(first));
        for _ in 0..rows {
            // SAFETY: the caller vouches for the entries, and a whole vector is touched only if it lies among them.
            unsafe {
                if first + lanes <= cols {
                    let sum = load::<S, T, U>(simd, sums);
                    let value = if update == Update::Set { sum } else { sum.mul_add(sign, load::<S, U, U>(simd, out)) };
                    store::<S, U>(value, out);
                } else {
                    for l in (0..lanes - 1).take_while(|l| first + l < cols) {
                        let sum = U::from_f64((*sums.add(l)).to_f64());
                        *out.add(l) = if update == Update::Set { sum } else { sum * sign + *out.add(l) };
                    }
                }
            }
            (sums, out) = (sums.wrapping_add(sums_step), out.wrapping_add(out_step));
        }
    }
}
