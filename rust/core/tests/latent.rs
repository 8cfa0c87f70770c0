//! The vector functions on which the latent methods rest.

use karhunen_core::kernel::simd::{InstructionSet, Simd, SimdBase, Token, math};

fn check<S: Simd>(simd: S) {
    for x in (-4000..4000).map(|i| f64::from(i) / 173.0).chain([-700.0, -1e-9, 1e-300, 700.0]) {
        let vector = S::f64s::splat(simd, x);
        for (name, actual, expected, bound) in [
            ("exp", math::exp::<S>(vector), x.exp(), (2.0 + x.abs()) * x.exp()),
            ("tanh", math::tanh::<S>(vector).0, x.tanh(), 2.0),
            ("erf", math::normal_integral::<S>(vector).0, libm::erf(x / 2f64.sqrt()), 4.0),
        ] {
            assert!((actual[0] - expected).abs() <= bound * f64::EPSILON, "{name} at {x}");
        }
    }
}

#[test]
fn exp_tanh_and_erf_keep_their_error_bounds() {
    for set in InstructionSet::ALL {
        set.cap();
        match Token::current() {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(simd) => check(simd),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(simd) => check(simd),
            Token::Baseline(simd) => check(simd),
        }
    }
}
