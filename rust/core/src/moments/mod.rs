//! The mean and covariance of some rows, in a form that merges: threads, streams and windows all share it.
//!
//! `accumulate` sums a table in one pass, [`bytes`] does so exactly for small integers,
//! and `weights` tallies the rows' masses and counts. The folder may import
//! `linalg` and the layers below that.

mod accumulate;
pub mod bytes;
mod decay;
mod weights;

use libm::{ilogb, scalbn};

pub use self::weights::{SqrtWeights, Tally, Weighting};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
pub use crate::kernel::passes::syrk::Extent;
use crate::kernel::simd::double_double::two_sum;
pub use crate::linalg::tolerances::Precision;
use crate::linalg::tolerances::SAFE_DEVIATION;

/// What is known of one column.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ColumnMoments {
    /// The mean is `reference + remainder`, which holds more digits than one float.
    pub reference: f64,
    pub remainder: f64,
    /// The column's products are those of its cells times `2^-exponent`.
    pub exponent: i32,
    /// The relative rounding of the type in which the cells were stored.
    pub rounding: f64,
}

impl ColumnMoments {
    /// Moves the mean by `step`, which is in the units of the products.
    #[inline]
    pub fn shift(&mut self, step: f64) {
        let [reference, remainder] = [self.reference, self.remainder].map(|x| shifted(x, -self.exponent));
        [self.reference, self.remainder] = two_sum(reference, remainder + step).map(|x| shifted(x, self.exponent));
    }

    /// `high + low` less our mean, in the units of our products.
    #[inline]
    fn distance_to(&self, high: f64, low: f64) -> f64 {
        let scaled = |x| shifted(x, -self.exponent);
        (scaled(high) - scaled(self.reference)) + scaled(low - self.remainder)
    }
}

/// The weighted mean of some rows, and the weighted mean of the products of their deviations from it.
#[derive(Debug)]
pub struct Moments {
    pub tally: Tally,
    pub columns: Vec<ColumnMoments>,
    /// The lower triangle of the covariance with `ddof=0`, or its diagonal as one row, as `extent` says.
    pub products: Matrix,
    pub extent: Extent,
    /// The lowest that any part was summed in.
    pub precision: Precision,
}

impl Moments {
    /// The moments of no rows.
    pub fn empty(cols: usize, extent: Extent) -> Result<Self> {
        let (tally, columns) = (Tally::of_rows(0), vec![ColumnMoments::default(); cols]);
        Ok(Self {
            tally,
            columns,
            products: Matrix::zeros(extent.rows(cols), cols)?,
            extent,
            precision: Precision::Double,
        })
    }

    /// The moments of `rows` rows with a mean of 0, whose covariance with `ddof=0` is the finite, symmetric `matrix`.
    pub fn from_covariance(matrix: View, rows: usize) -> Result<Self> {
        let cols = matrix.shape().1;
        let mut moments = Self { tally: Tally::of_rows(rows), ..Self::empty(cols, Extent::Full)? };
        for (j, column) in moments.columns.iter_mut().enumerate() {
            let deviation = matrix.at(j, j).sqrt();
            column.exponent = if is_safe(deviation) { 0 } else { ilogb(deviation) };
        }
        for i in 0..cols {
            for j in 0..=i {
                moments.products[(i, j)] =
                    shifted(matrix.at(i, j), -moments.columns[i].exponent - moments.columns[j].exponent);
            }
        }
        Ok(moments)
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { columns: self.columns.clone(), products: Matrix::of(self.products.view())?, ..*self })
    }

    /// The variance of column `j` with `ddof=0`, in the units of the products.
    pub fn variance(&self, j: usize) -> f64 {
        self.products[(if self.extent == Extent::Full { j } else { 0 }, j)]
    }

    /// Adds the rows that `other` summarises (Chan, Golub and LeVeque, 1979).
    ///
    /// Only the difference of the two means is squared, so a large common offset costs no accuracy.
    pub fn merge(&mut self, mut other: Self) {
        assert!(self.columns.len() == other.columns.len() && self.extent == other.extent);
        if self.tally.rows == 0 || other.tally.rows == 0 {
            if other.tally.rows > 0 {
                *self = other;
            }
            return;
        }
        let (tally, mut ours, mut theirs) = self.tally.merged(&other.tally);
        // The lighter side corrects the heavier, so that what is small is never the difference of what is large.
        if theirs > ours {
            std::mem::swap(self, &mut other);
            (ours, theirs) = (theirs, ours);
        }
        let distances: Vec<f64> = (0..self.columns.len()).map(|j| self.align(&mut other, j)).collect();
        let full = self.extent == Extent::Full;
        self.products.update_rows(|i, row| {
            let (own, used) = if full { (distances[i], &distances[..=i]) } else { (0.0, &distances[..]) };
            for ((entry, other), &distance) in row.iter_mut().zip(other.products.row(i)).zip(used) {
                *entry += theirs * ((other - *entry) + ours * distance * if full { own } else { distance });
            }
        });
        for ((column, other), distance) in self.columns.iter_mut().zip(&other.columns).zip(distances) {
            column.shift(theirs * distance);
            column.rounding = column.rounding.max(other.rounding);
        }
        (self.tally, self.precision) = (tally, self.precision.min(other.precision));
    }

    /// Brings column `j` of both sides to one unit, in which the distance of their means is safe, and returns that.
    fn align(&mut self, other: &mut Self, j: usize) -> f64 {
        let distance = self.columns[j].distance_to(other.columns[j].reference, other.columns[j].remainder);
        if self.columns[j].exponent == other.columns[j].exponent && is_safe(distance) {
            return distance;
        }
        let magnitudes = [&*self, &*other].into_iter().flat_map(|side| {
            let column = side.columns[j];
            [(column.reference, 0), (side.variance(j).sqrt(), column.exponent)]
        });
        let exponent =
            magnitudes.filter(|&(x, _)| x != 0.0).map(|(x, exponent)| ilogb(x) + exponent).max().unwrap_or(0);
        self.rescale(j, exponent);
        other.rescale(j, exponent);
        self.columns[j].distance_to(other.columns[j].reference, other.columns[j].remainder)
    }

    fn rescale(&mut self, j: usize, exponent: i32) {
        let change = std::mem::replace(&mut self.columns[j].exponent, exponent) - exponent;
        for i in 0..self.products.rows() {
            let (place, times) = match self.extent {
                Extent::Full => ((i.max(j), i.min(j)), if i == j { 2 } else { 1 }),
                _ => ((0, j), 2),
            };
            self.products[place] = shifted(self.products[place], times * change);
        }
    }

    /// The covariance matrix, or without `center` the second moments about 0.
    pub fn covariance(&self, center: bool, ddof: f64) -> Result<Matrix> {
        assert_eq!(self.extent, Extent::Full);
        let (divisor, cols) = (self.tally.divisor(ddof)?, self.columns.len());
        let mut matrix = Matrix::zeros(cols, cols)?;
        for (i, a) in self.columns.iter().enumerate() {
            for (j, b) in self.columns[..=i].iter().enumerate() {
                let of_means = if center { 0.0 } else { a.reference * b.reference / divisor };
                matrix[(i, j)] = shifted(self.products[(i, j)] / divisor, a.exponent + b.exponent) + of_means;
            }
        }
        matrix.mirror();
        Ok(matrix)
    }
}

/// `x * 2^exponent`. The exponent is nearly always 0.
#[inline]
pub fn shifted(x: f64, exponent: i32) -> f64 {
    if exponent == 0 { x } else { scalbn(x, exponent) }
}

/// The power of two that brings `size` near 1. It and its inverse are normal numbers, and for 0 it is 0.
pub fn exponent_of(size: f64) -> i32 {
    if size > 0.0 { ilogb(size).clamp(-1020, 1020) } else { 0 }
}

fn is_safe(deviation: f64) -> bool {
    deviation == 0.0 || (1.0 / SAFE_DEVIATION..SAFE_DEVIATION).contains(&deviation.abs())
}
