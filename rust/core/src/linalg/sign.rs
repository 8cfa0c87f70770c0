//! The sign rule: an eigenvector's entry of largest magnitude is positive, and among entries that tie the first decides.
//!
//! Entries tie if they agree to within the error of the solver, so that its rounding cannot flip a sign.

use crate::kernel::blas::level1;
use crate::kernel::simd::lanes::{Lanes, Pack};
use crate::kernel::simd::{Simd, dispatch};

/// The share to which entries from a direct solver tie. It allows for rounding over a gap of 1e-6 between eigenvalues.
pub const EXACT_TIE: f64 = 1e-9;
/// The same after an iteration: a hundred times its tolerance.
pub const ITERATED_TIE: f64 = 1e-7;
/// The same after sums in `f32`, or an iteration to their tolerance.
pub const SINGLE_TIE: f64 = 1e-5;

/// Gives `vector` its sign. Entries within the share `tie` of the largest tie with it.
pub fn orient(vector: &mut [f64], tie: f64) {
    let [low, high] = level1::extremes(vector);
    let least = high.max(-low) * (1.0 - tie);
    if -low >= least && (high < least || vector.iter().find(|x| x.abs() >= least).is_some_and(|&x| x < 0.0)) {
        dispatch!(_ => vector.iter_mut().for_each(|x| *x = 0.0 - *x));
    }
}

/// [`orient`] with [`EXACT_TIE`] in each lane, for every row of `size` entries.
#[inline(always)]
pub fn orient_in_lanes<S: Simd>(vectors: &mut [Pack<S>], size: usize) {
    for vector in vectors.chunks_exact_mut(size) {
        let zero = vector[0].splat(0.0);
        let (mut largest, mut decider) = (zero, zero);
        for x in &*vector {
            largest = largest.max(x.abs());
        }
        let least = largest * (1.0 - EXACT_TIE);
        for x in vector.iter().rev() {
            decider = decider.select(least.above(x.abs()), *x);
        }
        let sign = zero.splat(-1.0).select(zero.above(decider), zero.splat(1.0));
        for x in vector {
            // Adding 0 turns -0 into 0.
            *x = x.mul_add(sign, zero);
        }
    }
}
