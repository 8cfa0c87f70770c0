//! PCA of sparse rows, which are never made dense.
//!
//! - `compressed` reads the user's CSR or CSC arrays in place, `cells` scales and centres entries as they are read, and
//!   `tiles` cuts the matrix into the pieces that threads share.
//! - `centered` multiplies vectors by the standardised rows, as a sparse matrix less one of rank one. `gram` forms
//!   their Gram matrix, and `residual` sums what some components leave of them.
//! - `moments` finds the columns' means and variances, `fit` offers all this to the solvers, and `project` scores rows.
//!
//! It may import `pca::dense`, whose fit it feeds, and the layers below `pca`.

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
