//! Other forms of a model, which need no rows: with the signs of another model, and as one affine map.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{View, ViewMut};
use crate::model::Model;
use crate::moments::shifted;

/// `model`, with each component's sign chosen to follow the same row of `reference`, if that has so many.
pub fn aligned(model: &Model, reference: View) -> Result<Model> {
    let mut model = model.try_clone()?;
    for i in 0..model.components.rows().min(reference.shape().0) {
        let row = model.components.row_mut(i);
        if row.iter().enumerate().map(|(j, x)| x * reference.at(i, j)).sum::<f64>() < 0.0 {
            level1::scale(row, -1.0);
        }
    }
    Ok(model)
}

/// Writes the p-by-k `weights` and the k `offsets` for which the scores are X weights + offsets.
pub fn affine(model: &Model, whiten: bool, mut weights: ViewMut, offsets: &mut [f64]) {
    let frame = &model.frame;
    for (i, offset) in offsets.iter_mut().enumerate() {
        let (unit, exponent) = if whiten { (model.score_unit(i, true), -frame.exponent) } else { (1.0, 0) };
        let (mut high, mut low) = (0.0, 0.0);
        for (j, &entry) in model.components.row(i).iter().enumerate() {
            let weight = shifted(entry * unit, exponent) / frame.scale[j];
            weights.row(j)[i] = weight;
            (high, low) = (high + frame.reference[j] * weight, low + frame.remainder[j] * weight);
        }
        *offset = -high - low;
    }
}
