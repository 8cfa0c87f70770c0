//! The numbers that decide accuracy, each with its reason.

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
}

/// A variance below this share of the largest is lost in any sum with that, such as a trace or a Gram matrix: the
/// promised 1e-6 of it is the sum's last bit.
pub const STRONGLY_GRADED: f64 = 1e-10;
/// Vectors span a column if less than this share of its axis's square lies outside them. The column then holds no
/// larger a share of what they leave, and any other column loses less than the promised 1e-6 of that to cancellation.
pub const SPANNED: f64 = 1e-8;
/// The share of a spanned column's variance that a vector may keep after it has twice been cleared of the spanning ones.
pub const LEAST_BESIDE: f64 = f64::EPSILON * f64::EPSILON;
/// The eigenvalue that rounding can feign in a product with a stored matrix, as a share of its trace.
pub const MATRIX_NOISE: f64 = 8.0 * f64::EPSILON;
/// The same for a product with the rows and back, in which a score's rounding enters only squared.
pub const ROWS_NOISE: f64 = 256.0 * f64::EPSILON * f64::EPSILON;
