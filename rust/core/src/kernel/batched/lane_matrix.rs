//! A small matrix in each lane, and the batched GEMM of two.

use std::ops::{Index, IndexMut};

use crate::kernel::simd::Simd;
use crate::kernel::simd::SimdFloat as _;
use crate::kernel::simd::lanes::{Lanes, Pack, WAYS, vectorized};

/// The side of a tile of the product. Its sums and its factors fit in sixteen registers.
const TILE: usize = 3;

/// Row-major, and not empty.
pub struct LaneMatrix<S: Simd> {
    pub entries: Vec<Pack<S>>,
    pub cols: usize,
}

impl<S: Simd> LaneMatrix<S> {
    /// A Bᵀ.
    #[inline(never)]
    pub fn product_with_rows(&self, other: &Self) -> Self {
        let (depth, rows, cols) = (self.cols, self.entries.len() / self.cols, other.entries.len() / other.cols);
        assert_eq!(other.cols, depth);
        vectorized!(self.entries[0].simd(), {
            let zero = self.entries[0].splat(0.0);
            let mut entries = vec![zero; rows * cols];
            for i in (0..rows).step_by(TILE) {
                for j in (0..cols).step_by(TILE) {
                    // A tile at the edge repeats the last row.
                    let is: [usize; TILE] = std::array::from_fn(|a| (i + a).min(rows - 1));
                    let js: [usize; TILE] = std::array::from_fn(|b| (j + b).min(cols - 1));
                    let (mut left, mut right) = ([&self.entries[..depth]; TILE], [&other.entries[..depth]; TILE]);
                    for a in 0..TILE {
                        left[a] = &self.entries[is[a] * depth..][..depth];
                        right[a] = &other.entries[js[a] * depth..][..depth];
                    }
                    for way in 0..WAYS {
                        let mut sums = [[zero.0[0]; TILE]; TILE];
                        for l in 0..depth {
                            for a in 0..TILE {
                                for b in 0..TILE {
                                    sums[a][b] = left[a][l].0[way].mul_add(right[b][l].0[way], sums[a][b]);
                                }
                            }
                        }
                        for a in 0..TILE {
                            for b in 0..TILE {
                                entries[is[a] * cols + js[b]].0[way] = sums[a][b];
                            }
                        }
                    }
                }
            }
            Self { entries, cols }
        })
    }
}

impl<S: Simd> Index<(usize, usize)> for LaneMatrix<S> {
    type Output = Pack<S>;
    #[inline(always)]
    fn index(&self, (i, j): (usize, usize)) -> &Pack<S> {
        &self.entries[i * self.cols + j]
    }
}

impl<S: Simd> IndexMut<(usize, usize)> for LaneMatrix<S> {
    #[inline(always)]
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut Pack<S> {
        &mut self.entries[i * self.cols + j]
    }
}
