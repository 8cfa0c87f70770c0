//! Lists of Python floats as arrays. NumPy looks at each item twice, which takes longer than a fit of them.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyList};

use crate::arrays::Output;

/// Copies `row` to `out`, if it is a list of as many floats.
fn copy_row(row: &Bound<PyAny>, out: &mut [f64]) -> Option<()> {
    let row = row.cast_exact::<PyList>().ok().filter(|row| row.len() == out.len())?;
    row.iter().zip(out).try_for_each(|(item, out)| item.cast_exact::<PyFloat>().ok().map(|item| *out = item.value()))
}

/// The array of a list of floats, or of a list of such lists of one length. Anything else gives `None`.
#[pyfunction]
fn read_floats<'py>(list: &Bound<'py, PyList>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Ok(first) = list.get_item(0) else { return Ok(None) };
    let Ok(row) = first.cast_exact::<PyList>() else {
        let mut out = Output::new(list.py(), &[list.len()])?;
        return Ok(copy_row(list, out.slice()).map(|()| out.into_any()));
    };
    let cols = row.len();
    if cols == 0 || !list.iter().all(|row| row.cast_exact::<PyList>().is_ok_and(|row| row.len() == cols)) {
        return Ok(None);
    }
    let mut out = Output::new(list.py(), &[list.len(), cols])?;
    let copied = list.iter().zip(out.slice().chunks_mut(cols)).try_for_each(|(row, out)| copy_row(&row, out));
    Ok(copied.map(|()| out.into_any()))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(read_floats, module)?)
}
