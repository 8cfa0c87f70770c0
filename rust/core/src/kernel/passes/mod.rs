//! Whole passes over a table.

pub mod combine;
pub mod fold;
pub mod normal_operator;
pub mod project;
pub mod small_syrk;
pub mod syrk;
pub mod wide_gram;
