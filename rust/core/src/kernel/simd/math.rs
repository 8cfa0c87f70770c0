//! Elementary functions of a vector of `f64`, each with its domain and its error. ε is 2⁻⁵².
//!
//! They have no branch and call nothing, so that a kernel can apply them to values that are still in registers. Outside
//! its domain a function returns anything.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use fearless_simd::ExtractToken;

use super::{Simd, SimdBase as _, SimdFloat as _};

/// These bits, less half the bits of x, are within 3.5% of 1 / √x.
const INVERSE_SQRT_GUESS: u64 = 0x5fe6_eb50_c7b5_37a9;
/// The bits of a float's fraction, and what is added to its exponent when it is stored.
const FRACTION_BITS: u32 = 52;
const EXPONENT_BIAS: f64 = 1023.0;
/// Adding this to a small number leaves its nearest integer in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << FRACTION_BITS) as f64;
/// The least whole power of e that is normal.
const LEAST_EXPONENT: f64 = -708.0;
/// Beyond these, tanh x and erf(x / √2) round to 1.
const TANH_REACH: f64 = 20.0;
const NORMAL_REACH: f64 = 9.0;
/// erfc(x / √2) e^(x² / 2) in powers of (x - 4) / (x + 4), to 2e-17 for x from 0 to 9. It is mpmath's `chebyfit`.
const SCALED_TAIL: [f64; 19] = [
    0.18882128260393785,
    -0.34079544309691057,
    0.24875851067853058,
    -0.14341481467551848,
    0.061729608212312034,
    -0.01698419096238897,
    0.0010151241618766127,
    0.0012776276767219822,
    -0.0003743687513716422,
    -9.110972778328508e-05,
    5.729862079781908e-05,
    9.265050624038551e-06,
    -8.6148394997095e-06,
    -1.6761949493026857e-06,
    1.3259011421333937e-06,
    4.5700636115363576e-07,
    -1.4033974850551004e-07,
    -1.0741256461834115e-07,
    -1.8584385239349154e-08,
];

/// √x to 2 ε, for a finite x above 0.
#[inline(always)]
pub fn sqrt<S: Simd>(x: S::f64s) -> S::f64s {
    if estimate::<S>(x).is_some() { x * inverse_sqrt::<S>(x) } else { x.sqrt() }
}

/// 1 / √x to 2 ε, for a finite x above 0.
#[inline(always)]
pub fn inverse_sqrt<S: Simd>(x: S::f64s) -> S::f64s {
    let Some(guess) = estimate::<S>(x) else { return x.sqrt().recip() };
    refine::<S, 3>(x, guess)
}

/// The same for a normal x. It never waits for the divider, which makes it faster on many independent vectors.
#[inline(always)]
pub fn inverse_sqrt_of_normal<S: Simd>(x: S::f64s) -> S::f64s {
    if estimate::<S>(x).is_some() {
        return inverse_sqrt::<S>(x);
    }
    let guess = splat::<S>(x, f64::from_bits(INVERSE_SQRT_GUESS)).to_bits() - (x.to_bits() >> 1);
    refine::<S, 2>(x, refine::<S, 4>(x, S::f64s::from_bits(guess)))
}

/// log₂ x to 3 ε of its size, for a normal x above 0.
#[inline(always)]
pub fn log2<S: Simd>(x: S::f64s) -> S::f64s {
    const ATANH: [f64; 11] = reciprocals(false);
    // x = 2^twos m with m between √½ and √2, and ln m = 2 atanh((m - 1) / (m + 1)).
    let bits = x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let twos = S::f64s::from_bits((bits >> FRACTION_BITS) | ROUNDER.to_bits()) - (ROUNDER + EXPONENT_BIAS);
    let m = S::f64s::from_bits((bits & ((1 << FRACTION_BITS) - 1)) + FRAC_1_SQRT_2.to_bits());
    let ratio = (m - 1.0) / (m + 1.0);
    (ratio * polynomial::<S>(ratio * ratio, &ATANH)).mul_add(2.0 * LOG2_E, twos)
}

/// 2^x to 2 ε, where the result is normal.
#[inline(always)]
pub fn exp2<S: Simd>(x: S::f64s) -> S::f64s {
    let whole = x + ROUNDER;
    let r = (x - (whole - ROUNDER)) * LN_2;
    let rest = r.mul_add(exp_slope::<S>(r), 1.0);
    S::f64s::from_bits(rest.to_bits() + (whole.to_bits() << FRACTION_BITS))
}

/// e^x to (2 + |x|) ε, for x up to 709. Anything from -∞ to -708 gives e^-708, which is near the least normal number.
#[inline(always)]
pub fn exp<S: Simd>(x: S::f64s) -> S::f64s {
    exp2::<S>(x.max(splat::<S>(x, LEAST_EXPONENT)) * LOG2_E)
}

/// e^x - 1 to 3 ε of its size, for x from -∞ to 1.
#[inline(always)]
pub fn exp_m1<S: Simd>(x: S::f64s) -> S::f64s {
    // e^x = 2^k e^r, and where k is 0 the series of e^r - 1 is the whole answer.
    let x = x.max(splat::<S>(x, LEAST_EXPONENT));
    let whole = x.mul_add(LOG2_E, ROUNDER + EXPONENT_BIAS);
    let (power, r) = (whole.to_bits() << FRACTION_BITS, (whole - (ROUNDER + EXPONENT_BIAS)).mul_add(-LN_2, x));
    let power = S::f64s::from_bits(power);
    (power * r).mul_add(exp_slope::<S>(r), power - 1.0)
}

/// tanh x to an absolute error of 2 ε, and 1 + e^(-2|x|), whose logarithm is log cosh x - |x| + log 2.
#[inline(always)]
pub fn tanh<S: Simd>(x: S::f64s) -> (S::f64s, S::f64s) {
    let power = exp::<S>(x.abs().min(splat::<S>(x, TANH_REACH)) * -2.0);
    let sum = power + 1.0;
    (((splat::<S>(x, 1.0) - power) / sum).copysign(x), sum)
}

/// erf(x / √2), which is 2 Φ(x) - 1, to an absolute error of 4 ε, and e^(-x² / 2). Both are constant beyond |x| = 9.
#[inline(always)]
pub fn normal_integral<S: Simd>(x: S::f64s) -> (S::f64s, S::f64s) {
    let size = x.abs().min(splat::<S>(x, NORMAL_REACH));
    let bell = exp::<S>(size * size * -0.5);
    let tail = bell * polynomial::<S>((size - 4.0) / (size + 4.0), &SCALED_TAIL);
    ((splat::<S>(x, 1.0) - tail).copysign(x), bell)
}

#[inline(always)]
fn splat<S: Simd>(like: S::f64s, value: f64) -> S::f64s {
    S::f64s::splat(ExtractToken::token(&like), value)
}

/// Σ `coefficients[k]` x^k, by Horner's rule.
#[inline(always)]
fn polynomial<S: Simd>(x: S::f64s, coefficients: &[f64]) -> S::f64s {
    let mut sum = splat::<S>(x, coefficients[coefficients.len() - 1]);
    for &coefficient in coefficients.iter().rev().skip(1) {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// (e^r - 1) / r for |r| up to log 2 / 2. Summing the series in two halves shortens the chain of dependent products.
#[inline(always)]
fn exp_slope<S: Simd>(r: S::f64s) -> S::f64s {
    const EXP: [f64; 14] = reciprocals(true);
    let cube = r * r * r;
    (cube * cube).mul_add(polynomial::<S>(r, &EXP[7..]), polynomial::<S>(r, &EXP[1..7]))
}

/// With e = x y² - 1, the inverse root of x is y / √(1 + e). `TERMS` of that series leave under e^(TERMS + 1) / 3.
#[inline(always)]
fn refine<S: Simd, const TERMS: usize>(x: S::f64s, y: S::f64s) -> S::f64s {
    let excess = (x * y).mul_sub(y, 1.0);
    (y * excess).mul_add(polynomial::<S>(excess, &[-0.5, 0.375, -0.3125, 0.273_437_5][..TERMS]), y)
}

/// 1 / √x to 14 bits, on processors that have it. Their exact root and quotient take ten times as long.
#[inline(always)]
fn estimate<S: Simd>(x: S::f64s) -> Option<S::f64s> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_mm512_loadu_pd, _mm512_rsqrt14_pd, _mm512_storeu_pd};
        if S::f64s::LEN == 8 && ExtractToken::token(&x).level().as_avx512().is_some() {
            let mut y = x;
            let (from, to) = (x.as_slice().as_ptr(), y.as_mut_slice().as_mut_ptr());
            // SAFETY: the token proves AVX-512, and both vectors have eight lanes.
            unsafe { _mm512_storeu_pd(to, _mm512_rsqrt14_pd(_mm512_loadu_pd(from))) };
            return Some(y);
        }
    }
    let _ = x;
    None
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
