//! The module `karhunen._core`: it converts arguments, releases the GIL, calls the core and translates its errors.
//!
//! The Python package checks arguments first, and words the errors that need the names of columns.
//!
//! [`arrays`] and [`lists`] convert arguments and results, [`call`] and [`progress`] run the core, and [`runtime`] sets
//! it up. [`pca`] has the kinds of PCA, and each other file exposes one feature. None holds numerics, and any may
//! import any layer of the core.

mod analysis;
mod arrays;
mod call;
mod embed;
mod latent;
mod linalg;
mod lists;
mod manifold;
mod model;
mod pca;
mod progress;
mod runtime;
mod statistics;
mod validation;

use pyo3::prelude::*;

// The arrays that a call reads and the sums of a `Moments` rely on the GIL, so a free-threaded Python turns it on.
#[pymodule(gil_used = true)]
fn _core(module: &Bound<PyModule>) -> PyResult<()> {
    analysis::register(module)?;
    arrays::load_numpy(module.py())?;
    call::register(module)?;
    embed::register(module)?;
    latent::register(module)?;
    linalg::register(module)?;
    lists::register(module)?;
    manifold::register(module)?;
    model::register(module)?;
    pca::register(module)?;
    runtime::register(module)?;
    statistics::register(module)?;
    validation::register(module)?;
    Ok(())
}
