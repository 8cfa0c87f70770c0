//! Other coordinates of rows than their principal components, each found by a search that starts from a PCA.
//!
//! [`ica`] turns whitened rows until their coordinates are independent, and [`pursuit`] seeks the views of them that are
//! least like a normal cloud. A [`bottleneck`] network bends the principal subspace. [`square`] has the functions of
//! small matrices that they share. The folder may import `model` and the layers below it.

pub mod bottleneck;
pub mod ica;
pub mod pursuit;
mod square;
