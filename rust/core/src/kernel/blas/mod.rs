//! Small routines like those of BLAS.

pub mod level1;
pub mod rotations;
pub mod spmm;
pub mod symv;
