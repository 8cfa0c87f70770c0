//! The choice of instruction set, and the two float types that kernels are generic over. It imports only `runtime`.
//!
//! [`math`] has the elementary functions of vectors, [`lanes`] runs a scalar algorithm on one problem in each lane, and
//! [`double_double`] doubles the precision of sums. [`prefetch`] and [`ahead`] fetch memory before it is needed.
//! [`float16`] widens cells of that type, and [`byte_dot`] multiplies small integers.

pub mod ahead;
pub mod byte_dot;
pub mod double_double;
pub mod float16;
pub mod lanes;
pub mod math;
pub mod prefetch;

use std::sync::atomic::{AtomicU8, Ordering};

use fearless_simd::Level;
pub use fearless_simd::prelude::*;

pub use crate::runtime::memory::CACHE_LINE;

/// The widest vector of `T` that the instruction set `S` has.
pub type Vector<S, T> = <T as SimdFloatElement>::Native<S>;

/// The most lanes that any vector has: sixteen of `f32`.
pub const MAX_LANES: usize = 16;

/// `f32` or `f64`.
pub trait Real: SimdFloatElement + bytemuck::Pod + Send + Sync {
    /// How many values fill a cache line. Every vector length divides it.
    const STRIP: usize = CACHE_LINE / size_of::<Self>();
    fn from_f64(value: f64) -> Self;
    fn to_f64(self) -> f64;
}

impl Real for f32 {
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }
    #[inline(always)]
    fn to_f64(self) -> f64 {
        f64::from(self)
    }
}

impl Real for f64 {
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }
}

/// The instruction sets that kernels are compiled for. The baseline is SSE2 on x86-64 and NEON on arm64.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionSet {
    Baseline,
    Avx2,
    Avx512,
}

static CAP: AtomicU8 = AtomicU8::new(InstructionSet::Avx512 as u8);

impl InstructionSet {
    pub const ALL: [Self; 3] = [Self::Baseline, Self::Avx2, Self::Avx512];

    pub fn name(self) -> &'static str {
        ["baseline", "avx2", "avx512"][self as usize]
    }

    pub fn vector_bytes(self) -> usize {
        16 << self as usize
    }

    /// Keeps kernels from using anything wider than `self`. Call it while no kernel runs.
    pub fn cap(self) {
        CAP.store(self as u8, Ordering::Relaxed);
    }

    /// The set that kernels use: the widest that the processor has, within the cap.
    pub fn current() -> Self {
        match Token::current() {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => Self::Avx512,
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => Self::Avx2,
            Token::Baseline(_) => Self::Baseline,
        }
    }
}

/// Proof that the processor has the current instruction set.
pub enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Baseline(fearless_simd::Sse2),
    #[cfg(target_arch = "aarch64")]
    Baseline(fearless_simd::Neon),
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Baseline(fearless_simd::Fallback),
}

impl Token {
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn current() -> Self {
        let (level, cap) = (Level::new(), CAP.load(Ordering::Relaxed));
        match (level.as_avx512(), level.as_avx2()) {
            (Some(token), _) if cap >= InstructionSet::Avx512 as u8 => Self::Avx512(token),
            (_, Some(token)) if cap >= InstructionSet::Avx2 as u8 => Self::Avx2(token),
            _ => Self::Baseline(level.as_sse2().expect("x86-64 has SSE2")),
        }
    }

    #[cfg(target_arch = "aarch64")]
    #[inline]
    pub fn current() -> Self {
        Self::Baseline(Level::new().as_neon().expect("arm64 has NEON"))
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    #[inline]
    pub fn current() -> Self {
        Self::Baseline(Level::fallback().as_fallback().expect("the fallback needs nothing"))
    }
}

/// Compiles `$body` once for each instruction set and runs the current one, with its token bound to `$simd`.
///
/// Only what is inlined into the body gets the instructions, so its callees must be `#[inline(always)]`.
macro_rules! dispatch {
    ($simd:pat => $body:expr) => {
        match $crate::kernel::simd::Token::current() {
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::simd::Token::Avx512(token) => $crate::kernel::simd::dispatch!(@on token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::simd::Token::Avx2(token) => $crate::kernel::simd::dispatch!(@on token, $simd => $body),
            $crate::kernel::simd::Token::Baseline(token) => $crate::kernel::simd::dispatch!(@on token, $simd => $body),
        }
    };
    (@on $token:ident, $simd:pat => $body:expr) => {
        fearless_simd::Simd::vectorize($token, #[inline(always)] || {
            let $simd = $token;
            $body
        })
    };
}
pub(crate) use dispatch;

/// Whether all `values` pass the `test`. Without an early exit, the loop vectorises.
pub fn all<T: Real>(values: &[T], test: impl Fn(f64) -> bool) -> bool {
    dispatch!(_ => values.iter().fold(true, |all, x| all & test(x.to_f64())))
}

/// Reads one vector of `T` from values of type `X`.
///
/// # Safety
/// A whole vector's count of `X` must be readable at `from`, which need not be aligned.
#[inline(always)]
pub unsafe fn load<S: Simd, X: Real, T: Real>(simd: S, from: *const X) -> Vector<S, T> {
    if size_of::<X>() == size_of::<T>() {
        // SAFETY: `X` is `T`, a vector's array is plain floats, and the caller vouches for the length.
        let values = unsafe { from.cast::<<Vector<S, T> as SimdBase<S>>::Array>().read_unaligned() };
        return Vector::<S, T>::load_array(simd, values);
    }
    let mut vector = Vector::<S, T>::splat(simd, T::default());
    for lane in 0..Vector::<S, T>::LEN {
        // SAFETY: the caller vouches for the length.
        vector[lane] = T::from_f64(unsafe { from.add(lane).read_unaligned() }.to_f64());
    }
    vector
}

/// Writes one vector.
///
/// # Safety
/// A whole vector must be writable at `to`.
#[inline(always)]
pub unsafe fn store<S: Simd, T: Real>(vector: Vector<S, T>, to: *mut T) {
    // SAFETY: the caller vouches for the length.
    unsafe { to.cast::<<Vector<S, T> as SimdBase<S>>::Array>().write_unaligned(vector.to_array()) }
}

/// Transposes the square held by as many leading vectors of `block` as a vector has lanes.
#[inline(always)]
pub fn transpose<S: Simd, V: SimdBase<S>>(block: &mut [V; MAX_LANES]) {
    if size_of::<V>() == 32 {
        // Interleaving would cross the two halves of a register in every round, which is slow.
        swap_corners::<S, V, 1>(block);
        swap_corners::<S, V, 2>(block);
        swap_corners::<S, V, 4>(block);
        return;
    }
    let half = V::LEN / 2;
    for _ in 0..V::LEN.ilog2() {
        let before = *block;
        for i in 0..half {
            (block[2 * i], block[2 * i + 1]) = before[i].interleave(before[i + half]);
        }
    }
}

/// Swaps the two corners beside the diagonal in every square of twice this size.
#[inline(always)]
fn swap_corners<S: Simd, V: SimdBase<S>, const SIZE: usize>(block: &mut [V; MAX_LANES]) {
    let stays = V::Mask::from_bitmask(block[0].token(), u64::MAX / ((1 << SIZE) + 1));
    for i in 0..V::LEN {
        if SIZE < V::LEN && i & SIZE == 0 {
            let (upper, lower) = (block[i], block[i + SIZE]);
            block[i] = stays.select(upper, lower.rotate_elements_right::<SIZE>());
            block[i + SIZE] = stays.select(upper.rotate_elements_left::<SIZE>(), lower);
        }
    }
}
