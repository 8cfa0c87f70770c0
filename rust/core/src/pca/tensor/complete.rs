//! Rank-one alternating least squares (ALS) for a tensor without gaps or weights. It is read in place, and never changed.
//!
//! A term is a score for each observation times a *pattern*, the outer product of a factor for each other axis. The
//! *face* of some scores is the sum of the observations that they weigh, and a step fits the factors to that.
//!
//! A pass for eight patterns costs little more than one for a single pattern. So eight candidates are improved at once,
//! each on what those before it leave. They start from the leading singular vectors, and one that grows larger than an
//! earlier one takes its place. So the later candidates also serve as restarts for the earlier.

use super::cells::{COUNT, Cells};
use super::factors::{Axes, FIRST_CYCLES, Factors, ratio};
use super::lane::{Candidate, Point, SLACK};
use super::survey::{Survey, random_scores};
use super::{NEGLIGIBLE, Term};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::table::Table;
use crate::kernel::skinny::threaded;
use crate::linalg::anderson::Steps;
use crate::linalg::cholesky::cholesky;
use crate::linalg::eigen::direct;
use crate::linalg::orthonormalize::{Draw, orthonormalize};
use crate::model::{Frame, Keep, Options};
use crate::moments::Weighting;
use crate::pca::dense;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::pool;
use crate::{Progress, Result};

/// Of the [`COUNT`] terms that are improved at once, up to this many are kept.
const KEPT: usize = 5;
/// A term overtakes another if its square is this much larger, so that ties do not swap for ever.
const MARGIN: f64 = 1.0 + 1e-9;
/// The error of a product with the table, as a share of its length. A tiny term's factors cannot settle any closer.
const ROUNDING: f64 = 64.0 * f64::EPSILON;
/// A later candidate is no longer improved if it could not catch up by growing this many times the error of its factors.
const HOPE: f64 = 100.0;
/// With up to this many columns, and this many rows for each, the Cholesky factor of Zᵀ Z takes the place of the table.
/// Forming it takes as long as a few steps.
const FACTOR_COLUMNS: usize = 400;
const FACTOR_ROWS: usize = 3;
/// The rounding of Zᵀ Z is below the first share of the total, so a term that has the second share is right to nine
/// digits.
const FACTOR_ROUNDING: f64 = 1e-14;
const FACTOR_SHARE: f64 = 1e-5;

/// The first `count` terms, and the frame that they are in.
pub fn fit(
    table: Table,
    axes: Axes,
    count: usize,
    options: &Options,
    draw: &mut Draw,
    progress: Progress,
) -> Result<(Frame, Vec<Term>)> {
    let ((rows, cols), Survey { frame, total, mut images }) = (table.shape(), Survey::new(table, options, draw)?);
    let (cells, work) = (Cells::new(table, &frame, (total / rows as f64).sqrt())?, Matrix::zeros(COUNT, cols)?);
    let mut search = Search { cells, rows, total, terms: Vec::new(), work };
    if let [_] = axes.sizes {
        let components =
            dense::fit(&table, Weighting::default(), &Options { keep: Keep::Count(count), ..*options })?.components;
        search.adopt((0..count).map(|r| Factors::new(axes, components.row(r))))?;
    } else if cols <= FACTOR_COLUMNS
        && rows >= FACTOR_ROWS * cols
        && let Some(factor) = search.cholesky_factor(axes)?
    {
        let (plain, options) = (Axes { reversed: false, ..axes }, Options { center: false, ..*options });
        let terms = fit(Table::of(factor.view()), plain, count, &options, draw, progress)?.1;
        let clear = terms.iter().take_while(|term| term.share > FACTOR_SHARE);
        search.adopt(clear.map(|term| Factors::new(axes, &term.factors.entries())))?;
    }
    while search.terms.len() < count {
        let candidates = search.start(axes, images.take(), draw)?;
        search.extend(candidates, KEPT.min(count - search.terms.len()), progress)?;
    }
    let terms = search.terms;
    Ok((frame, terms))
}

/// The terms found so far, which are taken off products with the table and not off the table.
struct Search<'a> {
    cells: Cells<'a>,
    rows: usize,
    /// The sum of the squares of the cells.
    total: f64,
    terms: Vec<Term>,
    /// A row for each candidate that is moving: its face, and then its pattern.
    work: Matrix,
}

impl Search<'_> {
    /// A square table whose columns have the same products, and whose terms therefore have the same patterns.
    ///
    /// Its columns are in C order, so that a seed leads to the same terms in either.
    fn cholesky_factor(&self, axes: Axes) -> Result<Option<Matrix>> {
        let (gram, order) = (self.cells.gram()?, axes.columns());
        let mut upper =
            Matrix::from_fn(order.len(), order.len(), |i, j| gram[(order[i].max(order[j]), order[i].min(order[j]))])?;
        let is_definite = cholesky(&mut upper, FACTOR_ROUNDING * self.total)?;
        (0..upper.rows()).for_each(|i| upper.row_mut(i)[..i].fill(0.0));
        Ok(is_definite.then_some(upper))
    }

    /// Adds terms with these factors, in this order.
    fn adopt(&mut self, all: impl Iterator<Item = Factors>) -> Result<()> {
        for some in Vec::from_iter(all).chunks(COUNT) {
            some.iter().enumerate().for_each(|(r, factors)| factors.write_pattern(self.work.row_mut(r)));
            let products = self.cells.scores(self.work.view().rows(0..some.len()))?;
            for (r, factors) in some.iter().enumerate() {
                self.keep(factors.clone(), self.left(factors, products.row(r), &[]));
            }
        }
        Ok(())
    }

    fn keep(&mut self, factors: Factors, scores: Vec<f64>) {
        let share = ratio(level1::squared_norm(&scores), self.total);
        self.terms.push(Term::new(factors, scores, share));
    }

    /// The factors and the scores of the terms, and then of the `candidates`.
    fn earlier<'s>(&'s self, candidates: &'s [Candidate]) -> impl Iterator<Item = (&'s Factors, &'s [f64])> {
        let terms = self.terms.iter().map(|term| (&term.factors, &term.scores[..]));
        terms.chain(candidates.iter().map(|candidate| (&candidate.point.factors, &candidate.scores[..])))
    }

    /// What the terms and the `candidates` leave of the `products` of a pattern with the observations.
    fn left(&self, factors: &Factors, products: &[f64], candidates: &[Candidate]) -> Vec<f64> {
        let mut left = products.to_vec();
        self.earlier(candidates)
            .for_each(|(other, scores)| level1::add_multiple(&mut left, -factors.overlap(other), scores));
        left
    }

    /// Sets a row of `work` for each row of `scores`, to its face on what the terms leave.
    fn sum_faces(&mut self, scores: &Matrix) -> Result<()> {
        let mut faces = self.work.view_mut().rows(0..scores.rows());
        self.cells.faces(scores.view(), faces.reborrow())?;
        for term in &self.terms {
            let pattern = term.factors.pattern();
            for r in 0..scores.rows() {
                level1::add_multiple(faces.row(r), -level1::dot(scores.row(r), &term.scores), &pattern);
            }
        }
        Ok(())
    }

    /// Random scores times the products of the rows that the terms leave.
    fn images(&mut self, draw: &mut Draw) -> Result<Matrix> {
        self.sum_faces(&random_scores(self.rows, draw)?)?;
        let faces = self.work.view().rows(0..COUNT.min(self.rows));
        let mut scores = self.cells.scores(faces)?;
        for term in &self.terms {
            let pattern = term.factors.pattern();
            for r in 0..scores.rows() {
                level1::add_multiple(scores.row_mut(r), -level1::dot(&pattern, faces.row(r)), &term.scores);
            }
        }
        Ok(scores)
    }

    /// Candidates from the leading singular vectors of what is left, which a step of subspace iteration finds well
    /// enough.
    fn start(&mut self, axes: Axes, images: Option<Matrix>, draw: &mut Draw) -> Result<Vec<Candidate>> {
        let mut scores = images.map_or_else(|| self.images(draw), Ok)?;
        orthonormalize(scores.view_mut(), 0, draw)?;
        self.sum_faces(&scores)?;
        let (count, stride) = (scores.rows(), self.work.stride());
        let faces = self.work.view_mut().rows(0..count);
        let mut gram = threaded::dots(faces.view(), faces.view())?;
        gram.mirror();
        threaded::mix(faces, direct::solve(&gram)?.vectors.view())?;
        (count..COUNT).for_each(|r| {
            self.work.padded_mut().copy_within((r - count) * stride..(r - count + 1) * stride, r * stride)
        });
        let mut candidates: Vec<Candidate> = Vec::new();
        for r in 0..COUNT {
            let mut less: Vec<(f64, &Factors)> = Vec::new();
            for (l, Candidate { point: Point { factors, .. }, .. }) in candidates.iter().enumerate() {
                let taken: f64 = less.iter().map(|(along, other)| along * factors.overlap(other)).sum();
                less.push((level1::dot(self.work.row(r), self.work.row(l)) - taken, factors));
            }
            let mut factors = Factors::random(axes, draw);
            factors.refit(self.work.row(r), &less, None, FIRST_CYCLES);
            factors.write_pattern(self.work.row_mut(r));
            candidates.push(Candidate::new(factors));
        }
        Ok(candidates)
    }

    /// Improves the `candidates`, whose patterns are in `work`, and adds the first `kept` to the terms.
    fn extend(&mut self, mut candidates: Vec<Candidate>, kept: usize, progress: Progress) -> Result<()> {
        let (mut steps, mut moving) = (Steps::new("A term of the tensor", progress), Vec::from_iter(0..COUNT));
        loop {
            steps.take()?;
            let products = self.cells.scores(self.work.view().rows(0..moving.len()))?;
            moving.iter().enumerate().for_each(|(row, &r)| candidates[r].point.products = products.row(row).to_vec());
            self.rank(&mut candidates);
            let is_done = |candidate: &Candidate| {
                let blur = ROUNDING * (self.total / candidate.size).sqrt();
                candidate.error <= blur.max(SLACK * steps.tolerance()) || candidate.size <= NEGLIGIBLE * self.total
            };
            let Some(first) = candidates[..kept].iter().position(|candidate| !is_done(candidate)) else { break };
            let has_hope =
                |candidate: &Candidate| candidate.size * (1.0 + HOPE * candidate.error) >= candidates[kept - 1].size;
            moving = (first..COUNT).filter(|&r| r < kept || has_hope(&candidates[r])).collect();
            self.improve(&mut candidates, &moving)?;
        }
        candidates.into_iter().take(kept).for_each(|candidate| self.keep(candidate.point.factors, candidate.scores));
        Ok(())
    }

    /// Gives each candidate its scores on what those before it leave. One that beats another goes before it.
    fn rank(&self, candidates: &mut [Candidate]) {
        candidates.iter_mut().for_each(|candidate| {
            candidate.scores = self.left(&candidate.point.factors, &candidate.point.products, &[])
        });
        for r in 0..candidates.len() {
            candidates[r..].iter_mut().for_each(|candidate| candidate.size = level1::squared_norm(&candidate.scores));
            let best = (r..candidates.len())
                .fold(r, |best, l| if candidates[l].size > MARGIN * candidates[best].size { l } else { best });
            if best > r {
                candidates[r..=best].rotate_right(1);
                candidates[r..].iter_mut().for_each(Candidate::restart);
            }
            let (before, [candidate, after @ ..]) = candidates.split_at_mut(r) else {
                unreachable!("r is one of the candidates")
            };
            if let Some(Point { factors, products }) = candidate.origin.take() {
                let rounding = ROUNDING * (candidate.size * self.total).sqrt();
                if candidate.size + rounding < level1::squared_norm(&self.left(&factors, &products, before)) {
                    candidate.fall();
                }
            }
            for later in after {
                let overlap = later.point.factors.overlap(&candidate.point.factors);
                level1::add_multiple(&mut later.scores, -overlap, &candidate.scores);
            }
        }
    }

    /// One step of the candidates that are `moving`, which leaves their patterns in `work`.
    fn improve(&mut self, candidates: &mut [Candidate], moving: &[usize]) -> Result<()> {
        let mut scores = Matrix::zeros(moving.len(), self.rows)?;
        moving.iter().enumerate().for_each(|(row, &r)| scores.row_mut(row).copy_from_slice(&candidates[r].scores));
        self.cells.faces(scores.view(), self.work.view_mut().rows(0..moving.len()))?;
        let factors = Vec::from_iter(self.earlier(candidates).map(|(factors, _)| factors.clone()));
        let less = |&r: &usize| {
            let along = self.earlier(&candidates[..r]).map(|(_, scores)| level1::dot(&candidates[r].scores, scores));
            Vec::from_iter(along.zip(&factors))
        };
        let less = Vec::from_iter(moving.iter().map(less));
        let candidates = Vec::from_iter(candidates.iter_mut().enumerate().filter(|(r, _)| moving.contains(r)));
        let nanos = (2 * moving.len() * self.work.cols()) as f64 * CELL_NANOS;
        let parts = candidates.into_iter().zip(less).zip(self.work.view_mut().blocks(1));
        pool::for_each(parts, nanos, |(((_, candidate), less), mut work)| {
            candidate.improve(work.row(0), &less)?;
            candidate.point.factors.write_pattern(work.row(0));
            Ok(())
        })
    }
}
