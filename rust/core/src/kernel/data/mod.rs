//! What the kernels read and write. It imports only `simd`.
//!
//! A [`table`] is the user's data where it lies, in any type and layout, and a [`stack`] is several of them.
//! [`standardized`] says how a table is centred, scaled and weighted as it is read. A [`matrix`] is our own, and a
//! [`view`] borrows one.

pub mod blank;
pub mod matrix;
pub mod stack;
pub mod standardized;
pub mod table;
pub mod view;
