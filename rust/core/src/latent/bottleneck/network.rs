//! The weights of a bottleneck network, and its forward and backward passes over a block of rows.
//!
//! Each half maps a row u to [tanh([u, 1] A), u, 1] B. So the four *layers* are the encoder's A and B, and the decoder's.
//! The outputs of each are padded to whole strips with weights of 0, whose gradients are 0 too.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::{Real, Simd, SimdBase as _, dispatch, math};
use crate::runtime::error::require;

pub const LAYERS: usize = 4;
pub const ENCODER: usize = 0;
pub const DECODER: usize = 1;

fn padded(size: usize) -> usize {
    size.next_multiple_of(f64::STRIP)
}

/// The columns of a row, the hidden units of each half, and the codes.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub cols: usize,
    pub hidden: usize,
    pub codes: usize,
}

impl Shape {
    /// The inputs of a half.
    pub fn inputs(self, half: usize) -> usize {
        [self.cols, self.codes][half]
    }

    /// The hidden units with their padding, which is where the inputs start among those of an outer layer.
    pub fn units(self) -> usize {
        padded(self.hidden)
    }

    /// The inputs and the padded outputs of a layer.
    pub fn layer(self, layer: usize) -> (usize, usize) {
        let (half, is_outer) = (layer / 2, layer % 2 == 1);
        let inputs = self.inputs(half) + 1;
        if is_outer { (self.units() + inputs, padded(self.inputs(1 - half))) } else { (inputs, self.units()) }
    }

    /// Where a layer lies among all the weights.
    pub fn span(self, layer: usize) -> Range<usize> {
        let size = |layer| self.layer(layer).0 * self.layer(layer).1;
        let start = (0..layer).map(size).sum();
        start..start + size(layer)
    }

    pub fn weights(self) -> usize {
        self.span(LAYERS - 1).end
    }

    /// A layer of some weights, or of their gradient.
    pub fn view(self, weights: &[f64], layer: usize) -> View<'_> {
        let (rows, cols) = self.layer(layer);
        View::new(&weights[self.span(layer)], rows, cols, cols)
    }

    pub fn view_mut(self, weights: &mut [f64], layer: usize) -> ViewMut<'_> {
        let (rows, cols) = self.layer(layer);
        ViewMut::new(&mut weights[self.span(layer)], rows, cols, cols)
    }

    /// The rows of a layer that are no padding, and its number of such columns.
    fn live(self, layer: usize) -> (Vec<usize>, usize) {
        let rows = 0..self.layer(layer).0;
        match layer % 2 {
            0 => (rows.collect(), self.hidden),
            _ => (rows.filter(|i| !(self.hidden..self.units()).contains(i)).collect(), self.inputs(1 - layer / 2)),
        }
    }
}

pub struct Network {
    pub shape: Shape,
    /// One row, so that it is aligned.
    weights: Matrix,
}

impl Network {
    fn zeros(shape: Shape) -> Result<Self> {
        Ok(Self { shape, weights: Matrix::zeros(1, shape.weights())? })
    }

    /// The network that projects on the orthonormal rows of `components`.
    pub fn linear(components: View, hidden: usize) -> Result<Self> {
        let (codes, cols) = components.shape();
        let mut network = Self::zeros(Shape { cols, hidden, codes })?;
        let units = network.shape.units();
        network.layer_mut(1).rows(units..units + cols).cols(0..codes).assign(components.t());
        network.layer_mut(3).rows(units..units + codes).cols(0..cols).assign(components);
        Ok(network)
    }

    /// The inverse of [`Self::layers`].
    pub fn of_layers(layers: [View; LAYERS]) -> Result<Self> {
        let shape = Shape { cols: layers[3].shape().1, hidden: layers[0].shape().1, codes: layers[1].shape().1 };
        let mut network = Self::zeros(shape)?;
        for (layer, given) in layers.iter().enumerate() {
            let ((rows, cols), mut out) = (shape.live(layer), network.layer_mut(layer));
            require!(
                given.shape() == (rows.len(), cols) && cols > 0,
                "The shapes of the network's layers do not agree."
            );
            rows.iter().enumerate().for_each(|(i, &row)| out.row(row)[..cols].copy_from_slice(given.row(i)));
        }
        Ok(network)
    }

    /// The layers without their padding.
    pub fn layers(&self) -> Result<Vec<Matrix>> {
        let unpadded = |layer| {
            let (rows, cols) = self.shape.live(layer);
            Matrix::picked(self.layer(layer).cols(0..cols), &rows)
        };
        (0..LAYERS).map(unpadded).collect()
    }

    pub fn copy(&self) -> Result<Self> {
        Ok(Self { shape: self.shape, weights: Matrix::of(self.weights.view())? })
    }

    pub fn weights_mut(&mut self) -> &mut [f64] {
        self.weights.row_mut(0)
    }

    pub fn layer(&self, layer: usize) -> View<'_> {
        self.shape.view(self.weights.row(0), layer)
    }

    pub fn layer_mut(&mut self, layer: usize) -> ViewMut<'_> {
        self.shape.view_mut(self.weights.row_mut(0), layer)
    }

    /// Changes each code c to (c - `mean`) `forward`, and no reconstruction. `backward` is the inverse of `forward`.
    pub fn recode(&mut self, mean: &[f64], forward: View, backward: View) -> Result<()> {
        let (codes, mut outer) = (self.shape.codes, self.layer_mut(1));
        level1::add_multiple(&mut outer.row(outer.shape().0 - 1)[..codes], -1.0, mean);
        let recoded = product(outer.view().cols(0..codes), forward)?;
        outer.cols(0..codes).assign(recoded.view());
        for (layer, first) in [(2, 0), (3, self.shape.units())] {
            let (mut slopes, mut bias) = self.layer_mut(layer).rows(first..first + codes + 1).split(codes);
            (0..codes).for_each(|i| level1::add_multiple(bias.row(0), mean[i], slopes.row(i)));
            let recoded = product(backward, slopes.view())?;
            slopes.assign(recoded.view());
        }
        Ok(())
    }

    /// The transposes that the backward pass multiplies by: of layer 3, of layer 2 without its bias, and of the hidden
    /// units' part of layer 1.
    pub fn transposes(&self) -> Result<[Matrix; 3]> {
        let (units, codes) = (self.shape.units(), self.shape.codes);
        let transpose = |layer: usize, rows: usize| {
            let mut matrix = Matrix::zeros(self.shape.live(layer).1, padded(rows))?;
            let part = self.layer(layer).rows(0..rows).cols(0..matrix.rows());
            matrix.view_mut().cols(0..rows).assign(part.t());
            Ok(matrix)
        };
        Ok([transpose(3, units + codes)?, transpose(2, codes)?, transpose(1, units)?])
    }
}

/// What the passes compute for a block of rows.
pub struct Block {
    shape: Shape,
    /// The rows in use.
    pub rows: usize,
    /// For each half, [tanh([u, 1] A), u, 1].
    activities: [Matrix; 2],
    /// What each layer gives in the forward pass. The backward pass leaves the derivatives of the loss by those.
    outputs: [Matrix; LAYERS],
}

impl Block {
    pub fn new(shape: Shape, rows: usize) -> Result<Self> {
        let activities = |half: usize| {
            let mut matrix = Matrix::zeros(rows, shape.layer(2 * half + 1).0)?;
            (0..rows).for_each(|i| matrix[(i, shape.units() + shape.inputs(half))] = 1.0);
            Ok(matrix)
        };
        let outputs = |layer| Matrix::zeros(rows, shape.layer(layer).1);
        Ok(Self {
            shape,
            rows,
            activities: [activities(0)?, activities(1)?],
            outputs: [outputs(0)?, outputs(1)?, outputs(2)?, outputs(3)?],
        })
    }

    /// Where the caller puts the inputs of a half.
    pub fn given(&mut self, half: usize) -> ViewMut<'_> {
        let first = self.shape.units();
        self.activities[half].view_mut().rows(0..self.rows).cols(first..first + self.shape.inputs(half))
    }

    /// Row `i` as it was given to the encoder, and what the decoder made of it.
    pub fn pair(&mut self, i: usize) -> (&mut [f64], &mut [f64]) {
        let (first, cols) = (self.shape.units(), self.shape.cols);
        (&mut self.activities[ENCODER].row_mut(i)[first..first + cols], &mut self.outputs[3].row_mut(i)[..cols])
    }

    /// What a layer reads.
    pub fn inputs(&self, layer: usize) -> View<'_> {
        let all = self.activities[layer / 2].view().rows(0..self.rows);
        if layer % 2 == 1 { all } else { all.cols(self.shape.units()..all.shape().1) }
    }

    pub fn outputs(&self, layer: usize) -> View<'_> {
        self.outputs[layer].view().rows(0..self.rows)
    }

    /// Runs one half.
    pub fn run(&mut self, network: &Network, half: usize) -> Result<()> {
        let (rows, units, activities) = (0..self.rows, self.shape.units(), &mut self.activities[half]);
        let [inner, outer] = &mut self.outputs[2 * half..][..2] else { unreachable!("a half has two layers") };
        let given = activities.view().rows(rows.clone()).cols(units..activities.cols());
        multiply(Target::of(inner.view_mut().rows(rows.clone())), Update::Set, given, network.layer(2 * half))?;
        dispatch!(simd => for i in rows.clone() {
            tanh(simd, inner.row(i), activities.row_mut(i));
        });
        let all = activities.view().rows(rows.clone());
        multiply(Target::of(outer.view_mut().rows(rows)), Update::Set, all, network.layer(2 * half + 1))
    }

    /// Runs both halves.
    pub fn forward(&mut self, network: &Network) -> Result<()> {
        self.run(network, ENCODER)?;
        let (first, codes) = (self.shape.units(), self.shape.codes);
        for i in 0..self.rows {
            self.activities[DECODER].row_mut(i)[first..first + codes].copy_from_slice(&self.outputs[1].row(i)[..codes]);
        }
        self.run(network, DECODER)
    }

    /// Carries back the derivatives of the loss that the caller has put in place of the reconstructions.
    ///
    /// If the decoder was `given` its codes, those of the encoder are drawn towards them instead.
    pub fn backward(&mut self, [outer, inner, encoder]: &[Matrix; 3], given: bool) -> Result<()> {
        let (Shape { cols, hidden, codes }, units, rows) = (self.shape, self.shape.units(), self.rows);
        let [first, second, third, last] = self.outputs.each_mut().map(|matrix| matrix.view_mut().rows(0..rows));
        let [mut first, mut second, mut third] = [first, second, third];
        let errors = last.view().cols(0..cols);
        multiply(Target::of(third.reborrow()), Update::Set, errors, outer.view().cols(0..units))?;
        times_slopes(third.reborrow(), &self.activities[DECODER]);
        if given {
            for i in 0..rows {
                level1::add_multiple(&mut second.row(i)[..codes], -1.0, &self.activities[DECODER].row(i)[units..]);
            }
        } else {
            multiply(Target::of(second.reborrow()), Update::Set, errors, outer.view().cols(units..outer.cols()))?;
            multiply(Target::of(second.reborrow()), Update::Add, third.view().cols(0..hidden), inner.view())?;
        }
        multiply(Target::of(first.reborrow()), Update::Set, second.view().cols(0..codes), encoder.view())?;
        times_slopes(first, &self.activities[ENCODER]);
        Ok(())
    }

    /// Adds the block's part of the gradient, after the backward pass.
    pub fn add_gradient(&self, gradient: &mut [f64]) -> Result<()> {
        (0..LAYERS).try_for_each(|layer| {
            let out = Target::of(self.shape.view_mut(gradient, layer));
            multiply(out, Update::Add, self.inputs(layer).t(), self.outputs(layer))
        })
    }
}

#[inline(always)]
fn tanh<S: Simd>(simd: S, from: &[f64], to: &mut [f64]) {
    for (from, to) in from.chunks_exact(S::f64s::LEN).zip(to.chunks_exact_mut(S::f64s::LEN)) {
        math::tanh::<S>(S::f64s::from_slice(simd, from)).0.store_slice(to);
    }
}

/// Multiplies each derivative by the slope of its unit, which is 1 - tanh².
fn times_slopes(mut derivatives: ViewMut, activities: &Matrix) {
    dispatch!(simd => for i in 0..derivatives.shape().0 {
        times_slope(simd, derivatives.row(i), activities.row(i));
    });
}

#[inline(always)]
fn times_slope<S: Simd>(simd: S, derivatives: &mut [f64], activities: &[f64]) {
    for (out, t) in derivatives.chunks_exact_mut(S::f64s::LEN).zip(activities.chunks_exact(S::f64s::LEN)) {
        let (x, t) = (S::f64s::from_slice(simd, out), S::f64s::from_slice(simd, t));
        (x - x * t * t).store_slice(out);
    }
}
