//! A fit of a covariance or correlation matrix whose rows are not at hand.

use super::fit_moments;
use crate::Result;
use crate::kernel::data::matrix::View;
use crate::model::select::Rule;
use crate::model::{Keep, Model, Options, Scale};
use crate::moments::Moments;
use crate::runtime::error::require;

/// The relative error of a computed entry, which may have passed through `f32`.
pub const COMPUTED_ERROR: f64 = 1e-6;

/// A symmetric matrix that is semi-definite but for rounding, and what is known of its rows.
#[derive(Debug, Clone, Copy)]
pub struct Given<'a> {
    pub matrix: View<'a>,
    pub rows: Option<usize>,
    pub mean: Option<&'a [f64]>,
    /// Only for a matrix of correlations.
    pub deviations: Option<&'a [f64]>,
}

/// The principal components of the matrix as it is. What is not known of the rows is NaN in the model.
pub fn fit_given(Given { matrix, rows, mean, deviations }: Given, options: &Options) -> Result<Model> {
    let size = matrix.shape().0;
    let count = options.keep.count().unwrap_or(size);
    require!(count <= size, "n_components is {count}, but C has only {size} columns. Ask for 1 to {size}.");
    let correlations = (0..size).all(|j| (matrix.at(j, j) - 1.0).abs() <= COMPUTED_ERROR);
    require!(
        correlations || deviations.is_none(),
        "std goes with a correlation matrix, but the diagonal of C is not 1. Pass scale=True instead."
    );
    for (name, values) in [("mean", mean), ("std", deviations)] {
        let length = values.map_or(size, <[f64]>::len);
        require!(length == size, "{name} has {length} values, but C has {size} columns. Pass one for each.");
    }

    let fit = |rows| fit_moments(Moments::from_covariance(matrix, rows)?, &Options { ddof: 0.0, ..*options });
    // A matrix of pairwise or shrunken estimates can have more dimensions than its rows could give. None is dropped.
    let mut model = fit(rows.unwrap_or(0).max(size + 1))?;
    if let Some(spectrum) = &model.spectrum {
        // Setting negative eigenvalues to 0 adds to the trace.
        let total = model.total_variance.max(spectrum.iter().sum());
        let by_dimensions = !matches!(options.keep, Keep::Count(_) | Keep::Rule(Rule::Share(_)));
        if let Some(rows) = rows.filter(|&rows| by_dimensions && rows <= size)
            && spectrum.iter().skip(rows.saturating_sub(1)).all(|&value| value == 0.0)
        {
            model = fit(rows)?;
        }
        model.total_variance = total;
    }
    let (known, sample) = (rows.map_or(f64::NAN, |rows| rows as f64), &mut model.sample);
    (sample.count, sample.effective_size, sample.ddof) = (known, known, 1.0);
    for j in 0..size {
        model.frame.reference[j] = mean.map_or(f64::NAN, |mean| mean[j]);
        if correlations {
            model.frame.scale[j] *= deviations.map_or(f64::NAN, |deviations| deviations[j]);
        }
    }
    if correlations {
        sample.standardized = !matches!(options.scale, Scale::By(_));
    }
    model.check()?;
    Ok(model)
}
