//! The entries of a sparse matrix as the products see them. Usual ones are handed on in place.
//!
//! Subtracting the mean *after* a product cancels if a column's mean is large beside its deviation. Such a column is
//! mostly full, for its share of non-zeros is at least mean² / (mean² + variance). So it is centred *explicitly*, as it
//! is read, and its few zeros become entries too.

use std::ops::Range;

use super::compressed::{Buffer, Compressed};
use crate::Result;
use crate::kernel::blas::spmm::Entries;
use crate::kernel::data::standardized::{ColumnMap, is_moderate};
use crate::linalg::tolerances::Centering;
use crate::runtime::memory;

/// A column's unit is at least 2 to this power, so that the factor which it becomes is a normal `f64`.
const MIN_EXPONENT: i32 = -1000;

/// Whether subtracting this mean after a product would lose more than [`Centering::Implicit`] allows.
pub fn cancels(squared_mean: f64, variance: f64) -> bool {
    squared_mean > (Centering::Implicit.limit() - 1.0) * variance
}

/// A column that is centred as it is read, and its mean in two parts, both times its factor.
#[derive(Debug, Clone, Copy)]
pub struct CenteredColumn {
    pub column: usize,
    pub reference: f64,
    pub remainder: f64,
}

/// What is done to the columns as they are read.
#[derive(Debug, Default)]
pub struct Reading {
    /// A power of two, or 0, for each column. `None` if all are 1.
    pub factors: Option<Vec<f64>>,
    /// By ascending column.
    pub explicit: Vec<CenteredColumn>,
}

impl Reading {
    #[inline(always)]
    pub fn factor(&self, column: usize) -> f64 {
        self.factors.as_ref().map_or(1.0, |factors| factors[column])
    }
}

/// The standardisation of the columns in two steps: the `reading`, and after a product `cell * inverse_scale - mean`.
pub struct Columns {
    pub reading: Reading,
    pub inverse_scales: Vec<f64>,
    pub means: Vec<f64>,
}

impl Columns {
    /// `column(j)` is the map of column j, and the variance of the mapped column.
    pub fn new(cols: usize, column: impl Fn(usize) -> (ColumnMap, f64)) -> Result<Self> {
        let (mut inverse_scales, mut means) = (memory::zeros(cols)?, memory::zeros(cols)?);
        let mut reading = Reading::default();
        for j in 0..cols {
            let (ColumnMap { reference, remainder, mut factor, mut inverse_scale }, variance) = column(j);
            if inverse_scale == 0.0 {
                factor = if is_moderate(reference.abs()) { 1.0 } else { 0.0 };
            } else if !is_moderate(inverse_scale) {
                let whole = (libm::ilogb(inverse_scale) + libm::ilogb(factor))
                    .clamp(MIN_EXPONENT, ColumnMap::headroom(reference));
                let power = whole - libm::ilogb(factor);
                (factor, inverse_scale) = (libm::scalbn(factor, power), libm::scalbn(inverse_scale, -power));
            }
            if factor != 1.0 && reading.factors.is_none() {
                reading.factors = Some(memory::filled(cols, 1.0)?);
            }
            if let Some(factors) = &mut reading.factors {
                factors[j] = factor;
            }
            let (reference, remainder) = (reference * factor, remainder * factor);
            let mean = (reference + remainder) * inverse_scale;
            inverse_scales[j] = inverse_scale;
            if cancels(mean * mean, variance) {
                memory::reserve(&mut reading.explicit, 1)?;
                reading.explicit.push(CenteredColumn { column: j, reference, remainder });
            } else {
                means[j] = mean;
            }
        }
        Ok(Self { reading, inverse_scales, means })
    }
}

/// Room for a line as it is stored, and as it is mapped.
pub struct Buffers(Buffer, Buffer);

/// A matrix and the way to read it.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub matrix: Compressed<'a>,
    reading: &'a Reading,
    /// The roots of the weights, if any is 0: such a row reads as zeros, whatever it holds.
    mask: Option<&'a [f64]>,
}

impl<'a> Cells<'a> {
    pub fn new(matrix: Compressed<'a>, reading: &'a Reading, sqrt_weights: Option<&'a [f64]>) -> Self {
        Self { matrix, reading, mask: sqrt_weights.filter(|sqrt_weights| sqrt_weights.contains(&0.0)) }
    }

    /// The most entries that reading these whole `lines` can give: the stored ones, and the zeros of explicit columns.
    pub fn most_entries(&self, lines: Range<usize>) -> usize {
        let (stored, explicit) =
            (self.matrix.start(lines.end) - self.matrix.start(lines.start), &self.reading.explicit);
        if self.matrix.by_rows() {
            return stored + lines.len() * explicit.len();
        }
        let before = |limit: usize| explicit.partition_point(|explicit| explicit.column < limit);
        stored + (before(lines.end) - before(lines.start)) * self.matrix.width()
    }

    /// Room to read lines of up to `stored` entries, in windows of up to `window` positions.
    pub fn buffers(&self, stored: usize, window: usize) -> Result<Buffers> {
        let explicit = self.reading.explicit.len();
        let mapped = match (self.is_plain(), self.matrix.by_rows()) {
            (true, _) => 0,
            (false, true) => stored + explicit,
            (false, false) if explicit > 0 => window,
            (false, false) => stored,
        };
        Ok(Buffers(self.matrix.buffer(stored)?, Buffer::with_capacity(mapped)?))
    }

    /// The mapped entries of `line` at the positions in `window`, of which those in `span` are stored.
    #[inline(always)]
    pub fn read<'b>(
        &'b self,
        line: usize,
        window: &Range<usize>,
        span: Range<usize>,
        buffers: &'b mut Buffers,
    ) -> Entries<'b> {
        let (first, Buffers(stored, mapped)) = (span.start, buffers);
        let entries = self.matrix.read(span, stored);
        if self.is_plain() {
            entries
        } else if self.matrix.by_rows() {
            self.map_row(line, window, first, entries, mapped)
        } else {
            self.map_column(line, window, first, entries, mapped)
        }
    }

    /// Whether the entries are read as they are stored.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.reading.factors.is_none() && self.reading.explicit.is_empty() && self.mask.is_none()
    }

    fn includes(&self, row: usize) -> bool {
        self.mask.is_none_or(|sqrt_weights| sqrt_weights[row] > 0.0)
    }

    /// The centred value of a cell of an explicit column. `stored` is the number of its entry and its rounded value.
    #[inline(always)]
    fn center(&self, explicit: &CenteredColumn, stored: Option<(usize, f64)>) -> f64 {
        let factor = self.reading.factor(explicit.column);
        let (high, low) = stored.map_or((0.0, 0.0), |(entry, value)| (value, self.matrix.rounded_away(entry)));
        (high * factor - explicit.reference) + (low * factor - explicit.remainder)
    }

    fn map_row<'b>(
        &self,
        row: usize,
        window: &Range<usize>,
        first: usize,
        entries: Entries<'b>,
        out: &'b mut Buffer,
    ) -> Entries<'b> {
        if !self.includes(row) {
            return (&[], &[]);
        }
        let ((columns, values), all) = (entries, &self.reading.explicit);
        let before = |limit: usize| all.partition_point(|explicit| explicit.column < limit);
        let explicit = &all[before(window.start)..before(window.end)];
        if explicit.is_empty() && self.reading.factors.is_none() {
            return entries;
        }
        let (positions, mapped) = out.room(columns.len() + explicit.len());
        let (mut from, mut to) = (0, 0);
        for next in explicit.iter().map(Some).chain([None]) {
            let limit = next.map_or(usize::MAX, |explicit| explicit.column);
            if columns.get(from).is_some_and(|&column| (column as usize) < limit) {
                let run = columns[from..].partition_point(|&column| (column as usize) < limit);
                positions[to..to + run].copy_from_slice(&columns[from..from + run]);
                mapped[to..to + run].copy_from_slice(&values[from..from + run]);
                if let Some(factors) = &self.reading.factors {
                    (to..to + run).for_each(|at| mapped[at] *= factors[positions[at] as usize]);
                }
                (from, to) = (from + run, to + run);
            }
            if let Some(explicit) = next {
                let stored = (columns.get(from) == Some(&(limit as u32))).then(|| (first + from, values[from]));
                (positions[to], mapped[to]) = (limit as u32, self.center(explicit, stored));
                (from, to) = (from + usize::from(stored.is_some()), to + 1);
            }
        }
        (&positions[..to], &mapped[..to])
    }

    fn map_column<'b>(
        &self,
        column: usize,
        window: &Range<usize>,
        first: usize,
        entries: Entries<'b>,
        out: &'b mut Buffer,
    ) -> Entries<'b> {
        let ((rows, values), factor) = (entries, self.reading.factor(column));
        let Ok(found) = self.reading.explicit.binary_search_by_key(&column, |explicit| explicit.column) else {
            if factor == 1.0 && self.mask.is_none() {
                return entries;
            }
            let mapped = out.room(rows.len()).1;
            for ((mapped, &row), value) in mapped.iter_mut().zip(rows).zip(values) {
                *mapped = if self.includes(row as usize) { value * factor } else { 0.0 };
            }
            return (rows, mapped);
        };
        let (explicit, (positions, mapped), mut from) = (&self.reading.explicit[found], out.room(window.len()), 0);
        for (to, row) in window.clone().enumerate() {
            let stored = (rows.get(from) == Some(&(row as u32))).then(|| (first + from, values[from]));
            (positions[to], mapped[to]) =
                (row as u32, if self.includes(row) { self.center(explicit, stored) } else { 0.0 });
            from += usize::from(stored.is_some());
        }
        (positions, mapped)
    }
}
