//! Scores by weighted least squares: for each row, the t that minimises Σ w (x - its reconstruction from t)².
//!
//! A gap has been filled with its conditional mean, and counts as much as the row's lightest cell. So weights of 0 and 1
//! give the scores of the filled row, and no row has too few cells.

use super::factors::packed;
use super::incomplete::{Incomplete, Tile};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::em::posterior::{self, Prior};
use crate::kernel::gemm::driver::product;
use crate::model::Model;
use crate::runtime::memory;

/// A cell counts for at least this share of the row's heaviest, or the normal equations would lose the others to rounding.
const LEAST_WEIGHT: f64 = 1e-12;

pub struct WeightedScorer {
    /// For each column its entries in the components, and their products.
    entries: Matrix,
    products: Matrix,
    /// The weights are those of the cells in the units of X, which these take to the scaled cells.
    squared_scales: Vec<f64>,
}

impl WeightedScorer {
    pub fn new(model: &Model) -> Result<Self> {
        let (kept, cols) = model.components.view().shape();
        memory::ensure(8.0 * (cols * kept * kept) as f64, || "Truncate the model to fewer components.".into())?;
        let (entries, largest) = (Matrix::of(model.components.view().t())?, level1::largest(&model.frame.scale));
        let squared_scales = model.frame.scale.iter().map(|scale| (scale / largest).powi(2)).collect();
        Ok(Self { products: packed::outer_products(entries.view())?, entries, squared_scales })
    }

    /// The scores of the rows of `tile`, from their `cells` with NaN in each gap, and the same `filled`.
    pub fn scores(&self, data: &Incomplete, tile: &Tile, cells: View, mut filled: Matrix) -> Result<Matrix> {
        let (mut weights, kept) = (Matrix::zeros(filled.rows(), filled.cols())?, self.entries.cols());
        for (i, row) in tile.rows.clone().enumerate() {
            let (given, weights) = (data.weights_of(row).unwrap_or_default(), weights.row_mut(i));
            let counted = || (0..given.len()).filter(|&j| !cells.at(i, j).is_nan());
            let (low, high) =
                counted().fold((f64::MAX, 0.0f64), |(low, high), j| (low.min(given[j]), high.max(given[j])));
            // Weights that are all equal say nothing, whatever the columns' units.
            counted()
                .for_each(|j| weights[j] = if low < high { given[j] / high * self.squared_scales[j] } else { 1.0 });
            let top = level1::largest(weights).max(f64::MIN_POSITIVE);
            let lightest = counted().fold(1.0, |least: f64, j| least.min(weights[j] / top)).max(LEAST_WEIGHT);
            for (weight, x) in weights.iter_mut().zip(filled.row_mut(i)) {
                *weight = (*weight / top).max(lightest);
                *x *= *weight;
            }
        }
        let (mut products, mut scores) =
            (product(weights.view(), self.products.view())?, product(filled.view(), self.entries.view())?);
        let flat = Prior { precision: vec![0.0; self.products.cols()], pull: vec![0.0; kept] };
        posterior::solve(&flat, products.view_mut(), scores.view_mut()).map(|()| scores)
    }
}
