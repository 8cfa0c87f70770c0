//! The squared distances ‖x - y‖² = ‖x‖² + ‖y‖² - 2 x·y between two sets of points, as a GEMM with an epilogue.
//!
//! A tile of distances goes to the epilogue while it is still in registers. The epilogue makes of it whatever is wanted,
//! and stores or sums that itself. [`super::inverse_power`] is one.

use crate::kernel::gemm::macrokernel::Operand;
use crate::kernel::gemm::microkernel::step;
use crate::kernel::simd::{Simd, SimdBase as _, load};

/// Every tile's height and width divide this.
pub const GRAIN: usize = 16;
/// The vectors across a tile. Its height is a vector's length or 4, which leaves half the registers to the epilogue.
const WIDTH: usize = 2;

/// A multiple of [`GRAIN`] points: their coordinates, with a lane for each point, and their squared norms.
#[derive(Clone, Copy)]
pub struct PointSet<'a> {
    pub points: Operand<'a>,
    pub norms: &'a [f64],
}

/// Calls `epilogue(i, j, squares, norms)` for each point x = `down[i]`, and each vector of points y = `across[j..]`.
///
/// The coordinates of `down` must be given as -2 x. `squares` are ‖x - y‖², and `norms` are ‖x‖² + ‖y‖², in proportion to
/// which the former are rounded: those of close points cancel, and may be negative. Call this within `dispatch!`, with an
/// epilogue that is `#[inline(always)]`.
#[inline(always)]
pub fn for_each_pair<S: Simd>(
    simd: S,
    down: PointSet,
    across: PointSet,
    epilogue: impl FnMut(usize, usize, S::f64s, S::f64s),
) {
    for PointSet { points, norms } in [down, across] {
        assert!(points.has_whole_strips() && points.lanes == norms.len() && norms.len().is_multiple_of(GRAIN));
    }
    assert_eq!(down.points.depth, across.points.depth);
    if const { S::f64s::LEN == 8 } {
        tiles::<S, 8>(simd, down, across, epilogue)
    } else {
        tiles::<S, 4>(simd, down, across, epilogue)
    }
}

#[inline(always)]
fn tiles<S: Simd, const ROWS: usize>(
    simd: S,
    down: PointSet,
    across: PointSet,
    mut epilogue: impl FnMut(usize, usize, S::f64s, S::f64s),
) {
    let (lanes, zero, (a, b)) = (S::f64s::LEN, S::f64s::splat(simd, 0.0), (down.points, across.points));
    let places = std::array::from_fn(|i| i);
    for col in (0..b.lanes).step_by(WIDTH * lanes) {
        let (vectors, norms) = ([0, b.offset(col + lanes) - b.offset(col)], across.norms[col..].as_ptr());
        // SAFETY: `for_each_pair` has checked that there is a norm for each lane of whole tiles.
        let norms = unsafe { [load::<S, f64, f64>(simd, norms), load::<S, f64, f64>(simd, norms.add(lanes))] };
        for row in (0..a.lanes).step_by(ROWS) {
            let (own, mut products) = (&down.norms[row..][..ROWS], [[zero; WIDTH]; ROWS]);
            let mut left = a.values.as_ptr().wrapping_add(a.offset(row));
            let mut right = b.values.as_ptr().wrapping_add(b.offset(col));
            for _ in 0..a.depth {
                // SAFETY: both sides have whole strips and this depth, and the rows of a tile lie within one strip.
                unsafe { step::<S, f64, ROWS, WIDTH>(simd, &mut products, left, &places, right, &vectors) };
                (left, right) = (left.wrapping_add(a.depth_step), right.wrapping_add(b.depth_step));
            }
            for i in 0..ROWS {
                for v in 0..WIDTH {
                    let both = norms[v] + own[i];
                    epilogue(row + i, col + v * lanes, products[i][v] + both, both);
                }
            }
        }
    }
}
