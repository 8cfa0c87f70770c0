//! The user's CSR or CSC matrix where it lies. Its *lines* are the rows of the one and the columns of the other.
//!
//! Every access is checked against its slice, so no index can reach other memory, whatever [`check_indices`] has seen.

use std::ops::Range;

use bytemuck::cast_slice;

use crate::kernel::blas::spmm::{Entries, prefetch};
use crate::kernel::data::table::Kind;
use crate::kernel::simd::dispatch;
use crate::runtime::error::require;
use crate::runtime::{memory, partition, pool};
use crate::{Error, Result};

/// Lines that one task checks, and the time for each of their entries.
const CHECKED_LINES: usize = 4096;
const CHECK_NANOS: f64 = 0.5;

/// An array of indices, in either of SciPy's types.
#[derive(Debug, Clone, Copy)]
pub enum Indices<'a> {
    Narrow(&'a [i32]),
    Wide(&'a [i64]),
}

/// Evaluates `$body` with the slice of `$indices`, whichever its type.
macro_rules! with_slice {
    ($indices:expr, $slice:ident => $body:expr) => {
        match $indices {
            Indices::Narrow($slice) => $body,
            Indices::Wide($slice) => $body,
        }
    };
}

impl Indices<'_> {
    fn len(self) -> usize {
        with_slice!(self, slice => slice.len())
    }

    /// A negative index reads as one beyond any size.
    #[inline(always)]
    fn at(self, i: usize) -> usize {
        with_slice!(self, slice => slice[i] as usize)
    }
}

/// Checks that `starts` cuts `indices` into `lines` lines of positions below `width`.
///
/// Tells whether they are canonical: ascending within each line, without repeats.
pub fn check_indices(starts: Indices, indices: Indices, (lines, width): (usize, usize)) -> Result<bool> {
    require!(starts.len() == lines + 1, "indptr has {} values instead of {}", starts.len(), lines + 1);
    let ascends = with_slice!(starts, starts => starts[0] == 0 && starts.is_sorted());
    require!(ascends && starts.at(lines) <= indices.len(), "indptr does not ascend from 0 to the number of entries");
    let part = |lines: Range<usize>| {
        let span = starts.at(lines.start)..starts.at(lines.end);
        let (outside, descents) = with_slice!(indices, all => {
            let part = &all[span.clone()];
            dispatch!(_ => (
                part.iter().fold(false, |any, &index| any | (index as usize >= width)),
                part.iter().zip(part.get(1..).unwrap_or_default()).map(|(a, b)| usize::from(a >= b)).sum::<usize>(),
            ))
        });
        require!(!outside, "indices has a value that is negative or not below {width}");
        // In canonical form, the indices fail to ascend only where a line starts.
        let firsts = lines.map(|line| starts.at(line)..starts.at(line + 1)).filter(|line| !line.is_empty()).skip(1);
        Ok(descents == firsts.filter(|line| indices.at(line.start - 1) >= indices.at(line.start)).count())
    };
    if lines == 0 {
        return Ok(true);
    }
    pool::reduce(partition::cut(lines, CHECKED_LINES), indices.len() as f64 * CHECK_NANOS, part, |all, part| {
        *all &= part;
        Ok(())
    })
}

/// A borrowed sparse matrix whose indices [`check_indices`] has found canonical.
#[derive(Debug, Clone, Copy)]
pub struct Compressed<'a> {
    starts: Indices<'a>,
    indices: Indices<'a>,
    values: &'a [u8],
    kind: Kind,
    width: usize,
    by_rows: bool,
}

/// Room for the entries of a line that cannot be read in place.
#[derive(Debug, Default)]
pub struct Buffer {
    positions: Vec<u32>,
    values: Vec<f64>,
}

impl Buffer {
    /// One that needs to allocate nothing more for `len` entries.
    pub(super) fn with_capacity(len: usize) -> Result<Self> {
        let mut buffer = Self::default();
        memory::reserve(&mut buffer.positions, len)?;
        memory::reserve(&mut buffer.values, len)?;
        Ok(buffer)
    }

    #[inline(always)]
    pub(super) fn room(&mut self, len: usize) -> (&mut [u32], &mut [f64]) {
        (room(&mut self.positions, len), room(&mut self.values, len))
    }
}

impl<'a> Compressed<'a> {
    /// The matrix with SciPy's `indptr`, `indices` and `data`, the last as aligned bytes. CSR is `by_rows`.
    pub fn new(
        (starts, indices): (Indices<'a>, Indices<'a>),
        (values, kind): (&'a [u8], Kind),
        (rows, cols): (usize, usize),
        by_rows: bool,
    ) -> Result<Self> {
        let (lines, width) = if by_rows { (rows, cols) } else { (cols, rows) };
        require!(!matches!(kind, Kind::F16 | Kind::BF16), "Sparse values cannot be 16-bit floats. Pass float32.");
        let stored = indices.len().min(values.len() / kind.size());
        require!(starts.len() == lines + 1 && starts.at(lines) <= stored, "The sparse matrix's arrays do not agree.");
        if u32::try_from(width).is_err() {
            let what = if by_rows { "columns" } else { "rows" };
            return Err(Error::Memory(format!("The sparse matrix has {width} {what}. Pass fewer than 2**32.")));
        }
        // An empty array of bytes need not be aligned for any other type.
        let values = if values.is_empty() { cast_slice::<f64, u8>(&[]) } else { values };
        Ok(Self { starts, indices, values, kind, width, by_rows })
    }

    pub fn shape(&self) -> (usize, usize) {
        self.orient(self.lines(), self.width)
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn by_rows(&self) -> bool {
        self.by_rows
    }

    pub fn lines(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of positions in a line.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of entries before `line`.
    #[inline(always)]
    pub fn start(&self, line: usize) -> usize {
        self.starts.at(line)
    }

    /// The number of stored entries.
    pub fn entries(&self) -> usize {
        self.starts.at(self.lines())
    }

    /// The most entries that a line has.
    pub fn longest_line(&self) -> usize {
        with_slice!(self.starts, starts => starts.windows(2).map(|ends| (ends[1] - ends[0]) as usize).max().unwrap_or(0))
    }

    /// Room to read up to `len` entries at a time.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        Buffer::with_capacity(if self.in_place().is_some() { 0 } else { len })
    }

    /// A line and a position within it as a row and a column, or the other way round.
    #[inline(always)]
    pub fn orient<P>(&self, line: P, position: P) -> (P, P) {
        if self.by_rows { (line, position) } else { (position, line) }
    }

    /// The positions of the entries of line `i`, ascending, and their values.
    #[inline(always)]
    pub fn line<'b>(&'b self, i: usize, buffer: &'b mut Buffer) -> Entries<'b> {
        self.read(self.start(i)..self.start(i + 1), buffer)
    }

    /// The first of `entries`, which lie in one line, that is at `position` or beyond.
    #[inline(always)]
    pub(super) fn first_from(&self, entries: Range<usize>, position: usize) -> usize {
        entries.start + with_slice!(self.indices, all => all[entries].partition_point(|&at| (at as usize) < position))
    }

    /// What reading `entry` as a float loses, which is 0 but for integers above 2⁵³.
    #[inline(always)]
    pub(super) fn rounded_away(&self, entry: usize) -> f64 {
        let exact: i128 = match self.kind {
            Kind::I64 => cast_slice::<u8, i64>(self.values)[entry].into(),
            Kind::U64 => cast_slice::<u8, u64>(self.values)[entry].into(),
            _ => 0,
        };
        if exact.abs() < 1 << 53 { 0.0 } else { (exact - exact as f64 as i128) as f64 }
    }

    /// The cell at `row` and `column`, exactly, as a sum of two floats.
    pub(super) fn cell(&self, row: usize, column: usize) -> (f64, f64) {
        let (line, position) = self.orient(row, column);
        let entry = self.first_from(self.start(line)..self.start(line + 1), position);
        if entry == self.start(line + 1) || self.indices.at(entry) != position {
            return (0.0, 0.0);
        }
        (self.read(entry..entry + 1, &mut Buffer::default()).1[0], self.rounded_away(entry))
    }

    /// Fails at the first cell, row by row, that is not finite. Only the rows for which `counts` holds are looked at.
    pub fn check_finite(&self, counts: impl Fn(usize) -> bool) -> Result<()> {
        let (mut buffer, mut first) = (self.buffer(self.longest_line())?, None);
        for line in 0..self.lines() {
            if line % CHECKED_LINES == 0 {
                pool::checkpoint()?;
            }
            let (positions, values) = self.line(line, &mut buffer);
            let spoilt = positions.iter().zip(values).filter(|(_, value)| !value.is_finite());
            let places = spoilt.map(|(&position, value)| (self.orient(line, position as usize), value.is_nan()));
            first = places.filter(|&((row, _), _)| counts(row)).chain(first).min();
        }
        first.map_or(Ok(()), |((row, column), missing)| Err(Error::NotFinite { row, column, missing }))
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, span: Range<usize>) {
        prefetch(&self.values[span.start * self.kind.size()..span.end * self.kind.size()]);
        with_slice!(self.indices, all => prefetch(&all[span]));
    }

    /// All entries, if their types need no conversion.
    pub(super) fn in_place(&self) -> Option<Entries<'a>> {
        let Indices::Narrow(indices) = self.indices else { return None };
        (self.kind == Kind::F64).then(|| (cast_slice(indices), cast_slice(self.values)))
    }

    #[inline(always)]
    pub(super) fn read<'b>(&'b self, span: Range<usize>, buffer: &'b mut Buffer) -> Entries<'b> {
        macro_rules! widened {
            ($type:ty) => {
                converted(&cast_slice::<u8, $type>(self.values)[span.clone()], &mut buffer.values, |x| x as f64)
            };
        }
        let values = match self.kind {
            Kind::F64 => &cast_slice(self.values)[span.clone()],
            Kind::F32 => widened!(f32),
            Kind::F16 | Kind::BF16 => unreachable!("`new` refuses them"),
            Kind::I64 => widened!(i64),
            Kind::I32 => widened!(i32),
            Kind::I16 => widened!(i16),
            Kind::I8 => widened!(i8),
            Kind::U64 => widened!(u64),
            Kind::U32 => widened!(u32),
            Kind::U16 => widened!(u16),
            Kind::U8 => widened!(u8),
            Kind::Bool => converted(&self.values[span.clone()], &mut buffer.values, |x| f64::from(x.min(1))),
        };
        match self.indices {
            Indices::Narrow(all) => (cast_slice(&all[span]), values),
            Indices::Wide(all) => (converted(&all[span], &mut buffer.positions, |at| at as u32), values),
        }
    }
}

#[inline(always)]
fn converted<'b, X: Copy, Y: Copy + Default>(from: &[X], to: &'b mut Vec<Y>, convert: impl Fn(X) -> Y) -> &'b [Y] {
    let to = room(to, from.len());
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = convert(from));
    to
}

#[inline(always)]
fn room<Y: Copy + Default>(buffer: &mut Vec<Y>, len: usize) -> &mut [Y] {
    if buffer.len() < len {
        buffer.resize(len, Y::default());
    }
    &mut buffer[..len]
}
