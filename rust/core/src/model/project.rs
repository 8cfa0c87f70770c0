//! Applies a model to rows: scores, and the way back from scores to the units of the data.

use once_cell::race::OnceBox;
use std::ops::Range;

use libm::scalbn;

use super::Model;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::{Affine, ColumnMap, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::gemm::pack::{ColumnSums, Panel};
use crate::kernel::passes::project::{self, RowBlock};
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::simd::{Real, dispatch};
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::memory;

/// A model's frame and components, packed for scoring in the type `T`.
pub struct Projector<T> {
    affine: Affine<T>,
    weights: Panel<T>,
}

impl<T: Real> Projector<T> {
    pub fn new(model: &Model, whiten: bool) -> Result<Self> {
        let units: Vec<f64> = (0..model.eigenvalues.len()).map(|i| model.score_unit(i, whiten)).collect();
        Self::of(|j| model.frame.column(j), model.components.view(), &units)
    }

    /// The projector that maps each column, and multiplies the score on each of `components` by its unit.
    pub fn of(map: impl Fn(usize) -> ColumnMap, components: View, units: &[f64]) -> Result<Self> {
        let (kept, cols) = components.shape();
        let scaled = Matrix::from_fn(kept, cols, |i, j| T::from_f64(components.at(i, j) * units[i]))?;
        Ok(Self { affine: Affine::new(cols, map)?, weights: Panel::of(scaled.view().t())? })
    }

    /// Writes the scores of the rows of `table`. A cell that is not finite is an error, and leaves `out` spoilt.
    pub fn project(&self, table: Table, out: ViewMut<T>) -> Result<()> {
        let source = Standardized { affine: Some(&self.affine), ..Standardized::plain(table) };
        if project::project(&source, &self.weights, out)? { Ok(()) } else { table.check_finite(|_| true) }
    }
}

/// A model's projectors, each built when first needed.
#[derive(Default)]
pub struct Projectors {
    double: [OnceBox<Projector<f64>>; 2],
    single: [OnceBox<Option<Projector<f32>>>; 2],
    /// From plain scores, from whitened ones, and from rows.
    restorers: [OnceBox<Restorer>; 3],
}

/// The value in `cell`, built if need be. Two threads may both build it, for a fork could leave a lock held for ever.
fn cached<T>(cell: &OnceBox<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_try_init(|| build().map(Box::new))
}

impl Projectors {
    pub fn project(&self, model: &Model, table: Table, whiten: bool, out: ViewMut<f64>) -> Result<()> {
        cached(&self.double[usize::from(whiten)], || Projector::new(model, whiten))?.project(table, out)
    }

    /// Writes rows in the units of the data. A cell of `table` that is not finite is an error.
    pub fn restore<T: Real>(&self, model: &Model, table: Table, what: Restore, out: ViewMut<T>) -> Result<()> {
        let slot = if let Restore::FromScores { whitened } = what { usize::from(whitened) } else { 2 };
        cached(&self.restorers[slot], || Restorer::new(model, what))?.restore(model, table, what, out)
    }

    /// Scores in `f32`, and by way of `f64` if the model's numbers are out of its range.
    pub fn project_single(&self, model: &Model, table: Table, whiten: bool, mut out: ViewMut<f32>) -> Result<()> {
        let build = || {
            let in_range = (0..model.eigenvalues.len()).all(|i| model.score_unit(i, whiten) < 1e24);
            let suits = in_range && model.frame.suits_single(level1::largest(&model.variances));
            suits.then(|| Projector::new(model, whiten)).transpose()
        };
        if let Some(projector) = cached(&self.single[usize::from(whiten)], build)? {
            return projector.project(table, out);
        }
        let mut scores = Matrix::zeros(out.shape().0, out.shape().1)?;
        self.project(model, table, whiten, scores.view_mut())?;
        (0..scores.rows()).for_each(|i| out.row(i).iter_mut().zip(scores.row(i)).for_each(|(out, &x)| *out = x as f32));
        Ok(())
    }
}

/// What [`Projectors::restore`] makes, and of what.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restore {
    /// The rows that have these scores.
    FromScores { whitened: bool },
    /// The part of these rows that the components explain.
    Reconstruction,
    /// The part that they do not.
    Residuals,
}

/// What a score of Z is multiplied by, in a frame with this `exponent`. A component without variance whitens to 0.
#[inline]
pub fn score_unit(eigenvalue: f64, exponent: i32, whiten: bool) -> f64 {
    match whiten {
        false => crate::moments::shifted(1.0, exponent),
        true if eigenvalue > 0.0 => 1.0 / eigenvalue.sqrt(),
        true => 0.0,
    }
}

impl Model {
    pub(crate) fn score_unit(&self, i: usize, whiten: bool) -> f64 {
        score_unit(self.live_variance(i), self.frame.exponent, whiten)
    }

    /// Eigenvalue `i`, or 0 if its direction is dead.
    fn live_variance(&self, i: usize) -> f64 {
        if self.eigenvalues[i] > self.whitening_floor { self.eigenvalues[i] } else { 0.0 }
    }
}

/// The map of the cells that are given, the components if those cells must be scored, and the units of the data.
struct Restorer {
    affine: Affine<f64>,
    weights: Option<Panel<f64>>,
    units: Vec<f64>,
}

impl Restorer {
    fn new(model: &Model, what: Restore) -> Result<Self> {
        let ((kept, cols), frame) = (model.components.view().shape(), &model.frame);
        let (affine, weights) = match what {
            Restore::FromScores { whitened } => {
                let unit = |i| if whitened { model.live_variance(i).sqrt() } else { scalbn(1.0, -frame.exponent) };
                let map = |i| ColumnMap { reference: 0.0, remainder: 0.0, factor: 1.0, inverse_scale: unit(i) };
                (Affine::new(kept, map)?, None)
            }
            _ => (Affine::new(cols, |j| frame.column(j))?, Some(Panel::of(model.components.view().t())?)),
        };
        let units = memory::collect(frame.scale.iter().map(|&scale| scalbn(scale, frame.exponent)))?;
        Ok(Self { affine, weights, units })
    }

    fn restore<T: Real>(&self, model: &Model, table: Table, what: Restore, mut out: ViewMut<T>) -> Result<()> {
        let ((kept, cols), frame) = (model.components.view().shape(), &model.frame);
        let source = Standardized { affine: Some(&self.affine), ..Standardized::plain(table) };
        let (update, of_mean) = if what == Restore::Residuals { (Update::Subtract, 0.0) } else { (Update::Set, 1.0) };
        // `piece` holds these columns of Z, if it is the residuals that are wanted.
        let write =
            |scores: View, cols: Range<usize>, mut piece: ViewMut, ahead: &mut Prefetch, out: &mut ViewMut<T>| {
                let components = Operand::of(model.components.view().cols(cols.clone()));
                Target::of(piece.reborrow()).update(update, Operand::of(scores.t()), components, ahead);
                let [units, references, remainders] =
                    [&self.units, &frame.reference, &frame.remainder].map(|all| &all[cols.clone()]);
                dispatch!(_ => for i in 0..scores.shape().0 {
                    let cells = out.row(i)[cols.clone()].iter_mut().zip(piece.row(i)).zip(units);
                    for (((out, z), unit), (reference, remainder)) in cells.zip(references.iter().zip(remainders)) {
                        *out = T::from_f64((*z * unit + of_mean * remainder) + of_mean * reference);
                    }
                });
            };
        let finite = if let Some(row) = table.single_row::<f64>() {
            // Allocating and packing a block would take longer than all the rest.
            let padded = |size: usize| size.next_multiple_of(f64::STRIP);
            let mut buffer = memory::zeros(padded(kept) + padded(cols))?;
            let (scores, piece) = buffer.split_at_mut(padded(kept));
            let cells = if self.weights.is_some() { &mut *piece } else { &mut *scores };
            cells[..row.len()].copy_from_slice(row);
            let finite = dispatch!(simd => self.affine.map(simd, 0, cells));
            if let Some(weights) = &self.weights {
                project::project(&source, weights, ViewMut::new(scores, 1, kept, kept))?;
            }
            let (scores, piece) = (View::new(scores, 1, kept, kept), ViewMut::new(piece, 1, cols, cols));
            write(scores, 0..cols, piece, &mut Prefetch::default(), &mut out);
            finite
        } else {
            let depth = project::block_depth(&Standardized::<f64>::plain(Table::of(out.view())), kept, true);
            let row_nanos = cols as f64 * (3.0 * CELL_NANOS + 2.0 * kept as f64 * FMA_NANOS);
            let workspace =
                || Ok((RowBlock::new(depth, cols, kept, true)?, Panel::rows(depth, kept)?, ColumnSums::new(kept)?));
            project::for_each_block(out, depth, row_nanos, workspace, |(block, scores, totals), rest, mut out| {
                let count = out.shape().0;
                let finite = match &self.weights {
                    Some(weights) => block.score(&source, rest, weights, scores.view_mut(count))?,
                    None => {
                        scores.pack(&source, rest.start..rest.start + count, 0..kept, Some(totals))?;
                        totals.drain_finite(kept)
                    }
                };
                let scores = scores.view_mut(count);
                block.for_each_piece(cols, |cols, piece, ahead| {
                    write(scores.view(), cols.clone(), piece.view_mut(count).cols(0..cols.len()), ahead, &mut out);
                });
                Ok(finite)
            })?
        };
        if finite { Ok(()) } else { table.check_finite(|_| true) }
    }
}
