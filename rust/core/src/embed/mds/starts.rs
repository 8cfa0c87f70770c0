//! Configurations from which the stress is minimised.

use fastrand::Rng;

use super::Apart;
use super::targets::{Targets, gather};
use crate::Result;
use crate::embed::blocks::Source;
use crate::embed::pairs::{Reading, Symmetric};
use crate::embed::spectral;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::distance::stress::Sums;
use crate::kernel::simd::dispatch;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{memory, pool};

/// Shortest paths are found from this many points, beside two for each axis.
const PIVOTS: usize = 40;
/// The stages of shaking: the anchors in a step, and the number of steps.
const SCHEDULE: [(usize, usize); 4] = [(4, 120), (8, 80), (16, 40), (32, 15)];
/// The stages take their steps once more for every so many points, up to the second number of times. Beside the passes
/// over all pairs that follow, that costs little.
const REPEATED: (usize, usize) = (400, 4);

/// Classical scaling of some pivots, in which shortest paths stand in for unknown pairs. The other points are placed by
/// their paths to the pivots (de Silva and Tenenbaum, 2004).
pub fn by_paths(targets: &Targets, axes: usize, random: &mut Rng) -> Result<std::result::Result<Matrix, Apart>> {
    let size = targets.size();
    let mut pivots = memory::collect(0..size)?;
    random.shuffle(&mut pivots[1..]);
    pivots.truncate(PIVOTS + 2 * axes);
    let mut paths = Matrix::zeros(pivots.len(), size)?;
    let nanos = (pivots.len() * size) as f64 * size as f64 * CELL_NANOS;
    pool::for_each(pivots.iter().zip(paths.view_mut().blocks(1)), nanos, |(&pivot, mut row)| {
        shortest_paths(targets, pivot, row.row(0))
    })?;
    if let Some(point) = paths.row(0).iter().position(|length| length.is_infinite()) {
        return Ok(Err(Apart(0, point)));
    }
    let (paths, reading) = (Matrix::of(paths.view().t())?, Reading { unit: 1.0, are_distances: true });
    let among = paths.pick(&pivots)?;
    let found =
        spectral::solve(Source::Given(Symmetric::Square(among.view()), reading), axes, random.u64(..), &|_| Ok(()))?;
    let mut start = Matrix::zeros(size, axes)?;
    reading.project(paths.view(), found.coefficients.view().t(), &found.offsets, start.view_mut())?;
    Matrix::of(start.view().t()).map(Ok)
}

/// Dijkstra's algorithm on a dense matrix. A known pair keeps its own dissimilarity, even if a path is shorter.
fn shortest_paths(targets: &Targets, source: usize, lengths: &mut [f64]) -> Result<()> {
    // A point that is done is NaN here, which no comparison changes and whose bits exceed those of any length.
    let (mut open, mut next) = (memory::filled(lengths.len(), f64::INFINITY)?, Some((source, 0.0)));
    lengths.fill(f64::INFINITY);
    while let Some((point, length)) = next {
        pool::checkpoint()?;
        (lengths[point], open[point]) = (length, f64::NAN);
        let steps = targets.row(point, 0).targets;
        let least = f64::from_bits(dispatch!(_ => open.iter_mut().zip(steps).fold(u64::MAX, |least, (best, step)| {
            *best = if length + step < *best { length + step } else { *best };
            least.min(best.to_bits())
        })));
        next = open.iter().position(|&length| length == least).zip(Some(least).filter(|length| length.is_finite()));
    }
    for (length, &known) in lengths.iter_mut().zip(targets.row(source, 0).targets) {
        *length = if known.is_nan() { *length } else { known };
    }
    Ok(())
}

/// A copy of `start` with uniform noise, whose width is this `share` of its spread. Its size stays about the same.
pub fn moved(start: &Matrix, share: f64, random: &mut Rng) -> Result<Matrix> {
    let mut moved = Matrix::of(start.view())?;
    (0..moved.rows()).for_each(|axis| spectral::center(moved.row_mut(axis)));
    let spread = (level1::squared_norm(moved.padded()) / (start.rows() * start.cols()) as f64).sqrt();
    let (width, shrink) = (share * if spread > 0.0 { spread } else { 1.0 }, 1.0 / (1.0 + share * share / 12.0).sqrt());
    for axis in 0..moved.rows() {
        moved.row_mut(axis).iter_mut().for_each(|x| *x = shrink * (*x + width * (random.f64() - 0.5)));
    }
    Ok(moved)
}

/// Moves every point, again and again, to the weighted mean of where a few random anchors want it.
///
/// That is a step of SMACOF on a sample of the pairs. Its noise lets points pass each other, and fades as the sample grows.
pub fn shake(targets: &Targets, points: &mut Matrix, random: &mut Rng) -> Result<()> {
    let (axes, size) = points.view().shape();
    let (mut sums, mut few, mut masses) = (Sums::new(axes, size)?, Vec::new(), memory::zeros::<f64>(size)?);
    let ones = memory::filled(size, 1.0)?;
    for (anchors, steps) in SCHEDULE {
        for _ in 0..steps * (size / REPEATED.0).clamp(1, REPEATED.1) {
            pool::checkpoint()?;
            // Every point is drawn to where it is, too. Otherwise it and its only anchor could trade places.
            masses.iter_mut().zip(&targets.degrees).for_each(|(mass, degree)| *mass = degree / size as f64);
            sums.pull.padded_mut().fill(0.0);
            for _ in 0..anchors / Sums::ROWS {
                let chosen: [usize; Sums::ROWS] = std::array::from_fn(|_| random.usize(..size));
                let rows = chosen.map(|i| targets.row(i, 0));
                gather(points, chosen, &mut few);
                sums.add(&rows, &few, points);
                dispatch!(_ => for row in rows {
                    let weights = row.weights.unwrap_or(&ones);
                    for ((mass, target), &weight) in masses.iter_mut().zip(row.targets).zip(weights) {
                        *mass += if target.is_nan() { 0.0 } else { weight };
                    }
                });
            }
            dispatch!(_ => for axis in 0..axes {
                for ((x, pull), mass) in points.row_mut(axis).iter_mut().zip(sums.pull.row(axis)).zip(&masses) {
                    *x -= pull / mass;
                }
            });
        }
    }
    Ok(())
}
