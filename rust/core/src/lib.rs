//! The numerics of karhunen. Every fit takes the same steps:
//!
//! rows → [`moments`], or an operator → eigenpairs ([`linalg::eigen`]) → a [`model`]
//!
//! [`pca::dense::fit`] leads from the first to the last, and [`model::project`] applies a model to rows. Each layer
//! imports only those before it: [`runtime`], [`kernel`], [`linalg`], [`moments`], [`model`], [`pca`], [`analysis`],
//! [`latent`], [`embed`], [`manifold`].

pub mod analysis;
pub mod embed;
pub mod kernel;
pub mod latent;
pub mod linalg;
pub mod manifold;
pub mod model;
pub mod moments;
pub mod pca;
pub mod runtime;

pub use runtime::error::{Error, Result};

/// Told by a long call how many more of its steps are done. An error ends the call.
pub type Progress<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);
