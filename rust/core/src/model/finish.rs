//! The one place where eigenpairs become a model.

use super::{ALWAYS_KEPT, Kind, Model, Standardization, whitening};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::linalg::eigen::Pairs;

/// What a solver hands to [`crate::model::Model::finish`].
pub struct Solution {
    /// Descending, not negative, and perhaps more than are kept.
    pub pairs: Pairs,
    pub kept: usize,
    /// The eigenvalues beyond `pairs`, if they are known.
    pub dropped: Option<Vec<f64>>,
    /// The sum of the eigenvalues that are not kept, if it had to be measured.
    pub residual: Option<f64>,
    pub solver: &'static str,
    /// See [`crate::linalg::eigen::orient`].
    pub tie: f64,
}

impl Model {
    /// Zeroes the eigenvalues that the rounding of the data explains, sorts, keeps what was asked for, and signs.
    pub fn finish(scaling: Standardization, solution: Solution) -> Result<Self> {
        let Solution { mut pairs, kept, dropped, residual, solver, tie } = solution;
        let limit = pairs.values[0] * ALWAYS_KEPT[scaling.precision as usize];
        for (i, value) in
            pairs.values.iter_mut().enumerate().filter(|(_, value)| (f64::MIN_POSITIVE..limit).contains(value))
        {
            let blur: f64 =
                pairs.vectors.row(i).iter().zip(&scaling.rounding).map(|(v, rounding)| v.abs() * rounding).sum();
            if *value <= blur * blur {
                *value = 0.0;
            }
        }
        let mut pairs = pairs.sorted()?;
        let spectrum = dropped.map(|dropped| {
            let mut all: Vec<f64> = pairs.values.iter().copied().chain(dropped).collect();
            all[kept..].sort_by(|a, b| b.total_cmp(a));
            // A dropped value is the less accurate, and must not overtake a kept one.
            let last = all[kept - 1];
            all[kept..].iter_mut().for_each(|value| *value = value.min(last));
            all.resize(scaling.sample.dimensions.max(kept), 0.0);
            all
        });
        let mostly_spare = pairs.vectors.rows() > 2 * kept;
        pairs.truncate(kept);
        pairs.orient(tie)?;
        let Pairs { values: eigenvalues, vectors: mut components } = pairs;
        if mostly_spare {
            components = Matrix::of(components.view())?;
        }
        let total_variance = scaling.trace();
        let blur = || level1::squared_norm(&scaling.rounding).min(limit);
        let residual_variance = match (residual, &spectrum) {
            (Some(measured), _) => {
                if measured > blur() {
                    measured
                } else {
                    0.0
                }
            }
            (None, Some(all)) => all[kept..].iter().fold(0.0, |sum, value| sum + value),
            (None, None) => (total_variance - eigenvalues.iter().sum::<f64>()).max(0.0),
        };
        let Standardization { frame, sample, variances, precision, .. } = scaling;
        let may_be_dead = whitening::may_be_dead(&eigenvalues, total_variance, precision);
        Ok(Self {
            kind: Kind::Ordinary,
            estimate: None,
            whitening_floor: if may_be_dead { whitening::floor(&variances, precision) } else { 0.0 },
            frame,
            sample,
            eigenvalues,
            components,
            spectrum,
            variances,
            total_variance,
            residual_variance,
            solver: solver.into(),
        })
    }
}
