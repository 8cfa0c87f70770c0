//! SIMD loops, threads and memory, behind safe interfaces. All unsafe code of this crate is here.
//!
//! A product is three layers: `squares` reads a block of a [`table`], standardising it on the way; [`pack`] stores it in
//! a panel that [`tile`] multiplies, or [`thin`] multiplies it at once with a few vectors; [`product`], [`passes`],
//! [`scores`], [`covariance`] and [`combine`] cut the work into blocks and tasks. [`blend`] and [`dots`] multiply a
//! few vectors with long [`lines`] as those lie, and [`linear`] does the standardising around them.
#![allow(unsafe_code)]

pub mod batched;
pub mod blas;
pub mod data;
pub mod distance;
pub mod em;
pub mod gemm;
pub mod passes;
pub mod simd;
pub mod skinny;
