//! The weights 1 / ‖x - y‖^power of pairs of points, as an epilogue of the pair tile.

use super::tile::{PointSet, for_each_pair};
use crate::kernel::data::matrix::ViewMut;
use crate::kernel::simd::{Select as _, SimdBase as _, SimdFloat as _, SimdMask as _};
use crate::kernel::simd::{Simd, dispatch, math, store};

/// A pair is *near* unless its squared distance exceeds `floor` plus a `share` of the sum of its squared norms.
#[derive(Debug, Clone, Copy)]
pub struct InversePower {
    pub power: f64,
    pub share: f64,
    pub floor: f64,
}

impl InversePower {
    /// Sets `out` to the weights of the pairs, or to 0 for near ones, and tells whether any was near.
    ///
    /// The points are given as [`for_each_pair`] takes them.
    pub fn weigh(self, out: ViewMut, down: PointSet, across: PointSet) -> bool {
        match self.power {
            1.0 => dispatch!(simd => self.weigh_with::<_, 1>(simd, out, down, across)),
            2.0 => dispatch!(simd => self.weigh_with::<_, 2>(simd, out, down, across)),
            _ => dispatch!(simd => self.weigh_with::<_, 0>(simd, out, down, across)),
        }
    }

    /// `POWER` is the power, or 0 for any.
    #[inline(always)]
    fn weigh_with<S: Simd, const POWER: usize>(self, simd: S, out: ViewMut, down: PointSet, across: PointSet) -> bool {
        assert_eq!(out.shape(), (down.norms.len(), across.norms.len()));
        let (zero, start, row_step) = (S::f64s::splat(simd, 0.0), out.values.as_mut_ptr(), out.row_step);
        let mut any = zero.simd_lt(zero);
        for_each_pair(
            simd,
            down,
            across,
            #[inline(always)]
            |i, j, squares, norms| {
                let near = squares.simd_le(norms.mul_add(self.share, self.floor));
                let weights = match POWER {
                    1 => math::inverse_sqrt_of_normal::<S>(squares),
                    2 => S::f64s::splat(simd, 1.0) / squares,
                    _ => math::exp2::<S>(math::log2::<S>(squares) * (-self.power / 2.0)),
                };
                any |= near;
                // SAFETY: `out` has an entry for every pair, and the vector holds pairs of row `i`.
                unsafe { store::<S, f64>(near.select(zero, weights), start.add(i * row_step + j)) };
            },
        );
        any.any_true()
    }
}
