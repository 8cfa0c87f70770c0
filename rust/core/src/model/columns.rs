//! The loops that turn the moments of some columns into their part of a [`super::Standardization`].
//!
//! They work on any run of columns, so that a wide table can be standardised a band at a time while it is in the
//! cache. They have no branch on a column's numbers, so they vectorise unless some column has an exponent.

use libm::ilogb;

use super::Sample;
use crate::Result;
use crate::kernel::data::blank::UninitSlices;
use crate::kernel::simd::dispatch;
use crate::linalg::tolerances::{PLAIN_EXPONENT, SAFE_DEVIATION};
use crate::moments::shifted;
use crate::runtime::error::require;

/// Consecutive columns of a standardization.
///
/// The caller fills in the means, the variances for `ddof=0` in the units of the moments, and the ε of each column's
/// type. The methods then rewrite those in place.
pub(crate) struct Columns<'a> {
    pub reference: &'a mut [f64],
    pub remainder: &'a mut [f64],
    pub scale: &'a mut [f64],
    pub variances: &'a mut [f64],
    pub rounding: &'a mut [f64],
    pub inverse_scales: &'a mut [f64],
    /// Whether each scale is to be multiplied by the column's deviation.
    pub by_deviation: bool,
    pub sample: &'a Sample,
    /// The factor from a deviation for `ddof=0` to that for the sample's.
    pub ddof_factor: f64,
}

/// Consecutive columns that have no numbers yet.
pub(crate) struct Blanks<'a> {
    pub values: UninitSlices<'a, 6>,
    /// Their scale, if the user gave one.
    pub given: Option<&'a [f64]>,
    pub by_deviation: bool,
    pub sample: &'a Sample,
    pub ddof_factor: f64,
}

impl<'a> Blanks<'a> {
    /// Takes the first `count` columns away.
    pub fn split_off(&mut self, count: usize) -> Self {
        let given = self.given.as_mut().and_then(|given| given.split_off(..count));
        Self { values: self.values.split_off(count), given, ..*self }
    }

    /// Takes the first `count` columns away, with zeros and their scale filled in.
    pub fn take(&mut self, count: usize) -> Columns<'a> {
        let Self { values, given, by_deviation, sample, ddof_factor } = self.split_off(count);
        let [reference, remainder, scale, variances, rounding, inverse_scales] = values.zeros();
        match given {
            Some(given) => scale.copy_from_slice(given),
            None => scale.fill(1.0),
        }
        Columns { reference, remainder, scale, variances, rounding, inverse_scales, by_deviation, sample, ddof_factor }
    }
}

impl Columns<'_> {
    /// Finds the scale, and turns each ε into the absolute rounding of a cell, in the units of the moments.
    ///
    /// Each variance is replaced by the root mean square about the mean, or about 0 without centring.
    #[inline(always)]
    pub fn measure(&mut self, exponents: impl Iterator<Item = i32> + Clone) {
        let (centered, by_deviation, ddof_factor) = (self.sample.centered, self.by_deviation, self.ddof_factor);
        let own = self.variances.iter_mut().zip(self.rounding.iter_mut()).zip(self.scale.iter_mut());
        for ((((spread, rounding), scale), &reference), exponent) in own.zip(&*self.reference).zip(exponents.clone()) {
            let (deviation, mean) = (spread.max(0.0).sqrt() * ddof_factor, shifted(reference, -exponent).abs());
            // Scaling up the last bit of a float64 would invent a variable.
            let is_noise = by_deviation & (deviation <= rounding.min(f64::EPSILON) * mean);
            let deviation = if is_noise { 0.0 } else { deviation };
            *scale = if by_deviation & !is_noise {
                shifted(deviation * *scale, exponent).max(f64::from_bits(1))
            } else {
                *scale
            };
            (*spread, *rounding) = (deviation, *rounding * (deviation + mean));
        }
        if !centered {
            for ((spread, &reference), exponent) in self.variances.iter_mut().zip(&*self.reference).zip(exponents) {
                *spread = spread.hypot(shifted(reference, -exponent) * ddof_factor);
            }
        }
    }

    /// Finds the inverse scales of all the columns, and returns the frame's exponent.
    pub fn find_inverse_scales(&mut self, exponents: impl Iterator<Item = i32> + Clone) -> Result<i32> {
        let mut top = None;
        for (j, own) in exponents.clone().enumerate() {
            require!(
                self.scale[j].is_finite(),
                "The standard deviation of column {j} exceeds the largest float. Divide X by 2."
            );
            if self.variances[j] > 0.0 {
                top = top.max(Some(ilogb(self.variances[j]) + own - ilogb(self.scale[j])));
            }
        }
        let exponent = top.filter(|top| top.abs() > PLAIN_EXPONENT).map_or(0, |top| top.clamp(-1000, 1000));
        require!(
            top.is_none_or(|top| (top - exponent).abs() <= 2 * PLAIN_EXPONENT),
            "X divided by scale is beyond the range of float64. Pass a scale nearer to the size of X."
        );
        for (j, own) in exponents.enumerate().filter(|&(j, _)| self.variances[j] > 0.0) {
            let power = ilogb(self.scale[j]);
            self.inverse_scales[j] = shifted(1.0 / shifted(self.scale[j], -power), own - power - exponent);
        }
        Ok(exponent)
    }

    /// Brings the mean, the variances and the rounding into the frame.
    #[inline(always)]
    pub fn scale_to_frame(&mut self) {
        let is_one = self.sample.standardized && self.sample.centered;
        for ((variance, rounding), &inverse_scale) in
            self.variances.iter_mut().zip(self.rounding.iter_mut()).zip(&*self.inverse_scales)
        {
            *variance = if is_one & (inverse_scale > 0.0) {
                1.0
            } else {
                (*variance * inverse_scale) * (*variance * inverse_scale)
            };
            *rounding *= inverse_scale;
        }
        if !self.sample.centered {
            self.reference.fill(0.0);
            self.remainder.fill(0.0);
        }
    }

    /// Takes all the steps with no exponent, and tells whether the columns could do without.
    pub fn finish_plain(&mut self) -> bool {
        let within = |x: f64, bound: f64| (x > 1.0 / bound) & (x < bound);
        dispatch!(_ => {
            let mut safe = true;
            for &variance in &*self.variances {
                safe &= (variance == 0.0) | within(variance, SAFE_DEVIATION * SAFE_DEVIATION);
            }
            self.measure((0..self.inverse_scales.len()).map(|_| 0));
            for ((inverse_scale, &spread), &scale) in self.inverse_scales.iter_mut().zip(&*self.variances).zip(&*self.scale) {
                *inverse_scale = if spread > 0.0 { 1.0 / scale } else { 0.0 };
                safe &= within(scale, SAFE_DEVIATION);
            }
            self.scale_to_frame();
            safe
        })
    }
}
