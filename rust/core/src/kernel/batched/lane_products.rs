//! Batched SYRK and GEMM: Xᵀ X and X Vᵀ for a block X that has a problem in each lane. Its rows lie `stride` vectors
//! apart.

use crate::kernel::simd::ahead::PrefetchQueue;
use crate::kernel::simd::lanes::{Lanes, Pack, triangle, vectorized};
use crate::kernel::simd::{Real, Simd};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

/// The largest side of a tile. A block must have room for a multiple of this many rows, and this many vectors more.
pub const TILE: usize = 4;
/// The cache lines that arrive in the time of one tile.
const FETCHED: usize = 10;

/// Sets `scores` to X Vᵀ, for a block X of this shape. V is vector `way` of each pack in the square `vectors`.
#[inline(always)]
pub fn project<S: Simd>(
    vectors: &[Pack<S>],
    way: usize,
    cells: &[S::f64s],
    scores: &mut [S::f64s],
    (rows, cols): (usize, usize),
    stride: usize,
) {
    for first in (0..rows).step_by(TILE) {
        let (cells, scores) = (&cells[first * stride..], &mut scores[first * stride..]);
        let lines =
            [&cells[..cols], &cells[stride..][..cols], &cells[2 * stride..][..cols], &cells[3 * stride..][..cols]];
        for i in 0..cols {
            let (vector, mut sums) = (&vectors[i * cols..][..cols], [vectors[0].splat(0.0).0[0]; TILE]);
            for j in 0..cols {
                for row in 0..TILE {
                    sums[row] = vector[j].0[way].mul_add(lines[row][j], sums[row]);
                }
            }
            for row in 0..TILE {
                scores[row * stride + i] = sums[row];
            }
        }
    }
}

/// Hands to `add` the products of a block's columns, each with its place in the lower triangle.
///
/// If `STRIPS`, the columns lie a cache line apart.
#[inline(always)]
pub fn multiply<S: Simd, const STRIPS: bool>(
    simd: S,
    cells: &[S::f64s],
    (rows, cols): (usize, usize),
    stride: usize,
    add: impl FnMut(usize, S::f64s),
    ahead: &mut PrefetchQueue,
) {
    // Narrower instruction sets have half as many registers, and some sizes waste less of smaller tiles.
    if S::f64s::LEN == 8 && !matches!(cols, 1..=3 | 5 | 6 | 9) {
        vectorized!(simd, tiles::<S, TILE, STRIPS>(simd, cells, (rows, cols), stride, add, ahead));
    } else {
        vectorized!(simd, tiles::<S, 3, STRIPS>(simd, cells, (rows, cols), stride, add, ahead));
    }
}

#[inline(always)]
fn tiles<S: Simd, const T: usize, const STRIPS: bool>(
    simd: S,
    cells: &[S::f64s],
    (rows, cols): (usize, usize),
    stride: usize,
    mut add: impl FnMut(usize, S::f64s),
    ahead: &mut PrefetchQueue,
) {
    let step = if STRIPS { f64::STRIP / S::f64s::LEN } else { 1 };
    for i in (0..cols).step_by(T) {
        for j in (0..=i).step_by(T) {
            ahead.fetch(FETCHED);
            let mut sums = [[S::f64s::splat(simd, 0.0); T]; T];
            assert!(rows == 0 || (rows - 1).saturating_mul(stride).saturating_add((i + T - 1) * step) < cells.len());
            for row in 0..rows {
                // SAFETY: the last row's last vector has just been checked, and j is at most i.
                let side = |first: usize| unsafe {
                    cells.get_unchecked(row * stride + first * step..).get_unchecked(..(T - 1) * step + 1)
                };
                let x = side(i);
                if i == j {
                    for a in 0..T {
                        for b in 0..=a {
                            sums[a][b] = x[a * step].mul_add(x[b * step], sums[a][b]);
                        }
                    }
                } else {
                    let y = side(j);
                    for a in 0..T {
                        for b in 0..T {
                            sums[a][b] = x[a * step].mul_add(y[b * step], sums[a][b]);
                        }
                    }
                }
            }
            for a in 0..T {
                for b in 0..T {
                    if i + a < cols && j + b <= i + a {
                        add(triangle(i + a) + j + b, sums[a][b]);
                    }
                }
            }
        }
    }
}
