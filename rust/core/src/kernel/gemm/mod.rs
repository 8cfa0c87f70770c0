//! The matrix product C ± A B (GEMM), in the layers of BLIS. It imports `simd` and `data`.
//!
//! The [`driver`] cuts a product into blocks and tasks. [`pack`] copies a block of a table into a panel, by way of
//! [`pack_loop`], which standardises the cells, and `loader` and [`widen`], which convert them. The [`macrokernel`] covers
//! a block of the [`target`] with tiles, and the [`microkernel`] computes one tile from two [`operand`]s.
//! [`block_sizes`] has all sizes. [`byte_pack`] packs bytes for products in integers.

pub mod block_sizes;
pub mod byte_pack;
pub mod driver;
mod loader;
pub mod macrokernel;
pub mod microkernel;
pub mod operand;
pub mod pack;
pub mod pack_loop;
pub mod target;
pub mod widen;
