//! The usual ways in which the rows of a batch are given.

use std::ops::Range;

use super::{Problem, Problems, Scratch, Sizes};
use crate::kernel::ahead::Ahead;
use crate::kernel::stack::Stack;
use crate::kernel::table::Table;
use crate::{Error, Result};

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
    fn foresee(&self, indices: Range<usize>, ahead: &mut Ahead) {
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
