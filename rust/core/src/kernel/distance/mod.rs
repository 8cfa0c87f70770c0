//! Kernels over pairs of rows. It imports `simd`, `data`, `gemm` and `blas`.
//!
//! [`tile`] computes all squared distances between two sets of points, and hands them to an epilogue such as
//! [`inverse_power`]. [`pairs`] has the loops over given weights, over lists of edges and over classes. [`kernels`] fills
//! blocks of a kernel matrix, and [`stress`] sums the loss of multidimensional scaling and its gradient.
//! [`survey`] checks a matrix of pairs, and [`symm`] multiplies with it. [`nearest`] finds the nodes that are nearest to each row.

pub mod inverse_power;
pub mod kernels;
pub mod nearest;
pub mod pairs;
pub mod stress;
pub mod survey;
pub mod symm;
pub mod tile;
