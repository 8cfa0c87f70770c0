//! Greedy rank-one terms: the principal components of a tensor.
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
use super::missing::incomplete::Incomplete;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, ViewMut};
use crate::kernel::data::standardized::Affine;
use crate::kernel::skinny::threaded;
use crate::linalg::orthonormalize::random_rows;
use crate::model::{Frame, Keep, Options, Standardization};
use crate::moments::shifted;
use crate::runtime::error::require;
use crate::runtime::{memory, partition, pool};
use crate::{Error, Progress, Result};

/// A term that explains no more than this share is the rounding that earlier terms left.
const NEGLIGIBLE: f64 = 1e-28;
/// A term can grow without bound in cells of very little weight. A sound term is about as large as the whole tensor at most,
/// so one this many times larger has run away.
const RUNAWAY: f64 = 10.0;
/// What a fit holds for each cell of an observation, whatever the terms: its moments, and the patterns of the rival starts.
const COLUMN_BYTES: f64 = 600.0;

/// A score for each observation, times a pattern of unit length.
#[derive(Debug)]
pub struct Term {
    pub factors: Factors,
    pub scores: Vec<f64>,
    /// The fall in the loss that it brought, as a share of the loss before the first term.
    pub share: f64,
    /// The variance of what the term leaves of a cell, over that of its scores. Where the observed cells hold the share c of
    /// the pattern's squares, a score is c / (c + ridge (1 - c)) of the least-squares one, which is mostly noise if c is small.
    pub ridge: f64,
}

impl Term {
    fn new(factors: Factors, mut scores: Vec<f64>, mut share: f64) -> Self {
        if share <= NEGLIGIBLE {
            scores.fill(0.0);
            share = 0.0;
        }
        Self { factors, scores, share, ridge: 0.0 }
    }
}

/// [`Term::ridge`] for a term that takes a `share` of the loss, of which `left` remained, from observations of `cols` cells.
fn noise_ratio(share: f64, left: f64, cols: usize) -> f64 {
    (left - share).max(0.0) / (share.max(NEGLIGIBLE) * (cols.max(2) - 1) as f64)
}

/// The first `count` terms of a tensor, and the frame that they are in.
///
/// If it is centred, the frame's reference is NaN at a position that no observation has.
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
    let bytes = 16.0 * count as f64 * (rows + cols) as f64 + COLUMN_BYTES * cols as f64;
    memory::ensure(bytes, || "Ask for fewer components, or pass smaller observations.".into())?;
    let options = Options { keep: Keep::Count(1), ddof: 0.0, ..*options };
    let draw = &mut random_rows(options.seed, |_| false);
    let complete =
        || complete::fit(data.table, axes, count, &options, &mut random_rows(options.seed, |_| false), progress);
    let mut left = 1.0;
    let (frame, mut terms) = match data.unless_gaps(complete)? {
        Some((frame, mut terms)) => {
            for term in &mut terms {
                (term.ridge, left) = (noise_ratio(term.share, left, cols), left - term.share);
            }
            (frame, terms)
        }
        None => {
            let survey = data.survey(None)?;
            let scaling = Standardization::new(&survey.moments, &options)?;
            let mut residuals = Residuals::new(data, &scaling.frame, &survey.masses)?;
            let most = RUNAWAY.powi(2) * rows as f64 * residuals.row_squares;
            let term = |r| {
                let factors = residuals.best(axes, draw, progress)?;
                let term = residuals.subtract(factors, left)?;
                left -= term.share;
                if level1::dot(&term.scores, &term.scores) > most { Err(runaway(r)) } else { Ok(term) }
            };
            let (terms, mut frame) = ((0..count).map(term).collect::<Result<_>>()?, scaling.frame);
            for j in (0..cols).filter(|&j| options.center && survey.is_absent[j]) {
                frame.reference[j] = f64::NAN;
            }
            (frame, terms)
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
pub fn score(data: &Incomplete, frame: &Frame, patterns: &Matrix, ridges: &[f64], mut out: ViewMut) -> Result<()> {
    if data.unless_gaps(|| score_complete(data, frame, patterns, out.reborrow()))? == Some(true) {
        return Ok(());
    }
    let cols = data.table.shape().1;
    let (affine, unit) = (Affine::new(cols, |j| frame.column(j))?, data.weight_unit());
    let squares: Vec<Vec<f64>> = (0..patterns.rows()).map(|r| squares(patterns.row(r))).collect();
    let tiles = data.row_tiles();
    let blocks = out.blocks(tiles.first().map_or(1, |tile| tile.rows.len()));
    pool::for_each(tiles.into_iter().zip(blocks), data.nanos() * (1 + patterns.rows()) as f64, |(tile, mut out)| {
        let mut rows = Weighed::new(data, &affine, &tile, |_| unit)?;
        for (r, squares) in squares.iter().enumerate() {
            rows.subtract(patterns.row(r), squares, ridges[r]);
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
