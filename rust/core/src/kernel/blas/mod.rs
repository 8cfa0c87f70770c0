//! Small routines like those of BLAS. It imports `simd`, `data` and `gemm`.
//!
//! [`level1`] works on vectors, [`symv`] on a symmetric matrix, [`spmm`] on sparse rows, and [`rotations`] serves Jacobi.

pub mod level1;
pub mod rotations;
pub mod spmm;
pub mod symv;
