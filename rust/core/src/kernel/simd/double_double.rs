//! Numbers with twice the digits of an `f64`, as the sum of a high and a low part (Dekker, 1971).

use super::Real;
use super::lanes::Lanes;

pub type DoubleDouble = [f64; 2];

/// The longest run of products whose low parts are summed plainly.
const RUN: usize = 256;

/// The rounded sum, and exactly what the rounding lost (Knuth).
#[inline(always)]
pub fn two_sum<L: Lanes>(a: L, b: L) -> [L; 2] {
    let sum = a + b;
    let part = sum - a;
    [sum, (a - (sum - part)) + (b - part)]
}

/// Adds `x` to a running sum, whose low part collects what the high one rounds away.
#[inline(always)]
pub fn accumulate([high, low]: &mut DoubleDouble, x: f64) {
    let [sum, lost] = two_sum(*high, x);
    (*high, *low) = (sum, *low + lost);
}

#[inline(always)]
pub fn add(mut a: DoubleDouble, b: DoubleDouble) -> DoubleDouble {
    accumulate(&mut a, b[0]);
    let low = a[1] + b[1];
    let high = a[0] + low;
    [high, low - (high - a[0])]
}

#[inline(always)]
pub fn multiply(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble {
    let high = a[0] * b[0];
    [high, a[0].mul_add(b[0], -high) + (a[0] * b[1] + a[1] * b[0])]
}

#[inline(always)]
pub fn rounded([high, low]: DoubleDouble) -> f64 {
    high + low
}

/// The dot product of two vectors of whole strips.
#[inline(always)]
pub fn dot(x: &[f64], y: &[f64]) -> DoubleDouble {
    let mut total = [0.0; 2];
    for (x, y) in x.chunks(RUN).zip(y.chunks(RUN)) {
        let (mut highs, mut lows) = ([0.0; f64::STRIP], [0.0; f64::STRIP]);
        for (x, y) in x.as_chunks::<{ f64::STRIP }>().0.iter().zip(y.as_chunks::<{ f64::STRIP }>().0) {
            for lane in 0..f64::STRIP {
                let product = x[lane] * y[lane];
                let mut sum = [highs[lane], lows[lane] + x[lane].mul_add(y[lane], -product)];
                accumulate(&mut sum, product);
                [highs[lane], lows[lane]] = sum;
            }
        }
        let mut run = [0.0, lows.iter().sum()];
        highs.iter().for_each(|&high| accumulate(&mut run, high));
        total = add(total, run);
    }
    total
}
