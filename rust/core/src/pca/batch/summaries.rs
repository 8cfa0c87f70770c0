//! The moments of each problem's rows, and problems that are known only by their moments.

use super::{Prior, Problem, Problems, Scratch, Sizes, moments_of};
use crate::Result;
use crate::kernel::data::matrix::View;
use crate::kernel::data::table::Table;
use crate::moments::{Extent, Moments, Weighting};
use crate::runtime::cost::FIT_NANOS;
use crate::runtime::{partition, pool};

/// The moments of each problem, summed in `f64`. A row in an error is numbered by [`Table::origin`].
pub fn sum(problems: &dyn Problems) -> Result<Vec<Moments>> {
    let sizes = problems.sizes();
    let nanos = sizes.count() as f64 * FIT_NANOS + Extent::Full.nanos(sizes.total(), problems.cols());
    let of_task = |task: std::ops::Range<usize>| {
        let mut scratch = Scratch::default();
        task.map(|index| {
            pool::checkpoint()?;
            let Problem { table, weights, .. } = problems.get(index, &mut scratch)?;
            moments_of(table, Weighting::new(weights, None, table.shape().0)?)
        })
        .collect::<Result<Vec<_>>>()
    };
    let tasks = partition::cut(sizes.count(), sizes.count().div_ceil(super::TASKS.max(4 * pool::threads())));
    pool::reduce(tasks, nanos, of_task, |all, part| {
        all.extend(part);
        Ok(())
    })
}

/// Problems without rows of their own. There must be one, and all have the same columns.
#[derive(Debug, Clone, Copy)]
pub struct Summaries<'a>(pub &'a [Moments]);

impl Problems for Summaries<'_> {
    fn cols(&self) -> usize {
        self.0[0].columns.len()
    }

    fn sizes(&self) -> Sizes<'_> {
        Sizes::Equal { count: self.0.len(), rows: 0 }
    }

    fn get<'a>(&'a self, index: usize, _: &'a mut Scratch) -> Result<Problem<'a>> {
        let (moments, cols) = (&self.0[index], self.cols());
        if moments.tally.rows == 0 {
            moments.tally.divisor(0.0)?;
        }
        // The empty table tells a lane how the cells were rounded, and the empty weights that the rows had masses.
        let table = match moments.columns.iter().all(|column| column.rounding > f64::EPSILON) {
            true => Table::of(View::<f32>::new(&[], 0, cols, cols)),
            false => Table::of(View::<f64>::new(&[], 0, cols, cols)),
        };
        let weights = moments.tally.massive.then_some(&[][..]);
        Ok(Problem { table, weights, prior: Some(Prior { moments, halvings: 0.0 }) })
    }
}
