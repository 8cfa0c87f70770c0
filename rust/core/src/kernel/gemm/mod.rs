//! The general matrix product, in the layers of BLIS.

pub mod block_sizes;
pub mod driver;
pub mod macrokernel;
pub mod microkernel;
pub mod operand;
pub mod pack;
pub mod pack_loop;
pub mod widen;
