//! Factorisations, eigensolvers, and the acceleration of iterations.

pub mod anderson;
pub mod cholesky;
pub mod eigen;
pub mod orthonormalize;
pub mod tolerances;
