//! The sums that a `karhunen.GroupMoments` wraps: moments for each group, which the Python class finds by its key.
//!
//! That class holds its lock around every call on sums that threads share. A fit is given a copy.

use karhunen_core::kernel::data::matrix::{Matrix, View};
use karhunen_core::moments::{ColumnMoments, Extent, Moments, Precision, Tally};
use karhunen_core::pca::batch::summaries::{self, Summaries};
use karhunen_core::pca::batch::{self, Policy, Problems};
use karhunen_core::runtime::memory;
use pyo3::prelude::*;

use super::{Given, Outcome, ensure, outcome};
use crate::arrays::{self, Output, Values};
use crate::call::{run, translate};
use crate::pca::fit::Settings;

/// The numbers that a state has for each tally, and for each column.
const TALLY: usize = 7;
const COLUMN: usize = 4;

/// At least one group, and the same columns in all.
#[pyclass(module = "karhunen._core")]
pub struct GroupSums(Vec<Moments>);

/// Refuses at once a job that will hold this many more matrices of `cols` by `cols`.
fn require_matrices(count: usize, cols: usize) -> PyResult<()> {
    let advice =
        || format!("Each group holds a matrix of {cols} by {cols}. Keep fewer groups or columns in one object.");
    memory::ensure(count as f64 * 8.0 * (cols as f64 + 8.0).powi(2), advice).map_err(translate)
}

#[pymethods]
impl GroupSums {
    /// The inverse of `state`. The Python class checks the values of a file first.
    #[new]
    fn new(tallies: Values, columns: Values, products: Values) -> PyResult<Self> {
        let [count, cols, _] = products.shape().try_into()?;
        ensure(count > 0 && cols > 0 && products.shape()[2] == cols)?;
        ensure(tallies.shape() == [count, TALLY] && columns.shape() == [count, cols, COLUMN])?;
        let columns = columns.slice().as_chunks::<COLUMN>().0.chunks(cols).zip(products.slice().chunks(cols * cols));
        let column = |&[reference, remainder, exponent, rounding]: &[f64; COLUMN]| ColumnMoments {
            reference,
            remainder,
            exponent: i32::from(exponent as i16),
            rounding,
        };
        let groups = tallies.slice().as_chunks::<TALLY>().0.iter().zip(columns).map(|(tally, (columns, products))| {
            let [rows, count, mass, exponent, concentration, spread, massive] = *tally;
            let (rows, exponent, massive) = (rows as u64, i32::from(exponent as i16), massive != 0.0);
            Ok(Moments {
                tally: Tally { rows, count, mass, exponent, concentration, spread, massive },
                columns: columns.iter().map(column).collect(),
                products: Matrix::of(View::new(products, cols, cols, cols))?,
                extent: Extent::Full,
                precision: Precision::Double,
            })
        });
        groups.collect::<karhunen_core::Result<_>>().map(Self).map_err(translate)
    }

    /// The tallies, the columns and the products, as copies with a row for each group.
    fn state<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        let (count, cols) = (self.0.len(), self.n_features());
        let (mut tallies, mut columns) = (Output::new(py, &[count, TALLY])?, Output::new(py, &[count, cols, COLUMN])?);
        let mut products = Output::new(py, &[count, cols, cols])?;
        for (out, Moments { tally, .. }) in tallies.slice().as_chunks_mut::<TALLY>().0.iter_mut().zip(&self.0) {
            let Tally { rows, count, mass, exponent, concentration, spread, massive } = *tally;
            *out = [rows as f64, count, mass, exponent.into(), concentration, spread, massive.into()];
        }
        let all = self.0.iter().flat_map(|group| &group.columns);
        for (out, column) in columns.slice().as_chunks_mut::<COLUMN>().0.iter_mut().zip(all) {
            *out = [column.reference, column.remainder, column.exponent.into(), column.rounding];
        }
        for (out, group) in products.slice().chunks_mut(cols * cols).zip(&self.0) {
            for (i, row) in out.chunks_mut(cols).enumerate() {
                row.iter_mut().enumerate().for_each(|(j, out)| *out = group.products[(i.max(j), i.min(j))]);
            }
        }
        Ok((tallies.into_any(), columns.into_any(), products.into_any()))
    }

    /// The sums of each problem. `weights` has one for each row of the table that they are picked from.
    #[staticmethod]
    fn of_rows(py: Python, given: Given, weights: Option<Values>) -> PyResult<Self> {
        given.with(weights.as_ref().map(Values::slice), true, |source| {
            require_matrices(source.sizes.count(), source.cols())?;
            let products = source.sizes.total() as f64 * (source.cols() as f64 + 8.0).powi(2);
            run(py, products, || source.by_rows(|source| summaries::sum(&source))).map(Self)
        })
    }

    /// Moves each group of `other` to its place here. The places of new groups follow the last in order.
    ///
    /// Once the first group has moved, it cannot fail.
    fn absorb(&mut self, mut other: PyRefMut<Self>, places: Values<usize>) -> PyResult<()> {
        let (places, count) = (places.slice(), self.0.len());
        let new = places.iter().filter(|&&place| place >= count);
        ensure(places.len() == other.0.len() && other.n_features() == self.n_features())?;
        ensure(new.clone().zip(count..).all(|(&place, next)| place == next))?;
        memory::reserve(&mut self.0, new.count()).map_err(translate)?;
        for (group, &place) in other.0.drain(..).zip(places) {
            if place < count { self.0[place].merge(group) } else { self.0.push(group) }
        }
        Ok(())
    }

    /// A copy of the groups at these places.
    fn take(&self, places: Values<usize>) -> PyResult<Self> {
        let places = places.slice();
        ensure(!places.is_empty() && places.iter().all(|&place| place < self.0.len()))?;
        require_matrices(places.len(), self.n_features())?;
        places.iter().map(|&place| self.0[place].try_clone()).collect::<Result<_, _>>().map(Self).map_err(translate)
    }

    fn decay(&mut self, factor: f64) -> PyResult<()> {
        ensure((0.0..=1.0).contains(&factor))?;
        self.0.iter_mut().for_each(|group| group.decay(factor));
        Ok(())
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn n_features(&self) -> usize {
        self.0.first().map_or(0, |group| group.columns.len())
    }

    /// Whether any cells were float32.
    #[getter]
    fn single(&self) -> bool {
        self.0.iter().flat_map(|group| &group.columns).any(|column| column.rounding > f64::EPSILON)
    }

    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arrays::vector(py, &Vec::from_iter(self.0.iter().map(|group| group.tally.count)))
    }

    fn fit<'py>(&self, py: Python<'py>, settings: Settings, mark: bool) -> PyResult<Outcome<'py>> {
        ensure(!self.0.is_empty())?;
        let (options, rows) = (settings.options(), self.0.iter().map(|group| group.tally.repeated_rows()).max());
        let (shape, problems) = ([self.0.len(), rows.unwrap_or(0), self.n_features()], Summaries(&self.0));
        let policy = Policy { mark, gaps: false };
        outcome(py, shape, true, false, &options, |fits| batch::gaps::fit(&problems, &options, policy, fits))
    }
}
