//! Y += A X for a symmetric A and a few vectors X, like SYMM, from blocks of the triangle above the diagonal of A.
//!
//! A block is read once, where it lies, and serves for its mirror image too. Its rows need no padding and no common
//! stride, so it may be part of a condensed matrix. The lanes hold different vectors, and a strip of them is multiplied
//! in about the time that memory takes to deliver the entries.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::simd::prefetch::{FAR, touch};
use crate::kernel::simd::{CACHE_LINE, Real, Simd, dispatch, load, store};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::partition;

const STRIP: usize = f64::STRIP;
/// The most rows in a band. Their entries of X and Y fill half the registers of AVX-512.
const MAX_ROWS: usize = 8;
/// The rows that are fetched lie this far below those that are multiplied.
const ROWS_AHEAD: usize = 16;

/// Vectors in strips. A strip has a row for each entry, and then rows of zeros that fill the last band.
pub struct Strips {
    values: Matrix,
    count: usize,
    /// The entries that are held, end to end, and their number.
    stretches: [Range<usize>; 2],
    size: usize,
}

impl Strips {
    pub fn zeros(count: usize, size: usize) -> Result<Self> {
        Self::partial(count, 0..size, 0..0)
    }

    /// Zeros for only those entries that blocks within these `rows` and `cols` add to.
    pub fn partial(count: usize, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
        let stretches = [rows.clone(), if cols == rows { 0..0 } else { cols }];
        let size = stretches[0].len() + stretches[1].len();
        Ok(Self { values: Matrix::zeros(count.div_ceil(STRIP) * (size + MAX_ROWS), STRIP)?, count, stretches, size })
    }

    /// The row within a strip at which these `entries` start. They must lie in one stretch.
    fn place(&self, entries: Range<usize>) -> usize {
        let ([first, second], holds) =
            (&self.stretches, |all: &Range<_>| all.start <= entries.start && entries.end <= all.end);
        assert!(holds(first) || holds(second));
        if holds(first) { entries.start - first.start } else { first.len() + entries.start - second.start }
    }

    /// The row of `values` at which the strip of this `vector` starts.
    fn start(&self, vector: usize) -> usize {
        vector / STRIP * (self.size + MAX_ROWS)
    }

    /// The rows of `vectors`.
    pub fn of(vectors: View) -> Result<Self> {
        let mut strips = Self::zeros(vectors.rows, vectors.cols)?;
        for first in (0..strips.count).step_by(STRIP) {
            let (start, part) = (strips.start(first), vectors.rows(first..strips.count.min(first + STRIP)));
            strips.values.view_mut().rows(start..start + part.cols).cols(0..part.rows).assign(part.t());
        }
        Ok(strips)
    }

    /// A row for each vector.
    pub fn to_rows(&self) -> Result<Matrix> {
        let mut vectors = Matrix::zeros(self.count, self.size)?;
        for (number, mut part) in vectors.view_mut().blocks(STRIP).enumerate() {
            let start = self.start(number * STRIP);
            part.assign(self.values.view().rows(start..start + self.size).cols(0..part.rows).t());
        }
        Ok(vectors)
    }

    /// Adds `other`, all of whose entries are held here too.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        for vector in (0..self.count).step_by(STRIP) {
            for stretch in other.stretches.iter().filter(|stretch| !stretch.is_empty()) {
                let [to, from] =
                    [&*self, &other].map(|side| (side.start(vector) + side.place(stretch.clone())) * STRIP);
                let sums = &mut self.values.padded_mut()[to..][..stretch.len() * STRIP];
                level1::add_multiple(sums, 1.0, &other.values.padded()[from..]);
            }
        }
        Ok(())
    }
}

/// Part of the triangle above the diagonal.
pub struct Block<'a> {
    /// Consecutive rows, none of which is longer than the one before it.
    pub rows: Vec<&'a [f64]>,
    pub first_row: usize,
    /// The column before which all rows end.
    pub end: usize,
    /// With a number u here, a stored x stands for the entry (u x)².
    pub squared: Option<f64>,
}

impl Block<'_> {
    /// The entry that a stored number stands for.
    #[inline(always)]
    pub fn entry(&self, stored: f64) -> f64 {
        self.squared.map_or(stored, |unit| (stored * unit).powi(2))
    }

    /// Adds this block and its mirror image, times the whole vectors `x`, to `y`.
    pub fn multiply(&self, x: &Strips, y: &mut Strips) {
        assert!(x.count == y.count && x.stretches[0].start == 0);
        assert!(self.end.max(self.first_row + self.rows.len()) <= x.stretches[0].end);
        assert!(self.rows.is_sorted_by(|a, b| a.len() >= b.len()) && self.rows.iter().all(|row| row.len() <= self.end));
        dispatch!(simd => self.multiply_with(simd, x, y));
    }

    #[inline(always)]
    fn multiply_with<S: Simd>(&self, simd: S, x: &Strips, y: &mut Strips) {
        if const { S::f64s::LEN == STRIP } {
            self.multiply_bands::<S, MAX_ROWS>(simd, x, y);
        } else {
            self.multiply_bands::<S, { MAX_ROWS / 2 }>(simd, x, y);
        }
    }

    #[inline(always)]
    fn multiply_bands<S: Simd, const ROWS: usize>(&self, simd: S, x: &Strips, y: &mut Strips) {
        let Some(first_col) = self.rows.first().map(|row| self.end - row.len()) else { return };
        let (rows_place, cols_place) =
            (y.place(self.first_row..self.first_row + self.rows.len()), y.place(first_col..self.end));
        for (number, band) in self.rows.chunks(ROWS).enumerate() {
            let (first, mut rows, mut ahead) = (number * ROWS, [&band[0][..0]; ROWS], [0; ROWS]);
            rows[..band.len()].copy_from_slice(band);
            for i in 0..ROWS {
                let later = self.rows.get(first + ROWS_AHEAD + i).unwrap_or(&band[0]).as_ptr_range();
                // A row that starts within a cache line reaches one line further than the band's loop fetches.
                touch::<FAR>(later.end.addr() - 1);
                ahead[i] = later.start.addr();
            }
            for vector in (0..x.count).step_by(S::f64s::LEN) {
                let [from, to] = [x, &*y].map(|side| side.start(vector) * STRIP + vector % STRIP);
                let (x, y) = (x.values.padded()[from..].as_ptr(), y.values.padded_mut()[to..].as_mut_ptr());
                let totals = y.wrapping_add((rows_place + first) * STRIP);
                let y = y.wrapping_add(cols_place * STRIP).wrapping_sub(first_col * STRIP);
                // SAFETY: `multiply` has checked the lengths of the rows, and both strips hold the block's columns and
                // rows. Their padding covers the rest of a band.
                unsafe {
                    let mut sums = Band::new(simd, x, y, self.first_row + first, &ahead);
                    self.multiply_band(simd, &rows, &mut sums);
                    sums.finish(simd, totals);
                }
            }
        }
    }

    /// Entries that are squared, or cut by the diagonal or an edge, pass through a tile that stays in the first cache.
    ///
    /// # Safety
    /// No row is longer than the one before it, and `band` may touch all their columns.
    #[inline(always)]
    unsafe fn multiply_band<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        rows: &[&[f64]; ROWS],
        band: &mut Band<S, ROWS>,
    ) {
        let (whole, mut tile) = (rows[ROWS - 1].len() / STRIP * STRIP, [[0.0; STRIP]; ROWS]);
        let shared = self.end - whole;
        let starts = rows.map(|row| row[row.len() - whole..].as_ptr());
        // SAFETY: each row has `whole` entries from its start, and the caller vouches for the columns.
        unsafe {
            for cols in partition::cut_range(self.end - rows[0].len()..shared, STRIP) {
                for i in 0..ROWS {
                    for j in cols.clone() {
                        let place = (j + rows[i].len()).checked_sub(self.end);
                        tile[i][j - cols.start] = place.map_or(0.0, |place| self.entry(rows[i][place]));
                    }
                }
                band.add(simd, cols.start, cols.len(), |i, j| tile[i][j]);
            }
            let Some(unit) = self.squared else { return band.add(simd, shared, whole, |i, j| *starts[i].add(j)) };
            // With a known width the compiler would keep the tile in registers, and shuffle them.
            let width = std::hint::black_box(STRIP).min(STRIP);
            for first in (0..whole).step_by(STRIP) {
                for i in 0..ROWS {
                    for j in (0..STRIP).step_by(S::f64s::LEN) {
                        let scaled = load::<S, f64, f64>(simd, starts[i].add(first + j)) * unit;
                        store::<S, f64>(scaled * scaled, tile[i].as_mut_ptr().add(j));
                    }
                }
                band.add(simd, shared + first, width, |i, j| tile[i][j]);
            }
        }
    }
}

/// The product of one band of rows with one vector of lanes.
struct Band<'a, S: Simd, const ROWS: usize> {
    /// Each has a vector every [`STRIP`] values.
    x: *const f64,
    y: *mut f64,
    /// The entries of X for these rows, and what is to be added to theirs of Y.
    own: [S::f64s; ROWS],
    dots: [S::f64s; ROWS],
    /// The rows to fetch meanwhile, and the number of columns so far.
    ahead: &'a [usize; ROWS],
    done: usize,
}

impl<'a, S: Simd, const ROWS: usize> Band<'a, S, ROWS> {
    /// # Safety
    /// `x` is readable at these rows.
    #[inline(always)]
    unsafe fn new(simd: S, x: *const f64, y: *mut f64, first_row: usize, ahead: &'a [usize; ROWS]) -> Self {
        let [mut own, dots] = [[S::f64s::splat(simd, 0.0); ROWS]; 2];
        for i in 0..ROWS {
            // SAFETY: the caller vouches for it.
            own[i] = unsafe { load::<S, f64, f64>(simd, x.add((first_row + i) * STRIP)) };
        }
        Self { x, y, own, dots, ahead, done: 0 }
    }

    /// Adds `count` columns from `first` on. `entry(i, j)` is that of the band's row i in the j-th of them.
    ///
    /// # Safety
    /// `x` and `y` reach those columns.
    #[inline(always)]
    unsafe fn add(&mut self, simd: S, first: usize, count: usize, entry: impl Fn(usize, usize) -> f64) {
        for j in 0..count {
            touch::<FAR>(self.ahead[(self.done + j) % ROWS] + (self.done + j) / STRIP * CACHE_LINE);
            // SAFETY: the caller vouches for it.
            unsafe {
                let (x, y) = (self.x.add((first + j) * STRIP), self.y.add((first + j) * STRIP));
                let (across, mut sum) = (load::<S, f64, f64>(simd, x), load::<S, f64, f64>(simd, y));
                for i in 0..ROWS {
                    let entry = S::f64s::splat(simd, entry(i, j));
                    (self.dots[i], sum) = (entry.mul_add(across, self.dots[i]), entry.mul_add(self.own[i], sum));
                }
                store::<S, f64>(sum, y);
            }
        }
        self.done += count;
    }

    /// # Safety
    /// `totals` are the entries of Y for the band's rows.
    #[inline(always)]
    unsafe fn finish(self, simd: S, totals: *mut f64) {
        for i in 0..ROWS {
            // SAFETY: the caller vouches for it.
            unsafe {
                store::<S, f64>(load::<S, f64, f64>(simd, totals.add(i * STRIP)) + self.dots[i], totals.add(i * STRIP))
            };
        }
    }
}
