//! Fits of a window that moves down a table.
//!
//! The rows are cut into pieces, at places that do not depend on later rows. A window is a run of whole pieces, known
//! by their merged [`Moments`], and a few rows at either end. Pieces are only ever merged, never taken back out, so a
//! row that has left a window leaves no trace. A step costs the same however long the window is.
//!
//! `queue` merges the pieces. This file moves a window of a fixed length over them, and `spans` one whose length varies.

mod queue;
mod spans;

use std::ops::Range;
use std::sync::Mutex;

use self::queue::{Queue, Summary};
use super::{Failure, Field, Fits, Outcome, Policy, Prior, Problem, Problems, Scratch, Sizes, moments_of};
use crate::Result;
use crate::kernel::data::table::Table;
use crate::model::Options;
use crate::moments::{Extent, Weighting};
use crate::runtime::{partition, pool};

/// About the rows in a piece. Shorter pieces cost more merges, and longer ones more rows at the ends of a window.
const PIECE_ROWS: usize = 16;
/// Up to this many columns, rows are so cheap that pieces are twice as long.
const FEW_COLS: usize = 6;
/// A window of no more pieces than this is summed afresh.
const SHORT: usize = 3;
/// A weight that was halved this often is 0 in `f64`.
const LAST_HALVING: f64 = 1075.0;

/// Which rows a window holds.
#[derive(Debug, Clone, Copy)]
pub enum Memory<'a> {
    /// The last so many.
    Window(usize),
    /// All, with weights that fade.
    HalfLife(Fading<'a>),
    /// Window i is the rows `starts[i]..ends[i]`, at least one. Neither bound ever falls.
    Spans { starts: &'a [usize], ends: &'a [usize] },
}

/// Weights that halve every `life` rows, or every so many ticks if there is a clock.
#[derive(Debug, Clone, Copy)]
pub struct Fading<'a> {
    pub life: f64,
    /// The time of each row. It never falls.
    pub clock: Option<&'a [u64]>,
}

impl Fading<'_> {
    /// How often a weight is halved from one row to a later one.
    #[inline]
    fn halvings(self, from: usize, to: usize) -> f64 {
        self.clock.map_or((to - from) as f64, |clock| (clock[to] - clock[from]) as f64) / self.life
    }
}

/// The windows of a table. Window i ends with row `first + i * step`, which must exist. For spans these are 0 and 1.
#[derive(Debug, Clone, Copy)]
pub struct Rolling<'a> {
    pub table: Table<'a>,
    /// Finite and not negative.
    pub weights: Option<&'a [f64]>,
    pub memory: Memory<'a>,
    pub first: usize,
    pub step: usize,
}

/// How the rows are cut. Windows come in runs, which share the pieces that end where the run's first window does.
struct Plan<'a> {
    rolling: Rolling<'a>,
    /// Windows in a run, and rows in a piece.
    run: usize,
    piece: usize,
    /// The most pieces that a run shares.
    shared: usize,
    /// The weight of a row of each age, if they fade by rows.
    decay: Vec<f64>,
}

impl<'a> Plan<'a> {
    fn new(rolling: Rolling<'a>) -> Self {
        let cols = rolling.table.shape().1;
        // With many columns, longer pieces keep their moments within a few times the size of their rows.
        let rows = if cols <= FEW_COLS { 2 * PIECE_ROWS } else { PIECE_ROWS.max(cols / 3) };
        let run = (rows / rolling.step).max(1);
        let piece = run * rolling.step;
        let (shared, decay) = match rolling.memory {
            Memory::Window(window) if window / SHORT <= piece => (0, Vec::new()),
            Memory::Window(window) => ((window - (piece - rolling.step)) / piece, Vec::new()),
            Memory::Spans { .. } => (0, Vec::new()),
            Memory::HalfLife(Fading { clock: Some(_), .. }) => (usize::MAX, Vec::new()),
            Memory::HalfLife(fading) => {
                let ages = 0..piece.min(rolling.table.shape().0);
                (usize::MAX, ages.map(|age| (-fading.halvings(0, age)).exp2()).collect())
            }
        };
        Self { rolling, run, piece, shared, decay }
    }

    /// One past the last row of a window.
    fn end(&self, window: usize) -> usize {
        self.rolling.rows(window).end
    }

    /// How often weights are halved while the end of a window moves over these rows.
    fn halvings(&self, rows: Range<usize>) -> f64 {
        let Memory::HalfLife(fading) = self.rolling.memory else { return 0.0 };
        fading.halvings(rows.start.saturating_sub(1), rows.end - 1)
    }

    /// The rows of `head` and `tail`, weighted as they are in a window that ends with `tail`.
    #[inline(always)]
    fn rows<'b>(&'b self, head: Range<usize>, tail: Range<usize>, scratch: &'b mut Scratch) -> Problem<'b> {
        let (Rolling { table, weights, .. }, Scratch { picks, weights: masses, .. }) = (self.rolling, scratch);
        let rows = head.clone().chain(tail.clone());
        masses.clear();
        let fades = matches!(self.rolling.memory, Memory::HalfLife(_));
        if fades {
            let faded = |row: usize| match self.decay.get(tail.end - 1 - row) {
                Some(&factor) => factor,
                None => (-self.halvings(row + 1..tail.end)).exp2(),
            };
            masses.extend(rows.clone().map(|row| faded(row) * weights.map_or(1.0, |w| w[row])));
        } else if let Some(weights) = weights {
            masses.extend(rows.clone().map(|row| weights[row]));
        }
        let weights = (weights.is_some() || fades).then_some(&masses[..]);
        if head.is_empty() {
            return Problem { table: table.rows(tail), weights, prior: None };
        }
        picks.clear();
        picks.extend(rows);
        Problem { table: table.pick(picks), weights, prior: None }
    }

    /// The rows of the piece that ends so many `pieces` before row `end`.
    fn piece_before(&self, end: usize, pieces: usize) -> Range<usize> {
        let end = end - pieces * self.piece;
        end.saturating_sub(self.piece)..end
    }

    /// The summaries of the `count` pieces before row `end`.
    fn pieces(&self, end: usize, count: usize) -> Result<Vec<Summary>> {
        let pieces: Vec<Mutex<Option<Summary>>> = (0..count).map(|_| Mutex::default()).collect();
        let nanos = count as f64 * (1e3 + Extent::Full.nanos(self.piece, self.rolling.table.shape().1));
        let tasks = partition::cut(count, count.div_ceil(super::TASKS).max(1));
        pool::for_each_with(
            tasks,
            nanos,
            || Ok(Scratch::default()),
            |scratch, task| {
                for i in task {
                    let Problem { table, weights, .. } =
                        self.rows(0..0, self.piece_before(end, count - 1 - i), scratch);
                    match moments_of(table, Weighting::new(weights, None, table.shape().0)?) {
                        Err(error @ (crate::Error::Interrupted | crate::Error::Memory(_))) => return Err(error),
                        summary => *pool::lock(&pieces[i]) = Some(summary),
                    }
                }
                Ok(())
            },
        )?;
        Ok(pieces.iter().filter_map(|piece| pool::lock(piece).take()).collect())
    }
}

/// Some whole runs of windows, and what each run shares.
struct Wave<'a> {
    plan: &'a Plan<'a>,
    windows: Range<usize>,
    shared: Vec<Summary>,
}

impl Problems for Wave<'_> {
    fn cols(&self) -> usize {
        self.plan.rolling.table.shape().1
    }

    fn sizes(&self) -> Sizes<'_> {
        let rows = match self.plan.rolling.memory {
            Memory::Window(window) => window - self.plan.shared * self.plan.piece,
            _ => self.plan.piece - self.plan.rolling.step,
        };
        Sizes::Equal { count: self.windows.len(), rows }
    }

    #[inline(always)]
    fn get<'a>(&'a self, index: usize, scratch: &'a mut Scratch) -> Result<Problem<'a>> {
        let (plan, Range { start, end }) = (self.plan, self.plan.rolling.rows(self.windows.start + index));
        if plan.shared == 0 {
            return Ok(plan.rows(0..0, start..end, scratch));
        }
        let moments = self.shared[index / plan.run].as_ref().map_err(Clone::clone)?;
        let cut = end - index % plan.run * plan.rolling.step;
        let problem = plan.rows(start..cut.saturating_sub(plan.shared.saturating_mul(plan.piece)), cut..end, scratch);
        let prior = (moments.tally.rows > 0).then(|| Prior { moments, halvings: plan.halvings(cut..end) });
        Ok(Problem { prior, ..problem })
    }
}

/// The windows with all their rows and no moments, as a fit around gaps needs them.
struct Whole<'a> {
    rolling: Rolling<'a>,
    bounds: Vec<usize>,
}

impl<'a> Whole<'a> {
    fn new(rolling: Rolling<'a>) -> Self {
        let mut whole = Self { rolling, bounds: vec![0] };
        (0..rolling.count()).for_each(|i| whole.bounds.push(whole.bounds[i] + whole.rows(i).len()));
        whole
    }

    /// The rows of a window, less those that have faded to nothing.
    fn rows(&self, window: usize) -> Range<usize> {
        let rows = self.rolling.rows(window);
        match self.rolling.memory {
            Memory::HalfLife(fading @ Fading { clock: Some(clock), .. }) => {
                let is_lost = |time: &u64| (clock[rows.end - 1] - time) as f64 / fading.life >= LAST_HALVING;
                clock[..rows.end].partition_point(is_lost)..rows.end
            }
            Memory::HalfLife(fading) => rows.end.saturating_sub((fading.life * LAST_HALVING).ceil() as usize)..rows.end,
            _ => rows,
        }
    }
}

impl Problems for Whole<'_> {
    fn cols(&self) -> usize {
        self.rolling.table.shape().1
    }

    fn sizes(&self) -> Sizes<'_> {
        Sizes::Bounds(&self.bounds)
    }

    fn get<'a>(&'a self, index: usize, scratch: &'a mut Scratch) -> Result<Problem<'a>> {
        let (Rolling { table, weights, memory, .. }, rows) = (self.rolling, self.rows(index));
        let mut weights = weights.map(|weights| &weights[rows.clone()]);
        if let Memory::HalfLife(fading) = memory {
            let faded =
                |i: usize| (-fading.halvings(rows.start + i, rows.end - 1)).exp2() * weights.map_or(1.0, |w| w[i]);
            scratch.weights.clear();
            scratch.weights.extend((0..rows.len()).map(faded));
            weights = Some(&scratch.weights);
        }
        Ok(Problem { table: table.rows(rows), weights, prior: None })
    }
}

impl Rolling<'_> {
    pub fn count(&self) -> usize {
        match self.memory {
            Memory::Spans { ends, .. } => ends.len(),
            _ => (self.table.shape().0 - self.first).div_ceil(self.step),
        }
    }

    /// The rows of a window.
    #[inline]
    pub fn rows(&self, window: usize) -> Range<usize> {
        let end = self.first + 1 + window * self.step;
        match self.memory {
            Memory::Window(length) => end.saturating_sub(length)..end,
            Memory::HalfLife(_) => 0..end,
            Memory::Spans { starts, ends } => starts[window]..ends[window],
        }
    }

    /// As [`super::gaps::fit`], but each component has the sign that continues it from the last window that was fitted.
    pub fn fit(self, options: &Options, policy: Policy, mut fits: Fits) -> Result<Outcome> {
        let mark = policy.mark || policy.gaps;
        let failure = match self.memory {
            Memory::Spans { .. } => spans::fit(self, options, mark, fits.reborrow())?,
            _ => self.fit_evenly(options, mark, fits.reborrow())?,
        };
        let outcome = match failure {
            Some(_) if policy.gaps => super::gaps::refit(&Whole::new(self), options, policy.mark, fits.reborrow())?,
            _ => Outcome { failure, with_gaps: Vec::new() },
        };
        let width = fits.width(Field::Components);
        continue_signs(fits.part(Field::Components), width, self.table.shape().1);
        Ok(outcome)
    }

    /// As [`super::fit`], for windows that are not spans.
    fn fit_evenly(self, options: &Options, mark: bool, mut rest: Fits) -> Result<Option<Failure>> {
        let (plan, cols) = (Plan::new(self), self.table.shape().1);
        let (mut queue, mut failure, wave) = (Queue::new(cols), None, super::wave_size(cols * cols));
        let will_leave =
            matches!(self.memory, Memory::Window(window) if window < self.table.shape().0 + 2 * plan.piece);
        let mut advance = |end: usize, count: usize, totals: bool| {
            let mut shared = Vec::new();
            for (i, piece) in
                if plan.shared > 0 { plan.pieces(end, count)? } else { Vec::new() }.into_iter().enumerate()
            {
                queue.push(piece, plan.halvings(plan.piece_before(end, count - 1 - i)), will_leave);
                queue.keep(plan.shared);
                shared.extend(totals.then(|| queue.total()));
            }
            Ok(shared)
        };
        let before = plan.end(0).div_ceil(plan.piece) - 1;
        for pieces in partition::cut(before, wave) {
            advance(plan.end(0) - (before + 1 - pieces.end) * plan.piece, pieces.len(), false)?;
        }
        for windows in partition::cut(self.count(), wave * plan.run) {
            let runs = windows.len().div_ceil(plan.run);
            let shared = advance(plan.end(windows.start + (runs - 1) * plan.run), runs, true)?;
            let (start, fits) = (windows.start, rest.take(windows.len()));
            let failed = super::fit(&Wave { plan: &plan, windows, shared }, options, mark, fits)?;
            failure = failure.or(failed.map(|failed| Failure { index: start + failed.index, ..failed }));
            if failure.is_some() && !mark {
                return Ok(failure);
            }
        }
        Ok(failure)
    }
}

/// Turns each component that points away from the same one of the last window before it that is not NaN.
fn continue_signs(components: &mut [f64], width: usize, cols: usize) {
    let mut last: &[f64] = &[];
    for window in components.chunks_exact_mut(width.max(1)).filter(|window| !window[0].is_nan()) {
        for (component, before) in window.chunks_exact_mut(cols).zip(last.chunks_exact(cols)) {
            if component.iter().zip(before).map(|(x, y)| x * y).sum::<f64>() < 0.0 {
                component.iter_mut().for_each(|x| *x = 0.0 - *x);
            }
        }
        last = window;
    }
}
