//! Fits of a window that moves down a table.
//!
//! The rows are cut into pieces, at places that do not depend on later rows. A window is a run of whole pieces, known
//! by their merged [`Moments`], and a few rows at either end. Pieces are only ever merged, never taken back out, so a
//! row that has left a window leaves no trace. A step costs the same however long the window is.

use std::ops::Range;
use std::sync::Mutex;

use super::{Failure, Field, Fits, Prior, Problem, Problems, Scratch, Sizes, moments_of};
use crate::Result;
use crate::kernel::data::table::Table;
use crate::model::Options;
use crate::moments::{Extent, Moments, Weighting};
use crate::runtime::{partition, pool};

/// About the rows in a piece. Shorter pieces cost more merges, and longer ones more rows at the ends of a window.
const PIECE_ROWS: usize = 16;
/// Up to this many columns, rows are so cheap that pieces are twice as long.
const FEW_COLS: usize = 6;
/// A window of no more pieces than this is summed afresh.
const SHORT: usize = 3;
/// About the most bytes of moments that wait for their windows to be fitted.
const WAVE_BYTES: usize = 4 << 20;

/// Which rows a window holds.
#[derive(Debug, Clone, Copy)]
pub enum Memory {
    /// The last so many.
    Window(usize),
    /// All, with weights that halve every so many rows.
    HalfLife(f64),
}

/// The windows of a table. Window i ends with row `first + i * step`, which must exist.
#[derive(Debug, Clone, Copy)]
pub struct Rolling<'a> {
    pub table: Table<'a>,
    /// Finite and not negative.
    pub weights: Option<&'a [f64]>,
    pub memory: Memory,
    pub first: usize,
    pub step: usize,
}

/// The moments of some pieces, or the first cell among them that is not finite.
type Summary = Result<Moments>;

fn merged(earlier: Summary, later: Summary) -> Summary {
    let mut all = earlier?;
    all.merge(later?);
    Ok(all)
}

fn copied(summary: &Summary) -> Summary {
    summary.as_ref().map_err(Clone::clone)?.try_clone()
}

/// A queue of pieces whose merged moments take three merges a piece, on average.
struct Queue {
    cols: usize,
    /// From the newest to the oldest of the older pieces, each merged with those before it here.
    older: Vec<Summary>,
    newer: Vec<Summary>,
    /// All the newer pieces, merged.
    recent: Summary,
}

impl Queue {
    fn new(cols: usize) -> Self {
        Self { cols, older: Vec::new(), newer: Vec::new(), recent: Moments::empty(cols, Extent::Full) }
    }

    /// Adds a piece, after fading the others. Unless it `will_leave`, only the total is kept.
    fn push(&mut self, piece: Summary, halvings: f64, will_leave: bool) {
        if will_leave {
            self.newer.push(copied(&piece));
        }
        if let Ok(recent) = &mut self.recent {
            recent.tally.halve(halvings);
            match piece {
                Ok(piece) => recent.merge(piece),
                spoilt => self.recent = spoilt,
            }
        }
    }

    /// Drops the oldest pieces until `count` are left.
    fn keep(&mut self, count: usize) {
        while self.older.len() + self.newer.len() > count {
            if self.older.is_empty() {
                for piece in self.newer.drain(..).rev() {
                    self.older.push(if let Some(later) = self.older.last() {
                        merged(piece, copied(later))
                    } else {
                        piece
                    });
                }
                self.recent = Moments::empty(self.cols, Extent::Full);
            }
            self.older.pop();
        }
    }

    fn total(&self) -> Summary {
        self.older.last().map_or_else(|| copied(&self.recent), |older| merged(copied(older), copied(&self.recent)))
    }
}

/// How the rows are cut. Windows come in runs, which share the pieces that end where the run's first window does.
struct Plan<'a> {
    rolling: Rolling<'a>,
    /// Windows in a run, and rows in a piece.
    run: usize,
    piece: usize,
    /// The most pieces that a run shares.
    shared: usize,
    /// The weight of a row of each age, if they fade.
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
            Memory::HalfLife(life) => {
                (usize::MAX, (0..piece.min(rolling.table.shape().0)).map(|age| (-(age as f64) / life).exp2()).collect())
            }
        };
        Self { rolling, run, piece, shared, decay }
    }

    /// One past the last row of a window.
    fn end(&self, window: usize) -> usize {
        self.rolling.first + 1 + window * self.rolling.step
    }

    fn halvings(&self, rows: usize) -> f64 {
        if let Memory::HalfLife(life) = self.rolling.memory { rows as f64 / life } else { 0.0 }
    }

    /// The rows of `head` and `tail`, weighted as they are in a window that ends with `tail`.
    #[inline(always)]
    fn rows<'b>(&'b self, head: Range<usize>, tail: Range<usize>, scratch: &'b mut Scratch) -> Problem<'b> {
        let (Rolling { table, weights, .. }, Scratch { picks, weights: masses, .. }) = (self.rolling, scratch);
        let rows = head.clone().chain(tail.clone());
        masses.clear();
        match (weights, self.decay.is_empty()) {
            (None, true) => {}
            (Some(weights), true) => masses.extend(rows.clone().map(|row| weights[row])),
            _ => {
                masses.extend(rows.clone().map(|row| self.decay[tail.end - 1 - row] * weights.map_or(1.0, |w| w[row])))
            }
        }
        let weights = (weights.is_some() || !self.decay.is_empty()).then_some(&masses[..]);
        if head.is_empty() {
            return Problem { table: table.rows(tail), weights, prior: None };
        }
        picks.clear();
        picks.extend(rows);
        Problem { table: table.pick(picks), weights, prior: None }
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
                    let end = end - (count - 1 - i) * self.piece;
                    let Problem { table, weights, .. } = self.rows(0..0, end.saturating_sub(self.piece)..end, scratch);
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
            Memory::HalfLife(_) => self.plan.piece - self.plan.rolling.step,
        };
        Sizes::Equal { count: self.windows.len(), rows }
    }

    #[inline(always)]
    fn get<'a>(&'a self, index: usize, scratch: &'a mut Scratch) -> Result<Problem<'a>> {
        let (plan, end) = (self.plan, self.plan.end(self.windows.start + index));
        let start = if let Memory::Window(window) = plan.rolling.memory { end.saturating_sub(window) } else { 0 };
        if plan.shared == 0 {
            return Ok(plan.rows(0..0, start..end, scratch));
        }
        let moments = self.shared[index / plan.run].as_ref().map_err(Clone::clone)?;
        let cut = end - index % plan.run * plan.rolling.step;
        let problem = plan.rows(start..cut.saturating_sub(plan.shared.saturating_mul(plan.piece)), cut..end, scratch);
        let prior = (moments.tally.rows > 0).then(|| Prior { moments, halvings: plan.halvings(end - cut) });
        Ok(Problem { prior, ..problem })
    }
}

impl Rolling<'_> {
    pub fn count(&self) -> usize {
        (self.table.shape().0 - self.first).div_ceil(self.step)
    }

    /// As [`super::fit`], but each component has the sign that continues it from the last window that was fitted.
    pub fn fit(self, options: &Options, mark: bool, mut fits: Fits) -> Result<Option<Failure>> {
        let (plan, cols) = (Plan::new(self), self.table.shape().1);
        let wave = (WAVE_BYTES / (8 * cols * cols + 512)).max(2 * pool::threads());
        let (mut queue, mut failure, mut rest) = (Queue::new(cols), None, fits.reborrow());
        let will_leave =
            matches!(self.memory, Memory::Window(window) if window < self.table.shape().0 + 2 * plan.piece);
        let mut advance = |end: usize, count: usize, totals: bool| {
            let mut shared = Vec::new();
            for piece in if plan.shared > 0 { plan.pieces(end, count)? } else { Vec::new() } {
                queue.push(piece, plan.halvings(plan.piece), will_leave);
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
        let width = fits.width(Field::Components);
        continue_signs(fits.part(Field::Components), width, cols);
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
