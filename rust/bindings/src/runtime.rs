//! Threads and instruction sets.

use karhunen_core::kernel::simd::InstructionSet;
use karhunen_core::runtime::pool;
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

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_THREADS", pool::MAX_THREADS)?;
    module.add_function(wrap_pyfunction!(threads, module)?)?;
    module.add_function(wrap_pyfunction!(set_threads, module)?)?;
    module.add_function(wrap_pyfunction!(simd, module)?)?;
    module.add_function(wrap_pyfunction!(cap_simd, module)?)
}
