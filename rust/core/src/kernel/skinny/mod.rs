//! Products with a few vectors.

pub mod axpy;
pub mod bands;
pub mod dot;
pub mod fused;
pub mod in_place;
pub mod lines;
pub mod threaded;
