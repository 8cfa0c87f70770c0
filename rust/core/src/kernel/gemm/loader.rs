//! Loads a square of gapless cells into vectors of floats, for the packing loop.

use std::marker::PhantomData;

use super::pack_loop::Square;
use crate::kernel::data::table::Kind;
use crate::kernel::data::table::cells::{Cell, with_cell};
use crate::kernel::simd::{Real, Simd, SimdBase as _, SimdMask as _, Vector, load};

/// A way to load the cells of one type.
pub(super) trait Loader: Copy {
    /// Whether the packing loop has a copy for each usual case.
    const HAS_CASES: bool;

    /// The bytes of a cell.
    fn size(self) -> usize;

    /// Whether one `f64` holds any cell.
    fn is_exact(self) -> bool;

    /// Sets vector `l` of the `square` to the cells at `place(l)`.
    ///
    /// # Safety
    /// A whole vector's count of cells must be readable at each place.
    unsafe fn load<S: Simd, T: Real>(self, simd: S, place: &impl Fn(usize) -> *const u8, square: &mut Square<S, T>);
}

/// Whether a `square` of loaded integers may have lost digits, as those from 2⁵³ on do.
#[inline(always)]
pub(super) fn has_long_integers<S: Simd, T: Real>(square: &Square<S, T>) -> bool {
    let mut largest = square[0].abs();
    for l in 1..Vector::<S, T>::LEN {
        largest = largest.max(square[l].abs());
    }
    largest.simd_ge(T::from_f64((1u64 << 53) as f64)).any_true()
}

/// Cells of the float type `X`.
#[derive(Clone, Copy, Default)]
pub(super) struct Floats<X>(PhantomData<X>);

impl<X: Real> Loader for Floats<X> {
    const HAS_CASES: bool = true;

    #[inline(always)]
    fn size(self) -> usize {
        size_of::<X>()
    }

    #[inline(always)]
    fn is_exact(self) -> bool {
        true
    }

    #[inline(always)]
    unsafe fn load<S: Simd, T: Real>(self, simd: S, place: &impl Fn(usize) -> *const u8, square: &mut Square<S, T>) {
        for l in 0..Vector::<S, T>::LEN {
            // SAFETY: the caller vouches for it.
            square[l] = unsafe { load::<S, X, T>(simd, place(l).cast()) };
        }
    }
}

/// Cells of any other type. It is tested for each square, so that all these types share one copy of the packing loop.
#[derive(Clone, Copy)]
pub(super) struct Converted(pub Kind);

impl Loader for Converted {
    const HAS_CASES: bool = false;

    #[inline(always)]
    fn size(self) -> usize {
        self.0.size()
    }

    #[inline(always)]
    fn is_exact(self) -> bool {
        !matches!(self.0, Kind::I64 | Kind::U64)
    }

    #[inline(always)]
    unsafe fn load<S: Simd, T: Real>(self, simd: S, place: &impl Fn(usize) -> *const u8, square: &mut Square<S, T>) {
        with_cell!(self.0, C => for l in 0..Vector::<S, T>::LEN {
            // SAFETY: the caller vouches for the cells, and `C` is their type.
            square[l] = unsafe { <C as Cell>::load::<S, T>(simd, place(l).cast()) };
        });
    }
}
