//! The instructions that multiply small integers and sum the products in 32-bit lanes, behind one trait.
//!
//! Each lane holds a *word* of two or four signed cells, and gains the dot product of two such words.

use super::Token;

/// One of those instructions. A value of the type proves that the processor has it.
///
/// # Safety
/// `Words` must be plain 32-bit integers.
pub unsafe trait ByteDot: Copy + Send + Sync {
    /// A vector of words, or of sums.
    type Words: Copy;
    /// The words in a vector.
    const LANES: usize = size_of::<Self::Words>() / size_of::<u32>();
    /// The cells in a word: four of 8 bits, or two of 16.
    const GROUP: usize;
    /// What [`Self::add`] adds to each cell of its second factor, if the instruction takes that without a sign.
    const BIAS: i32 = 0;
    /// The rows of a tile of sums that fits the registers, and the vectors across it.
    const TILE: (usize, usize);

    /// Runs `work`, which must be inlined to get the instructions.
    fn enable(self, work: impl FnOnce());

    /// `sums` plus the dot product of `word` with each of `words`.
    fn add(self, sums: Self::Words, word: u32, words: Self::Words) -> Self::Words;
}

/// What is done with whichever instruction the processor has.
pub trait Task {
    type Output;
    fn run<D: ByteDot>(self, dot: D) -> Self::Output;
}

/// Runs `task` with the current instruction set's instruction. `None` if it has none.
pub fn run<T: Task>(task: T) -> Option<T::Output> {
    match Token::current() {
        #[cfg(target_arch = "x86_64")]
        Token::Avx512(token) => Some(task.run(token)),
        #[cfg(target_arch = "x86_64")]
        Token::Avx2(token) => Some(task.run(token)),
        #[cfg(target_arch = "x86_64")]
        Token::Baseline(token) => Some(task.run(token)),
        #[cfg(target_arch = "aarch64")]
        Token::Baseline(_) => arm::Sdot::detect().map(|dot| task.run(dot)),
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        Token::Baseline(_) => None,
    }
}

/// Whether [`run`] would run its task.
pub fn is_available() -> bool {
    struct Nothing;
    impl Task for Nothing {
        type Output = ();
        fn run<D: ByteDot>(self, _: D) {}
    }
    run(Nothing).is_some()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, Avx512, Simd, Sse2};

    use super::ByteDot;

    macro_rules! instruction {
        ($token:ty, $words:ty, $group:literal, $bias:literal, $tile:expr, |$sums:ident, $a:ident, $b:ident| $add:expr) => {
            // SAFETY: these vectors are plain integers.
            unsafe impl ByteDot for $token {
                type Words = $words;
                const GROUP: usize = $group;
                const BIAS: i32 = $bias;
                const TILE: (usize, usize) = $tile;

                #[inline(always)]
                fn enable(self, work: impl FnOnce()) {
                    self.vectorize(work);
                }

                #[inline(always)]
                fn add(self, $sums: $words, word: u32, $b: $words) -> $words {
                    let $a = word as i32;
                    // SAFETY: the token proves that the processor has these instructions.
                    unsafe { $add }
                }
            }
        };
    }
    instruction!(Avx512, __m512i, 4, 128, (8, 3), |sums, word, words| {
        _mm512_dpbusd_epi32(sums, _mm512_xor_si512(words, _mm512_set1_epi8(i8::MIN)), _mm512_set1_epi32(word))
    });
    instruction!(Avx2, __m256i, 2, 0, (4, 2), |sums, word, words| {
        _mm256_add_epi32(sums, _mm256_madd_epi16(words, _mm256_set1_epi32(word)))
    });
    instruction!(Sse2, __m128i, 2, 0, (4, 2), |sums, word, words| {
        _mm_add_epi32(sums, _mm_madd_epi16(words, _mm_set1_epi32(word)))
    });
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::{uint32x4_t, vdupq_n_u32};

    use super::ByteDot;

    /// Proof of the dot product extension, which Apple's processors and most others since 2019 have.
    #[derive(Clone, Copy)]
    pub struct Sdot(());

    impl Sdot {
        pub fn detect() -> Option<Self> {
            std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(()))
        }
    }

    #[target_feature(enable = "dotprod")]
    fn with_dotprod(work: impl FnOnce()) {
        work();
    }

    /// The intrinsic for this instruction is not stable.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn sdot(mut sums: uint32x4_t, word: u32, words: uint32x4_t) -> uint32x4_t {
        // SAFETY: the instruction touches only these registers.
        unsafe {
            std::arch::asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sums, in(vreg) words, in(vreg) vdupq_n_u32(word),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    // SAFETY: this vector is plain integers.
    unsafe impl ByteDot for Sdot {
        type Words = uint32x4_t;
        const GROUP: usize = 4;
        const TILE: (usize, usize) = (8, 3);

        #[inline(always)]
        fn enable(self, work: impl FnOnce()) {
            // SAFETY: `self` proves that the processor has the extension.
            unsafe { with_dotprod(work) }
        }

        #[inline(always)]
        fn add(self, sums: uint32x4_t, word: u32, words: uint32x4_t) -> uint32x4_t {
            // SAFETY: as above.
            unsafe { sdot(sums, word, words) }
        }
    }
}
