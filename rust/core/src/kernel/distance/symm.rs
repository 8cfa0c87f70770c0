//! Y += A X for a symmetric A and a few vectors X, like SYMM, from blocks of the triangle above the diagonal of A.
//!
//! A block is read once, where it lies, and serves for its mirror image too. Its rows need no padding and no common
//! stride, so it may be part of a condensed matrix. The lanes hold different vectors, and a strip of them is multiplied
//! in about the time that memory takes to deliver the entries.

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::simd::prefetch::{FAR, touch};
use crate::kernel::simd::{CACHE_LINE, Real, Simd, dispatch, load, store};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

const STRIP: usize = f64::STRIP;
/// The most rows in a band. Their entries of X and Y fill half the registers of AVX-512.
const MAX_ROWS: usize = 8;
/// The rows that are fetched lie this far below those that are multiplied.
const ROWS_AHEAD: usize = 16;

/// Vectors in strips. A strip has a row for each entry, and then rows of zeros that fill the last band.
pub struct Strips {
    values: Matrix,
    count: usize,
    size: usize,
}

impl Strips {
    pub fn zeros(count: usize, size: usize) -> Result<Self> {
        Ok(Self { values: Matrix::zeros(count.div_ceil(STRIP) * (size + MAX_ROWS), STRIP)?, count, size })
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

    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.values.merge(other.values)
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

    /// Adds this block and its mirror image, times `x`, to `y`.
    pub fn multiply(&self, x: &Strips, y: &mut Strips) -> Result<()> {
        assert!((x.count, x.size) == (y.count, y.size) && self.end.max(self.first_row + self.rows.len()) <= x.size);
        let longest = self.rows.first().map_or(0, |row| row.len());
        assert!(longest <= self.end && self.rows.is_sorted_by(|a, b| a.len() >= b.len()));
        let mut spare = Matrix::zeros(MAX_ROWS, longest)?;
        dispatch!(simd => self.multiply_with(simd, x, y, &mut spare));
        Ok(())
    }

    #[inline(always)]
    fn multiply_with<S: Simd>(&self, simd: S, x: &Strips, y: &mut Strips, spare: &mut Matrix) {
        if const { S::f64s::LEN == STRIP } {
            self.multiply_bands::<S, MAX_ROWS>(simd, x, y, spare);
        } else {
            self.multiply_bands::<S, { MAX_ROWS / 2 }>(simd, x, y, spare);
        }
    }

    #[inline(always)]
    fn multiply_bands<S: Simd, const ROWS: usize>(&self, simd: S, x: &Strips, y: &mut Strips, spare: &mut Matrix) {
        for (number, rows) in self.rows.chunks(ROWS).enumerate() {
            let (first, length) = (number * ROWS, rows[0].len());
            // A band that is squared, short or cut by the diagonal is first made a plain rectangle.
            let is_plain = self.squared.is_none() && rows.len() == ROWS && rows[ROWS - 1].len() == length;
            let (mut entries, mut ahead) = ([rows[0].as_ptr(); ROWS], [0; ROWS]);
            for i in 0..ROWS {
                let row = rows.get(i).copied().unwrap_or_default();
                let later = self.rows.get(first + ROWS_AHEAD + i).unwrap_or(&rows[0]).as_ptr_range();
                // A row that starts within a cache line reaches one line further than the band's loop fetches.
                touch::<FAR>(later.end.addr() - 1);
                ahead[i] = later.start.addr();
                if !is_plain {
                    let (zeros, rest) = spare.row_mut(i)[..length].split_at_mut(length - row.len());
                    zeros.fill(0.0);
                    rest.iter_mut().zip(row).for_each(|(entry, &stored)| *entry = self.entry(stored));
                }
                entries[i] = row.as_ptr();
            }
            for i in (0..ROWS).take_while(|_| !is_plain) {
                entries[i] = spare.row(i).as_ptr();
            }
            for vector in (0..x.count).step_by(S::f64s::LEN) {
                let start = x.start(vector) * STRIP + vector % STRIP;
                let (x, y) = (x.values.padded()[start..].as_ptr(), y.values.padded_mut()[start..].as_mut_ptr());
                let place = [self.first_row + first, self.end - length];
                // SAFETY: the rows have this length. `multiply` has checked that both strips reach the block's columns
                // and rows, and their padding covers the rest of a band.
                unsafe { multiply_band(simd, &entries, length, place, (x, y), &ahead) };
            }
        }
    }
}

/// Adds a band of entries from the row and column in `place` on, and its mirror image, times x to y. Meanwhile it fetches
/// as many bytes from the addresses `ahead`.
///
/// # Safety
/// Each of `entries` has this `length`. x and y have a vector every [`STRIP`] values, for each of the rows and columns.
#[inline(always)]
unsafe fn multiply_band<S: Simd, const ROWS: usize>(
    simd: S,
    entries: &[*const f64; ROWS],
    length: usize,
    [row, col]: [usize; 2],
    (x, y): (*const f64, *mut f64),
    ahead: &[usize; ROWS],
) {
    let [mut own, mut dots] = [[S::f64s::splat(simd, 0.0); ROWS]; 2];
    // SAFETY: the caller vouches for all that is read and written.
    unsafe {
        for i in 0..ROWS {
            own[i] = load::<S, f64, f64>(simd, x.add((row + i) * STRIP));
        }
        for j in 0..length {
            touch::<FAR>(ahead[j % ROWS] + j / STRIP * CACHE_LINE);
            let at = (col + j) * STRIP;
            let (across, mut sum) = (load::<S, f64, f64>(simd, x.add(at)), load::<S, f64, f64>(simd, y.add(at)));
            for i in 0..ROWS {
                let entry = S::f64s::splat(simd, *entries[i].add(j));
                (dots[i], sum) = (entry.mul_add(across, dots[i]), entry.mul_add(own[i], sum));
            }
            store::<S, f64>(sum, y.add(at));
        }
        for i in 0..ROWS {
            let total = y.add((row + i) * STRIP);
            store::<S, f64>(load::<S, f64, f64>(simd, total) + dots[i], total);
        }
    }
}
