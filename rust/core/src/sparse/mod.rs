//! Sparse rows, which are never made dense.

mod compressed;

pub use self::compressed::{Buffer, Compressed, Indices, check_indices};
