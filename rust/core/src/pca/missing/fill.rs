//! Fills the gaps of rows with their conditional mean, and scores the filled rows.
//!
//! A fit around gaps has its own model of the rows for that. Any other has only its components, and takes what they leave
//! for independent noise. That is right for scattered gaps. But where a row's gaps follow the components, as a stretch of a
//! curve does, they follow the dropped components too, which then act as more noise than their mean. So such a row is
//! filled under a higher level of noise, up to the first dropped eigenvalue, at which no fill is worse than the mean.

use std::sync::OnceLock;

use libm::scalbn;

use super::factors::packed;
use super::incomplete::{Incomplete, Tile};
use super::normal::{NOISE_FLOOR, Normal, scale_columns};
use super::weighted_scores::WeightedScorer;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, ViewMut};
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::em::conditional::Predictor;
use crate::kernel::gemm::driver::product;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::{Real, dispatch};
use crate::model::Model;
use crate::runtime::pool;

/// Components that give a column more than this many times its variance hold only their solver's error there, as they can
/// beside far larger columns. Such a column is taken to be independent.
const MAX_COMMON: f64 = 1.01;
/// A column with less variance than this, in a frame whose largest is near 1, counts as constant: its floor would underflow.
const LEAST_VARIANCE: f64 = 1e-200;
/// A component is used for each this many rows of the fit. Further ones mostly fit those rows' own noise.
const ROWS_PER_COMPONENT: f64 = 4.0;
/// Each level of noise is this many times the one below.
const LEVEL_STEP: f64 = 3.0;
const LEVELS: usize = 6;
/// A row's gaps are compared with this many of the last components, which are most like the dropped ones.
const COMPARED: usize = 8;
/// Gaps count as scattered within this many standard errors, unless that doubles the distance.
const CHANCE: f64 = 2.0;

/// What [`fill`] writes.
#[derive(Debug, Clone, Copy)]
pub enum Fill {
    /// The rows, with their observed cells as they were.
    Cells,
    /// The scores of the filled rows. With cell weights they are those of weighted least squares.
    Scores { whiten: bool },
}

/// Fills the cells of `data` that do not count, under `normal`, or else under the components. Infinity is an error.
pub fn fill<T: Real>(
    model: &Model,
    normal: Option<&Normal>,
    data: &Incomplete,
    what: Fill,
    out: ViewMut<T>,
) -> Result<()> {
    let (frame, cols, tiles) = (&model.frame, data.table.shape().1, data.row_tiles());
    let Some(size) = tiles.first().map(|tile| tile.rows.len()) else { return Ok(()) };
    let (filler, affine) = (Filler::new(model, normal)?, Affine::new(cols, |j| frame.column(j))?);
    let scorer = data.cell_weights.map(|_| WeightedScorer::new(model)).transpose()?;
    let rank = normal.map_or(model.eigenvalues.len(), |normal| normal.loadings.rows());
    pool::for_each(tiles.into_iter().zip(out.blocks(size)), data.nanos() * (2 + rank) as f64, |(tile, mut out)| {
        let cells = data.read_checked(&affine, &tile)?;
        let mut filled = filler.fill(&cells)?;
        let Fill::Scores { whiten } = what else { return write_cells(model, data, &tile, &filled, out) };
        // Only a column that takes no part is left unknown.
        dispatch!(_ => filled.padded_mut().iter_mut().for_each(|x| *x = if x.is_nan() { 0.0 } else { *x }));
        let mut scores = match &scorer {
            Some(scorer) => scorer.scores(data, &tile, cells.view(), filled)?,
            None => product(filled.view(), model.components.view().t())?,
        };
        let units = Vec::from_iter((0..scores.cols()).map(|r| model.score_unit(r, whiten)));
        scale_columns(&mut scores, &units);
        for i in 0..tile.rows.len() {
            out.row(i).iter_mut().zip(scores.row(i)).for_each(|(out, &score)| *out = T::from_f64(score));
        }
        Ok(())
    })
}

/// The distribution under which `model` fills scattered gaps by its components alone. Its mean is left empty.
pub fn normal_of_components(model: &Model) -> Result<Normal> {
    Filler::plain(model, None)?.of_components(0)
}

/// Writes the cells of `tile` as they are, and the `filled` ones in its gaps, in the units of the table.
fn write_cells<T: Real>(
    model: &Model,
    data: &Incomplete,
    tile: &Tile,
    filled: &Matrix,
    mut out: ViewMut<T>,
) -> Result<()> {
    let (frame, mut given) = (&model.frame, Panel::<f64>::rows(tile.rows.len(), tile.cols.len())?);
    given.pack(&Standardized::plain(data.table), tile.rows.clone(), tile.cols.clone(), None)?;
    let units = Vec::from_iter(frame.scale.iter().map(|&scale| scalbn(scale, frame.exponent)));
    for (i, row) in tile.rows.clone().enumerate() {
        for (j, (out, &x)) in out.row(i).iter_mut().zip(given.view().row(i)).enumerate() {
            let fill = (filled[(i, j)] * units[j] + frame.remainder[j]) + frame.reference[j];
            *out = T::from_f64(if x.is_nan() || data.is_masked(row, j) { fill } else { x });
        }
    }
    Ok(())
}

/// The distributions under which the rows of one model are filled. Each is made when a row first needs it.
struct Filler<'a> {
    model: &'a Model,
    normal: Option<&'a Normal>,
    /// The components that are used, the mean of the other eigenvalues, and the largest of those.
    rank: usize,
    levels: (f64, f64),
    /// For each column, the products of its entries in the compared components. It has no rows if there is one level.
    products: Matrix,
    predictors: [OnceLock<Result<Predictor>>; LEVELS],
}

impl<'a> Filler<'a> {
    fn new(model: &'a Model, normal: Option<&'a Normal>) -> Result<Self> {
        let mut filler @ Self { rank, levels: (mean, next), .. } = Self::plain(model, normal)?;
        if normal.is_none() && next > mean {
            let compared = model.components.view().rows(rank.saturating_sub(COMPARED)..rank).t();
            filler.products = packed::outer_products(Matrix::of(compared)?.view())?;
        }
        Ok(filler)
    }

    /// One that takes the gaps of every row to be scattered.
    fn plain(model: &'a Model, normal: Option<&'a Normal>) -> Result<Self> {
        let live = model.variances.iter().filter(|&&variance| variance > LEAST_VARIANCE).count();
        // A model that keeps every direction is the same as one that takes its last component for the noise.
        let supported = (model.sample.effective_size / ROWS_PER_COMPONENT).min(live as f64 - 1.0).max(1.0);
        let rank = model.eigenvalues.len().min(supported as usize);
        let dropped = model.residual_variance + model.eigenvalues[rank..].iter().sum::<f64>();
        let mean = dropped / live.saturating_sub(rank).max(1) as f64;
        let spectrum = model.spectrum.as_ref().or(model.estimate.as_ref().map(|estimate| &estimate.spectrum));
        let next =
            spectrum.unwrap_or(&model.eigenvalues).get(rank).unwrap_or(&model.eigenvalues[rank - 1]).min(dropped);
        let products = Matrix::zeros(0, 0)?;
        Ok(Self { model, normal, rank, levels: (mean, next.max(mean)), products, predictors: Default::default() })
    }

    /// The components, each less the level of the noise, plus noise. At the lowest level that gives each column its
    /// variance.
    fn of_components(&self, level: usize) -> Result<Normal> {
        let (Model { eigenvalues, components, variances, .. }, (mean, next)) = (self.model, self.levels);
        let level = if level + 1 == LEVELS { next } else { (mean * LEVEL_STEP.powi(level as i32)).min(next) };
        let inflation = if mean > 0.0 { level / mean } else { 1.0 };
        let lengths = Vec::from_iter(eigenvalues.iter().map(|value| (value - level).max(0.0).sqrt()));
        let mut loadings = Matrix::from_fn(self.rank, variances.len(), |r, j| lengths[r] * components[(r, j)])?;
        let mut common = vec![0.0; variances.len()];
        level1::add_squares(&mut common, loadings.view());
        let sound = Vec::from_iter(common.iter().zip(variances).map(|(x, all)| f64::from(*x <= MAX_COMMON * all)));
        scale_columns(&mut loadings, &sound);
        let deviation = |(j, &all): (usize, &f64)| {
            if all > LEAST_VARIANCE {
                ((all - common[j] * sound[j]) * inflation).max(NOISE_FLOOR * all).sqrt()
            } else {
                0.0
            }
        };
        Ok(Normal { mean: Vec::new(), loadings, noise: variances.iter().enumerate().map(deviation).collect() })
    }

    /// The level of noise for each row.
    ///
    /// Over scattered gaps, the products of the components sum to about the gaps' share of their sums over all columns.
    /// The squared distance from that, over what chance gives, says how many times too low the mean noise is.
    fn row_levels(&self, cells: &Panel<f64>) -> Result<Vec<usize>> {
        let (rows, cols) = cells.view().shape();
        if self.products.rows() == 0 {
            return Ok(vec![0; rows]);
        }
        let gaps = Matrix::from_fn(rows, cols, |i, j| f64::from(cells.view().at(i, j).is_nan()))?;
        let (sums, count) = (product(gaps.view(), self.products.view())?, self.rank.min(COMPARED));
        let multiplicities = packed::multiplicities(count);
        let squares: f64 = (0..cols).map(|j| level1::weighted_squares(self.products.row(j), &multiplicities)).sum();
        let level = |i: usize| {
            let share = level1::sum(gaps.row(i)) / cols as f64;
            let entries = packed::pairs(count).zip(sums.row(i)).zip(&multiplicities);
            let distance: f64 =
                entries.map(|(((r, c), sum), times)| times * (sum - share * f64::from(r == c)).powi(2)).sum();
            let ratio = distance / (share * (1.0 - share) * (squares - count as f64 / cols as f64));
            // The ratio is noisy, and too much noise costs far less than too little. So beyond chance it is squared.
            let is_chance = ratio < 1.0 + (CHANCE * (2.0 / multiplicities.len() as f64).sqrt()).min(1.0);
            (1..LEVELS).take_while(|&level| !is_chance && ratio * ratio > LEVEL_STEP.powi(level as i32 - 1)).count()
        };
        Ok((0..rows).map(level).collect())
    }

    /// The `cells` with their gaps filled. A column whose mean is unknown is NaN.
    fn fill(&self, cells: &Panel<f64>) -> Result<Matrix> {
        let (levels, mut filled) = (self.row_levels(cells)?, Matrix::of(cells.view())?);
        for (level, predictor) in self.predictors.iter().enumerate().filter(|(level, _)| levels.contains(level)) {
            let make = || self.normal.map_or_else(|| self.of_components(level)?.predictor(), Normal::predictor);
            let mean = self.normal.map_or(&[][..], |normal| &normal.mean);
            let predictor = predictor.get_or_init(make).as_ref().map_err(Clone::clone)?;
            predictor.fill(&mut filled, mean, |i| levels[i] == level)?;
        }
        Ok(filled)
    }
}
