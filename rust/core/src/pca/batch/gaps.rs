//! Problems with gaps. All problems are first fitted as if they had none, so that the complete ones cost nothing more.
//!
//! Of those that fail, some lack only whole columns. With zeros in their place those columns are constant and take no
//! part, so such problems stay in lanes. Each of the others is fitted by [`missing::fit`].

use std::sync::{Mutex, OnceLock};

use super::{Field, Fits, Outcome, Policy, Problem, Problems, Scratch, Sizes, located, model_of};
use crate::Result;
use crate::kernel::data::matrix::{View, ViewMut};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::passes::copy::copy_rows;
use crate::kernel::simd::{Real, dispatch};
use crate::model::{Keep, Model, Options};
use crate::pca::missing::incomplete::Incomplete;
use crate::pca::missing::{self, Estimator, Fill, GapModel, Normal};
use crate::runtime::cost::FIT_NANOS;
use crate::runtime::error::require;
use crate::runtime::memory;
use crate::runtime::pool::{self, lock};

/// A fit around gaps takes about as long as this many plain ones.
const PASSES: f64 = 20.0;

/// What a problem with gaps has beside its [`Fits`].
#[derive(Debug)]
pub struct WithGaps {
    pub index: usize,
    /// How many of its eigenvalues can be above 0.
    pub dimensions: usize,
    pub gap_model: GapModel,
}

/// As [`super::fit`], and around any gaps if the `policy` says so. No problem may have a prior then.
pub fn fit(problems: &impl Problems, options: &Options, policy: Policy, mut fits: Fits) -> Result<Outcome> {
    match super::fit(problems, options, policy.mark || policy.gaps, fits.reborrow())? {
        Some(_) if policy.gaps => refit(problems, options, policy.mark, fits),
        failure => Ok(Outcome { failure, with_gaps: Vec::new() }),
    }
}

/// Fits each problem that is marked as a failure again, around its gaps.
pub(super) fn refit(problems: &dyn Problems, options: &Options, mark: bool, mut fits: Fits) -> Result<Outcome> {
    let (sizes, cols, found) = (problems.sizes(), problems.cols(), Mutex::new(Vec::new()));
    let failed = |fits: &Fits| Vec::from_iter((0..sizes.count()).filter(|&i| fits.row(Field::Count, i) == [0.0]));
    let most = cols.min(sizes.largest()).max(fits.kept());
    for indices in failed(&fits).chunks(super::wave_size(most * cols)) {
        Blanked::new(problems, indices).fit(options, most, fits.reborrow(), &found)?;
    }
    let fit_one = |index: usize, Problem { table, weights, .. }: Problem| {
        let data = Incomplete { weights, ..Incomplete::with_gaps(table) };
        let (model, gap_model) = missing::fit(&data, options, None, &|_| Ok(())).map_err(|x| located(x, &table))?;
        let dimensions = model.sample.dimensions;
        lock(&found).extend(gap_model.map(|gap_model| WithGaps { index, dimensions, gap_model }));
        Ok(model)
    };
    let failure = super::one_by_one(problems, &failed(&fits), PASSES, mark, fits, &fit_one)?;
    let mut with_gaps = std::mem::take(&mut *lock(&found));
    with_gaps.sort_unstable_by_key(|problem| problem.index);
    Ok(Outcome { failure, with_gaps })
}

/// Some of the problems, with zeros in each column that is absent. One with any other gap fails.
struct Blanked<'a> {
    problems: &'a dyn Problems,
    indices: &'a [usize],
    bounds: Vec<usize>,
    /// Whether each column is absent, once the problem has been read.
    absent: Vec<OnceLock<Vec<bool>>>,
}

impl<'a> Blanked<'a> {
    fn new(problems: &'a dyn Problems, indices: &'a [usize]) -> Self {
        let (sizes, mut bounds) = (problems.sizes(), vec![0]);
        indices.iter().enumerate().for_each(|(i, &index)| bounds.push(bounds[i] + sizes.range(index).len()));
        Self { problems, indices, bounds, absent: indices.iter().map(|_| OnceLock::new()).collect() }
    }

    /// Writes the models that it can find to `fits`. It finds all of the `most` components, for they fill gaps best.
    fn fit(&self, options: &Options, most: usize, fits: Fits, found: &Mutex<Vec<WithGaps>>) -> Result<()> {
        let (count, cols) = (self.indices.len(), self.cols());
        let width = |field: Field| match field {
            Field::Spectrum => most,
            Field::Components => most * cols,
            Field::Reference | Field::Remainder | Field::Scale | Field::Variances => cols,
            _ => 1,
        };
        let mut buffer = memory::zeros(count * Field::ALL.map(width).iter().sum::<usize>())?;
        let (mut all, mut rest) = (Fits::new(count, most), &mut buffer[..]);
        for field in Field::ALL {
            all = all.with(field, rest.split_off_mut(..count * width(field)).expect("the sizes add up"));
        }
        super::fit(self, &Options { keep: Keep::All, ..*options }, true, all.reborrow())?;
        let nanos = count as f64 * (FIT_NANOS + (most * cols) as f64);
        pool::for_each(fits.each(self.indices).enumerate(), nanos, |(i, (index, mut fits))| {
            let Some(absent) = self.absent[i].get().filter(|_| all.row(Field::Count, i) != [0.0]) else {
                return Ok(());
            };
            let mut model = model_of(|field| all.row(field, i))?;
            let (present, rows) = (absent.iter().filter(|&&x| !x).count(), model.sample.count as usize);
            // A component without variance may have come to lie along an absent column.
            let strays = |r: usize| model.components.row(r).iter().zip(absent).any(|(&x, &absent)| absent && x != 0.0);
            let dimensions = present.min(rows - usize::from(options.center));
            let kept = options.keep.count().unwrap_or(dimensions);
            if kept > present.min(rows) || (0..kept).any(strays) {
                return Ok(());
            }
            let mean = absent.iter().map(|&absent| if absent { f64::NAN } else { 0.0 }).collect();
            model.frame.scale.iter_mut().zip(absent).filter(|(_, absent)| **absent).for_each(|(scale, _)| *scale = 1.0);
            let normal = Normal { mean, ..missing::normal_of_components(&model)? };
            let (rank, shared_rows) = (normal.loadings.rows(), model.sample.effective_size);
            let gap_model = GapModel { estimator: Estimator::Factors, rank, ridge: 0.0, shared_rows, normal };
            lock(found).push(WithGaps { index, dimensions, gap_model });
            fits.write(&model)
        })
    }
}

impl Problems for Blanked<'_> {
    fn cols(&self) -> usize {
        self.problems.cols()
    }

    fn sizes(&self) -> Sizes<'_> {
        Sizes::Bounds(&self.bounds)
    }

    fn get<'a>(&'a self, index: usize, scratch: &'a mut Scratch) -> Result<Problem<'a>> {
        let mut own = Scratch::default();
        let problem = self.problems.get(self.indices[index], &mut own)?;
        let (table, absent) = match problem.table.kind() {
            Some(kind) if kind.is_single() => blank(problem, &mut scratch.single_cells)?,
            _ => blank(problem, &mut scratch.cells)?,
        };
        self.absent[index].get_or_init(|| absent);
        scratch.weights.clear();
        scratch.weights.extend(problem.weights.unwrap_or_default());
        Ok(Problem { table, weights: problem.weights.map(|_| &scratch.weights[..]), prior: None })
    }
}

/// Copies the rows to `cells` with zeros in the absent columns, and tells which those are.
///
/// It fails if no column or every column is absent, if there is any other gap, or if the type `T` would change a column.
fn blank<'a, T: Real>(
    Problem { table, weights, .. }: Problem,
    cells: &'a mut Vec<T>,
) -> Result<(Table<'a>, Vec<bool>)> {
    let ((rows, cols), counts) = (table.shape(), |i: usize| weights.is_none_or(|weights| weights[i] > 0.0));
    // The first and the last row settle most problems at once.
    let gaps_of = |row: Option<usize>| {
        let mut gaps = vec![false; cols];
        table.rows(row.map_or(0..0, |i| i..i + 1)).for_each(|_, j, x, _| gaps[j] = x.is_nan());
        gaps
    };
    let [absent, at_end] = [(0..rows).find(|&i| counts(i)), (0..rows).rfind(|&i| counts(i))].map(gaps_of);
    let mut suits = absent == at_end && absent.contains(&true) && absent.contains(&false);
    suits &= table.kind().is_some() || (0..cols).all(|j| table.rounding(j) <= f64::EPSILON);
    if suits {
        memory::reserve(cells, (rows * cols).saturating_sub(cells.len()))?;
        cells.resize(rows * cols, T::default());
        copy_rows(&Standardized::plain(table), ViewMut::new(cells, rows, cols, cols))?;
        dispatch!(_ => for (i, row) in cells.chunks_exact_mut(cols).enumerate() {
            let mut differs = false;
            for (cell, &absent) in row.iter_mut().zip(&absent) {
                differs |= cell.to_f64().is_nan() != absent;
                *cell = if absent { T::default() } else { *cell };
            }
            suits &= !(differs && counts(i));
        });
        for j in (0..cols).filter(|&j| table.rounding(j) == 0.0) {
            table.cols(j..j + 1).for_each(|i, _, _, low| suits &= low == 0.0 || !counts(i));
        }
    }
    require!(suits, "The gaps are not whole columns.");
    Ok((Table::of(View::new(cells, rows, cols, cols)), absent))
}

/// Writes the rows of `table` to `out` with their gaps filled. Run i of them, as `sizes` cuts them, has the `model(i)`.
///
/// A model comes with its distribution if it was fitted around gaps. A gap in a column that it has not seen stays NaN.
pub fn fill(
    table: Table,
    sizes: Sizes,
    model: impl Fn(usize) -> Result<(Model, Option<Normal>)> + Sync,
    mut out: &mut [f64],
) -> Result<()> {
    let (rows, cols) = table.shape();
    let mut part = |i: usize| (i, out.split_off_mut(..sizes.range(i).len() * cols).expect("a place for each cell"));
    let nanos = sizes.count() as f64 * 4.0 * FIT_NANOS + rows as f64 * (cols * cols) as f64;
    pool::for_each((0..sizes.count()).map(&mut part), nanos, |(i, out)| {
        let ((model, normal), range) = (model(i)?, sizes.range(i));
        let out = ViewMut::new(out, range.len(), cols, cols);
        missing::fill(&model, normal.as_ref(), &Incomplete::with_gaps(table.rows(range)), Fill::Cells, out)
    })
}
