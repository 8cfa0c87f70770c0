//! Weights 1 / distance^power, made a tile at a time.
//!
//! Squared distances come from products, as |x|² + |y|² - 2 x·y. Where that cancels, so would the Laplacian form. Such
//! *near* pairs are left out of it, and become edges whose lengths are measured from their differences.

use std::ops::Range;

use super::links::{Laplacian, Links, Points, Visit};
use super::terms::late_first;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::distance::inverse_power::InversePower;
use crate::kernel::distance::pairs::{Edge, padded_row, row_and_column_sums, squared_distance, squared_distances};
use crate::kernel::distance::tile::PointSet;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::Real;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{memory, partition, pool};

/// A pair is near if its squared distance is under this share of |x|² + |y|². Others lose at most 8 bits.
const NEAR: f64 = 1.0 / 256.0;
/// So is one that would weigh more than this, or whose squared distance would be under its inverse.
const MAX_WEIGHT: f64 = 1e100;
/// A sum of squares above this has lost nothing to underflow, and any other does not once its terms are multiplied by
/// this.
const SAFE_SQUARE: f64 = 1e-280;
const MAGNIFIER: f64 = 1e150;
/// Rows closer than this, where the furthest are about 1 apart, count as identical: their weight has no float.
const IDENTICAL: f64 = 1e-290;
/// Rows of a task, and the shape of a block, which stays in the first-level cache. Its height divides its width.
const BAND: usize = 256;
const HEIGHT: usize = 32;
const WIDTH: usize = 96;

pub(super) struct InverseDistance {
    power: f64,
    /// From the points to units in which no distance exceeds 1, so that no weight underflows. Padded.
    inverse_scales: Vec<f64>,
    far: Option<FarPairs>,
    /// For each band of rows, which tiles hold near pairs.
    near: Vec<Vec<bool>>,
    /// The unit of length for edges.
    unit: f64,
    rows: usize,
}

/// The points as the pair tile takes them, and its epilogue, for the pairs that are not near.
struct FarPairs {
    /// These three have zeros up to a whole tile. The second is the transpose of the first, and the norms are squared.
    centered: Matrix,
    points: Panel,
    norms: Vec<f64>,
    epilogue: InversePower,
}

impl InverseDistance {
    pub fn new(power: f64) -> Self {
        Self { power, inverse_scales: Vec::new(), far: None, near: Vec::new(), unit: 1.0, rows: 0 }
    }

    /// Sets the inverse scales, and returns the squared norms.
    fn measure(&mut self, points: &Points) -> Result<Vec<f64>> {
        self.rows = points.rows.rows();
        self.inverse_scales = points.inverse_scales.clone();
        self.inverse_scales.resize(self.inverse_scales.len().next_multiple_of(f64::STRIP), 0.0);
        let mut norms = memory::zeros::<f64>(self.rows.next_multiple_of(WIDTH))?;
        for (i, norm) in norms[..self.rows].iter_mut().enumerate() {
            *norm = squared_distance(padded_row(&points.rows, i), padded_row(&points.center, 0), &self.inverse_scales);
        }
        // No norm then exceeds a half, and so no distance exceeds 1.
        let shrink = 0.25 / level1::largest(&norms).max(SAFE_SQUARE);
        level1::scale(&mut norms, shrink);
        level1::scale(&mut self.inverse_scales, shrink.sqrt());
        Ok(norms)
    }

    /// Gives each edge from row `i` its length, and drops those to identical rows.
    fn lengths(&self, points: &Points, i: usize, edges: &mut Vec<Edge>) {
        let x = padded_row(&points.rows, i);
        squared_distances(x, &points.rows, &self.inverse_scales, edges);
        edges.retain_mut(|(j, length)| {
            *length = if *length > SAFE_SQUARE {
                length.sqrt()
            } else {
                let steps = x.iter().zip(padded_row(&points.rows, *j)).zip(&self.inverse_scales);
                steps.map(|((x, y), inverse_scale)| ((x - y) * MAGNIFIER * inverse_scale).powi(2)).sum::<f64>().sqrt()
                    / MAGNIFIER
            };
            *length > IDENTICAL
        });
    }

    /// The edges from row `i` to all before it, with their lengths.
    fn all_lengths(&self, points: &Points, i: usize) -> Result<Vec<Edge>> {
        let mut edges = (0..i).map(|j| (j, 0.0)).collect();
        self.lengths(points, i, &mut edges);
        pool::checkpoint().map(|()| edges)
    }

    /// The square root of the weight, but for a common factor that leaves a pair at the unit distance an edge of length
    /// 1.
    #[inline]
    fn sqrt_weight(&self, distance: f64) -> f64 {
        match self.power {
            1.0 => 1.0 / distance.sqrt(),
            2.0 => 1.0 / distance,
            power => (distance / self.unit).powf(-power / 2.0) / self.unit,
        }
    }

    /// Calls `visit(rows, cols, weights, whether some are near)` for the blocks of `band` in the `wanted` tiles.
    ///
    /// Near pairs, and those outside the lower triangle, have weight 0. The bits do not depend on the band.
    fn weigh(
        &self,
        far: &FarPairs,
        band: Range<usize>,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(Range<usize>, Range<usize>, View, bool) -> Result<()>,
    ) -> Result<()> {
        let (FarPairs { centered, points, norms, epilogue }, first) = (far, band.start / HEIGHT * HEIGHT);
        let (cols, span) = (centered.cols(), (band.end - first).next_multiple_of(HEIGHT));
        let doubled =
            |j: usize, i: usize| -2.0 * self.inverse_scales[j] * self.inverse_scales[j] * centered[(first + i, j)];
        let (left, mut weights) =
            (Panel::of(Matrix::from_fn(cols, span, doubled)?.view())?, Matrix::zeros(HEIGHT, WIDTH)?);
        for start in (0..band.end - 1).step_by(WIDTH).filter(|start| wanted(start / WIDTH)) {
            pool::checkpoint()?;
            let across =
                PointSet { points: points.operand().lanes(start..start + WIDTH), norms: &norms[start..][..WIDTH] };
            let tile = start..self.rows.min(start + WIDTH);
            for top in (first..band.end).step_by(HEIGHT).filter(|top| top + HEIGHT > start + 1) {
                let points = left.operand().lanes(top - first..top - first + HEIGHT);
                let mut near =
                    epilogue.weigh(weights.view_mut(), PointSet { points, norms: &norms[top..][..HEIGHT] }, across);
                let rows = top.max(band.start)..band.end.min(top + HEIGHT);
                if top < start + WIDTH || rows.len() < HEIGHT {
                    // Only the band's pairs in the triangle count. Each row is near itself.
                    near = false;
                    for i in rows.clone() {
                        let (before, after) = weights.row_mut(i - top).split_at_mut(i.saturating_sub(start).min(WIDTH));
                        near |= before.contains(&0.0);
                        after.fill(0.0);
                    }
                }
                let block = weights.view().rows(rows.start - top..rows.end - top).cols(0..tile.len());
                visit(rows, tile.clone(), block, near)?;
            }
        }
        Ok(())
    }
}

impl Links for InverseDistance {
    fn laplacian(&mut self, points: &Points) -> Result<Option<Laplacian>> {
        let (rows, cols) = points.rows.view().shape();
        let epilogue =
            InversePower { power: self.power, share: NEAR, floor: MAX_WEIGHT.powf(-2.0 / self.power.max(2.0)) };
        let (norms, centered) = (self.measure(points)?, points.centered(rows.next_multiple_of(WIDTH))?);
        let far = FarPairs { points: Panel::of(centered.view().t())?, centered, norms, epilogue };
        let mut sums = Matrix::zeros(rows, cols)?;
        let outputs: Vec<ViewMut> = sums.view_padded().blocks(BAND).collect();
        let sweep = |(band, mut sums): (Range<usize>, ViewMut)| {
            let (mut degrees, mut own) = (memory::zeros::<f64>(rows.min(band.end + WIDTH))?, vec![0.0; band.len()]);
            let mut near = vec![false; band.end.div_ceil(WIDTH)];
            let add = |rows: Range<usize>, cols: Range<usize>, weights: View, any: bool| {
                let rows = rows.start - band.start..rows.end - band.start;
                near[cols.start / WIDTH] |= any;
                Laplacian::absorb(sums.reborrow().rows(rows.clone()), weights, far.centered.view().rows(cols.clone()));
                row_and_column_sums(weights, &[1.0; WIDTH], &mut own[rows], [(&[1.0; WIDTH], &mut degrees[cols])]);
                Ok(())
            };
            self.weigh(&far, band.clone(), |_| true, add)?;
            level1::add_multiple(&mut degrees[band], 1.0, &own);
            Ok((degrees, vec![near]))
        };
        let nanos = (rows as f64).powi(2) * (CELL_NANOS + cols as f64 * FMA_NANOS);
        let bands = late_first(rows, BAND).zip(outputs.into_iter().rev());
        let (degrees, mut near) = pool::reduce(bands, nanos, sweep, |all, (degrees, near)| {
            level1::add_multiple(&mut all.0[..degrees.len()], 1.0, &degrees);
            all.1.extend(near);
            Ok(())
        })?;
        near.reverse();
        (self.far, self.near) = (Some(far), near);
        Ok(Some(Laplacian { sums, degrees }))
    }

    fn list_all(&mut self, points: &Points) -> Result<()> {
        self.measure(points)?;
        self.far = None;
        // Above this power the closest pair has the longest edge, which could overflow.
        if self.power > 2.0 {
            let closest = |mut band: Range<usize>| {
                band.try_fold(1.0, |least: f64, i| {
                    Ok(self.all_lengths(points, i)?.iter().fold(least, |least, edge| least.min(edge.1)))
                })
            };
            let nanos = self.count() * self.inverse_scales.len() as f64 * CELL_NANOS;
            self.unit = pool::reduce(late_first(self.rows, partition::GRAIN), nanos, closest, |least, part| {
                *least = least.min(part);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn edges(&self, points: &Points, rows: Range<usize>, visit: Visit) -> Result<()> {
        let mut list = |i: usize, edges: &mut [Edge]| {
            edges.iter_mut().for_each(|(_, length)| *length = self.sqrt_weight(*length));
            visit(i, edges)
        };
        let Some(far) = &self.far else {
            return { rows }.try_for_each(|i| list(i, &mut self.all_lengths(points, i)?));
        };
        let mut edges = Vec::new();
        let mut list_near = |rows: Range<usize>, cols: Range<usize>, weights: View, any: bool| {
            for (a, i) in rows.enumerate().filter(|_| any) {
                // Near pairs come in no order, so a branch on each would be mispredicted.
                edges.resize(WIDTH, (0, 0.0));
                let mut count = 0;
                for j in cols.start..cols.end.min(i) {
                    edges[count].0 = j;
                    count += usize::from(weights.at(a, j - cols.start) == 0.0);
                }
                edges.truncate(count);
                self.lengths(points, i, &mut edges);
                list(i, &mut edges)?;
            }
            Ok(())
        };
        for (index, near) in self.near.iter().enumerate().filter(|(_, near)| near.contains(&true)) {
            let band = rows.start.max(index * BAND)..rows.end.min((index + 1) * BAND);
            if !band.is_empty() {
                self.weigh(far, band, |tile| near[tile], &mut list_near)?;
            }
        }
        Ok(())
    }

    fn count(&self) -> f64 {
        match self.far {
            // Finding the near pairs of a tile costs about as much as an edge for every eighth of its pairs.
            Some(_) => {
                (self.near.iter().flatten().filter(|&&near| near).count() * BAND.min(self.rows) * WIDTH / 8) as f64
            }
            None => (self.rows as f64).powi(2) / 2.0,
        }
    }

    fn is_averaged(&self) -> bool {
        false
    }
}
