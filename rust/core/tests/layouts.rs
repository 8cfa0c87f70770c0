//! Every kernel that reads a table in place finds the right cells, in every layout and with every instruction set.
//!
//! Each buffer ends where its table does, so that a memory checker sees any read past it.
#![allow(unsafe_code)]

mod common;

use std::ops::Range;

use common::{EDGES, assert_close, on_each_instruction_set, plain_product, random};
use karhunen_core::kernel::data::matrix::{Matrix, View};
use karhunen_core::kernel::data::standardized::{Affine, ColumnMap, Standardized};
use karhunen_core::kernel::data::table::{Chunk, Column, Kind, Table};
use karhunen_core::kernel::distance::pairs::{BlockReader, row_and_column_sums};
use karhunen_core::kernel::gemm::block_sizes::MAX_VECTORS;
use karhunen_core::kernel::gemm::macrokernel::{Target, Update};
use karhunen_core::kernel::gemm::pack::Panel;
use karhunen_core::kernel::passes::byte_syrk::{self, Bytes};
use karhunen_core::kernel::passes::{combine, normal_operator, squares};
use karhunen_core::kernel::skinny::fused::FusedProduct;
use karhunen_core::kernel::skinny::lines::Lines;
use karhunen_core::kernel::skinny::operator::Operator;
use karhunen_core::kernel::skinny::{axpy, dot};
use karhunen_core::model::{Keep, Options};
use karhunen_core::moments::Weighting;
use karhunen_core::pca::batch::sources::{self, Masses, Rows};
use karhunen_core::pca::batch::{self, Field, Fits, Sizes};
use karhunen_core::pca::dense::fit;

/// The bytes of `count` whole numbers below 100.
fn random_cells(kind: Kind, count: usize, seed: usize) -> Box<[u8]> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let bytes = |value: u8| match kind {
        Kind::F16 => half::f16::from(value).to_ne_bytes().to_vec(),
        Kind::BF16 => half::bf16::from(value).to_ne_bytes().to_vec(),
        Kind::F32 => f32::from(value).to_ne_bytes().to_vec(),
        Kind::F64 => f64::from(value).to_ne_bytes().to_vec(),
        _ => u64::from(value).to_le_bytes()[..kind.size()].to_vec(),
    };
    (0..count).map(|_| random.u8(..100)).flat_map(bytes).collect()
}

/// Visits a table of this shape in every layout: dense, reversed, spaced, broadcast, overlapping, and in pieces.
fn for_each_layout(kind: Kind, (rows, cols): (usize, usize), mut visit: impl FnMut(Table)) {
    let (n, p, size) = (rows as isize, cols as isize, kind.size() as isize);
    let picks = Vec::from_iter((0..rows).map(|i| (rows - 1 + 7 * i * i) % rows));
    let mut visit = |table: Table| [table, table.pick(&picks)].into_iter().for_each(&mut visit);
    let apart = [(p, 1), (1, n), (-p, 1), (p, -1), (1, -n), (p + 1, 1), (2 * p, 2), (2, 2 * n)];
    for (down, across) in apart.into_iter().chain([(0, 1), (1, 0), (1, 1), (1, -1)]) {
        let reaches = [(n - 1) * down, (p - 1) * across];
        let cells = random_cells(kind, 1 + reaches[0].unsigned_abs() + reaches[1].unsigned_abs(), 0);
        let start = cells.as_ptr().wrapping_offset(-size * (reaches[0].min(0) + reaches[1].min(0)));
        // SAFETY: the buffer spans from the lowest cell to the highest.
        visit(unsafe { Table::strided(Column { start, step: down * size, kind }, across * size, rows, cols) });
    }
    let pieces = [0..rows, 0..rows / 2, rows / 2..rows];
    let buffers =
        pieces.clone().map(|rows| Vec::from_iter((0..cols).map(|j| random_cells(kind, rows.len(), rows.start + j))));
    let column = |cells: &[u8]| Column { start: cells.as_ptr(), step: size, kind };
    let chunk = |(rows, buffers): (_, &Vec<Box<[u8]>>)| Chunk {
        rows,
        columns: buffers.iter().map(|cells| column(cells)).collect(),
    };
    let chunks = Vec::from_iter(pieces.into_iter().zip(&buffers).map(chunk));
    // SAFETY: each column has a buffer of as many cells as its piece has rows.
    unsafe { [Table::of_columns(&chunks[0].columns, rows), Table::of_chunks(&chunks[1..])] }
        .into_iter()
        .for_each(visit);
}

/// The cells, read one at a time.
fn copy(table: Table) -> Matrix {
    let mut copy = Matrix::zeros(table.shape().0, table.shape().1).unwrap();
    table.for_each(|i, j, value, _| copy[(i, j)] = value);
    copy
}

/// Every edge as the rows and as the columns, and lines that are converted in several stages.
fn shapes() -> impl Iterator<Item = (usize, usize)> {
    EDGES.into_iter().zip(EDGES.into_iter().cycle().skip(5)).chain([(1, 1), (8, 8), (16, 16), (65, 3), (2, 129)])
}

#[test]
fn a_panel_holds_the_cells_of_any_type() {
    use Kind::{BF16, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    on_each_instruction_set(|_| {
        for (shape, integer) in shapes().zip([I8, I16, I32, I64, U8, U16, U32, U64].into_iter().cycle()) {
            for kind in [F16, BF16, F32, F64, integer] {
                for_each_layout(kind, shape, |table| {
                    let (cells, source) = (copy(table), Standardized::<f64>::plain(table));
                    for (source, expected) in [(source, cells.view()), (source.t(), cells.view().t())] {
                        let (rows, cols) = source.shape();
                        let mut panel = Panel::rows(rows, cols).unwrap();
                        panel.pack(&source, 0..rows, 0..cols, None).unwrap();
                        assert_close(panel.view(), expected, 0.0);
                    }
                    let mut singles = Panel::<f32>::rows(shape.0, shape.1).unwrap();
                    singles.pack(&Standardized::plain(table), 0..shape.0, 0..shape.1, None).unwrap();
                    assert_close(copy(Table::of(singles.view())).view(), cells.view(), 0.0);
                });
            }
        }
    });
}

#[test]
fn the_squares_of_each_column_are_summed() {
    on_each_instruction_set(|_| {
        for (shape, kind) in shapes().chain([(300, 9)]).zip([Kind::F64, Kind::F32, Kind::I16].into_iter().cycle()) {
            for_each_layout(kind, shape, |table| {
                let (cells, found) = (copy(table), squares::scatter(&Standardized::plain(table), 0..shape.0).unwrap());
                assert_eq!(found.products.row(0), plain_product(cells.view().t(), cells.view()).diagonal());
                let sum = |j: usize| (0..shape.0).map(|i| cells[(i, j)]).sum::<f64>();
                assert_eq!(found.columns, Vec::from_iter((0..shape.1).map(sum)));
            });
        }
    });
}

#[test]
fn products_of_bytes_are_exact() {
    let shapes = [(1, 1), (3, 47), (65, 16), (130, 49), (2050, 5), (7, 192)];
    on_each_instruction_set(|_| {
        for (shape, kind) in shapes.into_iter().zip([Kind::U8, Kind::I8, Kind::Bool].into_iter().cycle()) {
            for_each_layout(kind, shape, |table| {
                let cells = copy(table);
                for (transposed, cells) in [(false, cells.view()), (true, cells.view().t())] {
                    let bytes = Bytes::new(table, transposed).filter(|bytes| bytes.shape().1 < 200);
                    let Some(bytes) = bytes.filter(|_| byte_syrk::is_available()) else { continue };
                    let (sums, expected) = (byte_syrk::scatter(bytes).unwrap(), plain_product(cells.t(), cells));
                    for i in 0..expected.rows() {
                        assert_eq!(Vec::from_iter(sums.products(i)), expected.row(i)[..=i]);
                        assert_eq!(sums.columns[i], (0..cells.shape().0).map(|k| cells.at(k, i)).sum::<f64>());
                    }
                }
            });
        }
    });
}

#[test]
fn long_runs_of_the_extreme_bytes_do_not_overflow() {
    const SHAPE: (usize, usize) = (70_000, 2);
    on_each_instruction_set(|_| {
        for (kind, byte, cell) in
            [(Kind::U8, 255u8, 255.0), (Kind::U8, 0, 0.0), (Kind::I8, 128, -128.0), (Kind::I8, 127, 127.0)]
        {
            let cells = vec![byte; SHAPE.0 * SHAPE.1];
            // SAFETY: the buffer holds the rows one after the other.
            let table = unsafe { Table::strided(Column { start: cells.as_ptr(), step: 2, kind }, 1, SHAPE.0, SHAPE.1) };
            if let Some(bytes) = Bytes::new(table, false).filter(|_| byte_syrk::is_available()) {
                let sums = byte_syrk::scatter(bytes).unwrap();
                assert_eq!(Vec::from_iter(sums.products(1)), [SHAPE.0 as f64 * cell * cell; 2]);
                assert_eq!(sums.columns, [SHAPE.0 as f64 * cell; 2]);
            }
        }
    });
}

#[test]
fn long_integers_keep_their_last_digits_when_they_are_centred() {
    const BASE: i64 = 1 << 60;
    on_each_instruction_set(|_| {
        for (rows, cols) in shapes() {
            // The long integers start in the middle, so that some squares have none.
            let small = |at: usize| (at * 37 % 101) as i64;
            let base = |j: usize| if j < cols / 2 { 0 } else { BASE };
            let map = |j| ColumnMap { reference: base(j) as f64, remainder: 0.0, factor: 1.0, inverse_scale: 1.0 };
            let affine = Affine::new(cols, map).unwrap();
            for (down, across) in [(cols, 1), (1, rows)] {
                let cells: Box<[i64]> = (0..rows * cols).map(|at| base(at / across % cols) + small(at)).collect();
                let column = Column { start: cells.as_ptr().cast(), step: 8 * down as isize, kind: Kind::I64 };
                // SAFETY: the buffer holds the rows, or the columns, one after the other.
                let table = unsafe { Table::strided(column, 8 * across as isize, rows, cols) };
                let mut panel = Panel::<f64>::rows(rows, cols).unwrap();
                let source = Standardized { affine: Some(&affine), ..Standardized::plain(table) };
                panel.pack(&source, 0..rows, 0..cols, None).unwrap();
                let expected = Matrix::from_fn(rows, cols, |i, j| small(i * down + j * across) as f64).unwrap();
                assert_close(panel.view(), expected.view(), 0.0);
            }
        }
    });
}

#[test]
fn any_byte_but_zero_is_a_true_cell() {
    on_each_instruction_set(|_| {
        for shape in shapes() {
            let mut bytes = Vec::new();
            for_each_layout(Kind::U8, shape, |table| bytes.push(copy(table)));
            let mut bytes = bytes.into_iter();
            for_each_layout(Kind::Bool, shape, |table| {
                let (bytes, mut panel) = (bytes.next().unwrap(), Panel::<f64>::rows(shape.0, shape.1).unwrap());
                let truths = Matrix::from_fn(shape.0, shape.1, |i, j| f64::from(bytes[(i, j)] != 0.0)).unwrap();
                panel.pack(&Standardized::plain(table), 0..shape.0, 0..shape.1, None).unwrap();
                assert_close(panel.view(), truths.view(), 0.0);
                assert_close(copy(table).view(), truths.view(), 0.0);
            });
        }
    });
}

#[test]
fn a_few_sums_of_rows_or_of_columns_take_the_cells_of_any_type() {
    on_each_instruction_set(|_| {
        for (shape, count) in shapes().zip((1..=MAX_VECTORS).cycle()) {
            for kind in [Kind::F32, Kind::F64, Kind::I16] {
                for_each_layout(kind, shape, |table| {
                    let map =
                        |j: usize| ColumnMap { reference: j as f64, remainder: 0.5, factor: 1.0, inverse_scale: 2.0 };
                    let (cells, affine) = (copy(table), Affine::new(shape.1, map).unwrap());
                    let z = Matrix::from_fn(shape.0, shape.1, |i, j| 2.0 * (cells[(i, j)] - j as f64 - 0.5)).unwrap();
                    let source = Standardized { affine: Some(&affine), ..Standardized::plain(table) };
                    for (source, z) in [(source, z.view()), (source.t(), z.view().t())] {
                        let (rows, cols) = z.shape();
                        let (weights, mut fused) = (random(rows, count, 1), FusedProduct::new(count, cols).unwrap());
                        let (packed, mut kept) = (Panel::of(weights.view()).unwrap(), Panel::rows(cols, rows).unwrap());
                        fused.update(Update::Set, packed.operand(), &source, (0..rows, 0..cols), Some(&mut kept));
                        assert_close(fused.sums(), plain_product(weights.view().t(), z).view(), 1e-10);
                        assert_close(kept.view(), z.t(), 0.0);
                    }
                });
            }
        }
    });
}

#[test]
fn gapless_lines_are_multiplied_where_they_lie() {
    on_each_instruction_set(|_| {
        let (shapes, mut found) = ([(1, 16), (17, 18), (24, 31), (25, 32), (49, 41), (2, 531)], 0);
        for (count, shape) in (1..=MAX_VECTORS).zip(shapes.into_iter().cycle()) {
            let shifts = Vec::from_iter((0..shape.1).map(|j| -0.5 - j as f64 % 50.0));
            for (kind, shifted) in [(Kind::F32, true), (Kind::F64, true), (Kind::F64, false), (Kind::I16, true)] {
                for_each_layout(kind, shape, |table| {
                    let Some(lines) = Lines::new(table, shifted.then_some(&shifts)) else { return };
                    let (cells, (rows, len)) = (copy(table), lines.shape());
                    let z = Matrix::from_fn(shape.0, shape.1, |i, j| cells[(i, j)] + f64::from(shifted) * shifts[j]);
                    let z = z.unwrap();
                    let z = if lines.are_rows() { z.view() } else { z.view().t() };
                    let (mut out, mut sums) = (random(count, len, 2), Matrix::zeros(rows, count).unwrap());
                    dot::for_each(lines, out.view(), false, |i, c, sum| sums[(i, c)] += sum);
                    assert_close(sums.view(), plain_product(z, out.view().t()).view(), 1e-10);
                    let squares: f64 = plain_product(z, z.t()).diagonal().iter().sum();
                    assert!((lines.sum_of_squares() - squares).abs() < 1e-12 * squares);
                    if axpy::suits(count, len) {
                        let weights = random(count, rows, 1);
                        for update in [Update::Set, Update::Add, Update::Subtract] {
                            axpy::update(&mut Target::of(out.view_mut()), update, weights.view(), lines);
                        }
                        assert_close(out.view(), plain_product(weights.view(), z).view(), 1e-10);
                        found += 1;
                    }
                });
            }
        }
        assert!(found > 100);
    });
}

#[test]
fn long_lines_are_mapped_and_weighed_around_their_products() {
    on_each_instruction_set(|_| {
        for ((rows, cols), count) in [((3, 193), 1), ((195, 4), 5), ((27, 201), 12)] {
            // A factor other than 1 leaves the work to the tiles.
            for (least, factor) in [(0.5, 1.0), (0.0, 1.0), (0.5, 0.25)] {
                let map = |j: usize| ColumnMap {
                    reference: 45.0,
                    remainder: 4.0,
                    factor,
                    inverse_scale: (j % 3) as f64 / 32.0,
                };
                let sqrt_weights = Vec::from_iter((0..rows).map(|i| least + (i % 2) as f64));
                let affine = Affine::new(cols, map).unwrap();
                for_each_layout(if count == 5 { Kind::F32 } else { Kind::F64 }, (rows, cols), |table| {
                    let cells = copy(table);
                    let cell =
                        |i: usize, j: usize| sqrt_weights[i] * (cells[(i, j)] - 49.0) * factor * map(j).inverse_scale;
                    let z = Matrix::from_fn(rows, cols, cell).unwrap();
                    let source = Standardized {
                        table,
                        affine: Some(&affine),
                        sqrt_weights: Some(&sqrt_weights),
                        transposed: false,
                    };
                    for (source, z) in [(source, z.view()), (source.t(), z.view().t())] {
                        let vectors = random(count, z.shape().1, 3);
                        let expected = plain_product(plain_product(vectors.view(), z.t()).view(), z);
                        assert_close(
                            normal_operator::apply(&source, vectors.view()).unwrap().view(),
                            expected.view(),
                            1e-10,
                        );
                    }
                    let weights = random(count, rows, 4);
                    let band = |band: Range<usize>| Affine::of(band.map(map));
                    let combined = combine::rows(weights.view(), source, band).unwrap();
                    assert_close(combined.view(), plain_product(weights.view(), z.view()).view(), 1e-10);
                });
            }
        }
    });
}

#[test]
fn a_short_wide_table_gives_an_eigenpair_of_its_cells() {
    on_each_instruction_set(|_| {
        for shape in [(3, 32), (7, 45), (50, 64), (53, 75)] {
            for_each_layout(Kind::F64, shape, |table| {
                let options = Options { keep: Keep::Count(1), center: false, ..Options::default() };
                let model = fit(&table, Weighting::default(), &options).unwrap();
                let (cells, vector) = (copy(table), model.components.view());
                let image = plain_product(plain_product(vector, cells.view().t()).view(), cells.view());
                let scale = (shape.0 - 1) as f64 * model.eigenvalues[0];
                assert_close(Matrix::from_fn(1, shape.1, |_, j| image[(0, j)] / scale).unwrap().view(), vector, 1e-12);
            });
        }
    });
}

#[test]
fn a_batch_in_lanes_finds_the_moments_of_single_fits() {
    const COUNT: usize = 17;
    let options = Options { keep: Keep::Count(1), ..Options::default() };
    on_each_instruction_set(|_| {
        for (rows, cols) in [(3, 1), (4, 2), (7, 3), (8, 4), (9, 5), (17, 7), (16, 8), (33, 9), (65, 17)] {
            for kind in [Kind::F32, Kind::F64, Kind::I16] {
                for_each_layout(kind, (rows + COUNT - 1, cols), |table| {
                    let windows = Vec::from_iter((0..COUNT).map(|i| table.rows(i..i + rows)));
                    let sizes = Sizes::Equal { count: COUNT, rows };
                    let problems = sources::Source { rows: Rows::List(&windows), sizes, masses: Masses::Equal };
                    let (mut leading, mut variances) = (vec![0.0; COUNT], vec![0.0; COUNT * cols]);
                    let fits = Fits::new(COUNT, 1).with(Field::Spectrum, &mut leading);
                    let failure = batch::fit(&problems, &options, false, fits.with(Field::Variances, &mut variances));
                    assert!(failure.unwrap().is_none());
                    for i in [0, 7, 8, COUNT - 1] {
                        let alone = fit(&Table::of(copy(windows[i]).view()), Weighting::default(), &options).unwrap();
                        assert!((leading[i] - alone.eigenvalues[0]).abs() < 1e-9);
                        assert!(variances[i * cols..].iter().zip(&alone.variances).all(|(x, y)| (x - y).abs() < 1e-9));
                    }
                });
            }
        }
    });
}

#[test]
fn weights_of_pairs_are_tallied_along_both_axes() {
    on_each_instruction_set(|_| {
        for shape in shapes() {
            for_each_layout(Kind::F64, shape, |table| {
                let (blocks, cells) = (BlockReader::new(table), copy(table));
                let cells = if blocks.source.transposed { cells.view().t() } else { cells.view() };
                let (rows, cols) = cells.shape();
                let (mut panel, left, right) =
                    (Panel::rows(rows, cols).unwrap(), random(1, rows, 1), random(1, cols, 2));
                let (mut across, mut down) = (vec![0.0; rows], vec![0.0; cols]);
                let block = blocks.read(0..rows, 0..cols, &mut panel).unwrap();
                row_and_column_sums(block, right.row(0), &mut across, [(left.row(0), &mut down)]);
                assert_close(View::new(&across, 1, rows, rows), plain_product(right.view(), cells.t()).view(), 1e-10);
                assert_close(View::new(&down, 1, cols, cols), plain_product(left.view(), cells).view(), 1e-10);
            });
        }
    });
}

#[test]
fn an_operator_and_its_transpose_multiply_a_few_vectors_in_every_layout() {
    let mut in_place = 0;
    on_each_instruction_set(|_| {
        let shapes = [(1, 960, 8), (3, 961, 1), (8, 975, 2), (9, 2077, 7), (17, 971, 4), (531, 3, 12)];
        // Cells that are only shifted, that have an offset too, and that are scaled.
        let maps = [(0.0, 1.0), (0.25, 1.0), (0.25, 0.5)].into_iter().cycle();
        let cases = [Kind::F64, Kind::F32, Kind::I16].into_iter().flat_map(|kind| shapes.map(|shape| (kind, shape)));
        for ((kind, (rows, cols, count)), (remainder, inverse_scale)) in cases.zip(maps) {
            let map = ColumnMap { reference: 49.5, remainder, factor: 1.0, inverse_scale };
            let affine = Affine::new(cols, |_| map).unwrap();
            for_each_layout(kind, (rows, cols), |table| {
                let (cells, operator) =
                    (copy(table), Operator::new(Standardized { affine: Some(&affine), ..Standardized::plain(table) }));
                let z = Matrix::from_fn(rows, cols, |i, j| (cells[(i, j)] - 49.5 - remainder) * inverse_scale).unwrap();
                for (operator, z) in [(operator, z.view()), (operator.t(), z.view().t())] {
                    let (weights, mut out) = (random(count, z.shape().0, 3), random(count, z.shape().1, 4));
                    operator.multiply(out.view_mut(), weights.view()).unwrap();
                    assert_close(out.view(), plain_product(weights.view(), z).view(), 1e-10);
                }
                in_place += usize::from(operator.is_in_place());
            });
        }
    });
    assert!(in_place > 0);
}
