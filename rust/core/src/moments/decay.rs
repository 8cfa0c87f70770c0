//! Exponential forgetting: the weights of all rows so far are multiplied by one factor.
//!
//! The mean and the mean products do not depend on the unit of the weights, so only the total weight changes. It is kept
//! as a mantissa and a power of two, and so never underflows, however often it decays.

use libm::{frexp, ilogb, scalbn};

use super::{ColumnMoments, Moments, Tally};

/// A total weight of 2 to this power is nothing beside the least positive `f64`, so it need decay no further.
const LEAST_EXPONENT: f64 = -2200.0;

impl Tally {
    /// Multiplies every weight by `mantissa * 2^power`, for a mantissa near 1 and a whole power that is not positive.
    fn multiply(&mut self, mantissa: f64, power: f64) {
        if self.rows > 0 {
            let mass = self.mass * mantissa;
            self.exponent = (f64::from(self.exponent + ilogb(mass)) + power).max(LEAST_EXPONENT) as i32;
            (self.mass, self.massive) = (scalbn(mass, -ilogb(mass)), true);
        }
    }

    /// Halves every weight so many times, which may be too many for a factor in `f64`.
    pub fn halve(&mut self, halvings: f64) {
        if halvings > 0.0 {
            let halvings = halvings.min(-2.0 * LEAST_EXPONENT);
            self.multiply((-halvings.fract()).exp2(), -halvings.trunc());
        }
    }
}

impl Moments {
    /// Multiplies the weight of every row by `factor`, which must be from 0 to 1. A factor of 0 leaves no rows.
    pub fn decay(&mut self, factor: f64) {
        assert!((0.0..=1.0).contains(&factor));
        if factor == 0.0 {
            self.tally = Tally::of_rows(0);
            self.columns.fill(ColumnMoments::default());
            (0..self.products.rows()).for_each(|i| self.products.row_mut(i).fill(0.0));
        } else if factor < 1.0 {
            let (mantissa, power) = frexp(factor);
            self.tally.multiply(mantissa, power.into());
        }
    }
}
