//! Z = diag(√w) (X - 1 mᵀ) diag(1 / s): a table X that is centred, scaled and weighted as it is read, and never copied.

use std::any::Any;
use std::ops::Range;
use std::sync::OnceLock;

use super::matrix::Matrix;
use super::table::{Kind, Order, Table};
use crate::Result;
use crate::kernel::simd::{Real, Simd, Vector, all, dispatch};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

/// A product of six numbers between this and its inverse neither overflows nor underflows.
const MODERATE: f64 = 1e50;

/// A mapped cell stays under this power of two, which leaves room for a few additions.
const MAX_EXPONENT: i32 = 1020;
/// However small the reference is, the cells are allowed this power of two.
const CELL_EXPONENT: i32 = 20;

/// Whether a `size`, which is not negative, is 0 or so ordinary that it may be applied after a product instead of before.
#[inline(always)]
pub fn is_moderate(size: f64) -> bool {
    // Without a branch, a loop of these tests vectorises.
    (size == 0.0) | ((size > 1.0 / MODERATE) & (size < MODERATE))
}

/// The map of a column's cells: `((x - reference) - remainder) * factor * inverse_scale`.
///
/// `factor` is a power of two. It is applied first, so that the subtraction cannot overflow.
#[derive(Debug, Clone, Copy)]
pub struct ColumnMap {
    pub reference: f64,
    pub remainder: f64,
    pub factor: f64,
    pub inverse_scale: f64,
}

impl ColumnMap {
    /// The largest exponent that a factor may have. A constant column can be huge beside tiny ones, and must not
    /// overflow.
    pub fn headroom(reference: f64) -> i32 {
        (MAX_EXPONENT - libm::ilogb(reference).max(CELL_EXPONENT)).max(0)
    }
}

/// The maps of all columns, each as two multiply-adds: `(x * factor + shift) * inverse_scale + offset`.
#[derive(Debug)]
pub struct Affine<T = f64> {
    /// A row for each term, in the order of the constants below.
    pub(in crate::kernel) terms: Matrix<T>,
    form: OnceLock<Form>,
}

/// How much of the maps is left once the cells are shifted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::kernel) enum Form {
    /// Nothing.
    Shift,
    /// An offset.
    Offset,
    /// A scale and an offset of moderate size, which may be applied after a product.
    Moderate,
    /// So much that each cell must be mapped before it is multiplied.
    Extreme,
}

pub(in crate::kernel) const FACTOR: usize = 0;
pub(in crate::kernel) const SHIFT: usize = 1;
pub(in crate::kernel) const INVERSE_SCALE: usize = 2;
pub(in crate::kernel) const OFFSET: usize = 3;

impl<T: Real> Affine<T> {
    pub fn new(cols: usize, map: impl Fn(usize) -> ColumnMap) -> Result<Self> {
        Self::of((0..cols).map(map))
    }

    pub fn of(maps: impl ExactSizeIterator<Item = ColumnMap>) -> Result<Self> {
        let mut terms = Matrix::zeros(4, maps.len())?;
        let stride = terms.stride();
        let mut rows = terms.padded_mut().chunks_exact_mut(stride);
        let [factors, shifts, inverse_scales, offsets] = [(); 4].map(|()| rows.next().expect("there are four terms"));
        dispatch!(_ => for (map, ((factor, shift), (inverse_scale, offset))) in
            maps.zip(factors.iter_mut().zip(shifts).zip(inverse_scales.iter_mut().zip(offsets)))
        {
            *shift = T::from_f64(-map.reference * map.factor);
            let rest = (map.reference * map.factor + shift.to_f64()) + map.remainder * map.factor;
            [*factor, *inverse_scale, *offset] = [map.factor, map.inverse_scale, -rest * map.inverse_scale].map(T::from_f64);
        });
        Ok(Self { terms, form: OnceLock::new() })
    }

    /// The columns are scanned on the first call only.
    pub(in crate::kernel) fn form(&self) -> Form {
        *self.form.get_or_init(|| {
            let [factors, shifts, scales, offsets] = [FACTOR, SHIFT, INVERSE_SCALE, OFFSET].map(|i| self.terms.row(i));
            let is_ordinary =
                all(factors, |x| x == 1.0) && all(shifts, |x| x.abs() < MODERATE) && all(scales, is_moderate);
            match is_ordinary {
                false => Form::Extreme,
                _ if !all(scales, |x| x == 1.0) => Form::Moderate,
                _ if all(offsets, |x| x == 0.0) => Form::Shift,
                _ => Form::Offset,
            }
        })
    }

    /// Maps in place whole strips of one row, from column `first` on, and tells whether their sum is finite.
    #[inline(always)]
    pub(crate) fn map<S: Simd>(&self, simd: S, first: usize, cells: &mut [T]) -> bool {
        let (lanes, mut sum) = (Vector::<S, T>::LEN, Vector::<S, T>::splat(simd, T::default()));
        for (index, cells) in cells.chunks_exact_mut(lanes).enumerate() {
            let mut vector = Vector::<S, T>::from_slice(simd, cells);
            let term =
                |term: usize| &self.terms.padded()[term * self.terms.stride() + first + index * lanes..][..lanes];
            for (times, plus) in [(FACTOR, SHIFT), (INVERSE_SCALE, OFFSET)] {
                let times = Vector::<S, T>::from_slice(simd, term(times));
                vector = vector.mul_add(times, Vector::<S, T>::from_slice(simd, term(plus)));
            }
            vector.store_slice(cells);
            sum += vector;
        }
        sum.reduce_sum().to_f64().is_finite()
    }
}

/// A table as the products see it: mapped, each row times the square root of its weight, and perhaps transposed.
#[derive(Debug, Clone, Copy)]
pub struct Standardized<'a, T = f64> {
    pub table: Table<'a>,
    pub affine: Option<&'a Affine<T>>,
    /// A row whose weight is 0 is all zeros, whatever it holds.
    pub sqrt_weights: Option<&'a [f64]>,
    pub transposed: bool,
}

impl<'a, T: Real> Standardized<'a, T> {
    pub fn plain(table: Table<'a>) -> Self {
        Self { table, affine: None, sqrt_weights: None, transposed: false }
    }

    pub fn shape(&self) -> (usize, usize) {
        let (rows, cols) = self.table.shape();
        self.orient(rows, cols)
    }

    pub fn t(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// The same source, if `T` is `f64`.
    pub(in crate::kernel) fn in_f64(&self) -> Option<Standardized<'a>> {
        let affine = self.affine.and_then(|affine| (affine as &dyn Any).downcast_ref());
        let Self { table, sqrt_weights, transposed, .. } = *self;
        (Kind::of::<T>() == Kind::F64).then_some(Standardized { table, affine, sqrt_weights, transposed })
    }

    /// The cells of the table that make this block.
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Table<'a> {
        let (rows, cols) = self.orient(rows, cols);
        self.table.rows(rows).cols(cols)
    }

    /// Whether neighbours in memory lie down a column.
    pub fn runs_down(&self) -> bool {
        (self.table.nearest_order() == Order::Columns) != self.transposed
    }

    /// A pair for the rows and the columns of the source as one for those of the table, or the other way.
    pub(in crate::kernel) fn orient<P>(&self, down: P, across: P) -> (P, P) {
        if self.transposed { (across, down) } else { (down, across) }
    }
}
