//! A table without gaps as a frame sees it, and its products with up to [`COUNT`] vectors at a time.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::{Affine, Source};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::passes::syrk;
pub use crate::kernel::skinny::bands::COUNT;
use crate::kernel::skinny::bands::Stream;
use crate::kernel::skinny::fused::Thin;
use crate::model::Frame;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{partition, pool};

pub enum Cells<'a> {
    /// The stream takes off the first part of the mean. This is the second.
    InPlace(Stream<'a>, &'a [f64]),
    Packed(Table<'a>, Affine<f64>),
}

impl<'a> Cells<'a> {
    /// The second part of the mean is left out if it is below the rounding of a row of this `length`.
    pub fn new(table: Table<'a>, frame: &'a Frame, length: f64) -> Result<Self> {
        let matters = level1::squared_norm(&frame.remainder).sqrt() >= f64::EPSILON * length;
        Ok(match Stream::new(table, &frame.reference).filter(|_| frame.exponent == 0) {
            Some(stream) => Self::InPlace(stream, if matters { &frame.remainder } else { &[] }),
            None => Self::Packed(table, Affine::new(table.shape().1, |j| frame.column(j))?),
        })
    }

    /// A row for each of the `patterns`, whose rows are gapless: its products with the rows of the table.
    pub fn scores(&self, patterns: View) -> Result<Matrix> {
        match self {
            Self::InPlace(stream, remainder) => {
                let mut scores = stream.scores(patterns)?;
                for r in 0..scores.rows() {
                    let offset = level1::dot(remainder, patterns.row(r));
                    scores.row_mut(r).iter_mut().for_each(|score| *score -= offset);
                }
                Ok(scores)
            }
            Self::Packed(table, affine) => {
                let mut scores = Matrix::zeros(patterns.shape().0, table.shape().0)?;
                multiply(scores.view_mut(), patterns, &source(*table, affine).t()).map(|()| scores)
            }
        }
    }

    /// Sets `faces` to `scores` times the table. Scores of centred cells sum to 0, so the mean's second part drops out.
    pub fn faces(&self, scores: View, faces: ViewMut) -> Result<()> {
        match self {
            Self::InPlace(stream, _) => stream.faces(scores, faces),
            Self::Packed(table, affine) => multiply(faces, scores, &source(*table, affine)),
        }
    }

    /// The lower triangle of the products of the columns, unless the rows are long.
    pub fn gram(&self) -> Result<Option<Matrix>> {
        let Self::Packed(table, affine) = self else { return Ok(None) };
        syrk::gram(&source(*table, affine)).map(Some)
    }
}

fn source<'a>(table: Table<'a>, affine: &'a Affine<f64>) -> Source<'a, f64> {
    Source { affine: Some(affine), ..Source::plain(table) }
}

/// Sets `out` to the few rows of `weights` times `source`, whose longer side is cut among the threads.
fn multiply(mut out: ViewMut, weights: View, source: &Source<f64>) -> Result<()> {
    let ((depth, width), count) = (source.shape(), weights.shape().0);
    let nanos = depth as f64 * width as f64 * CELL_NANOS;
    if depth <= width {
        let size = partition::part_rows(width, nanos / width as f64, 0.0)
            .min(block_sizes::thin_width(count * size_of::<f64>()));
        let (weights, bands) = (Panel::of(weights.t())?, Target::of(out).grid(count, size).into_iter());
        return pool::for_each_with(
            bands,
            nanos,
            || Thin::new(count, size),
            |thin, (_, band, mut out)| {
                thin.update(Update::Set, weights.operand(), source, (0..depth, band), None);
                out.assign(thin.sums());
                Ok(())
            },
        );
    }
    let part = |rows: Range<usize>| {
        let (mut thin, weights) = (Thin::new(count, width)?, Panel::of(weights.cols(rows.clone()).t())?);
        thin.update(Update::Set, weights.operand(), source, (rows, 0..width), None);
        Matrix::of(thin.sums())
    };
    let parts =
        partition::cut(depth, partition::part_rows(depth, nanos / depth as f64, (count * width) as f64 * CELL_NANOS));
    out.assign(pool::reduce(parts, nanos, part, syrk::add)?.view());
    Ok(())
}
