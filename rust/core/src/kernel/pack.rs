//! Copies blocks of a table into panels for the tiles, centring, scaling and weighing them on the way.

use std::any::Any;
use std::ops::Range;

use super::matrix::{Matrix, View, ViewMut};
use super::simd::{Real, Simd, Vector, dispatch, store, transpose};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::squares::{Sink, Square, Squares, stops_at};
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

impl ColumnMap {
    /// The largest exponent that a factor may have. A constant column can be huge beside tiny ones, and must not overflow.
    pub fn headroom(reference: f64) -> i32 {
        (1020 - libm::ilogb(reference).max(20)).max(0)
    }
}

/// The maps of all columns, each as two multiply-adds: `(x * factor + shift) * gain + lift`.
#[derive(Debug)]
pub struct Affine<T>(pub(super) Matrix<T>);

pub(super) const FACTOR: usize = 0;
pub(super) const SHIFT: usize = 1;
pub(super) const GAIN: usize = 2;
pub(super) const LIFT: usize = 3;

impl<T: Real> Affine<T> {
    pub fn new(cols: usize, map: impl Fn(usize) -> ColumnMap) -> Result<Self> {
        Self::of((0..cols).map(map))
    }

    pub fn of(maps: impl ExactSizeIterator<Item = ColumnMap>) -> Result<Self> {
        let mut terms = Matrix::zeros(4, maps.len())?;
        let stride = terms.stride();
        let mut rows = terms.padded_mut().chunks_exact_mut(stride);
        let [factors, shifts, gains, lifts] = [(); 4].map(|()| rows.next().expect("there are four terms"));
        dispatch!(_ => for (map, ((factor, shift), (gain, lift))) in
            maps.zip(factors.iter_mut().zip(shifts).zip(gains.iter_mut().zip(lifts)))
        {
            *shift = T::from_f64(-map.reference * map.factor);
            let rest = (map.reference * map.factor + shift.to_f64()) + map.remainder * map.factor;
            [*factor, *gain, *lift] = [map.factor, map.gain, -rest * map.gain].map(T::from_f64);
        });
        Ok(Self(terms))
    }

    /// Maps in place whole strips of one row, from column `first` on, and tells whether their sum is finite.
    #[inline(always)]
    pub(crate) fn map<S: Simd>(&self, simd: S, first: usize, cells: &mut [T]) -> bool {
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

    /// The same source, if `T` is `f64`.
    pub(super) fn in_f64(&self) -> Option<Source<'a, f64>> {
        let affine = self.affine.and_then(|affine| (affine as &dyn Any).downcast_ref());
        (T::KIND == Kind::F64).then_some(Source {
            table: self.table,
            affine,
            roots: self.roots,
            transposed: self.transposed,
        })
    }

    /// The cells of the table that make this block.
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Table<'a> {
        let (rows, cols) = self.orient(rows, cols);
        self.table.rows(rows).cols(cols)
    }

    /// Whether neighbours in memory lie down a column.
    pub fn runs_down(&self) -> bool {
        (self.table.nearest_order() == Order::Columns) != self.transposed
    }

    pub(super) fn orient<P>(&self, down: P, across: P) -> (P, P) {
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
pub(super) type Parts<'a, T> = (&'a mut [T], &'a mut [T]);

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

    /// Multiplies each row of a panel in strips by its gain.
    pub(super) fn scale_rows(&mut self, gains: &[f64]) {
        assert_eq!(self.row_step, T::STRIP);
        dispatch!(_ => for strip in self.values.padded_mut().chunks_exact_mut(self.strip_step) {
            for (cells, &gain) in strip.chunks_exact_mut(T::STRIP).zip(gains) {
                cells.iter_mut().for_each(|cell| *cell *= T::from_f64(gain));
            }
        });
    }

    fn reshape(&mut self, shape: (usize, usize)) {
        assert!(shape.0 <= self.capacity.0 && shape.1 <= self.capacity.1);
        self.shape = shape;
    }

    /// What fills the panel to this shape, with the table's rows or, if `transposed`, with its columns.
    pub(super) fn store(&mut self, shape: (usize, usize), transposed: bool) -> Store<'_, T> {
        self.reshape(shape);
        Store::new(self.values.padded_mut(), shape, (self.row_step, self.strip_step), transposed)
    }

    /// Fills the panel with a block of `source`, which must start at a whole strip of the table's columns.
    ///
    /// `totals` are those of the table's columns, and start at the block's first.
    pub fn pack(
        &mut self,
        source: &Source<T>,
        rows: Range<usize>,
        cols: Range<usize>,
        totals: Option<&mut Totals<T>>,
    ) -> Result<()> {
        let totals = totals.map(Totals::parts);
        let (shape, steps) = ((rows.len(), cols.len()), (self.row_step, self.strip_step));
        let nanos = (rows.len() * cols.len()) as f64 * blocks::CELL_NANOS;
        if self.row_step != T::STRIP
            || cols.len() <= blocks::BAND
            || (totals.is_some() && source.transposed)
            || pool::share(nanos) == 1
        {
            Squares::new(source, rows, cols, totals).feed(self.store(shape, source.transposed));
            return Ok(());
        }
        self.reshape(shape);
        let mut totals = totals.map(|(sums, bits)| sums.chunks_mut(blocks::BAND).zip(bits.chunks_mut(blocks::BAND)));
        let bands = blocks::cut(cols.len(), blocks::BAND)
            .zip(self.values.padded_mut().chunks_mut(blocks::BAND / T::STRIP * self.strip_step))
            .map(|band| (band, totals.as_mut().and_then(Iterator::next)));
        pool::for_each(bands, nanos, |((band, out), totals)| {
            let store = Store::new(out, (rows.len(), band.len()), steps, source.transposed);
            Squares::new(source, rows.clone(), cols.start + band.start..cols.start + band.end, totals).feed(store);
            Ok(())
        })
    }
}

/// Writes squares to a panel's values, which hold whole strips to a depth of whole squares.
pub(super) struct Store<'a, T> {
    out: &'a mut [T],
    shape: (usize, usize),
    steps: (usize, usize),
    transposed: bool,
}

impl<'a, T: Real> Store<'a, T> {
    fn new(out: &'a mut [T], (rows, cols): (usize, usize), steps: (usize, usize), transposed: bool) -> Self {
        let (depth, strips) = (rows.next_multiple_of(T::STRIP), cols.div_ceil(T::STRIP));
        assert!(depth * strips == 0 || (depth - 1) * steps.0 + (strips - 1) * steps.1 + T::STRIP <= out.len());
        Self { out, shape: if transposed { (cols, rows) } else { (rows, cols) }, steps, transposed }
    }
}

impl<T: Real> Sink<T> for Store<'_, T> {
    fn shape(&self) -> (usize, usize) {
        self.shape
    }

    fn order(&self) -> Order {
        if self.transposed { Order::Columns } else { Order::Rows }
    }

    #[inline(always)]
    unsafe fn take<S: Simd>(&mut self, _: S, mut square: Square<S, T>, order: Order, row: usize, col: usize) {
        let (depth, lane) = if self.transposed { (col, row) } else { (row, col) };
        if order != self.order() {
            transpose(&mut square);
        }
        let start = depth * self.steps.0 + lane / T::STRIP * self.steps.1 + lane % T::STRIP;
        let present = if self.transposed { self.shape.1 } else { self.shape.0 } - depth;
        for l in 0..Vector::<S, T>::LEN {
            if stops_at(l, present) {
                break;
            }
            // SAFETY: the square starts within the shape, which `new` has checked.
            unsafe { store::<S, T>(square[l], self.out.as_mut_ptr().add(start + l * self.steps.0)) };
        }
    }
}
