//! Bottleneck networks (Kramer, 1991): rows → hidden units → codes → hidden units → rows.
//!
//! Each half of the [`network`] has a linear path beside its hidden units. That path starts as the PCA, and the PCA is
//! returned unless [`train`] beats it, on the held-out rows and on all. [`loss`] has what training minimises,
//! [`unroll`] finds a second start, and [`apply`] runs a network on a table.
//!
//! A network sees the rows in the frame of their PCA, divided by the root of their total variance.

mod apply;
mod loss;
mod network;
mod train;
mod unroll;

pub use self::apply::Task;
use self::apply::{Rows, collect};
use self::loss::Sample;
pub use self::network::Network;
use self::network::{Block, DECODER};
use self::train::{errors, train};
use super::square::power;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::{Affine, ColumnMap, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::product;
use crate::kernel::passes::syrk::check_finite;
use crate::kernel::simd::Real;
use crate::linalg::eigen::direct;
use crate::model::Model;
use crate::runtime::memory;
use crate::{Progress, Result};

/// One row in this many is held out, up to the second number of rows.
const HELD_OUT: (usize, usize) = (6, 4096);
/// With fewer held-out rows nothing can be judged, and the PCA is returned.
const FEWEST_HELD_OUT: usize = 3;
/// The most rows that are trained on. Training visits no more than about this many.
const MOST_ROWS: usize = 1 << 18;
/// A PCA that leaves less than this share of the variance has left only rounding.
const EXACT: f64 = 1e-20;
/// The network must beat the PCA on the held-out rows by this many standard errors.
const STANDARD_ERRORS: f64 = 2.0;
/// The rows from which the decoder's mean metric is estimated.
const METRIC_ROWS: usize = 1024;
/// Vectors as long as the weights that training holds at once, most of them in L-BFGS and the threads' gradients.
const WEIGHT_COPIES: f64 = 64.0;

/// Rows in the units of X, all finite.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub table: Table<'a>,
    /// A byte for each cell, in C order, that is not 0 where the table has only a guess.
    pub gaps: Option<&'a [u8]>,
}

impl<'a> Data<'a> {
    fn rows(self, affine: &'a Affine) -> Rows<'a> {
        Rows { source: Standardized { affine: Some(affine), ..Standardized::plain(self.table) }, gaps: self.gaps }
    }
}

/// What a row in the frame of `pca` is divided by.
fn size(pca: &Model) -> f64 {
    if pca.total_variance > 0.0 { pca.total_variance.sqrt() } else { 1.0 }
}

fn standardization(pca: &Model) -> Result<Affine> {
    let column = |j| ColumnMap { inverse_scale: pca.frame.column(j).inverse_scale / size(pca), ..pca.frame.column(j) };
    Affine::new(pca.components.cols(), column)
}

/// A network with as many codes as `pca` has components, and the shares of the observed cells' variance that it and
/// `pca` keep.
///
/// `weights` are above 0 and at most 1.
pub fn fit(
    pca: &Model,
    data: Data,
    weights: Option<&[f64]>,
    hidden: usize,
    seed: u64,
    progress: Progress,
) -> Result<(Network, [f64; 2])> {
    let ((count, cols), codes) = (data.table.shape(), pca.components.rows());
    let layers = (2.0 * hidden as f64 + codes as f64 + 16.0) * (cols + codes + 16) as f64;
    // The decoder's metric takes two matrices with a row and a column for each hidden unit.
    let bytes =
        8.0 * (WEIGHT_COPIES * layers + 2.0 * (hidden as f64).powi(2) + count.min(MOST_ROWS) as f64 * cols as f64);
    memory::ensure(bytes, || "Ask for fewer hidden units or components.".into())?;
    let (affine, linear) = (standardization(pca)?, Network::linear(pca.components.view(), hidden)?);
    let (rows, weight) = (data.rows(&affine), |i: usize| weights.map_or(1.0, |weights| weights[i]));
    let error = |network: &Network, rows: Rows| {
        let squares = collect(network, rows, Task::Measure)?;
        Ok(level1::sum(&memory::collect((0..count).map(|i| weight(i) * squares[(i, 0)]))?))
    };
    // A network without weights makes the mean of every row.
    let total = error(&Network::linear(Matrix::zeros(1, cols)?.view(), 1)?, rows)?;
    let share = |network: &Network| error(network, rows).map(|error| if total > 0.0 { error / total } else { 1.0 });
    let (left, held) = (share(&linear)?, (count / HELD_OUT.0).min(HELD_OUT.1));
    if held < FEWEST_HELD_OUT || left < EXACT || pca.eigenvalues[codes - 1] <= EXACT * pca.total_variance {
        return Ok((linear, [1.0 - left; 2]));
    }
    let (mut order, mut random) = (memory::collect(0..count)?, fastrand::Rng::with_seed(seed));
    random.shuffle(&mut order);
    let held_out = Sample::pick(rows, weights, &order[..held])?;
    let training = Sample::pick(rows, weights, &order[held..count.min(held + MOST_ROWS)])?;
    let mut network = train(whitened(&linear, pca)?, left, training, &held_out, random, progress)?;
    if is_clear_gain(&errors(&linear, &held_out)?, &errors(&network, &held_out)?) {
        let (codes, scores) = (collect(&network, rows, Task::Encode)?, collect(&linear, rows, Task::Encode)?);
        turn_to_principal_axes(&mut network, codes, &scores, weight, &order)?;
        let found = share(&network)?;
        if found < left {
            return Ok((network, [1.0 - found, 1.0 - left]));
        }
    }
    Ok((linear, [1.0 - left; 2]))
}

/// The `linear` network with codes of unit variance, which suit the hidden units.
fn whitened(linear: &Network, pca: &Model) -> Result<Network> {
    let (mut network, codes) = (linear.copy()?, linear.shape.codes);
    let deviation = |i: usize| pca.eigenvalues[i].sqrt() / size(pca);
    let forward = Matrix::from_rows(codes, codes, |i, row| row[i] = 1.0 / deviation(i))?;
    let backward = Matrix::from_rows(codes, codes, |i, row| row[i] = deviation(i))?;
    network.recode(&vec![0.0; codes], forward.view(), backward.view())?;
    Ok(network)
}

/// Whether the errors fall by more than chance explains.
fn is_clear_gain(before: &[f64], after: &[f64]) -> bool {
    let (count, gains) = (before.len() as f64, Vec::from_iter(before.iter().zip(after).map(|(x, y)| x - y)));
    let mean = level1::sum(&gains) / count;
    let variance = gains.iter().map(|gain| (gain - mean) * (gain - mean)).sum::<f64>() / (count - 1.0);
    mean > STANDARD_ERRORS * (variance / count).sqrt()
}

/// Changes the `codes` linearly, at no cost in error, so that they are as like principal scores as they can be.
///
/// They get the mean 0, no correlation, descending variance and the signs of the `scores`. A step of 1 in any of them
/// moves a reconstruction by 1 in the mean square, so their variances are spreads along the surface.
fn turn_to_principal_axes(
    network: &mut Network,
    mut codes: Matrix,
    scores: &Matrix,
    weight: impl Fn(usize) -> f64,
    order: &[usize],
) -> Result<()> {
    let ((count, size), order) = (codes.view().shape(), &order[..order.len().min(METRIC_ROWS)]);
    let metric = mean_metric(network, codes.pick(order)?.view(), &Vec::from_iter(order.iter().map(|&i| weight(i))))?;
    let (mass, mut mean): (f64, _) = ((0..count).map(&weight).sum(), vec![0.0; size]);
    (0..count).for_each(|i| level1::add_multiple(&mut mean, weight(i) / mass, codes.row(i)));
    (0..count).for_each(|i| level1::add_multiple(codes.row_mut(i), -1.0, &mean));
    let weighted = Matrix::from_fn(count, size, |i, j| weight(i) / mass * codes[(i, j)])?;
    let (root, covariance) = (power(&metric, 0.5)?, product(weighted.view().t(), codes.view())?);
    let mut axes = direct::solve(&product(root.view(), product(covariance.view(), root.view())?.view())?)?.vectors;
    let agreement =
        product(product(axes.view(), root.view())?.view(), product(weighted.view().t(), scores.view())?.view())?;
    (0..size).for_each(|i| level1::scale(axes.row_mut(i), 1f64.copysign(agreement[(i, i)])));
    let (forward, backward) =
        (product(root.view(), axes.view().t())?, product(axes.view(), power(&metric, -0.5)?.view())?);
    network.recode(&mean, forward.view(), backward.view())
}

/// The weighted mean of J Jᵀ over some `codes`, where row i of J is the derivative of the decoder by code i.
///
/// J = [A, I] diag(g) B, where g holds 1 - tanh² for each unit and 1 for each code. So only mean(g gᵀ) is needed.
fn mean_metric(network: &Network, codes: View, weights: &[f64]) -> Result<Matrix> {
    let ((count, size), units) = (codes.shape(), network.shape.units());
    let mut block = Block::new(network.shape, count)?;
    block.given(DECODER).assign(codes);
    block.run(network, DECODER)?;

    let (activities, mass) = (block.inputs(3), level1::sum(weights));
    let slope = |i, j| if j < units { 1.0 - activities.at(i, j).powi(2) } else { 1.0 };
    let slopes = Matrix::from_fn(count, units + size, |i, j| slope(i, j) * (weights[i] / mass).sqrt())?;
    let (mut moments, outer) = (product(slopes.view().t(), slopes.view())?, network.layer(3).rows(0..units + size));
    let products = product(outer, outer.t())?;
    moments.padded_mut().iter_mut().zip(products.padded()).for_each(|(x, y)| *x *= y);
    let path = |i, j| if j < units { network.layer(2).at(i, j) } else { f64::from(u8::from(j - units == i)) };
    let paths = Matrix::from_fn(size, units + size, path)?;
    product(product(paths.view(), moments.view())?.view(), paths.view().t())
}

/// Writes what `task` gives for the rows or the codes in `data`, in the units of X. A cell that is not finite is an error.
pub fn apply<T: Real>(pca: &Model, network: &Network, data: Data, task: Task, out: ViewMut<T>) -> Result<()> {
    let (frame, size) = (&pca.frame, size(pca));
    check_finite(data.table)?;
    let code = |_| crate::model::Frame::map(0.0, 0.0, size, frame.exponent);
    let affine = if task == Task::Decode { Affine::new(network.shape.codes, code)? } else { standardization(pca)? };
    let unit = |scale: f64| libm::scalbn(scale, frame.exponent);
    let (of_codes, of_columns) = (unit(1.0), memory::collect(frame.scale.iter().map(|&scale| unit(scale)))?);
    apply::apply(network, data.rows(&affine), task, out, |j, x| match task {
        Task::Encode => x * size * of_codes,
        _ => (x * size * of_columns[j] + frame.remainder[j]) + frame.reference[j],
    })
}
