//! The normal operator V ↦ V Zᵀ Z of a table Z, as the iterative solvers need it. The matrix Zᵀ Z is never formed.

use super::product_map_product::{self, fold_scored_blocks, is_kept};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::skinny::operator::Operator;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};

/// The measured time of a pass, in readings of the table: in place along the rows and down the columns, packed once, and
/// converted twice.
const READINGS: [f64; 4] = [0.9, 1.4, 1.3, 2.2];
/// The two multiply-adds for each cell and vector take as long as this many within a large product.
const PRODUCTS: f64 = 2.5;

/// The time that [`apply`] takes for a cell on one core: for the pass, and for each vector.
pub fn cell_nanos(source: &Standardized) -> [f64; 2] {
    let [along, down, once, twice] = READINGS;
    let readings = match (Operator::suits(source.table), source.runs_down()) {
        (true, false) => along,
        (true, true) => down,
        _ if is_kept(source) => once,
        _ => twice,
    };
    [readings * CELL_NANOS, PRODUCTS * FMA_NANOS]
}

/// The rows of `vectors` times Zᵀ Z.
pub fn apply(source: &Standardized, vectors: View) -> Result<Matrix> {
    product_map_product::run(source, vectors, |(), _, _| ()).map(|(images, _)| images)
}

/// The sum of the squares of Z - Z Vᵀ V, where the rows of V are `vectors`.
pub fn residual(source: &Standardized, vectors: &Matrix) -> Result<f64> {
    let merge = |total: &mut f64, part| {
        *total += part;
        Ok(())
    };
    let start = || Ok(0.0);
    fold_scored_blocks(source, vectors.view(), start, merge, |total, rows, block, scores| {
        block.for_each_piece(vectors.cols(), |cols, piece, ahead| {
            let mut rest = piece.view_mut(rows.len()).cols(0..cols.len());
            let (scores, vectors) = (Operand::of(scores.view().t()), Operand::of(vectors.view().cols(cols)));
            Target::of(rest.reborrow()).update(Update::Subtract, scores, vectors, ahead);
            *total += (0..rows.len()).map(|i| level1::squared_norm(rest.row(i))).sum::<f64>();
        });
    })
}
