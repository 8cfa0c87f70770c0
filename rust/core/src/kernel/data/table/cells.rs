//! The number types of users' data, and their conversion to floats.
//!
//! A new type needs a [`Kind`], a [`Cell`] and an arm of `with_cell!`. Every kernel can then read it through packing.

use crate::kernel::simd::float16::load_f16;
use crate::kernel::simd::{Real, Simd, SimdBase as _, Vector, dispatch};

/// The number types that can be read in place, in the machine's byte order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
// A whole word leaves a table no padding, which would make every copy of one slow.
#[repr(usize)]
pub enum Kind {
    F16,
    /// The upper half of an `f32`, known as bfloat16.
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    /// One byte, which reads as 1 unless it is 0. NumPy takes any such byte for `True`.
    Bool,
}

impl Kind {
    /// The kind of a float type.
    pub const fn of<T: Real>() -> Self {
        if size_of::<T>() == size_of::<f32>() { Self::F32 } else { Self::F64 }
    }

    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// Whether this is `f32` or a narrower float. All those have the promises of `f32`, and its scores.
    #[inline]
    pub fn is_single(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32)
    }

    /// The relative rounding that a stored value may carry. Integers are exact.
    ///
    /// The narrower floats count as the `f32` that they equal, for their own rounding is large enough to report.
    pub fn rounding(self) -> f64 {
        match self {
            Self::F16 | Self::BF16 | Self::F32 => f64::from(f32::EPSILON),
            Self::F64 => f64::EPSILON,
            _ => 0.0,
        }
    }
}

/// A stored number, as a sum of two floats, of which the second is 0 unless one cannot hold it.
pub(in crate::kernel) trait Cell: Copy {
    fn parts(self) -> (f64, f64);

    /// The first parts of a vector's count of cells.
    ///
    /// # Safety
    /// That many must be readable at `from`, which need not be aligned.
    #[inline(always)]
    unsafe fn load<S: Simd, T: Real>(simd: S, from: *const Self) -> Vector<S, T> {
        let mut vector = Vector::<S, T>::splat(simd, T::default());
        for lane in 0..Vector::<S, T>::LEN {
            // SAFETY: the caller vouches for it.
            vector[lane] = T::from_f64(unsafe { from.add(lane).read_unaligned() }.parts().0);
        }
        vector
    }
}

/// The byte of a [`Kind::Bool`]. Rust's `bool` may hold only 0 or 1.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::kernel) struct Truth(u8);

macro_rules! cells {
    ($($type:ty),+ => |$value:ident| $parts:expr) => {$(
        impl Cell for $type {
            #[inline(always)]
            fn parts(self) -> (f64, f64) {
                let $value = self;
                $parts
            }
        }
    )+};
}
cells!(f64 => |value| (value, 0.0));
cells!(f32, i8, i16, i32, u8, u16, u32 => |value| (f64::from(value), 0.0));
cells!(half::bf16 => |value| (f64::from(f32::from_bits(u32::from(value.to_bits()) << 16)), 0.0));
cells!(Truth => |value| (f64::from(value.0.min(1)), 0.0));
cells!(i64, u64 => |value| {
    // Without its lowest 11 bits, the integer fits the 53 bits of a float.
    let low = if (value as f64).abs() < (1u64 << 53) as f64 { 0 } else { value & 0x7ff };
    ((value - low) as f64, low as i32 as f64)
});

impl Cell for half::f16 {
    #[inline(always)]
    fn parts(self) -> (f64, f64) {
        (f64::from(self.to_f32_const()), 0.0)
    }

    #[inline(always)]
    unsafe fn load<S: Simd, T: Real>(simd: S, from: *const Self) -> Vector<S, T> {
        // SAFETY: the caller vouches for it.
        unsafe { load_f16::<S, T>(simd, from) }
    }
}

/// Where a column starts, the bytes from each of its cells to the next, and their type.
#[derive(Debug, Clone, Copy)]
pub struct Column {
    pub start: *const u8,
    pub step: isize,
    pub kind: Kind,
}

/// Runs `$body` with `$type` standing for the [`Cell`] of this [`Kind`].
macro_rules! with_cell {
    ($kind:expr, $type:ident => $body:expr) => {
        with_cell!(@arms $kind, $type, $body,
            F16 half::f16, BF16 half::bf16, F32 f32, F64 f64,
            I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64,
            Bool $crate::kernel::data::table::cells::Truth)
    };
    (@arms $kind:expr, $type:ident, $body:expr, $($variant:ident $cell:ty),+) => {
        match $kind {
            $(Kind::$variant => {
                type $type = $cell;
                $body
            })+
        }
    };
}
pub(in crate::kernel) use with_cell;

impl Column {
    /// Fills `out` with the first of each cell's [`Cell::parts`], and tells whether any has a second.
    ///
    /// # Safety
    /// As many cells as `out` has must be readable.
    pub(super) unsafe fn convert<T: Real>(self, out: &mut [T]) -> bool {
        // SAFETY: the caller vouches for the cells, and `C` is their type.
        with_cell!(self.kind, C => unsafe {
            if self.step == size_of::<C>() as isize {
                dispatch!(_ => convert::<C, T>(self.start, size_of::<C>() as isize, out))
            } else {
                convert::<C, T>(self.start, self.step, out)
            }
        })
    }
}

/// # Safety
/// As many `C` as `out` has, `step` bytes apart, must be readable from `start`.
#[inline(always)]
unsafe fn convert<C: Cell, T: Real>(start: *const u8, step: isize, out: &mut [T]) -> bool {
    let mut inexact = false;
    for (i, out) in out.iter_mut().enumerate() {
        // SAFETY: the caller vouches for it.
        let (high, low) = unsafe { start.offset(i as isize * step).cast::<C>().read_unaligned() }.parts();
        (*out, inexact) = (T::from_f64(high), inexact | (low != 0.0));
    }
    inexact
}
