//! A matrix written as AᵀA - BᵀB, for rows A and B that are made a block at a time and never stored.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::distance::pairs::{Edge, differences};
use crate::kernel::gemm::block_sizes::{self, KC};
use crate::kernel::gemm::driver::multiply_packed;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::passes::normal_operator;
use crate::kernel::simd::Real;
use crate::kernel::simd::prefetch::Prefetch;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::partition::{self, MAX_PARTS};
use crate::runtime::pool;

/// Longer rows are multiplied faster once they are packed into strips.
const UNPACKED_COLS: usize = 96;
/// Nanoseconds to make a row, apart from its cells.
const ROW_NANOS: f64 = 10.0;
/// Nanoseconds of work that repay a part, and each entry of its own sums.
const PART_NANOS: f64 = 50e3;
const ENTRY_NANOS: f64 = 20.0;

pub trait Terms {
    /// The totals of `task` over A and over B.
    fn totals(&self, task: Task) -> Result<[Matrix; 2]>;

    /// The total of `task` for the matrix.
    fn total(&self, task: Task) -> Result<Matrix> {
        let [mut plus, minus] = self.totals(task)?;
        level1::add_multiple(plus.padded_mut(), -1.0, minus.padded());
        Ok(plus)
    }
}

/// What is summed over the rows Y. Z is Y under the map.
#[derive(Clone, Copy)]
pub enum Task<'a> {
    Nothing,
    /// The lower triangle of Yᵀ Y.
    Products,
    /// The vectors times Zᵀ Z.
    Apply(&'a Affine, View<'a>),
    /// The squares of Z outside the span of the vectors, as one entry.
    Residual(&'a Affine, &'a Matrix),
}

impl Task<'_> {
    pub(super) fn zeros(self, cols: usize) -> Result<Matrix> {
        match self {
            Self::Products => Matrix::zeros(cols, cols),
            Self::Apply(_, vectors) => Matrix::zeros(vectors.shape().0, cols),
            Self::Nothing | Self::Residual(..) => Matrix::zeros(1, 1),
        }
    }

    /// The best number of rows in a block.
    pub(super) fn depth(self, cols: usize) -> usize {
        match self {
            Self::Nothing => block_sizes::near_depth(size_of::<f64>() * cols),
            Self::Products => {
                block_sizes::panel_depth(size_of::<f64>() * cols).max(if cols > UNPACKED_COLS { KC } else { 0 })
            }
            _ => 4 * KC,
        }
    }

    /// Adds a padded `block` of rows to `total`.
    pub(super) fn add(self, total: &mut Matrix, block: View, ahead: &mut Prefetch) -> Result<()> {
        let source = |affine| Standardized { affine: Some(affine), ..Standardized::plain(Table::of(block)) };
        match self {
            Self::Nothing => {}
            Self::Products if block.shape().1 <= UNPACKED_COLS => {
                Target::lower(total.view_padded()).update(Update::Add, Operand::of(block), Operand::of(block), ahead);
            }
            Self::Products => {
                let panel = Panel::of(block)?;
                multiply_packed(Target::lower(total.view_padded()), Update::Add, panel.operand(), panel.operand())?;
            }
            Self::Apply(affine, vectors) => total.add(&normal_operator::apply(&source(affine), vectors)?),
            Self::Residual(affine, vectors) => total[(0, 0)] += normal_operator::residual(&source(affine), vectors)?,
        }
        Ok(())
    }

    /// Totals the rows that `make` writes for each of `items`, about `rows` in all, and the mass that it notes.
    pub(super) fn over(
        self,
        items: usize,
        (rows, cols): (f64, usize),
        make: impl Fn(Range<usize>, &mut Sink) -> Result<()> + Sync,
    ) -> Result<(Matrix, f64)> {
        let products = (cols * cols) as f64;
        let nanos = rows * (ROW_NANOS + cols as f64 * CELL_NANOS + products / 2.0 * FMA_NANOS);
        let parts = if cols > block_sizes::PRIVATE_SCATTER {
            1
        } else {
            (nanos / (ENTRY_NANOS * products + PART_NANOS)) as usize
        };
        let part = |items| {
            let block = Matrix::zeros(self.depth(cols).min(rows as usize + f64::STRIP), cols)?;
            let mut sink = Sink { task: self, total: self.zeros(cols)?, block, filled: 0, mass: 0.0 };
            make(items, &mut sink)?;
            sink.flush()?;
            Ok((sink.total, sink.mass))
        };
        pool::reduce(late_first(items, items.div_ceil(parts.clamp(1, MAX_PARTS))), nanos, part, |total, part| {
            total.0.add(&part.0);
            total.1 += part.1;
            Ok(())
        })
    }
}

/// Cuts `0..len` into ranges of `step`, from the last: a late row has the most pairs before it, and should start soon.
pub(super) fn late_first(len: usize, step: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Send {
    partition::cut(len, step).rev()
}

/// Gathers rows into blocks for a task.
pub(super) struct Sink<'a> {
    task: Task<'a>,
    total: Matrix,
    block: Matrix,
    filled: usize,
    mass: f64,
}

impl Sink<'_> {
    /// The next row to write, with its padding. It still holds the values of an earlier one.
    #[inline]
    pub fn row(&mut self) -> Result<&mut [f64]> {
        if self.filled == self.block.rows() {
            self.flush()?;
        }
        self.filled += 1;
        let (stride, width) = (self.block.stride(), self.block.cols().next_multiple_of(f64::STRIP));
        Ok(&mut self.block.padded_mut()[(self.filled - 1) * stride..][..width])
    }

    /// Adds the row (x - y) √d for each edge from `x`, and notes their weights.
    pub fn edges(&mut self, x: &[f64], points: &Matrix, mut edges: &[Edge]) -> Result<()> {
        self.mass += edges.iter().map(|(_, sqrt_weight)| sqrt_weight * sqrt_weight).sum::<f64>();
        while !edges.is_empty() {
            if self.filled == self.block.rows() {
                self.flush()?;
            }
            let (now, later) = edges.split_at(edges.len().min(self.block.rows() - self.filled));
            differences(self.block.view_padded().split(self.filled).1, x, points, now);
            (self.filled, edges) = (self.filled + now.len(), later);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        pool::checkpoint()?;
        match std::mem::take(&mut self.filled) {
            0 => Ok(()),
            rows => self.task.add(&mut self.total, self.block.view().rows(0..rows), &mut Prefetch::default()),
        }
    }
}
