//! W Z for a standardised table Z and a few rows W, like GEMV for several vectors at once.
//!
//! Such a product does so little with each cell that packing for GEMM would take most of its time. [`Operator`] chooses
//! one of three kernels that pack nothing:
//!
//! | Z | Kernel |
//! |---|---|
//! | long lines of floats, which are its rows | [`axpy`] |
//! | long lines of floats, which are its columns | [`dot`] |
//! | any other type, layout or size of numbers | [`super::fused`] |
//!
//! The first two only shift the cells, which gives a matrix L. With Z = diag(a) L diag(b) + α βᵀ, the rest of the map is
//! applied to W before the product, and to the result after it.

use std::ops::Range;

use super::fused::FusedProduct;
use super::lines::Lines;
use super::{axpy, dot};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::{Affine, Form, INVERSE_SCALE, OFFSET, SHIFT, Standardized, is_moderate};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes::{self, LONG_LINE, STRETCH};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::{all, dispatch};
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// The threads share at least this many bands of the longer side, if that leaves each half a stretch.
const BANDS: usize = 8;

/// Some rows and some columns of Z.
type Block = (Range<usize>, Range<usize>);

/// The scales and the offsets of one side of Z: a and α for its rows, or b and β for its columns.
#[derive(Clone, Copy)]
pub(in crate::kernel) enum Scaling<'a> {
    /// Every scale is 1, and every offset is this.
    Uniform(f64),
    /// Every scale is 1.
    Offsets(&'a [f64]),
    /// The scales, and the offsets.
    Both(&'a [f64], &'a [f64]),
}

impl Scaling<'_> {
    const NONE: Self = Self::Uniform(0.0);

    /// The product of the offsets with the entries `x` of a vector, which start at index `first`.
    fn offset_product(&self, first: usize, x: &[f64]) -> f64 {
        match *self {
            Self::Uniform(0.0) => 0.0,
            Self::Uniform(offset) => offset * level1::sum(x),
            Self::Offsets(offsets) | Self::Both(_, offsets) => level1::dot(x, &offsets[first..]),
        }
    }

    /// Scales `x` before a product, and returns the [`Self::offset_product`] that it had.
    pub fn before(&self, first: usize, x: &mut [f64]) -> f64 {
        let product = self.offset_product(first, x);
        if let Self::Both(scales, _) = self {
            dispatch!(_ => x.iter_mut().zip(&scales[first..]).for_each(|(x, scale)| *x *= scale));
        }
        product
    }

    /// Scales the entries `x` of a result, which start at index `first`, and adds `multiple` times the offsets.
    pub fn after(&self, first: usize, x: &mut [f64], multiple: f64) {
        match *self {
            Self::Uniform(0.0) => {}
            Self::Uniform(offset) => dispatch!(_ => x.iter_mut().for_each(|x| *x += multiple * offset)),
            Self::Offsets(offsets) => level1::add_multiple(x, multiple, &offsets[first..]),
            Self::Both(scales, offsets) => {
                let terms = scales[first..].iter().zip(&offsets[first..]);
                dispatch!(_ => x.iter_mut().zip(terms).for_each(|(x, (a, b))| *x = *x * a + multiple * b));
            }
        }
    }
}

/// A standardised table, ready for products with up to [`block_sizes::MAX_VECTORS`] vectors.
#[derive(Clone, Copy)]
pub struct Operator<'a> {
    source: Standardized<'a>,
    /// L, if it is read in place. Otherwise the fused kernel applies the whole map, and L stands for Z itself.
    lines: Option<Lines<'a>>,
    pub(in crate::kernel) rows: Scaling<'a>,
    pub(in crate::kernel) cols: Scaling<'a>,
    /// Whether the weights of the rows are moderate.
    is_moderate: bool,
    has_zero_weight: bool,
}

impl<'a> Operator<'a> {
    /// Whether `table` has long lines of floats, which are read in place unless its numbers are extreme.
    pub fn suits(table: Table) -> bool {
        Lines::shape_of(table).is_some_and(|(_, len)| len >= LONG_LINE)
    }

    pub fn new(source: Standardized<'a>) -> Self {
        let sqrt_weights = source.sqrt_weights.unwrap_or_default();
        let (is_moderate, has_zero_weight) = (all(sqrt_weights, is_moderate), !all(sqrt_weights, |x| x != 0.0));
        let (rows, cols) = (Scaling::NONE, Scaling::NONE);
        Self { source, lines: None, rows, cols, is_moderate, has_zero_weight }.of_columns(source.table, source.affine)
    }

    /// The operator of other columns of the same rows. The weights are not scanned again.
    pub fn of_columns(self, table: Table<'a>, affine: Option<&'a Affine>) -> Self {
        let fused = Self { source: Standardized { table, affine, ..self.source }, ..self.fused() };
        let form = || affine.map_or(Form::Shift, Affine::form);
        if !Self::suits(table) || !self.is_moderate || form() == Form::Extreme {
            return fused;
        }
        let term = |term| affine.map(|affine| &affine.terms.row(term)[..table.shape().1]);
        let Some(lines) = Lines::new(table, term(SHIFT)) else { return fused };
        let (rows, cols) = self.source.orient(
            self.source.sqrt_weights.map_or(Scaling::Uniform(1.0), |scales| Scaling::Both(scales, scales)),
            match (form(), term(INVERSE_SCALE), term(OFFSET)) {
                (Form::Moderate, Some(scales), Some(offsets)) => Scaling::Both(scales, offsets),
                (Form::Offset, _, Some(offsets)) => Scaling::Offsets(offsets),
                _ => Scaling::NONE,
            },
        );
        Self { lines: Some(lines), rows, cols, ..fused }
    }

    /// The same operator on the fused kernel.
    pub(in crate::kernel) fn fused(self) -> Self {
        Self { lines: None, rows: Scaling::NONE, cols: Scaling::NONE, ..self }
    }

    pub fn t(self) -> Self {
        Self { source: self.source.t(), rows: self.cols, cols: self.rows, ..self }
    }

    pub fn shape(&self) -> (usize, usize) {
        self.source.shape()
    }

    pub fn is_in_place(&self) -> bool {
        self.lines.is_some()
    }

    /// Whether the rows of Z are lines that are read in place, so that W Z takes [`axpy`].
    pub fn has_rows_in_place(&self) -> bool {
        self.lines.is_some_and(|lines| lines.are_rows() != self.source.transposed)
    }

    /// Whether NaN or infinity in a row of weight 0 can reach a result, which must then be made by [`Self::fused`].
    pub(in crate::kernel) fn reads_ignored_rows(&self) -> bool {
        self.is_in_place() && self.has_zero_weight
    }

    /// Sets `out` to `weights` times Z. The threads share the longer side of Z.
    pub fn multiply(&self, mut out: ViewMut, weights: View) -> Result<()> {
        let ((depth, width), count) = (self.shape(), weights.rows);
        let nanos = depth as f64 * width as f64 * (CELL_NANOS + count as f64 * FMA_NANOS);
        let band = depth.max(width).div_ceil(BANDS).next_multiple_of(partition::GRAIN).clamp(STRETCH / 2, 2 * STRETCH);
        if depth <= width {
            let bands = Target::of(out).bands(partition::cut_evenly(0..width, band));
            return pool::for_each(bands, nanos, |(band, mut out)| {
                self.multiply_block(&mut out, weights, (0..depth, band))
            });
        }
        let part = |rows: Range<usize>| {
            let mut sums = Matrix::zeros(count, width)?;
            self.multiply_block(&mut Target::of(sums.view_mut()), weights.cols(rows.clone()), (rows, 0..width))?;
            Ok(sums)
        };
        let part_nanos = partition::PART_NANOS + (count * width) as f64 * CELL_NANOS;
        let size = partition::part_rows(depth, nanos / depth as f64, part_nanos).max(band);
        out.assign(pool::reduce(partition::cut_evenly(0..depth, size), nanos, part, Matrix::merge)?.view());
        Ok(())
    }

    /// Sets `out` to `weights` times a block of Z, on this thread. The block must start at a whole strip.
    pub fn multiply_block(&self, out: &mut Target, weights: View, (rows, cols): Block) -> Result<()> {
        assert!(!rows.is_empty());
        let (count, mut offsets) = (weights.rows, [0.0; block_sizes::MAX_VECTORS]);
        // The dot kernel reads the weights once for every few lines, so they must stay in the cache.
        let longest = if self.is_in_place() && !self.has_rows_in_place() { 2 * STRETCH } else { usize::MAX };
        let is_copied = matches!(self.rows, Scaling::Both(..)) || weights.col_step != 1;
        for run in partition::cut_evenly(0..rows.len(), longest) {
            let (first, update) = (rows.start + run.start, if run.start == 0 { Update::Set } else { Update::Add });
            let weights = weights.cols(run.clone());
            let mut copy = is_copied.then(|| Matrix::of(weights)).transpose()?;
            for c in 0..count {
                offsets[c] += match &mut copy {
                    Some(copy) => self.rows.before(first, copy.row_mut(c)),
                    None => self.rows.offset_product(first, weights.row(c)),
                };
            }
            let weights = copy.as_ref().map_or(weights, Matrix::view);
            self.update_core(out, update, weights, (first..first + run.len(), cols.clone()))?;
        }
        (0..count).for_each(|c| self.cols.after(cols.start, out.row(c), offsets[c]));
        if self.reads_ignored_rows() && !(0..count).all(|c| level1::sum(out.row(c)).is_finite()) {
            return self.fused().multiply_block(out, weights, (rows, cols));
        }
        Ok(())
    }

    /// Updates `out` with `weights` times a block of L, on this thread. The caller applies the rest of the map.
    pub fn update_core(&self, out: &mut Target, update: Update, weights: View, (rows, cols): Block) -> Result<()> {
        assert_eq!(out.shape(), (weights.rows, cols.len()));
        match self.lines {
            Some(lines) if self.has_rows_in_place() => axpy::update(out, update, weights, lines.part(rows, cols)),
            Some(lines) => dot::for_each(lines.part(cols, rows), weights, false, |j, c, x| out.put(update, c, j, x)),
            None => {
                let (count, width) = (weights.rows, STRETCH.min(cols.len()));
                let (mut product, weights) = (FusedProduct::new(count, width)?, Panel::of(weights.t())?);
                for (band, mut out) in out.reborrow().bands(partition::cut(cols.len(), width)) {
                    let block = (rows.clone(), cols.start + band.start..cols.start + band.end);
                    product.update(Update::Set, weights.operand(), &self.source, block, None);
                    match update {
                        Update::Set => out.assign(product.sums()),
                        _ => (0..count).for_each(|c| level1::add_multiple(out.row(c), update.sign(), product.row(c))),
                    }
                }
            }
        }
        Ok(())
    }
}
