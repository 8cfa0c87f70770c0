//! A table without gaps as a frame sees it, and its products with [`COUNT`] vectors at a time.

use crate::Result;
use crate::kernel::matrix::{Matrix, View};
use crate::kernel::pack::{Affine, Panel, Source};
use crate::kernel::product::multiply_source;
use crate::kernel::streams::{COUNT, Stream};
use crate::kernel::table::Table;
use crate::kernel::tile::{Target, Update};
use crate::kernel::{scores, vector};
use crate::model::Frame;

pub enum Cells<'a> {
    /// The stream takes off the first part of the mean. This is the second.
    InPlace(Stream<'a>, &'a [f64]),
    Packed(Table<'a>, Affine<f64>),
}

impl<'a> Cells<'a> {
    pub fn new(table: Table<'a>, frame: &'a Frame) -> Result<Self> {
        Ok(match Stream::new(table, &frame.reference).filter(|_| frame.exponent == 0) {
            Some(stream) => Self::InPlace(stream, &frame.remainder),
            None => Self::Packed(table, Affine::new(table.shape().1, |j| frame.column(j))?),
        })
    }

    /// A row for each of the `patterns`, whose rows are gapless: its products with the rows of the table.
    pub fn scores(&self, patterns: View) -> Result<Matrix> {
        match self {
            Self::InPlace(stream, remainder) => {
                let mut scores = Matrix::of(stream.scores(patterns)?.view().t())?;
                for r in 0..COUNT {
                    let offset = vector::dot(remainder, patterns.row(r));
                    scores.row_mut(r).iter_mut().for_each(|score| *score -= offset);
                }
                Ok(scores)
            }
            Self::Packed(table, affine) => {
                let mut scores = Matrix::zeros(table.shape().0, COUNT)?;
                scores::project(&source(*table, affine), &Panel::of(patterns.t())?, scores.view_padded())?;
                Matrix::of(scores.view().t())
            }
        }
    }

    /// Sets `faces` to `scores` times the table. Scores of centred cells sum to 0, so the mean's second part drops out.
    pub fn faces(&self, scores: &Matrix, faces: &mut Matrix) -> Result<()> {
        match self {
            Self::InPlace(stream, _) => stream.faces(&Matrix::of(scores.view().t())?, faces),
            Self::Packed(table, affine) => {
                multiply_source(Target::of(faces.view_padded()), Update::Set, scores.view(), &source(*table, affine))
            }
        }
    }
}

fn source<'a>(table: Table<'a>, affine: &'a Affine<f64>) -> Source<'a, f64> {
    Source { affine: Some(affine), ..Source::plain(table) }
}
