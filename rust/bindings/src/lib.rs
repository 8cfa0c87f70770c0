//! The module `karhunen._core`: it converts arguments, releases the GIL, calls the core and translates its errors.
//!
//! The Python package checks arguments first, and words the errors that need the names of columns.
//!
//! [`arrays`] and [`lists`] convert arguments and results, [`call`] and [`progress`] run the core, and [`runtime`] sets
//! it up. Each other file exposes one feature, and holds no numerics. Any file may import any layer of the core.

mod analysis;
mod arrays;
mod batch;
mod call;
mod embed;
mod fit;
mod gaps;
mod latent;
mod linalg;
mod lists;
mod manifold;
mod mixed;
mod model;
mod moments;
mod pairs;
mod passes;
mod progress;
mod robust;
mod runtime;
mod sparse;
mod statistics;
mod tensor;
mod validation;

use pyo3::prelude::*;

// The arrays that a call reads and the sums of a `Moments` rely on the GIL, so a free-threaded Python turns it on.
#[pymodule(gil_used = true)]
fn _core(module: &Bound<PyModule>) -> PyResult<()> {
    analysis::register(module)?;
    arrays::load_numpy(module.py())?;
    batch::register(module)?;
    call::register(module)?;
    embed::register(module)?;
    fit::register(module)?;
    gaps::register(module)?;
    latent::register(module)?;
    linalg::register(module)?;
    lists::register(module)?;
    mixed::register(module)?;
    manifold::register(module)?;
    model::register(module)?;
    moments::register(module)?;
    pairs::register(module)?;
    passes::register(module)?;
    robust::register(module)?;
    runtime::register(module)?;
    sparse::register(module)?;
    statistics::register(module)?;
    tensor::register(module)?;
    validation::register(module)?;
    Ok(())
}
