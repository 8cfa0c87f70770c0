//! A number for each pair of points, where the user holds it.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::distance::survey::{SIDE, Survey};
use crate::kernel::gemm::driver::product;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::error::require;
use crate::runtime::{partition, pool};

/// The new points that one task places.
const PROJECTED: usize = 64;

/// A symmetric matrix, of which the upper triangle is read.
#[derive(Debug, Clone, Copy)]
pub enum Symmetric<'a> {
    /// In rows.
    Square(View<'a>),
    /// The entries above the diagonal, row after row, for this many points. The diagonal is 0.
    Condensed(&'a [f64], usize),
}

/// The entries of a condensed matrix that come before row `i`.
fn before(i: usize, size: usize) -> usize {
    i * size - i * (i + 1) / 2
}

impl<'a> Symmetric<'a> {
    pub fn size(self) -> usize {
        match self {
            Self::Square(view) => view.shape().0,
            Self::Condensed(_, size) => size,
        }
    }

    pub fn diagonal(self, i: usize) -> f64 {
        if let Self::Square(view) = self { view.at(i, i) } else { 0.0 }
    }

    /// The entries of row `i` that lie right of the diagonal.
    #[inline]
    pub fn after(self, i: usize) -> &'a [f64] {
        match self {
            Self::Square(view) => &view.row(i)[i + 1..],
            Self::Condensed(values, size) => &values[before(i, size)..][..size - i - 1],
        }
    }

    /// Surveys the entries beside the diagonal.
    pub fn survey(self) -> Result<Survey> {
        let size = self.size();
        let band = |rows: Range<usize>| {
            pool::checkpoint()?;
            Ok(match self {
                Self::Square(view) => Survey::of_rows(view, rows),
                Self::Condensed(values, _) => Survey::of(&values[before(rows.start, size)..before(rows.end, size)]),
            })
        };
        pool::reduce(partition::cut(size, SIDE), size as f64 * size as f64 * CELL_NANOS, band, |all, part| {
            all.merge(part);
            Ok(())
        })
    }
}

/// How the numbers that a user gives become entries of the matrix A of [`super::spectral`].
#[derive(Debug, Clone, Copy)]
pub struct Reading {
    /// They are first multiplied by this power of two.
    pub unit: f64,
    /// Whether they are distances d, which stand for -d² / 2.
    pub are_distances: bool,
}

impl Reading {
    #[inline(always)]
    pub fn entry(self, given: f64) -> f64 {
        let x = given * self.unit;
        if self.are_distances { -0.5 * x * x } else { x }
    }

    /// Writes the coordinates of new points, each of which has a row of `given`. `coefficients` has a column for each axis.
    pub fn project(self, given: View, coefficients: View, offsets: &[f64], out: ViewMut) -> Result<()> {
        let ((rows, cols), axes) = (given.shape(), offsets.len());
        require!(coefficients.shape() == (cols, axes), "The shapes of an embedding's arrays do not agree.");
        let nanos = rows as f64 * cols as f64 * CELL_NANOS;
        pool::for_each(partition::cut(rows, PROJECTED).zip(out.blocks(PROJECTED)), nanos, |(part, mut out)| {
            pool::checkpoint()?;
            let entries = Matrix::from_rows(part.len(), cols, |i, row| {
                row.iter_mut().zip(given.row(part.start + i)).for_each(|(entry, &x)| *entry = self.entry(x));
            })?;
            out.assign(product(entries.view(), coefficients)?.view());
            (0..part.len()).for_each(|i| level1::add_multiple(out.row(i), -1.0, offsets));
            Ok(())
        })
    }
}
