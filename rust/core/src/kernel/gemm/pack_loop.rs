//! The packing loop: reads a block of a table in the order of its memory, standardises it, and feeds it to a `Sink`.
//!
//! Its unit is a `Square` of as many vectors as a vector has lanes, which can be transposed in registers. The sink either
//! stores the squares in a panel or multiplies them at once.

use std::ops::Range;

use super::loader::{Converted, Floats, Loader, has_long_integers};
use super::microkernel::has_wide_vectors;
use super::pack::SumsAndBits;
use super::widen::Widened;
use crate::kernel::data::standardized::{Affine, FACTOR, INVERSE_SCALE, OFFSET, SHIFT, Standardized};
use crate::kernel::data::table::{Kind, Order, Table};
use crate::kernel::simd::prefetch::{NEAR, touch};
use crate::kernel::simd::{MAX_LANES, Real, Simd, Vector, dispatch, load, store, transpose};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

/// A stretch of a column, or of a row, of up to this many bytes ends before the processor's own prefetcher has caught on.
const SHORT_BYTES: [usize; 2] = [1024, 2048];
/// About this much is fetched before it is needed.
const AHEAD_BYTES: usize = 4096;

/// Facts that a copy of the loop knows at compile time, as bits: whether cells are mapped, weighted and summed by column,
/// and whether the table and the sink run along rows.
const MAPPED: u8 = 1;
const WEIGHTED: u8 = 2;
const TOTALLED: u8 = 4;
const FROM_ROWS: u8 = 8;
const TO_ROWS: u8 = 16;
/// The usual combinations. `ANY` knows nothing, and tests the facts as it runs.
const COLUMNS_TO_COLUMNS: u8 = MAPPED;
const ROWS_TO_COLUMNS: u8 = MAPPED | FROM_ROWS;
const ROWS_TO_ROWS: u8 = ROWS_TO_COLUMNS | TO_ROWS;
const SYRK: u8 = ROWS_TO_ROWS | TOTALLED;
const SYRK_WEIGHTED: u8 = SYRK | WEIGHTED;
const SYRK_FROM_COLUMNS: u8 = SYRK & !FROM_ROWS;
const ANY: u8 = u8::MAX;

/// What takes the squares of a block, once they are mapped and weighed.
pub(in crate::kernel) trait Sink<T: Real> {
    /// The shape of the block, in the table's orientation.
    fn shape(&self) -> (usize, usize);

    /// Whether it works on vectors that are rows of the table, or columns.
    fn order(&self) -> Order;

    /// Takes the square at this place, whose vectors run in this `order`. Rows past the edge are 0, and columns past
    /// it hold anything. Of two squares in a row or a column, the earlier comes first.
    ///
    /// # Safety
    /// `row` and `col` are multiples of the vector length, and lie within the shape.
    unsafe fn take<S: Simd>(&mut self, simd: S, square: Square<S, T>, order: Order, row: usize, col: usize);
}

/// Whether a sink stops before vector `l` of a square of which only `present` exist. It checks only at powers of two.
///
/// A table of very few rows or columns would otherwise spend much of its time on what is not there.
#[inline(always)]
pub(in crate::kernel) fn stops_at(l: usize, present: usize) -> bool {
    l > 1 && l.is_power_of_two() && l >= present
}

/// A block that is about to be read, in the table's orientation. `new` has checked that every slice covers whole strips.
pub(in crate::kernel) struct PackLoop<'a, T> {
    table: Table<'a>,
    terms: Option<[&'a [T]; 4]>,
    sqrt_weights: Option<&'a [f64]>,
    totals: Option<SumsAndBits<'a, T>>,
}

impl<'a, T: Real> PackLoop<'a, T> {
    pub fn new(
        source: &Standardized<'a, T>,
        rows: Range<usize>,
        cols: Range<usize>,
        totals: Option<SumsAndBits<'a, T>>,
    ) -> Self {
        let table = source.block(rows.clone(), cols.clone());
        let (rows, cols) = source.orient(rows, cols);
        let width = cols.len().next_multiple_of(T::STRIP);
        let terms = source.affine.map(|Affine { terms, .. }| {
            let term = |term: usize| &terms.padded()[term * terms.stride()..][..terms.stride()][cols.start..][..width];
            [term(FACTOR), term(SHIFT), term(INVERSE_SCALE), term(OFFSET)]
        });
        let totals = totals.map(|(sums, bits)| (&mut sums[..width], &mut bits[..width]));
        Self { table, terms, sqrt_weights: source.sqrt_weights.map(|sqrt_weights| &sqrt_weights[rows]), totals }
    }

    /// Reads the whole block into `sink`.
    pub fn feed(self, sink: impl Sink<T>) {
        assert_eq!(sink.shape(), self.table.shape());
        match self.table.kind() {
            Some(kind) if kind == Kind::of::<T>() => dispatch!(simd => self.read(simd, Floats::<T>::default(), sink)),
            Some(Kind::F32) if Kind::of::<T>() == Kind::F64 => {
                dispatch!(simd => self.read(simd, Floats::<f32>::default(), sink))
            }
            kind => dispatch!(simd => self.read(simd, Converted(kind.unwrap_or(Kind::F64)), sink)),
        }
    }

    /// Gapless cells are loaded where they lie. All others go through [`Widened`].
    #[inline(always)]
    fn read<S: Simd, L: Loader>(mut self, simd: S, loader: L, mut sink: impl Sink<T>) {
        let lanes = Vector::<S, T>::LEN;
        let table = self.table;
        let (rows, cols) = table.shape();
        let by_rows = table.nearest_order() == Order::Rows;
        let (outer, inner) = if by_rows { (rows, cols) } else { (cols, rows) };
        let (direct, size) = (table.order().is_some(), loader.size());
        let (regular, bytes, whole) = (table.lines(), inner * size, inner.next_multiple_of(lanes));
        // Short lines prefetch those of later squares. On long ones the processor's own prefetcher does better.
        let (groups, is_short) =
            (AHEAD_BYTES.div_ceil(lanes * bytes.max(size_of::<f64>())), bytes <= SHORT_BYTES[usize::from(by_rows)]);
        let ahead = regular.filter(|_| is_short).map(|(_, step)| step.wrapping_mul((lanes * groups) as isize));

        // Most lines lie at one stride and can be read to a whole vector. They get a loop with nothing else in it.
        let skips_transpose = self.skips_transpose(&sink);
        let first = match regular.filter(|&(_, step)| direct && loader.is_exact() && step > 0) {
            None => 0,
            // A small square is too little work to hide the branches, so the usual cases have copies without them.
            Some(lines) if const { L::HAS_CASES && !has_wide_vectors::<S, T>() } => match self.case(by_rows, &sink) {
                SYRK => self.run::<S, L, SYRK>(simd, loader, lines, ahead, &mut sink),
                SYRK_WEIGHTED => self.run::<S, L, SYRK_WEIGHTED>(simd, loader, lines, ahead, &mut sink),
                SYRK_FROM_COLUMNS => self.run::<S, L, SYRK_FROM_COLUMNS>(simd, loader, lines, ahead, &mut sink),
                ROWS_TO_ROWS => self.run::<S, L, ROWS_TO_ROWS>(simd, loader, lines, ahead, &mut sink),
                ROWS_TO_COLUMNS => self.run::<S, L, ROWS_TO_COLUMNS>(simd, loader, lines, ahead, &mut sink),
                COLUMNS_TO_COLUMNS => self.run::<S, L, COLUMNS_TO_COLUMNS>(simd, loader, lines, ahead, &mut sink),
                _ => self.run::<S, L, ANY>(simd, loader, lines, ahead, &mut sink),
            },
            Some(lines) => self.run::<S, L, ANY>(simd, loader, lines, ahead, &mut sink),
        };

        let (mut widened, width) = (Widened::<T>::default(), Widened::<T>::width(inner));
        for first in (first..outer).step_by(lanes) {
            // The rows or columns of these squares. Those past the edge repeat the last.
            let mut lines = [std::ptr::null::<u8>(); MAX_LANES];
            let mut highest = lines[0];
            match regular {
                Some((start, step)) => {
                    for l in 0..lanes {
                        lines[l] = start.wrapping_offset((first + l).min(outer - 1) as isize * step);
                    }
                    highest = lines[0].max(lines[lanes - 1]);
                }
                None => {
                    for l in 0..lanes {
                        let line = (first + l).min(outer - 1);
                        lines[l] = if by_rows { table.address(line, 0) } else { table.address(0, line) };
                        highest = highest.max(lines[l]);
                    }
                }
            }
            // A last vector may run past its line into cells that are not ours: those lanes are never used.
            let readable = if table.reaches(highest.wrapping_add(whole * size)) { whole } else { inner };
            for offset in (0..inner).step_by(lanes) {
                let (row, col) = if by_rows { (first, offset) } else { (offset, first) };
                let (mut square, mut lows) = ([Vector::<S, T>::splat(simd, T::default()); MAX_LANES], None);
                let is_loaded = direct && offset + lanes <= readable;
                if is_loaded {
                    // SAFETY: the cells are gapless, and `readable` keeps the vector within the buffer.
                    square =
                        unsafe { load_square::<S, T>(simd, loader, |l| lines[l].wrapping_add(offset * size), ahead) };
                }
                if !is_loaded || (!loader.is_exact() && has_long_integers::<S, T>(&square)) {
                    if widened.held.0 != first || !widened.held.1.contains(&offset) {
                        widened.fill(&table, first, offset, lanes);
                    }
                    let start = offset - widened.held.1.start;
                    square = widened.square(simd, start, width);
                    lows = widened.has_lows.then_some(lanes * width + start);
                }
                if !by_rows && skips_transpose && lows.is_none() && offset + lanes <= inner {
                    self.map_columns::<S>(&mut square, first, outer - first);
                    // SAFETY: as in `finish`.
                    unsafe { sink.take(simd, square, Order::Columns, row, col) };
                    continue;
                }
                if !by_rows {
                    transpose(&mut square);
                }
                self.multiply_add(simd, &mut square, FACTOR, SHIFT, col);
                if let Some(start) = lows {
                    let mut lows: Square<S, T> = widened.square(simd, start, width);
                    if !by_rows {
                        transpose(&mut lows);
                    }
                    let one = Vector::<S, T>::splat(simd, T::from_f64(1.0));
                    let factors = self
                        .terms
                        .map_or(one, |terms| Vector::<S, T>::from_slice(simd, &terms[FACTOR][col..][..lanes]));
                    for l in 0..lanes {
                        square[l] = lows[l].mul_add(factors, square[l]);
                    }
                }
                self.finish(simd, square, (row, col), rows - row, &mut sink);
            }
        }
    }

    /// Whether a square of columns can go to the `sink` without being transposed.
    #[inline(always)]
    fn skips_transpose(&self, sink: &impl Sink<T>) -> bool {
        sink.order() == Order::Columns && self.sqrt_weights.is_none() && self.totals.is_none()
    }

    /// The facts that hold for this block and this `sink`.
    #[inline(always)]
    fn case(&self, by_rows: bool, sink: &impl Sink<T>) -> u8 {
        let bit = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        bit(self.terms.is_some(), MAPPED)
            | bit(self.sqrt_weights.is_some(), WEIGHTED)
            | bit(self.totals.is_some(), TOTALLED)
            | bit(by_rows, FROM_ROWS)
            | bit(sink.order() == Order::Rows, TO_ROWS)
    }

    /// Reads whole squares of lines that lie at one stride, as far as the buffer allows, and returns how many lines.
    #[inline(always)]
    fn run<S: Simd, L: Loader, const CASE: u8>(
        &mut self,
        simd: S,
        loader: L,
        (start, step): (*const u8, isize),
        ahead: Option<isize>,
        sink: &mut impl Sink<T>,
    ) -> usize {
        let (lanes, table, (rows, cols)) = (Vector::<S, T>::LEN, self.table, self.table.shape());
        let by_rows = if CASE == ANY { table.nearest_order() == Order::Rows } else { CASE & FROM_ROWS != 0 };
        // Past these checks the compiler knows each of the facts.
        if CASE != ANY {
            assert!(self.terms.is_some() && self.sqrt_weights.is_some() == (CASE & WEIGHTED != 0));
            assert!(self.totals.is_some() == (CASE & TOTALLED != 0));
            assert!((sink.order() == Order::Rows) == (CASE & TO_ROWS != 0));
        }
        let (outer, inner) = if by_rows { (rows, cols) } else { (cols, rows) };
        let skips_transpose = self.skips_transpose(sink);
        let (mut first, mut line, size) = (0, start, loader.size());
        let (reach, whole) = ((lanes - 1) as isize * step, inner.next_multiple_of(lanes));
        while first + lanes <= outer && table.reaches(line.wrapping_byte_offset(reach).wrapping_add(whole * size)) {
            let mut offset = 0;
            while offset < inner {
                let place = |l: usize| line.wrapping_byte_offset(l as isize * step).wrapping_add(offset * size);
                // SAFETY: the cells are gapless, and the last line's last vector lies within the buffer.
                let mut square = unsafe { load_square::<S, T>(simd, loader, place, ahead) };
                if by_rows {
                    self.multiply_add(simd, &mut square, FACTOR, SHIFT, offset);
                    self.finish(simd, square, (first, offset), lanes, sink);
                } else if skips_transpose && offset + lanes <= inner {
                    self.map_columns::<S>(&mut square, first, lanes);
                    // SAFETY: as in `finish`.
                    unsafe { sink.take(simd, square, Order::Columns, offset, first) };
                } else {
                    transpose(&mut square);
                    self.multiply_add(simd, &mut square, FACTOR, SHIFT, first);
                    self.finish(simd, square, (offset, first), rows - offset, sink);
                }
                offset += lanes;
            }
            (first, line) = (first + lanes, line.wrapping_byte_offset(lanes as isize * step));
        }
        first
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(&self, simd: S, square: &mut Square<S, T>, times: usize, plus: usize, col: usize) {
        if let Some(terms) = &self.terms {
            // SAFETY: the terms cover whole strips, and `col` starts a vector within them.
            let times = unsafe { load::<S, T, T>(simd, terms[times].as_ptr().add(col)) };
            // SAFETY: as above.
            let plus = unsafe { load::<S, T, T>(simd, terms[plus].as_ptr().add(col)) };
            for l in 0..Vector::<S, T>::LEN {
                square[l] = square[l].mul_add(times, plus);
            }
        }
    }

    /// Both multiply-adds, for a square whose vectors are the columns from `first` on, of which `present` exist.
    #[inline(always)]
    fn map_columns<S: Simd>(&self, square: &mut Square<S, T>, first: usize, present: usize) {
        let Some(terms) = &self.terms else { return };
        for l in 0..Vector::<S, T>::LEN {
            if stops_at(l, present) {
                break;
            }
            // SAFETY: the terms cover whole strips, and `first` starts a vector within them.
            let term = |term: usize| unsafe { *terms[term].as_ptr().add(first + l) };
            square[l] = square[l].mul_add(term(FACTOR), term(SHIFT)).mul_add(term(INVERSE_SCALE), term(OFFSET));
        }
    }

    /// Scales, weighs, totals and hands over a square whose vectors are rows of the table, of which `present` exist.
    #[inline(always)]
    fn finish<S: Simd>(
        &mut self,
        simd: S,
        mut square: Square<S, T>,
        (row, col): (usize, usize),
        present: usize,
        sink: &mut impl Sink<T>,
    ) {
        let (lanes, zero) = (Vector::<S, T>::LEN, Vector::<S, T>::splat(simd, T::default()));
        self.multiply_add(simd, &mut square, INVERSE_SCALE, OFFSET, col);
        if present < lanes {
            for l in 1..lanes {
                square[l] = if l < present { square[l] } else { zero };
            }
        }
        let (mut sum, mut bits) = (zero, zero.to_bits());
        if let Some(sqrt_weights) = self.sqrt_weights {
            for l in 0..lanes {
                let sqrt_weight = T::from_f64(sqrt_weights.get(row + l).copied().unwrap_or(0.0));
                let cells = if sqrt_weight == T::default() { zero } else { square[l] };
                bits |= cells.to_bits();
                square[l] = cells * sqrt_weight;
                sum = square[l].mul_add(sqrt_weight, sum);
            }
        } else if self.totals.is_some() {
            for l in 0..lanes {
                bits |= square[l].to_bits();
            }
            for l in 0..lanes / 2 {
                sum += square[2 * l] + square[2 * l + 1];
            }
        }
        if let Some((sums, seen)) = &mut self.totals {
            // SAFETY: the totals cover whole strips, and `col` starts a vector within them.
            unsafe {
                let (sums, seen) = (sums.as_mut_ptr().add(col), seen.as_mut_ptr().add(col));
                store::<S, T>(load::<S, T, T>(simd, sums) + sum, sums);
                store::<S, T>(Vector::<S, T>::from_bits(load::<S, T, T>(simd, seen).to_bits() | bits), seen);
            }
        }
        // SAFETY: squares start at whole vectors within the table, whose shape `feed` has compared with the sink's.
        unsafe { sink.take(simd, square, Order::Rows, row, col) };
    }
}

/// As many vectors as a vector has lanes. The rest of the array is not used.
pub(in crate::kernel) type Square<S, T> = [Vector<S, T>; MAX_LANES];

/// Reads a vector at each `place`, and asks for the memory that lies `ahead` of it.
///
/// # Safety
/// As for [`Loader::load`].
#[inline(always)]
unsafe fn load_square<S: Simd, T: Real>(
    simd: S,
    loader: impl Loader,
    place: impl Fn(usize) -> *const u8,
    ahead: Option<isize>,
) -> Square<S, T> {
    let (lanes, mut square) = (Vector::<S, T>::LEN, [Vector::<S, T>::splat(simd, T::default()); MAX_LANES]);
    // SAFETY: the caller vouches for it.
    unsafe { loader.load::<S, T>(simd, &place, &mut square) };
    if let Some(ahead) = ahead {
        (0..lanes).for_each(|l| touch::<NEAR>(place(l).wrapping_byte_offset(ahead).addr()));
    }
    square
}
