//! Weights that are known pair by pair, summed in one of two forms.
//!
//! The *Laplacian* form Zᵀ L Z costs p products a pair, but it is a difference of sums that are as large as the rows
//! are far from their centre. The *edge* form takes each √d (x - y) as a row. It costs p² / 2 products a pair, and
//! nothing cancels. The first is tried, and where too much of it cancels the second is used.

use std::ops::Range;

use super::terms::Sink;
use super::{Ordinary, Scatter, Task, Terms};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::table::Table;
use crate::kernel::distance::pairs::{Edge, difference, padded_row, squared_distance};
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::simd::Real;
use crate::kernel::simd::prefetch::Prefetch;
use crate::linalg::tolerances::Centering;
use crate::model::Options;

/// A sum above this leaves no room to scale it.
const MAX_TRACE: f64 = 1e280;
/// The centre is found from up to this many rows.
const SAMPLE: usize = 63;

/// Takes a row i, and edges from it to rows j < i, each with the square root of its weight.
pub(super) type Visit<'a> = &'a mut dyn FnMut(usize, &[Edge]) -> Result<()>;

pub(super) trait Links: Sync {
    /// Checks the weights, and sums them in the Laplacian form, unless that does not suit them.
    fn laplacian(&mut self, points: &Points) -> Result<Option<Laplacian>>;
    /// Checks the weights, and has [`Self::edges`] list every pair from now on.
    fn list_all(&mut self, points: &Points) -> Result<()>;
    /// Lists the pairs of these rows that the Laplacian form left out. All weights may share a factor.
    fn edges(&self, points: &Points, rows: Range<usize>, visit: Visit) -> Result<()>;
    /// The work of listing them all, as a number of edges.
    fn count(&self) -> f64;
    /// Whether the matrix is divided by the weights' sum, as opposed to having the ordinary trace.
    fn is_averaged(&self) -> bool {
        true
    }
}

/// The rows in exact units.
pub(super) struct Points {
    pub rows: Matrix,
    /// The mean of the half of a sample that is nearest to its medians. The mean of all would follow an outlier, and
    /// make the other rows close by comparison. The medians would leave the plane of dependent columns.
    pub center: Matrix,
    /// As in [`Ordinary`].
    pub inverse_scales: Vec<f64>,
}

impl Points {
    pub fn new(table: Table, ordinary: &Ordinary) -> Result<Self> {
        let rows = ordinary.units.read(table)?;
        let (count, cols) = (rows.rows().min(SAMPLE), rows.cols());
        let mut sample: Vec<usize> = (0..count).map(|i| i * rows.rows() / count).collect();
        let mut cells = vec![0.0; count];
        let mut center = Matrix::from_fn(1, cols, |_, j| {
            cells.iter_mut().zip(&sample).for_each(|(cell, &i)| *cell = rows[(i, j)]);
            level1::order_statistic(&mut cells, count / 2)
        })?;
        let ones = vec![1.0; cols.next_multiple_of(f64::STRIP)];
        sample.sort_by_cached_key(|&i| squared_distance(padded_row(&rows, i), padded_row(&center, 0), &ones).to_bits());
        let (inner, mut step, mut shift) = (count.div_ceil(2), ones, vec![0.0; cols]);
        for &i in &sample[..inner] {
            difference(&mut step, padded_row(&rows, i), padded_row(&center, 0), 1.0 / inner as f64);
            level1::add_multiple(&mut shift, 1.0, &step);
        }
        level1::add_multiple(center.row_mut(0), 1.0, &shift);
        Ok(Self { rows, center, inverse_scales: ordinary.inverse_scales.clone() })
    }

    /// Z: the rows less the centre, and then zeros up to `count` rows.
    pub fn centered(&self, count: usize) -> Result<Matrix> {
        let mut centered = Matrix::zeros(count, self.rows.cols())?;
        let stride = centered.stride();
        for (i, out) in centered.padded_mut().chunks_mut(stride).take(self.rows.rows()).enumerate() {
            difference(out, padded_row(&self.rows, i), padded_row(&self.center, 0), 1.0);
        }
        Ok(centered)
    }
}

/// For each row i, h = Σ d z over the rows before it, and its degree Σ d over all rows.
///
/// The sum over pairs is then that of `degree (z - h / degree)² - h² / degree` over the rows.
pub(super) struct Laplacian {
    pub sums: Matrix,
    pub degrees: Vec<f64>,
}

impl Laplacian {
    /// Adds a block of `weights` times its columns' rows of Z to its rows' `sums`.
    pub fn absorb(sums: ViewMut, weights: View, centered: View) {
        Target::of(sums).update(Update::Add, Operand::of(weights.t()), Operand::of(centered), &mut Prefetch::default());
    }

    fn totals(&self, points: &Points, task: Task) -> Result<[Matrix; 2]> {
        let (rows, cols) = points.rows.view().shape();
        let total = |subtracted: bool| {
            let make = |rows: Range<usize>, sink: &mut Sink| {
                for i in rows.filter(|&i| self.degrees[i] > 0.0) {
                    let (row, sqrt_weight) = (sink.row()?, self.degrees[i].sqrt());
                    let factor = if subtracted { 0.0 } else { sqrt_weight };
                    difference(row, padded_row(&points.rows, i), padded_row(&points.center, 0), factor);
                    level1::add_multiple(row, -1.0 / sqrt_weight, padded_row(&self.sums, i));
                }
                Ok(())
            };
            task.over(rows, (rows as f64, cols), make).map(|(total, _)| total)
        };
        Ok([total(false)?, total(true)?])
    }
}

pub(super) struct Linked<'a> {
    points: Points,
    links: Box<dyn Links + 'a>,
    laplacian: Option<Laplacian>,
}

impl<'a> Linked<'a> {
    pub fn scatter(table: Table, mut links: Box<dyn Links + 'a>, options: &Options) -> Result<Scatter<'a>> {
        let ordinary = Ordinary::of(table, options)?;
        let points = Points::new(table, &ordinary)?;
        let mut linked = Self { laplacian: links.laplacian(&points)?, points, links };
        loop {
            if linked.laplacian.is_none() {
                linked.links.list_all(&linked.points)?;
            }
            let ([mut products, minus], mass) = linked.sum(Task::Products)?;
            level1::add_multiple(products.padded_mut(), -1.0, minus.padded());
            let (left, cancelled) = (products.diagonal(), minus.diagonal());
            let (limit, column_limit) = (Centering::Laplacian.limit(), Centering::LaplacianColumn.limit());
            let sound = (ordinary.trace(&cancelled) / limit..=MAX_TRACE).contains(&ordinary.trace(&left))
                && cancelled.iter().zip(&left).all(|(cancelled, left)| *cancelled <= column_limit * left);
            if sound || linked.laplacian.take().is_none() {
                let mass = linked.links.is_averaged().then_some(mass);
                return Ok(Scatter { ordinary, terms: Box::new(linked), products, cancelled, mass });
            }
        }
    }

    fn sum(&self, task: Task) -> Result<([Matrix; 2], f64)> {
        let Self { points, links, laplacian } = self;
        let (rows, cols) = points.rows.view().shape();
        let (mut plus, mass) = task.over(rows, (links.count(), cols), |rows, sink| {
            links.edges(points, rows, &mut |i, edges| sink.edges(padded_row(&points.rows, i), &points.rows, edges))
        })?;
        let Some(laplacian) = laplacian else { return Ok(([plus, task.zeros(cols)?], mass)) };
        let [more, minus] = laplacian.totals(points, task)?;
        plus.add(&more);
        Ok(([plus, minus], mass + level1::sum(&laplacian.degrees) / 2.0))
    }
}

impl Terms for Linked<'_> {
    fn totals(&self, task: Task) -> Result<[Matrix; 2]> {
        self.sum(task).map(|(totals, _)| totals)
    }
}
