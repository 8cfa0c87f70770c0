//! A start for a curve that winds: a short path through the centres of k-means.
//!
//! A chain that softens from a straight line cuts across the turns of a spiral, and no descent undoes that.

use crate::Result;
use crate::kernel::blas::level1::squared_distance;
use crate::kernel::data::matrix::Matrix;
use crate::runtime::pool;

/// A change must shorten the path by this much, so that rounding cannot undo it.
const SHORTER: f64 = 1e-9;

/// `count` nodes at even steps along a short path through the `centres`, which comes back if it is `closed`.
///
/// The path runs the way of `axis`.
pub fn through(centres: &Matrix, closed: bool, count: usize, axis: &[f64]) -> Result<Matrix> {
    let size = centres.rows();
    // An open path is a tour through one more point, which is at no distance from any other.
    let points = size + usize::from(!closed);
    let length = |a: usize, b: usize| {
        if a.max(b) < size { squared_distance(centres.row(a), centres.row(b)).sqrt() } else { 0.0 }
    };
    let lengths = Matrix::from_fn(points, points, length)?;
    let total = |tour: &[usize]| (0..points).map(|i| lengths[(tour[i], tour[(i + 1) % points])]).sum::<f64>();
    let mut best = (f64::INFINITY, Vec::new());
    for first in 0..size {
        pool::checkpoint()?;
        let tour = tour_from(first, size, &lengths);
        if total(&tour) < best.0 - SHORTER {
            best = (total(&tour), tour);
        }
    }
    let mut path = best.1;
    let last = path.iter().position(|&point| point == points - 1).unwrap_or(0);
    path.rotate_left(last);
    if closed {
        path.push(path[0]);
    } else {
        path.remove(0);
    }
    let score = |point: usize| super::sum_of(axis.len(), |c| centres[(point, c)] * axis[c]);
    if score(path[usize::from(closed)]) > score(path[path.len() - 1 - usize::from(closed)]) {
        path.reverse();
    }
    let (mut nodes, step) = (Matrix::zeros(count, centres.cols())?, best.0 / (count - usize::from(!closed)) as f64);
    let (mut leg, mut passed) = (0, 0.0);
    for node in 0..count {
        while leg + 2 < path.len() && passed + length(path[leg], path[leg + 1]) < node as f64 * step {
            (passed, leg) = (passed + length(path[leg], path[leg + 1]), leg + 1);
        }
        let (from, to) = (path[leg], path[leg + 1]);
        let share = ((node as f64 * step - passed) / length(from, to).max(f64::MIN_POSITIVE)).min(1.0);
        for (c, y) in nodes.row_mut(node).iter_mut().enumerate() {
            *y = centres[(from, c)] + share * (centres[(to, c)] - centres[(from, c)]);
        }
    }
    Ok(nodes)
}

/// A tour that goes from `first` to the nearest new one of `size` points each time, and is then uncrossed (2-opt).
fn tour_from(first: usize, size: usize, lengths: &Matrix) -> Vec<usize> {
    let (points, mut tour) = (lengths.rows(), Vec::from_iter(0..lengths.rows()));
    tour.swap(0, first);
    for i in 1..size {
        let from = lengths.row(tour[i - 1]);
        let next = (i..size).fold(i, |best, j| if from[tour[j]] < from[tour[best]] { j } else { best });
        tour.swap(i, next);
    }
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for i in 1..points {
            for j in i + 1..points {
                let [a, b, c, d] = [i - 1, i, j, (j + 1) % points].map(|place| tour[place]);
                if lengths[(a, c)] + lengths[(b, d)] < lengths[(a, b)] + lengths[(c, d)] - SHORTER {
                    tour[i..=j].reverse();
                    changed = true;
                }
            }
        }
    }
    tour
}
