//! A dense matrix of weights, read once and in the order of its memory. The lower triangle is the one that counts.

use std::ops::Range;

use super::given::{Audit, Inspection, marks};
use super::links::{Laplacian, Links, Points, Visit};
use super::terms::late_first;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, ViewMut};
use crate::kernel::data::table::Table;
use crate::kernel::distance::pairs::{BlockReader, row_and_column_sums};
use crate::kernel::gemm::pack::Panel;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// Columns of a block that is multiplied and then summed while it is in the cache.
const WIDTH: usize = 256;
const ONES: [f64; WIDTH] = [1.0; WIDTH];
/// Cells of Z that stay in the second-level cache while the weights stream past them.
const RESIDENT_CELLS: usize = 32 << 10;
/// The side of a square that is compared with its mirror image.
const SQUARE: usize = 64;
/// The fewest rows of weights that are read side by side.
const FEW_ROWS: usize = 8;
/// Parts into which the rows are cut. Each has sums for all columns.
const PARTS: usize = 32;

pub(super) struct Dense<'a> {
    blocks: BlockReader<'a>,
    size: usize,
    /// Once the weights are checked, what their square roots are multiplied by.
    unit: Option<f64>,
    listed: bool,
}

impl<'a> Dense<'a> {
    pub fn new(table: Table<'a>) -> Self {
        Self { blocks: BlockReader::new(table), size: table.shape().0, unit: None, listed: false }
    }

    fn part_rows(&self) -> usize {
        self.size.div_ceil(PARTS).next_multiple_of(SQUARE)
    }

    /// Audits the rows of `part`, and multiplies their lower triangle with `centered` into `sums`.
    fn sweep(&self, part: Range<usize>, mut sums: ViewMut, centered: &Matrix, marks: &[f64]) -> Result<Audit> {
        // The processor prefetches only a few rows of weights at once, but long rows of Z need many to repay reading
        // them.
        let (height, span) = (
            (centered.cols() / 2 / FEW_ROWS * FEW_ROWS).clamp(FEW_ROWS, SQUARE),
            (RESIDENT_CELLS / centered.cols()).next_multiple_of(WIDTH),
        );
        let groups = partition::cut_range(part.clone(), height).zip(partition::cut(part.len(), height));
        let (mut audit, mut panel) = (Audit::new(part.end)?, Panel::rows(height, WIDTH)?);
        for stretch in partition::cut(part.end, span.max(WIDTH)) {
            pool::checkpoint()?;
            for (rows, own) in groups.clone() {
                let (before, degrees) = audit.degrees.split_at_mut(rows.start);
                for cols in partition::cut_range(stretch.start..stretch.end.min(rows.start), WIDTH) {
                    let block = self.blocks.read(rows.clone(), cols.clone(), &mut panel)?;
                    Laplacian::absorb(sums.reborrow().rows(own.clone()), block, centered.view().rows(cols.clone()));
                    let down = [(&ONES[..], &mut before[cols.clone()]), (&marks[rows.clone()], &mut audit.below[cols])];
                    audit.least = audit.least.min(row_and_column_sums(block, &ONES, degrees, down));
                }
            }
        }
        let mut corner = Matrix::zeros(height, height)?;
        for (rows, own) in groups {
            let block = self.blocks.read(rows.clone(), rows.clone(), &mut panel)?;
            for (a, i) in rows.clone().enumerate() {
                rows.clone().for_each(|j| audit.note(i, j, block.at(a, j - rows.start), marks));
                (0..a).for_each(|b| corner[(a, b)] = block.at(a, b));
            }
            let lower = corner.view().rows(0..rows.len()).cols(0..rows.len());
            Laplacian::absorb(sums.reborrow().rows(own), lower, centered.view().rows(rows.clone()));
            for cols in partition::cut_range(rows.end..self.size, WIDTH) {
                let block = self.blocks.read(rows.clone(), cols.clone(), &mut panel)?;
                audit.least =
                    audit.least.min(row_and_column_sums(block, &marks[cols], &mut audit.right[rows.clone()], []));
            }
        }
        Ok(audit)
    }

    fn inspect(&self) -> Result<f64> {
        let (source, nanos) = (self.blocks.source, (self.size as f64).powi(2) * 2.0 * CELL_NANOS);
        let part = |rows: Range<usize>| {
            let mut seen = Inspection::default();
            let (one, other) = (&mut Panel::rows(SQUARE, SQUARE)?, &mut Panel::rows(SQUARE, SQUARE)?);
            for cols in partition::cut(rows.end, SQUARE) {
                let block = self.blocks.read(rows.clone(), cols.clone(), one)?;
                let image = self.blocks.read(cols.clone(), rows.clone(), other)?;
                for (a, i) in rows.clone().enumerate() {
                    for (b, j) in (cols.start..cols.end.min(i)).enumerate() {
                        seen.see(if source.transposed { (j, i) } else { (i, j) }, block.at(a, b), image.at(b, a))?;
                    }
                }
            }
            Ok(seen)
        };
        let seen = pool::reduce(partition::cut(self.size, SQUARE), nanos, part, |all, part| {
            all.merge(&part);
            Ok(())
        })?;
        seen.conclude(source.table.is_single())
    }
}

impl Links for Dense<'_> {
    fn laplacian(&mut self, points: &Points) -> Result<Option<Laplacian>> {
        let (centered, marks, step) = (points.centered(self.size)?, marks(self.size)?, self.part_rows());
        let mut sums = Matrix::zeros(self.size, centered.cols())?;
        let nanos = (self.size as f64).powi(2) * (CELL_NANOS + centered.cols() as f64 / 2.0 * FMA_NANOS);
        let outputs: Vec<ViewMut> = sums.view_padded().blocks(step).collect();
        let parts = late_first(self.size, step).zip(outputs.into_iter().rev());
        let sweep = |(part, sums)| self.sweep(part, sums, &centered, &marks);
        let audit = pool::reduce(parts, nanos, sweep, |all, part| {
            all.merge(&part);
            Ok(())
        })?;
        self.unit = Some(if audit.passes() { 1.0 } else { self.inspect()? });
        Ok(audit.is_moderate().then_some(Laplacian { sums, degrees: audit.degrees }))
    }

    fn list_all(&mut self, _: &Points) -> Result<()> {
        (self.unit, self.listed) = (Some(self.unit.map_or_else(|| self.inspect(), Ok)?), true);
        Ok(())
    }

    fn edges(&self, _: &Points, rows: Range<usize>, visit: Visit) -> Result<()> {
        let Some(unit) = self.unit.filter(|_| self.listed) else { return Ok(()) };
        let (mut panel, mut edges) = (Panel::rows(FEW_ROWS, WIDTH)?, Vec::new());
        for rows in partition::cut_range(rows, FEW_ROWS) {
            pool::checkpoint()?;
            for cols in partition::cut(rows.end, WIDTH) {
                let block = self.blocks.read(rows.clone(), cols.clone(), &mut panel)?;
                for (a, i) in rows.clone().enumerate() {
                    let weights = (cols.start..cols.end.min(i)).map(|j| (j, block.at(a, j - cols.start)));
                    edges.clear();
                    edges.extend(weights.filter(|edge| edge.1 > 0.0).map(|(j, weight)| (j, weight.sqrt() * unit)));
                    visit(i, &edges)?;
                }
            }
        }
        Ok(())
    }

    fn count(&self) -> f64 {
        if self.listed { (self.size as f64).powi(2) / 2.0 } else { 0.0 }
    }
}
