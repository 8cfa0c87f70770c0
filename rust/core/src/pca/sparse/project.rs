//! The scores of sparse rows.

use once_cell::race::OnceBox;

use super::cells::{Cells, Columns};
use super::centered::{Axis, Centered, Group};
use super::compressed::Compressed;
use super::tiles::{Cuts, Tiles};
use crate::Result;
use crate::kernel::data::matrix::ViewMut;
use crate::kernel::simd::Real;
use crate::model::Model;

/// A model's frame and components in the form for sparse rows, built when first needed.
///
/// The cell takes no lock, so a fork cannot leave it held.
#[derive(Default)]
pub struct Projector(OnceBox<(Columns, Vec<Group>)>);

impl Projector {
    /// Writes the scores of the rows of `matrix`. A cell that is not finite is an error, and leaves `out` spoilt.
    pub fn project<T: Real>(&self, model: &Model, matrix: Compressed, whiten: bool, out: ViewMut<T>) -> Result<()> {
        let (kept, cols) = model.components.view().shape();
        let (columns, groups) = self.0.get_or_try_init(|| {
            let columns = Columns::new(cols, |j| (model.frame.column(j), model.variances[j]))?;
            let groups =
                Group::all(model.components.view(), Axis::of_columns(&columns.inverse_scales, &columns.means))?;
            Ok(Box::new((columns, groups)))
        })?;
        let (cuts, outer) = (Cuts::new(&matrix, true)?, Axis::of_columns(&columns.inverse_scales, &columns.means));
        let tiles = Tiles::new(Cells::new(matrix, &columns.reading, None), &cuts);
        let units: Vec<f64> = (0..kept).map(|i| model.score_unit(i, whiten)).collect();
        let finite = Centered { tiles, inner: Axis::of_rows(None), outer }.project(groups, &units, out)?;
        if finite { Ok(()) } else { matrix.check_finite(|_| true) }
    }
}
