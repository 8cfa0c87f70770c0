//! A sparse matrix of weights, in time that grows with its entries. The lower triangle of its lines counts.

use std::ops::Range;

use super::given::{Audit, Inspection, marks};
use super::links::{Laplacian, Links, Points, Visit};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::table::Kind;
use crate::kernel::distance::pairs::padded_row;
use crate::pca::sparse::{Buffer, Compressed};
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{memory, partition, pool};

/// Lines that are read between two chances to stop.
const LINES: usize = 1024;
/// With so few columns, an edge's products cost little more than fetching its rows.
const EDGE_COLS: usize = 16;
/// Up to this many entries in a row, which are half as many edges, are cheaper than the Laplacian form.
const FEW_ENTRIES: usize = 6;

pub(super) struct Graph<'a> {
    matrix: Compressed<'a>,
    /// Once the weights are checked, what their square roots are multiplied by.
    unit: Option<f64>,
    listed: bool,
}

impl<'a> Graph<'a> {
    pub fn new(matrix: Compressed<'a>) -> Self {
        Self { matrix, unit: None, listed: false }
    }

    /// Calls `visit(i, positions, weights)` for each of these lines.
    fn lines(&self, lines: Range<usize>, mut visit: impl FnMut(usize, &[u32], &[f64]) -> Result<()>) -> Result<()> {
        let mut buffer = Buffer::default();
        for i in lines {
            if i % LINES == 0 {
                pool::checkpoint()?;
            }
            let (positions, weights) = self.matrix.line(i, &mut buffer);
            visit(i, positions, weights)?;
        }
        Ok(())
    }

    fn check(&mut self) -> Result<Audit> {
        let (marks, mut audit) = (marks(self.matrix.lines())?, Audit::new(self.matrix.lines())?);
        self.lines(0..marks.len(), |i, positions, weights| {
            positions.iter().zip(weights).for_each(|(&j, &weight)| audit.note(i, j as usize, weight, &marks));
            Ok(())
        })?;
        self.unit = Some(if audit.passes() { 1.0 } else { self.inspect()? });
        Ok(audit)
    }

    /// Sorts the entries into the lines of the lower triangle, where each meets its mirror image.
    fn inspect(&self) -> Result<f64> {
        let size = self.matrix.lines();
        let mut ends = memory::zeros::<usize>(size + 1)?;
        self.lines(0..size, |i, positions, _| {
            positions.iter().filter(|&&j| j as usize > i).for_each(|&j| ends[j as usize + 1] += 1);
            Ok(())
        })?;
        (0..size).for_each(|i| ends[i + 1] += ends[i]);
        let (mut origins, mut images) = (memory::zeros::<usize>(ends[size])?, memory::zeros::<f64>(ends[size])?);
        let (mut seen, mut start, mut pending) = (Inspection::default(), 0, memory::zeros::<f64>(size)?);
        self.lines(0..size, |i, positions, weights| {
            // Earlier lines have left all images of this one.
            let span = std::mem::replace(&mut start, ends[i])..ends[i];
            span.clone().for_each(|at| pending[origins[at]] = images[at]);
            for (j, &weight) in positions.iter().map(|&j| j as usize).zip(weights) {
                if j < i {
                    seen.see(self.matrix.orient(i, j), weight, std::mem::take(&mut pending[j]))?;
                } else if j > i {
                    (origins[ends[j]], images[ends[j]]) = (i, weight);
                    ends[j] += 1;
                }
            }
            origins[span]
                .iter()
                .try_for_each(|&j| seen.see(self.matrix.orient(i, j), 0.0, std::mem::take(&mut pending[j])))
        })?;
        seen.conclude(self.matrix.kind() == Kind::F32)
    }
}

/// The entries of line `i` that lie in the lower triangle.
fn lower<'b>(i: usize, positions: &'b [u32], weights: &'b [f64]) -> impl Iterator<Item = (usize, f64)> + 'b {
    positions.iter().zip(weights).map(|(&j, &weight)| (j as usize, weight)).take_while(move |&(j, _)| j < i)
}

impl Links for Graph<'_> {
    fn laplacian(&mut self, points: &Points) -> Result<Option<Laplacian>> {
        let (audit, (rows, cols)) = (self.check()?, points.rows.view().shape());
        // The Laplacian form multiplies two rows for each of the data's, which a few edges do not repay.
        if !audit.is_moderate() || cols <= EDGE_COLS || self.matrix.entries() <= FEW_ENTRIES * rows {
            return Ok(None);
        }
        let (centered, mut sums) = (points.centered(points.rows.rows())?, Matrix::zeros(rows, cols)?);
        let nanos = self.matrix.entries() as f64 * cols as f64 * CELL_NANOS;
        pool::for_each(partition::cut(rows, LINES).zip(sums.view_mut().blocks(LINES)), nanos, |(lines, mut sums)| {
            self.lines(lines.clone(), |i, positions, weights| {
                let sum = sums.row(i - lines.start);
                lower(i, positions, weights)
                    .for_each(|(j, weight)| level1::add_multiple(sum, weight, padded_row(&centered, j)));
                Ok(())
            })
        })?;
        Ok(Some(Laplacian { sums, degrees: audit.degrees }))
    }

    fn list_all(&mut self, _: &Points) -> Result<()> {
        self.listed = true;
        if self.unit.is_none() { self.check().map(drop) } else { Ok(()) }
    }

    fn edges(&self, _: &Points, rows: Range<usize>, visit: Visit) -> Result<()> {
        let Some(unit) = self.unit.filter(|_| self.listed) else { return Ok(()) };
        let mut edges = Vec::new();
        self.lines(rows, |i, positions, weights| {
            edges.clear();
            edges.extend(lower(i, positions, weights).map(|(j, weight)| (j, weight.sqrt() * unit)));
            visit(i, &edges)
        })
    }

    fn count(&self) -> f64 {
        if self.listed { self.matrix.entries() as f64 / 2.0 } else { 0.0 }
    }
}
