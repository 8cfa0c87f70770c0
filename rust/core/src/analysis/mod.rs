//! What is computed from a fitted model and its rows, where the loop is too long for NumPy or must heed Ctrl-C.
//!
//! This is the top layer: it may import any other, and only the bindings import it.
//!
//! - [`correlation`]: the determinant and the partial correlations behind Bartlett's test and KMO.
//! - [`derive`]: a model with other signs, or as one affine map.
//! - [`linkage`]: hierarchical clustering.
//! - [`regression`]: least squares on scores.
//! - [`resample`]: parallel analysis and the bootstrap.
//! - [`rotation`]: varimax, quartimax and oblimin.
//! - [`rows`]: T², Q and cos² of each row.
//! - [`validation`]: cross-validation of the number of components.

pub mod correlation;
pub mod derive;
pub mod linkage;
pub mod regression;
pub mod resample;
pub mod rotation;
pub mod rows;
pub mod validation;
