//! Sorts row numbers by their integer labels, by counting, and looks such labels up.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Result;
use crate::kernel::simd::{CACHE_LINE, ahead, dispatch};
use crate::runtime::{cost, memory, partition, pool};

/// The time to count or place one row.
const ROW_NANOS: f64 = 2.0;
/// The labels in a cache line, and how many early they are fetched.
const LINE_LABELS: usize = CACHE_LINE / size_of::<i64>();
const LABELS_AHEAD: usize = 512;
/// The most parts that the rows are cut into, each with counts of its own.
const MAX_PARTS: usize = 16;
/// A row's place is fetched this many rows before it is written.
const FORESIGHT: usize = 24;

/// Rows by ascending label.
#[derive(Debug)]
pub struct Groups {
    /// The rows of group i are `rows[bounds[i]..bounds[i + 1]]`, ascending.
    pub bounds: Vec<usize>,
    pub rows: Vec<usize>,
}

impl Groups {
    /// There must be a label.
    pub fn of(labels: &[i64]) -> Result<Self> {
        let extremes = |(low, high): (i64, i64), &label: &i64| (low.min(label), high.max(label));
        let of_part = |part: &[i64]| Ok(dispatch!(_ => part.iter().fold((i64::MAX, i64::MIN), extremes)));
        let parts = labels.chunks(labels.len().div_ceil(MAX_PARTS));
        let (low, high) = pool::reduce(parts, labels.len() as f64 * cost::CELL_NANOS, of_part, |all, (low, high)| {
            *all = [low, high].iter().fold(*all, extremes);
            Ok(())
        })?;
        if high.abs_diff(low) < 2 * labels.len() as u64 {
            return Self::of_range(labels, low, high.abs_diff(low) as usize + 1);
        }
        // Labels that lie far apart give way to their ranks.
        let (mut numbers, mut codes) = (HashMap::with_hasher(Mixer(0)), memory::zeros::<i64>(labels.len())?);
        for rows in partition::cut(labels.len(), 1 << 16) {
            pool::checkpoint()?;
            for row in rows {
                let next = numbers.len() as i64;
                codes[row] = *numbers.entry(labels[row]).or_insert(next);
            }
        }
        let (mut ranks, mut distinct) = (vec![0; numbers.len()], Vec::from_iter(numbers));
        distinct.sort_unstable();
        distinct.iter().enumerate().for_each(|(rank, &(_, number))| ranks[number as usize] = rank as i64);
        codes.iter_mut().for_each(|code| *code = ranks[*code as usize]);
        Self::of_range(&codes, 0, ranks.len())
    }

    /// For labels from `low` on that take at most `span` values.
    fn of_range(labels: &[i64], low: i64, span: usize) -> Result<Self> {
        let nanos = labels.len() as f64 * ROW_NANOS;
        let parts = (labels.len() / (4 * span)).clamp(1, pool::share(nanos).min(MAX_PARTS));
        let (size, mut places) = (labels.len().div_ceil(parts), memory::zeros::<usize>(parts * span)?);
        pool::for_each(labels.chunks(size).zip(places.chunks_mut(span)), nanos, |(labels, counts)| {
            labels.iter().for_each(|&label| counts[label.wrapping_sub(low) as usize] += 1);
            Ok(())
        })?;
        let (mut bounds, mut end) = (vec![0], 0);
        for code in 0..span {
            let start = end;
            for place in places[code..].iter_mut().step_by(span) {
                end += std::mem::replace(place, end);
            }
            if end > start {
                bounds.push(end);
            }
        }
        let rows: Vec<AtomicUsize> = memory::zeros::<usize>(labels.len())?.into_iter().map(AtomicUsize::new).collect();
        pool::for_each(partition::cut(labels.len(), size).zip(places.chunks_mut(span)), nanos, |(part, places)| {
            // As locals, these need not be read again after every store.
            let (rows, labels, low) = (&rows[..], labels, low);
            for (row, label) in part.clone().zip(&labels[part]) {
                if let Some(later) = labels.get(row + FORESIGHT) {
                    ahead::fetch_one(rows.as_ptr().wrapping_add(places[later.wrapping_sub(low) as usize]));
                }
                let place = &mut places[label.wrapping_sub(low) as usize];
                rows[*place].store(row, Ordering::Relaxed);
                *place += 1;
            }
            Ok(())
        })?;
        Ok(Self { bounds, rows: rows.into_iter().map(AtomicUsize::into_inner).collect() })
    }
}

/// Sets `out` to the entry of `table` for each label, counted from `low`, or to its last for one beyond it.
///
/// Returns the largest that it found.
pub fn look_up(labels: &[i64], low: i64, table: &[usize], out: &mut [usize]) -> Result<usize> {
    let (size, last) = (labels.len().div_ceil(MAX_PARTS).max(1), table.len() as u64 - 1);
    let of_part = |(labels, out): (&[i64], &mut [usize])| {
        let mut largest = 0;
        for (labels, out) in labels.chunks(LINE_LABELS).zip(out.chunks_mut(LINE_LABELS)) {
            ahead::fetch_one(labels.as_ptr().wrapping_add(LABELS_AHEAD));
            ahead::fetch_one(out.as_ptr().wrapping_add(LABELS_AHEAD));
            for (label, out) in labels.iter().zip(out) {
                *out = table[(label.wrapping_sub(low) as u64).min(last) as usize];
                largest = largest.max(*out);
            }
        }
        Ok(largest)
    };
    pool::reduce(
        labels.chunks(size).zip(out.chunks_mut(size)),
        labels.len() as f64 * ROW_NANOS,
        of_part,
        |all, part| {
            *all = part.max(*all);
            Ok(())
        },
    )
}

/// A hash of one integer: the halves of its product with an odd constant, folded together.
struct Mixer(u64);

impl BuildHasher for Mixer {
    type Hasher = Self;

    fn build_hasher(&self) -> Self {
        Self(0)
    }
}

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, value: u64) {
        let product = u128::from(self.0 ^ value) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn write_i64(&mut self, value: i64) {
        self.write_u64(value as u64);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
