//! NumPy arrays as the core's tables and matrices, and back. All unsafe code of this crate that touches data is here.
//!
//! The `numpy` crate's borrow check takes a global lock and cannot bind Python code, so it is not used. As with any
//! NumPy function, the caller must not resize or write to an array while a call reads it.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use karhunen_core::kernel::data::matrix::{Matrix, View, ViewMut};
use karhunen_core::kernel::data::stack::Stack;
use karhunen_core::kernel::data::table::{Chunk, Column, Kind, Table};
use karhunen_core::kernel::simd::Real;
use karhunen_core::runtime::memory;
use numpy::ndarray::{ArrayView2, ShapeBuilder};
use numpy::npyffi::{_PyArray_GET_ITEM_DATA as fields, NPY_ARRAY_WRITEABLE, PY_ARRAY_API, npy_intp};
use numpy::prelude::*;
use numpy::{Element, PyArray2, PyArrayDyn, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::call::translate;

/// Loads NumPy's table of C functions. The `numpy` crate would do so on first use, under a lock that a fork can catch.
pub fn load_numpy(py: Python) -> PyResult<()> {
    py.import("numpy")?;
    numpy::dtype::<f64>(py).itemsize();
    Ok(())
}

fn unreadable() -> PyErr {
    PyTypeError::new_err("karhunen._core was given an array of a shape, type or layout that it cannot use.")
}

/// The column that runs along `axis` from the array's first cell, if its type can be read in place.
fn column(array: &Bound<PyUntypedArray>, axis: usize) -> Option<Column> {
    let dtype = array.dtype();
    let kind = match (dtype.kind(), dtype.itemsize()) {
        _ if dtype.is_native_byteorder() == Some(false) => return None,
        (b'f', 8) => Kind::F64,
        (b'f', 4) => Kind::F32,
        (b'f', 2) => Kind::F16,
        // NumPy lacks this type. That of ml_dtypes and our own for raw bits both have this name.
        (b'V', 2) if dtype.typeobj().name().is_ok_and(|name| name == "bfloat16") => Kind::BF16,
        (b'i', 8) => Kind::I64,
        (b'i', 4) => Kind::I32,
        (b'i', 2) => Kind::I16,
        (b'i', 1) => Kind::I8,
        (b'u', 8) => Kind::U64,
        (b'u', 4) => Kind::U32,
        (b'u', 2) => Kind::U16,
        (b'u', 1) => Kind::U8,
        (b'b', 1) => Kind::Bool,
        _ => return None,
    };
    // SAFETY: the pointer is to a live array object.
    let start = unsafe { (*fields(array.as_array_ptr())).data }.cast_const().cast();
    Some(Column { start, step: *array.strides().get(axis)?, kind })
}

/// A 2-D array as a table, or a 1-D one as a single row, if it can be read in place.
pub fn table<'a>(array: &'a Bound<PyUntypedArray>) -> Option<Table<'a>> {
    let first = column(array, 0)?;
    // SAFETY: an array's cells lie in one buffer, which the borrowed array keeps alive.
    unsafe {
        match (array.shape(), array.strides()) {
            (&[rows, cols], &[_, step]) => Some(Table::strided(first, step, rows, cols)),
            (&[cols], &[step]) => Some(Table::strided(Column { step: step * cols as isize, ..first }, step, 1, cols)),
            _ => None,
        }
    }
}

/// A 3-D array as a stack of tables.
pub fn stack<'a>(array: &'a Bound<PyUntypedArray>) -> PyResult<Stack<'a>> {
    let (first, shape) = (column(array, 1).ok_or_else(unreadable)?, array.shape().try_into()?);
    // SAFETY: an array's cells lie in one buffer, which the borrowed array keeps alive.
    Ok(unsafe { Stack::new(first, shape, array.strides()[0], array.strides()[2]) })
}

/// An argument that is a table: an array as for [`table`], a list of 1-D columns of one length, or a tuple of
/// such lists, which are chunks of its rows.
pub enum Cells<'py> {
    Array(Bound<'py, PyUntypedArray>),
    Columns(Vec<Bound<'py, PyUntypedArray>>, Vec<Column>),
    Chunks(Vec<Bound<'py, PyUntypedArray>>, Vec<Chunk>),
}

impl<'py> FromPyObject<'_, 'py> for Cells<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(parts) = object.cast_exact::<PyTuple>() {
            return Self::chunks(&parts);
        }
        let Ok(list) = object.cast_exact::<PyList>() else {
            return Ok(Self::Array(object.cast::<PyUntypedArray>()?.to_owned()));
        };
        let arrays: Vec<Bound<PyUntypedArray>> = list.extract()?;
        let fits = |array: &Bound<PyUntypedArray>| array.ndim() == 1 && array.shape() == arrays[0].shape();
        let columns = arrays.iter().map(|array| column(array, 0).filter(|_| fits(array))).collect::<Option<_>>();
        Ok(Self::Columns(arrays, columns.ok_or_else(unreadable)?))
    }
}

impl<'py> Cells<'py> {
    fn chunks(parts: &Bound<'py, PyTuple>) -> PyResult<Self> {
        let (mut held, mut chunks) = (Vec::new(), Vec::<Chunk>::new());
        for part in parts {
            let Self::Columns(arrays, columns) = part.extract()? else { return Err(unreadable()) };
            let expected = chunks.first().map_or(&columns, |first| &first.columns);
            let forms = expected.iter().map(|column| (column.kind, column.kind.size() as isize));
            if !forms.eq(columns.iter().map(|column| (column.kind, column.step))) {
                return Err(unreadable());
            }
            let start = chunks.last().map_or(0, |last| last.rows.end);
            chunks.push(Chunk { rows: start..start + arrays.first().map_or(0, |array| array.len()), columns });
            held.extend(arrays);
        }
        if chunks.is_empty() { Err(unreadable()) } else { Ok(Self::Chunks(held, chunks)) }
    }

    pub fn table(&self) -> PyResult<Table<'_>> {
        match self {
            Self::Array(array) => table(array).ok_or_else(unreadable),
            Self::Columns(arrays, columns) => {
                // SAFETY: the columns have one length, and `self` holds their arrays.
                Ok(unsafe { Table::of_columns(columns, arrays.first().map_or(0, |a| a.len())) })
            }
            // SAFETY: `chunks` has checked them, and `self` holds their arrays.
            Self::Chunks(_held, chunks) => Ok(unsafe { Table::of_chunks(chunks) }),
        }
    }

    /// The arrays that hold the cells.
    pub fn arrays(&self) -> &[Bound<'py, PyUntypedArray>] {
        match self {
            Self::Array(array) => std::slice::from_ref(array),
            Self::Columns(arrays, _) | Self::Chunks(arrays, _) => arrays,
        }
    }

    /// Whether this is a single row without an axis of rows.
    pub fn is_flat(&self) -> bool {
        matches!(self, Self::Array(array) if array.ndim() == 1)
    }
}

/// An argument that is an array of `T`, copied unless it is aligned and in C order.
pub struct Values<'py, T = f64>(Bound<'py, PyArrayDyn<T>>);

impl<'py, T: Element> FromPyObject<'_, 'py> for Values<'py, T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let array = object.cast::<PyArrayDyn<T>>()?.to_owned();
        let plain = array.is_c_contiguous() && array.is_aligned();
        // Unpickled arrays can lie anywhere in a message's buffer. A subclass's own `copy` could return any layout.
        let copy = || object.py().get_type::<PyUntypedArray>().call_method1("copy", (&array,));
        Ok(Self(if plain { array } else { copy()?.cast_into()? }))
    }
}

impl<'py, T: Element> Values<'py, T> {
    pub fn array(&self) -> Bound<'py, PyUntypedArray> {
        self.0.as_untyped().clone()
    }

    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    pub fn slice(&self) -> &[T] {
        // SAFETY: the array is aligned and contiguous, and `self` holds it.
        if self.0.is_empty() { &[] } else { unsafe { std::slice::from_raw_parts(self.0.data(), self.0.len()) } }
    }
}

impl Values<'_> {
    pub fn to_vec(&self) -> PyResult<Vec<f64>> {
        memory::collect(self.slice().iter().copied()).map_err(translate)
    }

    pub fn view(&self) -> PyResult<View<'_>> {
        let &[rows, cols] = self.shape() else { return Err(unreadable()) };
        Ok(View::new(self.slice(), rows, cols, cols))
    }

    pub fn matrix(&self) -> PyResult<Matrix> {
        Matrix::of(self.view()?).map_err(translate)
    }
}

/// The addresses from an array's lowest byte to its highest.
fn addresses(array: &Bound<PyUntypedArray>) -> std::ops::Range<usize> {
    // SAFETY: the pointer is to a live array object.
    let first = unsafe { (*fields(array.as_array_ptr())).data }.addr();
    if array.is_empty() {
        return first..first;
    }
    let reaches = array.shape().iter().zip(array.strides()).map(|(&size, step)| step.saturating_mul(size as isize - 1));
    reaches.fold(first..first + array.dtype().itemsize(), |range, reach| {
        range.start.saturating_add_signed(reach.min(0))..range.end.saturating_add_signed(reach.max(0))
    })
}

/// An array in C order that only this call writes to.
pub struct Output<'py, T = f64>(Bound<'py, PyUntypedArray>, PhantomData<T>);

impl<'py, T: Element + Copy> Output<'py, T> {
    /// A new array of zeros. Unlike the `numpy` crate's, it fails with `MemoryError`.
    pub fn new(py: Python<'py>, shape: &[usize]) -> PyResult<Self> {
        Self::allocate(py, shape, true)
    }

    /// The same for a kernel that sets every entry before it reads any. Clearing would take a pass on one thread.
    pub fn unset(py: Python<'py>, shape: &[usize]) -> PyResult<Self> {
        Self::allocate(py, shape, false)
    }

    fn allocate(py: Python<'py>, shape: &[usize], is_cleared: bool) -> PyResult<Self> {
        /// NumPy's `zeros` gets a large array from fresh pages, which need no clearing. But it releases the GIL, which
        /// a small call must not, so an array below this size is cleared here.
        const FRESH_BYTES: f64 = 1e6;
        let bytes = shape.iter().fold(size_of::<T>() as f64, |bytes, &size| bytes * size as f64);
        let (axes, sizes) = (shape.len() as _, shape.as_ptr().cast::<npy_intp>().cast_mut());
        let is_small = bytes < FRESH_BYTES;
        if !is_small {
            memory::ensure(bytes, || "That is the size of the result. Pass fewer rows at a time.".into())
                .map_err(translate)?;
        }
        // SAFETY: NumPy reads `axes` sizes, takes over the reference to the type, and returns a new array or null. The
        // array has `bytes` bytes, and all zeros are a valid value of the plain number `T`.
        unsafe {
            let dtype = T::get_dtype(py).into_dtype_ptr();
            let array = match is_small || !is_cleared {
                true => PY_ARRAY_API.PyArray_Empty(py, axes, sizes, dtype, 0),
                false => PY_ARRAY_API.PyArray_Zeros(py, axes, sizes, dtype, 0),
            };
            let array: Bound<PyUntypedArray> = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
            if is_small && is_cleared {
                (*fields(array.as_array_ptr())).data.write_bytes(0, bytes as usize);
            }
            Ok(Self(array, PhantomData))
        }
    }

    /// The caller's array, unless it may overlap one of the `inputs`, which are all the arrays that the call reads.
    pub fn given(object: &Bound<'py, PyAny>, shape: &[usize], inputs: &[Bound<PyUntypedArray>]) -> PyResult<Self> {
        let Values::<T>(array) = object.extract()?;
        // SAFETY: the pointer is to a live array object.
        let writeable = unsafe { (*fields(array.as_array_ptr())).flags } & NPY_ARRAY_WRITEABLE != 0;
        let own = addresses(array.as_untyped());
        let apart = inputs.iter().map(addresses).all(|other| own.start.max(other.start) >= own.end.min(other.end));
        if writeable && apart && array.is(object) && array.shape() == shape {
            Ok(Self(array.as_untyped().clone(), PhantomData))
        } else {
            Err(unreadable())
        }
    }

    pub fn slice(&mut self) -> &mut [T] {
        if self.0.is_empty() {
            return &mut [];
        }
        // SAFETY: the array is an aligned, contiguous and writeable one of `T`, and `self` holds it.
        unsafe { std::slice::from_raw_parts_mut((*fields(self.0.as_array_ptr())).data.cast(), self.0.len()) }
    }

    pub fn into_any(self) -> Bound<'py, PyAny> {
        self.0.into_any()
    }
}

impl<T: Element + Real> Output<'_, T> {
    /// The array as rows of its last axis, which must not be empty.
    pub fn view(&mut self) -> ViewMut<'_, T> {
        let cols = self.0.shape()[self.0.ndim() - 1];
        let values = self.slice();
        ViewMut::new(values, values.len() / cols, cols, cols)
    }
}

/// `array`, once it is read-only.
pub fn frozen(array: Bound<PyAny>) -> PyResult<Bound<PyAny>> {
    // SAFETY: the pointer is to a live array object.
    unsafe { (*fields(array.cast::<PyUntypedArray>()?.as_array_ptr())).flags &= !NPY_ARRAY_WRITEABLE };
    Ok(array)
}

/// A copy of `values`.
pub fn vector<'py>(py: Python<'py>, values: &[f64]) -> PyResult<Bound<'py, PyAny>> {
    let mut out = Output::unset(py, &[values.len()])?;
    out.slice().copy_from_slice(values);
    Ok(out.into_any())
}

/// A copy of `view`.
pub fn matrix<'py>(py: Python<'py>, view: View) -> PyResult<Bound<'py, PyAny>> {
    let mut out = Output::unset(py, &<[usize; 2]>::from(view.shape()))?;
    out.view().assign(view);
    Ok(out.into_any())
}

/// A read-only array of the matrix that the immutable `owner` holds. A large one shares its memory.
pub fn shared<'py, O>(owner: &Bound<'py, O>, part: impl Fn(&O) -> &Matrix) -> PyResult<Bound<'py, PyAny>>
where
    O: pyo3::PyClass<Frozen = pyo3::pyclass::boolean_struct::True> + Sync,
{
    const SHARED_CELLS: usize = 1 << 17;
    let part = part(owner.get());
    if part.padded().len() < SHARED_CELLS {
        return matrix(owner.py(), part.view()).and_then(frozen);
    }
    let view = ArrayView2::from_shape(part.view().shape().strides((part.stride(), 1)), part.padded())
        .map_err(|_| unreadable())?;
    // SAFETY: the array keeps `owner` alive, which is frozen and so never moves or changes the matrix.
    frozen(unsafe { PyArray2::borrow_from_array(&view, owner.clone().into_any()) }.into_any())
}
