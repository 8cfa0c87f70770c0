//! A table as the data of a fit: it is centred, scaled and weighted on the fly, never copied.

use std::cell::OnceCell;

use super::{Data, Rows};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::passes::{combine, normal_operator, syrk};
use crate::kernel::simd::Real;
use crate::linalg::eigen::choice::Costs;
use crate::model::Standardization;
use crate::moments::{Extent, Moments, Precision, SqrtWeights, Weighting, bytes};
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};

impl Data for Table<'_> {
    fn shape(&self) -> (usize, usize) {
        Table::shape(self)
    }

    fn costs(&self, wide: bool) -> Costs {
        let (rows, cols) = Table::shape(self);
        let (cells, size) = (rows as f64 * cols as f64, if wide { rows } else { cols });
        let product = if self.precision(size) == Precision::Single { FMA_NANOS / 2.0 } else { FMA_NANOS };
        let matrix = cells * (CELL_NANOS + size as f64 / 2.0 * product);
        let [pass, vector] =
            normal_operator::cell_nanos(&Standardized { transposed: wide, ..Standardized::plain(*self) });
        Costs { matrix, pass: cells * pass, vector: cells * vector, sparse: false }
    }

    fn precision(&self, size: usize) -> Precision {
        Precision::fastest(self, size)
    }

    fn moments(&self, weighting: Weighting, extent: Extent, precision: Precision) -> Result<Moments> {
        Moments::of(*self, weighting, extent, precision)
    }

    fn table(&self) -> Option<Table<'_>> {
        Some(*self)
    }

    fn standardized<'a>(
        &'a self,
        scaling: &'a Standardization,
        weighting: Weighting<'a>,
        wide: bool,
    ) -> Box<dyn Rows + 'a> {
        Box::new(StandardizedRows { table: *self, scaling, weighting, wide, prepared: OnceCell::new() })
    }
}

struct StandardizedRows<'a> {
    table: Table<'a>,
    scaling: &'a Standardization,
    weighting: Weighting<'a>,
    wide: bool,
    prepared: OnceCell<(SqrtWeights, Affine<f64>)>,
}

impl StandardizedRows<'_> {
    fn prepared(&self) -> Result<&(SqrtWeights, Affine<f64>)> {
        if let Some(prepared) = self.prepared.get() {
            return Ok(prepared);
        }
        let sqrt_weights = self.weighting.sqrt_weights(self.table.shape().0)?;
        let affine = self.affine(&sqrt_weights)?;
        Ok(self.prepared.get_or_init(|| (sqrt_weights, affine)))
    }

    fn affine<T: Real>(&self, sqrt_weights: &SqrtWeights) -> Result<Affine<T>> {
        self.scaling.affine(0..self.table.shape().1, sqrt_weights.tally.mass)
    }

    /// The matrix from products in integers, if the cells are bytes.
    fn exact_matrix(&self) -> Result<Option<Matrix>> {
        let Self { table, scaling, weighting, wide, .. } = *self;
        let Some(cells) = bytes::of(table, weighting, wide) else { return Ok(None) };
        if !wide {
            return Ok(Some(scaling.matrix(table.moments(weighting, Extent::Full, Precision::Double)?)));
        }
        // An entry of the Gram matrix sums over the columns, so their scales cannot be applied afterwards.
        if scaling.frame.scale.iter().any(|&scale| scale != 1.0) {
            return Ok(None);
        }
        let mut gram = bytes::gram(cells, scaling.sample.centered, 1.0 / (table.shape().0 as f64 * scaling.divisor))?;
        gram.mirror();
        Ok(Some(gram))
    }

    /// Z, or Zᵀ if wide: the operator is always this source's transpose times itself.
    fn source(&self) -> Result<Standardized<'_, f64>> {
        let (sqrt_weights, affine) = self.prepared()?;
        Ok(Standardized {
            table: self.table,
            affine: Some(affine),
            sqrt_weights: sqrt_weights.values.as_deref(),
            transposed: self.wide,
        })
    }
}

impl Rows for StandardizedRows<'_> {
    fn apply(&self, vectors: View) -> Result<Matrix> {
        normal_operator::apply(&self.source()?, vectors)
    }

    fn nanos(&self, count: usize) -> f64 {
        self.table.costs(self.wide).apply(count)
    }

    fn matrix(&self, precision: Precision) -> Result<Matrix> {
        if let Some(matrix) = self.exact_matrix()? {
            return Ok(matrix);
        }
        let (source, sqrt_weights) = (self.source()?, &self.prepared()?.0);
        let single = precision == Precision::Single
            && sqrt_weights.suit_single()
            && self.scaling.frame.suits_single(level1::largest(&self.scaling.variances))
            && (self.wide || self.scaling.variances.iter().all(|&variance| variance == 0.0 || variance > 1e-20));
        let mut matrix = if single {
            let Standardized { table, sqrt_weights: values, transposed, .. } = source;
            syrk::gram(&Standardized {
                table,
                affine: Some(&self.affine::<f32>(sqrt_weights)?),
                sqrt_weights: values,
                transposed,
            })?
        } else {
            syrk::gram(&source)?
        };
        matrix.mirror();
        Ok(matrix)
    }

    fn residual(&self, vectors: &Matrix) -> Result<f64> {
        normal_operator::residual(&self.source()?, vectors)
    }

    fn combine(&self, weights: View) -> Result<Matrix> {
        let sqrt_weights = self.weighting.sqrt_weights(self.table.shape().0)?;
        let source = Standardized { sqrt_weights: sqrt_weights.values.as_deref(), ..Standardized::plain(self.table) };
        combine::rows(weights, source, |cols| self.scaling.affine(cols, sqrt_weights.tally.mass))
    }
}
