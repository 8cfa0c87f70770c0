//! GEMM packing: copies a block of Z into a panel, in the order in which the micro-kernel reads it.

use std::ops::Range;

use super::block_sizes;
use super::macrokernel::Operand;
use super::pack_loop::{PackLoop, Sink, Square, stops_at};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::{Order, Table};
use crate::kernel::simd::SimdBase as _;
use crate::kernel::simd::{Real, Simd, Vector, dispatch, store, transpose};
use crate::runtime::{cost, partition, pool};

/// For each column of a block, the weighted sum of its mapped cells, and their bits or-ed together.
pub struct ColumnSums<T>(Matrix<T>);

impl<T: Real> ColumnSums<T> {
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

    pub(in crate::kernel) fn parts(&mut self) -> SumsAndBits<'_, T> {
        let stride = self.0.stride();
        self.0.padded_mut().split_at_mut(stride)
    }
}

/// The sums and the bits of [`ColumnSums`].
pub(in crate::kernel) type SumsAndBits<'a, T> = (&'a mut [T], &'a mut [T]);

/// A packed block, stored either as strips of columns that are one cache line wide, or as whole rows.
#[derive(Debug)]
pub struct Panel<T = f64> {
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
        panel.pack(&Standardized::plain(Table::of(view)), 0..rows, 0..cols, None)?;
        Ok(panel)
    }

    /// All of `table` in rows. It takes the room of the `last` such panel, if that is enough.
    pub fn pack_all<'a>(last: &'a mut Option<Self>, table: Table) -> Result<&'a mut Self> {
        let (rows, cols) = table.shape();
        let roomy = last.take().filter(|panel| rows <= panel.capacity.0 && cols <= panel.capacity.1);
        let panel = last.insert(roomy.map_or_else(|| Self::rows(rows, cols), Ok)?);
        panel.pack(&Standardized::plain(table), 0..rows, 0..cols, None)?;
        Ok(panel)
    }

    pub fn view(&self) -> View<'_, T> {
        assert_eq!(self.strip_step, T::STRIP);
        View::new(self.values.padded(), self.shape.0, self.shape.1, self.row_step)
    }

    /// All the room of a panel in rows.
    pub fn matrix(&self) -> &Matrix<T> {
        assert_eq!(self.strip_step, T::STRIP);
        &self.values
    }

    /// The rows of a panel in rows, each with its padding, which holds anything.
    #[inline(always)]
    pub fn lines(&self) -> std::slice::ChunksExact<'_, T> {
        self.matrix().padded()[..self.shape.0 * self.row_step].chunks_exact(self.row_step)
    }

    /// The first `rows` rows of a panel in rows, to write to.
    pub fn view_mut(&mut self, rows: usize) -> ViewMut<'_, T> {
        assert_eq!(self.strip_step, T::STRIP);
        self.values.view_padded().rows(0..rows)
    }

    pub fn operand(&self) -> Operand<'_, T> {
        Operand::new(self.values.padded(), self.shape, self.row_step, self.strip_step)
    }

    /// Multiplies each row of a panel in strips by its inverse scale.
    pub(in crate::kernel) fn scale_rows(&mut self, inverse_scales: &[f64]) {
        assert_eq!(self.row_step, T::STRIP);
        dispatch!(_ => for strip in self.values.padded_mut().chunks_exact_mut(self.strip_step) {
            for (cells, &inverse_scale) in strip.chunks_exact_mut(T::STRIP).zip(inverse_scales) {
                cells.iter_mut().for_each(|cell| *cell *= T::from_f64(inverse_scale));
            }
        });
    }

    fn reshape(&mut self, shape: (usize, usize)) {
        assert!(shape.0 <= self.capacity.0 && shape.1 <= self.capacity.1);
        self.shape = shape;
    }

    /// A sink that fills the panel to this shape, with the table's rows or, if `transposed`, with its columns.
    pub(in crate::kernel) fn store(&mut self, shape: (usize, usize), transposed: bool) -> PanelWriter<'_, T> {
        self.reshape(shape);
        PanelWriter::new(self.values.padded_mut(), shape, (self.row_step, self.strip_step), transposed)
    }

    /// Puts `rows` after the first `depth` rows, which are whole strips, and ends the panel there.
    pub(in crate::kernel) fn set_rows(&mut self, depth: usize, rows: View<T>) {
        let (shape, steps) = (rows.shape(), (self.row_step, self.strip_step));
        self.reshape((depth + shape.0, shape.1));
        let store = PanelWriter::new(&mut self.values.padded_mut()[depth * steps.0..], shape, steps, false);
        PackLoop::new(&Standardized::plain(Table::of(rows)), 0..shape.0, 0..shape.1, None).feed(store);
    }

    /// Fills the panel with a block of `source`, which must start at a whole strip of the table's columns.
    ///
    /// `totals` are those of the table's columns, and start at the block's first.
    pub fn pack(
        &mut self,
        source: &Standardized<T>,
        rows: Range<usize>,
        cols: Range<usize>,
        totals: Option<&mut ColumnSums<T>>,
    ) -> Result<()> {
        let totals = totals.map(ColumnSums::parts);
        let (shape, steps) = ((rows.len(), cols.len()), (self.row_step, self.strip_step));
        let nanos = (rows.len() * cols.len()) as f64 * cost::CELL_NANOS;
        let has_bands = self.row_step == T::STRIP && cols.len() > block_sizes::NC;
        if !has_bands || (totals.is_some() && source.transposed) || pool::share(nanos) == 1 {
            PackLoop::new(source, rows, cols, totals).feed(self.store(shape, source.transposed));
            return Ok(());
        }
        self.reshape(shape);
        let mut totals =
            totals.map(|(sums, bits)| sums.chunks_mut(block_sizes::NC).zip(bits.chunks_mut(block_sizes::NC)));
        let bands = partition::cut(cols.len(), block_sizes::NC)
            .zip(self.values.padded_mut().chunks_mut(block_sizes::NC / T::STRIP * self.strip_step))
            .map(|band| (band, totals.as_mut().and_then(Iterator::next)));
        pool::for_each(bands, nanos, |((band, out), totals)| {
            let store = PanelWriter::new(out, (rows.len(), band.len()), steps, source.transposed);
            PackLoop::new(source, rows.clone(), cols.start + band.start..cols.start + band.end, totals).feed(store);
            Ok(())
        })
    }
}

/// Writes squares to a panel's values, which hold whole strips to a depth of whole squares.
pub(in crate::kernel) struct PanelWriter<'a, T> {
    out: &'a mut [T],
    shape: (usize, usize),
    steps: (usize, usize),
    transposed: bool,
}

impl<'a, T: Real> PanelWriter<'a, T> {
    fn new(out: &'a mut [T], (rows, cols): (usize, usize), steps: (usize, usize), transposed: bool) -> Self {
        let (depth, strips) = (rows.next_multiple_of(T::STRIP), cols.div_ceil(T::STRIP));
        assert!(depth * strips == 0 || (depth - 1) * steps.0 + (strips - 1) * steps.1 + T::STRIP <= out.len());
        Self { out, shape: if transposed { (cols, rows) } else { (rows, cols) }, steps, transposed }
    }
}

impl<T: Real> Sink<T> for PanelWriter<'_, T> {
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
