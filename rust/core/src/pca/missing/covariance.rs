//! The expected covariance under a model of factors, which is only ever multiplied with.

use super::normal::{FLOOR_MARGIN, NOISE_FLOOR, scale_columns};
use super::rows::Rows;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::em::conditional::Predictor;
use crate::kernel::em::expectation::Sums;
use crate::kernel::em::gappy::Gappy;
use crate::kernel::passes::fold::{fold_blocks, map_blocks};
use crate::linalg::eigen::choice::{self, Costs, Solver};
use crate::linalg::eigen::iterative::operator::Operator;
use crate::linalg::eigen::iterative::{self, Iteration, Method};
use crate::model::{Options, Solution, Standardization};
use crate::runtime::partition;

/// Columns of the matrix that are formed at once.
const WIDTH: usize = 32;

pub struct Covariance<'a> {
    rows: &'a Rows<'a>,
    predictor: &'a Predictor,
    mean: &'a [f64],
    /// Each block's products with the predictor's probes.
    known: Vec<Matrix>,
}

impl<'a> Covariance<'a> {
    pub fn new(rows: &'a Rows<'a>, predictor: &'a Predictor, mean: &'a [f64]) -> Result<Self> {
        let products = |(block, _): &(Gappy, &[f64])| predictor.products(block);
        let known = map_blocks(rows.blocks.iter(), rows.factor_nanos(1), products)?;
        Ok(Self { rows, predictor, mean, known })
    }

    /// The rows of `vectors` times the matrix, once each of its rows and columns has been multiplied by its gain.
    fn images(&self, vectors: View, inverse_scales: &[f64]) -> Result<Matrix> {
        let ((count, cols), units, mut gained) = (vectors.shape(), &self.predictor.units, Matrix::of(vectors)?);
        scale_columns(&mut gained, inverse_scales);
        let vectors = Matrix::of(gained.view().t())?;
        let along = Vec::from_iter((0..count).map(|r| level1::dot(gained.row(r), self.mean)));
        scale_columns(&mut gained, units);
        let scaled = Matrix::of(gained.view().t())?;
        let mut parts: Vec<_> =
            self.rows.blocks.iter().zip(&self.known).map(|((block, masses), known)| (block, *masses, known)).collect();
        let visit = |sums: &mut Sums, part: &mut _| sums.add_images(self.predictor, *part, [&vectors, &scaled]);
        let (nanos, start) = (self.costs().apply(count), || Sums::new(count, cols));
        let sums = fold_blocks(&mut parts, nanos, 4 * count * cols, start, visit, Sums::merge)?;
        let mut images = sums.totals(self.predictor, count)?;
        // The gaps' own noise.
        scale_columns(
            &mut gained,
            &Vec::from_iter(units.iter().zip(self.rows.observed.row(0)).map(|(unit, mass)| unit * (1.0 - mass))),
        );
        for (r, along) in along.into_iter().enumerate() {
            level1::add_multiple(images.row_mut(r), 1.0, gained.row(r));
            level1::add_multiple(images.row_mut(r), -along, self.mean);
        }
        scale_columns(&mut images, inverse_scales);
        Ok(images)
    }

    fn costs(&self) -> Costs {
        let step = self.rows.factor_nanos(self.predictor.probes.cols());
        let (pass, vector) = (0.7 * step, 0.1 * step);
        Costs { matrix: self.rows.cols() as f64 * (vector + pass / WIDTH as f64), pass, vector, sparse: false }
    }

    pub fn matrix(&self) -> Result<Matrix> {
        let cols = self.rows.cols();
        let (mut matrix, ones) = (Matrix::zeros(cols, cols)?, vec![1.0; cols]);
        for rows in partition::cut(cols, WIDTH) {
            let axes = Matrix::from_fn(rows.len(), cols, |r, j| f64::from(rows.start + r == j))?;
            matrix.view_mut().rows(rows).assign(self.images(axes.view(), &ones)?.view());
        }
        Ok(matrix)
    }

    /// The first `count` pairs in the frame of `scaling`, to which the `inverse_scales` lead, unless the matrix is the better way.
    pub fn leading(
        &self,
        count: usize,
        inverse_scales: &[f64],
        scaling: &Standardization,
        options: &Options,
    ) -> Result<Option<Solution>> {
        let plan =
            choice::plan(options.solver, inverse_scales.len(), inverse_scales.len(), Some(count), Some(self.costs()))?;
        let Some(fallback) = plan.on_rows else { return Ok(None) };
        let (method, solver) = match options.solver {
            Solver::Power => (Method::Power, Solver::Power.name()),
            _ => (Method::Lanczos, Solver::Krylov.name()),
        };
        let iteration = Iteration { method, tolerance: iterative::TOLERANCE, seed: options.seed, fallback };
        let pairs = iterative::solve(&Framed { covariance: self, inverse_scales, scaling }, count, iteration)?;
        Ok(pairs.ok().map(|pairs| Solution {
            pairs,
            kept: count,
            dropped: None,
            residual: None,
            solver,
            tie: iterative::TIE,
        }))
    }
}

struct Framed<'a> {
    covariance: &'a Covariance<'a>,
    inverse_scales: &'a [f64],
    scaling: &'a Standardization,
}

impl Operator for Framed<'_> {
    fn size(&self) -> usize {
        self.inverse_scales.len()
    }

    fn apply(&self, vectors: View) -> Result<Matrix> {
        self.covariance.images(vectors, self.inverse_scales)
    }

    fn is_empty(&self, i: usize) -> bool {
        self.inverse_scales[i] == 0.0
    }

    fn noise(&self) -> f64 {
        self.noise_beside(View::new(&[], 0, self.size(), self.size()))
    }

    /// What the floor of the columns' noise accounts for.
    fn noise_beside(&self, found: View) -> f64 {
        let mut left = vec![0.0; self.size()];
        level1::add_squares(&mut left, found);
        left.iter_mut().zip(&self.scaling.variances).for_each(|(x, variance)| *x = (1.0 - *x).max(0.0) * variance);
        self.scaling.noise_beside(found).max(FLOOR_MARGIN * NOISE_FLOOR * level1::largest(&left))
    }

    fn nanos(&self, count: usize) -> f64 {
        // The kernels take whole strips of vectors.
        self.covariance.costs().apply(count.next_multiple_of(8))
    }
}
