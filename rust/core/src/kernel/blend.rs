//! A few weighted sums of long, gapless rows of floats, which are read where they lie.

use std::ops::Range;

use super::blocks;
use super::matrix::View;
use super::pack::{FACTOR, GAIN, LIFT, SHIFT, Source};
use super::prefetch::{NEAR, touch};
use super::registers::is_roomy;
use super::simd::{Real, Simd, dispatch, load, store};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::table::{Kind, Order};
use super::thin::MAX_VECTORS;
use super::tile::{Target, Update};

/// The columns that are best taken at a time: memory is fast in such stretches, and their sums stay in the cache.
pub const STRETCH: usize = 1024;
/// The most rows that are read side by side.
const GROUP: usize = 20;
/// Vectors of each row that share the load of a weight.
const WIDTH: usize = 2;
/// Bytes of each row that are fetched before they are needed.
const AHEAD: usize = 256;

/// Whether [`update`] takes `count` sums of `cols` columns of `source`.
pub fn suits(count: usize, source: &Source<f64>, cols: usize) -> bool {
    (1..=MAX_VECTORS).contains(&count)
        && cols >= WIDTH * f64::STRIP
        && !source.transposed
        && source.table.order() == Some(Order::Rows)
        && matches!(source.table.kind(), Some(Kind::F32 | Kind::F64))
}

/// Updates `out` with `weights` times a block of `source`, on this thread.
pub fn update(
    out: &mut Target<f64>,
    update: Update,
    weights: View,
    source: &Source<f64>,
    (rows, cols): (Range<usize>, Range<usize>),
) {
    let (count, table) = (weights.rows, source.block(rows.clone(), cols.clone()));
    assert!(suits(count, source, cols.len()) && out.shape() == (count, cols.len()) && weights.cols == rows.len());
    let terms = source.affine.map(|terms| [FACTOR, SHIFT, GAIN, LIFT].map(|term| &terms.0.row(term)[cols.clone()]));
    let (sign, size) =
        (if update == Update::Subtract { -1.0 } else { 1.0 }, rows.len().div_ceil(rows.len().div_ceil(GROUP).max(1)));
    let mut group =
        Group { rows: [(std::ptr::null(), [0.0; MAX_VECTORS]); GROUP], len: 0, terms, sets: update == Update::Set };
    for part in blocks::cut(rows.len().max(1), size.max(1)) {
        for i in part.start..part.end.min(rows.len()) {
            let root = source.roots.map_or(1.0, |roots| roots[rows.start + i]);
            let (line, own) = &mut group.rows[group.len];
            *line = table.address(i, 0);
            (0..count).for_each(|c| own[c] = sign * root * weights.at(c, i));
            group.len += usize::from(root != 0.0);
        }
        dispatch!(simd => match table.kind() {
            // SAFETY: the rows are gapless cells of this type, and they and the terms are as long as the target is wide.
            Some(Kind::F32) => unsafe { group.add::<_, f32>(simd, out) },
            // SAFETY: as above.
            _ => unsafe { group.add::<_, f64>(simd, out) },
        });
        (group.len, group.sets) = (0, false);
    }
}

/// Rows that are read side by side, each with its weights.
struct Group<'a> {
    rows: [(*const u8, [f64; MAX_VECTORS]); GROUP],
    len: usize,
    terms: Option<[&'a [f64]; 4]>,
    /// Whether the sums start from 0.
    sets: bool,
}

impl Group<'_> {
    /// # Safety
    /// The rows hold cells of type `X`. They and the terms are as long as `out` is wide, which is at least one step.
    #[inline(always)]
    unsafe fn add<S: Simd, X: Real>(&self, simd: S, out: &mut Target<f64>) {
        let (count, most) = (out.shape().0, if const { is_roomy::<S, f64>() } { MAX_VECTORS } else { 4 });
        for first in (0..count).step_by(most) {
            // SAFETY: the caller vouches for it.
            unsafe {
                match (count - first).min(most) {
                    ..=2 => self.sweep::<S, X, 2>(simd, out, first),
                    3..=4 => self.sweep::<S, X, 4>(simd, out, first),
                    5..=8 => self.sweep::<S, X, 8>(simd, out, first),
                    9..=10 => self.sweep::<S, X, 10>(simd, out, first),
                    _ => self.sweep::<S, X, MAX_VECTORS>(simd, out, first),
                }
            }
        }
    }

    /// [`Self::add`] for up to `COUNT` sums from `first` on.
    ///
    /// # Safety
    /// As for [`Self::add`].
    #[inline(always)]
    unsafe fn sweep<S: Simd, X: Real, const COUNT: usize>(&self, simd: S, out: &mut Target<f64>, first: usize) {
        let (lanes, zero, one) = (S::f64s::LEN, S::f64s::splat(simd, 0.0), S::f64s::splat(simd, 1.0));
        let ((count, cols), (start, row_step)) = (out.shape(), out.entries());
        assert!(first + COUNT <= MAX_VECTORS);
        for due in (0..cols).step_by(WIDTH * lanes) {
            // The last step moves back to end at the edge, and adds 0 where it overlaps.
            let (col, mut terms) = (due.min(cols - WIDTH * lanes), [[one, zero, one, zero]; WIDTH]);
            let (place, mut sums) = (start.wrapping_add(first * row_step + col), [[zero; WIDTH]; COUNT]);
            // SAFETY: the step ends within the rows, the terms and the target, whose entries are read only once set.
            unsafe {
                for v in 0..WIDTH {
                    if let Some(all) = &self.terms {
                        for term in 0..4 {
                            terms[v][term] = load::<S, f64, f64>(simd, all[term].as_ptr().add(col + v * lanes));
                        }
                    }
                    if col < due && !self.sets {
                        let is_new =
                            load::<S, f64, f64>(simd, EDGE.as_ptr().add(EDGE.len() / 2 + v * lanes - (due - col)));
                        (terms[v][GAIN], terms[v][LIFT]) = (terms[v][GAIN] * is_new, terms[v][LIFT] * is_new);
                    }
                }
                for c in 0..COUNT {
                    for v in 0..WIDTH {
                        if !self.sets && first + c < count {
                            sums[c][v] = load::<S, f64, f64>(simd, place.add(c * row_step + v * lanes));
                        }
                    }
                }
                for (line, weights) in &self.rows[..self.len] {
                    let mut cells = [zero; WIDTH];
                    for v in 0..WIDTH {
                        let (from, terms) = (line.cast::<X>().add(col + v * lanes), &terms[v]);
                        touch::<NEAR>(from.addr() + AHEAD);
                        cells[v] = load::<S, X, f64>(simd, from)
                            .mul_add(terms[FACTOR], terms[SHIFT])
                            .mul_add(terms[GAIN], terms[LIFT]);
                    }
                    for c in 0..COUNT {
                        for v in 0..WIDTH {
                            sums[c][v] = cells[v].mul_add(weights[first + c], sums[c][v]);
                        }
                    }
                }
                for c in 0..COUNT {
                    for v in 0..WIDTH {
                        if first + c < count {
                            store::<S, f64>(sums[c][v], place.add(c * row_step + v * lanes));
                        }
                    }
                }
            }
        }
    }
}

/// A step of zeros, and a step of ones.
const EDGE: [f64; 2 * WIDTH * f64::STRIP] = {
    let mut edge = [0.0; 2 * WIDTH * f64::STRIP];
    let mut at = edge.len() / 2;
    while at < edge.len() {
        edge[at] = 1.0;
        at += 1;
    }
    edge
};
