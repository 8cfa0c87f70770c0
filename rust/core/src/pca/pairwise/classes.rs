//! One weight for pairs within a class and one for pairs between classes, in one pass over usual data.
//!
//! Class c has n_c of the n rows, the mean m_c, and the scatter S_c about that. The sum over pairs is
//!
//! Σ (within n_c + between (n - n_c)) S_c + between n Σ n_c (m_c - m)(m_c - m)ᵀ,
//!
//! in which no term is negative. Each class is summed about an anchor: its first row, or if that is far out, its mean.

use std::ops::Range;

use super::ordinary::Units;
use super::terms::Sink;
use super::{Ordinary, Scatter, Task, Terms};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::table::Table;
use crate::kernel::distance::pairs::{Anchors, center_by_class, padded_row};
use crate::kernel::gemm::block_sizes;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::Real;
use crate::kernel::simd::prefetch::Prefetch;
use crate::linalg::tolerances::Centering;
use crate::model::Options;
use crate::moments::{ColumnMoments, Extent, Moments, Tally};
use crate::runtime::error::require;
use crate::runtime::{memory, partition, pool};

/// Between this and its inverse, a column's variance needs no change of units.
const SAFE_VARIANCE: f64 = 1e100;
/// Each part of a pass has sums for all classes, which this many rows for each class repay.
const ROWS_PER_CLASS: usize = 16;
/// However few the columns, a row takes as long as this many multiply-adds, which paces the prefetch.
const LEAST_PRODUCTS: usize = 192;

#[derive(Debug, Clone, Copy)]
pub struct ClassWeights<'a> {
    /// The rows of class i are `order[bounds[i]..bounds[i + 1]]`. Each row is in one, and none is empty.
    pub order: &'a [usize],
    pub bounds: &'a [usize],
    /// Finite and not negative.
    pub within: f64,
    pub between: f64,
}

pub(super) struct Classes<'a> {
    table: Table<'a>,
    labels: Vec<u32>,
    /// For each class: its rows, the first of them, and the square root of the weight of its scatter.
    sizes: Vec<f64>,
    firsts: Vec<usize>,
    sqrt_weights: Vec<f64>,
    /// The square root of `between` times n.
    apart: f64,
    mass: f64,
}

/// What a pass has summed: the task, and the deviations from the anchors, by class and squared.
struct Sweep {
    total: Matrix,
    sums: Matrix,
    squares: Matrix,
}

/// Classes with their means, each of which is an anchor plus a step.
struct Located<'a> {
    classes: Classes<'a>,
    units: Units,
    anchors: Matrix,
    steps: Matrix,
    /// The mean of all rows, less the first anchor.
    middle: Vec<f64>,
    /// The sum of each column's squares about the classes' means.
    within: Vec<f64>,
}

impl<'a> Classes<'a> {
    pub fn new(table: Table<'a>, ClassWeights { order, bounds, within, between }: ClassWeights) -> Result<Self> {
        let (rows, classes) = (table.shape().0, bounds.len().saturating_sub(1));
        let cuts = bounds.first() == Some(&0) && bounds.last() == Some(&rows) && bounds.is_sorted_by(|a, b| a < b);
        require!(
            cuts && order.len() == rows && u32::try_from(classes).is_ok(),
            "The classes do not fit the rows of X."
        );
        let mut labels = memory::zeros(rows)?;
        for (class, ends) in bounds.windows(2).enumerate() {
            order[ends[0]..ends[1]].iter().for_each(|&i| labels[i] = class as u32);
        }
        let firsts = bounds[..classes].iter().map(|&start| order[start]).collect();
        let (n, sizes) = (rows as f64, bounds.windows(2).map(|ends| (ends[1] - ends[0]) as f64).collect::<Vec<_>>());
        // A weight that no pair has must not set the unit.
        let (within, between) = (if classes < rows { within } else { 0.0 }, if classes > 1 { between } else { 0.0 });
        let top = within.max(between);
        require!(
            top > 0.0,
            "These class weights give no pair any weight: {}",
            match classes {
                1 => "all rows have one label. Pass two or more classes, or within above 0.",
                _ if classes == rows => "no two rows share a label. Pass between above 0.",
                _ => "within and between are both 0. Pass one above 0.",
            }
        );
        let (within, between) = (within / top, between / top);
        let sqrt_weights =
            sizes.iter().map(|&size| if size > 1.0 { (within * size + between * (n - size)).sqrt() } else { 0.0 });
        let pairs: Vec<f64> = sizes.iter().map(|size| size * (within * (size - 1.0) + between * (n - size))).collect();
        let (sqrt_weights, apart, mass) = (sqrt_weights.collect(), (between * n).sqrt(), level1::sum(&pairs) / 2.0);
        Ok(Self { table, labels, sizes, firsts, sqrt_weights, apart, mass })
    }

    pub fn scatter(self, options: &Options) -> Result<Scatter<'a>> {
        let mass = Some(self.mass);
        let (ordinary, located, [mut products, minus]) = self.locate(Task::Products, options)?;
        level1::add_multiple(products.padded_mut(), -1.0, minus.padded());
        Ok(Scatter { ordinary, terms: Box::new(located), products, cancelled: minus.diagonal(), mass })
    }

    /// Rows with a mean of 0 whose scatter is the sum over pairs, and Σ d.
    pub fn centered_rows(self, options: &Options) -> Result<(Ordinary, Matrix, Option<f64>)> {
        let (ordinary, located, _) = self.locate(Task::Nothing, options)?;
        let Located { classes, anchors, steps, units, .. } = &located;
        let (mut rows, mut offset) = (units.read(classes.table)?, vec![0.0; anchors.cols()]);
        for (i, class) in classes.labels.iter().map(|&class| class as usize).enumerate() {
            located.offset(class, classes.apart, &mut offset);
            let means = anchors.row(class).iter().zip(steps.row(class)).zip(&offset);
            for (cell, ((anchor, step), offset)) in rows.row_mut(i).iter_mut().zip(means) {
                *cell = ((*cell - anchor) - step) * classes.sqrt_weights[class] + offset;
            }
        }
        Ok((ordinary, rows, Some(classes.mass)))
    }

    /// Finds the means while it totals `task`. The rows are read again only if the units or the anchors were bad.
    fn locate(self, task: Task, options: &Options) -> Result<(Ordinary, Located<'a>, [Matrix; 2])> {
        let (table, cols) = (self.table, self.table.shape().1);
        let plain = || Units::new(table, vec![0; cols]);
        let (located, totals) = Located::new(self, plain()?, task)?;
        let is_safe = |variance: f64| (1.0 / SAFE_VARIANCE..SAFE_VARIANCE).contains(&variance);
        let mut moments = located.moments()?;
        if !moments.products.row(0).iter().all(|&variance| is_safe(variance)) {
            // This tells a constant column from one that underflows, and overflow from a cell that is not finite.
            let ordinary = Ordinary::of(table, options)?;
            if !ordinary.units.exponents.iter().all(|&exponent| is_safe(4f64.powi(exponent))) {
                let units = Units::new(table, ordinary.units.exponents.clone())?;
                return Located::new(located.classes, units, task).map(|(located, totals)| (ordinary, located, totals));
            }
            moments = ordinary.moments;
        }
        Ok((Ordinary::new(moments, plain()?, options)?, located, totals))
    }
}

impl<'a> Located<'a> {
    /// Also returns the totals of `task`.
    fn new(classes: Classes<'a>, units: Units, task: Task) -> Result<(Self, [Matrix; 2])> {
        let (anchors, steps) = (units.read(classes.table.pick(&classes.firsts))?, Matrix::zeros(0, 0)?);
        let mut this = Self { classes, units, anchors, steps, middle: Vec::new(), within: Vec::new() };
        let (mut totals, strays) = this.find_means(task)?;
        if strays {
            this.anchors.add(&this.steps);
            totals = this.find_means(task)?.0;
        }
        Ok((this, totals))
    }

    /// Sums about the anchors and sets the means. Also tells whether too much cancelled.
    fn find_means(&mut self, task: Task) -> Result<([Matrix; 2], bool)> {
        let (Sweep { total, sums, squares }, (rows, cols)) = (self.sweep(task)?, self.classes.table.shape());
        let [mut middle, mut lost, mut offset] = [(); 3].map(|()| vec![0.0; cols]);
        (self.steps, self.middle) = (sums, middle.clone());
        for (class, &size) in self.classes.sizes.iter().enumerate() {
            for (step, lost) in self.steps.row_mut(class).iter_mut().zip(&mut lost) {
                *step /= size;
                *lost += size * *step * *step;
            }
            self.offset(class, size / rows as f64, &mut offset);
            level1::add_multiple(&mut middle, 1.0, &offset);
        }
        (self.middle, self.within) = (middle, squares.row(0).iter().zip(&lost).map(|(all, lost)| all - lost).collect());
        let [plus, minus] = self.complete(total, task)?;
        let cancels =
            |all: &[f64], lost: &[f64]| all.iter().zip(lost).any(|(&all, &lost)| Centering::Anchors.cancels(lost, all));
        let strays = cancels(squares.row(0), &lost) || cancels(&plus.diagonal(), &minus.diagonal());
        Ok(([plus, minus], strays))
    }

    fn sweep(&self, task: Task) -> Result<Sweep> {
        let (Classes { table, labels, sqrt_weights, .. }, (rows, cols)) = (&self.classes, self.classes.table.shape());
        let (source, anchors) = (self.units.source(*table), Anchors { points: &self.anchors, sqrt_weights });
        let extent = if matches!(task, Task::Nothing) { Extent::Diagonal } else { Extent::Full };
        let least = (ROWS_PER_CLASS * sqrt_weights.len()).min(rows.div_ceil(2));
        let (size, nanos) = extent.parts_of_at_least(least, rows, cols);
        let part = |part: Range<usize>| {
            let depth = task.depth(cols).min(part.len());
            let (mut panel, mut ahead) = (Panel::rows(depth, cols)?, Prefetch::default());
            let (mut total, mut sums, mut squares) =
                (task.zeros(cols)?, Matrix::zeros(sqrt_weights.len(), cols)?, Matrix::zeros(1, cols)?);
            for (index, start) in part.clone().step_by(depth).enumerate() {
                if (index + 1).is_multiple_of(partition::POLLED_BLOCKS) || cols > block_sizes::NC {
                    pool::checkpoint()?;
                }
                let end = part.end.min(start + depth);
                panel.pack(&source, start..end, 0..cols, None)?;
                center_by_class(panel.view_mut(end - start), &labels[start..end], &anchors, &mut sums, &mut squares);
                ahead.aim::<f64>(
                    table.rows(end..part.end.min(end + depth)),
                    depth * (cols * (cols + f64::STRIP) / 2).max(LEAST_PRODUCTS),
                );
                task.add(&mut total, panel.view(), &mut ahead)?;
            }
            Ok(Sweep { total, sums, squares })
        };
        pool::reduce(partition::cut(rows, size), nanos, part, |all, part| {
            all.total.add(&part.total);
            all.sums.add(&part.sums);
            all.squares.add(&part.squares);
            Ok(())
        })
    }

    /// Sets `out` to the mean of `class` less that of all rows, times `factor`.
    fn offset(&self, class: usize, factor: f64, out: &mut [f64]) {
        let anchors = self.anchors.row(class).iter().zip(self.anchors.row(0));
        for ((out, (anchor, first)), (step, middle)) in
            out.iter_mut().zip(anchors).zip(self.steps.row(class).iter().zip(&self.middle))
        {
            *out = (((anchor - first) - middle) + step) * factor;
        }
    }

    /// Adds the terms of the means to the `total` of a sweep.
    fn complete(&self, mut total: Matrix, task: Task) -> Result<[Matrix; 2]> {
        let Classes { sizes, sqrt_weights, apart, .. } = &self.classes;
        if matches!(task, Task::Nothing) {
            return Ok([total, task.zeros(1)?]);
        }
        let over = |write: &(dyn Fn(usize, &mut [f64]) + Sync)| {
            let make = |mut classes: Range<usize>, sink: &mut Sink| {
                classes.try_for_each(|c| sink.row().map(|row| write(c, row)))
            };
            task.over(sizes.len(), (sizes.len() as f64, self.anchors.cols()), make).map(|(total, _)| total)
        };
        total.add(&over(&|class, row| self.offset(class, apart * sizes[class].sqrt(), row))?);
        let minus = over(&|class, row| {
            row.copy_from_slice(padded_row(&self.steps, class));
            level1::scale(row, sqrt_weights[class] * sizes[class].sqrt());
        })?;
        Ok([total, minus])
    }

    /// The ordinary mean and variances, if the units have no exponent.
    fn moments(&self) -> Result<Moments> {
        let (Classes { table, sizes, .. }, cols) = (&self.classes, self.within.len());
        let mut moments = Moments { tally: Tally::of_rows(table.shape().0), ..Moments::empty(cols, Extent::Diagonal)? };
        let (variances, mut offset) = (moments.products.row_mut(0), vec![0.0; cols]);
        variances.copy_from_slice(&self.within);
        for (class, size) in sizes.iter().enumerate() {
            self.offset(class, size.sqrt(), &mut offset);
            variances.iter_mut().zip(&offset).for_each(|(variance, offset)| *variance += offset * offset);
        }
        level1::scale(variances, 1.0 / moments.tally.count);
        for (j, column) in moments.columns.iter_mut().enumerate() {
            *column = ColumnMoments { reference: self.units.origins[j], rounding: table.rounding(j), ..*column };
            column.shift(self.anchors[(0, j)]);
            column.shift(self.middle[j]);
        }
        Ok(moments)
    }
}

impl Terms for Located<'_> {
    fn totals(&self, task: Task) -> Result<[Matrix; 2]> {
        self.complete(self.sweep(task)?.total, task)
    }
}
