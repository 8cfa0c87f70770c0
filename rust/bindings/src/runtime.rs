//! Threads and instruction sets.

use karhunen_core::kernel::simd::InstructionSet;
use karhunen_core::runtime::pool;
use karhunen_core::runtime::record::{self, Event};
use pyo3::prelude::*;

/// threadpoolctl tells this library from others of the same file name by this symbol.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub static KARHUNEN_POOL: u8 = 1;

#[pyfunction]
fn threads() -> usize {
    pool::threads()
}

#[pyfunction]
fn set_threads(count: usize) {
    pool::set_threads(count);
}

#[pyfunction]
fn simd() -> &'static str {
    InstructionSet::current().name()
}

/// Caps the instruction set, and tells whether `name` is that of one.
#[pyfunction]
fn cap_simd(name: &str) -> bool {
    InstructionSet::ALL.into_iter().find(|set| set.name() == name).map(InstructionSet::cap).is_some()
}

/// Runs `call`, and lists its events. Each has a name, the threads of a fork, and the seconds since the one before.
#[pyfunction]
fn record_tasks(call: &Bound<PyAny>) -> PyResult<Vec<(&'static str, usize, f64)>> {
    let (result, laps) = record::of(|| call.call0());
    let describe = |(event, seconds)| match event {
        Event::Fork(threads) => ("fork", threads, seconds),
        Event::Mapped => ("mapped", 0, seconds),
        Event::Task => ("task", 0, seconds),
        Event::Join => ("join", 0, seconds),
    };
    result.map(|_| laps.into_iter().map(describe).collect())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_THREADS", pool::MAX_THREADS)?;
    module.add_function(wrap_pyfunction!(threads, module)?)?;
    module.add_function(wrap_pyfunction!(set_threads, module)?)?;
    module.add_function(wrap_pyfunction!(record_tasks, module)?)?;
    module.add_function(wrap_pyfunction!(simd, module)?)?;
    module.add_function(wrap_pyfunction!(cap_simd, module)?)
}
