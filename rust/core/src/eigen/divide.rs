//! All eigenpairs of a large tridiagonal matrix, by faer's divide and conquer. This is the one module that uses faer.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::{Auto, ColMut, ColRef, MatMut, Par};

use super::Pairs;
use super::tridiagonal::Tridiagonal;
use crate::Result;
use crate::kernel::matrix::Matrix;
use crate::kernel::vector;

/// Blocks up to this size are left to faer's QR iteration.
const LEAF: usize = 32;

/// The pairs of a matrix of unit size, in no order, or `None` if they fail the check of residuals and orthogonality.
pub fn solve(form: &Tridiagonal) -> Result<Option<Pairs>> {
    let size = form.diagonal.len();
    let mut pairs = Pairs { values: vec![0.0; size], vectors: Matrix::zeros(size, size)? };
    let params = SelfAdjointEvdParams { recursion_threshold: LEAF, ..Auto::<f64>::auto() };
    let scratch = evd::self_adjoint_evd_scratch::<f64>(size, ComputeEigenvectors::Yes, Par::Seq, params.into());
    let Ok(mut scratch) = MemBuffer::try_new(scratch) else { return Ok(None) };
    let stride = pairs.vectors.stride();
    let outcome = evd::tridiagonal_self_adjoint_evd(
        ColRef::from_slice(&form.diagonal).as_diagonal(),
        ColRef::from_slice(&form.off).as_diagonal(),
        ColMut::from_slice_mut(&mut pairs.values).as_diagonal_mut(),
        Some(MatMut::from_column_major_slice_with_stride_mut(pairs.vectors.padded_mut(), size, size, stride)),
        Par::Seq,
        MemStack::new(&mut scratch),
        params.into(),
    );
    Ok((outcome.is_ok() && is_sound(form, &pairs)).then_some(pairs))
}

/// Checks every residual, and that the vectors return a random probe whole, which only an orthonormal set does.
fn is_sound(form: &Tridiagonal, Pairs { values, vectors }: &Pairs) -> bool {
    let (tolerance, mut random) = (4.0 * form.tolerance(), fastrand::Rng::with_seed(0));
    let probe: Vec<f64> = values.iter().map(|_| if random.bool() { 1.0 } else { -1.0 }).collect();
    let mut rest = probe.clone();
    for (i, &value) in values.iter().enumerate() {
        vector::add_multiple(&mut rest, -vector::dot(&probe, vectors.row(i)), vectors.row(i));
        if !(0.0..=tolerance).contains(&form.residual(value, vectors.row(i))) {
            return false;
        }
    }
    vector::largest(&rest) <= 32.0 * f64::EPSILON * (values.len() as f64).sqrt()
}
