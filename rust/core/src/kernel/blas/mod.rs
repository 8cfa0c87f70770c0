//! Small routines like those of BLAS. It imports `simd`, `data` and `gemm`.
//!
//! [`level1`] works on vectors, [`symv`] on a symmetric matrix, and [`spmm`] on sparse rows. [`householder`] serves
//! the reduction to tridiagonal form, and [`rotations`] serves Jacobi.

pub mod householder;
pub mod level1;
pub mod rotations;
pub mod spmm;
pub mod symv;
