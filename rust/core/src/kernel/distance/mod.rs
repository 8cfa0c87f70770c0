//! Kernels over pairs of rows. It imports `simd`, `data` and `gemm`.
//!
//! [`tile`] computes all squared distances between two sets of points, and hands them to an epilogue such as
//! [`inverse_power`]. [`pairs`] has the loops over given weights, over lists of edges and over classes.

pub mod inverse_power;
pub mod pairs;
pub mod tile;
