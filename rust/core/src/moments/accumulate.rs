//! The moments of a table, in one pass over usual data.
//!
//! Each part of the table is summed about a point near its mean, which a sample of its rows gives. The sums then show
//! whether that was good enough: they reveal NaN and infinity, overflow and underflow, and a point too far from the
//! mean. Only then is the part read again.

use std::ops::Range;

use super::{ColumnMoments, Extent, Moments, Precision, SqrtWeights, Weighting, bytes, exponent_of, is_safe, shifted};
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::{Affine, ColumnMap, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::passes::syrk::{self, CrossProducts};
use crate::kernel::simd::Real;
use crate::linalg::tolerances::Centering;
use crate::runtime::{cost, partition, pool};
use crate::{Error, Result};

/// Variances alone are summed for this many columns at a time.
const VARIANCE_BAND: usize = 1024;
/// The same within a part of the rows. A broad table has few parts, and its bands give more threads work.
const PART_BAND: usize = 256;
/// The sample is stretches of up to this many rows, which cost one read of memory in either order.
const MAX_STRETCH: usize = 8;
const MIN_SAMPLE: usize = 8;
/// A mean square in `f32` has lost nothing to underflow above this.
const SINGLE_FLOOR: f64 = 1e-26;
/// Enough for a change of precision, one of units, and steps towards the mean that each find 16 more of its digits.
const MAX_PASSES: usize = 24;

impl Precision {
    /// The lowest precision that is worth using for `table`, whose products form a matrix of this `size`.
    ///
    /// Few columns are as quick in `f64`, and for little work the gain is not worth the error.
    pub fn fastest(table: &Table, size: usize) -> Self {
        let (rows, cols) = table.shape();
        let worthwhile = size > 16 && rows as f64 * cols as f64 * size as f64 > 2e6;
        if worthwhile && table.is_single() { Self::Single } else { Self::Double }
    }
}

impl Moments {
    /// The moments of the rows of `table`.
    pub fn of(table: Table, weighting: Weighting, extent: Extent, precision: Precision) -> Result<Self> {
        let ((rows, cols), precision) =
            (table.shape(), if extent == Extent::Full { precision } else { Precision::Double });
        let moments = if rows == 0 {
            Self::empty(cols, extent)
        } else if let Some(bytes) = bytes::of(table, weighting, false).filter(|_| extent == Extent::Full) {
            bytes::moments(bytes)
        } else if extent == Extent::Diagonal && cols > 2 * VARIANCE_BAND {
            of_bands(table, &weighting.sqrt_weights(rows)?, VARIANCE_BAND)
        } else {
            of_parts(table, weighting, extent, precision)
        };
        if let Err(Error::NotFinite { .. }) = moments {
            table.check_finite(|row| weighting.includes(row))?;
        }
        moments
    }
}

fn of_parts(table: Table, weighting: Weighting, extent: Extent, precision: Precision) -> Result<Moments> {
    let (rows, cols) = table.shape();
    let (size, nanos) = extent.parts(rows, cols);
    let part = |rows: Range<usize>| {
        let sqrt_weights = weighting.rows(rows.clone()).sqrt_weights(rows.len())?;
        if extent == Extent::Diagonal && cols > 2 * PART_BAND {
            return of_bands(table.rows(rows), &sqrt_weights, PART_BAND);
        }
        of_part(table.rows(rows), &sqrt_weights, extent, precision)
    };
    pool::reduce(partition::cut(rows, size), nanos, part, |total, part| {
        total.merge(part);
        Ok(())
    })
}

fn of_bands(table: Table, sqrt_weights: &SqrtWeights, width: usize) -> Result<Moments> {
    let (rows, cols) = table.shape();
    let mut all = Moments { tally: sqrt_weights.tally, ..Moments::empty(cols, Extent::Diagonal)? };
    let outputs = all.columns.chunks_mut(width).zip(all.products.row_mut(0).chunks_mut(width));
    let nanos = rows as f64 * cols as f64 * cost::CELL_NANOS;
    pool::for_each(partition::cut(cols, width).zip(outputs), nanos, |(band, (columns, variances))| {
        let part = of_part(table.cols(band), sqrt_weights, Extent::Diagonal, Precision::Double)?;
        columns.copy_from_slice(&part.columns);
        variances.copy_from_slice(part.products.row(0));
        Ok(())
    })?;
    Ok(all)
}

fn of_part(table: Table, sqrt_weights: &SqrtWeights, extent: Extent, precision: Precision) -> Result<Moments> {
    if sqrt_weights.tally.rows == 0 {
        return Moments::empty(table.shape().1, extent);
    }
    let mut part = Part::new(table, sqrt_weights, precision);
    part.center_on_sample();
    let mass = sqrt_weights.tally.mass;
    for _ in 0..MAX_PASSES {
        let sums = part.sweep(extent)?;
        let square = |j: usize| sums.products[(if extent == Extent::Full { j } else { 0 }, j)];
        let mut columns = 0..part.columns.len();
        if !columns.clone().all(|j| part.is_in_range(square(j), sums.varies[j])) {
            part.widen_range()?;
            continue;
        }
        let centering = if part.sqrt_weights.is_some() { Centering::Weighted } else { Centering::Sampled };
        let cancels = columns.any(|j| centering.cancels(sums.columns[j] / mass * sums.columns[j], square(j)));
        part.columns.iter_mut().zip(&sums.columns).for_each(|(column, sum)| column.shift(sum / mass));
        if !cancels {
            let Part { columns, precision, .. } = part;
            return Ok(Moments {
                tally: sqrt_weights.tally,
                columns,
                products: about_mean(sums, mass, extent),
                extent,
                precision,
            });
        }
    }
    Err(Error::Convergence("The mean of X could not be found. Check X and its weights for extreme values.".into()))
}

/// Turns sums of products about a point into mean products about the mean.
fn about_mean(CrossProducts { mut products, mut columns, .. }: CrossProducts, mass: f64, extent: Extent) -> Matrix {
    columns.iter_mut().for_each(|sum| *sum /= mass);
    let share = 1.0 / mass;
    let full = extent == Extent::Full;
    products.update_rows(|i, row| {
        let (own, means) = if full { (columns[i], &columns[..=i]) } else { (0.0, &columns[..]) };
        for (entry, &mean) in row.iter_mut().zip(means) {
            *entry = *entry * share - mean * if full { own } else { mean };
        }
    });
    products
}

/// Some rows, and the point and units in which they are being summed.
struct Part<'a> {
    table: Table<'a>,
    sqrt_weights: Option<&'a [f64]>,
    heavy_row: usize,
    columns: Vec<ColumnMoments>,
    precision: Precision,
    rescaled: bool,
}

impl<'a> Part<'a> {
    fn new(table: Table<'a>, sqrt_weights: &'a SqrtWeights, precision: Precision) -> Self {
        let (single, heavy_row) =
            (precision == Precision::Single && sqrt_weights.suit_single(), sqrt_weights.heavy_row());
        let columns = (0..table.shape().1).map(|j| ColumnMoments { rounding: table.rounding(j), ..Default::default() });
        let precision = if single { Precision::Single } else { Precision::Double };
        Self {
            table,
            sqrt_weights: sqrt_weights.values.as_deref(),
            heavy_row,
            columns: columns.collect(),
            precision,
            rescaled: false,
        }
    }

    fn includes(&self, row: usize) -> bool {
        self.sqrt_weights.is_none_or(|sqrt_weights| sqrt_weights[row] > 0.0)
    }

    /// Starts at a heavy row, which makes a constant column exactly 0, and moves to the mean of a sample.
    fn center_on_sample(&mut self) {
        let rows = self.table.shape().0;
        // With about √n / 2 rows, no single outlier among them can drag the point too far. A short table gives a quarter
        // of its rows, whose mean is always near enough.
        let wanted = (rows.isqrt() / 2).max(MIN_SAMPLE).min(rows.div_ceil(4));
        let length = (wanted / 4).clamp(1, MAX_STRETCH);
        let (count, sqrt_weights) = (wanted / length, self.sqrt_weights);
        let weight = |row: usize| sqrt_weights.map_or(1.0, |sqrt_weights| sqrt_weights[row] * sqrt_weights[row]);
        let mut sample = Vec::with_capacity(wanted);
        for start in (0..count).map(|i| (2 * i + 1) * (rows + 1 - length) / (2 * count)) {
            sample.extend((start..start + length).map(|row| (row, weight(row))).filter(|&(_, weight)| weight > 0.0));
        }
        let mass: f64 = sample.iter().map(|&(_, weight)| weight).sum();
        for (j, column) in self.columns.iter_mut().enumerate() {
            self.table.down(j, [self.heavy_row].into_iter(), |_, high, low| {
                (column.reference, column.remainder) = (high, low);
            });
            // Multiplying by a power of two is as exact as `distance_to`, and has no branch.
            let (unit, mut weights, mut sum) = (shifted(1.0, -column.exponent), sample.iter(), 0.0);
            let (reference, remainder) = (column.reference * unit, column.remainder);
            self.table.down(j, sample.iter().map(|&(row, _)| row), |_, high, low| {
                sum += weights.next().map_or(0.0, |x| x.1) * ((high * unit - reference) + (low - remainder) * unit);
            });
            if (sum / mass).is_finite() {
                column.shift(sum / mass);
            }
        }
    }

    fn sweep(&self, extent: Extent) -> Result<CrossProducts> {
        match self.precision {
            Precision::Single => self.sweep_in::<f32>(extent),
            Precision::Double => self.sweep_in::<f64>(extent),
        }
    }

    fn sweep_in<T: Real>(&self, extent: Extent) -> Result<CrossProducts> {
        let affine = Affine::<T>::new(self.columns.len(), |j| {
            let ColumnMoments { reference, remainder, exponent, .. } = self.columns[j];
            ColumnMap { reference, remainder, factor: shifted(1.0, -exponent), inverse_scale: 1.0 }
        })?;
        let source = Standardized {
            table: self.table,
            affine: Some(&affine),
            sqrt_weights: self.sqrt_weights,
            transposed: false,
        };
        syrk::scatter(&source, 0..self.table.shape().0, extent)
    }

    /// Whether a column's sum of squares has escaped overflow and underflow.
    fn is_in_range(&self, square: f64, varies: bool) -> bool {
        let mean_square = square / self.table.shape().0 as f64;
        match self.precision {
            Precision::Single => square.is_finite() && (mean_square > SINGLE_FLOOR || !varies),
            Precision::Double if self.rescaled => square.is_finite(),
            Precision::Double => is_safe(mean_square.sqrt()) && (mean_square > 0.0 || !varies),
        }
    }

    /// Reports a cell that is not finite, or else changes to a wider type or to units near each column's size.
    fn widen_range(&mut self) -> Result<()> {
        self.table.check_finite(|row| self.includes(row))?;
        if self.precision == Precision::Single {
            self.precision = Precision::Double;
        } else {
            let mut largest = vec![0.0; self.columns.len()];
            for rows in partition::cut(self.table.shape().0, 64) {
                self.table.rows(rows.clone()).for_each(|i, j, value, _| {
                    if self.includes(rows.start + i) {
                        largest[j] = value.abs().max(largest[j]);
                    }
                });
            }
            for (column, largest) in self.columns.iter_mut().zip(largest) {
                column.exponent = exponent_of(largest);
            }
            self.rescaled = true;
        }
        self.center_on_sample();
        Ok(())
    }
}
