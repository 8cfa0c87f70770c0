//! The one multiplication kernel: a tile of sums held in registers.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::operand::Operand;
use super::prefetch::{BURST, NEAR, Prefetch, SPACING, touch};
use super::simd::{Real, Simd, Vector, load};
use super::simd::{SimdBase as _, SimdFloat as _};

/// The rows of the largest tile, and the vectors across it.
pub(super) const TALLEST: usize = 8;
pub(super) const WIDEST: usize = 3;
/// The rows of a tile at the edge.
pub(super) const SHORT: usize = 4;
/// Bytes ahead in the first factor, which may lie in a far cache, that the largest adjacent tile fetches.
const LOOKAHEAD: usize = 512;

pub(super) type Sums<S, T> = [[MaybeUninit<Vector<S, T>>; WIDEST]; TALLEST];
/// An operand, and the first of its lanes that a tile takes.
type Side<'a, T> = (&'a Operand<'a, T>, usize);
type Tile<S, T> = unsafe fn(S, Side<T>, Side<T>, Range<usize>, &mut Sums<S, T>, &mut Prefetch);

/// Whether vectors are whole strips, of which there are 32 registers: room for 8 by 3 sums. Otherwise it is 6 by 2.
pub(super) const fn is_roomy<S: Simd, T: Real>() -> bool {
    Vector::<S, T>::LEN == T::STRIP
}

#[inline(always)]
pub(super) fn choose<S: Simd, T: Real>(rows: usize, width: usize, adjacent: bool) -> Tile<S, T> {
    if const { is_roomy::<S, T>() } {
        let tiles: [[Tile<S, T>; WIDEST]; 3] = [
            [tile::<S, T, SHORT, 1, false>, tile::<S, T, SHORT, 2, false>, tile::<S, T, SHORT, 3, false>],
            [tile::<S, T, TALLEST, 1, false>, tile::<S, T, TALLEST, 2, false>, tile::<S, T, TALLEST, 3, false>],
            [tile::<S, T, TALLEST, 1, true>, tile::<S, T, TALLEST, 2, true>, tile::<S, T, TALLEST, 3, true>],
        ];
        tiles[if rows <= SHORT { 0 } else { 1 + usize::from(adjacent) }][width - 1]
    } else {
        let tiles: [[Tile<S, T>; 2]; 2] = [
            [tile::<S, T, SHORT, 1, false>, tile::<S, T, SHORT, 2, false>],
            [tile::<S, T, 6, 1, false>, tile::<S, T, 6, 2, false>],
        ];
        tiles[usize::from(rows > SHORT)][width - 1]
    }
}

/// Sets `ROWS` by `WIDTH` vectors of `finished` to the products over `depths`. If `ADJACENT`, `a` has whole strips.
///
/// It is a function of its own so that nothing else competes for its registers.
///
/// # Safety
/// `row` is a lane of `a`, and if `ADJACENT` a multiple of `ROWS`; `col` is a multiple of the vector length, and each of the `WIDTH`
/// vectors from there holds a lane of `b`, which has whole strips. Both have the `depths`.
unsafe fn tile<S: Simd, T: Real, const ROWS: usize, const WIDTH: usize, const ADJACENT: bool>(
    simd: S,
    (a, row): Side<T>,
    (b, col): Side<T>,
    depths: Range<usize>,
    finished: &mut Sums<S, T>,
    prefetch: &mut Prefetch,
) {
    simd.vectorize(
        #[inline(always)]
        || {
            let (mut across, mut down) = ([0; WIDTH], [0; ROWS]);
            for v in 0..WIDTH {
                across[v] = b.offset(col + v * Vector::<S, T>::LEN) - b.offset(col);
            }
            for i in 0..ROWS {
                // Rows past the edge repeat the last, or read the strip's padding. Their sums are dropped.
                down[i] = if ADJACENT { i } else { a.offset((row + i).min(a.lanes - 1)) - a.offset(row) };
            }
            let mut left = a.values.as_ptr().wrapping_add(depths.start * a.depth_step + a.offset(row));
            let mut right = b.values.as_ptr().wrapping_add(depths.start * b.depth_step + b.offset(col));
            let mut sums = [[Vector::<S, T>::splat(simd, T::default()); WIDTH]; ROWS];
            let (mut cursor, mut steps) = (prefetch.cursor, depths.len());
            // Of a known length the inner loop is unrolled. Each tile has the form in which none of its sums spills to
            // the stack, which halves its speed: check the assembly after any change.
            let pace = if const { is_roomy::<S, T>() } { BURST } else { 2 * BURST };
            let longest = if ADJACENT || WIDTH == WIDEST { pace } else { std::hint::black_box(pace) };
            while steps > 0 {
                cursor.fetch(prefetch, pace * ROWS * WIDTH / SPACING);
                let burst = steps.min(longest);
                for _ in 0..burst {
                    if ADJACENT && WIDTH == WIDEST {
                        touch::<NEAR>(left.addr() + LOOKAHEAD);
                    }
                    // SAFETY: every entry of an operand lies within its values, and so do whole strips of `b`, and of
                    // `a` if `ADJACENT`.
                    unsafe { step(simd, &mut sums, left, &down, right, &across) };
                    (left, right) = (left.wrapping_add(a.depth_step), right.wrapping_add(b.depth_step));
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
pub(super) unsafe fn step<S: Simd, T: Real, const ROWS: usize, const WIDTH: usize>(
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
