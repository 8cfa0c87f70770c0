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
