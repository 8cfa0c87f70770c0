//! Codes that unroll a folded curve or surface, by Isomap (Tenenbaum, de Silva and Langford, 2000) on some landmarks.
//!
//! The principal scores of a spiral or a rolled sheet lay distant parts on each other, and descent from there tears the
//! sheet instead of unrolling it. These codes are a second start.

use crate::Result;
use crate::kernel::blas::level1::{self, squared_distance};
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::simd::dispatch;
use crate::linalg::eigen::{descending, direct};
use crate::runtime::pool;

/// The most landmarks. The work on them grows as the cube.
const LANDMARKS: usize = 192;
/// So few landmarks cannot cover a surface of more dimensions.
pub const MOST_CODES: usize = 3;
/// Each landmark is joined to this many of the nearest, and two more for each dimension.
const NEIGHBORS: usize = 3;

/// For each of the `rows`, the `count` coordinates of its nearest landmark, scaled to the mean 0 and unit variance.
pub fn unroll(rows: View, count: usize) -> Result<Option<Matrix>> {
    let (landmarks, nearest) = cover(rows)?;
    let size = landmarks.len();
    if size <= NEIGHBORS + 2 * count {
        return Ok(None);
    }
    let straight =
        Matrix::from_fn(size, size, |i, j| squared_distance(rows.row(landmarks[i]), rows.row(landmarks[j])).sqrt())?;
    let paths = shortest_paths(graph(&straight, NEIGHBORS + 2 * count)?);
    // Classical scaling: the leading eigenvectors of the doubly centred squares, negated.
    let means = Vec::from_iter((0..size).map(|i| level1::squared_norm(paths.row(i)) / size as f64));
    let mean = level1::sum(&means) / size as f64;
    let axes =
        direct::solve(&Matrix::from_fn(size, size, |i, j| (means[i] + means[j]) - mean - paths[(i, j)].powi(2))?)?
            .vectors;
    let mut codes = Matrix::from_fn(count, nearest.len(), |code, i| axes[(code, nearest[i])])?;
    for code in 0..count {
        let (values, share) = (codes.row_mut(code), 1.0 / nearest.len() as f64);
        let mean = level1::sum(values) * share;
        values.iter_mut().for_each(|x| *x -= mean);
        level1::scale(values, 1.0 / (level1::squared_norm(values) * share).sqrt().max(f64::EPSILON));
    }
    Matrix::of(codes.view().t()).map(Some)
}

/// Landmarks, each the row that is farthest from those before it, and the number of each row's nearest.
fn cover(rows: View) -> Result<(Vec<usize>, Vec<usize>)> {
    let (count, cols) = rows.shape();
    let (columns, mut landmarks, mut next) = (Matrix::of(rows.t())?, Vec::new(), 0);
    let (mut least, mut nearest, mut squares) = (vec![f64::INFINITY; count], vec![0; count], vec![0.0; count]);
    while landmarks.len() < LANDMARKS && least[next] > 0.0 {
        pool::checkpoint()?;
        squares.fill(0.0);
        dispatch!(_ => for j in 0..cols {
            let centre = rows.at(next, j);
            squares.iter_mut().zip(columns.row(j)).for_each(|(sum, x)| *sum += (x - centre) * (x - centre));
        });
        for i in 0..count {
            (least[i], nearest[i]) =
                if squares[i] < least[i] { (squares[i], landmarks.len()) } else { (least[i], nearest[i]) };
        }
        landmarks.push(next);
        let farthest = level1::largest(&least);
        next = least.iter().position(|&x| x == farthest).unwrap_or(next);
    }
    Ok((landmarks, nearest))
}

/// The `distances` of each point to its nearest `neighbors`, and those of a minimum spanning tree, which connects the
/// graph. All others are infinite.
fn graph(distances: &Matrix, neighbors: usize) -> Result<Matrix> {
    let size = distances.rows();
    let mut edges = Matrix::from_rows(size, size, |_, row| row.fill(f64::INFINITY))?;
    let mut join = |i: usize, j: usize| (edges[(i, j)], edges[(j, i)]) = (distances[(i, j)], distances[(i, j)]);
    for i in 0..size {
        descending(distances.row(i)).iter().rev().take(neighbors + 1).for_each(|&j| join(i, j));
    }
    // Prim's algorithm: each point outside the tree is paired with the nearest inside it.
    let mut outside = Vec::from_iter((1..size).map(|i| (i, 0)));
    while let Some(at) = (0..outside.len()).min_by(|&a, &b| distances[outside[a]].total_cmp(&distances[outside[b]])) {
        let (new, old) = outside.swap_remove(at);
        join(new, old);
        outside.iter_mut().filter(|pair| distances[(pair.0, new)] < distances[**pair]).for_each(|pair| pair.1 = new);
    }
    Ok(edges)
}

/// Floyd and Warshall's algorithm.
fn shortest_paths(mut lengths: Matrix) -> Matrix {
    for via in 0..lengths.rows() {
        let onward = lengths.row(via).to_vec();
        dispatch!(_ => for (i, first) in onward.iter().enumerate() {
            lengths.row_mut(i).iter_mut().zip(&onward).for_each(|(length, second)| *length = length.min(first + second));
        });
    }
    lengths
}
