//! The one multiplication kernel: a tile of sums held in registers, and the loop that covers a block with tiles.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::blocks::BAND;
use super::matrix::{View, ViewMut};
use super::prefetch::{BURST, NEAR, Prefetch, SPACING, touch};
use super::simd::{Real, Simd, Vector, dispatch, load, store};
use super::simd::{SimdBase as _, SimdFloat as _};

/// What a product does to its output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Update {
    Set,
    Add,
    Subtract,
}

/// A factor of a product, as a matrix of depth by lanes: the product of `a` and `b` is aᵀ b.
///
/// Entry (k, i) is at `k * depth_step + i / STRIP * strip_step + i % STRIP * lane_step`, within `values`.
#[derive(Debug, Clone, Copy)]
pub struct Operand<'a, T> {
    values: &'a [T],
    depth: usize,
    lanes: usize,
    depth_step: usize,
    lane_step: usize,
    strip_step: usize,
}

impl<'a, T: Real> Operand<'a, T> {
    pub(super) fn new(values: &'a [T], (depth, lanes): (usize, usize), depth_step: usize, strip_step: usize) -> Self {
        let operand = Self { values, depth, lanes, depth_step, lane_step: 1, strip_step };
        assert!(operand.has_whole_strips());
        operand
    }

    pub fn of(view: View<'a, T>) -> Self {
        let View { values, rows, cols, row_step, col_step } = view;
        Self {
            values,
            depth: rows,
            lanes: cols,
            depth_step: row_step,
            lane_step: col_step,
            strip_step: T::STRIP * col_step,
        }
    }

    /// Whether whole vectors can be read, as they must be from the second factor.
    pub fn has_whole_strips(&self) -> bool {
        let end = || (self.depth - 1) * self.depth_step + self.offset(self.lanes.next_multiple_of(T::STRIP) - 1);
        self.depth == 0 || self.lanes == 0 || (self.lane_step == 1 && end() < self.values.len())
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn depths(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.depth);
        let values = self.values.get(range.start * self.depth_step..).unwrap_or_default();
        Self { values, depth: range.len(), ..self }
    }

    /// These lanes, which must start a strip.
    pub fn lanes(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.lanes && range.start.is_multiple_of(T::STRIP));
        Self { values: self.values.get(self.offset(range.start)..).unwrap_or_default(), lanes: range.len(), ..self }
    }

    #[inline(always)]
    fn offset(&self, lane: usize) -> usize {
        lane / T::STRIP * self.strip_step + lane % T::STRIP * self.lane_step
    }
}

/// The output of a product. Unlike a view, it can be cut into blocks of columns for different threads.
#[derive(Debug)]
pub struct Target<'a, U> {
    start: *mut U,
    rows: usize,
    cols: usize,
    row_step: usize,
    padded: bool,
    /// If set, entry (i, j) is wanted only where j ≤ i + this. Whole vectors around the diagonal are still written.
    diagonal: Option<isize>,
    borrow: PhantomData<&'a mut [U]>,
}

// SAFETY: a target is an exclusive borrow of its entries.
unsafe impl<U: Send> Send for Target<'_, U> {}

impl<'a, U: Real> Target<'a, U> {
    pub fn of(view: ViewMut<'a, U>) -> Self {
        let ViewMut { values, rows, cols, row_step, padded } = view;
        Self { start: values.as_mut_ptr(), rows, cols, row_step, padded, diagonal: None, borrow: PhantomData }
    }

    /// The lower triangle of `view`.
    pub fn lower(view: ViewMut<'a, U>) -> Self {
        Self { diagonal: Some(0), ..Self::of(view) }
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// The blocks of a grid that hold wanted entries, with their rows and columns. `width` is whole strips.
    pub fn grid(self, height: usize, width: usize) -> Vec<(Range<usize>, Range<usize>, Self)> {
        assert!(width.is_multiple_of(U::STRIP));
        let mut blocks = Vec::new();
        for cols in super::blocks::cut(self.cols, width) {
            for rows in super::blocks::cut(self.rows, height) {
                let diagonal = self.diagonal.map(|diagonal| diagonal + rows.start as isize - cols.start as isize);
                if diagonal.is_none_or(|diagonal| diagonal + rows.len() as isize > 0) {
                    let start = self.start.wrapping_add(rows.start * self.row_step + cols.start);
                    blocks.push((
                        rows.clone(),
                        cols.clone(),
                        Self { start, rows: rows.len(), cols: cols.len(), diagonal, ..self },
                    ));
                }
            }
        }
        blocks
    }

    /// Updates the target with aᵀ b, on this thread, and meanwhile works through `prefetch`.
    ///
    /// Each entry is one running sum over the depth, so its bits do not depend on how the target was cut.
    pub fn update<T: Real>(&mut self, update: Update, a: Operand<T>, b: Operand<T>, prefetch: &mut Prefetch) {
        assert!(a.depth == b.depth && (a.lanes, b.lanes) == self.shape() && b.has_whole_strips());
        dispatch!(simd => cover(simd, &Product { update, a, b, target: self }, prefetch));
    }
}

/// A product whose shapes `update` has checked.
struct Product<'a, 't, T, U> {
    update: Update,
    a: Operand<'a, T>,
    b: Operand<'a, T>,
    target: &'a Target<'t, U>,
}

/// Vectors across the widest tile. With 8 rows that makes 24 of 32 registers, and with 4 rows 12 of 16.
const WIDEST: usize = 3;

#[inline(always)]
fn cover<S: Simd, T: Real, U: Real>(simd: S, product: &Product<T, U>, prefetch: &mut Prefetch) {
    let (target, lanes) = (product.target, Vector::<S, T>::LEN);
    let tall = const { Vector::<S, T>::LEN == T::STRIP };
    let height = if tall { 8 } else { 4 };
    let adjacent = product.a.has_whole_strips();
    for band in (0..target.cols).step_by(BAND) {
        for row in (0..target.rows).step_by(height) {
            let rows = height.min(target.rows - row);
            let wanted = target.diagonal.map_or(isize::MAX, |diagonal| diagonal + (row + rows) as isize);
            let end = target.cols.min(band + BAND).min(wanted.max(0) as usize);
            let mut col = band;
            while col < end {
                // Two tiles of two vectors are faster than one of three and one of one.
                let left = (end - col).div_ceil(lanes);
                let width = if left == WIDEST + 1 { 2 } else { left.min(WIDEST) };
                let tile = match (const { Vector::<S, T>::LEN == T::STRIP } && rows > 4, adjacent) {
                    (true, true) => of_width::<S, T, U, 8, true>(width),
                    (true, false) => of_width::<S, T, U, 8, false>(width),
                    (false, true) => of_width::<S, T, U, 4, true>(width),
                    (false, false) => of_width::<S, T, U, 4, false>(width),
                };
                // SAFETY: the tile starts inside the target, at a multiple of its height and of a vector, and each
                // of its vectors holds a column of the target.
                unsafe { tile(simd, product, row, col, prefetch) };
                col += width * lanes;
            }
        }
    }
}

type Tile<S, T, U> = unsafe fn(S, &Product<T, U>, usize, usize, &mut Prefetch);

#[inline(always)]
fn of_width<S: Simd, T: Real, U: Real, const ROWS: usize, const ADJACENT: bool>(width: usize) -> Tile<S, T, U> {
    match width {
        1 => tile::<S, T, U, ROWS, 1, ADJACENT>,
        2 => tile::<S, T, U, ROWS, 2, ADJACENT>,
        _ => tile::<S, T, U, ROWS, WIDEST, ADJACENT>,
    }
}

/// Updates `ROWS` rows by `WIDTH` vectors of the target. `ADJACENT` says that the first factor has whole strips.
///
/// # Safety
/// `row` is a row of the target and a multiple of `ROWS`; `col` is a multiple of the vector length, and each of the
/// `WIDTH` vectors from there holds a column of the target.
unsafe fn tile<S: Simd, T: Real, U: Real, const ROWS: usize, const WIDTH: usize, const ADJACENT: bool>(
    simd: S,
    product: &Product<T, U>,
    row: usize,
    col: usize,
    prefetch: &mut Prefetch,
) {
    simd.vectorize(
        #[inline(always)]
        || {
            let Product { a, b, target, .. } = product;
            let lanes = Vector::<S, T>::LEN;
            let rows = ROWS.min(target.rows - row);
            let out = target.start.wrapping_add(row * target.row_step + col);
            let (mut across, mut down) = ([0; WIDTH], [0; ROWS]);
            for v in 0..WIDTH {
                across[v] = b.offset(col + v * lanes) - b.offset(col);
            }
            for i in 0..ROWS {
                // Rows past the edge repeat the last, or read the strip's padding. Their sums are dropped.
                down[i] = if ADJACENT { i } else { i.min(rows - 1) * a.lane_step };
                for line in (0..WIDTH * lanes).step_by(U::STRIP) {
                    touch::<NEAR>(out.wrapping_add(i * target.row_step + line).addr());
                }
            }
            let mut left = a.values.as_ptr().wrapping_add(a.offset(row));
            let mut right = b.values.as_ptr().wrapping_add(b.offset(col));
            let mut sums = [[Vector::<S, T>::splat(simd, T::default()); WIDTH]; ROWS];
            let mut cursor = prefetch.cursor;
            let mut steps = a.depth;
            while steps > 0 {
                cursor.fetch(prefetch, BURST * ROWS * WIDTH / SPACING);
                // Of a fixed length, this loop would become one block, whose loads are hoisted until registers spill.
                let burst = steps.min(BURST);
                for _ in 0..burst {
                    // SAFETY: there are `depth` steps in all. Every entry of an operand lies within its values, and so
                    // do whole strips of `b`, and of `a` if `ADJACENT`.
                    unsafe { step(simd, &mut sums, left, &down, right, &across) };
                    (left, right) = (left.wrapping_add(a.depth_step), right.wrapping_add(b.depth_step));
                }
                steps -= burst;
            }
            prefetch.cursor = cursor;

            // A copy: were the address of the sums themselves taken, they would be stored at every step.
            let mut finished = [[MaybeUninit::uninit(); WIDTH]; ROWS];
            for i in 0..ROWS {
                for v in 0..WIDTH {
                    finished[i][v].write(sums[i][v]);
                }
            }
            let room = if target.padded { target.cols.next_multiple_of(U::STRIP) } else { target.cols } - col;
            let shape = (rows, room.min(WIDTH * lanes));
            // SAFETY: a vector is its lanes, all are written, and the target has `shape` entries from `out`.
            unsafe {
                write::<S, T, U>(
                    simd,
                    product.update,
                    finished.as_ptr().cast(),
                    WIDTH * lanes,
                    shape,
                    out,
                    target.row_step,
                )
            };
        },
    );
}

/// Adds one outer product to the sums.
///
/// # Safety
/// A value must be readable at each of `down` from `left`, and a vector at each of `across` from `right`.
#[inline(always)]
unsafe fn step<S: Simd, T: Real, const ROWS: usize, const WIDTH: usize>(
    simd: S,
    sums: &mut [[Vector<S, T>; WIDTH]; ROWS],
    left: *const T,
    down: &[usize; ROWS],
    right: *const T,
    across: &[usize; WIDTH],
) {
    let mut vectors = sums[0];
    for v in 0..WIDTH {
        // SAFETY: the caller vouches for it.
        vectors[v] = unsafe { load::<S, T, T>(simd, right.add(across[v])) };
    }
    for i in 0..ROWS {
        // SAFETY: the caller vouches for it.
        let value = Vector::<S, T>::splat(simd, unsafe { *left.add(down[i]) });
        for v in 0..WIDTH {
            sums[i][v] = vectors[v].mul_add(value, sums[i][v]);
        }
    }
}

/// Updates `rows` by `cols` entries of the output with sums whose rows are `sums_step` apart.
///
/// # Safety
/// Those entries must be ours to write, and the sums readable.
#[inline(always)]
unsafe fn write<S: Simd, T: Real, U: Real>(
    simd: S,
    update: Update,
    sums: *const T,
    sums_step: usize,
    (rows, cols): (usize, usize),
    out: *mut U,
    out_step: usize,
) {
    let lanes = Vector::<S, U>::LEN;
    let sign = U::from_f64(if update == Update::Subtract { -1.0 } else { 1.0 });
    for first in (0..cols).step_by(lanes) {
        let (mut sums, mut out) = (sums.wrapping_add(first), out.wrapping_add(first));
        for _ in 0..rows {
            // SAFETY: the caller vouches for the entries, and a whole vector is touched only if it lies among them.
            unsafe {
                if first + lanes <= cols {
                    let sum = load::<S, T, U>(simd, sums);
                    let value = if update == Update::Set { sum } else { sum.mul_add(sign, load::<S, U, U>(simd, out)) };
                    store::<S, U>(value, out);
                } else {
                    for l in (0..lanes - 1).take_while(|l| first + l < cols) {
                        let sum = U::from_f64((*sums.add(l)).to_f64());
                        *out.add(l) = if update == Update::Set { sum } else { sum * sign + *out.add(l) };
                    }
                }
            }
            (sums, out) = (sums.wrapping_add(sums_step), out.wrapping_add(out_step));
        }
    }
}
