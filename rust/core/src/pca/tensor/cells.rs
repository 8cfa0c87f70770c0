//! A complete table, centred by a frame, and its products with up to [`COUNT`] vectors at a time.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::{Affine, ColumnMap, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::passes::syrk;
use crate::kernel::skinny::operator::Operator;
use crate::model::Frame;

/// The vectors in a pass. Up to this many, reading the table takes longer than multiplying it.
pub const COUNT: usize = 8;

pub struct Cells<'a> {
    table: Table<'a>,
    affine: Affine,
}

impl<'a> Cells<'a> {
    /// The low part of the mean is left out if it is below the rounding of a row of this `length`, which spares each
    /// product a correction.
    pub fn new(table: Table<'a>, frame: &Frame, length: f64) -> Result<Self> {
        let matters = frame.exponent != 0 || level1::squared_norm(&frame.remainder).sqrt() >= f64::EPSILON * length;
        let map = |j| {
            let map = frame.column(j);
            ColumnMap { remainder: if matters { map.remainder } else { 0.0 }, ..map }
        };
        Ok(Self { table, affine: Affine::new(table.shape().1, map)? })
    }

    fn source(&self) -> Standardized<'_> {
        Standardized { affine: Some(&self.affine), ..Standardized::plain(self.table) }
    }

    /// `patterns` times Zᵀ: for each pattern, its products with the observations.
    pub fn scores(&self, patterns: View) -> Result<Matrix> {
        let mut scores = Matrix::zeros(patterns.shape().0, self.table.shape().0)?;
        Operator::new(self.source().t()).multiply(scores.view_mut(), patterns).map(|()| scores)
    }

    /// Sets `faces` to `scores` times Z: for each row of scores, the sum of the observations that it weighs.
    pub fn faces(&self, scores: View, faces: ViewMut) -> Result<()> {
        Operator::new(self.source()).multiply(faces, scores)
    }

    /// The lower triangle of Zᵀ Z.
    pub fn gram(&self) -> Result<Matrix> {
        syrk::gram(&self.source())
    }
}
