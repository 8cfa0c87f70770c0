//! Multidimensional scaling: points whose distances d match given dissimilarities δ.
//!
//! Classical scaling is an eigenproblem. Metric scaling minimises the stress Σ w (d - δ)² of [`targets`], and non-metric
//! scaling that of [`ordinal`], which replaces δ by an [`isotonic`] regression. Both [`search`] for the best minimum that
//! [`descent`] reaches from their [`starts`]. [`place`] adds new points. A configuration has a row for each axis.

pub mod descent;
pub mod isotonic;
pub mod ordinal;
pub mod place;
pub mod search;
pub mod starts;
pub mod targets;

use fastrand::Rng;

use self::descent::{Descent, Loss};
use self::ordinal::Ordinal;
use self::search::Search;
use self::targets::Targets;
use super::blocks::Source;
use super::pairs::{Reading, Symmetric};
use super::spectral::{self, Axes, center};
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::product;
use crate::linalg::eigen::direct;
use crate::linalg::sign::{ITERATED_TIE, orient};
use crate::{Progress, Result};

pub struct Request<'a> {
    /// Not negative. NaN marks an unknown pair.
    pub dissimilarities: Symmetric<'a>,
    /// The power of two that brings them near 1. All results are in this unit.
    pub unit: f64,
    /// Finite and not negative, with such a unit of their own.
    pub weights: Option<(Symmetric<'a>, f64)>,
    pub axes: usize,
    pub seed: u64,
}

pub struct Scaling {
    /// Centred, and on its principal axes.
    pub coordinates: Matrix,
    /// Stress-1.
    pub stress: f64,
    pub converged: bool,
    /// After non-metric scaling: ascending dissimilarities, each with the distance that is fitted to it.
    pub curve: Vec<[f64; 2]>,
}

/// Two points that no chain of known pairs joins.
pub struct Apart(pub usize, pub usize);

impl Request<'_> {
    fn classical_axes(&self, progress: Progress) -> Result<Axes> {
        let reading = Reading { unit: self.unit, are_distances: true };
        spectral::solve(Source::Given(self.dissimilarities, reading), self.axes, self.seed, progress)
    }

    /// Classical scaling (Torgerson, 1952) and its stress-1. Every pair must be known.
    pub fn classical(&self, progress: Progress) -> Result<(Axes, f64)> {
        let axes = self.classical_axes(progress)?;
        let stress = targets::stress_in_place(self.dissimilarities, self.unit, &axes.coordinates)?;
        Ok((axes, stress))
    }

    /// Metric scaling, or if `ordinal` non-metric scaling. `progress` is told of every step.
    pub fn minimize(&self, ordinal: bool, progress: Progress) -> Result<std::result::Result<Scaling, Apart>> {
        let (mut targets, mut random) = (Targets::new(self, ordinal)?, Rng::with_seed(self.seed));
        let start = match targets.is_complete {
            true => self.classical_axes(progress)?.coordinates,
            false => match starts::by_paths(&targets, self.axes, &mut random)? {
                Ok(start) => start,
                Err(apart) => return Ok(Err(apart)),
            },
        };
        let (degrees, total) = (targets.degrees.clone(), targets.total);
        let mut search = Search::new(Descent { degrees: &degrees, total, progress }, random);
        let mut best = search.open(&targets, start)?;
        if !ordinal || total == 0.0 {
            let converged = search.finish(&mut &targets, &mut best)?;
            return Scaling::new(&mut &targets, best, total, converged).map(Ok);
        }
        // Dissimilarities that are far from proportional to distances mislead metric scaling, but their ranks do not.
        let mut pairs = Ordinal::new(&targets)?;
        targets.replace(pairs.ranks())?;
        let start = match targets.is_complete {
            true => {
                Request { dissimilarities: targets.symmetric(), unit: 1.0, ..*self }
                    .classical_axes(progress)?
                    .coordinates
            }
            false => starts::by_paths(&targets, self.axes, &mut search.random)?.ok().expect("the same pairs are known"),
        };
        let rivals = vec![best, search.open(&targets, start)?];
        let mut best = search.best(&mut pairs, rivals)?;
        pairs.normalize(&mut best)?;
        // A metric step takes a tenth of the time, so the points find their neighbours under a fixed regression first.
        targets.replace(pairs.fits())?;
        let rivals = vec![Matrix::of(best.view())?, search.open(&targets, best)?];
        drop(targets);
        let mut best = search.best(&mut pairs, rivals)?;
        let converged = search.finish(&mut pairs, &mut best)?;
        pairs.normalize(&mut best)?;
        let scaling = Scaling::new(&mut pairs, best, total, converged)?;
        Ok(Ok(Scaling { curve: pairs.curve(), ..scaling }))
    }
}

impl Scaling {
    fn new(loss: &mut impl Loss, points: Matrix, total: f64, converged: bool) -> Result<Self> {
        let stress = if total > 0.0 { (2.0 * loss.evaluate(&points)?.0 / total).sqrt() } else { 0.0 };
        Ok(Self { coordinates: on_principal_axes(points)?, stress, converged, curve: vec![] })
    }
}

fn on_principal_axes(mut points: Matrix) -> Result<Matrix> {
    (0..points.rows()).for_each(|axis| center(points.row_mut(axis)));
    let axes = direct::solve(&product(points.view(), points.view().t())?)?.vectors;
    let mut turned = product(axes.view(), points.view())?;
    (0..turned.rows()).for_each(|axis| orient(turned.row_mut(axis), ITERATED_TIE));
    Ok(turned)
}
