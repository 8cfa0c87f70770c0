//! Sparse rows, which are never made dense.
//!
//! [`compressed`] reads the user's arrays and [`cells`] maps what it reads. [`centered`] multiplies with the
//! standardised rows as a sparse matrix less one of rank one. [`fit`] and [`project`] put that to use.

mod cells;
mod centered;
mod compressed;
mod fit;
mod gram;
mod moments;
mod project;
mod residual;
mod tiles;

pub use self::compressed::{Buffer, Compressed, Indices, check_indices};
pub use self::project::Projector;
