//! Skinny GEMM: a table times a few vectors, without packing. It imports `simd`, `data`, `gemm` and `blas`.
//!
//! Callers use [`operator::Operator`], which chooses among three kernels: [`dot`] and [`axpy`], which read [`lines`] of
//! floats in place, and [`fused`], which takes any table. [`threaded`] has the products of a basis of long vectors.

pub mod axpy;
pub mod dot;
pub mod fused;
pub mod lines;
pub mod operator;
pub mod threaded;
