//! The one multiplication kernel: a tile of sums held in registers, and the loop that covers a block with tiles.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::blocks::{BAND, SINGLE_DEPTH};
use super::matrix::{Matrix, View, ViewMut};
pub use super::operand::Operand;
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

impl Update {
    /// What the later parts of the same sum do.
    pub(super) fn continued(self) -> Self {
        if self == Self::Set { Self::Add } else { self }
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

    /// The matrix that `set` fills.
    ///
    /// # Safety
    /// Unless it fails, `set` must set every entry, each before it does anything else with it.
    pub(super) unsafe fn fill(
        rows: usize,
        cols: usize,
        set: impl FnOnce(Target<U>) -> crate::Result<()>,
    ) -> crate::Result<Matrix<U>> {
        let write = |start, row_step| {
            set(Target { start, rows, cols, row_step, padded: false, diagonal: None, borrow: PhantomData })
        };
        // SAFETY: the caller vouches for it.
        unsafe { Matrix::written(rows, cols, write) }
    }

    /// The lower triangle of `view`.
    pub fn lower(view: ViewMut<'a, U>) -> Self {
        Self { diagonal: Some(0), ..Self::of(view) }
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// The entries as they are now.
    pub fn copy(&self) -> crate::Result<Matrix<U>> {
        let mut copy = Matrix::zeros(self.rows, self.cols)?;
        for i in (0..self.rows).filter(|_| self.cols > 0) {
            // SAFETY: these are the target's entries in row `i`.
            copy.row_mut(i)
                .copy_from_slice(unsafe { std::slice::from_raw_parts(self.start.add(i * self.row_step), self.cols) });
        }
        Ok(copy)
    }

    /// Sets the entries to those of the row-major `from`.
    pub fn assign(&mut self, from: View<U>) {
        assert!(from.shape() == self.shape() && from.col_step == 1);
        for i in (0..self.rows).filter(|_| self.cols > 0) {
            let row = &from.values[i * from.row_step..][..self.cols];
            // SAFETY: these are the target's entries in row `i`, which nothing else borrows.
            unsafe { self.start.add(i * self.row_step).copy_from_nonoverlapping(row.as_ptr(), self.cols) };
        }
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
    /// Each entry is summed in the order of the depth, so its bits do not depend on how the target was cut.
    pub fn update<T: Real>(&mut self, update: Update, a: Operand<T>, b: Operand<T>, prefetch: &mut Prefetch) {
        assert!(a.depth == b.depth && (a.lanes, b.lanes) == self.shape() && b.has_whole_strips());
        dispatch!(simd => self.cover(simd, update, &a, &b, prefetch));
    }

    /// [`Self::update`], once the shapes are checked.
    #[inline(always)]
    fn cover<S: Simd, T: Real>(
        &mut self,
        simd: S,
        update: Update,
        a: &Operand<T>,
        b: &Operand<T>,
        prefetch: &mut Prefetch,
    ) {
        let (lanes, adjacent) = (Vector::<S, T>::LEN, a.has_whole_strips());
        let (tallest, widest) = if const { is_roomy::<S, T>() } { (TALLEST, WIDEST) } else { (6, 2) };
        let room = if self.padded { self.cols.next_multiple_of(U::STRIP) } else { self.cols };
        // Sums in a narrower type than the target's are added to it after short runs.
        let longest = if T::KIND == U::KIND { usize::MAX } else { SINGLE_DEPTH };
        let out_lanes = Vector::<S, U>::LEN;
        let narrow = update == Update::Set && a.depth <= longest && self.row_step == room && room < out_lanes;
        let mut sums: Sums<S, T> = [[MaybeUninit::uninit(); WIDEST]; TALLEST];
        for band in (0..self.cols).step_by(BAND) {
            let mut row = 0;
            while row < self.rows {
                // Here and below, two middling tiles are faster than a large and a very small one.
                let left = self.rows - row;
                let rows = left.min(if left > tallest && left <= 2 * SHORT { SHORT } else { tallest });
                let wanted = self
                    .diagonal
                    .map_or(isize::MAX, |diagonal| diagonal + (row + rows).next_multiple_of(SHORT) as isize);
                let end = self.cols.min(band + BAND).min(wanted.max(0) as usize);
                let mut col = band;
                while col < end {
                    let left = (end - col).div_ceil(lanes);
                    let width = if left == WIDEST + 1 { 2 } else { left.min(widest) };
                    let tile = choose::<S, T>(rows, width, adjacent);
                    let (out, cols) =
                        (self.start.wrapping_add(row * self.row_step + col), (room - col).min(width * lanes));
                    // In a narrow target without gaps, a whole vector only runs into rows that are set afterwards.
                    let cols =
                        if narrow && (self.rows - (row + rows - 1)) * cols >= out_lanes { out_lanes } else { cols };
                    // For a whole tile the loops over its entries have known lengths, and unroll.
                    let whole = (tallest, widest * lanes);
                    if (rows, cols) == whole {
                        fetch(out, whole, self.row_step);
                    } else {
                        fetch(out, (rows, cols), self.row_step);
                    }
                    let (mut first, mut update) = (0, update);
                    loop {
                        let last = first + longest.min(a.depth - first);
                        // SAFETY: a tile starts at a whole vector, an adjacent one at a multiple of 8 rows, and each of
                        // its vectors holds a lane of `b`. It sets the sums that are then read, and all that is written
                        // lies among the target's entries.
                        unsafe {
                            tile(simd, (a, row), (b, col), first..last, &mut sums, prefetch);
                            let (sums, steps) = (sums.as_ptr().cast(), (WIDEST * lanes, self.row_step));
                            match update {
                                Update::Add if (rows, cols) == whole => {
                                    write::<S, T, U>(simd, Update::Add, sums, out, whole, steps)
                                }
                                _ => write::<S, T, U>(simd, update, sums, out, (rows, cols), steps),
                            }
                        }
                        if last == a.depth {
                            break;
                        }
                        (first, update) = (last, update.continued());
                    }
                    col += width * lanes;
                }
                row += rows;
            }
        }
    }
}

/// The rows of the largest tile, and the vectors across it.
const TALLEST: usize = 8;
const WIDEST: usize = 3;
/// The rows of a tile at the edge.
const SHORT: usize = 4;
/// Bytes ahead in a strip that a large adjacent tile, which has loads and registers to spare, draws into the first-level cache.
const LOOKAHEAD: usize = 512;

type Sums<S, T> = [[MaybeUninit<Vector<S, T>>; WIDEST]; TALLEST];
/// An operand, and the first of its lanes that a tile takes.
type Side<'a, T> = (&'a Operand<'a, T>, usize);
type Tile<S, T> = unsafe fn(S, Side<T>, Side<T>, Range<usize>, &mut Sums<S, T>, &mut Prefetch);

/// Whether vectors are whole strips, of which there are 32 registers: room for 8 by 3 sums. Otherwise it is 6 by 2.
const fn is_roomy<S: Simd, T: Real>() -> bool {
    Vector::<S, T>::LEN == T::STRIP
}

#[inline(always)]
fn choose<S: Simd, T: Real>(rows: usize, width: usize, adjacent: bool) -> Tile<S, T> {
    if const { is_roomy::<S, T>() } {
        let tiles: [[Tile<S, T>; WIDEST]; 3] = [
            [tile::<S, T, SHORT, 1, false>, tile::<S, T, SHORT, 2, false>, tile::<S, T, SHORT, 3, false>],
            [tile::<S, T, TALLEST, 1, false>, tile::<S, T, TALLEST, 2, false>, tile::<S, T, TALLEST, 3, false>],
            [tile::<S, T, TALLEST, 1, true>, tile::<S, T, TALLEST, 2, true>, tile::<S, T, TALLEST, 3, true>],
        ];
        tiles[if rows <= SHORT { 0 } else { 1 + usize::from(adjacent) }][width - 1]
    } else {
        let tiles: [[Tile<S, T>; 2]; 2] = [
            [tile::<S, T, SHORT, 1, false>, tile::<S, T, SHORT, 2, false>],
            [tile::<S, T, 6, 1, false>, tile::<S, T, 6, 2, false>],
        ];
        tiles[usize::from(rows > SHORT)][width - 1]
    }
}

/// Sets `ROWS` by `WIDTH` vectors of `finished` to the products over `depths`. If `ADJACENT`, `a` has whole strips.
///
/// It is a function of its own so that nothing else competes for its registers.
///
/// # Safety
/// `row` is a lane of `a`, and if `ADJACENT` a multiple of `ROWS`; `col` is a multiple of the vector length, and each of the `WIDTH`
/// vectors from there holds a lane of `b`, which has whole strips. Both have the `depths`.
unsafe fn tile<S: Simd, T: Real, const ROWS: usize, const WIDTH: usize, const ADJACENT: bool>(
    simd: S,
    (a, row): Side<T>,
    (b, col): Side<T>,
    depths: Range<usize>,
    finished: &mut Sums<S, T>,
    prefetch: &mut Prefetch,
) {
    simd.vectorize(
        #[inline(always)]
        || {
            let (mut across, mut down) = ([0; WIDTH], [0; ROWS]);
            for v in 0..WIDTH {
                across[v] = b.offset(col + v * Vector::<S, T>::LEN) - b.offset(col);
            }
            for i in 0..ROWS {
                // Rows past the edge repeat the last, or read the strip's padding. Their sums are dropped.
                down[i] = if ADJACENT { i } else { a.offset((row + i).min(a.lanes - 1)) - a.offset(row) };
            }
            let mut left = a.values.as_ptr().wrapping_add(depths.start * a.depth_step + a.offset(row));
            let mut right = b.values.as_ptr().wrapping_add(depths.start * b.depth_step + b.offset(col));
            let mut sums = [[Vector::<S, T>::splat(simd, T::default()); WIDTH]; ROWS];
            let (mut cursor, mut steps) = (prefetch.cursor, depths.len());
            // Of a known length the inner loop is unrolled. Each tile has the form in which none of its sums spills to
            // the stack, which halves its speed: check the assembly after any change.
            let longest = if ADJACENT || WIDTH == WIDEST { BURST } else { std::hint::black_box(BURST) };
            while steps > 0 {
                cursor.fetch(prefetch, BURST * ROWS * WIDTH / SPACING);
                let burst = steps.min(longest);
                for _ in 0..burst {
                    for offset in across.iter().filter(|_| ADJACENT && WIDTH > 1) {
                        touch::<NEAR>(right.wrapping_add(*offset).addr() + LOOKAHEAD);
                    }
                    if ADJACENT && WIDTH == WIDEST {
                        touch::<NEAR>(left.addr() + LOOKAHEAD);
                    }
                    // SAFETY: every entry of an operand lies within its values, and so do whole strips of `b`, and of
                    // `a` if `ADJACENT`.
                    unsafe { step(simd, &mut sums, left, &down, right, &across) };
                    (left, right) = (left.wrapping_add(a.depth_step), right.wrapping_add(b.depth_step));
                }
                steps -= burst;
            }
            prefetch.cursor = cursor;
            for i in 0..ROWS {
                for v in 0..WIDTH {
                    finished[i][v].write(sums[i][v]);
                }
            }
        },
    );
}

/// Adds one outer product to the sums.
///
/// # Safety
/// A value must be readable at each of `down` from `left`, and a vector at each of `across` from `right`.
#[inline(always)]
pub(super) unsafe fn step<S: Simd, T: Real, const ROWS: usize, const WIDTH: usize>(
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

/// Asks for the entries of the output that a tile will update.
#[inline(always)]
fn fetch<U: Real>(out: *mut U, (rows, cols): (usize, usize), step: usize) {
    for i in 0..rows {
        (0..cols.div_ceil(U::STRIP))
            .for_each(|line| touch::<NEAR>(out.wrapping_add(i * step + line * U::STRIP).addr()));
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
    out: *mut U,
    (rows, cols): (usize, usize),
    (sums_step, out_step): (usize, usize),
) {
    let lanes = Vector::<S, U>::LEN;
    let sign = U::from_f64(if update == Update::Subtract { -1.0 } else { 1.0 });
    for first in (0..cols.div_ceil(lanes)).map(|vector| vector * lanes) {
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
