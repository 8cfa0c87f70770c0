//! Wᵀ Z for any table Z and a few vectors W: the fused form of a skinny GEMM.
//!
//! It is a sink of the packing loop that multiplies each square instead of storing it, so reading and arithmetic overlap.

use std::ops::Range;

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Order;
use crate::kernel::gemm::block_sizes::{KC, MAX_FUSED_NARROW, MAX_VECTORS};
use crate::kernel::gemm::macrokernel::{Operand, Update};
use crate::kernel::gemm::pack::{Panel, PanelWriter};
use crate::kernel::gemm::pack_loop::{PackLoop, Sink, Square, stops_at};
use crate::kernel::simd::{InstructionSet, Real, Simd, Vector, load, store, transpose};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

/// Whether this kernel is faster for `count` vectors than packing for GEMM.
pub fn beats_gemm(count: usize) -> bool {
    (1..=if InstructionSet::current() == InstructionSet::Avx512 { MAX_VECTORS } else { MAX_FUSED_NARROW })
        .contains(&count)
}

/// A few weighted sums of a block's rows. They have the bits that GEMM gives, which also sums runs of [`KC`].
pub struct FusedProduct<T> {
    /// The totals, and then the sums of the current run.
    sums: Matrix<T>,
    cols: usize,
}

impl<T: Real> FusedProduct<T> {
    /// Room for `count` sums of rows that have up to `cols` columns.
    pub fn new(count: usize, cols: usize) -> Result<Self> {
        Ok(Self { sums: Matrix::zeros(2 * count, cols)?, cols: 0 })
    }

    pub fn sums(&self) -> View<'_, T> {
        self.sums.view().rows(0..self.sums.rows() / 2).cols(0..self.cols)
    }

    pub fn row(&self, i: usize) -> &[T] {
        &self.sums.row(i)[..self.cols]
    }

    /// Sets the sums to `weights`ᵀ times a block of `source`, or adds that. `keep` receives the block's transpose.
    ///
    /// `weights` must be a panel's, from the start of a strip of rows.
    pub fn update(
        &mut self,
        update: Update,
        weights: Operand<T>,
        source: &Standardized<T>,
        (rows, cols): (Range<usize>, Range<usize>),
        keep: Option<&mut Panel<T>>,
    ) {
        let (count, stride) = (self.sums.rows() / 2, self.sums.stride());
        assert!(count <= MAX_VECTORS && update != Update::Subtract && !rows.is_empty());
        assert!((weights.depth, weights.lanes, weights.depth_step) == (rows.len(), count, T::STRIP));
        let last = weights.offset(count - 1) + (rows.len().next_multiple_of(T::STRIP) - 1) * T::STRIP;
        assert!(last < weights.values.len() && cols.len() <= self.sums.cols());
        self.cols = cols.len();
        let sink = Accumulator {
            weights,
            sums: self.sums.padded_mut(),
            stride,
            transposed: source.transposed,
            direct: if update == Update::Set { KC } else { 0 },
            shape: source.orient(rows.len(), cols.len()),
            keep: keep.map(|panel| panel.store((cols.len(), rows.len()), !source.transposed)),
        };
        PackLoop::new(source, rows, cols, None).feed(sink);
    }
}

/// The sink that adds each square to the sums.
///
/// `FusedProduct::update` has checked that the weights reach a whole square's depth, and that the sums cover whole
/// strips.
struct Accumulator<'a, T> {
    weights: Operand<'a, T>,
    sums: &'a mut [T],
    stride: usize,
    transposed: bool,
    /// Down to this depth the first run is summed straight into the totals.
    direct: usize,
    shape: (usize, usize),
    keep: Option<PanelWriter<'a, T>>,
}

impl<T: Real> Accumulator<'_, T> {
    /// Adds the square to `COUNT` sums of the `run` from `first` on. Being independent, they hide each other's latency.
    ///
    /// # Safety
    /// Those sums exist and lie in one strip of the weights, and `depth` starts a square within the shape.
    #[inline(always)]
    unsafe fn add<S: Simd, const COUNT: usize>(
        &self,
        simd: S,
        square: &Square<S, T>,
        run: *mut T,
        depth: usize,
        first: usize,
    ) {
        let mut sums = [Vector::<S, T>::splat(simd, T::default()); COUNT];
        // SAFETY: the caller vouches for it.
        unsafe {
            // The optimiser would address the weights by two registers, which costs each multiply-add a second micro-op.
            let weights =
                std::hint::black_box(self.weights.values.as_ptr().add(depth * T::STRIP + self.weights.offset(first)));
            if !depth.is_multiple_of(KC) {
                for c in 0..COUNT {
                    sums[c] = load::<S, T, T>(simd, run.add((first + c) * self.stride));
                }
            }
            for l in 0..Vector::<S, T>::LEN {
                if stops_at(l, self.weights.depth - depth) {
                    break;
                }
                for c in 0..COUNT {
                    sums[c] = square[l].mul_add(*weights.add(l * T::STRIP + c), sums[c]);
                }
            }
            for c in 0..COUNT {
                store::<S, T>(sums[c], run.add((first + c) * self.stride));
            }
        }
    }
}

impl<T: Real> Sink<T> for Accumulator<'_, T> {
    fn shape(&self) -> (usize, usize) {
        self.shape
    }

    fn order(&self) -> Order {
        if self.transposed { Order::Columns } else { Order::Rows }
    }

    #[inline(always)]
    unsafe fn take<S: Simd>(&mut self, simd: S, mut square: Square<S, T>, order: Order, row: usize, col: usize) {
        let (lanes, zero) = (Vector::<S, T>::LEN, Vector::<S, T>::splat(simd, T::default()));
        if let Some(keep) = &mut self.keep {
            // SAFETY: the store was made for the same shape.
            unsafe { keep.take(simd, square, order, row, col) };
        }
        let (depth, lane) = if self.transposed { (col, row) } else { (row, col) };
        let (count, present) = (self.weights.lanes, self.weights.depth - depth);
        if order != self.order() {
            transpose(&mut square);
        }
        // Rows of the table past the edge arrive as 0, but its columns there may hold anything.
        if self.transposed && present < lanes {
            for l in 1..lanes {
                square[l] = if l < present { square[l] } else { zero };
            }
        }
        let (totals, is_direct) = (self.sums.as_mut_ptr().wrapping_add(lane), depth < self.direct);
        let run = if is_direct { totals } else { totals.wrapping_add(count * self.stride) };
        // SAFETY: the square lies within the shape, which the weights and the sums cover to whole squares.
        unsafe {
            if count & 8 != 0 {
                self.add::<S, 8>(simd, &square, run, depth, 0);
            }
            if count & 4 != 0 {
                self.add::<S, 4>(simd, &square, run, depth, count & 8);
            }
            if count & 2 != 0 {
                self.add::<S, 2>(simd, &square, run, depth, count & 12);
            }
            if count & 1 != 0 {
                self.add::<S, 1>(simd, &square, run, depth, count - 1);
            }
            if !is_direct && (present <= lanes || (depth + lanes).is_multiple_of(KC)) {
                for at in (0..count).map(|c| c * self.stride) {
                    let sum = load::<S, T, T>(simd, totals.add(at)) + load::<S, T, T>(simd, run.add(at));
                    store::<S, T>(sum, totals.add(at));
                }
            }
        }
    }
}
