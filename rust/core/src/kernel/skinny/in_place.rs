//! A source as shifted lines L and what is left of its map: Z, or Zᵀ, is diag(a) L diag(b) + α βᵀ.
//!
//! The rows' gains and lifts are both their roots, and those of the columns are the last terms of their maps.

use std::ops::Range;

use super::axpy::{self, STRETCH};
use super::dot;
use super::lines::{LONG, Lines};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::{FACTOR, INVERSE_SCALE, OFFSET, SHIFT, Source, is_moderate};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::passes::syrk;
use crate::kernel::simd::dispatch;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// The lines in a block of whole ones. It stays in the cache, and repays loading the vectors and the sums.
const BLOCK_LINES: usize = 24;

/// The gains and the lifts of the rows, or of the columns.
#[derive(Clone, Copy)]
struct Side<'a> {
    terms: Option<[&'a [f64]; 2]>,
    /// The lift of all, if there are no terms. The gain is then 1.
    offset: f64,
}

impl Side<'_> {
    fn part(self, range: Range<usize>) -> Self {
        Self { terms: self.terms.map(|terms| terms.map(|term| &term[range.clone()])), ..self }
    }

    /// Multiplies `x` by the gains, and returns the product that it had with the lifts.
    fn enter(&self, x: &mut [f64]) -> f64 {
        let Some([inverse_scales, offsets]) = self.terms else { return self.offset * level1::sum(x) };
        let offset = level1::dot(x, offsets);
        dispatch!(_ => x.iter_mut().zip(inverse_scales).for_each(|(x, inverse_scale)| *x *= inverse_scale));
        offset
    }

    /// Multiplies `x` by the gains, and adds `multiple` times the lifts.
    fn leave(&self, x: &mut [f64], multiple: f64) {
        dispatch!(_ => match self.terms {
            Some([inverse_scales, offsets]) => {
                x.iter_mut().zip(inverse_scales.iter().zip(offsets)).for_each(|(x, (inverse_scale, offset))| *x = *x * inverse_scale + multiple * offset)
            }
            None => x.iter_mut().for_each(|x| *x += multiple * self.offset),
        });
    }
}

pub struct Linear<'a> {
    lines: Lines<'a>,
    rows: Side<'a>,
    cols: Side<'a>,
    /// Whether the lines are the source's rows.
    is_straight: bool,
    /// Whether any root is 0. Such a row is multiplied like the others, so NaN or infinity in it spoils the sums.
    ignores_rows: bool,
}

impl<'a> Linear<'a> {
    /// Whether `table` has long lines of floats.
    pub fn suits(table: Table) -> bool {
        Lines::shape_of(table).is_some_and(|(_, len)| len >= LONG)
    }

    /// `None` unless the source has long lines of ordinary numbers.
    pub fn new(source: &Source<'a, f64>) -> Option<Self> {
        let (rows, cols) = source.table.shape();
        let terms =
            source.affine.map(|affine| [FACTOR, SHIFT, INVERSE_SCALE, OFFSET].map(|term| &affine.0.row(term)[..cols]));
        let lines = Lines::new(source.table, terms.map(|terms| terms[SHIFT])).filter(|_| Self::suits(source.table))?;
        let is_ordinary = dispatch!(_ => {
            let sqrt_weights = source.sqrt_weights.map_or(&[][..], |sqrt_weights| &sqrt_weights[..rows]);
            let [factors, shifts, inverse_scales, _] = terms.unwrap_or_default();
            let columns = factors.iter().zip(shifts).zip(inverse_scales).fold(true, |all, ((&factor, shift), &inverse_scale)| {
                all & (factor == 1.0) & is_moderate(shift.abs().max(1.0)) & is_moderate(inverse_scale)
            });
            sqrt_weights.iter().fold(columns, |all, &root| all & is_moderate(root))
        });
        let (rows, cols) = source.orient(
            Side { terms: source.sqrt_weights.map(|sqrt_weights| [&sqrt_weights[..rows]; 2]), offset: 1.0 },
            Side { terms: terms.map(|terms| [terms[INVERSE_SCALE], terms[OFFSET]]), offset: 0.0 },
        );
        let ignores_rows = source.sqrt_weights.is_some_and(|sqrt_weights| sqrt_weights.contains(&0.0));
        is_ordinary.then(|| Self {
            lines,
            rows,
            cols,
            ignores_rows,
            is_straight: lines.are_rows() != source.transposed,
        })
    }

    fn shape(&self) -> (usize, usize) {
        let (count, len) = self.lines.shape();
        if self.is_straight { (count, len) } else { (len, count) }
    }

    /// The lines that hold these rows of the source.
    fn block(&self, rows: Range<usize>) -> Lines<'a> {
        let cols = 0..self.shape().1;
        if self.is_straight { self.lines.part(rows, cols) } else { self.lines.part(cols, rows) }
    }

    /// Sets `out` to a few rows of `weights` times the source, on this thread. False if an ignored row has spoilt it.
    pub fn combine(&self, weights: View, out: &mut Target<f64>) -> Result<bool> {
        let mut weights = Matrix::of(weights)?;
        let offsets = Vec::from_iter((0..weights.rows()).map(|c| self.rows.enter(weights.row_mut(c))));
        if self.is_straight {
            axpy::update(out, Update::Set, weights.view(), self.lines);
        } else {
            let mut sums = Matrix::zeros(weights.rows(), self.shape().1)?;
            add_product(sums.view_mut(), weights.view(), self.lines, false);
            out.assign(sums.view());
        }
        offsets.iter().enumerate().for_each(|(c, &offset)| self.cols.leave(out.row(c), offset));
        Ok(!self.ignores_rows || (0..weights.rows()).all(|c| level1::sum(out.row(c)).is_finite()))
    }

    /// A few rows of `vectors` times Zᵀ Z. `None` if an ignored row has spoilt them.
    ///
    /// Each block of rows is scored and multiplied back while it is in the cache.
    pub fn apply(&self, vectors: View) -> Result<Option<Matrix>> {
        let ((rows, cols), count, mut vectors) = (self.shape(), vectors.rows, Matrix::of(vectors)?);
        let offsets = Vec::from_iter((0..count).map(|c| self.cols.enter(vectors.row_mut(c))));
        let depth = if self.is_straight { BLOCK_LINES } else { STRETCH };
        let row_nanos = cols as f64 * (CELL_NANOS + 2.0 * count as f64 * FMA_NANOS);
        let part = |part: Range<usize>| {
            // The last column sums the products with the lifts.
            let (mut total, mut scores) = (Matrix::zeros(count, cols + 1)?, Matrix::zeros(count, depth)?);
            for rows in partition::cut_evenly(part, depth) {
                pool::checkpoint()?;
                let (lines, side) = (self.block(rows.clone()), self.rows.part(rows.clone()));
                scores.padded_mut().fill(0.0);
                let mut scores = scores.view_mut().cols(0..rows.len());
                add_product(scores.reborrow(), vectors.view(), lines, !self.is_straight);
                for c in 0..count {
                    side.leave(scores.row(c), offsets[c]);
                    total[(c, cols)] += side.enter(scores.row(c));
                }
                add_product(total.view_mut().cols(0..cols), scores.view(), lines, self.is_straight);
            }
            Ok(total)
        };
        let size = partition::part_rows(rows, row_nanos, (2 * count * cols) as f64 * CELL_NANOS).max(LONG);
        let total = pool::reduce(partition::cut_evenly(0..rows, size), rows as f64 * row_nanos, part, syrk::add)?;
        for c in 0..count {
            vectors.row_mut(c).copy_from_slice(&total.row(c)[..cols]);
            self.cols.leave(vectors.row_mut(c), total[(c, cols)]);
        }
        Ok((!self.ignores_rows || level1::is_finite(vectors.view())).then_some(vectors))
    }
}

/// Adds `weights` times the `lines` to `out` if it `blends`, and else `weights` times their transpose.
fn add_product(mut out: ViewMut, weights: View, lines: Lines, blends: bool) {
    if blends {
        axpy::update(&mut Target::of(out), Update::Add, weights, lines);
    } else {
        dot::for_each(lines, weights, false, |i, c, sum| out.row(c)[i] += sum);
    }
}
