//! The numbers that decide accuracy, each with its reason. docs/accuracy.md states the promises that they keep.
//!
//! A limit that concerns only the inside of one algorithm, such as its number of sweeps, stays in that algorithm's file.

use crate::kernel::simd::lanes::Lanes;

/// The type in which cells were stored, or in which short runs of products are summed. Totals are always `f64`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Single,
    Double,
}

impl Precision {
    /// The spacing of this type's numbers at 1.
    pub const fn epsilon(self) -> f64 {
        match self {
            Self::Single => f32::EPSILON as f64,
            Self::Double => f64::EPSILON,
        }
    }

    /// The error of an eigenvalue of a matrix summed in this precision, as a share of its eigenvector's size.
    pub fn matrix_error(self) -> f64 {
        match self {
            Self::Single => 5e-7,
            Self::Double => 32.0 * f64::EPSILON,
        }
    }

    /// The relative error that is promised for a kept eigenvalue of data in this precision.
    pub fn promise(self) -> f64 {
        match self {
            Self::Single => 1e-3,
            Self::Double => 1e-6,
        }
    }

    /// An eigenvalue above this share of the largest is covered by the promise, and so is never taken for rounding.
    pub const fn always_kept(self) -> f64 {
        match self {
            Self::Single => 1e-6,
            Self::Double => 1e-16,
        }
    }
}

// When an iteration stops.

/// A pair has converged when ‖C v - λ v‖ is this share of λ, which bounds the eigenvalue's error by as much.
pub const TOLERANCE: f64 = 1e-9;
/// The same for `f32` data, whose promises it keeps a hundred times over.
pub const SINGLE_TOLERANCE: f64 = 1e-7;
/// The same for a small problem. It makes the components as good as a direct solver's, for a third more steps.
pub const FINE_TOLERANCE: f64 = 1e-13;

// Columns of different sizes.

/// One run of an iteration resolves eigenvalues down to this share of its largest. Smaller ones get another.
pub const LEVEL: f64 = 1e-5;
/// The same for a direct solve. It errs by up to ten ε of the largest, which keeps these within a relative 1e-10.
pub const DIRECT_LEVEL: f64 = 1e-4;
/// Variances that differ by more than this factor can make eigenvalues below that without any dependence.
pub const GRADED: f64 = 1e4;
/// A variance below this share of the largest is lost in any sum with that, such as a trace or a Gram matrix: the
/// promised 1e-6 of it is the sum's last bit.
pub const STRONGLY_GRADED: f64 = 1e-10;
/// Vectors span a column if less than this share of its axis's square lies outside them. The column then holds no
/// larger a share of what they leave, and any other column loses less than the promised 1e-6 of that to cancellation.
pub const SPANNED: f64 = 1e-8;
/// The share of a spanned column's variance that a vector may keep after it has twice been cleared of the spanning ones.
pub const LEAST_BESIDE: f64 = f64::EPSILON * f64::EPSILON;

// What counts as zero.

/// The eigenvalue that rounding can feign in a product with a stored matrix, as a share of its trace.
pub const MATRIX_NOISE: f64 = 8.0 * f64::EPSILON;
/// The same for a product with the rows and back, in which a score's rounding enters only squared.
pub const ROWS_NOISE: f64 = 256.0 * f64::EPSILON * f64::EPSILON;

/// An eigenvalue, or 0 if the rounding of the stored cells explains it.
///
/// `rounding` is the variance that it may have added along the eigenvector, and `limit` is [`Precision::always_kept`]
/// times the largest eigenvalue.
#[inline(always)]
pub fn unless_rounding<L: Lanes>(value: L, rounding: L, limit: L) -> L {
    value.select(value.above(rounding), value.splat(0.0).select(limit.above(value), value))
}

// The range of `f64`.

/// Between this and its inverse, a deviation can be squared and summed with no fear of overflow or underflow.
pub const SAFE_DEVIATION: f64 = 1e100;
/// A model leaves deviations within this power of two of 1 as they are, for the solvers square variances once more.
pub const PLAIN_EXPONENT: i32 = 100;
/// In a matrix of unit size, entries whose squares sum to less than this are dropped, for rotating them would underflow.
pub const NEGLIGIBLE_SQUARE: f64 = 1e-280;

// Centring.

/// A way to sum squares about a point that is not quite the mean, and to correct for that afterwards.
///
/// The correction multiplies the rounding error by the mean square over the variance. Each way has the least limit on
/// that ratio which ordinary data seldom exceeds, and beyond its limit centres again. The limit is the discriminant.
#[derive(Debug, Clone, Copy)]
pub enum Centering {
    /// About a sample's mean, with weights. A few heavy rows leave the rounding of all the others in their sums.
    Weighted = 2,
    /// About 0, as sparse columns are. One that exceeds this is three quarters full, so it is cheap to centre.
    Implicit = 4,
    /// About a sample's mean. A sample of a quarter of the rows cannot exceed 5.
    Sampled = 6,
    /// About the first few rows, in many problems at once, all of which wait if one must be summed again.
    FirstRows = 16,
    /// About an anchor for each class of rows. One column that exceeds this costs another pass over all.
    Anchors = 32,
    /// About the first observation of a tensor, which may be an unusual one. Two digits are lost at most.
    FirstObservation = 100,
    /// Over pairs of rows in the Laplacian form, for the trace. Its rounding, up to 20 ε, then stays under 1e-12 of that.
    Laplacian = 128,
    /// The same for one column, whose eigenvalue is promised to 1e-10.
    LaplacianColumn = 8192,
}

impl Centering {
    /// The most that the correction may multiply the rounding error by.
    #[inline(always)]
    pub fn limit(self) -> f64 {
        f64::from(self as u16)
    }

    /// Whether taking `squared_mean` from `mean_square` cancels too much.
    #[inline(always)]
    pub fn cancels<L: Lanes>(self, squared_mean: L, mean_square: L) -> L::Mask {
        squared_mean.above(mean_square * mean_square.splat(1.0 - 1.0 / self.limit()))
    }
}
