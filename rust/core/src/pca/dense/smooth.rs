//! Fits rows that lie close to a few directions, such as smooth spectra, with one large product.
//!
//! Their small eigenvalues are lost in the rounding of the covariance C, and measuring them on the rows takes two more
//! products. Instead a sample of the rows gives those directions V, and Z = T V + R is split while it is summed. Then
//!
//! C = Rᵀ R + Vᵀ H + Hᵀ V, with H = Tᵀ R + Tᵀ T V / 2.
//!
//! The large pairs U come from C itself. With P = I - Uᵀ U, the same formula for R P and V P gives P C P from small terms
//! alone, and that has the other pairs. Any V gives the same result: a poor one only fails the bounds on the errors, and
//! the fit then takes its usual route.

use super::Data;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::passes::copy::copy_rows;
use crate::kernel::passes::deflated_syrk;
use crate::linalg::eigen::Pairs;
use crate::linalg::eigen::choice::Solver;
use crate::linalg::eigen::direct::{self, Reduced};
use crate::linalg::eigen::iterative::operator::{Operator, least_positive};
use crate::linalg::eigen::refine::{Bounded, measured_error};
use crate::linalg::orthonormalize::{orthonormalize, random_rows};
use crate::linalg::tolerances::MATRIX_NOISE;
use crate::model::{Keep, Options, Standardization};
use crate::moments::{Extent, Precision, Weighting};
use crate::runtime::memory;
use crate::{Error, Result};

/// The sample is this many stretches of this many rows. A stretch costs one read of memory in either order.
const STRETCHES: usize = 16;
const STRETCH: usize = 4;
const SAMPLE: usize = STRETCHES * STRETCH;
/// The sample's time, and that for each of its cells. It is taken only if the product takes this many times as long.
const SAMPLE_NANOS: [f64; 2] = [100e3, 4.0];
const REPAID: f64 = 50.0;
/// With more columns, an iteration on the rows may be far quicker than any matrix.
const MAX_COLUMNS: usize = 2048;
/// C resolves the eigenvalues above this share of the largest to the promised 1e-6, and P C P those from here to 1e-16.
const LARGE: f64 = 2e-8;
/// V has at least this many directions beyond the large ones, which speeds up the iteration for those.
const GUARDS: usize = 3;
/// A column depends on the others if R keeps less than this share of its variance.
const DEPENDENT: f64 = 1e-5;
/// Each step shrinks the error by the ratio of the first eigenvalue outside V to the last large one.
const MAX_STEPS: usize = 30;

/// The directions V, if a sample shows that the fit will need eigenvalues which the covariance cannot resolve.
#[inline]
pub(super) fn directions(table: Table, options: &Options) -> Result<Option<Matrix>> {
    let ((rows, cols), [fixed, each]) = (table.shape(), SAMPLE_NANOS);
    let is_worthwhile = Extent::Full.nanos(rows, cols) > REPAID * (fixed + each * (SAMPLE * cols) as f64)
        && (SAMPLE / 2..=MAX_COLUMNS).contains(&cols)
        && options.solver == Solver::Auto
        && !matches!(options.keep, Keep::Rule(_))
        && (0..cols).all(|j| table.rounding(j) <= f64::EPSILON)
        && table.kind().is_none_or(|kind| kind.size() > 1)
        && memory::fits(100.0 * (cols * cols) as f64);
    match is_worthwhile.then(|| from_sample(table, options)) {
        Some(Err(Error::Interrupted)) => Err(Error::Interrupted),
        // What is wrong with the sample either is not so for the table, or will be reported for that.
        found => Ok(found.and_then(Result::ok).flatten()),
    }
}

fn from_sample(table: Table, options: &Options) -> Result<Option<Matrix>> {
    let ((rows, cols), mut cells) = (table.shape(), Matrix::<f64>::zeros(SAMPLE, table.shape().1)?);
    for (i, out) in cells.view_mut().blocks(STRETCH).enumerate() {
        let start = (2 * i + 1) * ((rows - STRETCH) / (2 * STRETCHES));
        copy_rows(&Standardized::plain(table.rows(start..start + STRETCH)), out)?;
    }
    let (table, own) = (Table::of(cells.view()), Options { keep: Keep::All, ddof: 0.0, ..*options });
    let scaling =
        Standardization::new(&table.moments(Weighting::default(), Extent::Diagonal, Precision::Double)?, &own)?;
    let (affine, mut sample) = (scaling.affine(0..cols, SAMPLE as f64)?, Matrix::zeros(SAMPLE, cols)?);
    copy_rows(&Standardized { affine: Some(&affine), ..Standardized::plain(table) }, sample.view_mut())?;

    let reduced = Reduced::new(&product(sample.view(), sample.view().t())?)?;
    let values = reduced.values()?;
    let large = values.partition_point(|&value| value > LARGE * values[0]);
    let count = (large + GUARDS).next_multiple_of(8);
    if options.keep.count().is_some_and(|kept| kept <= large) || 4 * count > cols.min(3 * SAMPLE) {
        return Ok(None);
    }
    let mut vectors = product(reduced.all()?.vectors.view().rows(0..count), sample.view())?;
    orthonormalize(vectors.view_mut(), 0, &mut random_rows(0, |j| scaling.variances[j] == 0.0))?;
    let rest = cleared(sample.view(), &vectors)?;
    let rests = (0..cols).map(|j| (0..SAMPLE).map(|i| rest[(i, j)].powi(2)).sum());
    Ok(has_dependent_columns(&scaling.variances, rests, count, values[0]).then_some(vectors))
}

/// Whether the small eigenvalues come of columns that depend on each other, and not of small columns, for which more is
/// promised. `count` directions can span as many columns without any dependence.
fn has_dependent_columns(variances: &[f64], rests: impl Iterator<Item = f64>, count: usize, top: f64) -> bool {
    rests.zip(variances).filter(|&(rest, variance)| rest < DEPENDENT * variance).count() > 2 * count
        && least_positive(variances) > Precision::Double.always_kept() * top
}

/// All eigenvalues of Zᵀ Z and at least `kept` vectors. `None` if those may miss the promised accuracy.
pub(super) fn solve(
    source: &Standardized,
    scaling: &Standardization,
    mut directions: Matrix,
    kept: usize,
) -> Result<Option<Bounded>> {
    let (variances, size) = (&scaling.variances, scaling.variances.len());
    // A constant column must keep its exact pair.
    for i in 0..directions.rows() {
        directions.row_mut(i).iter_mut().zip(variances).filter(|(_, x)| **x == 0.0).for_each(|(x, _)| *x = 0.0);
    }
    let products = deflated_syrk::scatter(source, &directions)?;
    let (rest, cross, own) = products.parts()?;
    let copy = |view: View| Matrix::from_rows(size, size, |i, row| row.copy_from_slice(view.row(i)));
    let (mut rest, cross) = (copy(rest)?, Matrix::of(cross)?);
    // The next matrix of this size then takes the place of this one, instead of fresh pages.
    drop(products);
    rest.mirror();
    let add_terms = |matrix: &mut Matrix, directions: View, cross: View| {
        let mut half = product(own.view(), directions)?;
        level1::scale(half.padded_mut(), 0.5);
        half.add(&Matrix::of(cross)?);
        update_symmetric(matrix, Update::Add, directions, half.view())
    };
    let mut matrix = copy(rest.view())?;
    add_terms(&mut matrix, directions.view(), cross.view())?;
    matrix.mirror();
    let Some((large, residuals)) = large_pairs(&matrix, Matrix::of(directions.view())?)? else { return Ok(None) };
    drop(matrix);
    let (top, count) = (large.values[0], large.values.len());
    if !has_dependent_columns(variances, rest.diagonal().into_iter(), directions.rows(), top) {
        return Ok(None);
    }

    // P Rᵀ R P is Rᵀ R - Uᵀ K - Kᵀ U. K also moves the eigenvalues along U from 0 to -`terms`, apart from all others.
    let directions = cleared(directions.view(), &large.vectors)?;
    let lengths = (0..own.rows()).map(|i| own[(i, i)] * level1::squared_norm(directions.row(i)));
    let terms = lengths.chain(rest.diagonal()).sum::<f64>();
    let mut images = rest.apply(large.vectors.view())?;
    let mut along = product(images.view(), large.vectors.view().t())?;
    (0..count).for_each(|i| along[(i, i)] -= terms);
    level1::scale(along.padded_mut(), 0.5);
    multiply(Target::of(images.view_mut()), Update::Subtract, along.view(), large.vectors.view())?;
    update_symmetric(&mut rest, Update::Subtract, large.vectors.view(), images.view())?;
    add_terms(&mut rest, directions.view(), cleared(cross.view(), &large.vectors)?.view())?;
    rest.mirror();
    let (reduced, wanted) = (Reduced::new(&rest)?, kept.saturating_sub(count).max(1));
    let mut small = if direct::is_few(wanted, size) {
        let values = reduced.values()?;
        Pairs { vectors: reduced.leading(&values[..wanted])?.vectors, values }
    } else {
        reduced.all()?
    };
    small.truncate(size - count);

    let error = direct::error(size, terms) + Precision::Double.matrix_error() * terms;
    let small_error = |&value: &f64| {
        let leak = |(large, residual): (&f64, &f64)| residual.min(residual * residual / (large - value).abs());
        let leaks = large.values.iter().zip(&residuals).map(leak).sum::<f64>();
        error + leaks + measured_error(size, level1::largest(variances), value)
    };
    let row = |i: usize| if i < count { large.vectors.row(i) } else { small.vectors.row(i - count) };
    let vectors = Matrix::from_rows(count + small.vectors.rows(), size, |i, out| out.copy_from_slice(row(i)))?;
    let pairs = Pairs { values: [&large.values[..], &small.values].concat(), vectors };
    let mut found = Bounded::new(pairs, variances.clone(), direct::error(size, top), Precision::Double);
    found.errors.splice(count.., small.values.iter().map(small_error));
    let is_sound = |(&value, &error): (&f64, &f64)| {
        error <= Precision::Double.promise() * value || value + error < Precision::Double.always_kept() * top
    };
    let is_whole = terms > 0.0 && small.values[0] <= large.values[count - 1];
    Ok((is_whole && found.pairs.values.iter().zip(&found.errors).take(kept).all(is_sound)).then_some(found))
}

/// The pairs of `matrix` above [`LARGE`] and their residuals, by subspace iteration from `basis`. `None` if that is slow.
fn large_pairs(matrix: &Matrix, mut basis: Matrix) -> Result<Option<(Pairs, Vec<f64>)>> {
    let allowed = MATRIX_NOISE * level1::sum(&matrix.diagonal());
    let mut was_done = false;
    for _ in 0..MAX_STEPS {
        orthonormalize(basis.view_mut(), 0, &mut random_rows(0, |j| matrix.is_empty(j)))?;
        let images = matrix.apply(basis.view())?;
        let mut projected = product(images.view(), basis.view().t())?;
        projected.mirror();
        let Pairs { values, vectors: rotation } = direct::solve(&projected)?;
        let mut pairs = Pairs { values, vectors: product(rotation.view(), basis.view())? };
        basis = product(rotation.view(), images.view())?;
        pairs.truncate(pairs.values.partition_point(|&value| value > LARGE * pairs.values[0]));
        // The part of a residual within the span of the large vectors does not reach the small eigenvalues.
        let outside = cleared(basis.view().rows(0..pairs.values.len()), &pairs.vectors)?;
        let residuals = Vec::from_iter((0..outside.rows()).map(|i| level1::squared_norm(outside.row(i)).sqrt()));
        // One step more brings the residuals down to rounding.
        let is_done = !residuals.is_empty() && level1::largest(&residuals) <= allowed;
        if std::mem::replace(&mut was_done, is_done) && is_done {
            return Ok(Some((pairs, residuals)));
        }
    }
    Ok(None)
}

/// `rows` less their parts along the orthonormal `vectors`. The second round removes the rounding of the first.
fn cleared(rows: View, vectors: &Matrix) -> Result<Matrix> {
    let mut rest = Matrix::of(rows)?;
    for _ in 0..2 {
        let along = product(rest.view(), vectors.view().t())?;
        multiply(Target::of(rest.view_mut()), Update::Subtract, along.view(), vectors.view())?;
    }
    Ok(rest)
}

/// Updates the lower triangle of `matrix` with aᵀ b + bᵀ a, like SYR2K.
fn update_symmetric(matrix: &mut Matrix, update: Update, a: View, b: View) -> Result<()> {
    multiply(Target::lower(matrix.view_mut()), update, a.t(), b)?;
    multiply(Target::lower(matrix.view_mut()), update, b.t(), a)
}
