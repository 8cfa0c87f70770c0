//! Kernels with one problem in each lane.

pub mod interleave;
pub mod lane_products;
