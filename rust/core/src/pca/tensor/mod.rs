//! Greedy rank-one terms: the principal components of a tensor, and those of a table whose cells have weights.
//!
//! A tensor comes as a table with a row for each observation, and the [`Axes`] that its columns run through.

mod cells;
mod complete;
mod factors;
mod lane;
mod survey;
mod weighted;

use self::cells::{COUNT, Cells};
pub use self::factors::{Axes, Factors};
use self::weighted::{Residuals, Weighed, squares};
use super::missing::observed::{Block, Incomplete, Observed, block_rows};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::Affine;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::skinny::threaded;
use crate::linalg::eigen::{Pairs, iterative};
use crate::linalg::orthonormalize::{orthonormalize, random_rows};
use crate::model::{Frame, Keep, Model, Options, Solution};
use crate::moments::shifted;
use crate::runtime::error::require;
use crate::runtime::{memory, partition, pool};
use crate::{Error, Progress, Result};

/// A term that explains no more than this share is the rounding that earlier terms left.
const NEGLIGIBLE: f64 = 1e-28;
/// A pattern that lies mostly in an observation's gaps hardly determines its score, which least squares would let grow without
/// bound. It shrinks where the observed cells hold less than this much of their even share of the pattern's squares.
const LEAST_COVERAGE: f64 = 0.25;
/// A term can grow in the same way in cells of very little weight. A sound term is about as large as the whole tensor at most,
/// so one this many times larger has run away.
const RUNAWAY: f64 = 10.0;

/// A score for each observation, times a pattern of unit length.
#[derive(Debug)]
pub struct Term {
    pub factors: Factors,
    pub scores: Vec<f64>,
    /// The fall in the loss that it brought, as a share of the loss before the first term.
    pub share: f64,
}

impl Term {
    fn new(factors: Factors, mut scores: Vec<f64>, mut share: f64) -> Self {
        if share <= NEGLIGIBLE {
            scores.fill(0.0);
            share = 0.0;
        }
        Self { factors, scores, share }
    }
}

/// The first `count` terms of a tensor, and the frame that they are in.
pub fn fit_tensor(
    data: &Incomplete,
    axes: Axes,
    count: usize,
    options: &Options,
    progress: Progress,
) -> Result<(Frame, Vec<Term>)> {
    let (rows, cols) = data.table.shape();
    let fits = !axes.sizes.is_empty() && axes.sizes.iter().product::<usize>() == cols && rows > 0 && cols > 0;
    require!(fits, "The sizes of the axes do not match the cells.");
    memory::ensure(16.0 * count as f64 * (rows + cols) as f64, || "Ask for fewer components.".into())?;
    let options = Options { keep: Keep::Count(1), ddof: 0.0, ..*options };
    let draw = &mut random_rows(options.seed, |_| false);
    let complete =
        || complete::fit(data.table, axes, count, &options, &mut random_rows(options.seed, |_| false), progress);
    let (frame, mut terms) = match data.unless_gaps(complete)? {
        Some(found) => found,
        None => {
            let Observed { blocks, scaling, masses, .. } = data.observe(&options)?;
            let mut residuals = Residuals::new(data, blocks, &masses)?;
            let most = RUNAWAY.powi(2) * rows as f64 * residuals.row_squares;
            let term = |r| {
                let factors = residuals.best(axes, draw, progress)?;
                let term = residuals.subtract(factors, LEAST_COVERAGE)?;
                if level1::dot(&term.scores, &term.scores) > most { Err(runaway(r)) } else { Ok(term) }
            };
            (scaling.frame, (0..count).map(term).collect::<Result<_>>()?)
        }
    };
    for term in &mut terms {
        let sign = term.factors.orient();
        term.scores.iter_mut().for_each(|score| *score = *score * sign + 0.0);
    }
    Ok((frame, terms))
}

/// The failure of the term that follows `sound` others.
fn runaway(sound: usize) -> Error {
    let fewer =
        if sound > 0 { format!("Ask for n_components={sound}") } else { "Drop the emptiest observations".into() };
    Error::Convergence(format!(
        "Term {} grows far beyond the data in the cells that have little weight, so the others do not determine \
         it. {fewer}, or fit T as a table with kl.fit(X, k, missing=\"fit\").",
        sound + 1
    ))
}

/// Writes each row's scores on the `patterns`, which are taken off it in turn, as they were in the fit.
pub fn score(data: &Incomplete, frame: &Frame, patterns: &Matrix, mut out: ViewMut) -> Result<()> {
    if data.unless_gaps(|| score_complete(data, frame, patterns, out.reborrow()))? == Some(true) {
        return Ok(());
    }
    let (rows, cols) = data.table.shape();
    let (affine, unit) = (Affine::new(cols, |j| frame.column(j))?, data.weight_unit());
    let squares: Vec<Vec<f64>> = (0..patterns.rows()).map(|r| squares(patterns.row(r))).collect();
    let parts = partition::cut(rows, block_rows(cols)).zip(out.blocks(block_rows(cols)));
    pool::for_each(parts, data.nanos() * (2 + patterns.rows()) as f64, |(rows, mut out)| {
        let mut block = Block { cells: Panel::rows(rows.len(), cols)?, rows };
        data.read(&affine, &mut block)?;
        let mut rows = Weighed::new(data, block, |_| unit)?;
        for (r, squares) in squares.iter().enumerate() {
            rows.subtract(patterns.row(r), squares, LEAST_COVERAGE);
            rows.scores.iter().enumerate().for_each(|(i, &score)| out.row(i)[r] = shifted(score, frame.exponent));
        }
        Ok(())
    })
}

/// [`score`], if every cell counts alike. Returns whether the scores are finite, which shows that the cells are.
fn score_complete(data: &Incomplete, frame: &Frame, patterns: &Matrix, mut out: ViewMut) -> Result<bool> {
    let (rows, count) = (data.table.shape().0, patterns.rows());
    if rows < COUNT {
        return Ok(false);
    }
    let (cells, overlaps) = (Cells::new(data.table, frame, 0.0)?, threaded::dots(patterns.view(), patterns.view())?);
    let mut scores = Matrix::zeros(count, rows)?;
    for some in partition::cut(count, COUNT) {
        scores.view_mut().rows(some.clone()).assign(cells.scores(patterns.view().rows(some))?.view());
    }
    for r in 0..count {
        let (mut earlier, mut own) = scores.view_mut().split(r);
        (0..r).for_each(|l| level1::add_multiple(own.row(0), -overlaps[(r, l)], earlier.row(l)));
        own.row(0).iter().enumerate().for_each(|(i, &score)| out.row(i)[r] = shifted(score, frame.exponent));
    }
    Ok(scores.row(0).iter().all(|score| score.is_finite()))
}

/// The first `count` components of a table whose cells have weights.
///
/// An eigenvalue is the variance of a component's scores, each weighted by how well its row determines it: Σ w v² over the
/// row. Otherwise a row that has next to no weight on the component would swamp the rest. A column's variance is what the
/// components give it, plus the weighted variance of its residuals.
pub fn fit_weighted(data: &Incomplete, count: usize, options: &Options, progress: Progress) -> Result<Model> {
    let Observed { blocks, mut scaling, masses, .. } = data.observe(options)?;
    let (cols, mut residuals) = (scaling.variances.len(), Residuals::new(data, blocks, &masses)?);
    let (mut values, mut vectors) = (Vec::new(), Matrix::zeros(count, cols)?);
    let draw = &mut random_rows(options.seed, |_| false);
    let axes = Axes { sizes: &[cols], reversed: false };
    for r in 0..count {
        let best = residuals.best(axes, draw, progress)?;
        vectors.view_mut().rows(r..r + 1).assign(View::new(&best.vectors[0], 1, cols, cols));
        orthonormalize(vectors.view_mut().rows(0..r + 1), r, draw)?;
        let term = residuals.subtract(Factors::new(axes, vectors.row(r)), 0.0)?;
        let weight = level1::dot(&squares(vectors.row(r)), &residuals.weights);
        values.push(factors::ratio(term.share * residuals.total, weight) / scaling.divisor);
    }
    let (losses, mut residual) = (residuals.losses()?, 0.0);
    for (j, variance) in scaling.variances.iter_mut().enumerate() {
        let left = factors::ratio(losses[(0, j)], residuals.weights[j]) / scaling.divisor;
        *variance = left + (0..count).map(|r| values[r] * vectors[(r, j)].powi(2)).sum::<f64>();
        residual += left;
    }
    let (pairs, residual) = (Pairs { values, vectors }.sorted()?, Some(residual));
    let solution = Solution { pairs, kept: count, dropped: None, residual, solver: "als", tie: iterative::TIE };
    Ok(Model { kind: crate::model::Kind::CellWeights, ..Model::finish(scaling, solution)? })
}
