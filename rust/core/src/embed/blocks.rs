//! Products with a symmetric matrix, like SYMM, from the square blocks of its upper triangle.
//!
//! As many blocks as fit in [`STORED_BYTES`] are kept, and the others are rebuilt in every pass. The products are the same
//! either way, and the memory beyond that limit is only that of the vectors.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::simd::{Real, all};
use crate::runtime::cost::{FMA_NANOS, TASK_NANOS};
use crate::runtime::{memory, partition, pool};

/// The side of a block, which stays in the second cache while it is built and multiplied from both sides.
pub const SIDE: usize = 128;
/// This holds the triangle of 11,000 points.
pub const STORED_BYTES: f64 = 520e6;
/// Nanoseconds that one core takes to read an entry from memory.
const READ_NANOS: f64 = 0.2;
/// Nanoseconds of work that repay each entry of the sums that a part of a pass has to itself.
const REPAYING_NANOS: f64 = 10.0;

/// What makes the entries of a symmetric matrix.
pub trait Source: Sync {
    fn size(&self) -> usize;
    /// Sets `out`, whose rows are padded to whole strips, to a block on the diagonal or above it.
    fn fill(&self, out: ViewMut, rows: Range<usize>, cols: Range<usize>);
    /// The time for an entry on one core.
    fn nanos(&self) -> f64;
}

pub struct Blocks<'a> {
    source: &'a dyn Source,
    /// The first blocks, one below the other.
    stored: Matrix,
    kept: usize,
    count: usize,
    /// The largest magnitude of an entry. It is infinite if one is not finite.
    pub largest: f64,
    pub trace: f64,
    /// The sums of the rows.
    pub sums: Vec<f64>,
}

/// What a pass has added up.
struct Totals {
    /// A column for each vector.
    images: Matrix,
    largest: f64,
    trace: f64,
}

impl Totals {
    fn merge(&mut self, part: Self) -> Result<()> {
        (self.largest, self.trace) = (self.largest.max(part.largest), self.trace + part.trace);
        self.images.merge(part.images)
    }

    /// Adds what a block and its mirror image give to the images of the columns of `vectors`.
    fn multiply(&mut self, block: &Block, entries: View, vectors: &Matrix, next: &mut Prefetch) {
        let mut add = |entries: View, from: &Range<usize>, to: &Range<usize>| {
            let (out, vectors) = (self.images.view_padded().rows(to.clone()), vectors.view().rows(from.clone()));
            Target::of(out).update(Update::Add, Operand::of(entries), Operand::of(vectors), next);
        };
        add(entries.t(), &block.cols, &block.rows);
        if block.rows != block.cols {
            add(entries, &block.rows, &block.cols);
        }
    }
}

struct Block {
    rows: Range<usize>,
    cols: Range<usize>,
}

impl Block {
    /// Blocks are numbered down each column of the triangle.
    fn new(number: usize, size: usize) -> Self {
        let col = ((8 * number + 1).isqrt() - 1) / 2;
        let [rows, cols] = [number - col * (col + 1) / 2, col].map(|i| i * SIDE..size.min((i + 1) * SIDE));
        Self { rows, cols }
    }

    fn build<'b>(&self, source: &dyn Source, room: ViewMut<'b>) -> ViewMut<'b> {
        let mut out = room.rows(0..self.rows.len()).cols(0..self.cols.len());
        source.fill(out.reborrow(), self.rows.clone(), self.cols.clone());
        out
    }
}

/// Room for blocks of a matrix of this `size`.
fn room(blocks: usize, size: usize) -> Result<Matrix> {
    Matrix::zeros(blocks * SIDE.min(size), SIDE.min(size))
}

/// The blocks in each part of a pass of `nanos` over `count` blocks, whose images have this many `entries`.
fn part_length(count: usize, nanos: f64, entries: usize) -> usize {
    let useful = nanos / (4.0 * TASK_NANOS + REPAYING_NANOS * entries as f64);
    count.div_ceil(1 << (useful as usize).clamp(1, partition::MAX_PARTS).ilog2())
}

impl<'a> Blocks<'a> {
    /// Makes a first pass, which keeps up to `bytes` of the matrix.
    pub fn new(source: &'a dyn Source, bytes: f64) -> Result<Self> {
        let (size, sides) = (source.size(), source.size().div_ceil(SIDE));
        let count = sides * (sides + 1) / 2;
        let kept = count.min((bytes / (8 * SIDE * (SIDE + f64::STRIP)) as f64) as usize);
        let (mut stored, ones) = (room(kept, size)?, Matrix::from_fn(size, 1, |_, _| 1.0)?);
        let nanos = (size as f64).powi(2) / 2.0 * (source.nanos() + 4.0 * READ_NANOS);
        let length = part_length(count, nanos, size * f64::STRIP);
        let mut stores = stored.view_mut().blocks(length * SIDE.min(size));
        let parts = partition::cut(count, length).map(|numbers| (numbers, stores.next()));
        let part = |(numbers, store): (Range<usize>, Option<ViewMut>)| {
            let mut totals = Totals { images: Matrix::zeros(size, 1)?, largest: 0.0, trace: 0.0 };
            let (mut spare, mut places) =
                (room(1, size)?, store.into_iter().flat_map(|all| all.blocks(SIDE.min(size))));
            for block in numbers.map(|number| Block::new(number, size)) {
                pool::checkpoint()?;
                let built = block.build(source, places.next().unwrap_or_else(|| spare.view_mut()));
                for i in 0..block.rows.len() {
                    let row = built.view().row(i);
                    totals.largest = totals.largest.max(level1::largest(row));
                    totals.trace += if block.rows == block.cols { row[i] } else { 0.0 };
                }
                totals.multiply(&block, built.view(), &ones, &mut Prefetch::default());
            }
            Ok(totals)
        };
        let Totals { images, largest, trace } = pool::reduce(parts, nanos, part, Totals::merge)?;
        drop(stores);
        let sums = memory::collect((0..size).map(|i| images[(i, 0)]))?;
        let largest = if all(&sums, f64::is_finite) { largest } else { f64::INFINITY };
        Ok(Self { source, stored, kept, count, largest, trace, sums })
    }

    pub fn size(&self) -> usize {
        self.source.size()
    }

    /// The time of [`Self::apply`] for `width` vectors on one core. A strip of them costs no more than one.
    pub fn nanos(&self, width: usize) -> f64 {
        let rebuilt = 1.0 - self.kept as f64 / self.count as f64;
        let products = 2.0 * width.next_multiple_of(f64::STRIP) as f64 * FMA_NANOS;
        (self.size() as f64).powi(2) / 2.0 * (READ_NANOS + rebuilt * self.source.nanos() + products)
    }

    /// The rows of `vectors` times the matrix.
    pub fn apply(&self, vectors: View) -> Result<Matrix> {
        let ((width, size), columns) = (vectors.shape(), Matrix::of(vectors.t())?);
        let stored = |number: usize| {
            let Block { rows, cols } = Block::new(number, size);
            self.stored.view().rows(number * SIDE.min(size)..number * SIDE.min(size) + rows.len()).cols(0..cols.len())
        };
        let part = |numbers: Range<usize>| {
            let mut totals = Totals { images: Matrix::zeros(size, width)?, largest: 0.0, trace: 0.0 };
            let (mut spare, mut next) = (room(usize::from(numbers.end > self.kept), size)?, Prefetch::default());
            for number in numbers {
                pool::checkpoint()?;
                let block = Block::new(number, size);
                if number + 1 < self.kept {
                    next.aim::<f64>(Table::of(stored(number + 1)), 2 * SIDE * SIDE * columns.stride());
                }
                if number < self.kept {
                    totals.multiply(&block, stored(number), &columns, &mut next);
                } else {
                    totals.multiply(&block, block.build(self.source, spare.view_mut()).view(), &columns, &mut next);
                }
            }
            Ok(totals)
        };
        let nanos = self.nanos(width);
        let parts = partition::cut(self.count, part_length(self.count, nanos, columns.padded().len()));
        Matrix::of(pool::reduce(parts, nanos, part, Totals::merge)?.images.view().t())
    }
}
