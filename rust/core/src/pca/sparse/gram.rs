//! The matrix Aᵀ A, from the products of the entries that share a row of A.
//!
//! Sparse data repeats a few values millions of times, so the rounding of a plain sum would not average out. Every sum
//! here is compensated.

use std::ops::Range;

use super::cells::Buffers;
use super::centered::Centered;
use super::compressed::Compressed;
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes;
use crate::kernel::passes::syrk;
use crate::kernel::simd::dispatch;
use crate::kernel::simd::double_double::{self, DoubleDouble};
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{memory, partition, pool};

/// Nanoseconds that one core takes to copy an entry into a slab and to start on its products.
const ENTRY_NANOS: f64 = 12.0;
/// Nanoseconds for each sum of the triangle: to clear it, merge it and finish it.
const SUM_NANOS: f64 = 12.0;
/// A slab has about this many entries, or this many for each column of A.
const SLAB_ENTRIES: (usize, usize) = (1 << 16, 128);

/// The time of adding one product to a triangle of this size, which is longer once that has left the cache.
fn product_nanos(size: usize) -> f64 {
    if size <= 400 { 1.3 } else { 3.0 }
}

/// The times of adding `rows` rows to the triangle: entry by entry, which takes `products`, and as a dense block.
fn summing_nanos(products: f64, rows: usize, size: usize) -> (f64, f64) {
    (products * product_nanos(size), (rows * size) as f64 * (3.0 * CELL_NANOS + size as f64 / 2.0 * FMA_NANOS))
}

/// The time of [`Centered::gram`] for the rows of `matrix`, or if `wide` for its columns.
pub fn nanos(matrix: &Compressed, wide: bool) -> f64 {
    let (rows, cols) = matrix.shape();
    let (inner, size) = if wide { (cols, rows) } else { (rows, cols) };
    let pairs = |count: usize| count as f64 * (count + 1) as f64 / 2.0;
    let products = if matrix.by_rows() != wide {
        (0..inner).map(|line| pairs(matrix.start(line + 1) - matrix.start(line))).sum()
    } else {
        let (Ok(mut counts), Ok(mut buffer)) = (memory::zeros::<u32>(inner), matrix.buffer(matrix.longest_line()))
        else {
            return f64::INFINITY;
        };
        // An entry is multiplied with itself and with those before it in its row. Rows without entries cost no time.
        let mut products = 0.0;
        for line in 0..size {
            for &at in matrix.line(line, &mut buffer).0 {
                counts[at as usize] += 1;
                products += f64::from(counts[at as usize]);
            }
        }
        products
    };
    let (sparse, dense) = summing_nanos(products, inner, size);
    sparse.min(dense) + matrix.entries() as f64 * ENTRY_NANOS + pairs(size) * SUM_NANOS
}

/// A copy of some rows of D S, in compressed form.
#[derive(Default)]
struct Slab {
    /// Where each row ends.
    ends: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

/// The sums of one part: the lower triangle of Sᵀ D² S row by row, and Sᵀ D a.
struct GramSums {
    triangle: Vec<DoubleDouble>,
    along_mean: Vec<DoubleDouble>,
}

/// How many sums the first `rows` rows of a triangle have.
fn triangular(rows: usize) -> usize {
    rows * (rows + 1) / 2
}

impl Centered<'_> {
    /// The lower triangle of Aᵀ A.
    pub fn gram(&self, nanos: f64) -> Result<Matrix> {
        let size = self.tiles.size();
        // Large triangles are shared, not copied for each part.
        let part_nanos = if size > block_sizes::PRIVATE_SCATTER { nanos } else { triangular(size) as f64 * SUM_NANOS };
        let sums = pool::reduce(
            self.tiles.parts(nanos, part_nanos),
            nanos,
            |tiles| self.sum(tiles),
            |total, part| {
                let pairs = total
                    .triangle
                    .iter_mut()
                    .zip(part.triangle)
                    .chain(total.along_mean.iter_mut().zip(part.along_mean));
                pairs.for_each(|(total, part)| *total = double_double::add(*total, part));
                Ok(())
            },
        )?;
        let mut weight = [0.0; 2];
        self.tiles
            .range(0..self.tiles.count())
            .for_each(|i| double_double::accumulate(&mut weight, self.inner.at(i).1.powi(2)));
        // With h = E Sᵀ D a - ‖a‖² b / 2, the mean's part of the matrix is -h bᵀ - b hᵀ.
        let terms: Vec<[f64; 3]> = (0..size)
            .map(|j| {
                let (scale, mean) = self.outer.at(j);
                [
                    scale,
                    mean,
                    scale * double_double::rounded(sums.along_mean[j]) - double_double::rounded(weight) * mean / 2.0,
                ]
            })
            .collect();
        let mut matrix = Matrix::zeros(size, size)?;
        for (i, &[scale, mean, half]) in terms.iter().enumerate() {
            let row = matrix.row_mut(i)[..=i].iter_mut().zip(&sums.triangle[triangular(i)..]);
            for ((entry, &sum), other) in row.zip(&terms) {
                *entry = double_double::rounded(sum) * scale * other[0] - (half * other[1] + mean * other[2]);
            }
            matrix[(i, i)] = matrix[(i, i)].max(0.0);
        }
        Ok(matrix)
    }

    fn sum(&self, tiles: Range<usize>) -> Result<GramSums> {
        let mut sums = GramSums {
            triangle: memory::zeros(triangular(self.tiles.size()))?,
            along_mean: memory::zeros(self.tiles.size())?,
        };
        let (mut slab, mut buffers) = (Slab::default(), self.tiles.buffers()?);
        for tile in tiles.clone() {
            pool::checkpoint()?;
            self.copy(tile, &mut slab, &mut sums.along_mean, &mut buffers)?;
            if slab.values.len() >= SLAB_ENTRIES.0.max(SLAB_ENTRIES.1 * self.tiles.size()) || tile + 1 == tiles.end {
                slab.add_products(&mut sums.triangle, self.tiles.size())?;
                slab.ends.clear();
                slab.columns.clear();
                slab.values.clear();
            }
        }
        Ok(sums)
    }

    /// Appends the rows of `tile` to `slab`, and adds them to `along_mean`.
    fn copy(&self, tile: usize, slab: &mut Slab, along_mean: &mut [DoubleDouble], buffers: &mut Buffers) -> Result<()> {
        let (rows, whole) = (self.tiles.range(tile..tile + 1), self.tiles.has_whole_lines());
        let mut weigh = |row: usize, column: usize, value: f64| {
            let (scale, mean) = self.inner.at(row);
            double_double::accumulate(&mut along_mean[column], mean * (scale * value));
            scale * value
        };
        memory::reserve(&mut slab.ends, rows.len())?;
        if whole {
            slab.reserve(self.tiles.cells.most_entries(rows))?;
            self.tiles.for_each_line(tile, buffers, |row, (columns, values)| {
                slab.columns.extend(columns);
                slab.values
                    .extend(columns.iter().zip(values).map(|(&column, &value)| weigh(row, column as usize, value)));
                slab.ends.push(slab.values.len());
            });
            return Ok(());
        }
        // A counting sort: each row's end moves up from its start as the row fills.
        let (first, mut total) = (slab.ends.len(), slab.values.len());
        slab.ends.resize(first + rows.len(), 0);
        let ends = &mut slab.ends[first..];
        self.tiles.for_each_line(tile, buffers, |_, (places, _)| {
            places.iter().for_each(|&row| ends[row as usize - rows.start] += 1)
        });
        for end in ends.iter_mut() {
            total += std::mem::replace(end, total);
        }
        slab.reserve(total - slab.values.len())?;
        let ends = &mut slab.ends[first..];
        slab.columns.resize(total, 0);
        slab.values.resize(total, 0.0);
        self.tiles.for_each_line(tile, buffers, |column, (places, values)| {
            for (&row, &value) in places.iter().zip(values) {
                let end = &mut ends[row as usize - rows.start];
                (slab.columns[*end], slab.values[*end]) = (column as u32, weigh(row as usize, column, value));
                *end += 1;
            }
        });
        Ok(())
    }
}

impl Slab {
    fn reserve(&mut self, entries: usize) -> Result<()> {
        memory::reserve(&mut self.columns, entries)?;
        memory::reserve(&mut self.values, entries)
    }

    #[inline(always)]
    fn row(&self, i: usize) -> (&[u32], &[f64]) {
        let span = (if i == 0 { 0 } else { self.ends[i - 1] })..self.ends[i];
        (&self.columns[span.clone()], &self.values[span])
    }

    /// Adds the products of the entries within each row to the packed lower `triangle`.
    fn add_products(&self, triangle: &mut [DoubleDouble], size: usize) -> Result<()> {
        let rows = self.ends.len();
        let products = (0..rows).map(|i| triangular(self.row(i).0.len()) as f64).sum();
        let (nanos, dense) = summing_nanos(products, rows, size);
        if dense + triangular(size) as f64 * SUM_NANOS / 4.0 < nanos {
            return self.add_dense(triangle, size);
        }
        // A task owns a band of the triangle, so the bands do not change the order of any sum.
        let count = match pool::share(nanos) {
            1 => 1,
            threads => 2 * threads,
        };
        let (mut bands, mut rest, mut first) = (Vec::new(), triangle, 0);
        for band in 1..=count {
            let end = (size * size * band / count).isqrt();
            let (sums, after) = rest.split_at_mut(triangular(end) - triangular(first));
            bands.push((first..end, sums));
            (rest, first) = (after, end);
        }
        pool::for_each(bands.into_iter(), nanos, |(band, sums)| {
            dispatch!(_ => for i in 0..rows {
                let (columns, values) = self.row(i);
                let before = |limit: usize| columns.partition_point(|&column| (column as usize) < limit);
                for last in if count == 1 { 0..columns.len() } else { before(band.start)..before(band.end) } {
                    let row = &mut sums[triangular(columns[last] as usize) - triangular(band.start)..];
                    for (&column, value) in columns[..=last].iter().zip(values) {
                        double_double::accumulate(&mut row[column as usize], value * values[last]);
                    }
                }
            });
            Ok(())
        })
    }

    /// Where most products exist, the dense kernel is faster for all the zeros that it multiplies.
    fn add_dense(&self, triangle: &mut [DoubleDouble], size: usize) -> Result<()> {
        for rows in partition::cut(self.ends.len(), 4 * block_sizes::KC) {
            let mut block = Matrix::zeros(rows.len(), size)?;
            for (to, (columns, values)) in rows.map(|i| self.row(i)).enumerate() {
                columns.iter().zip(values).for_each(|(&column, &value)| block[(to, column as usize)] = value);
            }
            let products = syrk::gram(&Standardized::<f64>::plain(Table::of(block.view())))?;
            dispatch!(_ => for i in 0..size {
                let sums = triangle[triangular(i)..].iter_mut().zip(&products.row(i)[..=i]);
                sums.for_each(|(sum, &product)| double_double::accumulate(sum, product));
            });
        }
        Ok(())
    }
}
