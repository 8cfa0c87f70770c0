//! Which estimator fits a table. Its shape and its cells decide, and never the number of components.
//!
//! | The table | The estimator |
//! |---|---|
//! | has unequal cell weights | factors |
//! | has nested gaps, and a few rows for each column | the covariance, by regressions that are shrunk unless rows are many |
//! | has many rows for its columns | the covariance, without a ridge |
//! | has fairly many | the covariance, with the ridge that best fills held-out cells |
//! | any other | factors if they fill held-out cells about as well as noise allows, or else the better at that |

use super::factors::{Expected, Factors, Noise, Side};
use super::holdout::Holdout;
use super::nested::Levels;
use super::normal::{NOISE_FLOOR, Normal};
use super::whole::Whole;
use super::working::{Column, ROUNDED_UP, Working};
use crate::linalg::anderson::Steps;
use crate::runtime::error::require;
use crate::{Progress, Result};

/// The covariance is estimated in full up to this many columns, and this many gaps in a row. A row's work grows with the
/// cube of its gaps, so beyond them only the leading directions are estimated, and the rest of the matrix is diagonal.
const WHOLE_COLUMNS: usize = 1024;
const WHOLE_GAPS: f64 = 100.0;
/// With more columns than this, and than rows, the covariance is too large to form.
pub const COVARIANCE_COLUMNS: usize = 4096;
/// With this many rows for each column behind every entry, a regression on all other columns needs no ridge.
const MANY_ROWS: f64 = 5.0;
/// With this many cells for each column in every column, factors have nothing to add to a ridge.
const ENOUGH_ROWS: f64 = 8.0;
/// Factors whose fills err by under this multiple of their noise leave no estimator much to gain.
const NEAR_NOISE: f64 = 1.5;
/// But a small table with this many rows for each column can hold weak structure that factors drop, so both are tried.
const SMALL_COLUMNS: f64 = 100.0;
const SMALL_ROWS: f64 = 2.0;
/// The covariance comes out low on wide tables, so there its error must be clearly lower: this share of the factors'.
const WIDE_ALLOWANCE: f64 = 0.9;
/// Factors that err by this multiple of their noise have shown that they do not describe the gaps, and are then at their
/// worst where no cell can be held out. The covariance wins unless its error is that multiple of theirs.
const FAR_FROM_NOISE: f64 = 4.0;
const FAR_ALLOWANCE: f64 = 1.5;
/// The ridges that are tried start from the first, and fall by the factor.
const FIRST_RIDGE: f64 = 0.3;
const RIDGE_FACTOR: f64 = 0.3;
/// A ridge above the harmless one biases the eigenvalues down, so a smaller is taken if its error is within this share of
/// the best. Otherwise it must lower the error by that share, as it must with few rows, whose overfitting it offsets.
const NEAR_BEST: f64 = 0.03;
const HARMLESS_RIDGE: f64 = 0.01;
/// A smaller ridge than this would not cover what a truncated covariance leaves out.
const LEAST_TRUNCATED_RIDGE: f64 = 0.005;
/// The moves, in deviations, at which the whole covariance has settled: without a ridge, and else as a share of the
/// ridge's root, on trial and in the end. An estimate that needs a ridge is far less certain than these.
const EXACT_TOLERANCE: f64 = 1e-7;
const TRIAL_TOLERANCE: f64 = 3e-2;
const RIDGE_TOLERANCE: f64 = 5e-3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Estimator {
    /// EM for the covariance, with a ridge in its regressions.
    Covariance,
    /// A variational Bayes factor model.
    Factors,
}

impl Estimator {
    pub const ALL: [Self; 2] = [Self::Covariance, Self::Factors];

    pub fn name(self) -> &'static str {
        ["covariance", "factors"][self as usize]
    }
}

/// A covariance that is being fitted. Factors with a ridge are the truncated one.
enum Fitted<'a> {
    Whole(Whole<'a>),
    Factors(Factors),
}

/// What is asked of the choice.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// `None` leaves it to the data.
    pub estimator: Option<Estimator>,
    /// The side along which factors stream the table.
    pub side: Side,
    pub seed: u64,
    pub progress: Progress<'a>,
}

impl Request<'_> {
    pub fn steps(&self) -> Steps<'_> {
        Steps::new("The fit around the gaps", self.progress)
    }
}

impl Fitted<'_> {
    fn normal(&self, ridge: f64) -> Result<Normal> {
        match self {
            Self::Whole(whole) => whole.normal(ridge),
            Self::Factors(factors) => factors.normal(ridge),
        }
    }

    /// Iterates to the covariance for this `ridge`.
    fn settle(&mut self, table: &Working, ridge: f64, is_trial: bool, request: &Request) -> Result<()> {
        match self {
            Self::Whole(whole) => {
                let tolerance = if is_trial { TRIAL_TOLERANCE } else { RIDGE_TOLERANCE } * ridge.sqrt();
                whole.settle(ridge, request.steps().to(tolerance.max(EXACT_TOLERANCE)))
            }
            Self::Factors(factors) => factors.settle_truncated(table, ridge, is_trial, request.steps()),
        }
    }
}

/// What a model expects of the complete table, or the factors from which that follows.
pub enum Estimate {
    Moments(Expected),
    Factors(Box<Factors>),
}

/// The model of a table.
pub struct Chosen {
    pub estimate: Estimate,
    pub estimator: Estimator,
    pub ridge: f64,
    /// The distribution under which rows are filled. It has the ridge that fills best, which may be larger.
    pub normal: Normal,
}

impl Chosen {
    fn factors(mut factors: Factors, table: &Working, request: &Request) -> Result<Self> {
        factors.settle(table, false, request)?;
        Self::of_settled(factors)
    }

    fn of_settled(factors: Factors) -> Result<Self> {
        Ok(Self {
            normal: factors.normal(0.0)?,
            estimate: Estimate::Factors(Box::new(factors)),
            estimator: Estimator::Factors,
            ridge: 0.0,
        })
    }

    fn covariance(mut fitted: Fitted, table: &Working, ridges: Ridges, request: &Request) -> Result<Self> {
        fitted.settle(table, ridges.least, false, request)?;
        let normal = fitted.normal(ridges.best)?;
        let estimate = match fitted {
            Fitted::Whole(whole) => Estimate::Moments(whole.into_expected()),
            Fitted::Factors(factors) => Estimate::Factors(Box::new(factors)),
        };
        Ok(Self { estimate, estimator: Estimator::Covariance, ridge: ridges.least, normal })
    }

    fn nested(levels: &Levels, table: &Working, shrunk: bool, request: &Request) -> Result<Self> {
        request.steps().take()?;
        let (expected, ridge) = levels.estimate(shrunk)?;
        // Shrinking has already made up for the sampling of the later levels.
        let rows = if shrunk { levels.rows() } else { table.overlap.typical };
        let normal = Normal::of_covariance(&expected.mean, &expected.matrix, &table.live, 0.0, rows)?;
        Ok(Self { estimate: Estimate::Moments(expected), estimator: Estimator::Covariance, ridge, normal })
    }
}

/// The ridge whose fills err least, that error, and the least ridge that is about as good.
#[derive(Default)]
struct Ridges {
    best: f64,
    error: f64,
    least: f64,
}

/// The effective number of cells in the column that has fewest.
fn fewest_cells(columns: &[Column], rows: f64) -> f64 {
    columns.iter().map(|column| column.count.min(column.mass * rows)).fold(f64::INFINITY, f64::min) * ROUNDED_UP
}

/// Whether the live `columns` of so many effective `rows` need no shrinking, if any two have `shared` rows in common.
pub fn has_many_rows(columns: &[Column], rows: f64, shared: f64) -> bool {
    let live = columns.len() as f64;
    fewest_cells(columns, rows) >= ENOUGH_ROWS * live
        && columns.iter().all(|column| column.support.min(shared) >= MANY_ROWS * live)
}

/// Chooses an estimator and fits it. `weighted` is the noise of unequal cell weights.
pub fn choose(table: &Working, weighted: Option<Noise>, request: &Request) -> Result<Chosen> {
    let ((rows, cols), live, asked) = (table.shape(), table.live.len() as f64, request.estimator);
    let is_affordable = cols <= rows.max(COVARIANCE_COLUMNS);
    if asked == Some(Estimator::Covariance) {
        require!(
            weighted.is_none(),
            "gap_model=\"covariance\" cannot take unequal cell_weights. Pass gap_model=\"auto\"."
        );
        require!(
            is_affordable,
            "gap_model=\"covariance\" takes at most {COVARIANCE_COLUMNS} columns, or as many as there are rows, but X has \
             {cols}. Pass gap_model=\"auto\"."
        );
    }
    if let Some(noise) = &weighted
        && let Some(mut factors) = Factors::of_sample(table, noise, request)?
    {
        factors.settle_after_sample(table, request)?;
        return Chosen::of_settled(factors);
    }
    if weighted.is_some() || (table.overlap.gaps == 0.0 && asked.is_none()) || table.live.is_empty() {
        let noise = weighted.unwrap_or_else(|| Noise::of_gaps(table));
        return Chosen::factors(Factors::new(table, request.side, noise)?, table, request);
    }
    let columns = Vec::from_iter(table.live.iter().map(|&j| table.columns[j]));
    let fewest_cells = fewest_cells(&columns, table.size);
    let is_whole = cols <= WHOLE_COLUMNS && table.overlap.gaps <= WHOLE_GAPS;
    let is_tall = is_whole && asked != Some(Estimator::Factors) && fewest_cells >= ENOUGH_ROWS * live;
    let has_many = is_tall && has_many_rows(&columns, table.size, table.overlap.least);
    if let Some(levels) = Levels::of(table).filter(|_| cols <= WHOLE_COLUMNS && asked != Some(Estimator::Factors)) {
        return Chosen::nested(&levels, table, !has_many, request);
    }
    if has_many {
        return Chosen::covariance(Fitted::Whole(Whole::new(table)?), table, Ridges::default(), request);
    }

    let holdout = Holdout::new(table)?;
    let training = table.without(&holdout.hidden)?;
    let mut rival = None;
    if !is_tall && asked != Some(Estimator::Covariance) {
        let mut factors = Factors::new(&training, request.side, Noise::of_gaps(table))?;
        factors.settle(&training, true, request)?;
        let normal = factors.normal(0.0)?;
        let (error, least) = (holdout.error(&normal)?, holdout.least_error(&normal, &training));
        let is_small = live <= SMALL_COLUMNS && fewest_cells >= SMALL_ROWS * live;
        // EM for the covariance moves a column by its observed share of the way, so it cannot learn one of little weight.
        if asked.is_some() || !is_affordable || fewest_cells < 1.0 || (error <= NEAR_NOISE * least && !is_small) {
            return Chosen::factors(factors, table, request);
        }
        let usual = if table.size < live { WIDE_ALLOWANCE } else { 1.0 };
        rival = Some((factors, error * if error > FAR_FROM_NOISE * least { FAR_ALLOWANCE } else { usual }));
    }
    let mut trial = match is_whole {
        true => Fitted::Whole(Whole::new(&training)?),
        false => Fitted::Factors(Factors::truncated(&training, request.seed)?),
    };
    let ridges = lower_ridge(&mut trial, &training, &holdout, request)?;
    match (rival, trial) {
        (Some((factors, error)), _) if error <= ridges.error => Chosen::factors(factors, table, request),
        (_, Fitted::Whole(trial)) => {
            Chosen::covariance(Fitted::Whole(Whole::new(table)?.continuing(trial)), table, ridges, request)
        }
        (_, Fitted::Factors(trial)) => Chosen::covariance(Fitted::Factors(trial), table, ridges, request),
    }
}

/// Lowers the ridge of a covariance for as long as the held-out cells allow it.
fn lower_ridge(model: &mut Fitted, training: &Working, holdout: &Holdout, request: &Request) -> Result<Ridges> {
    let floor = if matches!(model, Fitted::Whole(_)) { NOISE_FLOOR } else { LEAST_TRUNCATED_RIDGE };
    let (mut ridges, mut ridge) = (Ridges { best: FIRST_RIDGE, error: f64::INFINITY, least: FIRST_RIDGE }, FIRST_RIDGE);
    loop {
        model.settle(training, ridge, true, request)?;
        let error = holdout.error(&model.normal(ridge)?)?;
        let is_biased = ridges.least > HARMLESS_RIDGE && training.overlap.typical > training.live.len() as f64;
        let is_allowed = error < ridges.error * if is_biased { 1.0 + NEAR_BEST } else { 1.0 - NEAR_BEST };
        if is_allowed {
            ridges = if error < ridges.error {
                Ridges { best: ridge, error, least: ridge }
            } else {
                Ridges { least: ridge, ..ridges }
            };
        }
        if !is_allowed || ridge == floor {
            return Ok(ridges);
        }
        ridge = (ridge * RIDGE_FACTOR).max(floor);
    }
}
