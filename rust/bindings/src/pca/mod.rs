//! A file for each kind of PCA. [`fit`] also has the options that all of them share.

mod batch;
pub mod fit;
pub mod gaps;
mod mixed;
pub mod moments;
mod pairs;
mod passes;
mod robust;
pub mod sparse;
mod tensor;

use pyo3::prelude::*;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    batch::register(module)?;
    fit::register(module)?;
    gaps::register(module)?;
    mixed::register(module)?;
    moments::register(module)?;
    pairs::register(module)?;
    passes::register(module)?;
    robust::register(module)?;
    sparse::register(module)?;
    tensor::register(module)?;
    Ok(())
}
