//! Kernels with one small problem in each lane of a vector, like compact batched BLAS. It imports `simd` and `data`.
//!
//! [`interleave`] brings the tables into lanes and the results back, and [`lane_products`] multiplies them there.
//! [`lane_matrix`] is a matrix in each lane.

pub mod interleave;
pub mod lane_matrix;
pub mod lane_products;
