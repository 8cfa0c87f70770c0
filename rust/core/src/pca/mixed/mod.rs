//! Tables of numeric and categorical columns (factor analysis of mixed data; Pagès, 2004).
//!
//! A numeric column is standardised. A category with the share s of the rows stands for the column (1 - s) / √s in its
//! own rows and -√s in the others. Those indicators are never formed: their covariances follow from the counts of pairs
//! of categories and the sums of the numeric columns in each, and their part of a score is one row of a table.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::passes::copy::copy_rows;
use crate::kernel::simd::dispatch;
use crate::model::{Frame, Keep, Options, Scale, Standardization};
use crate::moments::{Extent, Moments, Precision, Weighting};
use crate::runtime::error::require;
use crate::runtime::{cost, memory, partition, pool};

/// The rows that are summed at a time. Their codes and cells stay in the cache while every pair of columns is counted.
const BLOCK: usize = 1024;
/// Nanoseconds to add to one counter, which often waits for the last addition to it.
const COUNT_NANOS: f64 = 1.0;
/// The copies of the matrix that a fit holds at once, with those of the eigensolver.
const MATRICES: f64 = 6.0;

/// The categorical columns of a table. The categories of all columns are numbered in one sequence.
pub struct Categorical<'a> {
    /// For each column, each row's category within that column.
    codes: Vec<&'a [u16]>,
    /// The categories of each column.
    ranges: Vec<Range<usize>>,
    rows: usize,
}

impl<'a> Categorical<'a> {
    /// Columns of `rows` codes, each of which must be below its column's entry of `sizes`.
    pub fn new(codes: Vec<&'a [u16]>, sizes: &[usize], rows: usize) -> Result<Self> {
        let valid = |(codes, &size): (&&[u16], &usize)| {
            codes.len() == rows && usize::from(dispatch!(_ => codes.iter().fold(0, |most, &x| x.max(most)))) < size
        };
        require!(codes.len() == sizes.len() && codes.iter().zip(sizes).all(valid), "Expected a category for each row.");
        let ranges = sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end)).collect();
        Ok(Self { codes, ranges, rows })
    }

    pub fn categories(&self) -> usize {
        self.ranges.last().map_or(0, |range| range.end)
    }

    /// Adds to each row of `scores` the rows of `terms` that belong to its categories.
    pub fn add_terms(&self, terms: View, scores: ViewMut) -> Result<()> {
        let nanos = self.rows as f64 * (self.codes.len() * terms.shape().1) as f64 * cost::CELL_NANOS;
        pool::for_each(partition::cut(self.rows, BLOCK).zip(scores.blocks(BLOCK)), nanos, |(rows, mut scores)| {
            dispatch!(simd => for (i, row) in rows.clone().enumerate() {
                for (codes, range) in self.codes.iter().zip(&self.ranges) {
                    let term = terms.row(range.start + usize::from(codes[row]));
                    level1::add_multiple_with(simd, scores.row(i), 1.0, term);
                }
            });
            Ok(())
        })
    }

    /// Adds the `weights` of these `rows` to `pairs`, at each two of their categories below the diagonal.
    fn count_pairs(&self, rows: Range<usize>, weights: &[f64], pairs: &mut Matrix) {
        let stride = pairs.stride();
        for (a, (first, down)) in self.codes.iter().zip(&self.ranges).enumerate() {
            for (second, across) in self.codes[..a].iter().zip(&self.ranges) {
                let counters = &mut pairs.padded_mut()[down.start * stride + across.start..];
                for ((&i, &j), weight) in first[rows.clone()].iter().zip(&second[rows.clone()]).zip(weights) {
                    counters[usize::from(i) * stride + usize::from(j)] += weight;
                }
            }
        }
    }

    /// Adds each row of `cells` to the rows of `sums` of its categories. Both have the same padded width.
    fn sum_by_category(&self, rows: Range<usize>, cells: &Matrix, sums: &mut Matrix) {
        let stride = sums.stride();
        dispatch!(simd => for (row, cells) in rows.clone().zip(cells.padded().chunks_exact(stride)) {
            for (codes, range) in self.codes.iter().zip(&self.ranges) {
                let start = (range.start + usize::from(codes[row])) * stride;
                level1::add_multiple_with(simd, &mut sums.padded_mut()[start..start + stride], 1.0, cells);
            }
        });
    }
}

/// The covariance of a mixed table, with the numeric columns first.
pub struct Covariance {
    pub matrix: Matrix,
    /// How the numeric columns were standardised, if there are any.
    pub frame: Option<Frame>,
    /// Each category's share of the weight. One that has none has zeros in the matrix.
    pub shares: Vec<f64>,
    /// See [`crate::moments::Tally::divisor`].
    pub divisor: f64,
}

/// The covariance of the `numeric` columns, if there are any, and the indicators of the `categorical` ones.
pub fn covariance(
    numeric: Option<Table>,
    categorical: &Categorical,
    weights: Option<&[f64]>,
    ddof: f64,
) -> Result<Covariance> {
    let (rows, categories) = (categorical.rows, categorical.categories());
    let (numeric_rows, cols) = numeric.map_or((rows, 0), |table| table.shape());
    require!(numeric_rows == rows && rows > 0, "Expected the same rows in all columns.");
    let size = cols + categories;
    memory::ensure(MATRICES * 8.0 * size as f64 * size as f64, || {
        "Pass fewer columns, or merge rare categories.".into()
    })?;
    let weighting = Weighting::new(weights, None, rows)?;
    let divisor = weighting.sqrt_weights(rows)?.tally.divisor(ddof)?;
    let (mut matrix, mut frame) = (Matrix::zeros(size, size)?, None);
    if let Some(table) = numeric {
        let options = Options { keep: Keep::All, scale: Scale::Deviation, ddof, ..Options::default() };
        let moments = Moments::of(table, weighting, Extent::Full, Precision::Double)?;
        let scaling = Standardization::new(&moments, &options)?;
        matrix.view_mut().rows(0..cols).cols(0..cols).assign(scaling.matrix(moments).view());
        frame = Some(scaling.frame);
    }
    let affine = frame.as_ref().map(|frame| Affine::new(cols, |j| frame.column(j))).transpose()?;
    let source = numeric.map(|table| Standardized { affine: affine.as_ref(), ..Standardized::plain(table) });
    let (pairs, sums) = tabulate(source, categorical, weights)?;

    let total: f64 = categorical.ranges.first().map_or(1.0, |first| first.clone().map(|c| sums[(c, cols)]).sum());
    let shares = Vec::from_iter((0..categories).map(|c| sums[(c, cols)] / total));
    let roots = Vec::from_iter(shares.iter().map(|share| share.sqrt()));
    for c in (0..categories).filter(|&c| shares[c] > 0.0) {
        let row = matrix.row_mut(cols + c);
        (0..cols).for_each(|j| row[j] = sums[(c, j)] / total / roots[c] / divisor);
        for d in (0..c).filter(|&d| shares[d] > 0.0) {
            row[cols + d] = (pairs[(c, d)] / total / roots[c] / roots[d] - roots[c] * roots[d]) / divisor;
        }
        row[cols + c] = (1.0 - shares[c]).max(0.0) / divisor;
    }
    // A column with a single category is constant, and only rounding would be left of its covariances.
    for range in &categorical.ranges {
        if let [only] = Vec::from_iter(range.clone().filter(|&c| shares[c] > 0.0))[..] {
            matrix.row_mut(cols + only).fill(0.0);
            (cols + only..size).for_each(|i| matrix[(i, cols + only)] = 0.0);
        }
    }
    matrix.mirror();
    Ok(Covariance { matrix, frame, shares, divisor })
}

/// The weight of each pair of categories, and for each category the weighted sums of the numeric columns and of 1.
fn tabulate(
    numeric: Option<Standardized>,
    categorical: &Categorical,
    weights: Option<&[f64]>,
) -> Result<(Matrix, Matrix)> {
    let (categories, cols) = (categorical.categories(), numeric.map_or(0, |source| source.shape().1));
    let row_nanos = (categorical.codes.len() * (categorical.codes.len() + cols + 1)) as f64 * COUNT_NANOS;
    let part_nanos = partition::PART_NANOS + (categories * (categories + cols)) as f64 * COUNT_NANOS;
    let parts =
        partition::cut(categorical.rows, partition::part_rows(categorical.rows, row_nanos.max(1.0), part_nanos));
    let largest = weights.map_or(1.0, level1::largest);
    let sum_part = |part: Range<usize>| {
        let (mut pairs, mut sums) = (Matrix::zeros(categories, categories)?, Matrix::zeros(categories, cols + 1)?);
        let (mut cells, mut masses) = (Matrix::zeros(BLOCK.min(part.len()), cols + 1)?, [1.0; BLOCK]);
        for rows in partition::cut_range(part, BLOCK) {
            pool::checkpoint()?;
            if let Some(source) = numeric {
                let block = Standardized { table: source.table.rows(rows.clone()), ..source };
                copy_rows(&block, cells.view_mut().rows(0..rows.len()).cols(0..cols))?;
            }
            (0..rows.len()).for_each(|i| cells[(i, cols)] = 1.0);
            for (i, weight) in weights.map_or(&[][..], |all| &all[rows.clone()]).iter().enumerate() {
                masses[i] = weight / largest;
                // A row without weight may hold anything.
                cells.row_mut(i).iter_mut().for_each(|x| *x = if masses[i] > 0.0 { *x * masses[i] } else { 0.0 });
            }
            categorical.count_pairs(rows.clone(), &masses, &mut pairs);
            categorical.sum_by_category(rows, &cells, &mut sums);
        }
        Ok((pairs, sums))
    };
    pool::reduce(parts, categorical.rows as f64 * row_nanos, sum_part, |total, (pairs, sums)| {
        total.0.merge(pairs).and(total.1.merge(sums))
    })
}
