//! A sparse matrix as the data of a fit. It is always summed in `f64`, which costs it no more than `f32` would.

use std::cell::OnceCell;

use super::cells::{Cells, Columns};
use super::centered::{Axis, Centered, product_nanos};
use super::compressed::Compressed;
use super::gram;
use super::tiles::{Cuts, Tiles};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::linalg::eigen::choice::Costs;
use crate::model::Standardization;
use crate::moments::{Extent, Moments, Precision, SqrtWeights, Weighting};
use crate::pca::dense::{Data, Rows};

impl Data for Compressed<'_> {
    fn shape(&self) -> (usize, usize) {
        Compressed::shape(self)
    }

    fn costs(&self, wide: bool) -> Costs {
        let (two, eight) = (2.0 * product_nanos(self, 2), 2.0 * product_nanos(self, 8));
        let vector = (eight - two) / 6.0;
        Costs { matrix: gram::nanos(self, wide), pass: two - 2.0 * vector, vector, sparse: true }
    }

    fn precision(&self, _: usize) -> Precision {
        Precision::Double
    }

    fn moments(&self, weighting: Weighting, extent: Extent, _: Precision) -> Result<Moments> {
        Moments::of_sparse(*self, weighting, extent)
    }

    fn standardized<'a>(
        &'a self,
        scaling: &'a Standardization,
        weighting: Weighting<'a>,
        wide: bool,
    ) -> Box<dyn Rows + 'a> {
        Box::new(Standardized { matrix: *self, scaling, weighting, wide, prepared: OnceCell::new() })
    }
}

struct Standardized<'a> {
    matrix: Compressed<'a>,
    scaling: &'a Standardization,
    weighting: Weighting<'a>,
    wide: bool,
    prepared: OnceCell<(SqrtWeights, Columns, Cuts)>,
}

impl Standardized<'_> {
    fn prepared(&self) -> Result<&(SqrtWeights, Columns, Cuts)> {
        if let Some(prepared) = self.prepared.get() {
            return Ok(prepared);
        }
        let (rows, cols) = self.matrix.shape();
        let sqrt_weights = self.weighting.sqrt_weights(rows)?;
        let mass = sqrt_weights.tally.mass;
        let columns = Columns::new(cols, |j| (self.scaling.column(j, mass), self.scaling.variances[j] / mass))?;
        let cuts = Cuts::new(&self.matrix, !self.wide)?;
        Ok(self.prepared.get_or_init(|| (sqrt_weights, columns, cuts)))
    }

    /// Z, or Zᵀ if wide: the operator is always its transpose times itself.
    fn centered(&self) -> Result<Centered<'_>> {
        let (sqrt_weights, columns, cuts) = self.prepared()?;
        let sqrt_weights = sqrt_weights.values.as_deref();
        let (rows, cols) = (Axis::of_rows(sqrt_weights), Axis::of_columns(&columns.inverse_scales, &columns.means));
        let (inner, outer) = if self.wide { (cols, rows) } else { (rows, cols) };
        Ok(Centered { tiles: Tiles::new(Cells::new(self.matrix, &columns.reading, sqrt_weights), cuts), inner, outer })
    }
}

impl Rows for Standardized<'_> {
    fn apply(&self, vectors: View) -> Result<Matrix> {
        self.centered()?.apply(vectors)
    }

    fn nanos(&self, count: usize) -> f64 {
        2.0 * product_nanos(&self.matrix, count)
    }

    fn matrix(&self, _: Precision) -> Result<Matrix> {
        let mut matrix = self.centered()?.gram(gram::nanos(&self.matrix, self.wide))?;
        matrix.mirror();
        Ok(matrix)
    }

    fn residual(&self, vectors: &Matrix) -> Result<f64> {
        self.centered()?.residual(vectors)
    }

    fn combine(&self, weights: View) -> Result<Matrix> {
        assert!(self.wide, "only a wide fit combines its rows");
        let mut columns = Matrix::zeros(self.matrix.shape().1, weights.shape().0)?;
        self.centered()?.scores(weights, columns.view_mut())?;
        Matrix::of(columns.view().t())
    }
}
