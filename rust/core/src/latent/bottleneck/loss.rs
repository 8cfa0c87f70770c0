//! Half the weighted mean of the squared errors of the observed cells, with its gradient and a preconditioner.
//!
//! The preconditioner takes each layer's part of the Gauss-Newton matrix for the Kronecker product of the second moments
//! of its inputs and of the derivatives by its outputs (Martens and Grosse, 2015). That matters because the hidden units
//! are nearly linear functions of each other.

use super::apply::{BLOCK_ROWS, Rows, WEIGHT_NANOS, refill};
use super::network::{Block, DECODER, ENCODER, LAYERS, Network, Shape};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::product;
use crate::kernel::passes::copy::copy_rows;
use crate::linalg::cholesky::inverse_factor;
use crate::linalg::lbfgs::{Problem, Value};
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{memory, partition, pool};

/// The rows from which the preconditioner is estimated.
const CURVATURE_ROWS: usize = 512;
/// A side of a layer that is larger than this is only scaled, for its factor would cost more than it saves.
const LARGEST_FACTOR: usize = 256;
/// This share of a factor's mean eigenvalue is added to all. Less lets the weights grow and fit the noise.
const DAMPING: f64 = 1e-3;

/// A copy of some standardised rows, whose weights have the mean 1.
pub struct Sample {
    pub cells: Matrix,
    gaps: Option<Vec<u8>>,
    pub weights: Vec<f64>,
}

impl Sample {
    pub fn pick(rows: Rows, weights: Option<&[f64]>, picks: &[usize]) -> Result<Self> {
        let cols = rows.source.shape().1;
        let mut cells = Matrix::zeros(picks.len(), cols)?;
        copy_rows(&Standardized { table: rows.source.table.pick(picks), ..rows.source }, cells.view_mut())?;
        let gaps = rows
            .gaps
            .map(|gaps| memory::collect((0..picks.len() * cols).map(|at| gaps[picks[at / cols] * cols + at % cols])));
        let mut weights = memory::collect(picks.iter().map(|&i| weights.map_or(1.0, |weights| weights[i])))?;
        let mean = level1::sum(&weights) / picks.len() as f64;
        weights.iter_mut().for_each(|weight| *weight /= mean);
        Ok(Self { cells, gaps: gaps.transpose()?, weights })
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows { source: Standardized::plain(Table::of(self.cells.view())), gaps: self.gaps.as_deref() }
    }

    /// Replaces the guesses in the gaps of these rows by their reconstructions. `codes` is as for [`Self::value`].
    pub fn refill(&mut self, network: &Network, picks: &[usize], codes: Option<&Matrix>) -> Result<()> {
        let (Some(gaps), cols) = (&self.gaps, self.cells.cols()) else { return Ok(()) };
        let mut block = Block::new(network.shape, BLOCK_ROWS)?;
        for picks in picks.chunks(BLOCK_ROWS) {
            pool::checkpoint()?;
            self.forward(network, picks, codes, &mut block)?;
            for (i, &row) in picks.iter().enumerate() {
                refill(self.cells.row_mut(row), block.pair(i).1, &gaps[row * cols..][..cols]);
            }
        }
        Ok(())
    }

    fn forward(&self, network: &Network, picks: &[usize], codes: Option<&Matrix>, block: &mut Block) -> Result<()> {
        block.rows = picks.len();
        let give = |block: &mut Block, half: usize, from: &Matrix| {
            let mut given = block.given(half);
            picks.iter().enumerate().for_each(|(i, &row)| given.row(i).copy_from_slice(from.row(row)));
        };
        give(block, ENCODER, &self.cells);
        let Some(codes) = codes else { return block.forward(network) };
        give(block, DECODER, codes);
        block.run(network, ENCODER)?;
        block.run(network, DECODER)
    }

    /// The loss of the rows `picks`.
    ///
    /// Given the `codes` of the rows, the decoder starts from those, and the encoder's gradient is that of its distance
    /// from them.
    pub fn value(&self, network: &Network, picks: &[usize], codes: Option<&Matrix>) -> Result<Value> {
        let (shape, transposes, share) = (network.shape, network.transposes()?, 1.0 / picks.len() as f64);
        let part = |picks: &[usize]| {
            let (mut block, mut gradient) =
                (Block::new(shape, BLOCK_ROWS.min(picks.len()))?, Matrix::zeros(1, shape.weights())?);
            let mut loss = 0.0;
            for picks in picks.chunks(BLOCK_ROWS) {
                pool::checkpoint()?;
                self.forward(network, picks, codes, &mut block)?;
                for (i, &row) in picks.iter().enumerate() {
                    let ((given, made), weight) = (block.pair(i), share * self.weights[row]);
                    if let Some(gaps) = &self.gaps {
                        refill(made, given, &gaps[row * shape.cols..][..shape.cols]);
                    }
                    let mut squares = 0.0;
                    for (made, given) in made.iter_mut().zip(given) {
                        squares += (*made - *given) * (*made - *given);
                        *made = weight * (*made - *given);
                    }
                    loss += weight * squares / 2.0;
                }
                block.backward(&transposes, codes.is_some())?;
                block.add_gradient(gradient.row_mut(0))?;
            }
            Ok((loss, gradient))
        };
        let (row_nanos, merge_nanos) =
            (3.0 * shape.weights() as f64 * WEIGHT_NANOS, shape.weights() as f64 * CELL_NANOS);
        let size = partition::part_rows(picks.len(), row_nanos, merge_nanos + partition::PART_NANOS);
        let (loss, gradient) =
            pool::reduce(picks.chunks(size), picks.len() as f64 * row_nanos, part, |total, part| {
                total.0 += part.0;
                total.1.merge(part.1)
            })?;
        Ok(Value { loss, rounding: 0.0, gradient: memory::collect(gradient.row(0).iter().copied())? })
    }
}

/// The inverse of the second moments of the inputs or the outputs of a layer, or only of their mean.
enum Factor {
    Full(Matrix),
    Scalar(f64),
}

impl Factor {
    fn new(values: View) -> Result<Self> {
        let (rows, cols) = values.shape();
        let mean = (0..rows).map(|i| level1::squared_norm(values.row(i))).sum::<f64>() / cols as f64;
        if cols > LARGEST_FACTOR || mean < f64::MIN_POSITIVE {
            return Ok(Self::Scalar(if mean < f64::MIN_POSITIVE { 0.0 } else { rows as f64 / mean }));
        }
        let mut moments = product(values.t(), values)?;
        (0..cols).for_each(|i| moments[(i, i)] += DAMPING * mean);
        level1::scale(moments.padded_mut(), 1.0 / rows as f64);
        let root = inverse_factor(&moments)?.0;
        Ok(Self::Full(product(root.view().t(), root.view())?))
    }
}

/// An approximation of the inverse of the Gauss-Newton matrix.
pub struct Curvature {
    shape: Shape,
    factors: Vec<[Factor; 2]>,
}

impl Curvature {
    /// Carrying back random signs, in place of the errors, gives derivatives with the moments of the Gauss-Newton matrix.
    pub fn new(network: &Network, sample: &Sample, picks: &[usize], random: &mut fastrand::Rng) -> Result<Self> {
        let picks = &picks[..picks.len().min(CURVATURE_ROWS)];
        let mut block = Block::new(network.shape, picks.len())?;
        sample.forward(network, picks, None, &mut block)?;
        (0..picks.len()).for_each(|i| block.pair(i).1.fill_with(|| if random.bool() { 1.0 } else { -1.0 }));
        block.backward(&network.transposes()?, false)?;
        let factors = |layer| {
            let outputs = if layer == LAYERS - 1 { Factor::Scalar(1.0) } else { Factor::new(block.outputs(layer))? };
            Ok([Factor::new(block.inputs(layer))?, outputs])
        };
        Ok(Self { shape: network.shape, factors: (0..LAYERS).map(factors).collect::<Result<_>>()? })
    }

    pub fn apply(&self, vector: &mut [f64]) -> Result<()> {
        for (layer, factors) in self.factors.iter().enumerate() {
            for (side, factor) in factors.iter().enumerate() {
                let part = self.shape.view(vector, layer);
                let image = match factor {
                    Factor::Full(inverse) if side == 0 => product(inverse.view(), part)?,
                    Factor::Full(inverse) => product(part, inverse.view())?,
                    Factor::Scalar(inverse) => {
                        level1::scale(&mut vector[self.shape.span(layer)], *inverse);
                        continue;
                    }
                };
                self.shape.view_mut(vector, layer).assign(image.view());
            }
        }
        Ok(())
    }
}

/// The loss of some rows as a problem for L-BFGS.
pub struct Fitting<'a> {
    pub sample: &'a Sample,
    pub picks: &'a [usize],
    pub curvature: Curvature,
}

impl Problem for Fitting<'_> {
    type Point = Network;

    fn advance(&mut self, from: &Network, step: &[f64]) -> Result<(Network, Value)> {
        let mut network = from.copy()?;
        level1::add_multiple(network.weights_mut(), 1.0, step);
        let value = self.sample.value(&network, self.picks, None)?;
        Ok((network, value))
    }

    fn precondition(&self, _: &Network, vector: &mut [f64]) -> Result<()> {
        self.curvature.apply(vector)
    }
}
