//! Copies blocks of a table into panels for the tiles, centring, scaling and weighing them on the way.

use std::ops::Range;

use super::matrix::{Matrix, View, ViewMut};
use super::simd::{MAX_LANES, Real, Simd, Vector, dispatch, load, store, transpose};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::table::{Kind, Order, Table};
use super::tile::Operand;
use super::{blocks, pool};
use crate::Result;

/// The map of a column's cells: `((x - reference) - remainder) * factor * gain`.
///
/// `factor` is a power of two. It is applied first, so that the subtraction cannot overflow.
#[derive(Debug, Clone, Copy)]
pub struct ColumnMap {
    pub reference: f64,
    pub remainder: f64,
    pub factor: f64,
    pub gain: f64,
}

/// The maps of all columns, each as two multiply-adds: `(x * factor + shift) * gain + lift`.
#[derive(Debug)]
pub struct Affine<T>(Matrix<T>);

const FACTOR: usize = 0;
const SHIFT: usize = 1;
const GAIN: usize = 2;
const LIFT: usize = 3;

impl<T: Real> Affine<T> {
    pub fn new(cols: usize, map: impl Fn(usize) -> ColumnMap) -> Result<Self> {
        let mut terms = Matrix::zeros(4, cols)?;
        for j in 0..cols {
            let ColumnMap { reference, remainder, factor, gain } = map(j);
            let shift = T::from_f64(-reference * factor);
            let rest = (reference * factor + shift.to_f64()) + remainder * factor;
            terms[(FACTOR, j)] = T::from_f64(factor);
            terms[(SHIFT, j)] = shift;
            terms[(GAIN, j)] = T::from_f64(gain);
            terms[(LIFT, j)] = T::from_f64(-rest * gain);
        }
        Ok(Self(terms))
    }

    /// Maps in place whole strips of one row, from column `first` on, and tells whether their sum is finite.
    #[inline(always)]
    pub(super) fn map<S: Simd>(&self, simd: S, first: usize, cells: &mut [T]) -> bool {
        let (lanes, mut sum) = (Vector::<S, T>::LEN, Vector::<S, T>::splat(simd, T::default()));
        for (index, cells) in cells.chunks_exact_mut(lanes).enumerate() {
            let mut vector = Vector::<S, T>::from_slice(simd, cells);
            for (times, plus) in [(FACTOR, SHIFT), (GAIN, LIFT)] {
                let term = |term: usize| &self.0.padded()[term * self.0.stride() + first + index * lanes..][..lanes];
                vector = vector.mul_add(
                    Vector::<S, T>::from_slice(simd, term(times)),
                    Vector::<S, T>::from_slice(simd, term(plus)),
                );
            }
            vector.store_slice(cells);
            sum += vector;
        }
        sum.reduce_sum().to_f64().is_finite()
    }
}

/// A table as the products see it: mapped, each row times the root of its weight, and perhaps transposed.
#[derive(Debug, Clone, Copy)]
pub struct Source<'a, T> {
    pub table: Table<'a>,
    pub affine: Option<&'a Affine<T>>,
    /// A row whose root is 0 is all zeros, whatever it holds.
    pub roots: Option<&'a [f64]>,
    pub transposed: bool,
}

impl<'a, T: Real> Source<'a, T> {
    pub fn plain(table: Table<'a>) -> Self {
        Self { table, affine: None, roots: None, transposed: false }
    }

    pub fn shape(&self) -> (usize, usize) {
        let (rows, cols) = self.table.shape();
        self.orient(rows, cols)
    }

    pub fn t(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// The cells of the table that make this block.
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Table<'a> {
        let (rows, cols) = self.orient(rows, cols);
        self.table.rows(rows).cols(cols)
    }

    /// Whether neighbours in memory lie down a column.
    pub(super) fn runs_down(&self) -> bool {
        (self.table.nearest_order() == Order::Columns) != self.transposed
    }

    fn orient<P>(&self, down: P, across: P) -> (P, P) {
        if self.transposed { (across, down) } else { (down, across) }
    }
}

/// For each column of a block, the weighted sum of its mapped cells, and their bits or-ed together.
pub struct Totals<T>(Matrix<T>);

impl<T: Real> Totals<T> {
    pub fn new(cols: usize) -> Result<Self> {
        Matrix::zeros(2, cols).map(Self)
    }

    /// Adds the sums to `totals`, and starts them again.
    pub fn drain(&mut self, totals: &mut [f64]) {
        totals.iter_mut().zip(self.0.row_mut(0)).for_each(|(total, sum)| *total += std::mem::take(sum).to_f64());
    }

    /// Whether the first `cols` sums are finite, which they are not after NaN or infinity. Starts all again.
    pub fn drain_finite(&mut self, cols: usize) -> bool {
        let finite = self.0.row(0)[..cols].iter().fold(true, |all, sum| all & sum.to_f64().is_finite());
        self.0.row_mut(0).fill(T::default());
        finite
    }

    /// Whether each column had a cell other than 0, even one whose square underflows.
    pub fn varies(&self) -> Vec<bool> {
        self.0.row(1).iter().map(|&bits| bits != T::default()).collect()
    }

    fn parts(&mut self) -> Parts<'_, T> {
        let stride = self.0.stride();
        self.0.padded_mut().split_at_mut(stride)
    }
}

/// The sums and the bits of [`Totals`].
type Parts<'a, T> = (&'a mut [T], &'a mut [T]);

/// A packed block: strips one cache line wide, or whole rows.
#[derive(Debug)]
pub struct Panel<T> {
    values: Matrix<T>,
    row_step: usize,
    strip_step: usize,
    capacity: (usize, usize),
    shape: (usize, usize),
}

impl<T: Real> Panel<T> {
    /// Room for a block in strips, each of which a tile reads from end to end.
    pub fn strips(rows: usize, cols: usize) -> Result<Self> {
        let values = Matrix::zeros(cols.div_ceil(T::STRIP), rows.next_multiple_of(T::STRIP) * T::STRIP)?;
        Ok(Self { row_step: T::STRIP, strip_step: values.stride(), values, capacity: (rows, cols), shape: (0, 0) })
    }

    /// Room for a block in rows, which [`Self::view`] can show.
    pub fn rows(rows: usize, cols: usize) -> Result<Self> {
        let values = Matrix::zeros(rows.next_multiple_of(T::STRIP), cols)?;
        Ok(Self { row_step: values.stride(), strip_step: T::STRIP, values, capacity: (rows, cols), shape: (0, 0) })
    }

    /// All of `view`, in strips.
    pub fn of(view: View<T>) -> Result<Self> {
        let (rows, cols) = view.shape();
        let mut panel = Self::strips(rows, cols)?;
        panel.pack(&Source::plain(Table::of(view)), 0..rows, 0..cols, None)?;
        Ok(panel)
    }

    pub fn view(&self) -> View<'_, T> {
        assert_eq!(self.strip_step, T::STRIP);
        View::new(self.values.padded(), self.shape.0, self.shape.1, self.row_step)
    }

    /// The first `rows` rows of a panel in rows, to write to.
    pub fn view_mut(&mut self, rows: usize) -> ViewMut<'_, T> {
        assert_eq!(self.strip_step, T::STRIP);
        self.values.view_padded().rows(0..rows)
    }

    pub fn operand(&self) -> Operand<'_, T> {
        Operand::new(self.values.padded(), self.shape, self.row_step, self.strip_step)
    }

    /// Fills the panel with a block of `source`, which must start at a whole strip of the table's columns.
    ///
    /// `totals` start at the block's first column.
    pub fn pack(
        &mut self,
        source: &Source<T>,
        rows: Range<usize>,
        cols: Range<usize>,
        totals: Option<&mut Totals<T>>,
    ) -> Result<()> {
        let totals = totals.map(Totals::parts);
        assert!(rows.len() <= self.capacity.0 && cols.len() <= self.capacity.1);
        self.shape = (rows.len(), cols.len());
        let steps = (self.row_step, self.strip_step);
        let nanos = (rows.len() * cols.len()) as f64 * blocks::CELL_NANOS;
        if self.row_step != T::STRIP || cols.len() <= blocks::BAND || pool::share(nanos) == 1 {
            Block::new(source, rows, cols, self.values.padded_mut(), steps, totals).pack();
            return Ok(());
        }
        assert!(totals.is_none() || !source.transposed);
        let mut totals = totals.map(|(sums, bits)| sums.chunks_mut(blocks::BAND).zip(bits.chunks_mut(blocks::BAND)));
        let bands = blocks::cut(cols.len(), blocks::BAND)
            .zip(self.values.padded_mut().chunks_mut(blocks::BAND / T::STRIP * self.strip_step))
            .map(|band| (band, totals.as_mut().and_then(Iterator::next)));
        pool::for_each(bands, nanos, |((band, out), totals)| {
            Block::new(source, rows.clone(), cols.start + band.start..cols.start + band.end, out, steps, totals).pack();
            Ok(())
        })
    }
}

/// One call's work, in the table's orientation. `new` has checked that every slice covers whole strips.
struct Block<'a, T> {
    table: Table<'a>,
    terms: Option<[&'a [T]; 4]>,
    roots: Option<&'a [f64]>,
    transposed: bool,
    out: &'a mut [T],
    steps: (usize, usize),
    totals: Option<Parts<'a, T>>,
}

impl<'a, T: Real> Block<'a, T> {
    fn new(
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

    fn pack(mut self) {
        match self.table.kind() {
            Some(Kind::F32) if T::KIND == Kind::F64 => dispatch!(simd => self.pack_from::<_, f32>(simd)),
            _ => dispatch!(simd => self.pack_from::<_, T>(simd)),
        }
    }

    /// Packs square after square, a vector's length each way, in the order of the table's memory.
    #[inline(always)]
    fn pack_from<S: Simd, X: Real>(&mut self, simd: S) {
        let lanes = Vector::<S, T>::LEN;
        let table = self.table;
        let (rows, cols) = table.shape();
        let by_rows = table.nearest_order() == Order::Rows;
        let (outer, inner) = if by_rows { (rows, cols) } else { (cols, rows) };
        let direct = table.order().is_some() && table.kind() == Some(X::KIND);
        let regular = table.lines();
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
            // Among columns of mixed types, those that are gapless `X` still load as vectors.
            let mut plain = [false; MAX_LANES];
            let mixed = table.kind().is_none() && !table.is_picked();
            for l in (0..lanes).filter(|_| mixed) {
                let column = table.column((first + l).min(outer - 1));
                plain[l] = column.kind == X::KIND && column.step == size_of::<X>() as isize;
            }
            for offset in (0..inner).step_by(lanes) {
                let (row, col) = if by_rows { (first, offset) } else { (offset, first) };
                let mut square = [Vector::<S, T>::splat(simd, T::default()); MAX_LANES];
                if direct && offset + lanes <= readable {
                    for l in 0..lanes {
                        // SAFETY: the cells are gapless `X`, and `readable` keeps the vector within the buffer.
                        square[l] = unsafe { load::<S, X, T>(simd, lines[l].add(offset)) };
                    }
                    if !by_rows {
                        transpose(&mut square);
                    }
                    self.multiply_add(simd, &mut square, FACTOR, SHIFT, col);
                } else if mixed && offset + lanes <= inner {
                    for l in 0..lanes {
                        let j = (first + l).min(outer - 1);
                        square[l] = if plain[l] {
                            // SAFETY: the column is gapless `X`, and has a whole vector of cells from `offset` on.
                            let cells = unsafe { load::<S, X, T>(simd, lines[l].add(offset)) };
                            match &self.terms {
                                Some(terms) => cells.mul_add(terms[FACTOR][j], terms[SHIFT][j]),
                                None => cells,
                            }
                        } else {
                            let mut cells = [T::default(); MAX_LANES];
                            self.convert(row..row + lanes, j..j + 1, 1, &mut cells);
                            Vector::<S, T>::from_slice(simd, &cells[..lanes])
                        };
                    }
                    transpose(&mut square);
                } else {
                    let mut cells = [T::default(); MAX_LANES * MAX_LANES];
                    self.convert(row..rows.min(row + lanes), col..cols.min(col + lanes), lanes, &mut cells);
                    for l in 0..lanes {
                        square[l] = Vector::<S, T>::from_slice(simd, &cells[l * lanes..][..lanes]);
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

    /// Reads and shifts cells one by one: integers, odd strides, and the end of the buffer.
    #[inline(never)]
    fn convert<const N: usize>(&self, rows: Range<usize>, cols: Range<usize>, lanes: usize, cells: &mut [T; N]) {
        let (mut factors, mut shifts) = ([1.0; MAX_LANES], [0.0; MAX_LANES]);
        if let Some(terms) = &self.terms {
            for (l, j) in cols.clone().enumerate() {
                (factors[l], shifts[l]) = (terms[FACTOR][j].to_f64(), terms[SHIFT][j].to_f64());
            }
        }
        self.table.rows(rows).cols(cols).for_each(|i, j, high, low| {
            let j = j % MAX_LANES;
            cells[(i * lanes + j) % cells.len()] = T::from_f64((high * factors[j] + shifts[j]) + low * factors[j]);
        });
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
