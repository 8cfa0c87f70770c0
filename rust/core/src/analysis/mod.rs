//! What is computed from a fit, and is too long a loop for NumPy.

pub mod resample;
pub mod rotation;
