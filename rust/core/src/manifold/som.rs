//! Batch self-organising maps (Kohonen, 2013): y_k = Σⱼ h_kj Sⱼ / Σⱼ h_kj nⱼ, for a Gaussian h of the distance on the grid.

use fastrand::Rng;

use super::Graph;
use super::grid::Grid;
use super::mesh::Mesh;
use super::rows::Source;
use super::sums::Sums;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::dispatch;
use crate::runtime::pool;
use crate::{Progress, Result};

/// The rounds in which the width of h falls, and those that follow at its last width. One on all rows ends the fit.
const FALLING_ROUNDS: usize = 30;
const LAST_ROUNDS: usize = 10;
/// The last rounds draw this many rows, or the second number for each node if that is more. A wide h averages over
/// many nodes, so the falling rounds draw half as many.
const SAMPLE: [usize; 2] = [5000, 6];
/// A narrower h reaches no neighbour, so the fall ends here at the latest.
const LEAST_WIDTH: f64 = 0.25;

/// Fits a map whose h ends with the standard deviation `radius`.
pub fn fit(source: &Source, axes: &Matrix, grid: &Grid, radius: f64, seed: u64, progress: Progress) -> Result<Graph> {
    let (mut random, size) = (Rng::with_seed(seed), SAMPLE[0].max(SAMPLE[1] * grid.count()));
    source.require_memory(grid.count(), 0, size)?;
    let mut sample = source.sample(size, &mut random)?;
    let mut nodes = grid.starts(&sample.orient(axes)?)?.swap_remove(0);
    let last = radius.max(LEAST_WIDTH);
    let first = last.max(grid.shape[0].max(grid.shape[1]) as f64 / 4.0);
    for round in 0..FALLING_ROUNDS + LAST_ROUNDS {
        let falls = round < FALLING_ROUNDS;
        if !sample.is_whole {
            sample = source.sample(if falls { size / 2 } else { size }, &mut random)?;
        }
        let width = if falls { first * (last / first).powf(round as f64 / FALLING_ROUNDS as f64) } else { radius };
        smooth(grid, width, Sums::collect(sample.rows(), &nodes)?)?.move_to_means(&mut nodes);
        progress(1)?;
    }
    smooth(grid, radius, Sums::collect(sample.or_all(source), &nodes)?)?.move_to_means(&mut nodes);
    progress(1)?;
    Graph::measure(source, Mesh::of_nodes(nodes, source.gaps)?, grid.edges())
}

/// Replaces each node's sums by Σⱼ h_kj times those of node j.
///
/// A Gaussian is a product of one along the rows and one down the columns, so no m-by-m matrix is needed. On a
/// hexagonal grid the first is taken twice, for the even and for the odd rows that will use it.
fn smooth(grid: &Grid, width: f64, mut sums: Sums) -> Result<Sums> {
    /// A smaller h is left out. Its products could be subnormal, and slow.
    const FAINT: f64 = 1e-100;
    let ([rows, cols], kinds) = (grid.shape, 1 + usize::from(grid.hexagonal));
    // h for each number of half steps along an axis.
    let [down, along] = [0, 1].map(|axis| {
        let (len, half_step) = (2 * grid.shape[axis], grid.position([2, 2])[axis] / 4.0);
        let steps = (0..len).map(|k| if grid.closed[axis] { k.min(len - k) } else { k });
        Vec::from_iter(steps.map(|k| if k == 0 { 1.0 } else { (-0.5 * (k as f64 * half_step / width).powi(2)).exp() }))
    });
    let mut partial = Matrix::zeros(kinds * rows * cols, sums.table.cols())?;
    for line in 0..kinds * rows {
        pool::checkpoint()?;
        let (kind, row) = (line / rows, line % rows);
        dispatch!(simd => for to in 0..cols {
            for from in 0..cols {
                let h = along[(2 * to + kind).abs_diff(2 * from + row % kinds)];
                if h > FAINT {
                    level1::add_multiple_with(simd, partial.row_mut(line * cols + to), h, sums.table.row(row * cols + from));
                }
            }
        });
    }
    let len = cols * partial.stride();
    for (to, out) in sums.table.padded_mut().chunks_mut(len).enumerate() {
        pool::checkpoint()?;
        out.fill(0.0);
        for from in (0..rows).filter(|from| down[2 * to.abs_diff(*from)] > FAINT) {
            level1::add_multiple(
                out,
                down[2 * to.abs_diff(from)],
                &partial.padded()[(to % kinds * rows + from) * len..][..len],
            );
        }
    }
    Ok(sums)
}
