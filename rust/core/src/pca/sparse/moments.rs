//! The moments of sparse rows, in one pass over usual data.
//!
//! The first pass sums about 0. It reveals NaN and infinity, cells whose squares leave the range of `f64`, and columns
//! whose variance cancels. Only then is the matrix read again, in other units or with those columns centred.

use libm::scalbn;

use super::cells::{Cells, CenteredColumn, Reading, cancels};
use super::centered::{Axis, Centered};
use super::compressed::Compressed;
use super::gram;
use super::tiles::{Cuts, Tiles};
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::is_moderate;
use crate::kernel::simd::dispatch;
use crate::kernel::simd::double_double::{self, DoubleDouble};
use crate::moments::{ColumnMoments, Extent, Moments, Precision, Weighting, exponent_of};
use crate::runtime::{memory, pool};
use crate::{Error, Result};

/// One pass may change the units. Each other moves closer to the mean by about 16 digits, so these span all of `f64`.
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
struct ColumnSums {
    cells: DoubleDouble,
    squares: DoubleDouble,
    largest: f64,
}

impl ColumnSums {
    #[inline(always)]
    fn add(&mut self, sqrt_weight: f64, cell: f64) {
        double_double::accumulate(&mut self.cells, sqrt_weight * (sqrt_weight * cell));
        double_double::accumulate(&mut self.squares, (sqrt_weight * cell) * (sqrt_weight * cell));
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
        let mut columns =
            memory::filled(cols, ColumnMoments { rounding: matrix.kind().rounding(), ..Default::default() })?;
        let (reading, sums) = find_sound_reading(matrix, sqrt_weights, tally.mass, &mut columns)?;
        let means = memory::collect(sums.iter().map(|sums| sums.moments(tally.mass).0))?;
        columns.iter_mut().zip(&means).for_each(|(column, &mean)| column.shift(mean));
        let products = if extent == Extent::Full {
            let inverse_scales = memory::filled(cols, 1.0 / tally.mass.sqrt())?;
            let means = memory::collect(means.iter().map(|mean| mean * inverse_scales[0]))?;
            let cuts = Cuts::new(&matrix, true)?;
            let tiles = Tiles::new(Cells::new(matrix, &reading, sqrt_weights), &cuts);
            let (inner, outer) = (Axis::of_rows(sqrt_weights), Axis::of_columns(&inverse_scales, &means));
            Centered { tiles, inner, outer }.gram(gram::nanos(&matrix, false))?
        } else {
            Matrix::from_fn(extent.rows(cols), cols, |_, j| sums[j].moments(tally.mass).1)?
        };
        Ok(Self { tally, columns, products, extent, precision: Precision::Double })
    }
}

/// Chooses for each of the `columns` a unit and a reference point with which its sums neither overflow nor cancel.
///
/// Returns the reading that applies them, and the sums that it gave.
fn find_sound_reading(
    matrix: Compressed,
    sqrt_weights: Option<&[f64]>,
    mass: f64,
    columns: &mut [ColumnMoments],
) -> Result<(Reading, Vec<ColumnSums>)> {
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
            reading.factors = Some(memory::collect(columns.iter().map(|column| scalbn(1.0, -column.exponent)))?);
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
        reading.explicit.clear();
        for (j, column) in columns.iter().enumerate().filter(|(_, column)| column.reference != 0.0) {
            let [reference, remainder] = [column.reference, column.remainder].map(|part| part * reading.factor(j));
            memory::reserve(&mut reading.explicit, 1)?;
            reading.explicit.push(CenteredColumn { column: j, reference, remainder });
        }
    }
    Err(Error::Convergence("The mean of X could not be found. Check X and its weights for extreme values.".into()))
}

/// One pass over the entries.
fn sum(cells: Cells, sqrt_weights: Option<&[f64]>) -> Result<Vec<ColumnSums>> {
    let (matrix, cuts) = (cells.matrix, Cuts::of_lines(&cells.matrix)?);
    let (tiles, sqrt_weight) =
        (Tiles::new(cells, &cuts), |row: usize| sqrt_weights.map_or(1.0, |sqrt_weights| sqrt_weights[row]));
    let (cols, nanos) = (matrix.shape().1, matrix.entries() as f64 * ENTRY_NANOS);
    let part = |part: std::ops::Range<usize>| {
        // A part of a CSR matrix meets every column, and one of a CSC matrix only its own.
        let owned = if matrix.by_rows() { 0..cols } else { tiles.range(part.clone()) };
        let (mut sums, mut buffers) = (memory::filled(owned.len(), ColumnSums::default())?, tiles.buffers()?);
        for tile in part {
            pool::checkpoint()?;
            dispatch!(_ => tiles.for_each_line(tile, &mut buffers, #[inline(always)] |line, (positions, values)| {
                let entries = positions.iter().zip(values);
                if matrix.by_rows() {
                    let sqrt_weight = sqrt_weight(line);
                    entries.for_each(|(&column, &cell)| sums[column as usize].add(sqrt_weight, cell));
                } else {
                    let mut column = ColumnSums::default();
                    entries.for_each(|(&row, &cell)| column.add(sqrt_weight(row as usize), cell));
                    sums[line - owned.start] = column;
                }
            }));
        }
        Ok(sums)
    };
    let parts = tiles.parts(nanos, if matrix.by_rows() { cols as f64 * COLUMN_NANOS } else { 0.0 });
    pool::reduce(parts, nanos, part, |total, part| {
        if !matrix.by_rows() {
            memory::reserve(total, part.len())?;
            total.extend(part);
            return Ok(());
        }
        for (total, part) in total.iter_mut().zip(part) {
            let (cells, squares) =
                (double_double::add(total.cells, part.cells), double_double::add(total.squares, part.squares));
            *total = ColumnSums { cells, squares, largest: total.largest.max(part.largest) };
        }
        Ok(())
    })
}
