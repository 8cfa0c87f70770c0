//! Where the gaps of one problem lie, if they are nested. See [`nested`] for its levels.

use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::em::observed::{self, POWERS, add_powers};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::lanes::triangle;
use crate::pca::batch::Problem;
use crate::pca::missing::has_many_rows;
use crate::pca::missing::nested::{self, Distinct};
use crate::pca::missing::survey::POOLED_COUNT;
use crate::pca::missing::working::{Column, SAME_MASS};

/// A set of columns is the bits of one word.
pub const MOST_COLUMNS: usize = u64::BITS as usize;

/// What problems must share to take the same steps.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    /// For each of two or more levels, how many columns it and the earlier ones have.
    pub widths: Vec<usize>,
    pub is_shrunk: bool,
}

/// The rows that have one level.
#[derive(Debug, Clone, Copy)]
pub struct LevelRows {
    /// Their share of the weight, and their effective number.
    pub share: f64,
    pub count: f64,
    /// As many as a regression may count, which is fewer if few are distinct.
    pub evidence: f64,
}

pub struct Layout {
    pub pattern: Pattern,
    /// The columns that are observed at all, level by level.
    pub order: Vec<usize>,
    pub levels: Vec<LevelRows>,
    /// The number of observed cells in each row, or 0 if it has no weight.
    widths: Vec<u8>,
}

/// A set of columns, and the sums of some rows' weights and of their squares.
type SetSums = (u64, [f64; 2]);

/// The sets of observed columns that occur in `bits`, smallest first, each summed over the rows that have all of it,
/// and the size of each row's set. `None` unless each set lies within the next.
fn nested_sets(bits: &[u64], weights: Option<&[f64]>) -> Option<(Vec<SetSums>, Vec<u8>)> {
    let (mut sums, mut widths, mut start) = (Vec::<SetSums>::new(), Vec::with_capacity(bits.len()), 0);
    for run in bits.chunk_by(u64::eq) {
        let (set, rows) = (run[0], start..start + run.len());
        start = rows.end;
        widths.resize(start, set.count_ones() as u8);
        let place = sums.partition_point(|(other, _)| *other < set);
        if sums.get(place).is_none_or(|(other, _)| *other != set) {
            // A subset is the smaller number, so two sets are nested if that number is what they share.
            if sums.iter().any(|(other, _)| set & other != set.min(*other)) {
                return None;
            }
            sums.insert(place, (set, [0.0; 2]));
        }
        let add = |[mass, squares]: [f64; 2], weight: &f64| [mass + weight, squares + weight * weight];
        let before = sums[place].1;
        sums[place].1 = weights.map_or(before.map(|x| x + run.len() as f64), |all| all[rows].iter().fold(before, add));
    }
    sums.retain(|(set, _)| *set != 0);
    // A row that has a set has the smaller ones too.
    for level in (1..sums.len()).rev() {
        sums[level - 1].1 = [0, 1].map(|power| sums[level - 1].1[power] + sums[level].1[power]);
    }
    Some((sums, widths))
}

impl Layout {
    /// That of rows with these `cells` and `weights`. `None` leaves the choice of an estimator to a fit of its own.
    pub fn of(cells: &Panel, weights: Option<&[f64]>) -> Result<Option<Self>> {
        let (cols, mut bits) = (cells.view().shape().1, observed::bits(cells));
        if weights.is_some_and(|all| all.len() != bits.len() || !all.iter().all(|&weight| weight >= 0.0)) {
            return Ok(None);
        }
        bits.iter_mut().zip(weights.unwrap_or_default()).for_each(|(bits, &weight)| *bits *= u64::from(weight > 0.0));
        let Some((sums, widths)) = nested_sets(&bits, weights) else { return Ok(None) };
        let rows_of_level = |&(_, [mass, squares]): &SetSums| {
            let count = mass * mass / squares;
            LevelRows { share: mass / sums[0].1[0], count, evidence: count }
        };
        let (mut pattern, mut order, mut earlier) =
            (Pattern { widths: Vec::new(), is_shrunk: true }, Vec::with_capacity(cols), 0);
        for &(set, _) in &sums {
            order.extend((0..cols).filter(|j| (set ^ earlier) >> j & 1 == 1));
            pattern.widths.push(order.len());
            earlier = set;
        }
        let mut layout = Self { pattern, order, levels: sums.iter().map(rows_of_level).collect(), widths };
        if !layout.suits() {
            return Ok(None);
        }
        for level in 1..layout.levels.len() {
            let (known, mut distinct) = (layout.pattern.widths[level - 1], Distinct::default());
            let lines = cells.lines().zip(&layout.widths).filter(|(_, width)| usize::from(**width) > known);
            distinct.add(lines.map(|(line, _)| &line[..cols]), known);
            layout.levels[level].evidence = distinct.rows(layout.levels[level].count, known);
        }
        layout.pattern.is_shrunk = !layout.has_many_rows(cells, weights, sums[0].1[0])?;
        Ok(Some(layout))
    }

    fn suits(&self) -> bool {
        let levels = &self.levels;
        levels.len() > 1
            && nested::suits(levels.len(), self.order.len(), levels[0].count)
            && levels.iter().all(|level| level.count > POOLED_COUNT && level.count.is_finite())
            && levels.windows(2).all(|pair| pair[1].share < SAME_MASS * pair[0].share)
    }

    /// See [`has_many_rows`]. The cells are read only if the counts leave it open. The weights sum to `mass`.
    fn has_many_rows(&self, cells: &Panel, weights: Option<&[f64]>, mass: f64) -> Result<bool> {
        let (rows, LevelRows { share, count, .. }) = (self.levels[0].count, self.levels[self.levels.len() - 1]);
        let at_best = vec![Column { mass: share, count, support: count, ..Column::default() }; self.order.len()];
        if !has_many_rows(&at_best, rows, share * rows) {
            return Ok(false);
        }
        let (cols, unit) = (cells.view().shape().1, 1.0 / mass);
        let sum_about = |origins: Option<&Matrix>| {
            let mut sums = Matrix::zeros(POWERS, cols)?;
            add_powers(cells, origins, |i| [weights.map_or(unit, |all| all[i] * unit); 2], &mut sums);
            Ok(sums)
        };
        let first = sum_about(None)?;
        let sums = sum_about(Some(&Matrix::from_fn(1, cols, |_, j| first[(1, j)] / first[(0, j)])?))?;
        Ok(has_many_rows(&Vec::from_iter(self.order.iter().map(|&j| Column::of_sums(&sums, j))), rows, share * rows))
    }

    /// The harmonic mean of the rows that two columns share.
    pub fn shared_rows(&self) -> f64 {
        let pairs = |level: usize| triangle(self.pattern.widths[level] - 1) as f64;
        let own = |level: usize| (pairs(level) - level.checked_sub(1).map_or(0.0, pairs)) / self.levels[level].share;
        self.levels[0].count * pairs(self.levels.len() - 1) / (0..self.levels.len()).map(own).sum::<f64>()
    }

    /// The rows of `problem` that have this `level`. Any between them get a weight of 0 in `buffer`.
    pub fn rows_of<'a>(&self, level: usize, problem: Problem<'a>, buffer: &'a mut Vec<f64>) -> Problem<'a> {
        let least = self.pattern.widths[level] as u8;
        let (first, last) =
            (self.widths.iter().position(|&x| x >= least), self.widths.iter().rposition(|&x| x >= least));
        let rows = first.unwrap_or(0)..last.map_or(0, |last| last + 1);
        let (widths, mut weights) = (&self.widths[rows.clone()], problem.weights.map(|all| &all[rows.clone()]));
        if widths.iter().fold(least, |fewest, &width| fewest.min(width)) < least {
            buffer.clear();
            buffer.extend(widths.iter().map(|&width| f64::from(width >= least)));
            buffer.iter_mut().zip(weights.unwrap_or_default()).for_each(|(mask, weight)| *mask *= weight);
            weights = Some(buffer);
        }
        Problem { table: problem.table.rows(rows), weights, prior: None }
    }
}
