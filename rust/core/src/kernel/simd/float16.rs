//! Widens a vector of float16 cells, with the processor's own conversion where there is one.

use half::f16;
use half::slice::HalfFloatSliceExt as _;

use super::{MAX_LANES, Real, Simd, SimdBase as _, Vector, load};

/// Reads one vector of `T`, exactly.
///
/// # Safety
/// A whole vector's count of cells must be readable at `from`, which need not be aligned.
#[inline(always)]
pub unsafe fn load_f16<S: Simd, T: Real>(simd: S, from: *const f16) -> Vector<S, T> {
    let (lanes, mut singles) = (Vector::<S, T>::LEN, [0.0; MAX_LANES]);
    // SAFETY: the caller vouches for the cells, and each conversion reads and writes `lanes` values. On x86-64, vectors
    // of over 16 bytes come with F16C, and those of 16 lanes with AVX-512.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if size_of::<Vector<S, T>>() > 16 {
            use std::arch::x86_64::*;
            let to = singles.as_mut_ptr();
            match lanes {
                16 => _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))),
                8 => _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from.cast()))),
                _ => _mm_storeu_ps(to, _mm_cvtph_ps(_mm_loadl_epi64(from.cast()))),
            }
            return load::<S, f32, T>(simd, singles.as_ptr());
        }
        let mut halves = [f16::ZERO; MAX_LANES];
        halves.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from.cast(), lanes * size_of::<f16>());
        halves[..lanes].convert_to_f32_slice(&mut singles[..lanes]);
        load::<S, f32, T>(simd, singles.as_ptr())
    }
}
