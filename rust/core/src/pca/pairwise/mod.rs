//! A weight d for each pair of rows, and the matrix Σ d (x - y)(x - y)ᵀ / (2 Σ d).
//!
//! Every kind of weight writes that sum as [`Terms`]: the products of some rows with themselves, less those of a few
//! others. Classes do so directly. The rest are `links`, between copies of the rows that keep differences exact.

mod classes;
mod distance;
mod eliminate;
mod given;
mod graph;
mod links;
mod matrix;
mod ordinary;
mod solve;
mod terms;

pub use self::classes::ClassWeights;
use self::classes::Classes;
use self::links::{Linked, Links};
pub use self::ordinary::Ordinary;
pub use self::solve::fit_pairwise;
pub use self::terms::{Task, Terms};
use super::sparse::Compressed;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::table::Table;
use crate::model::Options;
use crate::moments::{Extent, Moments};
use crate::runtime::error::require;

#[derive(Debug, Clone, Copy)]
pub enum PairWeights<'a> {
    /// Symmetric, with a row and a column for each row of the data. The diagonal is not read.
    Matrix(Table<'a>),
    /// The same, with 0 where nothing is stored.
    Graph(Compressed<'a>),
    Classes(ClassWeights<'a>),
    /// 1 / distance to this power, which is finite and not negative. Identical rows get 0.
    InverseDistance(f64),
}

/// The sum over pairs, in the units of `ordinary`.
pub struct Scatter<'a> {
    pub ordinary: Ordinary,
    pub terms: Box<dyn Terms + 'a>,
    /// The lower triangle.
    products: Matrix,
    /// What was taken from each entry of the diagonal.
    cancelled: Vec<f64>,
    /// Σ d, or `None` if the matrix is to have the ordinary trace.
    mass: Option<f64>,
}

impl<'a> Scatter<'a> {
    /// Of `options`, the scale counts, and the number of components is checked before any long work.
    pub fn new(table: Table<'a>, weights: PairWeights<'a>, options: &Options) -> Result<Self> {
        match Kind::of(table, weights)? {
            Kind::Classes(classes) => classes.scatter(options),
            Kind::Links(links) => Linked::scatter(table, links, options),
        }
    }

    /// What the sum is multiplied by to give the matrix.
    pub fn share(&self) -> f64 {
        self.ordinary.share(self.mass, &self.products.diagonal())
    }

    /// The deviation of each column of the terms that were subtracted, on which the rounding of the matrix depends.
    pub fn cancelled(&self) -> impl Iterator<Item = f64> {
        let share = self.share();
        self.cancelled.iter().map(move |square| (square * share).sqrt())
    }

    /// The matrix with the ordinary mean. It is final: its `ddof` is 0.
    pub fn moments(&self) -> Result<Moments> {
        let (mut products, share) = (Matrix::of(self.products.view())?, self.share());
        let live: Vec<f64> = self.ordinary.live().map(|live| if live { share } else { 0.0 }).collect();
        for i in 0..products.rows() {
            let factors = live.iter().map(|&factor| factor.min(live[i]));
            products.row_mut(i).iter_mut().zip(factors).for_each(|(entry, factor)| *entry *= factor);
            products[(i, i)] = products[(i, i)].max(0.0);
        }
        let columns = self.ordinary.columns();
        Ok(Moments { columns, products, extent: Extent::Full, ..self.ordinary.moments })
    }
}

/// As many rows as `table` has, whose plain covariance with `ddof=0` is the matrix, in the units of the [`Ordinary`].
///
/// This is the way for wide data, as it forms nothing of p by p.
pub fn equivalent_rows(table: Table, weights: PairWeights, options: &Options) -> Result<(Ordinary, Matrix)> {
    let (ordinary, mut rows, mass) = match Kind::of(table, weights)? {
        Kind::Classes(classes) => classes.centered_rows(options)?,
        Kind::Links(links) => eliminate::factor(table, links, options)?,
    };
    let mut squares = vec![0.0; rows.cols()];
    if mass.is_none() {
        // The first row is no term of the sum: it only brings the mean to 0.
        level1::add_squares(&mut squares, rows.view().rows(1..rows.rows()));
    }
    let root = ordinary.share(mass, &squares).sqrt() * (rows.rows() as f64).sqrt();
    let factors: Vec<f64> = ordinary.live().map(|live| if live { root } else { 0.0 }).collect();
    for i in 0..rows.rows() {
        rows.row_mut(i).iter_mut().zip(&factors).for_each(|(cell, factor)| *cell *= factor);
    }
    Ok((ordinary, rows))
}

enum Kind<'a> {
    Classes(Classes<'a>),
    Links(Box<dyn Links + 'a>),
}

impl<'a> Kind<'a> {
    fn of(table: Table<'a>, weights: PairWeights<'a>) -> Result<Self> {
        let (rows, cols) = table.shape();
        require!(
            rows > 1,
            "X has {rows} row{}, so it has no pair. Pass at least two.",
            if rows == 1 { "" } else { "s" }
        );
        require!(cols > 0, "X has no columns. Pass at least one.");
        let check = |shape: (usize, usize)| {
            require!(
                shape == (rows, rows),
                "pairs has the shape {shape:?}, but X has {rows} rows. Pass a weight for each pair: ({rows}, {rows})."
            );
            Ok(())
        };
        Ok(Self::Links(match weights {
            PairWeights::Classes(weights) => return Classes::new(table, weights).map(Self::Classes),
            PairWeights::Matrix(matrix) => check(matrix.shape()).map(|()| Box::new(matrix::Dense::new(matrix)))?,
            PairWeights::Graph(graph) => check(graph.shape()).map(|()| Box::new(graph::Graph::new(graph)))?,
            PairWeights::InverseDistance(power) => Box::new(distance::InverseDistance::new(power)),
        }))
    }
}
