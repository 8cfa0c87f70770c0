//! The SIMD loops, behind safe interfaces. Apart from `runtime`, which is all that they import, no other code is unsafe.
//!
//! Each folder imports only those above it:
//!
//! | Folder | What it holds |
//! |---|---|
//! | [`simd`] | The choice of instruction set, vector functions and prefetching |
//! | [`data`] | Matrices, the user's tables where they lie, and their standardisation |
//! | [`gemm`] | Packing, the micro-kernel, the matrix product, and all block sizes |
//! | [`blas`] | Vector operations, SYMV, sparse rows times dense ones, and rotations |
//! | [`skinny`] | A table times a few vectors, without packing |
//! | [`batched`] | Loops with one small problem in each lane |
//! | [`passes`] | Whole passes over a table: SYRK, scores, and the normal operator |
//! | [`distance`] | Loops over pairs of rows |
//! | [`em`] | The E-steps for missing cells |
//!
//! Some words recur. Z is a table as it is read: centred, scaled and weighted. A *line* of a table is a row or a
//! column, whichever runs along memory. A *strip* is as many floats as fill a cache line. A *panel* is a block that has
//! been packed for the micro-kernel, and a *tile* is the block of a product that the registers hold. The *depth* of a
//! product is the length of its sums, and a *run* is the part of that which is summed in registers.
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
