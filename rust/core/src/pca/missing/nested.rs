//! The expected covariance of a table whose gaps are nested, as those of a panel with late listings are.
//!
//! Gaps are nested if the columns fall into levels, each observed only in rows in which all earlier levels are. The
//! likelihood is then a product of regressions of each level on the earlier ones (Anderson, 1957), so nothing is
//! iterated, and the rows are needed only for one matrix of products for each level.
//!
//! [`Levels`] sums those of one table, and [`expect`] takes them from there, or from the lanes of a batch.

use std::ops::Range;

use super::factors::Expected;
use super::incomplete::Tile;
use super::regression::{Regression, Sample};
use super::working::{ROUNDED_UP, SAME_MASS, Working};
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::lanes::{Lanes, list};
use crate::linalg::dense::Dense;
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::partition::fold_blocks;

/// Each level takes a decomposition, so with more of them the iterations that serve any gaps are no slower.
const MOST_LEVELS: usize = 16;
/// The first level is not shrunk, so it needs this many rows for each column of the table.
const LEAST_ROWS: f64 = 4.0;

/// Copies of rows would pass for evidence of an exact fit. So with fewer distinct rows than this for each term of a
/// regression, only those count.
const DISTINCT_ROWS: usize = 2;
/// 2⁶⁴ over the golden ratio. Multiplying by it mixes the bits of a word.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Whether this estimator suits so many `levels` of `live` columns, the first of which has so many effective `rows`.
pub fn suits(levels: usize, live: usize, rows: f64) -> bool {
    levels <= MOST_LEVELS && rows > ROUNDED_UP * LEAST_ROWS * live as f64
}

/// Hashes of the rows of a level, as far as it matters how many are distinct.
#[derive(Default)]
pub struct Distinct(Vec<u64>);

impl Distinct {
    /// Adds `rows` until there are enough for a regression on `known` columns. All gaps are equal, as are 0 and -0.
    pub fn add<'a>(&mut self, mut rows: impl Iterator<Item = &'a [f64]>, known: usize) {
        let bits = |x: f64| if x.is_nan() { u64::MAX } else { (x + 0.0).to_bits() };
        let mix = |hash: u64, &x: &f64| (hash.rotate_left(23) ^ bits(x)).wrapping_mul(GOLDEN);
        let enough = DISTINCT_ROWS * (known + 1);
        while self.0.len() < enough {
            let before = self.0.len();
            self.0.extend(rows.by_ref().take(enough).map(|row| row.iter().fold(0, mix)));
            if self.0.len() == before {
                break;
            }
            self.thin(enough);
        }
    }

    fn thin(&mut self, most: usize) {
        self.0.sort_unstable();
        self.0.dedup();
        self.0.truncate(most);
    }

    /// The rows that a regression on `known` columns may count, of an effective `count`.
    pub fn rows(&self, count: f64, known: usize) -> f64 {
        if self.0.len() < DISTINCT_ROWS * (known + 1) { count.min(self.0.len().max(1) as f64) } else { count }
    }
}

/// What the rows of a level give.
struct Sums {
    /// The lower triangle of their weighted products: of a 1, and then the cells in order.
    products: Matrix,
    /// Of the rows that have a later level than the first.
    distinct: Distinct,
}

impl Sums {
    fn add(&mut self, other: &Self) {
        self.products.add(&other.products);
        self.distinct.0.extend(&other.distinct.0);
        self.distinct.thin(DISTINCT_ROWS * self.products.rows());
    }
}

/// The moments of a level's columns and all earlier ones, in the rows that have that level.
pub struct Level<M: Dense> {
    pub mean: Vec<M::Entry>,
    pub covariance: M,
    /// Those rows' share of the weight, and how many they count as.
    pub share: M::Entry,
    pub rows: M::Entry,
}

pub struct Levels<'a> {
    table: &'a Working<'a>,
    /// The live columns, from the most observed to the least, and each level's places among them.
    order: Vec<usize>,
    places: Vec<Range<usize>>,
}

impl<'a> Levels<'a> {
    /// The levels of a table, if it has some and suits this estimator.
    pub fn of(table: &'a Working<'a>) -> Option<Self> {
        let (mut order, mass) =
            (table.overlap.is_nested.then(|| table.live.clone())?, |j: &usize| table.columns[*j].mass);
        order.sort_by(|a, b| mass(b).total_cmp(&mass(a)));
        let (mut places, mut end) = (Vec::new(), 0);
        for level in order.chunk_by(|a, b| mass(b) >= SAME_MASS * mass(a)) {
            places.push(end..end + level.len());
            end += level.len();
        }
        let levels = Self { table, order, places };
        suits(levels.places.len(), end, levels.rows()).then_some(levels)
    }

    /// The effective number of rows of the first level.
    pub fn rows(&self) -> f64 {
        self.table.columns[self.order[0]].count
    }

    /// The expected moments of all columns, and the largest ridge that a regression took.
    ///
    /// Unless the regressions are `shrunk`, this is the maximum-likelihood estimate.
    pub fn estimate(&self, shrunk: bool) -> Result<(Expected, f64)> {
        let level = |(places, Sums { products: sums, distinct }): (&Range<usize>, Sums)| {
            let (share, count) = (sums[(0, 0)], self.table.columns[self.order[places.start]].count);
            let mean = Vec::from_iter((1..=places.end).map(|i| sums[(i, 0)] / share));
            let entry = |i: usize, j: usize| sums[(1 + i.max(j), 1 + i.min(j))] / share - mean[i] * mean[j];
            let rows = if places.start == 0 { count } else { distinct.rows(count, places.start) };
            Ok(Level { covariance: Matrix::from_fn(places.end, places.end, entry)?, mean, share, rows })
        };
        let levels = self.places.iter().zip(self.sums()?).map(level).collect::<Result<_>>()?;
        let (Level { mean, covariance, .. }, ridge) = expect(levels, shrunk.then_some(self.table.survey.pooled_cells))?;
        let cols = self.table.shape().1;
        let (mut all, mut matrix) = (vec![0.0; cols], Matrix::zeros(cols, cols)?);
        for (i, &column) in self.order.iter().enumerate() {
            all[column] = mean[i];
            self.order.iter().zip(covariance.row(i)).for_each(|(&j, &entry)| matrix[(column, j)] = entry);
        }
        Ok((Expected { mean: all, variances: matrix.diagonal(), matrix }, ridge))
    }

    fn sums(&self) -> Result<Vec<Sums>> {
        let (table, size) = (self.table, 1 + self.order.len());
        let visit = |sums: &mut Vec<Sums>, tile: &mut Tile| {
            let (panel, masses) = (table.read(tile)?, &table.masses[tile.rows.clone()]);
            let (cells, mut by_last) = (panel.view(), vec![Vec::new(); self.places.len()]);
            for i in (0..masses.len()).filter(|&i| masses[i] > 0.0) {
                if let Some(last) = self.places.iter().rposition(|level| !cells.at(i, self.order[level.start]).is_nan())
                {
                    by_last[last].push(i);
                }
            }
            for (level, (rows, sums)) in by_last.iter().zip(sums).enumerate().filter(|(_, (rows, _))| !rows.is_empty())
            {
                if level > 0 {
                    sums.distinct.add(rows.iter().map(|&i| cells.row(i)), size - 1);
                }
                let block = Matrix::from_rows(rows.len(), size, |i, line| {
                    let (cells, root) = (cells.row(rows[i]), masses[rows[i]].sqrt());
                    line[0] = root;
                    for (entry, &j) in line[1..].iter_mut().zip(&self.order) {
                        *entry = if cells[j].is_nan() { 0.0 } else { root * cells[j] };
                    }
                })?;
                multiply(Target::lower(sums.products.view_padded()), Update::Add, block.view().t(), block.view())?;
            }
            Ok(())
        };
        let empty = |_| Ok(Sums { products: Matrix::zeros(size, size)?, distinct: Distinct::default() });
        let start = || self.places.iter().map(empty).collect();
        let merge = |all: &mut Vec<Sums>, part: Vec<Sums>| {
            all.iter_mut().zip(&part).for_each(|(all, part)| all.add(part));
            Ok(())
        };
        let nanos = 2.0 * table.data.nanos() + (table.shape().0 * size * size) as f64 * FMA_NANOS;
        let mut sums =
            fold_blocks(&mut table.data.row_tiles(), nanos, self.places.len() * size * size, start, visit, merge)?;
        // So far a row has counted only for the last level that it has.
        for level in (1..sums.len()).rev() {
            let (earlier, later) = sums.split_at_mut(level);
            earlier[level - 1].add(&later[0]);
        }
        Ok(sums)
    }
}

/// The first of the `levels`, widened by the moments that it can expect of all later ones, and the largest ridge.
///
/// With `prior_cells`, which [`Regression::shrunk`] describes, the regressions are shrunk.
#[inline(always)]
pub fn expect<M: Dense>(levels: Vec<Level<M>>, prior_cells: Option<M::Entry>) -> Result<(Level<M>, M::Entry)> {
    let mut levels = levels.into_iter();
    let mut all = levels.next().expect("a table has a level");
    let mut ridge = all.rows.splat(0.0);
    for Level { mean, covariance, share, rows } in levels {
        let (known, count) = (all.mean.len(), mean.len() - all.mean.len());
        let sample = Sample {
            early: M::tabulate(known, known, |i, j| covariance[(i, j)])?,
            across: M::tabulate(count, known, |r, j| covariance[(known + r, j)])?,
            late: M::tabulate(count, count, |r, c| covariance[(known + r, known + c)])?,
            rows,
            share,
            known: &all.covariance,
            known_rows: all.rows,
            shift: list(known, |j| all.mean[j] - mean[j]),
        };
        let regression = match prior_cells {
            Some(cells) => Regression::shrunk(&sample, cells)?,
            None => Regression::plain(&sample)?,
        };
        for r in 0..count {
            all.mean.push(mean[known + r] + regression.slopes.row_dot(r, &sample.shift));
        }
        all.covariance = widened(&sample, &regression)?;
        ridge = ridge.max(regression.ridge);
    }
    Ok((all, ridge))
}

/// The expected covariance of the earlier columns and the late ones together.
///
/// A late cell is its prediction plus a residual, which is known in the sample's rows and uncertain in the others.
#[inline(always)]
fn widened<M: Dense>(sample: &Sample<M>, regression: &Regression<M>) -> Result<M> {
    let Regression { slopes, leftover, residuals, unknown, .. } = regression;
    let ((count, known), mut across) = (slopes.shape(), slopes.times_transpose(sample.known)?);
    for r in 0..count {
        leftover.add_row_to(r, sample.share, across.row_mut(r));
    }
    let (first, second) = (across.times_transpose(slopes)?, slopes.times_transpose(leftover)?);
    M::tabulate(known + count, known + count, |i, j| match (i.max(j).checked_sub(known), i.min(j).checked_sub(known)) {
        (None, _) => sample.known[(i, j)],
        (Some(r), None) => across[(r, i.min(j))],
        (Some(r), Some(c)) => first[(r, c)] + sample.share * (second[(r, c)] + residuals[(r, c)]) + unknown[(r, c)],
    })
}
