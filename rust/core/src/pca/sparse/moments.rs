//! The moments of sparse rows, in one pass over usual data.
//!
//! The first pass sums about 0. It reveals NaN and infinity, cells whose squares leave the range of `f64`, and columns
//! whose variance cancels. Only then is the matrix read again, in other units or with those columns centred.

use libm::scalbn;

use super::cells::{Buffers, Cells, Explicit, Reading, cancels, is_moderate};
use super::centered::{Axis, Centered};
use super::compressed::Compressed;
use super::gram;
use super::tiles::{Cuts, Tiles};
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::dispatch;
use crate::kernel::simd::double_double::{self, DoubleDouble};
use crate::moments::{ColumnMoments, Extent, Moments, Precision, Weighting, exponent_of};
use crate::runtime::{memory, pool};
use crate::{Error, Result};

/// A change of units, and moves to the mean, each of which gains about 16 digits.
const MAX_PASSES: usize = 24;
/// A mean this close to a cell, as a share of it, may be that of a constant column.
const NEARLY_EQUAL: f64 = 1e-9;
/// Nanoseconds that one core takes to sum an entry, and to clear and merge the sums of a column.
const ENTRY_NANOS: f64 = 3.0;
const COLUMN_NANOS: f64 = 15.0;
/// What a fit holds for each column, beside its vectors.
const COLUMN_BYTES: f64 = 200.0;

/// The weighted sums of a column's cells and of their squares, and its largest magnitude.
#[derive(Clone, Copy, Default)]
struct Sums {
    cells: DoubleDouble,
    squares: DoubleDouble,
    largest: f64,
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, root: f64, cell: f64) {
        double_double::accumulate(&mut self.cells, root * (root * cell));
        double_double::accumulate(&mut self.squares, (root * cell) * (root * cell));
        self.largest = if cell.abs() > self.largest { cell.abs() } else { self.largest };
    }

    /// The mean and the variance.
    fn moments(&self, mass: f64) -> (f64, f64) {
        let mean = double_double::rounded(self.cells) / mass;
        (mean, double_double::rounded(self.squares) / mass - mean * mean)
    }
}

impl Moments {
    /// The moments of the rows of `matrix`.
    pub fn of_sparse(matrix: Compressed, weighting: Weighting, extent: Extent) -> Result<Self> {
        let (rows, cols) = matrix.shape();
        let bytes = cols as f64 * (COLUMN_BYTES + 16.0 * extent.rows(cols) as f64);
        memory::ensure(bytes, || format!("Pass fewer than {cols} columns, such as only those that are not empty."))?;
        let weights = weighting.sqrt_weights(rows)?;
        let (tally, sqrt_weights) = (weights.tally, weights.values.as_deref());
        if tally.rows == 0 {
            return Self::empty(cols, extent);
        }
        let mut columns = vec![ColumnMoments { rounding: matrix.kind().rounding(), ..Default::default() }; cols];
        let (reading, sums) = settle(matrix, sqrt_weights, tally.mass, &mut columns)?;
        let (means, variances): (Vec<f64>, Vec<f64>) = sums.iter().map(|sums| sums.moments(tally.mass)).unzip();
        columns.iter_mut().zip(&means).for_each(|(column, &mean)| column.shift(mean));
        let products = if extent == Extent::Full {
            let inverse_scales = vec![1.0 / tally.mass.sqrt(); cols];
            let means: Vec<f64> = means.iter().map(|mean| mean * inverse_scales[0]).collect();
            let cuts = Cuts::new(&matrix, true)?;
            let tiles = Tiles::new(Cells::new(matrix, &reading, sqrt_weights), &cuts);
            let (inner, outer) = (Axis::of_rows(sqrt_weights), Axis::of_columns(&inverse_scales, &means));
            Centered { tiles, inner, outer }.gram(gram::nanos(&matrix, false))?
        } else {
            Matrix::from_fn(extent.rows(cols), cols, |_, j| variances[j])?
        };
        Ok(Self { tally, columns, products, extent, precision: Precision::Double })
    }
}

/// Moves `columns` to units and points about which their sums are sound. Returns that reading, and the sums.
fn settle(
    matrix: Compressed,
    sqrt_weights: Option<&[f64]>,
    mass: f64,
    columns: &mut [ColumnMoments],
) -> Result<(Reading, Vec<Sums>)> {
    let heaviest = sqrt_weights.map_or(0, |sqrt_weights| {
        (0..sqrt_weights.len()).max_by(|&a, &b| sqrt_weights[a].total_cmp(&sqrt_weights[b])).unwrap_or(0)
    });
    let mut reading = Reading::default();
    for pass in 0..MAX_PASSES {
        let sums = sum(Cells::new(matrix, &reading, sqrt_weights), sqrt_weights)?;
        if pass == 0 && !sums.iter().all(|sums| is_moderate(sums.largest) && sums.cells[0].is_finite()) {
            matrix.check_finite(|row| sqrt_weights.is_none_or(|sqrt_weights| sqrt_weights[row] > 0.0))?;
            for (column, sums) in columns.iter_mut().zip(&sums).filter(|(_, sums)| !is_moderate(sums.largest)) {
                column.exponent = exponent_of(sums.largest);
            }
            reading.factors = Some(columns.iter().map(|column| scalbn(1.0, -column.exponent)).collect());
            continue;
        }
        let mut settled = true;
        for (j, (column, sums)) in columns.iter_mut().zip(&sums).enumerate() {
            let (mean, variance) = sums.moments(mass);
            if cancels(mean * mean, variance) {
                let is_first = column.reference == 0.0;
                column.shift(mean);
                // About one of its cells, a constant column is exactly 0.
                let (high, low) = matrix.cell(heaviest, j);
                if is_first && (column.reference - high).abs() <= NEARLY_EQUAL * high.abs() {
                    (column.reference, column.remainder) = (high, low);
                }
                settled = false;
            }
        }
        if settled {
            return Ok((reading, sums));
        }
        let explicit = |(j, column): (usize, &ColumnMoments)| {
            let [reference, remainder] = [column.reference, column.remainder].map(|part| part * reading.factor(j));
            Explicit { column: j, reference, remainder }
        };
        reading.explicit =
            columns.iter().enumerate().filter(|(_, column)| column.reference != 0.0).map(explicit).collect();
    }
    Err(Error::Convergence("The mean of X could not be found. Check X and its weights for extreme values.".into()))
}

fn sum(cells: Cells, sqrt_weights: Option<&[f64]>) -> Result<Vec<Sums>> {
    let (matrix, cuts) = (cells.matrix, Cuts::of_lines(&cells.matrix));
    let (tiles, root) =
        (Tiles::new(cells, &cuts), |row: usize| sqrt_weights.map_or(1.0, |sqrt_weights| sqrt_weights[row]));
    let (cols, nanos) = (matrix.shape().1, matrix.entries() as f64 * ENTRY_NANOS);
    let part = |part: std::ops::Range<usize>| {
        let (mut sums, mut buffers) =
            (vec![Sums::default(); if matrix.by_rows() { cols } else { 0 }], Buffers::default());
        for tile in part {
            pool::checkpoint()?;
            dispatch!(_ => tiles.for_each_line(tile, &mut buffers, #[inline(always)] |line, (positions, values)| {
                let entries = positions.iter().zip(values);
                if matrix.by_rows() {
                    let root = root(line);
                    entries.for_each(|(&column, &cell)| sums[column as usize].add(root, cell));
                } else {
                    let mut column = Sums::default();
                    entries.for_each(|(&row, &cell)| column.add(root(row as usize), cell));
                    sums.push(column);
                }
            }));
        }
        Ok(sums)
    };
    let parts = tiles.parts(nanos, if matrix.by_rows() { cols as f64 * COLUMN_NANOS } else { 0.0 });
    pool::reduce(parts, nanos, part, |total, part| {
        if !matrix.by_rows() {
            total.extend(part);
            return Ok(());
        }
        for (total, part) in total.iter_mut().zip(part) {
            let (cells, squares) =
                (double_double::add(total.cells, part.cells), double_double::add(total.squares, part.squares));
            *total = Sums { cells, squares, largest: total.largest.max(part.largest) };
        }
        Ok(())
    })
}
