//! Coordinates for points that are known by their pairs: [`kernel`] PCA, and multidimensional scaling ([`mds`]).
//!
//! Kernel PCA and classical scaling are one solver, [`spectral`], which finds the leading eigenpairs of a doubly centred
//! matrix. [`blocks`] multiplies with that matrix, whether it is stored or rebuilt. [`pairs`] reads the matrices that
//! users give. The folder may import `pca`, and the layers below that.

pub mod blocks;
pub mod kernel;
pub mod mds;
pub mod pairs;
pub mod spectral;
