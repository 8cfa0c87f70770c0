//! Cuts a sparse matrix into tiles, each a few of its rows or a few of its columns, and multiplies with one.
//!
//! The cuts depend on the matrix alone, so the order of every sum does too.

use std::ops::Range;

use super::cells::{Buffers, Cells};
use super::compressed::Compressed;
use crate::Result;
use crate::kernel::blas::spmm::{self, Entries};
use crate::kernel::simd::dispatch;
use crate::runtime::{cost, memory, pool};

/// A tile of whole lines ends after this many, or this many entries, so that its second reading finds it in the cache.
const TILE_LINES: usize = 256;
const TILE_ENTRIES: usize = 4096;
/// A tile across the lines is this wide, so that its dense rows stay in the second-level cache...
const TILE_POSITIONS: usize = 8192;
/// ...unless that leaves its lines fewer entries than this on average, which would not repay starting on each.
const SEGMENT_ENTRIES: usize = 32;
/// However few its entries, no tile is wider than this, for a thread holds a dense row for each of its positions.
const MAX_TILE_POSITIONS: usize = 1 << 20;
/// How many lines ahead a tile across the lines fetches.
const AHEAD: usize = 4;

/// Nanoseconds that one core takes to start on a line.
pub const LINE_NANOS: f64 = 12.0;

/// Where a matrix is cut.
pub struct Cuts {
    /// Where each tile starts on the axis that is cut, and where the last ends.
    bounds: Vec<usize>,
    /// If the tiles run across the lines: for each line, the entry at each bound.
    entries: Option<Vec<usize>>,
    /// No line has more entries than this in one tile.
    longest_line: usize,
}

impl Cuts {
    /// Into tiles of whole lines.
    pub fn of_lines(matrix: &Compressed) -> Result<Self> {
        let (mut bounds, mut first, mut longest_line) = (vec![0], 0, 0);
        for end in 1..=matrix.lines() {
            let entries = matrix.start(end) - matrix.start(first);
            if end - first == TILE_LINES || entries >= TILE_ENTRIES || end == matrix.lines() {
                memory::reserve(&mut bounds, 1)?;
                bounds.push(end);
                (first, longest_line) = (end, longest_line.max(entries));
            }
        }
        Ok(Self { bounds, entries: None, longest_line })
    }

    /// Into tiles of whole rows, or else of whole columns.
    pub fn new(matrix: &Compressed, of_rows: bool) -> Result<Self> {
        if of_rows == matrix.by_rows() {
            return Self::of_lines(matrix);
        }
        let (lines, width) = (matrix.lines(), matrix.width());
        let count = width.div_ceil(TILE_POSITIONS).min(matrix.entries() / (SEGMENT_ENTRIES * lines).max(1));
        let count = count.max(width.div_ceil(MAX_TILE_POSITIONS)).max(2);
        let mut bounds: Vec<usize> = (0..width).step_by(width.div_ceil(count.next_multiple_of(2)).max(1)).collect();
        bounds.push(width);
        let mut cuts = memory::zeros::<usize>(lines * bounds.len())?;
        let nanos = cuts.len() as f64 * 4.0 * LINE_NANOS;
        pool::for_each(cuts.chunks_mut(TILE_LINES * bounds.len()).enumerate(), nanos, |(part, cuts)| {
            for (line, cuts) in (part * TILE_LINES..).zip(cuts.chunks_mut(bounds.len())) {
                let mut entry = matrix.start(line);
                for (cut, &bound) in cuts.iter_mut().zip(&bounds) {
                    entry = matrix.first_from(entry..matrix.start(line + 1), bound);
                    *cut = entry;
                }
            }
            Ok(())
        })?;
        let longest_line = matrix.longest_line().min(bounds.get(1).copied().unwrap_or(0));
        Ok(Self { bounds, entries: Some(cuts), longest_line })
    }
}

/// A matrix, the way to read it, and its cuts.
pub struct Tiles<'a> {
    pub cells: Cells<'a>,
    bounds: &'a [usize],
    cuts: Option<&'a [usize]>,
    longest_line: usize,
}

impl<'a> Tiles<'a> {
    pub fn new(cells: Cells<'a>, cuts: &'a Cuts) -> Self {
        Self { cells, bounds: &cuts.bounds, cuts: cuts.entries.as_deref(), longest_line: cuts.longest_line }
    }

    /// Room for one thread to read any line of any tile.
    pub fn buffers(&self) -> Result<Buffers> {
        self.cells.buffers(self.longest_line, if self.has_whole_lines() { self.size() } else { self.longest() })
    }

    /// The length of the axis that is not cut.
    pub fn size(&self) -> usize {
        if self.has_whole_lines() { self.cells.matrix.width() } else { self.cells.matrix.lines() }
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn has_whole_lines(&self) -> bool {
        self.cuts.is_none()
    }

    /// The rows or columns of these tiles.
    pub fn range(&self, tiles: Range<usize>) -> Range<usize> {
        self.bounds[tiles.start]..self.bounds[tiles.end]
    }

    /// The most rows or columns that a tile has.
    pub fn longest(&self) -> usize {
        self.bounds.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
    }

    /// Groups the tiles into the tasks of a pass that takes `nanos`. Each task spends `part_nanos` on clearing and merging
    /// sums of its own, so there are only as many as keep that small beside the pass.
    pub fn parts(&self, nanos: f64, part_nanos: f64) -> impl ExactSizeIterator<Item = Range<usize>> + Send + use<> {
        const MAX_PARTS: usize = 64;
        let least = if nanos > 3.0 * part_nanos + 4.0 * cost::TASK_NANOS { 2 } else { 1 };
        let wanted = ((nanos / (16.0 * part_nanos + 2.0 * cost::TASK_NANOS)) as usize).clamp(least, MAX_PARTS);
        let (tiles, parts) = (self.count(), (1 << wanted.ilog2()).min(self.count()));
        (0..parts).map(move |part| part * tiles / parts..(part + 1) * tiles / parts)
    }

    /// Calls `visit` with each line of `tile` and its entries there.
    #[inline(always)]
    pub fn for_each_line(&self, tile: usize, buffers: &mut Buffers, mut visit: impl FnMut(usize, Entries)) {
        let (matrix, range) = (&self.cells.matrix, self.range(tile..tile + 1));
        let (lines, window) =
            if self.has_whole_lines() { (range, 0..matrix.width()) } else { (0..matrix.lines(), range) };
        let in_place = matrix.in_place().filter(|_| self.cells.is_plain());
        for line in lines.clone() {
            let span = if let Some(cuts) = self.cuts {
                let span =
                    |line: usize| cuts[line * self.bounds.len() + tile]..cuts[line * self.bounds.len() + tile + 1];
                matrix.prefetch(span((line + AHEAD).min(lines.end - 1)));
                span(line)
            } else {
                matrix.start(line)..matrix.start(line + 1)
            };
            match in_place {
                Some((positions, values)) => visit(line, (&positions[span.clone()], &values[span])),
                None => visit(line, self.cells.read(line, &window, span, buffers)),
            }
        }
    }

    /// Adds the tile times `from` to `to`, whose rows are both `W` wide.
    ///
    /// `from` has a row for each place on the axis that is not cut, and `to` one for each of the tile's own rows or
    /// columns. `back` multiplies with the transpose, so it is the other way round.
    pub fn multiply<const W: usize>(
        &self,
        tile: usize,
        back: bool,
        from: &[[f64; W]],
        to: &mut [[f64; W]],
        buffers: &mut Buffers,
    ) {
        let start = self.bounds[tile];
        let (first_line, first) = if self.has_whole_lines() { (start, 0) } else { (0, start as u32) };
        if self.has_whole_lines() == back {
            dispatch!(simd => self.for_each_line(tile, buffers, #[inline(always)] |line, entries| {
                spmm::scatter(simd, entries, to, first, from[line - first_line]);
            }));
        } else {
            dispatch!(simd => self.for_each_line(tile, buffers, #[inline(always)] |line, entries| {
                spmm::gather(simd, entries, from, first, &mut to[line - first_line]);
            }));
        }
    }
}
