//! The expected products of rows with gaps under any normal distribution, given by the inverse P of its covariance.
//!
//! Let x be a row with 0 in its gaps, and K the inverse of the part of P at the gaps. They have the covariance K and the
//! mean K r, where r is the part of P (mean - x) at the gaps.

use fearless_simd::u32x8;

use super::gappy::{DEPTH, Gappy, WIDEST, dot, invert_negative, multiply, pick, place};
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::prefetch::{NEAR, touch};
use crate::kernel::simd::{Real as _, Select as _, SimdBase as _, SimdFloat as _, SimdFrom as _};
use crate::kernel::simd::{Simd, dispatch, load, store};
use crate::runtime::memory;

/// This many cache lines of each row are fetched ahead. The processor follows on by itself.
const FETCHED_LINES: usize = 8;
/// The most vectors of a row that are held in registers.
const HELD: usize = 14;

/// The time that [`add`] takes on one core for a row of `cols` cells with this many `gaps`.
pub fn row_nanos(gaps: f64, cols: usize) -> f64 {
    20.0 + gaps * (3.0 + 0.15 * cols as f64 + gaps * (1.2 + 0.03 * gaps))
}

/// Adds the rows of `block`, which have these `masses`, to `sums`, which are p + 2 by p + 2.
///
/// `negative` is as large. It starts with -P, which is 0 for a column that takes no part, and its last column is P times the
/// mean. The row and column between them are 0, and pad the lanes.
///
/// The sums start with a matrix H, such that the gaps add H + Hᵀ to the expected products. The last column has the expected
/// sums of the gaps, and ends with the sum of log det K⁻¹ - rᵀ K r, which is their part of -2 log likelihood.
pub fn add(negative: &Matrix, block: &Gappy, masses: &[f64], sums: &mut Matrix) -> Result<()> {
    let cols = block.cols;
    assert!(block.cells.view().shape().1 == cols && negative.view().shape() == (cols + 2, cols + 2));
    assert!(sums.view().shape() == (cols + 2, cols + 2) && u32::try_from(sums.padded().len()).is_ok());
    dispatch!(simd => add_with(simd, negative, block, masses, sums))
}

/// [`add`], once the shapes are checked.
///
/// Its three stages each go through the whole block, for P and the sums do not fit in the first-level cache together.
#[inline(always)]
fn add_with<S: Simd>(simd: S, negative: &Matrix, block: &Gappy, masses: &[f64], sums: &mut Matrix) -> Result<()> {
    let (cells, stride, width) = (block.cells.view(), sums.stride(), block.cols.next_multiple_of(S::f64s::LEN));
    // Whole vectors are faster, and the cells' padding is 0.
    let cells = |row: usize| &cells.values[row * cells.row_step..][..width];
    let groups = || block.groups::<S>().take_while(|(_, columns)| !columns.is_empty());
    // For each gap of each group: r, and later its expected value times its row's mass.
    let mut all = vec![S::f64s::splat(simd, 0.0); groups().map(|(_, columns)| columns.len()).sum()];
    let (mut rest, mut later) = (&mut all[..], groups().skip(1));
    for (rows, columns) in groups() {
        let (sides, next) =
            (rest.split_off_mut(..columns.len()).unwrap_or_default(), later.next().unwrap_or_default().0);
        for (lane, &row) in rows.iter().enumerate() {
            let lines = next.get(lane).map_or(&[][..], |&row| cells(row)).chunks(f64::STRIP);
            lines.take(FETCHED_LINES).for_each(|line| touch::<NEAR>(line.as_ptr().addr()));
            let negative = negative.padded().as_ptr();
            hold(simd, cells(row), &mut Dots { negative, stride, gaps: block.gaps(row), sides, lane });
        }
    }
    solve(simd, negative, block, masses, &mut all, sums)?;
    let (mut rest, out) = (&all[..], sums.padded_mut().as_mut_ptr());
    for (rows, columns) in groups() {
        let factors = rest.split_off(..columns.len()).unwrap_or_default();
        for (lane, &row) in rows.iter().enumerate() {
            hold(simd, cells(row), &mut Multiples { out, stride, gaps: block.gaps(row), factors, lane });
        }
    }
    Ok(())
}

/// The middle stage, which adds all but the products of the gaps with the observed cells.
#[inline(always)]
fn solve<S: Simd>(
    simd: S,
    negative: &Matrix,
    block: &Gappy,
    masses: &[f64],
    mut all: &mut [S::f64s],
    sums: &mut Matrix,
) -> Result<()> {
    let (lanes, most, last, zero) = (S::f64s::LEN, block.most(), block.cols + 1, S::f64s::splat(simd, 0.0));
    memory::ensure(12.0 * (WIDEST * place(most, 0)) as f64, || "Ask for fewer components.".into())?;
    let (mut system, mut places) = (vec![zero; place(most, 0)], vec![[0; WIDEST]; place(most, 0)]);
    let (mut values, mut pending, mut loss) = (vec![zero; most], vec![[zero; DEPTH]; most], zero);
    let (negative, stride, out) = (negative.padded().as_ptr(), sums.stride(), sums.padded_mut().as_mut_ptr());
    // SAFETY: a block's columns are at most `block.cols`, so each place below lies in the matrix, and in the sums, which are
    // laid out alike. Volatile reads are not merged into a gather instruction, which is slower.
    let read = |place: u32| unsafe { negative.add(place as usize).read_volatile() };
    // SAFETY: as above.
    let add = |place: u32, value: f64| unsafe { *out.add(place as usize) += value };
    for (rows, columns) in block.groups::<S>().take_while(|(_, columns)| !columns.is_empty()) {
        let (gaps, mass) = (columns.len(), pick(simd, masses, rows));
        let (system, values) = (&mut system[..place(gaps, 0)], &mut values[..gaps]);
        let sides = all.split_off_mut(..gaps).unwrap_or_default();
        for (g, picks) in columns.iter().enumerate() {
            let (lines, mut pull) = (u32x8::simd_from(simd, *picks) * stride as u32, zero);
            for (places, &others) in places[place(g, 0)..].iter_mut().zip(&columns[..=g]) {
                *places = (lines + u32x8::simd_from(simd, others)).to_array();
            }
            for lane in 0..lanes {
                pull[lane] = read(lines[lane] + last as u32);
            }
            sides[g] += pull;
        }
        for (entry, places) in system.iter_mut().zip(&places) {
            let mut gathered = zero;
            for lane in 0..lanes {
                gathered[lane] = read(places[lane]);
            }
            *entry = gathered;
        }
        for g in 0..gaps {
            let diagonal = &mut system[place(g, g)];
            *diagonal = diagonal.simd_eq(0.0).select(zero - 1.0, *diagonal);
        }
        let logarithm = invert_negative(simd, system, &mut pending[..gaps])?;
        multiply(simd, system, sides, values);
        loss = (logarithm - dot(simd, values, sides)).mul_add(mass, loss);
        for (g, picks) in columns.iter().enumerate() {
            let (line, weighted) = (&mut system[place(g, 0)..][..=g], values[g] * mass);
            line.iter_mut().zip(&*values).for_each(|(entry, &value)| *entry = weighted.mul_add(value, *entry * mass));
            (line[g], sides[g]) = (line[g] * 0.5, weighted);
            for lane in 0..lanes {
                add(picks[lane] * stride as u32 + last as u32, weighted[lane]);
            }
        }
        for (entry, places) in system.iter().zip(&places) {
            for lane in 0..lanes {
                add(places[lane], entry.as_slice()[lane]);
            }
        }
    }
    sums[(last, last)] += loss.reduce_sum();
    Ok(())
}

/// Work on the part of a row that starts at the column `first`, for each of its gaps.
trait Visit<S: Simd> {
    fn visit<const N: usize>(&mut self, simd: S, first: usize, cells: [S::f64s; N]);
}

/// Visits the whole vectors of `row`, as many at a time as the registers hold.
#[inline(always)]
fn hold<S: Simd>(simd: S, row: &[f64], work: &mut impl Visit<S>) {
    #[inline(always)]
    fn part<S: Simd, const N: usize>(simd: S, first: usize, row: &[f64], work: &mut impl Visit<S>) {
        let (lanes, mut cells) = (S::f64s::LEN, [S::f64s::splat(simd, 0.0); N]);
        for n in 0..N {
            cells[n] = S::f64s::from_slice(simd, &row[n * lanes..][..lanes]);
        }
        work.visit(simd, first, cells);
    }
    for (index, row) in row.chunks(HELD * S::f64s::LEN).enumerate() {
        let first = index * HELD * S::f64s::LEN;
        macro_rules! by_length {
            ($($length:literal)*) => {
                match row.len() / S::f64s::LEN {
                    $($length => part::<S, $length>(simd, first, row, work),)*
                    _ => part::<S, HELD>(simd, first, row, work),
                }
            };
        }
        by_length!(1 2 3 4 5 6 7 8 9 10 11 12 13);
    }
}

/// Adds the row's product with the row of -P at each gap to its lane of `sides`.
struct Dots<'a, S: Simd> {
    negative: *const f64,
    stride: usize,
    gaps: &'a [u32],
    sides: &'a mut [S::f64s],
    lane: usize,
}

impl<S: Simd> Visit<S> for Dots<'_, S> {
    #[inline(always)]
    fn visit<const N: usize>(&mut self, simd: S, first: usize, cells: [S::f64s; N]) {
        for (&column, side) in self.gaps.iter().zip(&mut *self.sides) {
            let (at, mut sum) = (column as usize * self.stride + first, S::f64s::splat(simd, 0.0));
            let mut other = sum;
            for n in 0..N {
                // SAFETY: the matrix has a row for each column, and its rows are padded to whole vectors as the cells are.
                let entries = unsafe { load::<S, f64, f64>(simd, self.negative.add(at + n * S::f64s::LEN)) };
                // Two sums take turns, so that neither waits long.
                (sum, other) = (other, entries.mul_add(cells[n], sum));
            }
            sum += other;
            side.as_mut_slice()[self.lane] += sum.reduce_sum();
        }
    }
}

/// Adds the row, times the factor in its lane, to the row of the sums at each gap.
struct Multiples<'a, S: Simd> {
    out: *mut f64,
    stride: usize,
    gaps: &'a [u32],
    factors: &'a [S::f64s],
    lane: usize,
}

impl<S: Simd> Visit<S> for Multiples<'_, S> {
    #[inline(always)]
    fn visit<const N: usize>(&mut self, simd: S, first: usize, cells: [S::f64s; N]) {
        for (&column, factors) in self.gaps.iter().zip(self.factors) {
            let (at, factor) = (column as usize * self.stride + first, factors[self.lane]);
            for n in 0..N {
                // SAFETY: the sums have a row for each column, and their rows are padded to whole vectors as the cells are.
                unsafe {
                    let sum = self.out.add(at + n * S::f64s::LEN);
                    store::<S, f64>(cells[n].mul_add(factor, load::<S, f64, f64>(simd, sum)), sum);
                }
            }
        }
    }
}
