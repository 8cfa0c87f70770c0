//! Fits around gaps, and with weights on the cells. The aim is the PCA that the complete table would have given.
//!
//! A model of the rows is fitted to the observed cells, whatever the number of components. The result is the eigenpairs
//! of the covariance that it expects of the complete table, or for a wide table of the expected Gram matrix.
//!
//! | Step | Files |
//! |---|---|
//! | read the table in standard units | [`incomplete`], [`survey`], `working` |
//! | choose an estimator | `choice`, `holdout` |
//! | estimate | `whole` for the whole covariance, `nested` and `regression` for it in closed form, `factors` for the others |
//! | decompose | `finish` |
//! | fill and score new rows | `normal`, `fill`, `weighted_scores` |
//!
//! It may import `dense`, and every layer below `pca`.

mod choice;
mod factors;
mod fill;
mod finish;
mod holdout;
pub mod incomplete;
pub(super) mod nested;
pub(super) mod normal;
mod regression;
pub mod survey;
mod weighted_scores;
mod whole;
pub(super) mod working;

pub use self::choice::Estimator;
pub(super) use self::choice::has_many_rows;
use self::choice::{Chosen, Estimate, Request};
use self::factors::{Noise, weight_caps};
pub use self::fill::{Fill, fill, normal_of_components};
use self::finish::Finish;
use self::incomplete::Incomplete;
pub use self::normal::Normal;
use self::working::Working;
use super::dense;
use crate::model::{Kind, Model, Options, Scale};
use crate::{Progress, Result};

/// The model of the rows behind a fit around gaps.
#[derive(Debug)]
pub struct GapModel {
    pub estimator: Estimator,
    /// Its factors, or the directions of its covariance.
    pub rank: usize,
    /// As a share of each column's variance.
    pub ridge: f64,
    /// The harmonic mean of the rows that two columns share.
    pub shared_rows: f64,
    /// In the frame of the fit. The mean is NaN in a column in which nothing was observed.
    pub normal: Normal,
}

/// The principal components of a table with gaps or cell weights, and the model behind them unless it is complete.
///
/// Without an `estimator` the data chooses.
pub fn fit(
    data: &Incomplete,
    options: &Options,
    estimator: Option<Estimator>,
    progress: Progress,
) -> Result<(Model, Option<GapModel>)> {
    if let Some(model) = data.unless_gaps(|| dense::fit(&data.table, data.weighting()?, options))? {
        return Ok((model, None));
    }
    let caps = weight_caps(data);
    let mut survey = data.survey(caps.as_deref())?;
    if matches!(options.scale, Scale::One) {
        survey.pool_deviations();
    }
    let (finish, table) = (Finish::new(&survey, options)?, Working::new(data, &survey, &[])?);
    let weighted = caps.map(|caps| Noise::of_weights(&table, &survey, caps));
    let kind = if weighted.is_some() { Kind::CellWeights } else { Kind::Gaps };
    let request = Request { estimator, side: finish.side(&table), seed: options.seed, progress };
    let Chosen { estimate, estimator, ridge, normal } = choice::choose(&table, weighted, &request)?;
    let (rank, (mut model, normal)) = match estimate {
        Estimate::Moments(expected) => (table.live.len(), finish.of_covariance(expected, normal)?),
        Estimate::Factors(factors) => (factors.rank(), finish.of_factors(*factors, &table, normal)?),
    };
    (model.kind, model.sample.weighted) = (kind, !data.weighting()?.is_uniform());
    Ok((model, Some(GapModel { estimator, rank, ridge, shared_rows: table.overlap.typical, normal })))
}

#[cfg(test)]
pub mod tests {
    use super::whole::Whole;
    use super::*;
    use crate::kernel::data::matrix::Matrix;
    use crate::kernel::data::table::Table;
    use crate::linalg::anderson::Steps;
    use crate::linalg::anderson::tests::assert_descends;

    /// Visits tables of three factors, unequal noise and one outlier, with few gaps and with many.
    pub fn for_each_table(cols: usize, visit: impl Fn(&Incomplete)) {
        for (seed, rows, share) in [(0, 200, 0.1), (1, 200, 0.5), (2, 15, 0.3)] {
            let mut random = fastrand::Rng::with_seed(seed);
            let [scores, loadings] =
                [rows, cols].map(|size| Matrix::from_fn(size, 3, |_, _| random.f64() - 0.5).unwrap());
            let cell = |i: usize, j: usize| {
                let signal: f64 = (0..3).map(|r| scores[(i, r)] * loadings[(j, r)]).sum();
                let noise = 0.05 * (1 + j % 5) as f64 * random.f64() + 5.0 * f64::from((i, j) == (1, 1));
                if i > 1 && random.f64() < share { f64::NAN } else { signal + noise }
            };
            let cells = Matrix::from_fn(rows, cols, cell).unwrap();
            visit(&Incomplete::with_gaps(Table::of(cells.view())));
        }
    }

    #[test]
    fn the_loss_of_the_whole_covariance_never_rises() {
        for_each_table(10, |data| {
            let survey = data.survey(None).unwrap();
            let table = Working::new(data, &survey, &[]).unwrap();
            for ridge in [0.01, 0.3] {
                let mut whole = Whole::new(&table).unwrap();
                whole.settle(ridge, Steps::new("The test", &|_| Ok(())).to(f64::MAX)).unwrap();
                assert_descends(whole.entries().unwrap(), |entries| whole.step(entries));
            }
        });
    }

    #[test]
    fn both_estimators_find_about_the_same_eigenvalue_in_tall_and_wide_tables() {
        for cols in [10, 70] {
            for_each_table(cols, |data| {
                let [one, other] = Estimator::ALL.map(|estimator| {
                    fit(data, &Options::default(), Some(estimator), &|_| Ok(())).unwrap().0.eigenvalues[0]
                });
                assert!((one / other).ln().abs() < 0.5, "{one} and {other}");
            });
        }
    }
}
