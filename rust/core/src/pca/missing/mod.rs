//! Fits around gaps, by an accelerated EM.
//!
//! Each step takes the expected covariance of the rows, given their observed cells and the last model, and then the model
//! that suits it best. The result is the eigenpairs of the last expected covariance. The model is the [`whole`] matrix
//! where that can be afforded, and otherwise a few [`factors`]. Neither depends on the units of the columns.

mod check;
mod covariance;
mod factors;
mod fill;
mod normal;
pub mod observed;
mod rows;
mod whole;

use libm::{ilogb, scalbn};

use self::covariance::Covariance;
use self::factors::{Factors, SPARE, Settled};
pub use self::fill::Fill;
use self::normal::{FLOOR_MARGIN, NOISE_FLOOR, is_live, reciprocal};
use self::observed::{Incomplete, Observed};
use self::rows::{Expected, Rows};
use self::whole::Whole;
use super::{dense, tensor};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::linalg::anderson::Steps;
use crate::linalg::eigen::choice::Solver;
use crate::model::{Keep, Kind, Model, Options, Scale, Standardization};
use crate::moments::{Extent, Moments};
use crate::{Error, Progress, Result};

/// Where the columns' variances differ by more than this, an iteration loses the small ones: their entries in the components,
/// which fill their gaps, and their share of the residual variance. The direct solver keeps them, up to this many columns.
const GRADED: f64 = 1e10;
const MOST_GRADED: usize = 2048;

/// The principal components of a table with gaps or cell weights.
pub fn fit(data: &Incomplete, options: &Options, progress: Progress) -> Result<Model> {
    let Keep::Count(count) = options.keep else {
        return Err(Error::Invalid("With gaps or cell weights, n_components must be an int.".into()));
    };
    if let Some(model) = data.unless_gaps(|| dense::fit(&data.table, data.weighting()?, options))? {
        return Ok(model);
    }
    if data.cell_weights.is_some() {
        return tensor::fit_weighted(data, count, options, progress);
    }
    let Observed { blocks, mut moments, scaling, masses } = data.observe(options)?;
    let mut rows = Rows::new(blocks, &masses, data.counts, &scaling)?;
    // A model without a mean cannot estimate deviations, and keeps those of the observed cells.
    let scale = if options.center { options.scale } else { Scale::By(&scaling.frame.scale) };
    let options = Options { scale, solver: solver(options.solver, &scaling.variances), ..*options };
    let steps = || Steps::new("The fit around the gaps", progress);
    let mut model = if let Some(Settled { predictor, expected, .. }) =
        settle_factors(&mut rows, count, options.seed, steps)?
    {
        let inverse_scales = adopt(&mut moments, &expected, &rows, &scaling);
        let (covariance, last) =
            (Covariance::new(&rows, &predictor, &expected.mean)?, Standardization::new(&moments, &options)?);
        let framed = inverse_scales
            .iter()
            .zip(&last.inverse_scales)
            .map(|(inverse_scale, further)| inverse_scale * further / last.divisor.sqrt());
        match covariance.leading(count, &Vec::from_iter(framed), &last, &options)? {
            Some(solution) => Model::finish(last, solution)?,
            None => fit_matrix(&covariance.matrix()?, &inverse_scales, moments, &options)?,
        }
    } else {
        let (matrix, expected) = restrained(&mut rows, count, |rows, rank| Whole::new(rows, rank)?.settle(steps()))?;
        let inverse_scales = adopt(&mut moments, &expected, &rows, &scaling);
        fit_matrix(&matrix, &inverse_scales, moments, &options)?
    };
    model.sample.standardized = scaling.sample.standardized;
    (model.kind, model.sample.weighted) = (Kind::Gaps, scaling.sample.weighted);
    clear_floor(&mut model);
    Ok(model)
}

/// The solver for columns with these `variances`, if this one was `asked` for.
fn solver(asked: Solver, variances: &[f64]) -> Solver {
    let least = level1::largest(variances) / GRADED;
    let is_graded = variances.iter().any(|&variance| is_live(variance) && variance < least);
    if asked == Solver::Auto && is_graded && variances.len() <= MOST_GRADED { Solver::Eigh } else { asked }
}

/// The model of factors, unless the whole matrix is about as quick, or they prove biased and it can be afforded.
fn settle_factors<'a>(
    rows: &mut Rows,
    count: usize,
    seed: u64,
    steps: impl Fn() -> Steps<'a>,
) -> Result<Option<Settled>> {
    if rows.afford_whole(count) {
        return Ok(None);
    }
    let model =
        restrained(rows, count, |rows, rank| Factors::new(rows, rank, rank == count).settle(rank, seed, steps()))?;
    let is_suspect = model.loadings.rows() > count && !rows.is_guarded && rows.may_need_whole(count + SPARE);
    Ok(if is_suspect && check::is_biased(rows, &model, count)? { None } else { Some(model) })
}

/// Settles a model of rank `count`, or of a lower one if too few rows let that fill the gaps with wild values.
fn restrained<M>(rows: &mut Rows, count: usize, settle: impl Fn(&mut Rows, usize) -> Result<M>) -> Result<M> {
    let mut rank = count;
    loop {
        rows.is_guarded = rank > 0 && rows.are_few(count);
        let settled = settle(rows, rank);
        if !rows.is_guarded || !matches!(settled, Err(Error::Convergence(_))) {
            return settled;
        }
        rank /= 2;
    }
}

/// Turns the `moments` of the observed cells, which have this `scaling`, into the `expected` ones.
///
/// Returns each column's factor from the units of the `rows` to those of the moments.
fn adopt(moments: &mut Moments, expected: &Expected, rows: &Rows, scaling: &Standardization) -> Vec<f64> {
    // The gaps' own spread gives variance to more directions than as many complete rows would have.
    moments.tally.rows = moments.tally.rows.max(rows.cols() as u64 + 1);
    let mut inverse_scales = vec![0.0; rows.cols()];
    for (j, column) in moments.columns.iter_mut().enumerate() {
        let unit = rows.units[j] * reciprocal(scaling.inverse_scales[j]);
        match rows.centered {
            true => column.shift(expected.mean[j] * unit),
            false => (column.reference, column.remainder) = (0.0, 0.0),
        }
        let deviation = expected.variances[j].sqrt() * unit;
        let power = if deviation > 0.0 { ilogb(deviation) } else { 0 };
        (inverse_scales[j], column.exponent) = (scalbn(unit, -power), column.exponent + power);
        moments.products[(0, j)] = expected.variances[j] * inverse_scales[j] * inverse_scales[j];
    }
    inverse_scales
}

fn fit_matrix(matrix: &Matrix, inverse_scales: &[f64], moments: Moments, options: &Options) -> Result<Model> {
    let products = Matrix::from_fn(inverse_scales.len(), inverse_scales.len(), |i, j| {
        matrix[(i, j)] * inverse_scales[i] * inverse_scales[j]
    })?;
    dense::fit_moments(Moments { products, extent: Extent::Full, ..moments }, options)
}

/// Zeroes the variance that the noise's floor accounts for, so that data of an exact rank keeps that rank.
fn clear_floor(model: &mut Model) {
    let (kept, floors) = (model.eigenvalues.len(), FLOOR_MARGIN * NOISE_FLOOR);
    let along =
        |r: usize| -> f64 { model.components.row(r).iter().zip(&model.variances).map(|(v, x)| v * v * x).sum() };
    let along: Vec<f64> = (0..kept).map(along).collect();
    // Where the columns' sizes differ widely, this difference cancels, and nothing is cleared.
    let outside = model.total_variance * (1.0 - 1e-12) - along.iter().sum::<f64>();
    if model.residual_variance > floors * outside.max(0.0) {
        return;
    }
    let rank = (0..kept).rfind(|&r| model.eigenvalues[r] > floors * along[r]).map_or(0, |r| r + 1);
    if rank < kept || model.residual_variance > 0.0 {
        model.eigenvalues[rank..].fill(0.0);
        model.spectrum.iter_mut().for_each(|all| all[rank..].fill(0.0));
        (model.residual_variance, model.total_variance) = (0.0, model.eigenvalues.iter().sum());
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::kernel::data::table::Table;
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
            let table = Table::of(cells.view());
            visit(&Incomplete { table, gaps: true, cell_weights: None, weights: None, counts: None });
        }
    }

    fn for_each_fit(cols: usize, visit: impl Fn(&mut Rows, usize)) {
        for_each_table(cols, |data| {
            for count in [1, 3, 5] {
                let Observed { blocks, masses, scaling, .. } = data.observe(&Options::default()).unwrap();
                visit(&mut Rows::new(blocks, &masses, None, &scaling).unwrap(), count);
            }
        });
    }

    #[test]
    fn the_loss_of_the_whole_matrix_never_rises() {
        for_each_fit(10, |rows, count| {
            let mut whole = Whole::new(rows, count).unwrap();
            assert_descends(whole.entries().unwrap(), |entries| whole.step(entries));
        });
    }

    #[test]
    fn the_loss_of_factors_never_rises() {
        for_each_fit(70, |rows, count| {
            let mut factors = Factors::new(rows, count, true);
            let start = factors.start(count, 0, &mut Steps::new("The test", &|_| Ok(()))).unwrap();
            assert_descends(start, |entries| factors.step(entries));
        });
    }
}
