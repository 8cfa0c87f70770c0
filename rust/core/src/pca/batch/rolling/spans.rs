//! Windows whose lengths vary, as those that span a time do.
//!
//! Piece i is the rows from `i * piece` on. Neighbouring windows that cover the same pieces share their moments.

use std::ops::Range;

use super::queue::{Queue, Summary};
use super::{Plan, Rolling, SHORT};
use crate::Result;
use crate::model::Options;
use crate::pca::batch::{self, Failure, Fits, Prior, Problem, Problems, Scratch, Sizes};

/// Some consecutive windows, and the moments that they share.
struct Wave<'a> {
    plan: &'a Plan<'a>,
    first: usize,
    /// For each window, its place in `shared`, unless it is short.
    places: Vec<Option<usize>>,
    shared: Vec<Summary>,
}

/// The pieces that lie wholly within a window, if they are enough to be worth sharing.
fn covered(plan: &Plan, window: usize) -> Option<Range<usize>> {
    let rows = plan.rolling.rows(window);
    Some(rows.start.div_ceil(plan.piece)..rows.end / plan.piece).filter(|pieces| pieces.len() >= SHORT)
}

impl Problems for Wave<'_> {
    fn cols(&self) -> usize {
        self.plan.rolling.table.shape().1
    }

    fn sizes(&self) -> Sizes<'_> {
        Sizes::Equal { count: self.places.len(), rows: self.plan.piece }
    }

    #[inline(always)]
    fn get<'a>(&'a self, index: usize, scratch: &'a mut Scratch) -> Result<Problem<'a>> {
        let (plan, rows) = (self.plan, self.plan.rolling.rows(self.first + index));
        let Some(place) = self.places[index] else { return Ok(plan.rows(0..0, rows, scratch)) };
        let moments = self.shared[place].as_ref().map_err(Clone::clone)?;
        let head = rows.start..rows.start.next_multiple_of(plan.piece);
        let problem = plan.rows(head, rows.end - rows.end % plan.piece..rows.end, scratch);
        Ok(Problem { prior: (moments.tally.rows > 0).then_some(Prior { moments, halvings: 0.0 }), ..problem })
    }
}

/// As [`batch::fit`].
pub fn fit(rolling: Rolling, options: &Options, mark: bool, mut rest: Fits) -> Result<Option<Failure>> {
    let (plan, (rows, cols)) = (Plan::new(rolling), rolling.table.shape());
    let (most, mut failure, mut first) = (batch::wave_size(cols * cols), None, 0);
    // The queue ends before the piece `next`. That one and some more wait in `ready`, which is summed on all threads.
    let (mut queue, mut next, mut ready) = (Queue::new(cols), 0, Vec::new().into_iter());
    while first < rolling.count() && (mark || failure.is_none()) {
        let (mut wave, mut last) = (Wave { plan: &plan, first, places: Vec::new(), shared: Vec::new() }, None);
        for window in (first..rolling.count()).take(most * plan.piece) {
            let pieces = covered(&plan, window);
            if let Some(pieces) = pieces.clone().filter(|_| pieces != last) {
                if wave.shared.len() == most {
                    break;
                }
                while next < pieces.end {
                    if ready.len() == 0 {
                        let count = most.min(rows / plan.piece - next);
                        ready = plan.pieces((next + count) * plan.piece, count)?.into_iter();
                    }
                    queue.push(ready.next().expect("the piece lies within the table"), 0.0, true);
                    next += 1;
                    queue.keep(next.saturating_sub(pieces.start));
                }
                queue.keep(pieces.len());
                wave.shared.push(queue.total());
                last = Some(pieces);
            }
            wave.places.push(pieces.map(|_| wave.shared.len() - 1));
        }
        let failed = batch::fit(&wave, options, mark, rest.take(wave.places.len()))?;
        failure = failure.or(failed.map(|failed| Failure { index: first + failed.index, ..failed }));
        first += wave.places.len();
    }
    Ok(failure)
}
