//! The checks of weights that the user gives for each pair, as a matrix or a graph.
//!
//! Comparing each entry with its mirror image would read memory out of order. So an [`Audit`] compares two sums for
//! each row instead (Freivalds, 1977), and only weights that fail it get an [`Inspection`] entry by entry.

use libm::{ilogb, scalbn};

use crate::kernel::blas::level1;
use crate::linalg::orthonormalize::random_rows;
use crate::runtime::error::require;
use crate::runtime::memory;
use crate::{Error, Result};

/// Two sums of the same terms in different orders agree to this share of a row's degree.
const SUMS_AGREE: f64 = 1e-12;
/// Rounding may make mirror images differ by these shares of the largest weight, in `f64` and in `f32`.
const ASYMMETRY: [f64; 2] = [1e-10, 1e-5];
/// Between this and its inverse, the sum of the weights needs no change of units.
const SAFE_MASS: f64 = 1e100;

/// A fixed, patternless number from 1 to 2 for each row.
pub(super) fn marks(rows: usize) -> Result<Vec<f64>> {
    let mut marks = memory::zeros::<f64>(rows)?;
    random_rows(0, |_| false)(&mut marks);
    marks.iter_mut().for_each(|mark| *mark += 1.5);
    Ok(marks)
}

/// Sums over some of the weights, for each row.
pub(super) struct Audit {
    /// The sum of its row and its column in the lower triangle.
    pub degrees: Vec<f64>,
    /// The sums of its row right of the diagonal and of its column below it, each entry times the other index's mark.
    pub right: Vec<f64>,
    pub below: Vec<f64>,
    pub least: f64,
}

impl Audit {
    pub fn new(rows: usize) -> Result<Self> {
        Ok(Self { degrees: memory::zeros(rows)?, right: memory::zeros(rows)?, below: memory::zeros(rows)?, least: 0.0 })
    }

    /// Notes the entry at (i, j).
    #[inline]
    pub fn note(&mut self, i: usize, j: usize, weight: f64, marks: &[f64]) {
        if j < i {
            self.degrees[i] += weight;
            self.degrees[j] += weight;
            self.below[j] += weight * marks[i];
        } else if j > i {
            self.right[i] += weight * marks[j];
        }
        self.least = self.least.min(if i == j { 0.0 } else { weight });
    }

    /// Adds an audit that may cover fewer rows.
    pub fn merge(&mut self, other: &Self) {
        let ours = [&mut self.degrees, &mut self.right, &mut self.below];
        for (ours, theirs) in ours.into_iter().zip([&other.degrees, &other.right, &other.below]) {
            level1::add_multiple(&mut ours[..theirs.len()], 1.0, theirs);
        }
        self.least = self.least.min(other.least);
    }

    /// Whether the weights are of a size that can be summed as they are.
    pub fn is_moderate(&self) -> bool {
        (1.0 / SAFE_MASS..SAFE_MASS).contains(&level1::sum(&self.degrees))
    }

    /// Whether they are also symmetric, finite and not negative.
    pub fn passes(&self) -> bool {
        let agrees = |i: usize| (self.right[i] - self.below[i]).abs() <= SUMS_AGREE * self.degrees[i];
        self.least >= 0.0 && self.is_moderate() && (0..self.degrees.len()).all(agrees)
    }
}

/// What has been seen of the entries and their mirror images.
#[derive(Default)]
pub(super) struct Inspection {
    /// The largest entry of the lower triangle.
    largest: f64,
    /// The entry that differs most from its mirror image, and that image.
    worst: ((usize, usize), f64, f64),
}

impl Inspection {
    /// Checks the entry of the lower triangle that the user knows as `place`, and its mirror image.
    #[inline]
    pub fn see(&mut self, place: (usize, usize), weight: f64, image: f64) -> Result<()> {
        for (place, weight) in [((place.1, place.0), image), (place, weight)] {
            require!(
                (0.0..f64::INFINITY).contains(&weight),
                "pairs has {weight:?} at {place:?}, but must be finite and not negative. Use 0 to leave a pair out."
            );
        }
        self.merge(&Self { largest: weight, worst: (place, weight, image) });
        Ok(())
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.largest = self.largest.max(other.largest);
        if (other.worst.1 - other.worst.2).abs() > (self.worst.1 - self.worst.2).abs() {
            self.worst = other.worst;
        }
    }

    /// Judges the whole, and returns the power of two that brings the largest weight's square root near 1.
    pub fn conclude(&self, single: bool) -> Result<f64> {
        let (place, weight, image) = self.worst;
        if (weight - image).abs() > ASYMMETRY[usize::from(single)] * self.largest {
            return Err(Error::Invalid(format!(
                "pairs is not symmetric: it has {weight:?} at {place:?} but {image:?} across the diagonal. \
                 Pass (pairs + pairs.T) / 2."
            )));
        }
        require!(self.largest > 0.0, "pairs gives no pair any weight. Put a weight above 0 off its diagonal.");
        Ok(scalbn(1.0, -ilogb(self.largest) / 2))
    }
}
