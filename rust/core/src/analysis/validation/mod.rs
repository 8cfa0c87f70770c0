//! Cross-validation: the errors with which models of 0, 1, 2, ... components predict rows that they have not seen.
//!
//! This file fits a model without each fold. `cells` then predicts each held-out cell from the others of its row, and
//! `responses` predicts y from the scores.
//!
//! A fold's model of a tall, complete table comes from the merged moments of the other folds, so that the rows are read
//! twice in all. Nothing is ever subtracted from moments: a held-out row must leave no trace, not even in the rounding.

mod cells;
mod responses;

use std::ops::Range;

use self::responses::Equation;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::passes::copy::copy_rows;
use crate::model::project::Projector;
use crate::model::{Keep, Model, Options};
use crate::moments::{Extent, Moments, Precision, Weighting};
use crate::pca::dense;
use crate::pca::missing::incomplete::Incomplete;
use crate::pca::missing::{self, Fill};
use crate::runtime::error::require;
use crate::runtime::{cost, memory, partition, pool};

/// The moments of at most this many sets of folds are held side by side. More folds are split again within each set.
const BRANCHES: usize = 16;
/// Rows are copied in blocks of about this many cells, which stay in the second-level cache.
const BLOCK_CELLS: usize = 1 << 15;
/// A block has at least this many rows, to repay reading the components.
const LEAST_BLOCK: usize = 64;
/// An eigendecomposition of size p takes about as long as this many times p³ multiply-adds of a product.
const EIGEN_PRODUCTS: f64 = 20.0;

/// A table, its folds, and the models to try.
#[derive(Clone, Copy)]
pub struct Validation<'a> {
    pub table: Table<'a>,
    /// The responses, of moderate size, with a row for each of the table's. Without them, cells are predicted.
    pub y: Option<View<'a>>,
    /// Fold `f` has the rows `order[bounds[f]..bounds[f + 1]]`. A row that is in no fold is not read.
    pub order: &'a [usize],
    pub bounds: &'a [usize],
    /// The components to try, and the most that a fit without any one fold has.
    pub tried: usize,
    pub most: usize,
    /// Without `y`, the most steps of EM that refit the loadings. They need all components.
    pub refits: usize,
    /// Whether NaN is a gap, and not an error.
    pub gaps: bool,
    pub options: Options<'a>,
}

/// How well one fold was predicted.
pub struct FoldErrors {
    /// The root mean square error with 0, 1, 2, ... components.
    pub errors: Vec<f64>,
    /// The number of values that were predicted.
    pub count: usize,
}

impl FoldErrors {
    fn of(squares: &[f64], count: usize, exponent: i32) -> Self {
        let error = |sum: &f64| libm::scalbn((sum / count.max(1) as f64).sqrt(), exponent);
        Self { errors: squares.iter().map(error).collect(), count }
    }
}

/// Cuts `rows` of a table with `cols` columns into blocks.
fn blocks(rows: &[usize], cols: usize) -> std::slice::Chunks<'_, usize> {
    rows.chunks((BLOCK_CELLS / cols).max(LEAST_BLOCK))
}

impl Validation<'_> {
    /// The errors in each fold.
    pub fn run(&self) -> Result<Vec<FoldErrors>> {
        let ((rows, cols), Self { order, bounds, .. }) = (self.table.shape(), *self);
        let folds = bounds.len().saturating_sub(1);
        require!(
            folds > 1
                && (1..=self.most).contains(&self.tried)
                && (self.refits == 0 || self.y.is_none())
                && cols > 0
                && (bounds[0], bounds[folds]) == (0, order.len())
                && bounds.is_sorted_by(|a, b| a < b)
                && self.table.try_pick(order).is_some()
                && self.y.is_none_or(|y| y.shape().0 == rows && y.shape().1 > 0),
            "Expected at least two folds of the table's rows."
        );
        let width = self.width() as f64;
        if !self.gaps && order.len() > 2 * cols && memory::fits(4.0 * 8.0 * BRANCHES as f64 * width * width) {
            return self.by_moments(&Moments::empty(self.width(), Extent::Full)?, 0..folds);
        }
        (0..folds).map(|fold| self.by_rows(fold)).collect()
    }

    /// The columns of X and y together.
    fn width(&self) -> usize {
        self.table.shape().1 + self.y.map_or(0, |y| y.shape().1)
    }

    fn rows(&self, folds: Range<usize>) -> &[usize] {
        &self.order[self.bounds[folds.start]..self.bounds[folds.end]]
    }

    /// The options of a fit without one fold.
    fn options(&self) -> Options<'_> {
        Options { keep: Keep::Count(if self.refits > 0 { self.most } else { self.tried }), ..self.options }
    }

    /// The errors in `folds`, given the moments of all rows `outside` them.
    fn by_moments(&self, outside: &Moments, folds: Range<usize>) -> Result<Vec<FoldErrors>> {
        let width = self.width() as f64;
        let reading = self.rows(folds.clone()).len() as f64 * width * (cost::CELL_NANOS + width * cost::FMA_NANOS);
        let solving = folds.len() as f64 * (cost::FIT_NANOS + EIGEN_PRODUCTS * width.powi(3) * cost::FMA_NANOS);
        let sets = Vec::from_iter(partition::cut_range(folds.clone(), folds.len().div_ceil(BRANCHES)));
        let parts = partition::map_blocks(sets.iter(), reading, |set| self.moments(self.rows(set.clone())))?;
        let errors = partition::map_blocks(sets.iter().enumerate(), reading + solving, |(held, set)| {
            pool::checkpoint()?;
            let mut others = outside.try_clone()?;
            for (_, part) in parts.iter().enumerate().filter(|&(i, _)| i != held) {
                others.merge(part.try_clone()?);
            }
            match set.len() {
                1 => Ok(vec![self.test_moments(others, self.rows(set.clone()))?]),
                _ => self.by_moments(&others, set.clone()),
            }
        })?;
        Ok(errors.into_iter().flatten().collect())
    }

    /// The moments of these rows of X, with those of y as further columns.
    fn moments(&self, rows: &[usize]) -> Result<Moments> {
        let of = |table: Table| {
            Moments::of(table, Weighting::new(None, None, table.shape().0)?, Extent::Full, Precision::Double)
        };
        let Some(y) = self.y else { return of(self.table.pick(rows)) };
        let (cols, mut total) = (self.table.shape().1, Moments::empty(self.width(), Extent::Full)?);
        // A block has more rows than columns, so that merging its moments costs less than summing them.
        let size = (BLOCK_CELLS / cols).max(4 * cols).min(rows.len());
        let mut joint = Matrix::zeros(size, self.width())?;
        for block in rows.chunks(size) {
            pool::checkpoint()?;
            copy_rows(
                &Standardized::plain(self.table.pick(block)),
                joint.view_mut().rows(0..block.len()).cols(0..cols),
            )?;
            block.iter().enumerate().for_each(|(i, &row)| joint.row_mut(i)[cols..].copy_from_slice(y.row(row)));
            total.merge(of(Table::of(joint.view().rows(0..block.len())))?);
        }
        total.columns[..cols].iter_mut().enumerate().for_each(|(j, column)| column.rounding = self.table.rounding(j));
        Ok(total)
    }

    /// The errors in the rows `held` of the model that has these moments.
    fn test_moments(&self, moments: Moments, held: &[usize]) -> Result<FoldErrors> {
        let Some(y) = self.y else {
            return cells::errors(self, &dense::fit_moments(moments, &self.options())?, held, None);
        };
        let (model, equation) = Equation::of_moments(&moments, self.table.shape().1, &self.options())?;
        let projector = Projector::new(&model, true)?;
        equation.errors(y, held, |rows| self.scores(&projector, rows))
    }

    /// The errors in one fold, of a model that is fitted to the other rows themselves.
    fn by_rows(&self, fold: usize) -> Result<FoldErrors> {
        pool::checkpoint()?;
        let (held, folds) = (self.rows(fold..fold + 1), self.bounds.len() - 1);
        let others = [self.rows(0..fold), self.rows(fold + 1..folds)].concat();
        if self.gaps {
            return self.around_gaps(&others, held);
        }
        let model = dense::fit(&self.table.pick(&others), Weighting::new(None, None, others.len())?, &self.options())?;
        let Some(y) = self.y else { return cells::errors(self, &model, held, None) };
        let projector = Projector::new(&model, true)?;
        Equation::of_scores(self.scores(&projector, &others)?, y, &others)?
            .errors(y, held, |rows| self.scores(&projector, rows))
    }

    fn around_gaps(&self, others: &[usize], held: &[usize]) -> Result<FoldErrors> {
        let incomplete = |rows| Incomplete::with_gaps(self.table.pick(rows));
        let (model, gap_model) = missing::fit(&incomplete(others), &self.options(), None, &|_| Ok(()))?;
        let normal = gap_model.as_ref().map(|gap_model| &gap_model.normal);
        let Some(y) = self.y else {
            return cells::errors(self, &model, held, normal.map(|x| &x.mean[..]));
        };
        let filled_scores = |model: &Model, rows: &[usize]| {
            let (data, mut scores) =
                (Incomplete::with_gaps(self.table.pick(rows)), Matrix::zeros(rows.len(), self.tried)?);
            missing::fill(model, normal, &data, Fill::Scores { whiten: true }, scores.view_mut())?;
            Ok(scores)
        };
        Equation::of_scores(filled_scores(&model, others)?, y, others)?
            .errors(y, held, |rows| filled_scores(&model, rows))
    }

    fn scores(&self, projector: &Projector<f64>, rows: &[usize]) -> Result<Matrix> {
        let mut scores = Matrix::zeros(rows.len(), self.tried)?;
        projector.project(self.table.pick(rows), scores.view_mut())?;
        Ok(scores)
    }
}
