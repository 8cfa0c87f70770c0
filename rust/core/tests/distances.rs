//! The kernels on pairs of points give the results of plain loops, for any numbers of points and coordinates.

mod common;

use common::{EDGES, assert_close, on_each_instruction_set, plain_product, random};
use karhunen_core::kernel::data::matrix::Matrix;
use karhunen_core::kernel::distance::inverse_power::InversePower;
use karhunen_core::kernel::distance::kernels::{Kernel, Points};
use karhunen_core::kernel::distance::nearest::Packed;
use karhunen_core::kernel::distance::stress::{Row, Sums};
use karhunen_core::kernel::distance::symm::{Block, Strips};
use karhunen_core::kernel::distance::tile::PointSet;
use karhunen_core::kernel::gemm::pack::Panel;

/// Two sets of points, with every edge as the size of either and as the number of coordinates.
fn sets() -> impl Iterator<Item = (Matrix, Matrix)> {
    let edge = |i: usize| EDGES[i % EDGES.len()];
    (0..EDGES.len()).map(move |i| (random(edge(i), edge(i + 9), 1), random(edge(i + 5), edge(i + 9), 2)))
}

fn sum_over(x: &[f64], y: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    x.iter().zip(y).map(|(&x, &y)| term(x, y)).sum()
}

fn square(x: &[f64], y: &[f64]) -> f64 {
    sum_over(x, y, |x, y| (x - y) * (x - y))
}

#[test]
fn a_block_of_a_kernel_matrix_has_the_entries_of_its_formula() {
    on_each_instruction_set(|_| {
        for (x, y) in sets() {
            let origin = vec![0.0; x.cols()];
            let [down, across] = [&x, &y].map(|rows| Points::new(rows.view(), &origin).unwrap());
            // The largest γ sums differences, where the others expand the squares.
            let gaussians = [0.001, 1.0, 1e4].map(|gamma| Kernel::Gaussian { gamma });
            let others = [Kernel::Laplacian { gamma: 0.5 }, Kernel::Polynomial { gamma: 0.5, base: 1.0, degree: 3 }];
            for kernel in gaussians.into_iter().chain(others) {
                let entry = |x: &[f64], y: &[f64]| match kernel {
                    Kernel::Gaussian { gamma } => (-gamma * square(x, y)).exp_m1(),
                    Kernel::Laplacian { gamma } => (-gamma * sum_over(x, y, |x, y| (x - y).abs())).exp_m1(),
                    _ => (0.5 * sum_over(x, y, |x, y| x * y) + 1.0).powi(3) - 1.0,
                };
                for first in [0, 8].into_iter().filter(|&first| first < x.rows().min(y.rows())) {
                    let (rows, cols) = (x.rows() - first, y.rows() - first);
                    let mut block = Matrix::zeros(rows, cols).unwrap();
                    kernel.fill(block.view_padded(), (&down, first..x.rows()), (&across, first..y.rows()));
                    let expected = Matrix::from_fn(rows, cols, |i, j| entry(x.row(first + i), y.row(first + j)));
                    assert_close(block.view(), expected.unwrap().view(), 1e-12);
                }
            }
        }
    });
}

#[test]
fn the_nearest_nodes_are_ranked_with_and_without_gaps() {
    on_each_instruction_set(|_| {
        for (gaps, (x, nodes)) in [false, true].into_iter().flat_map(|gaps| sets().map(move |pair| (gaps, pair))) {
            let (count, cols) = (x.rows(), x.cols());
            let is_seen = |i: usize, j: usize| !gaps || j == 0 || !(i + j).is_multiple_of(3);
            let mut cells = Packed::room(count, cols, gaps).unwrap();
            for (i, j) in (0..count).flat_map(|i| (0..cols).map(move |j| (i, j))).filter(|&(i, j)| is_seen(i, j)) {
                cells[(i, j)] = x[(i, j)];
                if gaps {
                    cells[(i, cols + j)] = 1.0;
                }
            }
            let rows = Packed::rows(&cells, count, cols).unwrap();
            let packed = Packed::nodes(&nodes, gaps).unwrap();
            let (found, ranked) = (packed.two_nearest(&rows), packed.ranked(&rows, nodes.rows()));
            assert_eq!(found.len(), count);
            for (i, found) in found.into_iter().enumerate() {
                let distance = |node: usize| -> f64 {
                    (0..cols).filter(|&j| is_seen(i, j)).map(|j| (x[(i, j)] - nodes[(node, j)]).powi(2)).sum()
                };
                let mut order = Vec::from_iter(0..nodes.rows());
                order.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
                assert_eq!(found, [order[0], order[1.min(order.len() - 1)]]);
                assert_eq!(ranked[i * order.len()..][..order.len()], order);
            }
        }
    });
}

#[test]
fn the_stress_and_its_gradient_count_only_the_known_pairs() {
    const FEW: usize = Sums::ROWS;
    on_each_instruction_set(|_| {
        for (count, axes) in EDGES.into_iter().zip((1..=3).cycle()) {
            let (few, many, weights) = (random(FEW, axes, 1), random(count, axes, 2), random(FEW, count, 3));
            let mut targets = Matrix::zeros(FEW, count).unwrap();
            targets.padded_mut().fill(f64::NAN);
            (0..FEW * count).filter(|at| at % 5 != 4).for_each(|at| targets[(at / count, at % count)] = 0.5);
            for is_weighted in [false, true] {
                let rows: [Row; FEW] = std::array::from_fn(|i| Row {
                    targets: &targets.padded()[i * targets.stride()..],
                    weights: is_weighted.then(|| &weights.padded()[i * weights.stride()..]),
                    from: i * count / FEW,
                });
                let coordinates = Vec::from_iter((0..axes).map(|axis| std::array::from_fn(|i| few[(i, axis)])));
                let mut sums = Sums::new(axes, count).unwrap();
                sums.add(&rows, &coordinates, &Matrix::of(many.view().t()).unwrap());

                let (mut stress, mut pull, mut own) = (0.0, Matrix::zeros(axes, count).unwrap(), [[0.0; FEW]; 3]);
                let pairs = (0..FEW).flat_map(|i| (rows[i].from..count).map(move |j| (i, j)));
                for (i, j) in pairs.filter(|&pair| !targets[pair].is_nan()) {
                    let (distance, weight) =
                        (square(few.row(i), many.row(j)).sqrt(), if is_weighted { weights[(i, j)] } else { 1.0 });
                    stress += weight * (distance - 0.5).powi(2);
                    for axis in 0..axes {
                        let force = weight * (1.0 - 0.5 / distance) * (many[(j, axis)] - few[(i, axis)]);
                        pull[(axis, j)] += force;
                        own[axis][i] -= force;
                    }
                }
                assert!((sums.stress - stress).abs() < 1e-12);
                assert_close(sums.pull.view(), pull.view(), 1e-12);
                assert!((0..axes).all(|axis| (0..FEW).all(|i| (sums.own_pull(axis, i) - own[axis][i]).abs() < 1e-12)));
            }
        }
    });
}

#[test]
fn blocks_of_a_triangle_multiply_vectors_as_the_whole_matrix_does() {
    on_each_instruction_set(|_| {
        for (size, count) in EDGES.into_iter().zip([1, 3, 8, 9, 17].into_iter().cycle()) {
            let (stored, vectors) = (random(size, size, 1), random(count, size, 2));
            for (squared, split) in [(None, 0), (None, size / 2), (Some(3.0), size / 3)] {
                let (x, mut y) = (Strips::of(vectors.view()).unwrap(), Strips::zeros(count, size).unwrap());
                // A corner, the rectangle beside it, and the rest of the triangle.
                for (rows, cols) in [(0..split, 0..split), (0..split, split..size), (split..size, split..size)] {
                    // Each row has a buffer of its own, so that a memory checker sees any read past it.
                    let cells = |i: usize| Box::<[f64]>::from(&stored.row(i)[cols.start.max(i + 1)..cols.end]);
                    let cells = Vec::from_iter(rows.clone().map(cells));
                    let (first_row, rows) = (rows.start, cells.iter().map(|row| &row[..]).collect());
                    let mut part = Strips::partial(count, first_row..first_row + cells.len(), cols.clone()).unwrap();
                    Block { rows, first_row, end: cols.end, squared }.multiply(&x, &mut part);
                    y.merge(part).unwrap();
                }
                let entry = |x: f64| squared.map_or(x, |unit| (unit * x).powi(2));
                let whole = |i: usize, j: usize| if i == j { 0.0 } else { entry(stored[(i.min(j), i.max(j))]) };
                let expected = plain_product(vectors.view(), Matrix::from_fn(size, size, whole).unwrap().view());
                assert_close(y.to_rows().unwrap().view(), expected.view(), 1e-12);
            }
        }
    });
}

#[test]
fn inverse_powers_of_distances_are_zero_for_near_pairs() {
    on_each_instruction_set(|_| {
        for ((rows, cols, depth), power) in [(16, 16, 1), (32, 48, 5), (48, 16, 19)].into_iter().zip([1.0, 2.0, 2.5]) {
            let (x, mut y) = (random(rows, depth, 1), random(cols, depth, 2));
            y.row_mut(cols - 1).copy_from_slice(x.row(rows - 1));
            let [own, others] = [&x, &y].map(|points| plain_product(points.view(), points.view().t()).diagonal());
            let doubled = Matrix::from_fn(depth, rows, |k, i| -2.0 * x[(i, k)]).unwrap();
            let (left, right) = (Panel::of(doubled.view()).unwrap(), Panel::of(y.view().t()).unwrap());
            let down = PointSet { points: left.operand(), norms: &own };
            let across = PointSet { points: right.operand(), norms: &others };
            let mut weights = Matrix::zeros(rows, cols).unwrap();
            assert!(InversePower { power, share: 0.0, floor: 0.01 }.weigh(weights.view_mut(), down, across));
            let weight = |square: f64| if square > 0.01 { square.powf(-power / 2.0) } else { 0.0 };
            let expected = Matrix::from_fn(rows, cols, |i, j| weight(square(x.row(i), y.row(j)))).unwrap();
            assert_close(weights.view(), expected.view(), 1e-11);
        }
    });
}
