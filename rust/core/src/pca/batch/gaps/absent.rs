//! Problems that lack only whole columns. With zeros in their place those are constant and take no part.

use std::sync::Mutex;

use super::WithGaps;
use crate::Result;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::Real;
use crate::model::{Keep, Options};
use crate::pca::batch::{self, Field, Fits, Problem, Problems, Scratch, Sizes, model_of};
use crate::pca::missing::{self, Estimator, GapModel, Normal};
use crate::runtime::cost::FIT_NANOS;
use crate::runtime::error::require;
use crate::runtime::pool::{self, lock};
use crate::runtime::{memory, partition};

/// About the time to look at two rows of a problem.
const SCREEN_NANOS: f64 = 200.0;

/// Fits those of the ascending problems `indices` that it can, and adds them to `found`.
pub fn fit(
    problems: &dyn Problems,
    indices: &[usize],
    options: &Options,
    mut fits: Fits,
    found: &Mutex<Vec<WithGaps>>,
) -> Result<()> {
    let (sizes, cols) = (problems.sizes(), problems.cols());
    let most = cols.min(sizes.largest()).max(fits.kept());
    let screen = |task: &[usize]| {
        let mut scratch = Scratch::default();
        let candidate = |&index: &usize| Some((index, absent_at_ends(problems.get(index, &mut scratch).ok()?)?));
        Ok(Vec::from_iter(task.iter().filter_map(candidate)))
    };
    let (tasks, nanos) = (indices.chunks(indices.len().div_ceil(batch::TASKS)), indices.len() as f64 * SCREEN_NANOS);
    let (indices, absent): (Vec<_>, Vec<_>) =
        partition::map_blocks(tasks, nanos, screen)?.into_iter().flatten().unzip();
    for wave in partition::cut(indices.len(), batch::wave_size(most * cols)) {
        Blanked::new(problems, &indices[wave.clone()], &absent[wave]).fit(options, most, fits.reborrow(), found)?;
    }
    Ok(())
}

/// Whether each column is a gap in both the first and the last row that count, if some are and those rows agree.
fn absent_at_ends(Problem { table, weights, .. }: Problem) -> Option<Vec<bool>> {
    let (rows, cols) = table.shape();
    let mut counted = (0..rows).filter(|&i| weights.is_none_or(|weights| weights[i] > 0.0));
    let (first, mut absent, mut agree) = (counted.next()?, vec![false; cols], true);
    let last = counted.next_back().unwrap_or(first);
    table.rows(first..first + 1).for_each(|_, j, x, _| absent[j] = x.is_nan());
    table.rows(last..last + 1).for_each(|_, j, x, _| agree &= absent[j] == x.is_nan());
    (agree && absent.contains(&true) && absent.contains(&false)).then_some(absent)
}

/// Some of the problems, with zeros in each column that is absent. One with any other gap fails.
struct Blanked<'a> {
    problems: &'a dyn Problems,
    indices: &'a [usize],
    bounds: Vec<usize>,
    /// For each, whether each column is absent at its ends.
    absent: &'a [Vec<bool>],
}

impl<'a> Blanked<'a> {
    fn new(problems: &'a dyn Problems, indices: &'a [usize], absent: &'a [Vec<bool>]) -> Self {
        let (sizes, mut bounds) = (problems.sizes(), vec![0]);
        indices.iter().enumerate().for_each(|(i, &index)| bounds.push(bounds[i] + sizes.range(index).len()));
        Self { problems, indices, bounds, absent }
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
        batch::fit(self, &Options { keep: Keep::All, ..*options }, true, all.reborrow())?;
        let nanos = count as f64 * (FIT_NANOS + (most * cols) as f64);
        pool::for_each(fits.each(self.indices).enumerate(), nanos, |(i, (index, mut fits))| {
            if all.row(Field::Count, i) == [0.0] {
                return Ok(());
            }
            let (absent, mut model) = (&self.absent[i], model_of(|field| all.row(field, i))?);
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
        let table = match problem.table.kind() {
            Some(kind) if kind.is_single() => blank(problem, &self.absent[index], &mut scratch.single_cells)?,
            _ => blank(problem, &self.absent[index], &mut scratch.cells)?,
        };
        scratch.weights.clear();
        scratch.weights.extend(problem.weights.unwrap_or_default());
        Ok(Problem { table, weights: problem.weights.map(|_| &scratch.weights[..]), prior: None })
    }
}

/// Copies the rows to `cells` with zeros in the `absent` columns.
///
/// It fails if one of those has a cell after all, or if the type `T` would change a column.
fn blank<'a, T: Real>(
    Problem { table, weights, .. }: Problem,
    absent: &[bool],
    cells: &'a mut Option<Panel<T>>,
) -> Result<Table<'a>> {
    let ((rows, cols), counts) = (table.shape(), |i: usize| weights.is_none_or(|weights| weights[i] > 0.0));
    let mut suits = table.kind().is_some() || (0..cols).all(|j| table.rounding(j) <= f64::EPSILON);
    let panel = Panel::pack_all(cells, table)?;
    let mut cells = panel.view_mut(rows);
    for j in (0..cols).filter(|&j| absent[j]) {
        (0..rows).for_each(|i| suits &= std::mem::take(&mut cells.row(i)[j]).to_f64().is_nan() || !counts(i));
    }
    for j in (0..cols).filter(|&j| table.rounding(j) == 0.0) {
        table.cols(j..j + 1).for_each(|i, _, _, low| suits &= low == 0.0 || !counts(i));
    }
    require!(suits, "The gaps are not whole columns.");
    Ok(Table::of(panel.view()))
}
