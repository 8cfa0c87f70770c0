//! Fills the gaps of new rows with their conditional mean under a model.

use libm::scalbn;

use super::normal::{Normal, floored, is_live, scale_columns};
use super::observed::{Block, Incomplete, block_rows};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, ViewMut};
use crate::kernel::data::standardized::{Affine, Source};
use crate::kernel::data::table::Table;
use crate::kernel::em::conditional::Predictor;
use crate::kernel::em::gappy::Gappy;
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::Real;
use crate::model::Model;
use crate::runtime::{partition, pool};

/// Components that give a column more than this many times its variance hold only their solver's error there, as they can
/// beside far larger columns. Such a column is taken to be independent.
const MAX_COMMON: f64 = 1.01;

/// What [`Model::fill`] writes.
#[derive(Debug, Clone, Copy)]
pub enum Fill {
    /// The rows, with their observed cells as they were.
    Cells,
    /// The scores of the filled rows.
    Scores { whiten: bool },
}

impl Model {
    /// The kept components, each less the mean of the dropped eigenvalues, plus the noise that gives each column its variance.
    ///
    /// A model that keeps every direction is the same as one that takes its last component for the noise.
    fn predictor(&self) -> Result<Predictor> {
        let (cols, live) = (self.variances.len(), self.variances.iter().filter(|&&variance| is_live(variance)).count());
        let rank = self.eigenvalues.len().min(live.saturating_sub(1));
        let dropped = self.residual_variance + self.eigenvalues[rank..].iter().sum::<f64>();
        let share = dropped / (live - rank).max(1) as f64;
        let lengths: Vec<f64> = self.eigenvalues.iter().map(|value| (value - share).max(0.0).sqrt()).collect();
        let mut loadings = Matrix::from_fn(rank.max(1), cols, |r, j| lengths[r] * self.components[(r, j)])?;
        let mut noise = vec![0.0; cols];
        level1::add_squares(&mut noise, loadings.view());
        let sound = Vec::from_iter(noise.iter().zip(&self.variances).map(|(x, all)| f64::from(*x <= MAX_COMMON * all)));
        scale_columns(&mut loadings, &sound);
        noise.iter_mut().zip(&sound).for_each(|(x, sound)| *x *= sound);
        noise.iter_mut().zip(&self.variances).for_each(|(x, &all)| *x = floored((all - *x).max(0.0).sqrt(), all));
        Ok(Normal { mean: vec![0.0; cols], loadings, noise }.predictor()?.0)
    }

    /// Takes each NaN of `table` for a gap. Infinity is an error.
    pub fn fill<T: Real>(&self, table: Table, what: Fill, out: ViewMut<T>) -> Result<()> {
        let ((rows, cols), kept, frame) = (table.shape(), self.eigenvalues.len(), &self.frame);
        let data = Incomplete { table, gaps: true, cell_weights: None, weights: None, counts: None };
        let (predictor, affine) = (self.predictor()?, Affine::new(cols, |j| frame.column(j))?);
        let weights = Matrix::of(self.components.view().t())?;
        let parts = partition::cut(rows, block_rows(cols)).zip(out.blocks(block_rows(cols)));
        pool::for_each(parts, data.nanos() * (4 + kept) as f64, |(rows, mut out)| {
            let mut block = Block { cells: Panel::rows(rows.len(), cols)?, rows: rows.clone() };
            data.read(&affine, &mut block)?;
            let mut block = Gappy::new(block.cells, |_| true)?;
            predictor.fill(&mut block)?;
            let mut values = Panel::rows(rows.len(), out.shape().1)?;
            let mut units = vec![1.0; out.shape().1];
            if let Fill::Scores { whiten } = what {
                multiply(Target::of(values.view_mut(rows.len())), Update::Set, block.cells.view(), weights.view())?;
                units.iter_mut().enumerate().for_each(|(r, unit)| *unit = self.score_unit(r, whiten));
            } else {
                values.pack(&Source::plain(table), rows.clone(), 0..cols, None)?;
                let (mut values, filled) = (values.view_mut(rows.len()), block.cells.view());
                for (i, j) in (0..rows.len()).flat_map(|i| block.gaps(i).iter().map(move |&j| (i, j as usize))) {
                    let deviation = filled.at(i, j) * scalbn(frame.scale[j], frame.exponent);
                    values.row(i)[j] = (deviation + frame.remainder[j]) + frame.reference[j];
                }
            }
            let mut values = values.view_mut(rows.len());
            for i in 0..rows.len() {
                out.row(i)
                    .iter_mut()
                    .zip(values.row(i))
                    .zip(&units)
                    .for_each(|((out, x), unit)| *out = T::from_f64(*x * unit));
            }
            Ok(())
        })
    }
}
