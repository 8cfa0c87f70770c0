//! The normal posteriors of many small regressions, solved one in each lane.
//!
//! A regression is given by the sums H = Σ w E[y yᵀ] and b = Σ w x E[y] over its cells x. With a prior of precision Π and
//! a pull of Π times its mean, the coefficients have the covariance (H + Π)⁻¹, and the mean that times b plus the pull.
//! Symmetric matrices are stored as the rows of their lower triangles, as for [`place`].

use super::gappy::{DEPTH, invert_negative, multiply, place};
use crate::Result;
use crate::kernel::data::matrix::ViewMut;
use crate::kernel::simd::SimdBase as _;
use crate::kernel::simd::{Simd, SimdFloat as _, dispatch};

/// The prior of the coefficients. If it has one fewer than a regression has, the last is fixed at 1.
#[derive(Debug, Clone)]
pub struct Prior {
    pub precision: Vec<f64>,
    pub pull: Vec<f64>,
}

/// Turns each row of `products` from H into the second moments of the coefficients, and each of `sums` from b into their mean.
pub fn solve(prior: &Prior, products: ViewMut, sums: ViewMut) -> Result<()> {
    let (count, width) = sums.shape();
    assert!(products.shape() == (count, place(width, 0)) && width - prior.pull.len() <= 1);
    dispatch!(simd => solve_with(simd, prior, products, sums))
}

#[inline(always)]
fn solve_with<S: Simd>(simd: S, prior: &Prior, mut products: ViewMut, mut sums: ViewMut) -> Result<()> {
    let ((count, width), size, zero) = (sums.shape(), prior.pull.len(), S::f64s::splat(simd, 0.0));
    let (mut system, mut pending) = (vec![zero; place(size, 0)], vec![[zero; DEPTH]; size]);
    let (mut sides, mut means, last) = (vec![zero; size], vec![zero; size], place(size, 0));
    for first in (0..count).step_by(S::f64s::LEN) {
        // Lanes beyond the last regression repeat it.
        for lane in 0..S::f64s::LEN {
            let i = (first + lane).min(count - 1);
            let (products, sums) = (&*products.row(i), &*sums.row(i));
            system.iter_mut().zip(products).for_each(|(entry, &product)| entry[lane] = product);
            for (r, side) in sides.iter_mut().enumerate() {
                side[lane] = sums[r] + prior.pull[r] - if size < width { products[last + r] } else { 0.0 };
            }
        }
        system.iter_mut().zip(&prior.precision).for_each(|(entry, &precision)| *entry = -(*entry + precision));
        invert_negative(simd, &mut system, &mut pending)?;
        multiply(simd, &system, &sides, &mut means);
        for r in 0..size {
            let line = system[place(r, 0)..][..=r].iter_mut();
            line.zip(&means).for_each(|(entry, mean)| *entry = mean.mul_add(means[r], *entry));
        }
        for lane in 0..S::f64s::LEN.min(count - first) {
            let (products, sums) = (products.row(first + lane), sums.row(first + lane));
            products.iter_mut().zip(&system).for_each(|(moment, entry)| *moment = entry[lane]);
            sums.iter_mut().zip(&means).for_each(|(out, mean)| *out = mean[lane]);
            if size < width {
                sums[size] = 1.0;
                products[last..].copy_from_slice(sums);
            }
        }
    }
    Ok(())
}
