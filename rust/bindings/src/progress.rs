//! Calls into the core that report to a progress bar.

use std::sync::OnceLock;

use karhunen_core::{Error, Progress, Result};
use pyo3::prelude::*;

use crate::call::run;

/// As [`run`], for work that reports to `advance`, which `karhunen._base._progress.progress_bar` yields.
///
/// Any thread may report. An exception in `advance`, such as that of Ctrl-C, ends the work and is raised.
pub fn run_reporting<R: Send>(
    py: Python,
    products: f64,
    advance: Option<Py<PyAny>>,
    work: impl FnOnce(Progress) -> Result<R> + Send,
) -> PyResult<R> {
    let Some(advance) = advance else { return run(py, products, || work(&|_| Ok(()))) };
    let raised = OnceLock::new();
    let report = |count: usize| {
        Python::attach(|py| advance.call1(py, (count,)).map(drop)).map_err(|error| {
            raised.get_or_init(|| error);
            Error::Interrupted
        })
    };
    // However small the work, the GIL must be free for the threads that report.
    let result = run(py, f64::INFINITY, || work(&report));
    raised.into_inner().map_or(result, Err)
}
