//! What becomes of the gaps' distribution under a [`Predictor`]: filled cells, or expected products.
//!
//! Sums are weighted by the rows' masses. They have a row for each column of the table, and then one that takes the
//! padding of the lanes.

use super::conditional::{Group, Predictor, interleave, picks, scatter};
use super::gappy::{Gappy, WIDEST, add_multiple, dot, pick};
use super::matrix::Matrix;
use super::prefetch::Prefetch;
use super::product::product;
use super::simd::{Simd, dispatch};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::tile::{Operand, Target, Update};
use crate::Result;

/// The rows of `block` times the probes.
pub fn products(predictor: &Predictor, block: &Gappy) -> Result<Matrix> {
    product(block.cells.view(), predictor.probes.view())
}

/// The expected value of each gap, row after row.
pub fn fill(predictor: &Predictor, block: &Gappy) -> Result<Vec<f64>> {
    let (products, mut values) = (products(predictor, block)?, vec![0.0; block.start(block.rows())]);
    dispatch!(simd => fill_with(simd, predictor, block, &products, &mut values))?;
    Ok(values)
}

#[inline(always)]
fn fill_with<S: Simd>(simd: S, predictor: &Predictor, block: &Gappy, products: &Matrix, out: &mut [f64]) -> Result<()> {
    let mut group = Group::new(simd, block, products.cols())?;
    for (rows, columns) in block.groups::<S>().take_while(|(_, columns)| !columns.is_empty()) {
        group.solve(simd, predictor, (rows, columns), products)?;
        for (lane, &row) in rows.iter().enumerate() {
            let out = &mut out[block.start(row)..block.start(row + 1)];
            out.iter_mut().zip(&group.values).for_each(|(out, value)| *out = value[lane]);
        }
    }
    Ok(())
}

/// Adds the rows of `block` to the sums of an EM step, which are p + 2 by k + 2.
///
/// A column's row holds its expected products with the scores, the expected sum of its gaps, and that of their squares.
/// What follows those in its padding is of no use. The last row starts with the [`Group::loss`].
pub fn add_step(predictor: &Predictor, block: &Gappy, masses: &[f64], sums: &mut Matrix) -> Result<()> {
    let mut scores = products(predictor, block)?;
    dispatch!(simd => add_step_with(simd, predictor, block, masses, &mut scores, sums))?;
    add_observed(block, &scores, sums);
    Ok(())
}

/// Adds the part of the observed cells, given the filled rows' `scores` times their masses.
fn add_observed(block: &Gappy, scores: &Matrix, sums: &mut Matrix) {
    let mut target = Target::of(sums.view_mut().rows(0..block.cells.view().shape().1).cols(0..scores.cols()));
    target.update(Update::Add, block.cells.operand(), Operand::of(scores.view()), &mut Prefetch::default());
}

#[inline(always)]
fn add_step_with<S: Simd>(
    simd: S,
    predictor: &Predictor,
    block: &Gappy,
    masses: &[f64],
    scores: &mut Matrix,
    sums: &mut Matrix,
) -> Result<()> {
    let rank = scores.cols();
    let (mut group, mut loss) = (Group::new(simd, block, rank)?, S::f64s::splat(simd, 0.0));
    let mut line = vec![loss; (rank + 2).next_multiple_of(WIDEST)];
    for (rows, columns) in block.groups::<S>() {
        group.solve(simd, predictor, (rows, columns), scores)?;
        group.unfold();
        let mass = pick(simd, masses, rows);
        loss = group.loss.mul_add(mass, loss);
        for (g, columns) in columns.iter().enumerate() {
            let ((a, unit), value) = (group.gap(g), group.values[g]);
            group.regress(simd, g, &mut line);
            let (weighted, share) = (value * mass, unit * mass);
            (line[rank], line[rank + 1]) =
                (weighted, weighted.mul_add(value, (dot(simd, a, &line) + 1.0) * unit * share));
            for (entry, &score) in line.iter_mut().zip(&group.scores) {
                *entry = weighted.mul_add(score, *entry * share);
            }
            scatter(simd, &line, columns, sums);
        }
        set_rows::<S>(scores, rows, &group.scores, mass);
    }
    let last = sums.rows() - 1;
    sums[(last, 0)] += loss.reduce_sum();
    Ok(())
}

#[inline(always)]
fn set_rows<S: Simd>(matrix: &mut Matrix, rows: &[usize], entries: &[S::f64s], mass: S::f64s) {
    for (lane, &row) in rows.iter().enumerate() {
        matrix.row_mut(row).iter_mut().zip(entries).for_each(|(to, entry)| *to = entry[lane] * mass[lane]);
    }
}

/// Adds to `sums` the expected products of the rows of `block` times `vectors`, which are columns with a last row of zeros.
///
/// `known` are the block's [`products`].
pub fn add_images(
    predictor: &Predictor,
    (block, masses, known): (&Gappy, &[f64], &Matrix),
    vectors: &Matrix,
    sums: &mut Matrix,
) -> Result<()> {
    let mut scores = product(block.cells.view(), vectors.view().rows(0..vectors.rows() - 1))?;
    dispatch!(simd => add_images_with(simd, predictor, (block, masses, known), vectors, &mut scores, sums))?;
    add_observed(block, &scores, sums);
    Ok(())
}

/// With Q for the vectors' rows at the gaps, the gaps' covariance adds (I + B Aᵀ) Q, in units of the noise.
#[inline(always)]
fn add_images_with<S: Simd>(
    simd: S,
    predictor: &Predictor,
    (block, masses, known): (&Gappy, &[f64], &Matrix),
    vectors: &Matrix,
    scores: &mut Matrix,
    sums: &mut Matrix,
) -> Result<()> {
    let (rank, width, zero) = (known.cols(), scores.cols().next_multiple_of(WIDEST), S::f64s::splat(simd, 0.0));
    let mut group = Group::new(simd, block, rank)?;
    let (mut b, mut along) = (vec![zero; rank + WIDEST], vec![zero; rank * width]);
    let [mut line, mut filled] = [(); 2].map(|()| vec![zero; width]);
    for (rows, columns) in block.groups::<S>() {
        group.solve(simd, predictor, (rows, columns), known)?;
        interleave(simd, scores, &picks(rows), &mut filled);
        along.fill(zero);
        for (g, columns) in columns.iter().enumerate() {
            let (a, unit) = group.gap(g);
            interleave(simd, vectors, columns, &mut line);
            add_multiple::<S>(&mut filled, group.values[g], &line);
            for (along, &a) in along.chunks_exact_mut(width).zip(a) {
                add_multiple::<S>(along, a * unit, &line);
            }
        }
        group.unfold();
        let mass = pick(simd, masses, rows);
        for (g, columns) in columns.iter().enumerate() {
            let (unit, weighted) = (group.gap(g).1, group.values[g] * mass);
            let share = unit * mass;
            group.regress(simd, g, &mut b);
            interleave(simd, vectors, columns, &mut line);
            for (entry, &score) in line.iter_mut().zip(&filled) {
                *entry = weighted.mul_add(score, *entry * (unit * share));
            }
            for (along, &b) in along.chunks_exact(width).zip(&b) {
                add_multiple::<S>(&mut line, b * share, along);
            }
            scatter(simd, &line, columns, sums);
        }
        set_rows::<S>(scores, rows, &filled, mass);
    }
    Ok(())
}
