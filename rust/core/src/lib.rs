//! The numerics of karhunen. Every fit takes the same steps:
//!
//! rows ([`kernel::table`]) → [`moments`], or an operator → eigenpairs ([`eigen`]) → a [`model`]
//!
//! [`fit`] leads from the first to the last, and [`project`] applies a model to rows.

pub mod analysis;
pub mod kernel;
pub mod linalg;
pub mod model;
pub mod moments;
pub mod pca;
pub mod runtime;

pub use runtime::error::{Error, Result};

/// Told by a long call how many more of its steps are done. An error ends the call.
pub type Progress<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);
