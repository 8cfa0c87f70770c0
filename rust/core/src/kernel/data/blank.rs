//! Uninitialised vectors, which each task zeroes a stretch at a time, just before it uses that stretch.
//!
//! Zeroing them beforehand would take a pass of its own, and leave them in the cache of another core.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Result;
use crate::runtime::memory;

/// The same stretch of `N` vectors, which has no values yet.
pub struct UninitSlices<'a, const N: usize> {
    stretches: [&'a mut [MaybeUninit<f64>]; N],
    filled: &'a AtomicUsize,
}

impl<'a, const N: usize> UninitSlices<'a, N> {
    /// Takes the first `count` places away.
    pub fn split_off(&mut self, count: usize) -> Self {
        let first = |all: &mut &'a mut [_]| all.split_off_mut(..count).expect("there are that many places");
        Self { stretches: self.stretches.each_mut().map(first), filled: self.filled }
    }

    /// The stretches, all 0.
    pub fn zeros(self) -> [&'a mut [f64]; N] {
        self.filled.fetch_add(self.stretches[0].len(), Ordering::Relaxed);
        self.stretches.map(|stretch| {
            stretch.fill(MaybeUninit::new(0.0));
            // SAFETY: every value has just been set.
            unsafe { std::slice::from_raw_parts_mut(stretch.as_mut_ptr().cast(), stretch.len()) }
        })
    }
}

/// What `fill` returns, and the vectors of `len` values if it has left no place blank.
pub fn vectors<const N: usize, R>(
    len: usize,
    fill: impl for<'a> FnOnce(UninitSlices<'a, N>) -> Result<R>,
) -> Result<(R, Option<[Vec<f64>; N]>)> {
    let (mut all, filled) = ([const { Vec::new() }; N], AtomicUsize::new(0));
    all.iter_mut().try_for_each(|values| memory::room(len).map(|room| *values = room))?;
    let stretches = all.each_mut().map(|values| &mut values.spare_capacity_mut()[..len]);
    let result = fill(UninitSlices { stretches, filled: &filled })?;
    let is_whole = filled.into_inner() == len;
    // SAFETY: stretches do not overlap and are counted once, when they are set. So all places are.
    all.iter_mut().filter(|_| is_whole).for_each(|values| unsafe { values.set_len(len) });
    Ok((result, is_whole.then_some(all)))
}
