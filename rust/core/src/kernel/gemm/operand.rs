//! A factor of a product as the micro-kernel addresses it, whether it is a packed panel or a matrix in place.

use std::ops::Range;

use crate::kernel::data::matrix::View;
use crate::kernel::simd::Real;

/// A factor of a product, as a matrix of depth by lanes. The product of `a` and `b` is aᵀ b, which sums over the depth.
///
/// Entry (k, i) is at `k * depth_step + i / STRIP * strip_step + i % STRIP * lane_step`, within `values`.
#[derive(Debug, Clone, Copy)]
pub struct Operand<'a, T = f64> {
    pub(in crate::kernel) values: &'a [T],
    pub(in crate::kernel) depth: usize,
    pub(in crate::kernel) lanes: usize,
    pub(in crate::kernel) depth_step: usize,
    lane_step: usize,
    strip_step: usize,
}

impl<'a, T: Real> Operand<'a, T> {
    pub(super) fn new(values: &'a [T], (depth, lanes): (usize, usize), depth_step: usize, strip_step: usize) -> Self {
        let operand = Self { values, depth, lanes, depth_step, lane_step: 1, strip_step };
        assert!(operand.has_whole_strips());
        operand
    }

    pub fn of(view: View<'a, T>) -> Self {
        let View { values, rows, cols, row_step, col_step } = view;
        let strip_step = T::STRIP * col_step;
        Self { values, depth: rows, lanes: cols, depth_step: row_step, lane_step: col_step, strip_step }
    }

    /// Whether whole vectors can be read, as they must be from the second factor.
    pub fn has_whole_strips(&self) -> bool {
        let end = || (self.depth - 1) * self.depth_step + self.offset(self.lanes.next_multiple_of(T::STRIP) - 1);
        self.depth == 0 || self.lanes == 0 || (self.lane_step == 1 && end() < self.values.len())
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn depths(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.depth);
        let values = self.values.get(range.start * self.depth_step..).unwrap_or_default();
        Self { values, depth: range.len(), ..self }
    }

    /// These lanes, which must start a strip.
    pub fn lanes(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.lanes && range.start.is_multiple_of(T::STRIP));
        Self { values: self.values.get(self.offset(range.start)..).unwrap_or_default(), lanes: range.len(), ..self }
    }

    #[inline(always)]
    pub(in crate::kernel) fn offset(&self, lane: usize) -> usize {
        lane / T::STRIP * self.strip_step + lane % T::STRIP * self.lane_step
    }
}
