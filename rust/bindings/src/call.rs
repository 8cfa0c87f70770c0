//! Calls into the core: the GIL, Ctrl-C, and errors.

use karhunen_core::kernel::pool;
use karhunen_core::{Error, Result};
use pyo3::create_exception;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

create_exception!(karhunen, ConvergenceError, PyRuntimeError, "An iteration ended without meeting its check.");
create_exception!(karhunen._core, NotFiniteError, PyValueError, "Its arguments are (row, column, whether it is NaN).");
create_exception!(karhunen._core, EmptyColumnError, PyValueError, "Its argument is a column in which no cell counts.");

/// Less work than this keeps the GIL, for taking it back from a busy thread can cost milliseconds.
const RELEASE_PRODUCTS: f64 = 50e3;

/// Runs `work`, which takes about this many multiply-adds.
pub fn run<R: Send>(py: Python, products: f64, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    if products < RELEASE_PRODUCTS { work() } else { py.detach(work) }.map_err(translate)
}

pub fn translate(error: Error) -> PyErr {
    match error {
        Error::NotFinite { row, column, missing } => NotFiniteError::new_err((row, column, missing)),
        Error::EmptyColumn(column) => EmptyColumnError::new_err(column),
        Error::Invalid(message) => PyValueError::new_err(message),
        Error::Memory(message) => PyMemoryError::new_err(message),
        Error::Convergence(message) => ConvergenceError::new_err(message),
        Error::Interrupted => Python::attach(PyErr::take).unwrap_or_else(|| PyKeyboardInterrupt::new_err(())),
    }
}

/// Runs Python's signal handlers, and leaves what one raises for [`translate`].
fn signalled() -> bool {
    Python::try_attach(|py| py.check_signals().map_err(|error| error.restore(py)).is_err()).unwrap_or(false)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    pool::on_interrupt(signalled);
    module.add("ConvergenceError", module.py().get_type::<ConvergenceError>())?;
    module.add("EmptyColumnError", module.py().get_type::<EmptyColumnError>())?;
    module.add("NotFiniteError", module.py().get_type::<NotFiniteError>())
}
