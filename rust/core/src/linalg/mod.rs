//! Linear algebra that knows nothing of statistics.
//!
//! - [`eigen`] has the eigensolvers, [`sign`] the sign rule for their vectors, and [`tolerances`] the numbers that
//!   decide accuracy throughout the crate.
//! - [`cholesky`], [`banded`] and [`orthonormalize`] factorise, and [`checks`] tests a matrix that a user gives.
//! - [`dense`] lets one algorithm serve a matrix, and a small matrix in each SIMD lane.
//! - [`anderson`] accelerates a fixed-point iteration, and [`lbfgs`] minimises a smooth loss.
//!
//! The folder may import `kernel` and `runtime`.

pub mod anderson;
pub mod banded;
pub mod checks;
pub mod cholesky;
pub mod dense;
pub mod eigen;
pub mod lbfgs;
pub mod orthonormalize;
pub mod sign;
pub mod tolerances;

/// The error of a `method` that has used up its steps. It names no option, for not every caller has one.
fn not_converged(method: &str) -> crate::Error {
    crate::Error::Convergence(format!("{method} did not converge. Scale the columns to similar sizes, and try again."))
}
