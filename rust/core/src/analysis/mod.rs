//! What is computed from a fit, and is too long a loop for NumPy.

pub mod derive;
pub mod regression;
pub mod resample;
pub mod rotation;
pub mod rows;
