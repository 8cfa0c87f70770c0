//! Rank-one terms of a table whose cells all count alike. It is read in place, and never changed.
//!
//! A pass for eight patterns costs little more than one for a single pattern. So eight terms are improved at once, each
//! on what those before it leave. They start from the leading singular vectors, and a term that grows larger than one
//! before it takes that one's place: the later ones are the further starts of the earlier.

use super::cells::Cells;
use super::factors::{CYCLES, FIRST_CYCLES, Factors, ratio};
use super::survey::{Survey, random_scores};
use super::{NEGLIGIBLE, Term};
use crate::accelerate::{Steps, difference};
use crate::eigen::direct;
use crate::eigen::orthogonal::{Draw, orthonormalize};
use crate::kernel::blocks::CELL_NANOS;
use crate::kernel::matrix::Matrix;
use crate::kernel::product::multiply;
use crate::kernel::streams;
use crate::kernel::table::Table;
use crate::kernel::tile::{Target, Update};
use crate::kernel::{long, pool, vector};
use crate::{Progress, Result};

/// Terms that are improved at once, and how many of them are kept.
const LANES: usize = streams::COUNT;
const KEPT: usize = 5;
/// A term overtakes another if its square is this much larger, so that ties do not swap for ever.
const MARGIN: f64 = 1.0 + 1e-9;
/// The loss is flat at its minimum: factors within this many tolerances of it leave the magnitude right to rounding.
const SLACK: f64 = 100.0;
/// No step is trusted to shrink the error below this share.
const FASTEST_RATE: f64 = 0.01;

/// A term that is being improved.
struct Lane {
    factors: Factors,
    scores: Vec<f64>,
    /// How far the last step moved the factors, and how far they seem to be from their limit.
    step: f64,
    error: f64,
}

impl Lane {
    fn new(factors: Factors) -> Self {
        Self { factors, scores: Vec::new(), step: 0.0, error: f64::INFINITY }
    }

    fn refit(&mut self, face: &[f64]) {
        let before = self.factors.0.concat();
        self.factors.refit(face, None, CYCLES);
        let step = vector::largest(&difference(&self.factors.0.concat(), &before));
        let rate = if step < self.step { (step / self.step).max(FASTEST_RATE) } else { 1.0 };
        (self.step, self.error) = (step, step * (rate / (1.0 - rate)).min(SLACK));
    }
}

/// The terms found so far, which are taken off products with the table and not off the table.
pub struct Search<'a> {
    cells: Cells<'a>,
    rows: usize,
    /// The sum of the squares of the cells.
    total: f64,
    /// See [`Survey::images`].
    images: Option<Matrix>,
    pub terms: Vec<Term>,
    /// A row for each term, and then for each lane.
    patterns: Matrix,
    faces: Matrix,
}

impl<'a> Search<'a> {
    pub fn new(table: Table<'a>, survey: &'a mut Survey, count: usize) -> Result<Self> {
        let ((rows, cols), Survey { frame, total, images }) = (table.shape(), survey);
        let (patterns, faces) = (Matrix::zeros(count + LANES, cols)?, Matrix::zeros(LANES, cols)?);
        let cells = Cells::new(table, frame)?;
        Ok(Self { cells, rows, total: *total, images: images.take(), terms: Vec::new(), patterns, faces })
    }

    /// Adds terms with these factors, in this order.
    pub fn adopt(&mut self, all: &[Factors]) -> Result<()> {
        for factors in all.chunks(LANES) {
            let mut lanes: Vec<Lane> = factors.iter().cloned().map(Lane::new).collect();
            self.score(&mut lanes, f64::INFINITY)?;
            self.keep(lanes);
        }
        Ok(())
    }

    /// Adds up to `wanted` terms, and at least one.
    pub fn extend(&mut self, sizes: &[usize], wanted: usize, draw: &mut Draw, progress: Progress) -> Result<()> {
        let (mut lanes, kept) = (self.start(sizes, draw)?, wanted.min(KEPT));
        let mut steps = Steps::new("A term of the tensor", progress);
        loop {
            steps.take()?;
            self.score(&mut lanes, MARGIN)?;
            let is_done = |lane: &Lane| {
                lane.error <= SLACK * steps.tolerance() || vector::squared_norm(&lane.scores) <= NEGLIGIBLE * self.total
            };
            if lanes[..kept].iter().all(is_done) {
                lanes.truncate(kept);
                self.keep(lanes);
                return Ok(());
            }
            let scores = Matrix::from_fn(LANES, lanes[0].scores.len(), |r, i| lanes[r].scores[i])?;
            self.sum_faces(&scores, true)?;
            let faces = &self.faces;
            let nanos = (LANES * CYCLES * faces.cols()) as f64 * CELL_NANOS;
            pool::for_each(lanes.iter_mut().enumerate(), nanos, |(r, lane)| {
                lane.refit(faces.row(r));
                Ok(())
            })?;
        }
    }

    fn keep(&mut self, lanes: Vec<Lane>) {
        for Lane { factors, scores, .. } in lanes {
            let share = ratio(vector::squared_norm(&scores), self.total);
            self.terms.push(Term::new(factors, scores, share));
        }
    }

    /// Lanes from the leading singular vectors of what is left, which a step of subspace iteration finds well enough.
    fn start(&mut self, sizes: &[usize], draw: &mut Draw) -> Result<Vec<Lane>> {
        let (count, done) = (LANES.min(self.rows), self.terms.len());
        let mut scores = match self.images.take() {
            Some(images) => images,
            None => self.images(draw)?,
        };
        orthonormalize(scores.view_mut().rows(0..count), 0, draw)?;
        self.sum_faces(&scores, false)?;
        let faces = self.faces.view_mut().rows(0..count);
        let mut gram = long::dots(faces.view(), faces.view())?;
        gram.mirror();
        long::mix(faces, direct::solve(&gram)?.vectors.view())?;
        let lane = |r: usize| {
            let face = self.faces.row_mut(r % count);
            for l in done..done + r {
                vector::add_multiple(face, -vector::dot(face, self.patterns.row(l)), self.patterns.row(l));
            }
            let mut factors = Factors::random(sizes, draw);
            factors.refit(face, None, FIRST_CYCLES);
            factors.write_pattern(self.patterns.row_mut(done + r));
            Lane::new(factors)
        };
        Ok((0..LANES).map(lane).collect())
    }

    /// Random scores times the products of the rows that the terms leave.
    fn images(&mut self, draw: &mut Draw) -> Result<Matrix> {
        self.sum_faces(&random_scores(self.rows, draw)?, false)?;
        let mut scores = self.cells.scores(self.faces.view())?;
        for (l, term) in self.terms.iter().enumerate() {
            for r in 0..LANES {
                let along = vector::dot(self.patterns.row(l), self.faces.row(r));
                vector::add_multiple(scores.row_mut(r), -along, &term.scores);
            }
        }
        Ok(scores)
    }

    /// Gives each lane its scores on what those before it leave. One that beats another by `margin` goes before it.
    fn score(&mut self, lanes: &mut [Lane], margin: f64) -> Result<()> {
        let done = self.terms.len();
        lanes.iter().zip(done..).for_each(|(lane, r)| lane.factors.write_pattern(self.patterns.row_mut(r)));
        let scores = self.cells.scores(self.patterns.view().rows(done..done + LANES))?;
        let deflate = |lane: &mut Lane, factors: &Factors, scores: &[f64]| {
            vector::add_multiple(&mut lane.scores, -lane.factors.overlap(factors), scores);
        };
        for (r, lane) in lanes.iter_mut().enumerate() {
            lane.scores = scores.row(r).to_vec();
            self.terms.iter().for_each(|term| deflate(lane, &term.factors, &term.scores));
        }
        for r in 0..lanes.len() {
            let size = |l: usize| vector::squared_norm(&lanes[l].scores);
            let best = (r..lanes.len()).fold(r, |best, l| if size(l) > margin * size(best) { l } else { best });
            if best > r {
                lanes[r..=best].rotate_right(1);
                for l in r..lanes.len() {
                    lanes[l].error = f64::INFINITY;
                    lanes[l].factors.write_pattern(self.patterns.row_mut(done + l));
                }
            }
            let (before, after) = lanes.split_at_mut(r + 1);
            after.iter_mut().for_each(|lane| deflate(lane, &before[r].factors, &before[r].scores));
        }
        Ok(())
    }

    /// Sets a face for each row of `scores`, of what the terms leave, and `in_turn` what the lanes before it leave.
    fn sum_faces(&mut self, scores: &Matrix, in_turn: bool) -> Result<()> {
        let done = self.terms.len();
        self.cells.faces(scores, &mut self.faces)?;
        let earlier = done + if in_turn { LANES } else { 0 };
        let along = Matrix::from_fn(LANES, earlier, |r, l| match self.terms.get(l) {
            Some(term) => vector::dot(scores.row(r), &term.scores),
            None if l - done < r => vector::dot(scores.row(r), scores.row(l - done)),
            None => 0.0,
        })?;
        let faces = Target::of(self.faces.view_padded());
        if earlier == 0 {
            Ok(())
        } else {
            multiply(faces, Update::Subtract, along.view(), self.patterns.view().rows(0..earlier))
        }
    }
}
