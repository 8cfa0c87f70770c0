//! Block Lanczos with full reorthogonalisation and thick restarts (Wu and Simon, 2000).
//!
//! The basis Q and the next block N satisfy Q C = H Q + Bᵀ N up to rounding, where B couples N to the last block alone.
//! So an eigenvector y of the small matrix H gives a pair of C whose residual is ‖B y‖.

use super::forecast::Forecast;
use super::quadrature::{self, Quadrature, Ritz};
use super::{Outcome, Search};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::product;
use crate::kernel::skinny::threaded;
use crate::linalg::eigen::{Pairs, choice, direct};
use crate::linalg::not_converged;
use crate::linalg::orthonormalize::orthonormalize;
use crate::runtime::{cost, memory, pool};

const MAX_STEPS: usize = 20_000;
/// A run that takes this many times the steps of a flat spectrum has a cluster that its basis is too small for.
const PATIENCE: f64 = 2.0;

/// The pairs that `search` asks for, unless its fallback would be faster.
pub(super) fn solve(search: &mut Search) -> Result<Outcome> {
    let fastest =
        || choice::fastest_block(|width| search.operator.nanos(width), search.operator.size(), search.count).0;
    let mut width = search.operator.block_width(search.count).unwrap_or_else(fastest);
    loop {
        if let Some(outcome) = Lanczos::new(search, width)?.run(search, width)? {
            return Ok(outcome);
        }
        width = (4 * width).min(search.count);
    }
}

/// A block finds at most its width in copies of an eigenvalue, so if it has found that many there may be more.
///
/// Those would grow from rounding, one after another, and each would disturb the ones that had converged.
fn may_miss_copies(search: &Search, values: &[f64], width: usize) -> bool {
    let are_copies = |run: &[f64]| search.resolves(values, run[0]) && search.are_close(values, run[0], run[width - 1]);
    values[..search.count.saturating_sub(1)].windows(width).any(are_copies)
}

/// A basis that nearly fills the space may as well fill it, and then needs no restart.
fn capacity(wanted: usize, width: usize, room: usize) -> usize {
    if wanted + width >= room { room } else { wanted }
}

struct Lanczos {
    /// The rows to stay clear of, then Q, then N.
    rows: Matrix,
    /// Where Q starts, and the numbers of rows in Q and N.
    first: usize,
    size: usize,
    next: usize,
    /// The lower triangle of H, with B in the rows below it.
    projected: Matrix,
    /// B is 0 before this column.
    coupled: usize,
    capacity: usize,
}

impl Lanczos {
    fn new(search: &mut Search, width: usize) -> Result<Self> {
        let (first, cols) = search.found.shape();
        let capacity = capacity(choice::basis_size(search.count, width), width, search.room);
        let width = width.min(search.room);
        let mut rows = Matrix::zeros(first + capacity + width, cols)?;
        rows.view_mut().rows(0..first).assign(search.found);
        orthonormalize(rows.view_mut().rows(0..first + width), first, search.draw)?;
        let projected = Matrix::zeros(capacity + width, capacity + width)?;
        Ok(Self { rows, first, size: 0, next: width, projected, coupled: 0, capacity })
    }

    /// `None` if a block of this `width` is too narrow.
    fn run(mut self, search: &mut Search, width: usize) -> Result<Option<Outcome>> {
        let flat_steps = cost::flat_steps(search.room, search.count, width);
        let (mut forecast, mut patience) =
            (Forecast::new(search.iteration.fallback, flat_steps), PATIENCE * flat_steps);
        let (start, mut quadrature) = (self.next, None);
        for step in 0..MAX_STEPS {
            pool::checkpoint()?;
            forecast.step(cost::step_nanos(search.operator.nanos(self.next), self.next, self.size, self.rows.cols()));
            self.extend(search)?;
            let full = self.next == 0 || self.size + self.next > self.capacity;
            let check_nanos = choice::direct_nanos(self.size, self.size);
            let is_due = match search.count {
                0 => step >= quadrature::BLOCKS,
                count => self.size >= count + self.next && forecast.is_due(check_nanos),
            };
            if !full && !is_due {
                continue;
            }
            let (mut ritz, couplings) = self.ritz_pairs()?;
            if may_miss_copies(search, &ritz.values, width) {
                return Ok(None);
            }
            let residuals = (0..self.size).map(|i| level1::squared_norm(couplings.row(i)).sqrt()).collect();
            let seen = Ritz { values: ritz.values.clone(), residuals };
            let excess = |i: usize| seen.residuals[i] / search.allowed(&seen.values, i, seen.values[0]);
            let worst = (0..search.count).map(excess).fold(0.0, f64::max);
            if worst <= 1.0 && !full && seen.are_too_few(search.count, width) {
                continue;
            }
            if full || worst <= 1.0 {
                // A restart loses the start, so only the first basis gives a quadrature.
                let starts = (0..self.size).map(|i| &ritz.vectors.row(i)[..start]);
                quadrature.get_or_insert_with(|| Quadrature::new(&seen, starts, start, search.room));
            }
            if worst <= 1.0 {
                search.quadrature = quadrature.map(|first| first.conclude(&seen, search.count, search.room));
                ritz.truncate(search.count);
                return Ok(Some(Ok(Pairs { vectors: self.combine(&ritz)?, values: ritz.values })));
            }
            if let Err(stopped) = forecast.check(check_nanos, worst) {
                return Ok(Some(Err(stopped)));
            }
            if full && step as f64 > patience && self.grow(search.room, width)? {
                patience *= 2.0;
            } else if full {
                ritz.truncate(search.count + (self.size - search.count) / 3);
                self.restart(&ritz, &couplings)?;
            }
        }
        Err(not_converged("Block Lanczos"))
    }

    /// Moves N into the basis, and finds the block after it.
    fn extend(&mut self, search: &mut Search) -> Result<()> {
        let (new, offset) = (self.size..self.size + self.next, self.first);
        let basis = |range: std::ops::Range<usize>| offset + range.start..offset + range.end;
        let mut images = search.apply(self.rows.view_mut().rows(basis(new.clone())))?;
        let own = threaded::dots(images.view(), self.rows.view().rows(basis(new.clone())))?;
        self.projected.view_mut().rows(new.clone()).cols(new.clone()).assign(own.view());
        let known = self.projected.view().rows(new.clone()).cols(self.coupled..new.end);
        threaded::subtract(images.view_mut(), known, self.rows.view().rows(basis(self.coupled..new.end)))?;

        (self.size, self.coupled, self.next) = (new.end, new.start, self.next.min(search.room - new.end));
        let next = self.size..self.size + self.next;
        let mut block = self.rows.view_mut().rows(basis(next.clone()));
        block.assign(images.view().rows(0..next.len()));
        // First among themselves, so that one round against the whole basis is enough.
        orthonormalize(block, 0, search.draw)?;
        orthonormalize(self.rows.view_mut().rows(0..offset + next.end), offset + next.start, search.draw)?;
        let coupling = threaded::dots(self.rows.view().rows(basis(next.clone())), images.view())?;
        self.projected.view_mut().rows(next).cols(new).assign(coupling.view());
        Ok(())
    }

    /// The eigenpairs of H, and for each its B y as a row.
    fn ritz_pairs(&self) -> Result<(Pairs, Matrix)> {
        let mut small = Matrix::of(self.projected.view().rows(0..self.size).cols(0..self.size))?;
        small.mirror();
        let ritz = direct::solve(&small)?;
        let coupling = self.projected.view().rows(self.size..self.size + self.next).cols(self.coupled..self.size);
        let couplings = product(ritz.vectors.view().cols(self.coupled..self.size), coupling.t())?;
        Ok((ritz, couplings))
    }

    fn combine(&self, ritz: &Pairs) -> Result<Matrix> {
        product(ritz.vectors.view(), self.rows.view().rows(self.first..self.first + self.size))
    }

    /// Doubles the capacity, if the space and the memory allow it.
    fn grow(&mut self, room: usize, width: usize) -> Result<bool> {
        let capacity = capacity(2 * self.capacity, width, room);
        let (rows, cols) = (self.first + capacity + width, self.rows.cols());
        if capacity == self.capacity || !memory::fits(32.0 * rows as f64 * cols as f64) {
            return Ok(false);
        }
        for (matrix, rows, cols) in
            [(&mut self.rows, rows, cols), (&mut self.projected, capacity + width, capacity + width)]
        {
            let old = std::mem::replace(matrix, Matrix::zeros(rows, cols)?);
            matrix.view_mut().rows(0..old.rows()).cols(0..old.cols()).assign(old.view());
        }
        self.capacity = capacity;
        Ok(true)
    }

    /// Shrinks the basis to the vectors of `ritz`.
    fn restart(&mut self, ritz: &Pairs, couplings: &Matrix) -> Result<()> {
        let (kept, vectors) = (ritz.values.len(), self.combine(ritz)?);
        let (mut basis, next) = self.rows.view_mut().split(self.first + self.size);
        basis.reborrow().rows(self.first..self.first + kept).assign(vectors.view());
        basis.rows(self.first + kept..self.first + kept + self.next).assign(next.view().rows(0..self.next));
        self.projected.padded_mut().fill(0.0);
        ritz.values.iter().enumerate().for_each(|(i, &value)| self.projected[(i, i)] = value);
        self.projected.view_mut().rows(kept..kept + self.next).cols(0..kept).assign(couplings.view().rows(0..kept).t());
        (self.size, self.coupled) = (kept, 0);
        Ok(())
    }
}
