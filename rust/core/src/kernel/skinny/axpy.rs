//! C ± W L for long lines L and a few rows of weights W: the axpy form of a skinny GEMM.
//!
//! Each line, times its weights, is added to sums that are held in registers. Check the assembly for spills after any
//! change.

use super::lines::{self, Line, Lines, specialize};
use crate::kernel::data::matrix::View;
use crate::kernel::gemm::block_sizes::MAX_VECTORS;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::gemm::microkernel::has_wide_vectors;
use crate::kernel::simd::prefetch::{NEAR, touch};
use crate::kernel::simd::{Real, Simd, load, store};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::partition;

/// The fewest cells in a line.
const SHORTEST: usize = WIDTH * f64::STRIP;
/// The most lines that are read side by side.
const GROUP: usize = 24;
/// Vectors of each line that share the load of a weight.
const WIDTH: usize = 2;
/// Bytes of each line that are fetched before they are needed.
const AHEAD: usize = 256;

/// Whether [`update`] takes `count` sums of lines of this length.
pub fn suits(count: usize, len: usize) -> bool {
    (1..=MAX_VECTORS).contains(&count) && len >= SHORTEST
}

/// Updates `out` with `weights` times the `lines`, on this thread.
pub fn update(out: &mut Target, update: Update, weights: View, lines: Lines) {
    let (count, (rows, len)) = (weights.rows, lines.shape());
    assert!(suits(count, len) && out.shape() == (count, len) && weights.cols == rows);
    let (sign, size) = (update.sign(), rows.div_ceil(rows.div_ceil(GROUP).max(1)));
    let mut all = [((std::ptr::null(), 0.0), [0.0; MAX_VECTORS]); GROUP];
    for part in partition::cut(rows.max(1), size.max(1)) {
        let some = &mut all[..part.len().min(rows)];
        for (i, (line, own)) in part.clone().zip(some.iter_mut()) {
            *line = lines.line(i);
            (0..count).for_each(|c| own[c] = sign * weights.at(c, i));
        }
        let group = Group { lines: some, along: lines.along(), sets: update == Update::Set && part.start == 0 };
        // SAFETY: the lines have the form that is chosen, and are as long as the target is wide.
        unsafe { specialize!(lines, add(&group, out)) };
    }
}

/// Lines that are read side by side, each with its weights.
#[derive(Clone, Copy)]
struct Group<'a> {
    lines: &'a [(Line, [f64; MAX_VECTORS])],
    along: *const f64,
    /// Whether the sums start from 0.
    sets: bool,
}

/// # Safety
/// `X` and `SHIFT` are the form of the lines. They are as long as `out` is wide, which is at least one step.
#[inline(always)]
unsafe fn add<S: Simd, X: Real, const SHIFT: u8>(simd: S, group: &Group, out: &mut Target) {
    let count = out.shape().0;
    let sweep = if const { has_wide_vectors::<S, f64>() } {
        match count {
            ..=2 => sweep::<S, X, SHIFT, 2>,
            3..=4 => sweep::<S, X, SHIFT, 4>,
            5..=8 => sweep::<S, X, SHIFT, 8>,
            9..=10 => sweep::<S, X, SHIFT, 10>,
            _ => sweep::<S, X, SHIFT, MAX_VECTORS>,
        }
    } else {
        match count {
            ..=2 => sweep::<S, X, SHIFT, 2>,
            3 | 4 | 7 | 8 => sweep::<S, X, SHIFT, 4>,
            5 | 9 | 10 => sweep::<S, X, SHIFT, 5>,
            _ => sweep::<S, X, SHIFT, 6>,
        }
    };
    // SAFETY: the caller vouches for it.
    unsafe { sweep(simd, group, out) }
}

/// [`add`], `COUNT` sums at a time. It is a function of its own so that nothing else competes for its registers.
///
/// # Safety
/// As for [`add`].
unsafe fn sweep<S: Simd, X: Real, const SHIFT: u8, const COUNT: usize>(simd: S, group: &Group, out: &mut Target) {
    let (Group { lines, along, sets }, (count, len), (start, row_step)) = (*group, out.shape(), out.entries());
    assert!(count.next_multiple_of(COUNT) <= MAX_VECTORS);
    simd.vectorize(
        #[inline(always)]
        move || {
            let (lanes, zero) = (S::f64s::LEN, S::f64s::splat(simd, 0.0));
            for due in (0..len.div_ceil(WIDTH * lanes)).map(|step| step * WIDTH * lanes) {
                // The last step moves back to end at the edge, and adds 0 where it overlaps.
                let (at, mut first) = (due.min(len - WIDTH * lanes), 0);
                while first < count {
                    let mut sums = [[zero; WIDTH]; COUNT];
                    // SAFETY: the step ends within the lines and the target, whose entries are read only once set. The
                    // weights reach a multiple of `COUNT`.
                    unsafe {
                        for (line, weights) in lines {
                            let mut cells = [zero; WIDTH];
                            for v in 0..WIDTH {
                                if (v * lanes).is_multiple_of(X::STRIP) {
                                    let place = line.0.cast::<X>().wrapping_add(at + v * lanes);
                                    touch::<NEAR>(place.wrapping_byte_add(AHEAD).addr());
                                }
                                cells[v] = lines::cells::<S, X, SHIFT>(simd, *line, along, at + v * lanes);
                            }
                            for c in 0..COUNT {
                                for v in 0..WIDTH {
                                    sums[c][v] = cells[v].mul_add(*weights.get_unchecked(first + c), sums[c][v]);
                                }
                            }
                        }
                        for v in 0..WIDTH {
                            let is_new =
                                load::<S, f64, f64>(simd, EDGE.as_ptr().add(SHORTEST + v * lanes - (due - at)));
                            for c in 0..COUNT {
                                if first + c < count {
                                    let place = start.add((first + c) * row_step + at + v * lanes);
                                    let sum = match sets {
                                        true => sums[c][v],
                                        false => sums[c][v].mul_add(is_new, load::<S, f64, f64>(simd, place)),
                                    };
                                    store::<S, f64>(sum, place);
                                }
                            }
                        }
                    }
                    first += COUNT;
                }
            }
        },
    );
}

/// A step of zeros and then a step of ones. A load from within it masks the lanes that the last step has in common with
/// the one before.
static EDGE: [f64; 2 * SHORTEST] = {
    let mut edge = [0.0; 2 * SHORTEST];
    let mut at = SHORTEST;
    while at < edge.len() {
        edge[at] = 1.0;
        at += 1;
    }
    edge
};
