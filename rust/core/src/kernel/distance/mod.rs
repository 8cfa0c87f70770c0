//! Kernels over pairs of rows.

pub mod inverse_power;
pub mod pairs;
