//! Inverse powers of distances, a vector at a time. Hardware roots and quotients would take longer than the products.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use crate::kernel::data::matrix::ViewMut;
use crate::kernel::gemm::macrokernel::Operand;
use crate::kernel::gemm::microkernel::step;
use crate::kernel::simd::lanes::estimate;
use crate::kernel::simd::{Select as _, SimdBase as _, SimdFloat as _, SimdMask as _};
use crate::kernel::simd::{Simd, dispatch, load, store};

/// Less half the bits of x, these are within 3.5% of 1 / √x.
const ROOT_GUESS: u64 = 0x5fe6_eb50_c7b5_37a9;
/// Adding this to a small number leaves its nearest integer in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
const FRACTION: u64 = (1 << 52) - 1;

/// The weight `1 / distance^power`, for pairs whose squared distance exceeds `floor` and a `share` of the sum of their
/// squared norms.
#[derive(Debug, Clone, Copy)]
pub struct Falloff {
    pub power: f64,
    pub share: f64,
    pub floor: f64,
}

/// Some points: their coordinates, with a lane for each, and their squared norms up to a whole [`GRAIN`].
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub points: Operand<'a, f64>,
    pub norms: &'a [f64],
}

/// Every tile's height and width divide this.
pub const GRAIN: usize = 16;

impl Falloff {
    /// Writes the weights of the pairs of a point x `down`, which is given as -2 x, and a point y `across`.
    ///
    /// Pairs that are too near get 0, and it tells whether there were any. Both sides are whole grains.
    pub fn weigh(self, out: ViewMut, down: Side, across: Side) -> bool {
        let whole = |side: Side, len: usize| {
            side.points.has_whole_strips()
                && [side.points.lanes, side.norms.len()] == [len; 2]
                && len.is_multiple_of(GRAIN)
        };
        assert!(whole(down, out.rows) && whole(across, out.cols) && down.points.depth == across.points.depth);
        match self.power {
            1.0 => dispatch!(simd => self.cover::<_, 1>(simd, out, down, across)),
            2.0 => dispatch!(simd => self.cover::<_, 2>(simd, out, down, across)),
            _ => dispatch!(simd => self.cover::<_, 0>(simd, out, down, across)),
        }
    }

    /// `POWER` is the power, or 0 for any.
    #[inline(always)]
    fn cover<S: Simd, const POWER: usize>(self, simd: S, out: ViewMut, down: Side, across: Side) -> bool {
        if const { S::f64s::LEN == 8 } {
            self.tiles::<S, POWER, 8>(simd, out, down, across)
        } else {
            self.tiles::<S, POWER, 4>(simd, out, down, across)
        }
    }

    /// A tile of `ROWS` by two vectors goes from products to weights without leaving the registers.
    #[inline(always)]
    fn tiles<S: Simd, const POWER: usize, const ROWS: usize>(
        self,
        simd: S,
        out: ViewMut,
        down: Side,
        across: Side,
    ) -> bool {
        let (lanes, zero, (a, b)) = (S::f64s::LEN, S::f64s::splat(simd, 0.0), (down.points, across.points));
        let (mut any, places) = (zero.simd_lt(zero), std::array::from_fn(|i| i));
        for col in (0..out.cols).step_by(2 * lanes) {
            let vectors = [0, b.offset(col + lanes) - b.offset(col)];
            // SAFETY: `weigh` has checked that both sides have whole strips and whole tiles, one depth, a norm for
            // each lane, and the shape of `out`. The rows of a tile lie within one strip.
            unsafe {
                let norms = across.norms.as_ptr().add(col);
                let norms = [load::<S, f64, f64>(simd, norms), load::<S, f64, f64>(simd, norms.add(lanes))];
                for row in (0..out.rows).step_by(ROWS) {
                    let (own, mut squares) = (&down.norms[row..][..ROWS], [[zero; 2]; ROWS]);
                    let mut left = a.values.as_ptr().wrapping_add(a.offset(row));
                    let mut right = b.values.as_ptr().wrapping_add(b.offset(col));
                    for _ in 0..a.depth {
                        step::<S, f64, ROWS, 2>(simd, &mut squares, left, &places, right, &vectors);
                        (left, right) = (left.wrapping_add(a.depth_step), right.wrapping_add(b.depth_step));
                    }
                    let to = out.values.as_mut_ptr().add(row * out.row_step + col);
                    for i in 0..ROWS {
                        for v in 0..2 {
                            let both = norms[v] + own[i];
                            let square = squares[i][v] + both;
                            let near = square.simd_le(both.mul_add(self.share, self.floor));
                            let weight = match POWER {
                                1 => inverse_root::<S>(simd, square),
                                2 => S::f64s::splat(simd, 1.0) / square,
                                _ => raise::<S>(simd, square, -self.power / 2.0),
                            };
                            any |= near;
                            store::<S, f64>(near.select(zero, weight), to.add(i * out.row_step + v * lanes));
                        }
                    }
                }
            }
        }
        any.any_true()
    }
}

/// Σ `coefficients[k]` x^k.
#[inline(always)]
fn series<S: Simd>(simd: S, x: S::f64s, coefficients: &[f64]) -> S::f64s {
    let mut sum = S::f64s::splat(simd, coefficients[coefficients.len() - 1]);
    for &coefficient in coefficients.iter().rev().skip(1) {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// 1 / √x to 2 ε, for a normal x above 0.
#[inline(always)]
fn inverse_root<S: Simd>(simd: S, x: S::f64s) -> S::f64s {
    if let Some(guess) = estimate::<S>(x) {
        return improve::<S, 3>(simd, x, guess);
    }
    let guess = S::f64s::splat(simd, f64::from_bits(ROOT_GUESS)).to_bits() - (x.to_bits() >> 1);
    improve::<S, 2>(simd, x, improve::<S, 4>(simd, x, S::f64s::from_bits(guess)))
}

/// With e = x y² - 1, the inverse root of x is y / √(1 + e). `TERMS` of that series leave under e^(TERMS + 1) / 3.
#[inline(always)]
fn improve<S: Simd, const TERMS: usize>(simd: S, x: S::f64s, y: S::f64s) -> S::f64s {
    let excess = (x * y).mul_sub(y, 1.0);
    (y * excess).mul_add(series(simd, excess, &[-0.5, 0.375, -0.3125, 0.273_437_5][..TERMS]), y)
}

/// x^exponent to (2 + |ln result|) ε, where x and the result are normal and above 0.
#[inline(always)]
fn raise<S: Simd>(simd: S, x: S::f64s, exponent: f64) -> S::f64s {
    const ATANH: [f64; 11] = reciprocals(false);
    const EXP: [f64; 14] = reciprocals(true);
    // x = 2^twos m, with m between √½ and √2.
    let bits = x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let twos = S::f64s::from_bits((bits >> 52) | ROUNDER.to_bits()) - (ROUNDER + 1023.0);
    let m = S::f64s::from_bits((bits & FRACTION) + FRAC_1_SQRT_2.to_bits());
    let ratio = (m - 1.0) / (m + 1.0);
    let power = (ratio * series(simd, ratio * ratio, &ATANH)).mul_add(2.0 * LOG2_E, twos) * exponent;
    let whole = power + ROUNDER;
    let rest = series(simd, (power - (whole - ROUNDER)) * LN_2, &EXP);
    S::f64s::from_bits(rest.to_bits() + (whole.to_bits() << 52))
}

/// 1 / k!, or else 1 / (2k + 1).
const fn reciprocals<const N: usize>(factorial: bool) -> [f64; N] {
    let (mut terms, mut k) = ([1.0; N], 1);
    while k < N {
        terms[k] = if factorial { terms[k - 1] / k as f64 } else { 1.0 / (2 * k + 1) as f64 };
        k += 1;
    }
    terms
}
