//! Standardised sparse rows Z, or their transpose, as A = D S E - a bᵀ, where S holds the cells and D and E are diagonal.
//!
//! The *inner* axis is that of A's rows, which is cut into tiles and summed over in Aᵀ A. The *outer* one is the other.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::cells::Buffers;
use super::compressed::Compressed;
use super::tiles::{LINE_NANOS, Tiles};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::simd::{Real, dispatch};
use crate::kernel::skinny::threaded;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{partition, pool};

/// The most vectors that one product takes: their sums stay in registers.
const GROUP: usize = 32;

/// One axis's diagonal, and its factor of the term of rank one. `None` stands for ones.
#[derive(Clone, Copy, Default)]
pub struct Axis<'a> {
    pub scales: Option<&'a [f64]>,
    pub means: Option<&'a [f64]>,
}

impl<'a> Axis<'a> {
    /// The axis of rows. `sqrt_weights` are the square roots of their weights.
    pub fn of_rows(sqrt_weights: Option<&'a [f64]>) -> Self {
        Self { scales: sqrt_weights, means: sqrt_weights }
    }

    pub fn of_columns(inverse_scales: &'a [f64], means: &'a [f64]) -> Self {
        Self { scales: Some(inverse_scales), means: Some(means) }
    }

    #[inline(always)]
    pub fn at(&self, i: usize) -> (f64, f64) {
        (self.scales.map_or(1.0, |scales| scales[i]), self.means.map_or(1.0, |means| means[i]))
    }
}

/// The width of the rows that hold `count` vectors, up to [`GROUP`], side by side.
fn width(count: usize) -> usize {
    if count <= 4 { count.next_power_of_two().max(2) } else { count.next_multiple_of(8).min(GROUP) }
}

/// Calls a function with the width for `$count` vectors as its last generic argument.
macro_rules! with_width {
    ($count:expr, $($function:ident)::+ <$($type:ty),*> $arguments:tt) => {
        match width($count) {
            2 => $($function)::+::<$($type,)* 2> $arguments,
            4 => $($function)::+::<$($type,)* 4> $arguments,
            8 => $($function)::+::<$($type,)* 8> $arguments,
            16 => $($function)::+::<$($type,)* 16> $arguments,
            24 => $($function)::+::<$($type,)* 24> $arguments,
            _ => $($function)::+::<$($type,)* GROUP> $arguments,
        }
    };
}

/// Rows without padding, which start on a cache line.
struct PackedRows(Matrix);

impl PackedRows {
    fn zeros(rows: usize, width: usize) -> Result<Self> {
        Matrix::zeros(1, rows * width).map(Self)
    }

    fn rows<const W: usize>(&self) -> &[[f64; W]] {
        self.0.row(0).as_chunks().0
    }

    fn rows_mut<const W: usize>(&mut self) -> &mut [[f64; W]] {
        self.0.row_mut(0).as_chunks_mut().0
    }
}

/// Up to [`GROUP`] vectors V on the outer axis, ready for a product: the rows of E V, and bᵀ V.
pub struct Group {
    scaled: PackedRows,
    shift: [f64; GROUP],
}

impl Group {
    /// The rows of `vectors`, in groups.
    pub fn all(vectors: View, outer: Axis) -> Result<Vec<Self>> {
        partition::cut(vectors.shape().0, GROUP)
            .map(|group| with_width!(group.len(), Self::new<>(vectors.rows(group), outer)))
            .collect()
    }

    fn new<const W: usize>(vectors: View, outer: Axis) -> Result<Self> {
        /// The places that one task copies.
        const RUN: usize = 2048;
        let (count, size) = vectors.shape();
        let mut scaled = PackedRows::zeros(size, W)?;
        let part = |(index, rows): (usize, &mut [[f64; W]])| {
            let mut shift = [0.0; GROUP];
            for (j, row) in (index * RUN..).zip(rows) {
                let (scale, mean) = outer.at(j);
                for c in 0..W.min(count) {
                    row[c] = scale * vectors.at(c, j);
                    shift[c] += mean * vectors.at(c, j);
                }
            }
            Ok(shift)
        };
        let nanos = (size * count) as f64 * 2.0 * CELL_NANOS;
        let shift = pool::reduce(scaled.rows_mut().chunks_mut(RUN).enumerate(), nanos, part, |total, part| {
            level1::add_multiple(total, 1.0, &part);
            Ok(())
        })?;
        Ok(Self { scaled, shift })
    }
}

/// The time of one product of `matrix` with `count` vectors, on one core.
pub fn product_nanos(matrix: &Compressed, count: usize) -> f64 {
    /// To read an entry, and to multiply it with one more vector.
    const ENTRY_NANOS: (f64, f64) = (0.7, 0.11);
    /// Dense rows beyond the second-level cache take longer, by up to this factor at this many bytes.
    const FAR: (f64, f64) = (4.0, 16e6);
    let ((rows, cols), groups, width) = (matrix.shape(), count.div_ceil(GROUP) as f64, width(count) as f64);
    let far = 1.0 + (FAR.0 - 1.0) * (8.0 * width * rows.min(cols) as f64 / FAR.1).min(1.0);
    let entries = matrix.entries() as f64 * far * (ENTRY_NANOS.0 + width * ENTRY_NANOS.1);
    groups * (entries + matrix.lines() as f64 * LINE_NANOS + (rows + cols) as f64 * width * CELL_NANOS)
}

/// Room for the scores of one tile, and for reading its lines.
pub struct Workspace {
    room: PackedRows,
    pub buffers: Buffers,
}

/// The matrix A of this module's header.
pub struct Centered<'a> {
    pub tiles: Tiles<'a>,
    pub inner: Axis<'a>,
    pub outer: Axis<'a>,
}

impl Centered<'_> {
    /// The rows of A V that `tile` makes, written to `room`.
    fn tile_scores<'r, const W: usize>(
        &self,
        tile: usize,
        group: &Group,
        room: &'r mut PackedRows,
        buffers: &mut Buffers,
    ) -> Result<&'r mut [[f64; W]]> {
        pool::checkpoint()?;
        let rows = self.tiles.range(tile..tile + 1);
        let sums = &mut room.rows_mut()[..rows.len()];
        sums.as_flattened_mut().fill(0.0);
        self.tiles.multiply(tile, false, group.scaled.rows(), sums, buffers);
        let shift: [f64; W] = std::array::from_fn(|c| group.shift[c]);
        dispatch!(_ => for (i, sums) in rows.clone().zip(&mut *sums) {
            let (scale, mean) = self.inner.at(i);
            (0..W).for_each(|c| sums[c] = scale * sums[c] - mean * shift[c]);
        });
        Ok(sums)
    }

    /// Sets `out` to A V, each column times its `unit`. Tells whether A V is finite, which it is not after NaN or infinity.
    pub fn project<T: Real>(&self, groups: &[Group], units: &[f64], out: ViewMut<T>) -> Result<bool> {
        let (nanos, finite) = (product_nanos(&self.tiles.cells.matrix, units.len()), AtomicBool::new(true));
        let (mut parts, mut rest) = (Vec::new(), out);
        for tiles in self.tiles.parts(nanos, 0.0) {
            let (part, after) = rest.split(self.tiles.range(tiles.clone()).len());
            parts.push((tiles, part));
            rest = after;
        }
        let workspace = || self.workspace(units.len());
        pool::for_each_with(parts.into_iter(), nanos, workspace, |space, (tiles, out)| {
            finite.fetch_and(self.project_tiles(tiles, groups, units, out, space)?, Ordering::Relaxed);
            Ok(())
        })?;
        Ok(finite.into_inner())
    }

    /// Room for one thread to multiply tiles with `count` vectors.
    pub fn workspace(&self, count: usize) -> Result<Workspace> {
        Ok(Workspace { room: PackedRows::zeros(self.tiles.longest(), width(count))?, buffers: self.tiles.buffers()? })
    }

    /// As [`Self::project`], for the rows of `tiles` alone, and on this thread.
    pub fn project_tiles<T: Real>(
        &self,
        tiles: Range<usize>,
        groups: &[Group],
        units: &[f64],
        mut out: ViewMut<T>,
        space: &mut Workspace,
    ) -> Result<bool> {
        let mut finite = true;
        for (group, columns) in groups.iter().zip(partition::cut(units.len(), GROUP)) {
            let (units, out) = (&units[columns.clone()], out.reborrow().cols(columns));
            finite &= with_width!(units.len(), Self::project_group<T>(self, tiles.clone(), group, units, out, space))?;
        }
        Ok(finite)
    }

    fn project_group<T: Real, const W: usize>(
        &self,
        tiles: Range<usize>,
        group: &Group,
        units: &[f64],
        mut out: ViewMut<T>,
        Workspace { room, buffers }: &mut Workspace,
    ) -> Result<bool> {
        let (mut row, mut finite) = (0, true);
        for tile in tiles {
            for scores in self.tile_scores::<W>(tile, group, room, buffers)? {
                out.row(row)
                    .iter_mut()
                    .zip(&*scores)
                    .zip(units)
                    .for_each(|((out, score), unit)| *out = T::from_f64(score * unit));
                (row, finite) = (row + 1, finite & scores[0].is_finite());
            }
        }
        Ok(finite)
    }

    /// Sets `out` to A times the transpose of `vectors`.
    pub fn scores(&self, vectors: View, out: ViewMut) -> Result<()> {
        self.project(&Group::all(vectors, self.outer)?, &vec![1.0; vectors.shape().0], out).map(drop)
    }

    /// The rows of `vectors` times Aᵀ A.
    pub fn apply(&self, vectors: View) -> Result<Matrix> {
        let mut images = Matrix::zeros(vectors.shape().0, self.tiles.size())?;
        for (group, out) in partition::cut(vectors.shape().0, GROUP).zip(images.view_mut().blocks(GROUP)) {
            with_width!(group.len(), Self::apply_group<>(self, vectors.rows(group), out))?;
        }
        Ok(images)
    }

    /// Sums Sᵀ D T and aᵀ T over the scores T. Each tile and then its transpose are multiplied while it is in the cache.
    fn apply_group<const W: usize>(&self, vectors: View, out: ViewMut) -> Result<()> {
        let (group, size) = (Group::new::<W>(vectors, self.outer)?, self.tiles.size());
        let (nanos, part_nanos) =
            (2.0 * product_nanos(&self.tiles.cells.matrix, W), (size * W) as f64 * 3.0 * CELL_NANOS);
        let part = |tiles: Range<usize>| {
            let (mut total, mut shift) = (PackedRows::zeros(size, W)?, [0.0; W]);
            let Workspace { mut room, mut buffers } = self.workspace(W)?;
            for tile in tiles {
                let scores = self.tile_scores::<W>(tile, &group, &mut room, &mut buffers)?;
                let run = dispatch!(_ => {
                    let mut run = [0.0; W];
                    for (i, scores) in self.tiles.range(tile..tile + 1).zip(&mut *scores) {
                        let (scale, mean) = self.inner.at(i);
                        (0..W).for_each(|c| (run[c], scores[c]) = (run[c] + mean * scores[c], scale * scores[c]));
                    }
                    run
                });
                level1::add_multiple(&mut shift, 1.0, &run);
                self.tiles.multiply(tile, true, scores, total.rows_mut(), &mut buffers);
            }
            Ok((total, shift))
        };
        let (total, shift) = pool::reduce(self.tiles.parts(nanos, part_nanos), nanos, part, |total, part| {
            level1::add_multiple(total.0.0.padded_mut(), 1.0, part.0.0.padded());
            level1::add_multiple(&mut total.1, 1.0, &part.1);
            Ok(())
        })?;
        threaded::for_each_stretch(out, part_nanos, |places, images| {
            for (c, images) in images.iter_mut().enumerate() {
                for ((image, sums), j) in images.iter_mut().zip(&total.rows::<W>()[places.clone()]).zip(places.clone())
                {
                    let (scale, mean) = self.outer.at(j);
                    *image = scale * sums[c] - mean * shift[c];
                }
            }
        })
    }
}
