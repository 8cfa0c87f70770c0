//! The expected covariance of a table whose gaps are nested, as those of a panel with late listings are.
//!
//! Gaps are nested if the columns fall into levels, each observed only in rows in which all earlier levels are. The
//! likelihood is then a product of regressions of each level on the earlier ones (Anderson, 1957), so nothing is
//! iterated, and the rows are needed only for one matrix of products for each level.

use std::ops::Range;

use super::factors::Expected;
use super::incomplete::Tile;
use super::regression::{Regression, Sample};
use super::working::{SAME_MASS, Working};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::partition::fold_blocks;

/// Each level takes a decomposition, so with more of them the iterations that serve any gaps are no slower.
const MOST_LEVELS: usize = 16;
/// The first level is not shrunk, so it needs this many rows for each column of the table.
const LEAST_ROWS: f64 = 4.0;

/// Copies of rows would pass for evidence of an exact fit. So with fewer distinct rows than this for each term of a
/// regression, only those count.
const DISTINCT_ROWS: usize = 2;

/// What the rows of a level give.
struct Sums {
    /// The lower triangle of their weighted products: of a 1, and then the cells in order.
    products: Matrix,
    /// Hashes of the rows that have a later level than the first.
    hashes: Vec<u64>,
}

impl Sums {
    fn add(&mut self, other: &Self) {
        self.products.add(&other.products);
        self.hashes.extend(&other.hashes);
    }

    /// Keeps at `most` so many hashes, which are distinct.
    fn thin(&mut self, most: usize) {
        self.hashes.sort_unstable();
        self.hashes.dedup();
        self.hashes.truncate(most);
    }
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
        (levels.places.len() <= MOST_LEVELS && levels.rows() > LEAST_ROWS * end as f64).then_some(levels)
    }

    /// The effective number of rows of the first level.
    pub fn rows(&self) -> f64 {
        self.table.columns[self.order[0]].count
    }

    /// The expected moments of all columns, and the largest ridge that a regression took.
    ///
    /// Unless the regressions are `shrunk`, this is the maximum-likelihood estimate.
    pub fn estimate(&self, shrunk: bool) -> Result<(Expected, f64)> {
        let (size, cols, mut ridge) = (self.order.len(), self.table.shape().1, 0.0_f64);
        let (mut mean, mut covariance) = (vec![0.0; size], Matrix::zeros(size, size)?);
        for (level, Sums { products: sums, hashes }) in self.places.iter().zip(self.sums()?) {
            let share = sums[(0, 0)];
            let own = Vec::from_iter((1..=level.end).map(|i| sums[(i, 0)] / share));
            let entry = |i: usize, j: usize| sums[(1 + i.max(j), 1 + i.min(j))] / share - own[i] * own[j];
            let products = Matrix::from_fn(level.end, level.end, entry)?;
            if level.start == 0 {
                mean[..level.end].copy_from_slice(&own);
                covariance.view_mut().rows(0..level.end).cols(0..level.end).assign(products.view());
                continue;
            }
            let (count, distinct) = (self.table.columns[self.order[level.start]].count, hashes.len());
            let sample = Sample {
                products: products.view(),
                rows: if distinct < DISTINCT_ROWS * (level.start + 1) {
                    count.min(distinct.max(1) as f64)
                } else {
                    count
                },
                share,
                known: covariance.view().rows(0..level.start).cols(0..level.start),
                known_rows: self.rows(),
                shift: Vec::from_iter((0..level.start).map(|j| mean[j] - own[j])),
            };
            let regression = if shrunk {
                Regression::shrunk(&sample, self.table.survey.pooled_cells)?
            } else {
                Regression::plain(&sample)?
            };
            for (r, i) in level.clone().enumerate() {
                mean[i] = own[i] + level1::dot(regression.slopes.row(r), &sample.shift);
            }
            let lines = expected_lines(&sample, &regression)?;
            covariance.view_mut().rows(level.clone()).cols(0..level.end).assign(lines.view());
            covariance.mirror();
            ridge = ridge.max(regression.ridge);
        }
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
                if level > 0 && sums.hashes.len() < DISTINCT_ROWS * size {
                    let observed = &self.order[..self.places[level].end];
                    sums.hashes.extend(rows.iter().map(|&i| hash(cells.row(i), observed)));
                    sums.thin(DISTINCT_ROWS * size);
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
        let empty = |_| Ok(Sums { products: Matrix::zeros(size, size)?, hashes: Vec::new() });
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
            later[0].thin(DISTINCT_ROWS * size);
            earlier[level - 1].add(&later[0]);
        }
        Ok(sums)
    }
}

fn hash(cells: &[f64], columns: &[usize]) -> u64 {
    columns
        .iter()
        .fold(0, |hash: u64, &j| (hash.rotate_left(23) ^ cells[j].to_bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// The expected covariances of a level's columns with the earlier ones and with each other, a row for each.
///
/// A cell is its prediction plus a residual, which is known in the level's rows and uncertain in the others.
fn expected_lines(sample: &Sample, regression: &Regression) -> Result<Matrix> {
    let Regression { slopes, leftover, residuals, unknown, .. } = regression;
    let (count, known) = slopes.view().shape();
    let mut across = product(slopes.view(), sample.known)?;
    (0..count).for_each(|r| level1::add_multiple(across.row_mut(r), sample.share, leftover.row(r)));
    let (first, second) = (product(across.view(), slopes.view().t())?, product(slopes.view(), leftover.view().t())?);
    Matrix::from_fn(count, known + count, |r, j| match j.checked_sub(known) {
        None => across[(r, j)],
        Some(c) => first[(r, c)] + sample.share * (second[(r, c)] + residuals[(r, c)]) + unknown[(r, c)],
    })
}
