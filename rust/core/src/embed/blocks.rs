//! Products with a symmetric matrix A, from its diagonal and the square blocks of its upper triangle.
//!
//! A matrix that the user gave is read where it lies. Of a kernel matrix, as many blocks as fit in [`STORED_BYTES`] are
//! kept, and the others are rebuilt in every pass. The products are the same either way.

use std::ops::Range;

use super::pairs::{Reading, Symmetric};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::distance::kernels::{Kernel, Points};
use crate::kernel::distance::symm::{Block, Strips};
use crate::kernel::simd::lanes::triangle;
use crate::kernel::simd::{Real, all};
use crate::runtime::cost::{FMA_NANOS, TASK_NANOS};
use crate::runtime::{memory, partition, pool};

/// The side of a block. It stays in the second cache while it is built, and its stretch of the vectors in the first.
const SIDE: usize = 256;
/// From this size on, a given matrix has blocks of twice that side, for memory delivers longer stretches faster.
const UNCACHED_SIZE: usize = 2500;
/// This holds the triangle of 11,000 points.
pub const STORED_BYTES: f64 = 520e6;
/// A product is cut into squares, up to this many along a side, which makes enough tasks for 64 cores.
const MOST_ACROSS: usize = 16;
/// Nanoseconds that one core takes to read an entry from memory.
const READ_NANOS: f64 = 0.3;
/// Nanoseconds of work that repay each entry of the sums that a part of a pass has to itself.
const REPAYING_NANOS: f64 = 10.0;

/// Where the entries of A come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Given(Symmetric<'a>, Reading),
    Kernel(Kernel, &'a Points),
}

impl<'a> Source<'a> {
    pub fn size(self) -> usize {
        match self {
            Self::Given(matrix, _) => matrix.size(),
            Self::Kernel(_, points) => points.count(),
        }
    }

    fn side(self) -> usize {
        let is_doubled = matches!(self, Self::Given(..)) && self.size() >= UNCACHED_SIZE;
        self.size().min(if is_doubled { 2 * SIDE } else { SIDE })
    }

    /// The rows and the columns of a block. Blocks are numbered down each column of the triangle.
    fn place(self, number: usize) -> [Range<usize>; 2] {
        let (col, side) = (((8 * number + 1).isqrt() - 1) / 2, self.side());
        [number - triangle(col), col].map(|i| i * side..self.size().min((i + 1) * side))
    }

    /// Room to build this many blocks, one below the other.
    fn room(self, blocks: usize) -> Result<Matrix> {
        Matrix::zeros(if let Self::Kernel(..) = self { blocks * self.side() } else { 0 }, self.side())
    }

    /// The bytes that keeping all blocks would take, at most.
    pub fn bytes(self) -> f64 {
        if let Self::Kernel(..) = self { 4.5 * ((self.size() + SIDE) as f64).powi(2) } else { 0.0 }
    }

    /// The time to build an entry, on one core.
    fn nanos(self) -> f64 {
        if let Self::Kernel(_, points) = self { points.entry_nanos() } else { READ_NANOS }
    }

    /// What the entries of a [`Block`] are multiplied by to give those of A.
    fn factor(self) -> f64 {
        match self {
            Self::Given(_, Reading { are_distances: true, .. }) => -0.5,
            Self::Given(_, Reading { unit, .. }) => unit,
            Self::Kernel(..) => 1.0,
        }
    }

    /// If not, the sums of the rows show how large the entries are.
    fn has_both_signs(self) -> bool {
        match self {
            Self::Given(_, reading) => !reading.are_distances,
            Self::Kernel(kernel, _) => matches!(kernel, Kernel::Polynomial { .. }),
        }
    }

    fn diagonal(self, i: usize) -> f64 {
        match self {
            Self::Given(_, Reading { are_distances: true, .. }) => 0.0,
            Self::Given(matrix, reading) => reading.entry(matrix.diagonal(i)),
            Self::Kernel(kernel, points) => kernel.diagonal(points, i) - kernel.constant(),
        }
    }

    /// The block of this `number`. That of a kernel is built in `room`.
    fn block(self, number: usize, room: &'a mut ViewMut) -> Block<'a> {
        let [rows, cols] = self.place(number);
        match self {
            Self::Given(matrix, reading) => {
                let squared = reading.are_distances.then_some(reading.unit);
                let row = |i: usize| &matrix.after(i)[cols.start.saturating_sub(i + 1)..cols.end - i - 1];
                Block { first_row: rows.start, end: cols.end, rows: rows.map(row).collect(), squared }
            }
            Self::Kernel(kernel, points) => {
                kernel.fill(room.reborrow().rows(0..rows.len()).cols(0..cols.len()), (points, rows), (points, cols));
                self.built(number, room.view())
            }
        }
    }

    /// The block of this `number`, which has been built in `room`.
    fn built(self, number: usize, room: View<'_>) -> Block<'_> {
        let [rows, cols] = self.place(number);
        let row = |i: usize| &room.row(i - rows.start)[(i + 1).saturating_sub(cols.start)..cols.len()];
        Block { rows: rows.clone().map(row).collect(), first_row: rows.start, end: cols.end, squared: None }
    }
}

/// The number of parts for a pass of `nanos` over `count` blocks, whose images have this many `entries`.
fn part_count(count: usize, nanos: f64, entries: usize) -> usize {
    let useful = nanos / (4.0 * TASK_NANOS + REPAYING_NANOS * entries as f64);
    count.min(1 << (useful as usize).clamp(1, partition::MAX_PARTS).ilog2())
}

pub struct Blocks<'a> {
    source: Source<'a>,
    /// The first blocks of a kernel.
    stored: Matrix,
    kept: usize,
    count: usize,
    pub diagonal: Vec<f64>,
    /// A bound on the sum of the magnitudes in any row. It is infinite if an entry is not finite.
    pub norm: f64,
    /// The sums of the rows.
    pub sums: Vec<f64>,
}

impl<'a> Blocks<'a> {
    /// Makes a first pass, which keeps up to `bytes` of a kernel matrix.
    pub fn new(source: Source<'a>, bytes: f64) -> Result<Self> {
        let (size, sides, side) = (source.size(), source.size().div_ceil(source.side()), source.side());
        let count = triangle(sides);
        let mut stored = source.room(count.min((bytes / (8 * SIDE * (SIDE + f64::STRIP)) as f64) as usize))?;
        let (kept, ones) =
            (stored.rows() / side, Strips::of(Matrix::from_fn(1, size, |_, _| source.factor())?.view())?);
        let nanos = (size as f64).powi(2) / 2.0 * (source.nanos() + READ_NANOS);
        let length = count.div_ceil(part_count(count, nanos, size * f64::STRIP));
        let mut stores = stored.view_mut().blocks(length * side);
        let parts = partition::cut(count, length).map(|numbers| (numbers, stores.next()));
        let part = |(numbers, store): (Range<usize>, Option<ViewMut>)| {
            let (mut largest, mut sums) = (0.0f64, Strips::zeros(1, size)?);
            let mut spare = source.room(usize::from(numbers.end > kept))?;
            let mut places = store.into_iter().flat_map(|all| all.blocks(side));
            for number in numbers {
                pool::checkpoint()?;
                let mut room = places.next().unwrap_or_else(|| spare.view_mut());
                let block = source.block(number, &mut room);
                block.multiply(&ones, &mut sums);
                for row in block.rows.iter().take_while(|_| source.has_both_signs()) {
                    largest = largest.max(level1::largest(row) * source.factor());
                }
            }
            Ok((largest, sums))
        };
        let (largest, sums) = pool::reduce(parts, nanos, part, |all, part| {
            all.0 = all.0.max(part.0);
            all.1.merge(part.1)
        })?;
        drop(stores);
        let diagonal = memory::collect((0..size).map(|i| source.diagonal(i)))?;
        let sums = memory::collect(sums.to_rows()?.row(0).iter().zip(&diagonal).map(|(sum, own)| sum + own))?;
        let norm = level1::largest(&sums).max(size as f64 * largest.max(level1::largest(&diagonal)));
        let norm = if all(&sums, f64::is_finite) { norm } else { f64::INFINITY };
        Ok(Self { source, stored, kept, count, diagonal, norm, sums })
    }

    pub fn size(&self) -> usize {
        self.source.size()
    }

    /// The time of [`Self::apply`] for `width` vectors on one core. A strip of them costs no more than one.
    pub fn nanos(&self, width: usize) -> f64 {
        let rebuilt =
            if let Source::Kernel(..) = self.source { 1.0 - self.kept as f64 / self.count as f64 } else { 0.0 };
        let products = 2.0 * width.next_multiple_of(f64::STRIP) as f64 * FMA_NANOS;
        (self.size() as f64).powi(2) / 2.0 * (rebuilt * self.source.nanos() + products)
    }

    /// Calls `visit` with each of the blocks that have these `numbers`.
    fn visit(&self, numbers: impl Iterator<Item = usize> + Clone, mut visit: impl FnMut(&Block)) -> Result<()> {
        let (mut spare, side) =
            (self.source.room(usize::from(numbers.clone().any(|number| number >= self.kept)))?, self.source.side());
        for number in numbers {
            pool::checkpoint()?;
            if number < self.kept {
                visit(&self.source.built(number, self.stored.view().rows(number * side..(number + 1) * side)));
            } else {
                visit(&self.source.block(number, &mut spare.view_mut()));
            }
        }
        Ok(())
    }

    /// The rows of `vectors` times A.
    pub fn apply(&self, vectors: &Matrix) -> Result<Matrix> {
        let ((width, size), mut scaled) = (vectors.view().shape(), Matrix::of(vectors.view())?);
        level1::scale(scaled.padded_mut(), self.source.factor());
        let (strips, nanos, side) = (Strips::of(scaled.view())?, self.nanos(width), self.source.side());
        // A task is a square of blocks, and needs sums only for the entries along its two sides.
        let (sides, across) =
            (size.div_ceil(side), ((nanos / (2.0 * TASK_NANOS)) as usize).isqrt().clamp(1, MOST_ACROSS));
        let runs = Vec::from_iter(partition::cut(sides, sides.div_ceil(across)));
        let mut squares = Vec::from_iter(
            runs.iter().enumerate().flat_map(|(j, cols)| runs[..=j].iter().map(move |rows| (rows, cols))),
        );
        // The small ones come last, so that no thread waits long for another.
        squares.sort_by_key(|&(rows, cols)| (rows == cols, cols.end == sides));
        let part = |(index, (rows, cols)): (usize, (&Range<usize>, &Range<usize>))| {
            let [down, along] = [rows, cols].map(|run| run.start * side..size.min(run.end * side));
            // The others are added to the first.
            let mut images =
                if index == 0 { Strips::zeros(width, size)? } else { Strips::partial(width, down, along)? };
            let numbers =
                cols.clone().flat_map(|col| triangle(col) + rows.start..triangle(col) + rows.end.min(col + 1));
            self.visit(numbers, |block| block.multiply(&strips, &mut images)).map(|()| images)
        };
        let mut images = pool::reduce(squares.into_iter().enumerate(), nanos, part, Strips::merge)?.to_rows()?;
        for i in 0..width {
            let terms = vectors.row(i).iter().zip(&self.diagonal);
            images.row_mut(i).iter_mut().zip(terms).for_each(|(image, (x, own))| *image += x * own);
        }
        Ok(images)
    }

    /// All of A.
    pub fn dense(&self) -> Result<Matrix> {
        let (mut dense, factor) = (Matrix::zeros(self.size(), self.size())?, self.source.factor());
        self.visit(0..self.count, |block| {
            for (i, row) in (block.first_row..).zip(&block.rows) {
                (block.end - row.len()..).zip(*row).for_each(|(j, &x)| dense[(j, i)] = block.entry(x) * factor);
            }
        })?;
        self.diagonal.iter().enumerate().for_each(|(i, &own)| dense[(i, i)] = own);
        dense.mirror();
        Ok(dense)
    }
}
