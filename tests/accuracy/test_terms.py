"""Tensors, against planted terms, the SVD and the conditions for a least-squares fit."""

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from support import assert_same_up_to_sign, correlated, rotation, signed, with_gaps


def total(magnitudes, factors):
    operands = [part for axis, factor in enumerate(factors) for part in (factor, [axis + 1, 0])]
    return np.einsum(magnitudes, [0], *operands, range(1, len(factors) + 1))


def planted(shape, magnitudes):
    factors = [rotation(size, len(magnitudes), seed) for seed, size in enumerate(shape)]
    return total(magnitudes, factors), factors


@pytest.mark.parametrize("shape", [(30, 20, 14), (13, 12, 14, 13), (600, 13, 12)])
@pytest.mark.parametrize("magnitudes", [[9, 5, 1e-3], [3.001, 3, 2.999], np.linspace(12, 1, 12)])
def test_planted_orthogonal_terms_are_recovered(shape, magnitudes):
    T, factors = planted(shape, magnitudes)
    result = kl.fit_tensor(T, len(magnitudes), center=False)
    assert_allclose(result.magnitudes, magnitudes, rtol=1e-9)
    assert_allclose(result.explained_variance_ratio, np.square(magnitudes) / np.sum(T**2), rtol=1e-9)
    assert_allclose(result.reconstruct(), T, atol=1e-7)
    for found, factor in zip(result.factors[1:], factors[1:], strict=True):
        assert_allclose(found, signed(factor.T).T, atol=1e-7)


@pytest.mark.parametrize("shape", [(40, 7), (6, 50), (9, 1)])
@pytest.mark.parametrize("center", [True, False])
def test_two_axes_give_the_singular_values(shape, center):
    X, k = correlated(*shape), min(shape)
    expected = np.linalg.svd(X - center * X.mean(axis=0), compute_uv=False)
    assert_allclose(kl.fit_tensor(X, k, center=center).magnitudes, expected, atol=1e-12 * expected[0])
    weights = 1 + 1e-12 * np.random.default_rng(0).random(shape)
    assert_allclose(kl.fit_tensor(X, k, center=center, cell_weights=weights).magnitudes, expected, atol=1e-7)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=3), st.integers(2, 9), st.integers(0, 99), st.booleans())
def test_each_term_is_a_least_squares_fit_and_lowers_the_loss_by_its_share(sizes, rows, seed, weighted):
    rng = np.random.default_rng(seed)
    T = rng.standard_normal((rows, *sizes)) + 5
    weights = rng.uniform(0.2, 1, T.shape) if weighted else np.ones(T.shape)
    result = kl.fit_tensor(T, min(7, T.size // max(T.shape)), cell_weights=weights)
    assert_allclose(result.mean, np.average(T, axis=0, weights=weights))
    assert_allclose(result.transform(T, cell_weights=weights), result.scores, atol=1e-12)
    left, axes = T - result.mean, range(T.ndim)
    losses = [np.sum(weights * left**2)]
    for r in range(result.n_components):
        term = total(result.magnitudes[[r]], [factor[:, [r]] for factor in result.factors])
        left = left - term
        losses.append(np.sum(weights * left**2))
        for axis in axes:
            slopes = (weights * left * term).sum(axis=tuple(set(axes) - {axis}))
            assert_allclose(slopes, 0, atol=1e-5 * losses[0])
    assert_allclose(-np.diff(losses) / losses[0], result.explained_variance_ratio, atol=1e-12)
    assert (result.explained_variance_ratio >= 0).all()
    assert_allclose([np.linalg.norm(factor, axis=0) for factor in result.factors], 1)


@pytest.mark.parametrize("shape", [(30, 20, 14), (400, 9, 8), (6, 40, 30)])
def test_terms_of_pure_noise_are_at_the_limit_of_plain_alternation(shape):
    T = np.random.default_rng(0).standard_normal(shape)
    result = kl.fit_tensor(T, 6)
    left = T - result.mean
    for scores, row, column in zip(result.scores.T, result.factors[1].T, result.factors[2].T, strict=True):
        b, c = row, column
        for _ in range(1000):
            face = np.tensordot(left @ c @ b, left, 1)
            b = face @ c / np.linalg.norm(face @ c)
            c = b @ face / np.linalg.norm(b @ face)
        assert_allclose([*row, *column], [*b, *c], atol=2e-7)
        left = left - np.einsum("i,j,k", scores, row, column)


@pytest.mark.parametrize("shape", [(25, 9, 7), (200, 3, 4, 5), (9, 40, 31)])
def test_fortran_order_gives_the_same_terms_and_scores_even_among_local_optima(shape):
    T = np.random.default_rng(0).standard_normal(shape) + np.arange(shape[-1])
    result, expected = kl.fit_tensor(np.asfortranarray(T), 4), kl.fit_tensor(T, 4)
    assert_allclose(result.reconstruct(), expected.reconstruct(), atol=1e-5)
    assert_allclose(result.transform(np.asfortranarray(T)), result.scores, atol=1e-11)
    assert_allclose(result.transform(np.asfortranarray(T[3])), result.scores[3], atol=1e-11)


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5])
def test_a_term_that_lies_in_an_observations_gaps_does_not_fill_them_with_wild_values(share):
    for seed in range(4):
        T = np.random.default_rng(9).poisson(0.3, (50, 10, 8))
        holed = with_gaps(T, share, seed)
        result, gaps = kl.fit_tensor(holed, 5, missing="fit"), np.isnan(holed)
        errors = (result.reconstruct() - T, result.mean - T)
        # Independent cells cannot be predicted, so the mean is the best that there is.
        assert np.linalg.norm(errors[0][gaps]) < 1.5 * np.linalg.norm(errors[1][gaps])
        assert_allclose(result.cumulative_variance_ratio[-1], 1 - np.divide(*(np.sum(e[~gaps] ** 2) for e in errors)))
        assert_allclose(result.transform(holed, missing="fit"), result.scores, atol=1e-9)


def test_a_term_that_runs_away_in_cells_of_tiny_weight_is_an_error():
    T = np.random.default_rng(9).poisson(0.3, (50, 10, 8))
    with pytest.raises(kl.ConvergenceError, match="grows far beyond the data"):
        kl.fit_tensor(T, 20, cell_weights=np.where(np.isnan(with_gaps(T, 0.7)), 1e-12, 1))


def test_new_observations_get_the_scores_that_made_them():
    T, factors = planted((40, 9, 8), [9, 5, 2])
    result = kl.fit_tensor(T[:30], 3, center=False)
    assert_allclose(result.inverse_transform(result.transform(T[30:])), T[30:], atol=0.05)
    assert_same_up_to_sign(result.transform(T[30:]), factors[0][30:] * [9, 5, 2], atol=0.05)
    assert_allclose(result.transform(T[35]), result.transform(T)[35])


def test_a_term_is_recovered_through_gaps_and_ignored_cells():
    T, _ = planted((20, 12, 9), [7])
    holed = with_gaps(T, 0.5)
    result = kl.fit_tensor(holed, 1, center=False, missing="fit")
    assert_allclose(result.reconstruct(), T, atol=1e-8)
    assert_allclose(result.transform(holed, missing="fit"), result.scores, atol=1e-12)
    ignored = kl.fit_tensor(np.nan_to_num(holed, nan=np.inf), 1, center=False, cell_weights=~np.isnan(holed))
    assert_array_equal(ignored.magnitudes, result.magnitudes)


def test_several_terms_are_recovered_through_gaps():
    T, factors = planted((50, 30, 20), [9, 6, 4])
    result = kl.fit_tensor(with_gaps(T, 0.3), 3, center=False, missing="fit")
    assert_allclose(result.magnitudes, [9, 6, 4], rtol=0.02)
    assert_same_up_to_sign(result.factors[2], factors[2], atol=0.03)


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize(("factor", "offset"), [(1e300, 0), (1e-300, 0), (1, 1e9)])
def test_size_and_offset_of_a_tensor_change_nothing(gaps, factor, offset):
    T = with_gaps((planted((12, 7, 6), [9, 4])[0] + offset) - offset, gaps)
    expected, result = (kl.fit_tensor(data, 2, missing="fit") for data in (T, T * factor + offset))
    assert_allclose(result.magnitudes / factor, expected.magnitudes, rtol=1e-9)
    assert_allclose(result.transform(T * factor + offset, missing="fit") / factor, expected.scores, atol=1e-7)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_terms_of_a_constant_tensor_are_zero(gaps):
    result = kl.fit_tensor(with_gaps(np.full((5, 4, 3), 0.1), gaps), 2, missing="fit")
    assert not result.magnitudes.any()
    assert not result.explained_variance_ratio.any()
    assert (result.reconstruct() == 0.1).all()


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_images_of_digits_converge(gaps):
    result = kl.fit_tensor(with_gaps(load_digits().images, gaps), 12, missing="fit")
    assert result.cumulative_variance_ratio[-1] > 0.6


def test_a_band_that_every_observation_lacks_is_filled_from_the_rest():
    T = np.einsum("n,i,j->nij", np.linspace(1, 2, 12), np.hanning(22)[1:-1], np.hanning(28)[1:-1])
    holed = np.where(np.abs(np.arange(20)[:, None] - np.arange(26)) < 2, np.nan, T)
    assert_allclose(kl.fit_tensor(holed, 1, center=False, missing="fit").reconstruct(), T, atol=1e-7)


@pytest.mark.parametrize("seed", range(30))
def test_a_term_of_blocks_with_gaps_is_as_good_as_the_leading_singular_vector(seed):
    rng = np.random.default_rng(seed)
    own = rng.integers(8, size=(50, 1)) == np.arange(32) // 4
    holed = with_gaps(own * (rng.standard_normal((50, 1)) + 0.3 * rng.standard_normal((50, 32))), 0.2, seed)
    seen, Z = ~np.isnan(holed), np.nan_to_num(holed - np.nanmean(holed, axis=0))
    v = np.linalg.svd(Z)[2][0]
    # A score is shrunk where a row's cells hold under a quarter of their share of the pattern.
    scores = Z @ v / np.maximum(seen @ v**2, seen.mean(axis=1) / 4)
    share = 1 - np.sum((Z - seen * np.outer(scores, v)) ** 2) / np.sum(Z**2)
    assert kl.fit_tensor(holed, 1, missing="fit").explained_variance_ratio[0] >= share


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("rows", [2, 11, 26])
def test_long_observations_read_in_place_give_the_terms_of_their_packed_copy(dtype, rows):
    T = (planted((26, 37, 41), [900, 500, 200])[0][:rows] + 1000).astype(dtype)
    strided = np.repeat(T.reshape(rows, -1), 2, axis=1)[:, ::2].reshape(T.shape)
    result, expected = kl.fit_tensor(T, 3), kl.fit_tensor(strided, 3)
    assert_allclose(result.magnitudes, expected.magnitudes, rtol=1e-7)
    assert_allclose(result.transform(T.astype(np.float64)), result.scores, atol=1e-9)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(
    ("factor", "offset", "first"), [(1, 0, 1), (1, 1e9, 1), (1e300, 0, 1), (1e-300, 0, 1), (1, 0, 1e6)]
)
def test_long_observations_keep_their_mean_and_shares_at_any_size(center, factor, offset, first):
    T = planted((130, 37, 41), [900, 500, 200])[0]
    T[0] *= first
    T = (T + center * offset) - center * offset
    result, Z = kl.fit_tensor(T * factor + center * offset, 2, center=center), T - center * T.mean(axis=0)
    assert_allclose(result.mean / factor, center * (T.mean(axis=0) + offset), rtol=1e-15, atol=1e-14 * first)
    assert_allclose(result.explained_variance_ratio, (result.magnitudes / factor) ** 2 / np.sum(Z**2), rtol=1e-12)
    scores = np.einsum("ijk,j,k->i", Z, result.factors[1][:, 0], result.factors[2][:, 0])
    for found in (result.scores, result.transform(T * factor + center * offset)):
        assert_allclose(found[:, 0] / factor, scores, atol=1e-12 * np.abs(scores).max())


@pytest.mark.parametrize("shape", [(20, 5, 6), (20, 37, 41)])
def test_one_late_gap_is_found_by_the_fit_and_by_transform(shape):
    T = planted(shape, [7])[0]
    holed = T.copy()
    holed[-1, -1, -1] = np.nan
    result = kl.fit_tensor(holed, 1, center=False, missing="fit")
    assert_allclose(result.inverse_transform(result.transform(holed, missing="fit")), T, atol=1e-8)
    for call in (lambda: kl.fit_tensor(holed, 1), lambda: result.transform(holed)):
        with pytest.raises(ValueError, match=r"missing a value at index \(19, "):
            call()


@pytest.mark.parametrize("shape", [(9, 5, 13), (20, 4, 4), (6, 31, 33)])
@pytest.mark.parametrize("seed", range(6))
def test_terms_that_hold_only_the_rounding_of_an_offset_settle(shape, seed):
    T = np.einsum("i,j,k", *(rotation(size, 1, seed)[:, 0] for size in shape))
    result = kl.fit_tensor(T + 10.0 ** (seed % 3), 6)
    assert_allclose(result.magnitudes, [np.linalg.norm(T - T.mean(axis=0)), 0, 0, 0, 0, 0], rtol=1e-11, atol=1e-11)


def test_terms_just_above_the_rounding_are_found_to_that_rounding():
    magnitudes = [1, 1e-6, 1e-9, 1e-12]
    result = kl.fit_tensor(planted((30, 20, 14), magnitudes)[0], 4, center=False)
    assert_allclose(result.magnitudes, magnitudes, rtol=1e-14, atol=1e-16)
