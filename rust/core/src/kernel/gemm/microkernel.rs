//! The GEMM micro-kernel: a tile Σₖ aₖ bₖᵀ of up to [`MR`] rows by [`NR`] vectors, summed in registers.
//!
//! After any change, check the assembly for AVX-512 and for AVX2: a sum that spills to the stack halves the speed.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::block_sizes::{MR, MR_EDGE, MR_NARROW, NR, NR_NARROW};
use super::operand::Operand;
use crate::kernel::simd::prefetch::{BURST, NEAR, Prefetch, SPACING, touch};
use crate::kernel::simd::{Real, Simd, Vector, load};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

/// The first factor may lie in a far cache, so the largest tile prefetches it this many bytes ahead.
const LOOKAHEAD: usize = 512;

pub(in crate::kernel) type Accumulators<S, T> = [[MaybeUninit<Vector<S, T>>; NR]; MR];
type Microkernel<S, T> =
    unsafe fn(S, &MicroPanel<T, MR>, &MicroPanel<T, NR>, Range<usize>, &mut Accumulators<S, T>, &mut Prefetch);

/// The part of an operand that one tile reads: where it starts, and where each of its lanes is.
pub(in crate::kernel) struct MicroPanel<T, const N: usize> {
    start: *const T,
    depth_step: usize,
    offsets: [usize; N],
}

impl<T: Real, const N: usize> MicroPanel<T, N> {
    /// Every `step`-th lane from `first` on. Those past the edge repeat the last, and their sums are dropped.
    #[inline(always)]
    pub fn new(operand: &Operand<T>, first: usize, step: usize) -> Self {
        let (start, mut offsets) = (operand.offset(first), [0; N]);
        for i in 1..N {
            offsets[i] = if first + i * step < operand.lanes {
                operand.offset(first + i * step) - start
            } else {
                offsets[i - 1]
            };
        }
        Self { start: operand.values.as_ptr().wrapping_add(start), depth_step: operand.depth_step, offsets }
    }
}

/// Whether vectors are whole strips, as with AVX-512. Its 32 registers hold a tile of [`MR`] by [`NR`] vectors.
pub(in crate::kernel) const fn has_wide_vectors<S: Simd, T: Real>() -> bool {
    Vector::<S, T>::LEN == T::STRIP
}

/// The micro-kernel for a tile of `rows` by `width` vectors. The rows are `adjacent` in memory if `a` has whole strips.
#[inline(always)]
pub(in crate::kernel) fn choose<S: Simd, T: Real>(rows: usize, width: usize, adjacent: bool) -> Microkernel<S, T> {
    if const { has_wide_vectors::<S, T>() } {
        let tiles: [[Microkernel<S, T>; NR]; 3] = [
            [tile::<S, T, MR_EDGE, 1, false>, tile::<S, T, MR_EDGE, 2, false>, tile::<S, T, MR_EDGE, 3, false>],
            [tile::<S, T, MR, 1, false>, tile::<S, T, MR, 2, false>, tile::<S, T, MR, 3, false>],
            [tile::<S, T, MR, 1, true>, tile::<S, T, MR, 2, true>, tile::<S, T, MR, 3, true>],
        ];
        tiles[if rows <= MR_EDGE { 0 } else { 1 + usize::from(adjacent) }][width - 1]
    } else {
        let tiles: [[Microkernel<S, T>; NR_NARROW]; 2] = [
            [tile::<S, T, MR_EDGE, 1, false>, tile::<S, T, MR_EDGE, 2, false>],
            [tile::<S, T, MR_NARROW, 1, false>, tile::<S, T, MR_NARROW, 2, false>],
        ];
        tiles[usize::from(rows > MR_EDGE)][width - 1]
    }
}

/// Sets `ROWS` by `WIDTH` vectors of `finished` to the products over `depths`. If `ADJACENT`, `a` has whole strips.
///
/// It is a function of its own so that nothing else competes for its registers.
///
/// # Safety
/// `a` takes every lane from one of its operand on, which if `ADJACENT` is a multiple of `ROWS`. `b` takes the starts of
/// vectors of an operand that has whole strips. Both operands are borrowed, and have the `depths`.
unsafe fn tile<S: Simd, T: Real, const ROWS: usize, const WIDTH: usize, const ADJACENT: bool>(
    simd: S,
    a: &MicroPanel<T, MR>,
    b: &MicroPanel<T, NR>,
    depths: Range<usize>,
    finished: &mut Accumulators<S, T>,
    prefetch: &mut Prefetch,
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            let (mut across, mut down) = ([0; WIDTH], [0; ROWS]);
            across[1..].copy_from_slice(&b.offsets[1..WIDTH]);
            for i in 1..ROWS {
                // Adjacent rows past the edge read the strip's padding.
                down[i] = if ADJACENT { i } else { a.offsets[i] };
            }
            let mut left = a.start.wrapping_add(depths.start * a.depth_step);
            let mut right = b.start.wrapping_add(depths.start * b.depth_step);
            let (left_step, right_step) = (a.depth_step, b.depth_step);
            let mut sums = [[Vector::<S, T>::splat(simd, T::default()); WIDTH]; ROWS];
            let (mut cursor, mut steps) = (prefetch.cursor, depths.len());
            // The compiler unrolls the inner loop if it knows its length. The smaller tiles would then spill sums to the
            // stack, so the length is hidden from it there.
            let pace = if const { has_wide_vectors::<S, T>() } { BURST } else { 2 * BURST };
            let longest = if ADJACENT || WIDTH == NR { pace } else { std::hint::black_box(pace) };
            while steps > 0 {
                cursor.fetch(prefetch, pace * ROWS * WIDTH / SPACING);
                let burst = steps.min(longest);
                for _ in 0..burst {
                    if ADJACENT && WIDTH == NR {
                        touch::<NEAR>(left.addr() + LOOKAHEAD);
                    }
                    // SAFETY: every entry of an operand lies within its values, and so do whole strips of `b`, and of
                    // `a` if `ADJACENT`.
                    unsafe { step(simd, &mut sums, left, &down, right, &across) };
                    (left, right) = (left.wrapping_add(left_step), right.wrapping_add(right_step));
                }
                steps -= burst;
            }
            prefetch.cursor = cursor;
            for i in 0..ROWS {
                for v in 0..WIDTH {
                    finished[i][v].write(sums[i][v]);
                }
            }
        },
    );
}

/// Adds one outer product to the sums.
///
/// # Safety
/// A value must be readable at each of `down` from `left`, and a vector at each of `across` from `right`.
#[inline(always)]
pub(in crate::kernel) unsafe fn step<S: Simd, T: Real, const ROWS: usize, const WIDTH: usize>(
    simd: S,
    sums: &mut [[Vector<S, T>; WIDTH]; ROWS],
    left: *const T,
    down: &[usize; ROWS],
    right: *const T,
    across: &[usize; WIDTH],
) {
    let mut vectors = sums[0];
    for v in 0..WIDTH {
        // SAFETY: the caller vouches for it.
        vectors[v] = unsafe { load::<S, T, T>(simd, right.add(across[v])) };
    }
    for i in 0..ROWS {
        // SAFETY: the caller vouches for it.
        let value = Vector::<S, T>::splat(simd, unsafe { *left.add(down[i]) });
        for v in 0..WIDTH {
            sums[i][v] = vectors[v].mul_add(value, sums[i][v]);
        }
    }
}
