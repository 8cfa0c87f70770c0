//! The E-steps of fits around gaps.

pub mod conditional;
pub mod expectation;
pub mod gappy;
pub mod precision;
