//! The rows as every method reads them: in blocks, centred, and in units that make the total variance about 1.
//!
//! Distances come from products, which cancel unless the rows are centred first. The whole table is never copied.

use std::ops::Range;

use fastrand::Rng;
use libm::{ilogb, scalbn};

use super::sum_of;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::{Affine, ColumnMap, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::distance::nearest::Packed;
use crate::kernel::passes::copy::copy_rows;
use crate::kernel::simd;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::error::{Error, require};
use crate::runtime::{memory, partition, pool};

/// The rows of a block. They stay in the cache while all nodes pass by.
pub const BLOCK: usize = 256;
/// The parts of a [`Sample`] that are held out in turn.
pub const FOLDS: usize = 5;
/// A cell may be this many standard deviations from the mean. The squares of such cells can still be summed.
const FARTHEST: f64 = 1e140;

/// The map from a table's units to ours: (x - mean) / unit. A column whose unit is infinite becomes 0.
pub fn standardization(mean: &[f64], units: &[f64]) -> Result<Affine> {
    Affine::new(mean.len(), |j| {
        let exponent = if units[j].is_finite() { ilogb(units[j]).saturating_neg() } else { 0 };
        let exponent = exponent.min(ColumnMap::headroom(mean[j]));
        let inverse_scale = scalbn(units[j], exponent).recip().min(f64::MAX);
        ColumnMap { reference: mean[j], remainder: 0.0, factor: scalbn(1.0, exponent), inverse_scale }
    })
}

/// Some rows, ready to be searched.
pub struct Block {
    /// The rows, with 0 in their gaps. If gaps are allowed, 1 for each observed cell and 0 for each gap follow.
    cells: Matrix,
    cols: usize,
    pub packed: Packed,
    pub weights: Vec<f64>,
}

impl Block {
    pub fn row(&self, i: usize) -> &[f64] {
        &self.cells.row(i)[..self.cols]
    }

    /// Row `i`, followed by its marks if it has them.
    #[inline(always)]
    pub fn cells(&self, i: usize) -> &[f64] {
        self.cells.row(i)
    }

    /// The marks of the observed cells of row `i`, if gaps are allowed.
    pub fn observed(&self, i: usize) -> Option<&[f64]> {
        (self.cells.cols() > self.cols).then(|| &self.cells.row(i)[self.cols..])
    }

    /// Sets `out` to row `i` less `point`, with 0 in the gaps.
    #[inline]
    pub fn residual(&self, i: usize, point: &[f64], out: &mut [f64]) {
        out.iter_mut().zip(self.row(i)).zip(point).for_each(|((out, x), y)| *out = x - y);
        out.iter_mut().zip(self.observed(i).unwrap_or(&[])).for_each(|(out, seen)| *out *= seen);
    }

    /// The squared distance of row `i` from `point` over the observed cells, free of cancellation.
    #[inline(always)]
    pub fn square(&self, i: usize, point: &[f64]) -> f64 {
        let (row, point) = (self.row(i), &point[..self.cols]);
        match self.observed(i) {
            None => level1::squared_distance(row, point),
            Some(seen) => sum_of(row.len(), |c| seen[c] * (row[c] - point[c]) * (row[c] - point[c])),
        }
    }
}

/// A table, and how to read it.
pub struct Source<'a> {
    table: Table<'a>,
    affine: &'a Affine,
    /// Whether NaN is a gap, and not an error.
    pub gaps: bool,
    /// The weights, which are at most 1, and their running sums.
    weights: Option<(&'a [f64], Vec<f64>)>,
}

impl<'a> Source<'a> {
    /// A row of weight 0 may hold anything.
    pub fn new(table: Table<'a>, affine: &'a Affine, gaps: bool, weights: Option<&'a [f64]>) -> Result<Self> {
        let running = |weights: &'a [f64]| {
            let mut total = 0.0;
            let sums = weights.iter().map(|weight| {
                total += weight;
                total
            });
            memory::collect(sums).map(|sums| (weights, sums))
        };
        Ok(Self { table, affine, gaps, weights: weights.map(running).transpose()? })
    }

    pub fn shape(&self) -> (usize, usize) {
        self.table.shape()
    }

    /// Fails unless there is room for a fit of this many `nodes` that keeps `more` copies of them than every fit does,
    /// and a sample of `size` rows.
    pub fn require_memory(&self, nodes: usize, more: usize, size: usize) -> Result<()> {
        /// Every fit holds the nodes, their packed form, their sums and the sides of their cells, and each thread has
        /// sums of its own. A sample is held as rows, packed, and as residuals. Gaps double most of these.
        const COPIES: [usize; 2] = [8, 3];
        let (rows, cols) = self.shape();
        let threads = pool::threads().min(rows.div_ceil(BLOCK));
        let vectors = (COPIES[0] + more + threads) * nodes + COPIES[1] * size.min(rows);
        memory::ensure(8.0 * vectors as f64 * ((cols << usize::from(self.gaps)) + 8) as f64, || {
            format!("{nodes} nodes of {cols} columns are too many. Ask for fewer nodes, or reduce the columns first.")
        })
    }

    fn weight(&self, i: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |(weights, _)| weights[i])
    }

    /// The block of these rows.
    pub fn block(&self, rows: Range<usize>) -> Result<Block> {
        let weights = rows.clone().map(|i| self.weight(i)).collect();
        self.read(self.table.rows(rows.clone()), weights, |i| rows.start + i)
    }

    /// The block of `table`, whose row i is row `origin(i)` of the whole.
    fn read(&self, table: Table, weights: Vec<f64>, origin: impl Fn(usize) -> usize) -> Result<Block> {
        let (count, cols) = table.shape();
        let mut cells = Packed::room(count, cols, self.gaps)?;
        let source = Standardized { affine: Some(self.affine), ..Standardized::plain(table) };
        copy_rows(&source, cells.view_mut().rows(0..count).cols(0..cols))?;
        if self.gaps || !simd::all(cells.padded(), |x| x.abs() < FARTHEST) {
            for i in 0..count {
                let (row, seen) = cells.row_mut(i).split_at_mut(cols);
                seen.fill(1.0);
                for column in 0..cols {
                    if row[column].abs() < FARTHEST {
                        continue;
                    }
                    if weights[i] > 0.0 {
                        self.check_gap(table.rows(i..i + 1).cols(column..column + 1), origin(i), column)?;
                    }
                    row[column] = 0.0;
                    seen.get_mut(column).into_iter().for_each(|seen| *seen = 0.0);
                }
                // A row with nothing observed is expected at the mean. Fits give it no weight.
                if seen.iter().all(|&seen| seen == 0.0) {
                    seen.fill(1.0);
                }
            }
        }
        Ok(Block { packed: Packed::rows(&cells, count, cols)?, cells, cols, weights })
    }

    /// Fails unless the one `cell`, which has no usable value, is a gap that is allowed.
    fn check_gap(&self, cell: Table, row: usize, column: usize) -> Result<()> {
        let mut value = 0.0;
        cell.for_each(|_, _, x, _| value = x);
        require!(
            !value.is_finite(),
            "The value at row {row}, column {column} is over {FARTHEST:e} standard deviations from the fitted mean. \
             Replace it, or leave the row out."
        );
        let missing = value.is_nan();
        if missing && self.gaps { Ok(()) } else { Err(Error::NotFinite { row, column, missing }) }
    }

    /// All rows of positive weight if there are at most `size`. Otherwise one draw from each of `size` stretches of
    /// equal weight, so that neither the order of the rows nor a few heavy ones can mislead.
    pub fn sample(&self, size: usize, random: &mut Rng) -> Result<Sample> {
        let rows = self.shape().0;
        let mut picks = Vec::from_iter((0..rows).map(|i| (i, self.weight(i))).filter(|x| x.1 > 0.0).take(size + 1));
        let is_whole = picks.len() <= size;
        if !is_whole {
            picks.clear();
            for stretch in 0..size {
                let share = (stretch as f64 + random.f64()) / size as f64;
                let row = match &self.weights {
                    None => ((share * rows as f64) as usize).min(rows - 1),
                    Some((_, sums)) => {
                        sums.partition_point(|&sum| sum < (share * sums[rows - 1]).max(f64::MIN_POSITIVE))
                    }
                };
                match picks.last_mut() {
                    Some((last, draws)) if *last == row => *draws += 1.0,
                    _ => picks.push((row, 1.0)),
                }
            }
        }
        random.shuffle(&mut picks);
        let count = picks.len().div_ceil(BLOCK).next_multiple_of(FOLDS).min(picks.len());
        let parts = (0..count).map(|part| &picks[part * picks.len() / count..(part + 1) * picks.len() / count]);
        let blocks = partition::map_blocks(parts, 4.0 * CELL_NANOS * (picks.len() * self.shape().1) as f64, |part| {
            let (rows, weights): (Vec<usize>, _) = part.iter().copied().unzip();
            self.read(self.table.pick(&rows), weights, |i| rows[i])
        })?;
        Ok(Sample { blocks, is_whole })
    }
}

/// Rows in random order that are kept in memory.
pub struct Sample {
    pub blocks: Vec<Block>,
    /// Whether these are all rows of positive weight.
    pub is_whole: bool,
}

impl Sample {
    pub fn rows(&self) -> Rows<'_> {
        Rows::Held(&self.blocks)
    }

    /// These rows if they are all, and otherwise those of `source`.
    pub fn or_all<'a>(&'a self, source: &'a Source) -> Rows<'a> {
        if self.is_whole { self.rows() } else { Rows::All(source) }
    }

    pub fn folds(&self) -> impl Iterator<Item = &[Block]> {
        self.blocks.chunks(self.blocks.len().div_ceil(FOLDS))
    }

    /// The block and the place in it of each row.
    pub fn each(&self) -> impl Iterator<Item = (&Block, usize)> {
        self.blocks.iter().flat_map(|block| (0..block.weights.len()).map(move |i| (block, i)))
    }

    /// Turns each of the `axes` toward the longer tail of the rows. Unlike the sign rule, that turns with the data.
    pub fn orient(&self, axes: &Matrix) -> Result<Matrix> {
        /// A third moment below this share of the absolute one may be rounding, and then the sign rule stands.
        const SYMMETRIC: f64 = 1e-9;
        let mut axes = Matrix::of(axes.view())?;
        for k in 0..axes.rows() {
            let axis = axes.row_mut(k);
            let cubes = self
                .each()
                .map(|(block, i)| block.weights[i] * sum_of(axis.len(), |c| block.row(i)[c] * axis[c]).powi(3));
            if cubes.map(|cube| cube + SYMMETRIC * cube.abs()).sum::<f64>() < 0.0 {
                axis.iter_mut().for_each(|x| *x = -*x);
            }
        }
        Ok(axes)
    }
}

/// The rows of a pass.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Held(&'a [Block]),
    All(&'a Source<'a>),
}

impl Rows<'_> {
    pub fn has_gaps(self) -> bool {
        match self {
            Self::Held(blocks) => blocks[0].observed(0).is_some(),
            Self::All(source) => source.gaps,
        }
    }

    /// The time that one core takes to search this many `nodes` for all rows, and to use what it finds.
    pub fn nanos(self, nodes: usize) -> f64 {
        let (rows, cols) = match self {
            Self::Held(blocks) => (blocks.len() * blocks[0].weights.len(), blocks[0].cols),
            Self::All(source) => source.shape(),
        };
        rows as f64 * (cols + 8) as f64 * (nodes as f64 * FMA_NANOS + 2.0 * CELL_NANOS)
    }

    /// Folds the blocks into sums, in an order that no number of threads changes. `add` searches this many `nodes`.
    pub fn fold<R: Send>(
        self,
        nodes: usize,
        start: impl Fn() -> Result<R> + Sync,
        add: impl Fn(&mut R, &Block) -> Result<()> + Sync,
        merge: impl Fn(&mut R, R) + Sync,
    ) -> Result<R> {
        let (count, cols) = match self {
            Self::Held(blocks) => (blocks.len(), blocks[0].cols),
            Self::All(source) => (source.shape().0.div_ceil(BLOCK), source.shape().1),
        };
        let add = |sums: &mut R, &mut index: &mut usize| match self {
            Self::Held(blocks) => add(sums, &blocks[index]),
            Self::All(source) => add(sums, &source.block(index * BLOCK..source.shape().0.min((index + 1) * BLOCK))?),
        };
        let merge = |all: &mut R, part| {
            merge(all, part);
            Ok(())
        };
        partition::fold_blocks(&mut memory::collect(0..count)?, self.nanos(nodes), nodes * cols, start, add, merge)
    }
}
