//! Parallel analysis, which shuffles each column of a table, and the bootstrap, which draws its rows with replacement.
//!
//! Each draw has a generator of its own, so its result depends neither on the threads nor on the other draws.

use std::ops::Range;

use fastrand::Rng;
use libm::scalbn;

use super::correlation::gram;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes;
use crate::kernel::gemm::driver::product;
use crate::kernel::gemm::pack::Panel;
use crate::linalg::eigen::direct::Reduced;
use crate::model::{Keep, Model, Options, Standardization};
use crate::moments::{Extent, Moments, Precision, Weighting};
use crate::pca::dense::{self, Data};
use crate::pca::missing::incomplete::Incomplete;
use crate::pca::missing::{self, Estimator};
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::{memory, partition, pool};

/// A draw finds this many components beyond the kept ones, for the last kept one may trade places with them.
const SPARE_COMPONENTS: usize = 3;
/// Nanoseconds that one core takes to move a cell to a random place.
const SHUFFLE_NANOS: f64 = 1.5;
/// A column longer than this takes so long to shuffle that a look for Ctrl-C costs nothing beside it.
const LONG_COLUMN: usize = 1 << 14;
/// A fit around gaps takes at least this many times as long as a plain one.
const GAP_STEPS: f64 = 20.0;

/// The draws with these numbers, among those of a seed.
#[derive(Debug, Clone)]
pub struct Draws {
    pub seed: u64,
    pub numbers: Range<usize>,
}

impl Draws {
    fn generators(&self) -> impl ExactSizeIterator<Item = Rng> + Send {
        // Hashed, for generators whose seeds are close give related numbers.
        let hash = |seed| Rng::with_seed(seed).u64(..);
        let first = hash(self.seed);
        self.numbers.clone().map(move |number| Rng::with_seed(hash(hash(first ^ number as u64))))
    }

    /// The time that they all take, if each fits a table of this shape.
    fn nanos(&self, (rows, cols): (usize, usize)) -> f64 {
        let size = rows.min(cols) as f64;
        self.numbers.len() as f64 * (2e3 + rows as f64 * cols as f64 * (SHUFFLE_NANOS + size * FMA_NANOS))
    }
}

/// How a fit with these options would centre and scale the table.
fn scaling(table: Table, weighting: Weighting, options: &Options) -> Result<Standardization> {
    Standardization::new(&Moments::of(table, weighting, Extent::Diagonal, Precision::Double)?, options)
}

/// Sets `out` to `weights` times Z, where Zᵀ Z is the matrix that a fit of `table` would decompose.
pub fn combine_standardized(
    table: Table,
    weighting: Weighting,
    options: &Options,
    weights: View,
    mut out: ViewMut,
) -> Result<()> {
    let scaling = scaling(table, weighting, options)?;
    out.assign(table.standardized(&scaling, weighting, false).combine(weights)?.view());
    Ok(())
}

/// The columns of a table as a fit would see them, each as a row, ready to be shuffled.
pub struct Columns(Matrix);

impl Columns {
    pub fn of(table: Table, options: &Options) -> Result<Self> {
        let (rows, cols) = table.shape();
        let copies = (pool::threads() + 1) as f64;
        memory::ensure(copies * rows as f64 * cols as f64 * size_of::<f64>() as f64, || {
            "Each thread shuffles a copy of X. Pass a sample of its rows, or use fewer threads.".into()
        })?;
        let scaling = scaling(table, Weighting::default(), options)?;
        let affine = Affine::new(cols, |j| scaling.column(j, scaling.tally.mass))?;
        let source = Standardized { affine: Some(&affine), ..Standardized::plain(table) };
        let (mut columns, mut panel) = (Matrix::zeros(cols, rows)?, Panel::rows(rows.min(block_sizes::KC), cols)?);
        for block in partition::cut(rows, block_sizes::KC) {
            pool::checkpoint()?;
            panel.pack(&source, block.clone(), 0..cols, None)?;
            columns.view_mut().cols(block).assign(panel.view().t());
        }
        Ok(Self(columns))
    }

    /// The eigenvalues of the table as it is, descending. Their unit is that of [`Self::shuffled_spectra`].
    pub fn spectrum(&self) -> Result<Vec<f64>> {
        spectrum(&self.0)
    }

    /// Sets each row of `out` to the leading eigenvalues after one draw has shuffled the columns independently.
    pub fn shuffled_spectra(&self, draws: &Draws, out: ViewMut) -> Result<()> {
        let (shape, tasks) = (self.0.view().shape(), draws.generators().zip(out.blocks(1)));
        let workspace = || Matrix::of(self.0.view());
        pool::for_each_with(tasks, draws.nanos(shape), workspace, |shuffled, (mut random, mut out)| {
            // The order of the rows does not matter, so the first column stays as it is.
            for j in 1..shape.0 {
                if shape.1 > LONG_COLUMN {
                    pool::checkpoint()?;
                }
                shuffle(self.0.row(j), shuffled.row_mut(j), &mut random);
            }
            out.row(0).iter_mut().zip(spectrum(shuffled)?).for_each(|(out, value)| *out = value);
            Ok(())
        })
    }
}

/// Sets each row of `out` to the eigenvalues of a fit around the gaps, after a draw has shuffled the observed cells of each
/// column among themselves. The most complete column stays as it is, for its values may be what decides the others' gaps.
///
/// `columns` has a row for each column of the table that `options` and `estimator` made `model` of, in whose own units
/// the eigenvalues are.
pub fn shuffled_spectra_with_gaps(
    columns: View,
    options: &Options,
    model: &Model,
    estimator: Estimator,
    draws: &Draws,
    out: ViewMut,
) -> Result<()> {
    let (cols, rows) = columns.shape();
    let fixed = (0..cols).min_by_key(|&j| (0..rows).filter(|&i| columns.at(j, i).is_nan()).count());
    let workspace = || Ok((Matrix::zeros(rows, cols)?, memory::zeros::<f64>(rows)?, memory::zeros::<f64>(rows)?));
    let (tasks, nanos) = (draws.generators().zip(out.blocks(1)), GAP_STEPS * draws.nanos((rows, cols)));
    pool::for_each_with(tasks, nanos, workspace, |(table, observed, shuffled), (mut random, mut out)| {
        for j in 0..cols {
            pool::checkpoint()?;
            observed.clear();
            observed.extend((0..rows).map(|i| columns.at(j, i)).filter(|x| !x.is_nan()));
            shuffle(observed, &mut shuffled[..observed.len()], &mut random);
            let (cells, mut next) = (if Some(j) == fixed { &*observed } else { &*shuffled }, 0);
            for i in 0..rows {
                let is_gap = columns.at(j, i).is_nan();
                table[(i, j)] = if is_gap { f64::NAN } else { cells[next] };
                next += usize::from(!is_gap);
            }
        }
        let draw = refit(&Incomplete::with_gaps(Table::of(table.view())), options, estimator)?;
        out.row(0).iter_mut().enumerate().for_each(|(r, out)| *out = eigenvalue_in(model, &draw, r));
        Ok(())
    })
}

fn refit(data: &Incomplete, options: &Options, estimator: Estimator) -> Result<Model> {
    Ok(missing::fit(data, options, Some(estimator), &|_| Ok(()))?.0)
}

/// Eigenvalue `r` of `draw` in the own units of `model`, or 0 if it has fewer.
fn eigenvalue_in(model: &Model, draw: &Model, r: usize) -> f64 {
    draw.eigenvalues.get(r).map_or(0.0, |&value| scalbn(value, 2 * (draw.frame.exponent - model.frame.exponent)))
}

/// The eigenvalues of the smaller of the two products of `columns` with its transpose.
fn spectrum(columns: &Matrix) -> Result<Vec<f64>> {
    let view = if columns.rows() <= columns.cols() { columns.view().t() } else { columns.view() };
    Reduced::new(&gram(view)?)?.values()
}

/// Fills `to` with `from` in a random order: Fisher and Yates's shuffle, inside out.
fn shuffle(from: &[f64], to: &mut [f64], random: &mut Rng) {
    // 64 random bits times i + 1 have a uniform index up to i in their high half (Lemire, 2019). The low half is still
    // random, so it serves for the next index.
    let mut place = |i: usize, bits: u64| {
        let product = u128::from(bits) * (i as u128 + 1);
        let j = (product >> 64) as usize;
        to[i] = to[j];
        to[j] = from[i];
        product as u64
    };
    for i in (1..from.len()).step_by(2) {
        let rest = place(i - 1, random.u64(..));
        place(i, rest);
    }
    if from.len() % 2 == 1 {
        place(from.len() - 1, random.u64(..));
    }
}

/// Refits `model`, which `options` made of `table`, on rows drawn with replacement. With an `estimator` the table has
/// gaps, and each row is drawn with its own.
///
/// A draw fills k rows of `out`, one for each component of the model: the eigenvalue of the draw's matching component,
/// and then its p loadings, with the sign that agrees. Both are in the model's own units.
pub fn bootstrap(
    table: Table,
    options: &Options,
    model: &Model,
    estimator: Option<Estimator>,
    draws: &Draws,
    out: ViewMut,
) -> Result<()> {
    let (rows, kept) = (table.shape().0, model.eigenvalues.len());
    let found = (kept + SPARE_COMPONENTS).min(model.sample.dimensions).max(kept);
    let options = Options { keep: Keep::Count(found), ..*options };
    let (tasks, workspace) = (draws.generators().zip(out.blocks(kept)), || memory::zeros::<f64>(rows));
    let nanos = draws.nanos(table.shape()) * if estimator.is_some() { GAP_STEPS } else { 1.0 };
    pool::for_each_with(tasks, nanos, workspace, |counts, (mut random, mut out)| {
        counts.fill(0.0);
        (0..rows).for_each(|_| counts[random.usize(..rows)] += 1.0);
        let draw = match estimator {
            None => Some(dense::fit(&table, Weighting::new(None, Some(counts), rows)?, &options)?),
            Some(estimator) => refit_drawn(table, counts, found, &options, estimator)?,
        };
        let Some(draw) = draw else {
            (0..kept).for_each(|i| out.row(i).fill(0.0));
            return Ok(());
        };
        for (i, matched) in matches(&model.components, &draw.components)?.into_iter().enumerate() {
            let row = out.row(i);
            let Some((j, cosine)) = matched else {
                row.fill(0.0);
                continue;
            };
            let value = eigenvalue_in(model, &draw, j);
            row[0] = value;
            row[1..].copy_from_slice(draw.components.row(j));
            level1::scale(&mut row[1..], value.sqrt().copysign(cosine));
        }
        Ok(())
    })
}

/// Up to `most` components of a table with gaps, each of whose rows was drawn as often as its count.
///
/// There is no model if fewer than two different rows with a cell were drawn, for those have no variance.
fn refit_drawn(
    table: Table,
    drawn: &[f64],
    most: usize,
    options: &Options,
    estimator: Estimator,
) -> Result<Option<Model>> {
    // A draw lacks many rows, and can lack every cell of a rare column. It then has fewer components.
    let (mut counts, mut seen) = (memory::zeros::<f64>(drawn.len())?, memory::zeros::<f64>(table.shape().1)?);
    table.for_each(|i, j, cell, _| {
        if !cell.is_nan() {
            (counts[i], seen[j]) = (drawn[i], seen[j] + drawn[i]);
        }
    });
    let [rows, cols] = [&counts, &seen].map(|all| all.iter().filter(|&&count| count > 0.0).count());
    if rows < 2 {
        return Ok(None);
    }
    let (counts, keep) = (&counts[..], Keep::Count(most.min(rows).min(cols)));
    let (data, options) = (Incomplete::with_gaps(table), Options { keep, ..*options });
    if estimator == Estimator::Covariance {
        return refit(&Incomplete { counts: Some(counts), ..data }, &options, estimator).map(Some);
    }
    // Factors would take the noise of a repeated row for structure, so the repeats are masses here. The smaller `ddof`
    // makes up for the smaller effective size, and leaves the divisor of n rows.
    let ddof = options.ddof * level1::sum(counts) / level1::squared_norm(counts);
    refit(&Incomplete { weights: Some(counts), ..data }, &Options { ddof, ..options }, estimator).map(Some)
}

/// For each row of `ours`, a different row of `theirs`, if one is left, and their cosine. The closest pairs come first.
fn matches(ours: &Matrix, theirs: &Matrix) -> Result<Vec<Option<(usize, f64)>>> {
    let products = product(ours.view(), theirs.view().t())?;
    let pairs = (0..ours.rows()).flat_map(|i| (0..theirs.rows()).map(move |j| (i, j)));
    let mut cosines: Vec<_> = pairs.map(|(i, j)| (products[(i, j)], i, j)).collect();
    cosines.sort_by(|a, b| b.0.abs().total_cmp(&a.0.abs()));
    let (mut matched, mut taken) = (vec![None; ours.rows()], vec![false; theirs.rows()]);
    for (cosine, i, j) in cosines {
        if matched[i].is_none() && !taken[j] {
            (matched[i], taken[j]) = (Some((j, cosine)), true);
        }
    }
    Ok(matched)
}
