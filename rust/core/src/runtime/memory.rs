//! Allocation that fails with an error instead of ending the process.
//!
//! `vec!`, `collect` and `push` abort when the system refuses them. So a vector whose length grows with the input is
//! made here, or else is counted in a call of [`ensure`] at the start of its job.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::Zeroable;

use super::{capacity, pool};
use crate::{Error, Result};

/// Any process that has loaded Python and NumPy is allowed this much, so smaller requests skip reading the limits.
const CHECKED_BYTES: f64 = 64e6;
/// From this size on, the system calls of a trial allocation are nothing beside the job that will use the memory.
const TRIED_BYTES: f64 = 1e6;

/// The bytes in a cache line.
pub const CACHE_LINE: usize = 64;
/// The smallest page, and the usual huge one. A vector of two huge pages holds a whole one wherever it starts.
const PAGE: usize = 4096;
pub(super) const HUGE_PAGE: usize = 2 << 20;
const HUGE_BYTES: usize = 2 * HUGE_PAGE;
/// Allocators keep smaller blocks for reuse, with their pages in place.
pub(super) const FRESH_BYTES: f64 = 32e6;
/// Twice this is about the most matrices of one size that a fit holds at once.
const KEPT_BLOCKS: usize = 4;
/// glibc keeps a quick cache of blocks up to this size, but not for `calloc`.
const CACHED_BYTES: f64 = 1024.0;
const ADVICE: &str = "Ask for fewer components, or pass less data.";

/// A vector of `len` zeros.
pub fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len as f64 * size_of::<T>() as f64;
    if bytes <= CACHED_BYTES {
        // Hidden from the optimiser, which would turn the two steps back into one.
        let mut values = std::hint::black_box(Vec::with_capacity(len));
        values.resize_with(len, T::zeroed);
        return Ok(values);
    }
    within_capacity(bytes)?;
    let mut values: Vec<T> = bytemuck::try_zeroed_vec(len).map_err(|()| unavailable(bytes, ADVICE))?;
    if bytes >= HUGE_BYTES as f64 {
        prefer_huge_pages(values.as_mut_ptr(), bytes as usize);
    }
    Ok(values)
}

/// An empty vector with room for `len` values, all of which will be written.
///
/// The threads first touch a share of its pages each. Otherwise several writers would wait on the same page fault.
#[inline]
pub fn room<T: Send>(len: usize) -> Result<Vec<T>> {
    if len < PAGE / size_of::<T>() {
        return Ok(Vec::with_capacity(len));
    }
    large_room(len)
}

fn large_room<T: Send>(len: usize) -> Result<Vec<T>> {
    let (bytes, mut values) = (len as f64 * size_of::<T>() as f64, Vec::<T>::new());
    within_capacity(bytes)?;
    if (TRIED_BYTES..FRESH_BYTES).contains(&bytes) {
        keep_pages(bytes as usize);
    }
    values.try_reserve_exact(len).map_err(|_| unavailable(bytes, ADVICE))?;
    if bytes >= HUGE_BYTES as f64 {
        prefer_huge_pages(values.as_mut_ptr(), bytes as usize);
    }
    if bytes > FRESH_BYTES {
        pool::for_each(
            values.spare_capacity_mut().chunks_mut(2 * HUGE_BYTES / size_of::<T>()),
            0.1 * bytes,
            |chunk| {
                chunk.iter_mut().step_by(PAGE / size_of::<T>()).for_each(|value| *value = MaybeUninit::zeroed());
                Ok(())
            },
        )?;
    }
    Ok(values)
}

/// The vector of `items`.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    reserve(&mut values, items.len())?;
    values.extend(items);
    Ok(values)
}

/// A vector of `len` copies of `value`.
pub fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    collect(std::iter::repeat_n(value, len))
}

/// Makes room for `more` values, so that pushing them allocates nothing.
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = (values.len() as f64 + more as f64) * size_of::<T>() as f64;
    if more <= values.capacity() - values.len() {
        return Ok(());
    }
    within_capacity(bytes)?;
    values.try_reserve(more).map_err(|_| unavailable(bytes, ADVICE))
}

/// Refuses, before it starts, a job that will hold `bytes` at once and cannot have them.
///
/// A system that overcommits would grant the memory, and kill the process once it uses the pages. One that does not
/// would refuse some allocation halfway. So this also asks for the whole amount, and gives it back untouched.
pub fn ensure(bytes: f64, advice: impl FnOnce() -> String) -> Result<()> {
    // Each large matrix takes addresses for up to one huge page more, in which it is aligned.
    let slack =
        if bytes < HUGE_PAGE as f64 / 2.0 { 0.0 } else { (2.0 * bytes).min((2 * KEPT_BLOCKS * HUGE_PAGE) as f64) };
    if !fits(bytes) {
        Err(beyond_capacity(bytes, &advice()))
    } else if !is_available(bytes + slack) {
        Err(unavailable(bytes, &advice()))
    } else {
        Ok(())
    }
}

/// Whether `bytes` are within the process's limit. What is in use at the moment does not change the answer.
pub fn fits(bytes: f64) -> bool {
    bytes < CHECKED_BYTES || bytes < capacity::bytes()
}

/// Whether the allocator would grant `bytes` now.
pub(super) fn is_available(bytes: f64) -> bool {
    if bytes < TRIED_BYTES {
        return true;
    }
    let mut trial = Vec::<u8>::new();
    let granted = trial.try_reserve_exact(bytes as usize).is_ok();
    // The optimiser may remove an allocation that nothing looks at.
    std::hint::black_box(&mut trial);
    granted
}

/// Lets the allocator keep the pages of a few blocks of these `bytes` from one call to the next.
///
/// glibc gives its heap back once twice the largest block that it has freed lies unused, and faulting the pages in
/// again takes a tenth of a fit. So this frees one untouched block, which raises that limit for the whole
/// process, to 64 MB at most. Freeing a NumPy array of the same size does the same.
fn keep_pages(bytes: usize) {
    static LARGEST: AtomicUsize = AtomicUsize::new(0);
    let block = bytes.saturating_mul(KEPT_BLOCKS).min(FRESH_BYTES as usize);
    if LARGEST.fetch_max(block, Ordering::Relaxed) < block {
        // The trial frees the block.
        is_available(block as f64);
    }
}

fn within_capacity(bytes: f64) -> Result<()> {
    if fits(bytes) { Ok(()) } else { Err(beyond_capacity(bytes, ADVICE)) }
}

#[cold]
fn beyond_capacity(bytes: f64, advice: &str) -> Error {
    let (needed, limit) = (in_words(bytes), in_words(capacity::bytes()));
    Error::Memory(format!("This needs {needed} of memory, but the process can have at most {limit}. {advice}"))
}

#[cold]
fn unavailable(bytes: f64, advice: &str) -> Error {
    Error::Memory(format!("This needs another {} of memory, which the system refused. {advice}", in_words(bytes)))
}

/// A size in the largest unit up to GB of which it has at least one, such as "3.2 MB".
fn in_words(bytes: f64) -> String {
    const UNITS: [&str; 4] = ["bytes", "kB", "MB", "GB"];
    let power = ((bytes.log10() / 3.0) as usize).min(UNITS.len() - 1);
    format!("{:.*} {}", power.min(1), bytes / 1e3f64.powi(power as i32), UNITS[power])
}

/// Faulting in small pages costs more than a pass over them, so large buffers ask for large ones, as NumPy's do.
#[cfg(target_os = "linux")]
pub(super) fn prefer_huge_pages<T>(start: *mut T, bytes: usize) {
    let skip = start.addr().wrapping_neg() % PAGE;
    // SAFETY: the advice changes no contents, whatever the range. Failure is harmless.
    unsafe { libc::madvise(start.wrapping_byte_add(skip).cast(), bytes - skip, libc::MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
pub(super) fn prefer_huge_pages<T>(_: *mut T, _: usize) {}
