//! Whole passes over a standardised table Z, shared among the threads. It imports every folder but `distance` and `em`.
//!
//! [`syrk`] forms Zᵀ Z, with [`small_syrk`] for a few columns, and [`wide_gram`] forms Z Zᵀ for a few rows. [`project`]
//! forms Z W and [`combine`] W Z. [`product_map_product`] forms f(V Zᵀ) Z, of which [`normal_operator`] is the plainest
//! case. [`byte_syrk`] forms Xᵀ X of bytes exactly, and [`deflated_syrk`] forms Zᵀ Z in parts of different sizes.
//! [`squares`] forms only its diagonal.

pub mod byte_syrk;
pub mod combine;
pub mod copy;
pub mod deflated_syrk;
pub mod fold;
pub mod normal_operator;
pub mod product_map_product;
pub mod project;
pub mod small_syrk;
pub mod squares;
pub mod syrk;
pub mod wide_gram;
