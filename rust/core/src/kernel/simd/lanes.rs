//! One number from each of several problems, so that a loop written for one problem solves them all at once.
//!
//! No operation mixes lanes. A loop keeps each lane's result independent of its neighbours if, wherever it branches on
//! [`Lanes::any`], the work that it may skip would leave the other lanes as they are.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Not, Sub};

use super::{Select as _, SimdBase as _, SimdFloat as _, SimdMask as _};
use super::{Simd, math};

/// Vectors in a [`Pack`]. A solver is one long chain of square roots and products, so a second vector is almost free.
pub const WAYS: usize = 2;
/// The most lanes that a [`Pack`] has.
pub const MAX_PACK: usize = 8 * WAYS;

/// The entries of a lower triangle, stored row after row, that come before row `i`.
#[inline(always)]
pub const fn triangle(i: usize) -> usize {
    i * (i + 1) / 2
}

/// Runs `$body` as a function of its own, with the instructions of the token `$simd`.
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {{
        let simd = $simd;
        $crate::kernel::simd::dispatch!(@on simd, _ => $body)
    }};
}
pub(crate) use vectorized;

/// The four operations, with a `T` on the right.
pub trait Arithmetic<T>:
    Add<T, Output = Self> + Sub<T, Output = Self> + Mul<T, Output = Self> + Div<T, Output = Self>
{
}
impl<T, L: Add<T, Output = L> + Sub<T, Output = L> + Mul<T, Output = L> + Div<T, Output = L>> Arithmetic<T> for L {}

/// `f64`, or a [`Pack`] of them.
pub trait Lanes: Copy + Arithmetic<Self> + Arithmetic<f64> {
    type Mask: Copy;
    /// `value` in every lane. `self` only proves that the processor has the instructions.
    fn splat(self, value: f64) -> Self;
    fn abs(self) -> Self;
    /// The larger and the smaller, if neither is NaN.
    fn max(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    /// For a normal number above 0.
    fn ln(self) -> Self;
    /// For a number up to 709.
    fn exp(self) -> Self;
    /// `self * factor + term`.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// `term - self * factor`.
    fn neg_mul_add(self, factor: Self, term: Self) -> Self;
    fn sqrt(self) -> Self;
    /// The square root of a positive, finite number, within two ε.
    fn fast_sqrt(self) -> Self;
    /// One over the square root of a positive, finite number, within two ε.
    fn inverse_sqrt(self) -> Self;
    /// False for NaN.
    fn above(self, other: Self) -> Self::Mask;
    /// `self` where `mask` holds, and `other` elsewhere.
    fn select(self, mask: Self::Mask, other: Self) -> Self;
    fn any(mask: Self::Mask) -> bool;
}

/// Defines methods that must be inlined to get the caller's instructions.
macro_rules! inlined {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($argument:tt)*) -> $result:ty $body:block)+) => {
        $($(#[$doc])* #[inline(always)] $vis fn $name($($argument)*) -> $result $body)+
    };
}

impl Lanes for f64 {
    type Mask = bool;
    inlined! {
        fn splat(self, value: f64) -> Self { value }
        fn abs(self) -> Self { f64::abs(self) }
        fn max(self, other: Self) -> Self { f64::max(self, other) }
        fn min(self, other: Self) -> Self { f64::min(self, other) }
        fn ln(self) -> Self { f64::ln(self) }
        fn exp(self) -> Self { f64::exp(self) }
        fn mul_add(self, factor: Self, term: Self) -> Self { self * factor + term }
        fn neg_mul_add(self, factor: Self, term: Self) -> Self { term - self * factor }
        fn sqrt(self) -> Self { f64::sqrt(self) }
        fn fast_sqrt(self) -> Self { f64::sqrt(self) }
        fn inverse_sqrt(self) -> Self { 1.0 / f64::sqrt(self) }
        fn above(self, other: Self) -> bool { self > other }
        fn select(self, mask: bool, other: Self) -> Self { if mask { self } else { other } }
        fn any(mask: bool) -> bool { mask }
    }
}

/// A number in each lane.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pack<S: Simd>(pub [S::f64s; WAYS]);

/// A boolean in each lane.
#[derive(Clone, Copy)]
pub struct PackMask<S: Simd>(pub [S::mask64s; WAYS]);

/// The array of `$value` for each way.
macro_rules! ways {
    ($way:ident => $value:expr) => {
        [ways!(0, $way => $value), ways!(1, $way => $value)]
    };
    ($index:literal, $way:ident => $value:expr) => {{
        let $way = $index;
        $value
    }};
}

macro_rules! operators {
    ($type:ident with $right:ty, |$other:ident, $w:ident| $part:expr; $($trait:ident $method:ident),+) => {$(
        impl<S: Simd> $trait<$right> for $type<S> {
            type Output = Self;
            inlined! { fn $method(self, $other: $right) -> Self { Self(ways!($w => self.0[$w].$method($part))) } }
        }
    )+};
}
operators!(Pack with Self, |other, w| other.0[w]; Add add, Sub sub, Mul mul, Div div);
operators!(Pack with f64, |other, w| other; Add add, Sub sub, Mul mul, Div div);
operators!(PackMask with Self, |other, w| other.0[w]; BitAnd bitand, BitOr bitor);

impl<S: Simd> Not for PackMask<S> {
    type Output = Self;
    inlined! { fn not(self) -> Self { Self(ways!(w => !self.0[w])) } }
}

impl<S: Simd> PackMask<S> {
    inlined! {
        pub fn new(simd: S, value: bool) -> Self { Self([S::mask64s::splat(simd, value); WAYS]) }
        pub fn any(self) -> bool { (self.0[0] | self.0[1]).any_true() }
        /// A bit for each lane.
        pub fn bits(self) -> u64 { self.0[0].to_bitmask() | self.0[1].to_bitmask() << S::f64s::LEN }
    }
}

impl<S: Simd> Pack<S> {
    pub const LEN: usize = WAYS * S::f64s::LEN;

    /// Sets the first [`Self::LEN`] of `values`.
    #[inline(always)]
    pub fn write(self, values: &mut [f64]) {
        for way in 0..WAYS {
            self.0[way].store_slice(&mut values[way * S::f64s::LEN..][..S::f64s::LEN]);
        }
    }

    inlined! {
        pub fn new(simd: S, value: f64) -> Self { Self([S::f64s::splat(simd, value); WAYS]) }
        /// The first [`Self::LEN`] of `values`.
        pub fn read(simd: S, values: &[f64]) -> Self {
            Self(ways!(w => S::f64s::from_slice(simd, &values[w * S::f64s::LEN..][..S::f64s::LEN])))
        }
        pub fn lane(&self, lane: usize) -> f64 { self.0[lane / S::f64s::LEN][lane % S::f64s::LEN] }
        pub fn lane_mut(&mut self, lane: usize) -> &mut f64 { &mut self.0[lane / S::f64s::LEN][lane % S::f64s::LEN] }
        pub fn simd(&self) -> S { fearless_simd::ExtractToken::token(&self.0[0]) }
        /// `self` where `mask` holds, and 0 elsewhere.
        pub fn only(self, mask: PackMask<S>) -> Self { self.select(mask, self.splat(0.0)) }
        pub fn is_zero(self) -> PackMask<S> { PackMask(ways!(w => self.0[w].simd_eq(0.0))) }
        pub fn exceeds(self, bound: f64) -> PackMask<S> { self.above(self.splat(bound)) }
        /// Whether the number lies between `bound` and its inverse.
        pub fn is_within(self, bound: f64) -> PackMask<S> { self.exceeds(1.0 / bound) & self.splat(bound).above(self) }
    }
}

impl<S: Simd> Lanes for Pack<S> {
    type Mask = PackMask<S>;
    inlined! {
        fn splat(self, value: f64) -> Self { Self::new(self.simd(), value) }
        fn abs(self) -> Self { Self(ways!(w => self.0[w].abs())) }
        fn max(self, other: Self) -> Self { Self(ways!(w => self.0[w].max(other.0[w]))) }
        fn min(self, other: Self) -> Self { Self(ways!(w => self.0[w].min(other.0[w]))) }
        fn ln(self) -> Self { Self(ways!(w => math::log2::<S>(self.0[w]))) * std::f64::consts::LN_2 }
        fn exp(self) -> Self { Self(ways!(w => math::exp::<S>(self.0[w]))) }
        fn mul_add(self, factor: Self, term: Self) -> Self {
            Self(ways!(w => self.0[w].mul_add(factor.0[w], term.0[w])))
        }
        fn neg_mul_add(self, factor: Self, term: Self) -> Self {
            Self(ways!(w => (-self.0[w]).mul_add(factor.0[w], term.0[w])))
        }
        fn sqrt(self) -> Self { Self(ways!(w => self.0[w].sqrt())) }
        fn fast_sqrt(self) -> Self { Self(ways!(w => math::sqrt::<S>(self.0[w]))) }
        fn inverse_sqrt(self) -> Self { Self(ways!(w => math::inverse_sqrt::<S>(self.0[w]))) }
        fn above(self, other: Self) -> PackMask<S> { PackMask(ways!(w => self.0[w].simd_gt(other.0[w]))) }
        fn select(self, mask: PackMask<S>, other: Self) -> Self { Self(ways!(w => mask.0[w].select(self.0[w], other.0[w]))) }
        fn any(mask: PackMask<S>) -> bool { mask.any() }
    }
}

/// `entry(i)` for each i below `count`. Unlike `collect`, it is always inlined, and so keeps a kernel's instructions.
#[inline(always)]
pub fn list<T>(count: usize, mut entry: impl FnMut(usize) -> T) -> Vec<T> {
    let mut all = Vec::with_capacity(count);
    for i in 0..count {
        all.push(entry(i));
    }
    all
}

/// `start` plus `term(i)` for each i below `count`.
#[inline(always)]
pub fn sum<L: Lanes>(mut start: L, count: usize, term: impl Fn(usize) -> L) -> L {
    for i in 0..count {
        start = start + term(i);
    }
    start
}

/// Sorts each lane's `values` downward, and with them `rows`, which has a row of equal length for each value.
/// Equal values keep their order.
#[inline(always)]
pub fn sort<S: Simd>(values: &mut [Pack<S>], rows: &mut [Pack<S>]) {
    let width = rows.len() / values.len();
    for last in 1..values.len() {
        for i in (0..last).rev() {
            let (x, y) = (values[i], values[i + 1]);
            let swap = y.above(x);
            if !swap.any() {
                break;
            }
            (values[i], values[i + 1]) = (y.select(swap, x), x.select(swap, y));
            let (upper, lower) = rows[i * width..][..2 * width].split_at_mut(width);
            for (x, y) in upper.iter_mut().zip(lower) {
                (*x, *y) = (y.select(swap, *x), x.select(swap, *y));
            }
        }
    }
}

/// Sets a square matrix of this `size` to the identity.
#[inline(always)]
pub fn set_identity<L: Lanes>(matrix: &mut [L], size: usize) {
    matrix.fill(matrix[0].splat(0.0));
    for i in 0..size {
        matrix[i * size + i] = matrix[0].splat(1.0);
    }
}
