//! Standardised sparse rows Z, or their transpose, as A = D S E - a bᵀ, where S holds the cells and D and E are diagonal.
//!
//! The *inner* axis is that of A's rows, which is cut into tiles and summed over in Aᵀ A. The *outer* one is the other.

use std::sync::atomic::{AtomicBool, Ordering};

use super::cells::Buffers;
use super::compressed::Compressed;
use super::tiles::{GROUP, LINE_NANOS, STRIP_NANOS, Tiles};
use crate::Result;
use crate::kernel::blocks::{self, CELL_NANOS};
use crate::kernel::matrix::{Matrix, View, ViewMut};
use crate::kernel::simd::{Real, dispatch};
use crate::kernel::{pool, vector};

/// One axis's diagonal, and its factor of the term of rank one. `None` stands for ones.
#[derive(Clone, Copy, Default)]
pub struct Axis<'a> {
    pub scales: Option<&'a [f64]>,
    pub means: Option<&'a [f64]>,
}

impl<'a> Axis<'a> {
    /// The axis of rows, whose weights have these roots.
    pub fn of_rows(roots: Option<&'a [f64]>) -> Self {
        Self { scales: roots, means: roots }
    }

    pub fn of_columns(gains: &'a [f64], means: &'a [f64]) -> Self {
        Self { scales: Some(gains), means: Some(means) }
    }

    #[inline(always)]
    pub fn at(&self, i: usize) -> (f64, f64) {
        (self.scales.map_or(1.0, |scales| scales[i]), self.means.map_or(1.0, |means| means[i]))
    }
}

/// Up to [`GROUP`] vectors V on the outer axis, ready for a product: the rows of E V, and bᵀ V.
pub struct Group {
    scaled: Matrix,
    shift: [f64; GROUP],
}

impl Group {
    /// The rows of `vectors`, in groups.
    pub fn all(vectors: View, outer: Axis) -> impl Iterator<Item = Result<Self>> {
        blocks::cut(vectors.shape().0, GROUP).map(move |group| Self::new(vectors.rows(group), outer))
    }

    fn new(vectors: View, outer: Axis) -> Result<Self> {
        let (count, size) = vectors.shape();
        let mut scaled = Matrix::zeros(size, count)?;
        let part = |(index, mut rows): (usize, ViewMut)| {
            let (first, mut shift) = (index * RUN, [0.0; GROUP]);
            for i in 0..rows.shape().0 {
                let (scale, mean) = outer.at(first + i);
                for (c, (scaled, shift)) in rows.row(i).iter_mut().zip(&mut shift).enumerate() {
                    let value = vectors.at(c, first + i);
                    *scaled = scale * value;
                    *shift += mean * value;
                }
            }
            Ok(shift)
        };
        let nanos = (size * count) as f64 * 2.0 * CELL_NANOS;
        let shift = pool::reduce(scaled.view_mut().blocks(RUN).enumerate(), nanos, part, |total, part| {
            vector::add_multiple(total, 1.0, &part);
            Ok(())
        })?;
        Ok(Self { scaled, shift })
    }
}

/// Places on the outer axis that one task rearranges.
const RUN: usize = 1024;

/// The time of one product of `matrix` with `count` vectors, on one core.
pub fn product_nanos(matrix: &Compressed, count: usize) -> f64 {
    /// Dense rows beyond the second-level cache take longer, by up to this factor at this many bytes.
    const FAR: (f64, f64) = (4.0, 16e6);
    let ((rows, cols), strips) = (matrix.shape(), count.div_ceil(8) as f64);
    let bytes = 64.0 * strips.min((GROUP / 8) as f64) * rows.min(cols) as f64;
    let entry = STRIP_NANOS * (1.0 + (FAR.0 - 1.0) * (bytes / FAR.1).min(1.0));
    let starts = (matrix.lines() * count.div_ceil(GROUP)) as f64 * LINE_NANOS;
    strips * (matrix.entries() as f64 * entry + (rows + cols) as f64 * 8.0 * CELL_NANOS) + starts
}

pub struct Centered<'a> {
    pub tiles: Tiles<'a>,
    pub inner: Axis<'a>,
    pub outer: Axis<'a>,
}

impl Centered<'_> {
    /// The tile of S times E V, in `room`, whose rows are as wide as the group's.
    fn product<'r>(&self, tile: usize, group: &Group, room: &'r mut Matrix, buffers: &mut Buffers) -> &'r mut [f64] {
        let width = group.scaled.stride();
        let sums = &mut room.padded_mut()[..self.tiles.range(tile..tile + 1).len() * width];
        sums.fill(0.0);
        self.tiles.multiply(tile, false, width / 8, group.scaled.padded(), sums, buffers);
        sums
    }

    /// Sets `out` to A V, each column times its `unit`. Tells whether all is finite, which it is not after NaN or infinity.
    pub fn project<T: Real>(&self, groups: &[Group], units: &[f64], out: ViewMut<T>) -> Result<bool> {
        let (nanos, finite) = (product_nanos(&self.tiles.cells.matrix, units.len()), AtomicBool::new(true));
        let (mut parts, mut rest) = (Vec::new(), out);
        for tiles in self.tiles.parts(nanos, 0.0) {
            let (part, after) = rest.split(self.tiles.range(tiles.clone()).len());
            parts.push((tiles, part));
            rest = after;
        }
        let workspace = || Ok((Matrix::zeros(self.tiles.longest(), units.len().min(GROUP))?, Buffers::default()));
        pool::for_each_with(parts.into_iter(), nanos, workspace, |(room, buffers), (tiles, mut out)| {
            let first = self.tiles.range(tiles.clone()).start;
            for (group, columns) in groups.iter().zip(blocks::cut(units.len(), GROUP)) {
                let units = &units[columns.clone()];
                for tile in tiles.clone() {
                    pool::checkpoint()?;
                    let sums = self.product(tile, group, room, buffers).chunks_exact(group.scaled.stride());
                    let mut sound = true;
                    dispatch!(_ => for (i, sums) in self.tiles.range(tile..tile + 1).zip(sums) {
                        let ((scale, mean), out) = (self.inner.at(i), &mut out.row(i - first)[columns.clone()]);
                        sound &= sums[0].is_finite();
                        for (((out, sum), shift), unit) in out.iter_mut().zip(sums).zip(&group.shift).zip(units) {
                            *out = T::from_f64((scale * sum - mean * shift) * unit);
                        }
                    });
                    finite.fetch_and(sound, Ordering::Relaxed);
                }
            }
            Ok(())
        })?;
        Ok(finite.into_inner())
    }

    /// Sets `out` to A times the transpose of `vectors`.
    pub fn scores(&self, vectors: View, out: ViewMut) -> Result<()> {
        let groups: Vec<Group> = Group::all(vectors, self.outer).collect::<Result<_>>()?;
        self.project(&groups, &vec![1.0; vectors.shape().0], out).map(drop)
    }

    /// The rows of `vectors` times Aᵀ A. Each tile is multiplied forth and back while it is in the cache.
    pub fn apply(&self, vectors: View) -> Result<Matrix> {
        let mut images = Matrix::zeros(vectors.shape().0, self.tiles.size())?;
        for (group, mut images) in Group::all(vectors, self.outer).zip(images.view_mut().blocks(GROUP)) {
            let (total, shift) = self.forth_and_back(&group?)?;
            for places in blocks::cut(self.tiles.size(), 64) {
                for c in 0..total.cols() {
                    for (image, j) in images.row(c)[places.clone()].iter_mut().zip(places.clone()) {
                        let (scale, mean) = self.outer.at(j);
                        *image = scale * total[(j, c)] - mean * shift[c];
                    }
                }
            }
        }
        Ok(images)
    }

    /// Sᵀ D T and aᵀ T, for the scores T = A V.
    fn forth_and_back(&self, group: &Group) -> Result<(Matrix, [f64; GROUP])> {
        let (count, width) = (group.scaled.cols(), group.scaled.stride());
        let nanos = 2.0 * product_nanos(&self.tiles.cells.matrix, count);
        let part = |tiles: std::ops::Range<usize>| {
            let (mut total, mut shift) = (Matrix::zeros(self.tiles.size(), count)?, [0.0; GROUP]);
            let (mut room, mut buffers) = (Matrix::zeros(self.tiles.longest(), count)?, Buffers::default());
            for tile in tiles {
                pool::checkpoint()?;
                let (sums, mut run) = (self.product(tile, group, &mut room, &mut buffers), [0.0; GROUP]);
                dispatch!(_ => for (i, sums) in self.tiles.range(tile..tile + 1).zip(sums.chunks_exact_mut(width)) {
                    let (scale, mean) = self.inner.at(i);
                    let strips = sums.as_chunks_mut::<8>().0.iter_mut().zip(group.shift.as_chunks::<8>().0);
                    for ((sums, shift), run) in strips.zip(run.as_chunks_mut::<8>().0) {
                        let scores: [f64; 8] = std::array::from_fn(|c| scale * sums[c] - mean * shift[c]);
                        *run = std::array::from_fn(|c| run[c] + mean * scores[c]);
                        *sums = scores.map(|score| scale * score);
                    }
                });
                vector::add_multiple(&mut shift, 1.0, &run);
                self.tiles.multiply(tile, true, width / 8, sums, total.padded_mut(), &mut buffers);
            }
            Ok((total, shift))
        };
        let parts = self.tiles.parts(nanos, (self.tiles.size() * width) as f64 * 3.0 * CELL_NANOS);
        pool::reduce(parts, nanos, part, |total, part| {
            vector::add_multiple(total.0.padded_mut(), 1.0, part.0.padded());
            vector::add_multiple(&mut total.1, 1.0, &part.1);
            Ok(())
        })
    }
}
