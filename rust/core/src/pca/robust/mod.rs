//! Principal components that outliers cannot move: ROBPCA (Hubert, Rousseeuw and Vanden Branden, 2005).
//!
//! 1. Rank the rows by `outlyingness`, and fit the h least outlying.
//! 2. Refit all rows whose orthogonal distance (OD) from that subspace is usual. OD^(2/3) is nearly normal, and
//!    `univariate` finds its centre and spread.
//! 3. Find the robust `scatter` of those rows' scores, and turn to its axes.
//!
//! In a wide table a tight cluster of outliers can have a smaller OD than the noise gives the other rows. So the rows
//! that step 1 finds far out stay out. If step 3 finds more, they may have drawn a component, and the fit is repeated.

mod outlyingness;
mod scatter;
mod univariate;

use std::ops::Range;

use self::outlyingness::{SAMPLE, SORT_NANOS, outlyingness};
use self::scatter::Scatter;
pub use self::univariate::Spread;
use self::univariate::least;
use super::dense;
use crate::kernel::blas::level1::{self, order_statistic};
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::passes::copy::copy_rows;
use crate::kernel::passes::syrk;
use crate::kernel::simd::dispatch;
use crate::kernel::simd::double_double::two_sum;
use crate::linalg::eigen::{Pairs, direct};
use crate::linalg::sign::EXACT_TIE;
use crate::linalg::tolerances::TOLERANCE;
use crate::model::{Frame, Keep, Model, Options, Scale};
use crate::moments::{Weighting, exponent_of, shifted};
use crate::runtime::error::require;
use crate::runtime::{cost, memory, partition};
use crate::{Error, Result};

/// The directions through two rows along which the table is searched.
const LINES: usize = 250;
/// The rows that are standardised at a time. Their projections on all directions stay in the second-level cache.
const BLOCK: usize = 192;
/// Standardised cells are cut off here, so that the squares of the wildest outlier stay finite.
const FARTHEST: f64 = 1e60;
/// A row whose outlyingness is this many deviations above the usual one is never fitted, however small its OD.
const BANNED: f64 = 5.0;
/// At least this share of the bulk passes the cut-off of the ODs, which takes 2.5% of normal rows.
const SURVIVING: f64 = 0.95;
/// The fit is repeated if this share of the fitted rows is far out, and at most this many times.
const SUSPECT_SHARE: f64 = 0.01;
const REPEATS: usize = 3;
/// The standard normal variable's 0.975 quantile, and its density there over 0.975.
const USUAL: f64 = 1.959_963_984_540_054;
const MILLS: f64 = 0.059_943_661_338_497;

/// Constants of the χ² distribution with as many degrees of freedom as there are variables.
#[derive(Debug, Clone, Copy)]
pub struct Trimming {
    /// What makes the covariance of the central share `coverage` of normal rows consistent.
    pub raw_factor: f64,
    /// The 0.975 quantile, and the same factor for the rows within it.
    pub cutoff: f64,
    pub factor: f64,
    /// A quantile that hardly any normal row exceeds.
    pub far: f64,
}

/// What a robust fit is asked for.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub count: usize,
    /// What each column is divided by.
    pub scale: Option<&'a [f64]>,
    /// The share of the rows that is taken to be free of outliers, from a half to 1.
    pub coverage: f64,
    /// For one variable, and for `count` of them.
    pub trimming: [Trimming; 2],
    pub seed: u64,
}

/// h: the share `coverage` of the `rows`, and enough for a majority that spans `count` dimensions.
fn covered(rows: usize, coverage: f64, count: usize) -> usize {
    ((coverage * rows as f64) as usize).max((rows + count).div_ceil(2)).min(rows)
}

fn too_flat(rank: usize, count: usize) -> Error {
    let remedy = if rank > 0 { format!("Ask for at most {rank}, or raise") } else { "Raise".into() };
    Error::Invalid(format!(
        "n_components is {count}, but most rows of X vary in only {rank} of those directions. {remedy} coverage."
    ))
}

/// A table and its standardisation.
struct Rows<'a> {
    table: Table<'a>,
    affine: Affine<f64>,
}

impl Rows<'_> {
    /// A standardised copy of `part` of the table.
    fn read(&self, part: Table) -> Result<Matrix> {
        let mut cells = Matrix::zeros(part.shape().0, part.shape().1)?;
        copy_rows(&Standardized { affine: Some(&self.affine), ..Standardized::plain(part) }, cells.view_mut())?;
        dispatch!(_ => cells.padded_mut().iter_mut().for_each(|x| *x = x.clamp(-FARTHEST, FARTHEST)));
        Ok(cells)
    }

    /// The values that `task` makes of each block of standardised rows, in order.
    fn map(&self, row_nanos: f64, task: impl Fn(Range<usize>, Matrix) -> Result<Vec<f64>> + Sync) -> Result<Vec<f64>> {
        let (rows, cols) = self.table.shape();
        let nanos = rows as f64 * (row_nanos + cols as f64 * cost::CELL_NANOS);
        let read = |block: Range<usize>| task(block.clone(), self.read(self.table.rows(block))?);
        Ok(partition::map_blocks(partition::cut(rows, BLOCK), nanos, read)?.concat())
    }
}

/// Fails unless memory can hold `count` scores of each row, and then unless every cell is finite.
fn admit(table: Table, count: usize) -> Result<()> {
    memory::ensure(8.0 * table.shape().0 as f64 * (4 * count + 32) as f64, || "Pass fewer rows or components.".into())?;
    syrk::check_finite(table)
}

/// A robust standard deviation of each column of `table`. It is 0 if the share `coverage` of the cells tie.
pub fn deviations(table: Table, coverage: f64, trimming: &Trimming) -> Result<Vec<f64>> {
    let (rows, cols) = table.shape();
    require!(rows > 0 && cols > 0, "Expected a table with cells.");
    admit(table, 0)?;
    partition::map_blocks(0..cols, rows as f64 * cols as f64 * SORT_NANOS, |j| {
        let (mut values, bulk) = (memory::zeros::<f64>(rows)?, covered(rows, coverage, 1));
        table.cols(j..j + 1).for_each(|i, _, high, _| values[i] = high);
        let median = order_statistic(&mut values, rows / 2);
        table.cols(j..j + 1).for_each(|i, _, high, low| values[i] = (high - median) + low);
        let exponent = exponent_of(order_statistic(&mut memory::collect(values.iter().map(|x| x.abs()))?, bulk - 1));
        values.iter_mut().for_each(|x| *x = shifted(*x, -exponent).clamp(-FARTHEST, FARTHEST));
        Ok(shifted(Spread::robust(values, bulk, trimming).deviation, exponent))
    })
}

/// The table about its medians, in a unit in which usual rows have a length near 1.
fn about_medians<'a>(table: Table<'a>, scale: Option<&[f64]>, random: &mut fastrand::Rng) -> Result<Rows<'a>> {
    let (picks, cols) = (partition::stratified_sample(table.shape().0, SAMPLE, random), table.shape().1);
    let (mut columns, mut sizes) = (Matrix::zeros(cols, picks.len())?, vec![0.0_f64; picks.len()]);
    table.pick(&picks).for_each(|i, j, high, _| columns[(j, i)] = high);
    let scale = |j: usize| scale.map_or(1.0, |scale| scale[j]);
    let medians = Vec::from_iter((0..cols).map(|j| order_statistic(&mut columns.row(j).to_vec(), picks.len() / 2)));
    for (j, median) in medians.iter().enumerate() {
        sizes.iter_mut().zip(columns.row(j)).for_each(|(size, x)| *size = size.max((x - median).abs() / scale(j)));
    }
    // The median passes over rows that are at the centre, lest ties make it 0.
    sizes.retain(|&size| size > 0.0);
    let middle = sizes.len().saturating_sub(1) / 2;
    let exponent = if sizes.is_empty() { 0 } else { exponent_of(order_statistic(&mut sizes, middle)) };
    Ok(Rows { table, affine: Affine::new(cols, |j| Frame::map(medians[j], 0.0, scale(j), exponent))? })
}

/// An ordinary fit of some rows, and where all rows lie under it.
struct Subspace {
    model: Model,
    /// Whether each row was fitted.
    fitted: Vec<bool>,
    /// A row for each of the table's: its whitened scores, and then its squared OD.
    places: Matrix,
}

impl Subspace {
    fn fit(table: Table, members: &[usize], request: &Request) -> Result<Self> {
        let ((rows, cols), Request { count, seed, .. }) = (table.shape(), *request);
        let scale = request.scale.map_or(Scale::One, Scale::By);
        let options = Options { keep: Keep::Count(count), scale, seed, ..Options::default() };
        let model = dense::fit(&table.pick(members), Weighting::new(None, None, members.len())?, &options)?;
        let units = Vec::from_iter((0..count).map(|i| model.score_unit(i, true)));
        if let Some(rank) = units.iter().position(|&unit| unit == 0.0) {
            return Err(too_flat(rank, count));
        }
        let (standardized, components) =
            (Rows { table, affine: Affine::new(cols, |j| model.frame.column(j))? }, model.components.view());
        let mut places = Matrix::zeros(rows, count + 1)?;
        let nanos = rows as f64 * cols as f64 * (4.0 * cost::CELL_NANOS + 2.0 * count as f64 * cost::FMA_NANOS);
        partition::map_blocks(
            partition::cut(rows, BLOCK).zip(places.view_mut().blocks(BLOCK)),
            nanos,
            |(block, mut out)| {
                let mut cells = standardized.read(table.rows(block))?;
                let scores = product(cells.view(), components.t())?;
                multiply(Target::of(cells.view_mut()), Update::Subtract, scores.view(), components)?;
                for i in 0..cells.rows() {
                    let whitened =
                        scores.row(i).iter().zip(&units).map(|(x, unit)| (x * unit).clamp(-FARTHEST, FARTHEST));
                    out.row(i).iter_mut().zip(whitened).for_each(|(out, x)| *out = x);
                    out.row(i)[count] = if count < cols { level1::squared_norm(cells.row(i)) } else { 0.0 };
                }
                Ok(())
            },
        )?;
        let mut fitted = memory::filled(rows, false)?;
        members.iter().for_each(|&i| fitted[i] = true);
        Ok(Self { model, fitted, places })
    }

    /// The fit of the close rows, and those rows.
    ///
    /// Near an exact fit, the nearest outliers hide behind the tilt that they cause, and each refit shows some more. So
    /// it is repeated while it halves the share of the variance that lies outside.
    fn refit(mut self, table: Table, banned: &[bool], bulk: usize, request: &Request) -> Result<(Self, Vec<usize>)> {
        let outside = |fit: &Self| fit.model.residual_variance / fit.model.total_variance;
        loop {
            let (before, members) = (outside(&self), self.close_rows(banned, bulk, request)?);
            self = Self::fit(table, &members, request)?;
            if !(TOLERANCE.powi(2)..before / 2.0).contains(&outside(&self)) {
                return Ok((self, members));
            }
        }
    }

    /// The rows whose OD is usual and that are not `banned`, and at least `bulk` of them.
    fn close_rows(&self, banned: &[bool], bulk: usize, request: &Request) -> Result<Vec<usize>> {
        let (count, size) = (request.count, self.model.sample.count);
        // A fit draws near to its own rows and misses the others, each by its leverage. In a wide table that is more
        // than the ODs differ by. A wild score must not excuse a wild OD, so the leverage is bounded.
        let root = |i: usize| {
            let (scores, square) = self.places.row(i).split_at(count);
            let leverage = leverage(level1::squared_norm(scores).min(request.trimming[1].far), size);
            (square[0] / if self.fitted[i] { 1.0 - leverage } else { 1.0 + leverage }).cbrt()
        };
        let mut roots = memory::collect((0..banned.len()).map(root))?;
        let allowed = Vec::from_iter(roots.iter().zip(banned).filter(|(_, banned)| !**banned).map(|(&root, _)| root));
        let core = covered(allowed.len(), request.coverage, 1);
        let Spread { center, deviation } = Spread::robust(allowed, core, &request.trimming[0]);
        roots.iter_mut().zip(banned).filter(|(_, banned)| **banned).for_each(|(root, _)| *root = f64::INFINITY);
        let limit = (center + USUAL * deviation).max(self.rounding().cbrt());
        Ok(least(&roots, roots.iter().filter(|&&root| root <= limit).count().max(bulk)))
    }

    /// The squared OD that the error of the components can leave of a row within them.
    fn rounding(&self) -> f64 {
        self.model.total_variance * TOLERANCE.powi(2)
    }
}

/// The leverage of a row with this T² in a fit of `size` rows. It stays clear of 1, where its corrections fail.
fn leverage(t2: f64, size: f64) -> f64 {
    (1.0 / size + t2 / (size - 1.0)).min(0.75)
}

/// A robust model, and the spread of OD^(2/3) in its frame under its first 1, 2, ... components.
pub struct Robust {
    pub model: Model,
    /// For rows that are new to the model, and for those of the table.
    pub distances: Vec<[Spread; 2]>,
}

/// The robust principal components of `table`.
pub fn fit(table: Table, request: &Request) -> Result<Robust> {
    let ((rows, cols), Request { count, coverage, .. }) = (table.shape(), *request);
    require!(
        (1..=cols).contains(&count) && rows >= count + 3 && request.scale.is_none_or(|scale| scale.len() == cols),
        "Expected 1 to {cols} components, three more rows, and a scale for each column."
    );
    admit(table, count)?;
    let (mut random, bulk) = (fastrand::Rng::with_seed(request.seed), covered(rows, coverage, count));
    let centered = about_medians(table, request.scale, &mut random)?;
    let mut ranks = outlyingness(&centered, LINES, count, coverage, &mut random)?;
    let usual = Spread::robust(ranks.clone(), bulk, &request.trimming[0]);
    let limit = (usual.center + BANNED * usual.deviation).max(order_statistic(&mut ranks.clone(), bulk - 1));
    let (mut banned, mut repeats) = (memory::collect(ranks.iter().map(|&rank| rank > limit))?, 0);
    loop {
        let (subspace, members) =
            Subspace::fit(table, &least(&ranks, bulk), request)?.refit(table, &banned, bulk, request)?;
        let scores = Matrix::picked(subspace.places.view().cols(0..count), &members)?;
        // The coverage is a share of all rows. That share of the members alone could be a mere cluster of the bulk.
        let core = covered(members.len(), coverage, count).max((SURVIVING * bulk as f64) as usize);
        let scatter = Scatter::robust(scores.view(), core, &request.trimming[1], &mut random)?;
        let [far, _] = scatter::limits(request.trimming[1].far, core, count);
        let suspects = Vec::from_iter(members.iter().zip(&scatter.distances).filter(|x| *x.1 > far).map(|x| *x.0));
        let left = banned.iter().filter(|&&banned| !banned).count() - suspects.len();
        if repeats == REPEATS || left < bulk || suspects.len() as f64 <= SUSPECT_SHARE * members.len() as f64 {
            return finish(subspace, &scatter, request);
        }
        suspects.iter().for_each(|&i| (banned[i], ranks[i]) = (true, f64::INFINITY));
        repeats += 1;
    }
}

/// Moves the model of `subspace` to the centre of `scatter`, and turns it to its axes.
fn finish(Subspace { mut model, fitted, places }: Subspace, scatter: &Scatter, request: &Request) -> Result<Robust> {
    let ((count, cols), rows, size) = (model.components.view().shape(), places.rows(), model.sample.count);
    let roots = Vec::from_iter(model.eigenvalues.iter().map(|value| value.sqrt()));
    let covariance = Matrix::from_fn(count, count, |i, j| scatter.covariance[(i, j)] * roots[i] * roots[j])?;
    // Jacobi's method keeps the small eigenvalues of a graded matrix accurate.
    let axes = direct::jacobi::solve(&covariance)?.sorted()?;
    let mut pairs =
        Pairs { values: axes.values.clone(), vectors: product(axes.vectors.view(), model.components.view())? };
    pairs.orient(EXACT_TIE)?;

    // Each dropped component adds its squared score to the squared OD.
    let weights = Matrix::from_fn(count, count, |i, j| axes.vectors[(i, j)] * roots[j])?;
    let scores = product(weights.view(), places.view().cols(0..count).t())?;
    let mut squares = Matrix::zeros(count, rows)?;
    (0..rows).for_each(|row| squares[(count - 1, row)] = places[(row, count)]);
    for i in (1..count).rev() {
        let center = level1::dot(weights.row(i), &scatter.center);
        (0..rows).for_each(|row| squares[(i - 1, row)] = squares[(i, row)] + (scores[(i, row)] - center).powi(2));
    }
    let spreads = partition::map_blocks(0..count, 2.0 * (count * rows) as f64 * SORT_NANOS, |i| {
        // A fitted row that was left out would lie 1 / (1 - leverage) times as far off.
        let left_out = |row: usize| match fitted[row] {
            true => (1.0 - leverage(level1::squared_norm(&places.row(row)[..=i]), size)).powi(-2),
            false => 1.0,
        };
        let spread = |factor: &dyn Fn(usize) -> f64| {
            let roots = Vec::from_iter((0..rows).map(|row| (squares[(i, row)] * factor(row)).cbrt()));
            let bulk = covered(roots.len(), request.coverage, 1);
            Spread::raw_and_reweighted(roots, bulk, &request.trimming[0])
        };
        Ok([spread(&left_out), spread(&|_| 1.0)])
    })?;

    let untrimmed = if count < cols { untrimmed(spreads[count - 1][1][1]) } else { 1.0 };
    // The published cut-off rests on the raw spread. With few rows that is often too narrow, and the reweighted one
    // serves.
    let wider = |[raw, last]: [Spread; 2]| Spread { deviation: last.deviation.max(raw.deviation), ..last };
    let distances = spreads.iter().map(|both| both.map(wider)).collect();
    let frame = &mut model.frame;
    for j in 0..cols {
        let step: f64 = (0..count).map(|i| scatter.center[i] * roots[i] * model.components[(i, j)]).sum();
        let step = shifted(step * frame.scale[j], frame.exponent);
        [frame.reference[j], frame.remainder[j]] = two_sum(frame.reference[j], frame.remainder[j] + step);
        let common =
            |values: &[f64], vectors: &Matrix| (0..count).map(|i| values[i] * vectors[(i, j)].powi(2)).sum::<f64>();
        let own =
            (model.variances[j] - common(&model.eigenvalues, &model.components)).clamp(0.0, model.residual_variance);
        model.variances[j] = own * untrimmed + common(&pairs.values, &pairs.vectors);
    }
    let last = pairs.values[count - 1];
    for spectrum in model.spectrum.iter_mut().chain(model.estimate.as_mut().map(|estimate| &mut estimate.spectrum)) {
        spectrum[..count].copy_from_slice(&pairs.values);
        spectrum[count..].iter_mut().for_each(|value| *value = (*value * untrimmed).min(last));
    }
    model.residual_variance *= untrimmed;
    model.total_variance = model.residual_variance + level1::sum(&pairs.values);
    (model.eigenvalues, model.components, model.sample.count) = (pairs.values, pairs.vectors, rows as f64);
    Ok(Robust { model, distances })
}

/// The mean of u³ over its mean below the cut-off, for a normal u. It gives back what trimming took from the squared
/// ODs.
fn untrimmed(Spread { center, deviation }: Spread) -> f64 {
    if center <= deviation {
        return 1.0;
    }
    let ratio = deviation / center;
    let whole = 1.0 + 3.0 * ratio * ratio;
    whole / (whole - MILLS * ratio * (3.0 + 3.0 * ratio * USUAL + ratio * ratio * (USUAL * USUAL + 2.0)))
}
