//! The E-steps of fits around gaps: many small symmetric systems, solved one in each lane.
//!
//! [`gappy`] lists the gaps of a block and inverts the systems. [`precision`] serves the whole covariance, [`posterior`]
//! the factor models, and [`conditional`] the filling of new rows. [`observed`] sums the cells of each column.
//! The folder may import `simd`, `data`, `gemm` and `blas`.

pub mod conditional;
pub mod gappy;
pub mod observed;
pub mod posterior;
pub mod precision;
