//! Fits around gaps: probabilistic PCA (Tipping and Bishop, 1999) by an accelerated EM.
//!
//! Each step takes the expected covariance of the rows, given their observed cells and the last model, and then the model
//! that suits it best. The result is the eigenpairs of the last expected covariance. For many columns that matrix is
//! never formed: a step multiplies it with the last components, and so is also a step of subspace iteration.

mod expect;
mod fill;
mod maximize;
mod normal;
pub mod observed;

use libm::{ilogb, scalbn};

use self::expect::{Covariance, Expected, Rows};
pub use self::fill::Fill;
use self::maximize::{Coordinates, Problem, pairs_of_factor};
use self::normal::{NOISE_FLOOR, is_live, reciprocal};
use self::observed::{Incomplete, Observed};
use crate::accelerate::{Step, Steps, fixed_point};
use crate::eigen::choice::{ALWAYS_DIRECT, Solver};
use crate::eigen::leading;
use crate::fit::{self, Keep, Options, Profile, Scale, Solution};
use crate::kernel::matrix::Matrix;
use crate::model::Model;
use crate::moments::{Extent, Moments};
use crate::{Error, Progress, Result, terms};

/// Plain steps from the start, which take the estimate to where the step is nearly linear.
const PLAIN_STEPS: usize = 2;
/// The floor leaves up to about this multiple of itself in a direction that has no variance.
const FLOOR_MARGIN: f64 = 4.0;

/// The principal components of a table with gaps or cell weights.
pub fn fit(data: &Incomplete, options: &Options, progress: Progress) -> Result<Model> {
    let Keep::Count(count) = options.keep else {
        return Err(Error::Invalid("With gaps or cell weights, n_components must be an int.".into()));
    };
    if let Some(model) = data.unless_gaps(|| fit::fit(&data.table, data.weighting()?, options))? {
        return Ok(model);
    }
    if data.cell_weights.is_some() {
        return terms::fit_weighted(data, count, options, progress);
    }
    let Observed { blocks, moments, profile, masses } = data.observe(options)?;
    let variances: Vec<f64> = profile.variances.iter().map(|variance| variance * profile.divisor).collect();
    let problem = Problem { variances: &variances, standardized: profile.sample.standardized && options.center };
    let mut rows = Rows::new(blocks, &masses, options.center)?;

    // The noise takes the place of the last component of a model that keeps them all.
    let rank = count.min(variances.iter().filter(|&&variance| is_live(variance)).count().saturating_sub(1));
    let whole = rank < count || rows.prefers_whole(rank);
    let (mut estimate, mut steps) =
        (problem.start(rank.max(1), options.seed)?, Steps::new("The fit around the gaps", progress));
    let mut last = None;
    if rank > 0 {
        for step in 0..PLAIN_STEPS {
            steps.take()?;
            let expected =
                if whole && step == 0 { rows.guess()? } else { rows.expect(&problem.normal(&estimate), whole)? };
            estimate = problem.maximize(&estimate, &expected)?;
        }
        let coordinates = Coordinates::new(&problem, &estimate);
        let entries = fixed_point(coordinates.write(&estimate), steps, |entries| {
            let estimate = coordinates.read(entries)?;
            let expected = last.insert(rows.expect(&problem.normal(&estimate), whole)?);
            let next = coordinates.write(&problem.maximize(&estimate, expected)?);
            Ok(Step { next, loss: expected.loss, rounding: expected.rounding })
        })?;
        estimate = coordinates.read(&entries)?;
    }
    let wants_spectrum = variances.len() <= ALWAYS_DIRECT || matches!(options.solver, Solver::Eigh | Solver::Jacobi);
    let expected = match last {
        Some(expected) if whole || !wants_spectrum => expected,
        _ => rows.expect(&problem.normal(&estimate), true)?,
    };
    conclude(expected, moments, &profile, options)
}

/// The model of the `expected` moments, which are in the frame of the `observed` cells' `profile`.
fn conclude(expected: Expected, observed: Moments, profile: &Profile, options: &Options) -> Result<Model> {
    let (mut moments, cols) = (observed, expected.mean.len());
    // The gaps' own spread gives variance to more directions than as many complete rows would have.
    moments.tally.rows = moments.tally.rows.max(cols as u64 + 1);
    let mut units = vec![0.0; cols];
    for (j, column) in moments.columns.iter_mut().enumerate() {
        let unit = reciprocal(profile.gains[j]);
        match options.center {
            true => column.shift(expected.mean[j] * unit),
            false => (column.reference, column.remainder) = (0.0, 0.0),
        }
        let deviation = expected.variances[j].sqrt() * unit;
        let power = if deviation > 0.0 { ilogb(deviation) } else { 0 };
        (units[j], column.exponent) = (scalbn(unit, -power), column.exponent + power);
        moments.products[(0, j)] = expected.variances[j] * units[j] * units[j];
    }
    // A model without a mean cannot estimate deviations, and keeps those of the observed cells.
    let scale = if options.center { options.scale } else { Scale::By(&profile.frame.scale) };
    let options = Options { scale, ..*options };
    let mut model = match expected.covariance {
        Covariance::Whole(matrix) => {
            let products = Matrix::from_fn(cols, cols, |i, j| matrix[(i, j)] * units[i] * units[j])?;
            fit::fit_moments(Moments { products, extent: Extent::Full, ..moments }, &options)?
        }
        Covariance::Factor(factor) => {
            let profile = Profile::new(&moments, &options)?;
            let gains = units.iter().zip(&profile.gains).map(|(unit, gain)| unit * gain / profile.divisor.sqrt());
            let (pairs, kept) = (pairs_of_factor(&factor, &Vec::from_iter(gains))?, factor.rows());
            let solver = Solver::Power.name();
            Model::finish(profile, Solution { pairs, kept, dropped: None, residual: None, solver, tie: leading::TIE })?
        }
    };
    model.sample.standardized = profile.sample.standardized;
    clear_floor(&mut model);
    Ok(model)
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
