//! Packs a block of one-byte cells into the words that [`ByteDot`] multiplies.
//!
//! A word holds the cells of one lane at consecutive depths, with signs. A strip holds, for each step down the depth,
//! the words of [`STRIP`] lanes. Depths past the block's edge are 0, and lanes past it hold anything.

use std::ops::Range;

use crate::kernel::data::table::{Kind, Order, Table};
use crate::kernel::simd::byte_dot::ByteDot;
use crate::kernel::simd::prefetch::{NEAR, touch};
use crate::kernel::simd::{CACHE_LINE, MAX_LANES, Simd, SimdBase as _, dispatch, transpose};

/// The words in a cache line.
pub const STRIP: usize = CACHE_LINE / size_of::<u32>();
/// Lines across the lanes are too short for the processor's own prefetcher, so this many are fetched ahead.
const AHEAD_LINES: usize = 16;

/// A table of gapless bytes, whose rows are the depth and whose columns the lanes, unless it is `transposed`.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    table: Table<'a>,
    transposed: bool,
    /// A byte becomes a signed cell when it is limited to `most`, and `offset` is subtracted.
    most: u8,
    offset: u8,
}

impl<'a> Bytes<'a> {
    /// `None` unless the cells are bytes, and follow each other along the rows or the columns.
    #[inline]
    pub fn new(table: Table<'a>, transposed: bool) -> Option<Self> {
        let (most, offset) = match table.kind()? {
            Kind::U8 => (u8::MAX, 128),
            Kind::I8 => (u8::MAX, 0),
            Kind::Bool => (1, 0),
            _ => return None,
        };
        table.order().map(|_| Self { table, transposed, most, offset })
    }

    /// The depth, and the lanes.
    pub fn shape(&self) -> (usize, usize) {
        let (rows, cols) = self.table.shape();
        if self.transposed { (cols, rows) } else { (rows, cols) }
    }

    /// What each packed cell is less than the table's.
    pub fn offset(&self) -> f64 {
        f64::from(self.offset)
    }

    pub fn block(self, depths: Range<usize>, lanes: Range<usize>) -> Self {
        let (rows, cols) = if self.transposed { (lanes, depths) } else { (depths, lanes) };
        Self { table: self.table.rows(rows).cols(cols), ..self }
    }

    /// Fills `strips`, which start `stride` words apart and have room for a depth of whole cache lines.
    pub fn pack<D: ByteDot>(&self, strips: &mut [u32], stride: usize) {
        if (self.table.order() == Some(Order::Rows)) != self.transposed {
            dispatch!(_ => self.interleave::<D>(strips, stride));
        } else {
            dispatch!(simd => self.transpose::<_, D>(simd, strips, stride));
        }
    }

    /// Packs lines that run across the lanes.
    #[inline(always)]
    fn interleave<D: ByteDot>(&self, strips: &mut [u32], stride: usize) {
        let ((depth, lanes), bits) = (self.shape(), 32 / D::GROUP);
        let ahead = self.table.lines().map_or(0, |(_, step)| step.wrapping_mul(AHEAD_LINES as isize));
        for step in 0..depth.div_ceil(D::GROUP) {
            let mut lines: [&[u8]; 4] = [&[]; 4];
            for g in 0..D::GROUP {
                if step * D::GROUP + g < depth {
                    lines[g] = self.table.byte_line(step * D::GROUP + g);
                }
                let next = lines[g].as_ptr().addr().wrapping_add_signed(ahead);
                (0..=lanes / CACHE_LINE).for_each(|line| touch::<NEAR>(next.wrapping_add(line * CACHE_LINE)));
            }
            for strip in 0..lanes.div_ceil(STRIP) {
                let mut words = [0; STRIP];
                for g in 0..D::GROUP {
                    let cells: [i8; STRIP] = self.cells(lines[g], strip * STRIP);
                    for l in 0..STRIP {
                        words[l] |= (cells[l] as u32 & (u32::MAX >> (32 - bits))) << (g * bits);
                    }
                }
                strips[strip * stride + step * STRIP..][..STRIP].copy_from_slice(&words);
            }
        }
    }

    /// Packs lines that run down the depth.
    #[inline(always)]
    fn transpose<S: Simd, D: ByteDot>(&self, simd: S, strips: &mut [u32], stride: usize) {
        let ((depth, lanes), side) = (self.shape(), S::u32s::LEN);
        for first in (0..lanes).step_by(side) {
            let mut lines: [&[u8]; MAX_LANES] = [&[]; MAX_LANES];
            (0..side).for_each(|l| lines[l] = self.table.byte_line((first + l).min(lanes - 1)));
            let out = &mut strips[first / STRIP * stride + first % STRIP..];
            for at in (0..depth).step_by(CACHE_LINE) {
                let mut words = [[0u32; CACHE_LINE / 2]; MAX_LANES];
                for l in 0..side {
                    touch::<NEAR>(lines[l].as_ptr().addr() + at + 4 * CACHE_LINE);
                    let cells: [i8; CACHE_LINE] = self.cells(lines[l], at);
                    if D::GROUP == 4 {
                        words[l][..STRIP].copy_from_slice(&bytemuck::cast::<_, [u32; STRIP]>(cells));
                    } else {
                        let pairs: &mut [i16] = bytemuck::cast_slice_mut(&mut words[l]);
                        (0..CACHE_LINE).for_each(|k| pairs[k] = i16::from(cells[k]));
                    }
                }
                for step in (0..CACHE_LINE / D::GROUP).step_by(side) {
                    let mut square = [S::u32s::splat(simd, 0); MAX_LANES];
                    for l in 0..side {
                        square[l] = S::u32s::from_slice(simd, &words[l][step..][..side]);
                    }
                    transpose(&mut square);
                    for l in 0..side {
                        square[l].store_slice(&mut out[(at / D::GROUP + step + l) * STRIP..][..side]);
                    }
                }
            }
        }
    }

    /// The signed cells of `line` from `at` on, and 0 past its end.
    #[inline(always)]
    fn cells<const N: usize>(&self, line: &[u8], at: usize) -> [i8; N] {
        let (rest, mut cells) = (line.get(at..).unwrap_or_default(), [0; N]);
        let bytes = rest.first_chunk::<N>().copied().unwrap_or_else(|| {
            let mut padded = [self.offset; N];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        for l in 0..N {
            cells[l] = bytes[l].min(self.most).wrapping_sub(self.offset) as i8;
        }
        cells
    }
}
