//! The fits, one folder for each kind of data.

pub mod batch;
pub mod dense;
pub mod missing;
pub mod pairwise;
pub mod sparse;
pub mod tensor;
