//! The usual ways in which the rows of a batch are given.

use std::ops::Range;

use super::{Fits, Outcome, Policy, Problem, Problems, Scratch, Sizes};
use crate::kernel::data::matrix::{View, ViewMut};
use crate::kernel::data::stack::Stack;
use crate::kernel::data::standardized;
use crate::kernel::data::table::{Kind, Table};
use crate::kernel::passes::copy::copy_rows;
use crate::kernel::simd::Real;
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::model::Options;
use crate::runtime::memory;
use crate::{Error, Result};

/// A table of fewer bytes stays in the cache, where the layout of picked rows matters little.
const CACHED_BYTES: usize = 4 << 20;
/// With fewer columns, picking their cells one by one costs less than a copy.
const COPIED_COLS: usize = 4;
/// Rows are scattered if this many of their numbers, taken in a row, span over this many times as many.
const SCATTERED: (usize, usize) = (16, 8);

/// The masses of a batch's rows.
#[derive(Debug, Clone, Copy)]
pub enum Masses<'a> {
    Equal,
    /// One for each row of each problem, put end to end.
    Each(&'a [f64]),
    /// One for each row of the table that is picked from, or for each row of any table of a stack.
    Shared(&'a [f64]),
}

/// Where the problems' rows lie.
#[derive(Debug, Clone, Copy)]
pub enum Rows<'a> {
    Stack(Stack<'a>),
    /// Tables with the same columns.
    List(&'a [Table<'a>]),
    /// The numbers of each problem's rows in one table, put end to end.
    Picked(Table<'a>, &'a [usize]),
}

/// Problems whose rows are read where they lie.
#[derive(Debug, Clone, Copy)]
pub struct Source<'a> {
    pub rows: Rows<'a>,
    pub sizes: Sizes<'a>,
    pub masses: Masses<'a>,
}

impl Source<'_> {
    /// See [`super::gaps::fit`].
    pub fn fit(self, options: &Options, policy: Policy, fits: Fits) -> Result<Outcome> {
        self.by_rows(|source| super::gaps::fit(&source, options, policy, fits))
    }

    /// Calls `work` with these problems, or with a copy that lies by rows if that repays its time.
    pub fn by_rows<R>(self, work: impl FnOnce(Source) -> Result<R>) -> Result<R> {
        match self.rows {
            Rows::Picked(table, picks) if repays_copy(table, picks) => match table.kind() {
                Some(Kind::F32) => self.on_copy::<f32, R>(table, picks, work),
                _ => self.on_copy::<f64, R>(table, picks, work),
            },
            _ => work(self),
        }
    }

    fn on_copy<T: Real, R>(self, table: Table, picks: &[usize], work: impl FnOnce(Source) -> Result<R>) -> Result<R> {
        let (rows, cols) = table.shape();
        let mut cells = memory::zeros::<T>(rows * cols)?;
        copy_rows(&standardized::Standardized::plain(table), ViewMut::new(&mut cells, rows, cols, cols))?;
        work(Source { rows: Rows::Picked(Table::of(View::new(&cells, rows, cols, cols)), picks), ..self })
    }
}

/// Whether to copy a table that lies by columns into rows first. Otherwise each scattered cell costs a cache line.
fn repays_copy(table: Table, picks: &[usize]) -> bool {
    let (Some(kind @ (Kind::F32 | Kind::F64)), (rows, cols)) = (table.kind(), table.shape()) else { return false };
    let bytes = rows.saturating_mul(cols).saturating_mul(kind.size());
    let is_scattered = || {
        let runs = picks.chunks_exact(SCATTERED.0).step_by(1 + picks.len() / 1024);
        let far = |run: &[usize]| run[0].abs_diff(run[SCATTERED.0 - 1]) > SCATTERED.0 * SCATTERED.1;
        2 * runs.clone().filter(|run| far(run)).count() > runs.len()
    };
    let is_large = bytes > CACHED_BYTES && cols >= COPIED_COLS && picks.len() >= rows / 2;
    // The table itself, and all else, must still have ample room.
    is_large
        && standardized::Standardized::<f64>::plain(table).runs_down()
        && is_scattered()
        && memory::fits(8.0 * bytes as f64)
}

impl Problems for Source<'_> {
    fn cols(&self) -> usize {
        match self.rows {
            Rows::Stack(stack) => stack.shape()[2],
            Rows::List(tables) => tables[0].shape().1,
            Rows::Picked(table, _) => table.shape().1,
        }
    }

    fn sizes(&self) -> Sizes<'_> {
        self.sizes
    }

    #[inline]
    fn foresee(&self, indices: Range<usize>, ahead: &mut PrefetchQueue) {
        let rows = self.sizes.range(indices.start).start..self.sizes.range(indices.end - 1).end;
        match self.rows {
            Rows::Stack(stack) => stack.foresee(indices, ahead),
            Rows::List(_) => {}
            Rows::Picked(_, picks) => ahead.add_slice(&picks[rows.clone()]),
        }
        if let Masses::Each(weights) = self.masses {
            ahead.add_slice(&weights[rows]);
        }
    }

    #[inline(always)]
    fn get<'a>(&'a self, index: usize, scratch: &'a mut Scratch) -> Result<Problem<'a>> {
        let range = self.sizes.range(index);
        let table = match self.rows {
            Rows::Stack(stack) => stack.table(index),
            Rows::List(tables) => tables[index],
            Rows::Picked(table, picks) => table
                .try_pick(&picks[range.clone()])
                .ok_or_else(|| Error::Invalid("A row number is out of range.".into()))?,
        };
        let weights = match (self.masses, self.rows) {
            (Masses::Equal, _) => None,
            (Masses::Each(weights), _) => Some(&weights[range]),
            (Masses::Shared(weights), Rows::Picked(_, picks)) => {
                scratch.weights.clear();
                scratch.weights.extend(picks[range].iter().map(|&row| weights[row]));
                Some(&scratch.weights[..])
            }
            (Masses::Shared(weights), _) => Some(weights),
        };
        Ok(Problem { table, weights, prior: None })
    }
}
