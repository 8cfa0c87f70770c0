//! Calls into the core: the GIL, Ctrl-C, and errors.

use std::cell::Cell;

use karhunen_core::runtime::pool;
use karhunen_core::{Error, Result};
use pyo3::create_exception;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

create_exception!(karhunen, ConvergenceError, PyRuntimeError, "An iteration ended without meeting its check.");
create_exception!(karhunen._core, NotFiniteError, PyValueError, "Its arguments are (row, column, whether it is NaN).");

/// Less work than this keeps the GIL, for taking it back from a busy thread can cost milliseconds.
const RELEASE_PRODUCTS: f64 = 200e3;

thread_local! {
    /// The process in which this thread was last looked at, and whether it is Python's main thread there.
    static THREAD: Cell<(u32, bool)> = const { Cell::new((0, false)) };
}

/// The Python string for a literal, made once.
///
/// PyO3's macro of this name holds a lock while it waits for the GIL. If another thread forks then, the child hangs.
macro_rules! intern {
    ($py:expr, $text:literal) => {{
        use pyo3::types::PyString;
        static STRING: once_cell::race::OnceBox<pyo3::Py<PyString>> = once_cell::race::OnceBox::new();
        STRING.get_or_init(|| Box::new(PyString::intern($py, $text).unbind())).bind($py)
    }};
}
pub(crate) use intern;

/// Runs `work`, which takes about this many multiply-adds.
pub fn run<R: Send>(py: Python, products: f64, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    if products < RELEASE_PRODUCTS {
        return work().map_err(translate);
    }
    note_thread(py)?;
    py.detach(work).map_err(translate)
}

/// Sets [`THREAD`], once for each thread and again after a fork, which makes the forking thread the main one.
fn note_thread(py: Python) -> PyResult<()> {
    let process = std::process::id();
    if THREAD.get().0 != process {
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        THREAD.set((process, main.eq(threading.call_method0("get_ident")?)?));
    }
    Ok(())
}

/// The Python exception for an error of the core.
pub fn translate(error: Error) -> PyErr {
    match error {
        Error::NotFinite { row, column, missing } => NotFiniteError::new_err((row, column, missing)),
        Error::Invalid(message) => PyValueError::new_err(message),
        Error::Memory(message) => PyMemoryError::new_err(message),
        Error::Convergence(message) => ConvergenceError::new_err(message),
        Error::Interrupted => Python::attach(PyErr::take).unwrap_or_else(|| PyKeyboardInterrupt::new_err(())),
    }
}

/// Runs Python's signal handlers, and leaves what one raises for [`translate`].
///
/// Only the main thread has signals to see. Another must not even take the GIL: the interpreter may be shutting down.
fn signalled() -> bool {
    THREAD.get().1 && Python::attach(|py| py.check_signals().map_err(|error| error.restore(py)).is_err())
}

/// Refuses arguments that the Python package would never pass.
pub fn require(holds: bool, expected: &str) -> PyResult<()> {
    if holds { Ok(()) } else { Err(PyValueError::new_err(format!("Expected {expected}."))) }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    pool::on_interrupt(signalled);
    module.add("ConvergenceError", module.py().get_type::<ConvergenceError>())?;
    module.add("NotFiniteError", module.py().get_type::<NotFiniteError>())
}
