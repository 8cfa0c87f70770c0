//! The one place where eigenpairs become a model.

use super::{Estimate, Kind, Model, Standardization, whitening};
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::linalg::eigen::Pairs;
use crate::linalg::eigen::iterative::operator::shares_beside;
use crate::linalg::eigen::iterative::quadrature::Quadrature;
use crate::linalg::tolerances::unless_rounding;

/// The eigenvalues for which a solver has no vectors.
pub enum Dropped {
    Known(Vec<f64>),
    Estimated(Quadrature),
}

/// What a solver hands to [`crate::model::Model::finish`].
pub struct Solution {
    /// Descending, not negative, and perhaps more than are kept.
    pub pairs: Pairs,
    pub kept: usize,
    /// The eigenvalues beyond `pairs`, if anything is known of them.
    pub dropped: Option<Dropped>,
    /// The sum of the eigenvalues that are not kept, if it had to be measured.
    pub residual: Option<f64>,
    pub solver: &'static str,
    /// See [`crate::linalg::sign::orient`].
    pub tie: f64,
}

impl Model {
    /// Zeroes the eigenvalues that the rounding of the data explains, sorts, keeps what was asked for, and signs.
    pub fn finish(scaling: Standardization, solution: Solution) -> Result<Self> {
        let Solution { mut pairs, kept, dropped, residual, solver, tie } = solution;
        let top = pairs.values[0];
        let limit = top * scaling.precision.always_kept();
        for (i, value) in
            pairs.values.iter_mut().enumerate().filter(|(_, value)| (f64::MIN_POSITIVE..limit).contains(value))
        {
            let blur: f64 =
                pairs.vectors.row(i).iter().zip(&scaling.rounding).map(|(v, rounding)| v.abs() * rounding).sum();
            *value = unless_rounding(*value, blur * blur, limit);
        }
        let mut pairs = pairs.sorted()?;
        let (dropped, quadrature) = match dropped {
            Some(Dropped::Known(values)) => (Some(values), None),
            Some(Dropped::Estimated(quadrature)) => (None, Some(quadrature)),
            None => (None, None),
        };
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
        let residual_variance = match (residual, &spectrum) {
            (Some(measured), _) if scaling.is_rounding(measured, &components, top) => 0.0,
            (Some(measured), _) => measured,
            (None, Some(all)) => all[kept..].iter().fold(0.0, |sum, value| sum + value),
            (None, None) => (total_variance - eigenvalues.iter().sum::<f64>()).max(0.0),
        };
        let estimate = quadrature.map(|quadrature| estimate(&scaling, &eigenvalues, residual_variance, &quadrature));
        let Standardization { frame, sample, variances, precision, .. } = scaling;
        let may_be_dead = whitening::may_be_dead(&eigenvalues, total_variance, precision);
        Ok(Self {
            kind: Kind::Ordinary,
            estimate,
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

impl Standardization {
    /// Whether the rounding of the cells explains the `residual` beside `components` whose first eigenvalue is `top`.
    pub fn is_rounding(&self, residual: f64, components: &Matrix, top: f64) -> bool {
        let limit = top * self.precision.always_kept();
        let rounding = || {
            let columns = self.rounding.iter().zip(shares_beside(components.view()));
            columns.filter(|&(_, share)| share > 0.0).map(|(rounding, _)| rounding * rounding).sum()
        };
        residual == 0.0 || (residual < limit && unless_rounding(residual, rounding(), limit) == 0.0)
    }
}

/// The whole spectrum, from the `kept` eigenvalues and the `quadrature` of the others, whose sum is `residual`.
fn estimate(scaling: &Standardization, kept: &[f64], residual: f64, quadrature: &Quadrature) -> Estimate {
    let (count, last) = (scaling.rank_bound().saturating_sub(kept.len()), kept[kept.len() - 1].min(residual));
    let (dropped, known) = quadrature.eigenvalues(count, residual, last);
    let mut spectrum = [kept, &dropped].concat();
    spectrum.resize(scaling.sample.dimensions, 0.0);
    let known = if known == count { spectrum.len() } else { kept.len() + known };
    Estimate { ceiling: quadrature.ceiling.clamp(0.0, spectrum[known - 1].min(residual)), spectrum, known }
}
