//! Allocation that fails with an error instead of ending the process.

use std::mem::MaybeUninit;

use bytemuck::Zeroable;

use super::pool;
use crate::{Error, Result};

/// Smaller requests are not worth comparing with the machine's memory.
const CHECKED_BYTES: f64 = 256e6;

/// The smallest page, and the size from which a buffer asks for huge ones.
const PAGE: usize = 4096;
const HUGE_BYTES: usize = 4 << 20;
/// Allocators keep smaller blocks for reuse, with their pages in place.
const FRESH_BYTES: f64 = 32e6;
const ADVICE: &str = "Ask for fewer components, or pass less data.";

/// A vector of `len` zeros.
pub fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len as f64 * size_of::<T>() as f64;
    ensure(bytes, || ADVICE.into())?;
    let mut values = bytemuck::try_zeroed_vec(len).map_err(|()| too_large(bytes, ADVICE))?;
    prefer_huge_pages(&mut values);
    Ok(values)
}

/// An empty vector with room for `len` values, all of which will be written.
///
/// The threads share out the faulting of its pages, which writers that cut across them would each wait for.
pub fn room<T: Send>(len: usize) -> Result<Vec<T>> {
    let (bytes, mut values) = (len as f64 * size_of::<T>() as f64, Vec::new());
    ensure(bytes, || ADVICE.into())?;
    values.try_reserve_exact(len).map_err(|_| too_large(bytes, ADVICE))?;
    prefer_huge_pages(values.spare_capacity_mut());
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

/// Refuses a job of `bytes` that the machine cannot hold.
///
/// A system that overcommits grants such a request, and kills the process once it uses the pages.
pub fn ensure(bytes: f64, advice: impl FnOnce() -> String) -> Result<()> {
    if fits(bytes) { Ok(()) } else { Err(too_large(bytes, &advice())) }
}

/// Whether the machine can hold `bytes`.
pub fn fits(bytes: f64) -> bool {
    bytes < CHECKED_BYTES || bytes < capacity()
}

fn too_large(bytes: f64, advice: &str) -> Error {
    Error::Memory(format!("This needs {:.1} GB of memory, which the machine does not have. {advice}", bytes / 1e9))
}

/// Physical memory, or the container's limit if that is lower.
#[cfg(unix)]
fn capacity() -> f64 {
    // SAFETY: `sysconf` only reads settings.
    let physical = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as f64 * libc::sysconf(libc::_SC_PAGESIZE) as f64 };
    let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    physical.min(limit.unwrap_or(f64::INFINITY))
}

/// Windows does not overcommit, so the allocation itself fails.
#[cfg(not(unix))]
fn capacity() -> f64 {
    isize::MAX as f64
}

/// Faulting in small pages costs more than a pass over them, so large buffers ask for large ones, as NumPy's do.
#[cfg(target_os = "linux")]
fn prefer_huge_pages<T>(values: &mut [T]) {
    let bytes = size_of_val(values);
    if bytes >= HUGE_BYTES {
        let start = values.as_mut_ptr().cast::<u8>();
        let skip = start.align_offset(PAGE);
        // SAFETY: the range lies within `values`, and the advice changes no contents. Failure is harmless.
        unsafe { libc::madvise(start.add(skip).cast(), bytes - skip, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages<T>(_: &mut [T]) {}
