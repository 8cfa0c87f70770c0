//! The loop that fills a panel: square after square, a vector's length each way, in the order of the table's memory.

use std::ops::Range;

use super::pack::{Affine, FACTOR, GAIN, LIFT, Parts, SHIFT, Source};
use super::prefetch::{NEAR, touch};
use super::simd::{MAX_LANES, Real, Simd, Vector, dispatch, load, store, transpose};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::table::{Kind, Order, Table};

/// Stretches of memory shorter than this end before the processor's own prefetcher has caught on.
const SHORT_BYTES: usize = 2048;
/// Cells of each line that are converted at a time, if they cannot be loaded as they are.
const STAGED: usize = 64;

/// One call's work, in the table's orientation. `new` has checked that every slice covers whole strips.
pub(super) struct Packer<'a, T> {
    table: Table<'a>,
    terms: Option<[&'a [T]; 4]>,
    roots: Option<&'a [f64]>,
    transposed: bool,
    out: &'a mut [T],
    steps: (usize, usize),
    totals: Option<Parts<'a, T>>,
}

impl<'a, T: Real> Packer<'a, T> {
    pub fn new(
        source: &Source<'a, T>,
        rows: Range<usize>,
        cols: Range<usize>,
        out: &'a mut [T],
        steps: (usize, usize),
        totals: Option<Parts<'a, T>>,
    ) -> Self {
        let (depth, strips) = (rows.len().next_multiple_of(T::STRIP), cols.len().div_ceil(T::STRIP));
        assert!(depth * strips == 0 || (depth - 1) * steps.0 + (strips - 1) * steps.1 + T::STRIP <= out.len());
        let table = source.block(rows.clone(), cols.clone());
        let (rows, cols) = source.orient(rows, cols);
        let width = cols.len().next_multiple_of(T::STRIP);
        let terms = source.affine.map(|Affine(terms)| {
            let term = |term: usize| &terms.padded()[term * terms.stride()..][..terms.stride()][cols.start..][..width];
            [term(FACTOR), term(SHIFT), term(GAIN), term(LIFT)]
        });
        let totals = totals.map(|(sums, bits)| (&mut sums[..width], &mut bits[..width]));
        let roots = source.roots.map(|roots| &roots[rows]);
        Self { table, terms, roots, transposed: source.transposed, out, steps, totals }
    }

    pub fn pack(mut self) {
        match self.table.kind() {
            Some(Kind::F32) if T::KIND == Kind::F64 => dispatch!(simd => self.pack_from::<_, f32>(simd)),
            _ => dispatch!(simd => self.pack_from::<_, T>(simd)),
        }
    }

    #[inline(always)]
    fn pack_from<S: Simd, X: Real>(&mut self, simd: S) {
        let lanes = Vector::<S, T>::LEN;
        let table = self.table;
        let (rows, cols) = table.shape();
        let by_rows = table.nearest_order() == Order::Rows;
        let (outer, inner) = if by_rows { (rows, cols) } else { (cols, rows) };
        let direct = table.order().is_some() && table.kind() == Some(X::KIND);
        let (regular, bytes) = (table.lines(), inner * size_of::<X>());
        let is_short = |step: &isize| bytes < SHORT_BYTES && step.unsigned_abs() > SHORT_BYTES;
        let ahead = regular
            .map(|(_, step)| step)
            .filter(is_short)
            .map(|step| step * (lanes * (512 / bytes.max(64)).max(1)) as isize);
        let (mut stage, width) =
            (Stage::<T> { cells: Vec::new(), held: (0, 0..0), has_lows: false }, Stage::<T>::width(inner));
        for first in (0..outer).step_by(lanes) {
            // The rows or columns of these squares. Those past the edge repeat the last.
            let mut lines = [std::ptr::null::<X>(); MAX_LANES];
            let mut highest = lines[0];
            match regular {
                Some((start, step)) if first + lanes <= outer => {
                    for l in 0..lanes {
                        lines[l] = start.wrapping_offset((first + l) as isize * step).cast();
                    }
                    highest = lines[0].max(lines[lanes - 1]);
                }
                _ => {
                    for l in 0..lanes {
                        let line = (first + l).min(outer - 1);
                        lines[l] = if by_rows { table.address(line, 0) } else { table.address(0, line) }.cast();
                        highest = highest.max(lines[l]);
                    }
                }
            }
            // A last vector may run past its line into cells that are not ours: those lanes are never used.
            let whole = inner.next_multiple_of(lanes);
            let readable = if table.reaches(highest.wrapping_add(whole).cast()) { whole } else { inner };
            for offset in (0..inner).step_by(lanes) {
                let (row, col) = if by_rows { (first, offset) } else { (offset, first) };
                let (mut square, mut lows) = ([Vector::<S, T>::splat(simd, T::default()); MAX_LANES], None);
                if direct && offset + lanes <= readable {
                    for l in 0..lanes {
                        // SAFETY: the cells are gapless `X`, and `readable` keeps the vector within the buffer.
                        square[l] = unsafe { load::<S, X, T>(simd, lines[l].add(offset)) };
                    }
                    if let Some(ahead) = ahead {
                        (0..lanes).for_each(|l| {
                            touch::<NEAR>(lines[l].wrapping_add(offset).wrapping_byte_offset(ahead).addr())
                        });
                    }
                } else {
                    if stage.held.0 != first || !stage.held.1.contains(&offset) {
                        stage.fill(&table, first, offset, lanes);
                    }
                    let start = offset - stage.held.1.start;
                    square = stage.square(simd, start, width);
                    lows = stage.has_lows.then_some(lanes * width + start);
                }
                if !by_rows {
                    transpose(&mut square);
                }
                self.multiply_add(simd, &mut square, FACTOR, SHIFT, col);
                if let Some(start) = lows {
                    let mut lows: Square<S, T> = stage.square(simd, start, width);
                    if !by_rows {
                        transpose(&mut lows);
                    }
                    let one = Vector::<S, T>::splat(simd, T::from_f64(1.0));
                    let factors = self
                        .terms
                        .map_or(one, |terms| Vector::<S, T>::from_slice(simd, &terms[FACTOR][col..][..lanes]));
                    for l in 0..lanes {
                        square[l] = lows[l].mul_add(factors, square[l]);
                    }
                }
                self.multiply_add(simd, &mut square, GAIN, LIFT, col);
                self.finish(simd, square, row, col);
            }
        }
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(&self, simd: S, square: &mut Square<S, T>, times: usize, plus: usize, col: usize) {
        if let Some(terms) = &self.terms {
            // SAFETY: the terms cover whole strips, and `col` starts a vector within them.
            let (times, plus) = unsafe {
                (
                    load::<S, T, T>(simd, terms[times].as_ptr().add(col)),
                    load::<S, T, T>(simd, terms[plus].as_ptr().add(col)),
                )
            };
            for l in 0..Vector::<S, T>::LEN {
                square[l] = square[l].mul_add(times, plus);
            }
        }
    }

    /// Weighs, totals and stores a square whose vectors are rows of the table.
    #[inline(always)]
    fn finish<S: Simd>(&mut self, simd: S, mut square: Square<S, T>, row: usize, col: usize) {
        let lanes = Vector::<S, T>::LEN;
        let zero = Vector::<S, T>::splat(simd, T::default());
        let present = self.table.shape().0 - row;
        if present < lanes {
            for l in 1..lanes {
                square[l] = if l < present { square[l] } else { zero };
            }
        }
        let (mut sum, mut bits) = (zero, zero.to_bits());
        if let Some(roots) = self.roots {
            for l in 0..lanes {
                let root = T::from_f64(roots.get(row + l).copied().unwrap_or(0.0));
                let cells = if root == T::default() { zero } else { square[l] };
                bits |= cells.to_bits();
                square[l] = cells * root;
                sum = square[l].mul_add(root, sum);
            }
        } else if self.totals.is_some() {
            for l in 0..lanes {
                bits |= square[l].to_bits();
            }
            for l in 0..lanes / 2 {
                sum += square[2 * l] + square[2 * l + 1];
            }
        }
        if let Some((sums, seen)) = &mut self.totals {
            // SAFETY: the totals cover whole strips, and `col` starts a vector within them.
            unsafe {
                let (sums, seen) = (sums.as_mut_ptr().add(col), seen.as_mut_ptr().add(col));
                store::<S, T>(load::<S, T, T>(simd, sums) + sum, sums);
                store::<S, T>(Vector::<S, T>::from_bits(load::<S, T, T>(simd, seen).to_bits() | bits), seen);
            }
        }
        let (depth, lane) = if self.transposed { (col, row) } else { (row, col) };
        if self.transposed {
            transpose(&mut square);
        }
        let start = depth * self.steps.0 + lane / T::STRIP * self.steps.1 + lane % T::STRIP;
        for l in 0..lanes {
            // SAFETY: `new` checked that the output holds whole strips to a depth of whole squares.
            unsafe { store::<S, T>(square[l], self.out.as_mut_ptr().add(start + l * self.steps.0)) };
        }
    }
}

type Square<S, T> = [Vector<S, T>; MAX_LANES];

/// Converted cells of a square's lines: integers, odd strides, mixed types, and the end of the buffer.
struct Stage<T> {
    /// The lines of [`STAGED`] cells, and then those of what large integers leave over.
    cells: Vec<T>,
    /// The first line, and the cells along it, that are here.
    held: (usize, Range<usize>),
    has_lows: bool,
}

impl<T: Real> Stage<T> {
    /// Converts `lanes` lines from `first` on, starting at `offset`. Cells past the table's edges keep old values.
    #[inline(never)]
    fn fill(&mut self, table: &Table, first: usize, offset: usize, lanes: usize) {
        let (by_rows, (rows, cols)) = (table.nearest_order() == Order::Rows, table.shape());
        let (outer, inner) = if by_rows { (rows, cols) } else { (cols, rows) };
        let (length, width) = (STAGED.min(inner - offset), Self::width(inner));
        self.cells.resize(2 * lanes * width, T::default());
        let (highs, lows) = self.cells.split_at_mut(lanes * width);
        if std::mem::take(&mut self.has_lows) {
            lows.fill(T::default());
        }
        for (line, (highs, lows)) in (first..outer).zip(highs.chunks_exact_mut(width).zip(lows.chunks_exact_mut(width)))
        {
            let (i, j) = if by_rows { (line, offset) } else { (offset, line) };
            self.has_lows |= table.read_line(i, j, &mut highs[..length], lows);
        }
        self.held = (first, offset..offset + length);
    }

    /// The room for each line, in a table whose lines have this length.
    fn width(length: usize) -> usize {
        STAGED.min(length.next_multiple_of(T::STRIP))
    }

    /// The square that starts at `start`, whose lines are `width` apart.
    #[inline(always)]
    fn square<S: Simd>(&self, simd: S, start: usize, width: usize) -> Square<S, T> {
        let (lanes, mut square) = (Vector::<S, T>::LEN, [Vector::<S, T>::splat(simd, T::default()); MAX_LANES]);
        let cells = &self.cells[start..][..(lanes - 1) * width + lanes];
        for l in 0..lanes {
            square[l] = Vector::<S, T>::from_slice(simd, &cells[l * width..][..lanes]);
        }
        square
    }
}
