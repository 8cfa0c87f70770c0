"""Each model of a batch with gaps equals the single fit of its rows."""

import io
import pickle

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal


def gappy(seed, shape, share=0.03):
    rng = np.random.default_rng(seed)
    cols = shape[-1]
    X = rng.standard_normal(shape) * 0.6 ** np.arange(cols) @ rng.standard_normal((cols, cols)) + 10
    return np.where(rng.random(shape) < share, np.nan, X)


def assert_same(item, single, tolerance=1e-9):
    kept = min(item.n_components, single.n_components)
    assert item.n_samples == single.n_samples
    assert item._state["weighted"] == single._state["weighted"]
    assert_allclose(item.mean, single.mean, tolerance)
    assert_allclose(item.total_variance, single.total_variance, tolerance)
    assert_allclose(
        item.truncate(kept).reproduced(), single.truncate(kept).reproduced(), 0, tolerance * item.total_variance
    )


def every_batch(X, weights, **options):
    """Batches of the 120 rows of `X`, with the rows of each problem."""
    thirds = np.arange(120).reshape(3, 40)
    by_third = None if weights is None else weights[thirds]
    yield kl.fit_many(X[thirds], 2, weights=by_third, **options), thirds
    yield kl.fit_many(list(X[thirds]), 2, weights=by_third, **options), thirds
    yield kl.fit_groups(X, np.arange(120) % 3, 2, weights=weights, **options), np.arange(120).reshape(40, 3).T
    yield kl.fit_neighborhoods(X, thirds, 2, weights=weights, **options), thirds
    yield kl.fit_neighborhoods(X, thirds, 2, weights=by_third, **options), thirds
    yield kl.fit_rolling(X, 2, window=100, step=5, weights=weights, **options), np.arange(100) + np.c_[0:21:5]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("missing", ["drop", "fit"])
def test_every_batch_function_treats_gaps_as_a_single_fit_does(missing, weighted):
    X, weights = gappy(0, (120, 4)), np.arange(120.0) % 5 if weighted else None
    for batch, problems in every_batch(X, weights, missing=missing, scale=True):
        for item, rows in zip(batch, problems, strict=True):
            masses = weights[rows] if weighted else None
            assert_same(item, kl.fit(X[rows], 2, weights=masses, missing=missing, scale=True))


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(4, 40), st.integers(2, 12), st.sampled_from([0, 0.1]), st.booleans(), st.data())
def test_a_fit_around_gaps_equals_the_single_one_whatever_its_shape(seed, rows, cols, share, center, data):
    stack = gappy(seed, (3, rows, cols), share)
    stack[1, :, data.draw(st.integers(0, cols - 1))] = np.nan
    options = {"center": center, "scale": data.draw(st.booleans()), "missing": "fit"}
    kept = data.draw(st.sampled_from([1, None]))
    batch = kl.fit_many(stack, kept, **options)
    for item, X in zip(batch, stack, strict=True):
        assert_same(item, kl.fit(X, kept, **options), 1e-6)
        assert_allclose(item.eigenvalues.sum() + item.residual_variance, item.total_variance, 1e-6)


@pytest.mark.parametrize("call", ["transform", "reconstruct", "residuals"])
def test_rows_with_gaps_are_filled_as_their_own_models_fill_them(call):
    X, labels, new = gappy(1, (300, 5)), np.arange(300) % 3, gappy(2, (30, 5), 0.2)
    X[labels == 0] = np.nan_to_num(X[labels == 0], nan=10)
    X[labels == 1, 2] = np.nan
    batch = kl.fit_groups(X, labels, 2, missing="fit", scale=True)
    values = getattr(batch, call)(new, labels[:30], missing="fit")
    for key in range(3):
        single = kl.fit(X[labels == key], 2, missing="fit", scale=True)
        assert_allclose(values[key::3], getattr(single, call)(new[key::3], missing="fit"), atol=1e-9)
        assert repr(batch.at(key).gap_model) == repr(single.gap_model)


def ragged(rows=260):
    X = gappy(3, (rows, 5), 0)
    X[:90, 3] = X[170:, 1] = np.nan
    return X


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_column_that_a_window_has_not_seen_takes_no_part(dtype):
    X = ragged().astype(dtype)
    batch = kl.fit_rolling(X, 2, window=60, step=10, missing="fit")
    assert_allclose(batch.eigenvalues[0], kl.fit(np.delete(X[:60], 3, 1), 2).eigenvalues, 1e-6)
    assert_array_equal(np.isnan(batch.mean[[0, 10, -1]]), [np.arange(5) == 3, [False] * 5, np.arange(5) == 1])
    assert not batch.components[0, :, 3].any()
    assert not batch.components[-1, :, 1].any()
    for item, end in zip(batch, batch.keys, strict=True):
        assert_same(item, kl.fit(X[end - 59 : end + 1], 2, missing="fit"), 1e-6)
    last = X[batch.keys]
    expected = [item.transform(row, missing="fit") for item, row in zip(batch, last, strict=True)]
    assert_allclose(batch.transform(last, missing="fit"), expected, atol=1e-5)


def test_a_problem_with_fewer_columns_than_components_fails_alone():
    stack = gappy(4, (2, 30, 3), 0)
    stack[0, :, 1:] = np.nan
    assert kl.fit_many(stack, 2, missing="fit", errors="mark").ok.tolist() == [False, True]
    stack[1, 7, 2], stack[1, 3, 0] = np.inf, np.nan
    with pytest.raises(ValueError, match=r"Problem 1 .* infinite value at row 7, column 2"):
        kl.fit_many(stack, 1, missing="fit")


@pytest.mark.parametrize("options", [{"window": 60}, {"halflife": 20, "min_periods": 60}])
def test_signs_continue_as_columns_come_and_go_and_later_rows_change_nothing(options):
    X = ragged()
    batch = kl.fit_rolling(X, 2, step=4, missing="fit", **options)
    assert (np.einsum("mkp,mkp->mk", batch.components[1:], batch.components[:-1]) >= 0).all()
    early = kl.fit_rolling(X[:131], 2, step=4, missing="fit", **options)
    assert_array_equal(early.components, batch.components[: len(early)])


def test_fading_weights_reach_a_fit_around_gaps():
    X = gappy(5, (80, 3))
    batch = kl.fit_rolling(X, 2, halflife=30, min_periods=80, missing="fit")
    assert_same(batch[0], kl.fit(X, 2, weights=0.5 ** (np.arange(80)[::-1] / 30), missing="fit"), 1e-6)


def test_the_models_of_the_gaps_survive_saving_cutting_and_joining():
    X = ragged()
    batch = kl.fit_rolling(X, 2, window=60, step=10, missing="fit")
    new = np.where(np.eye(5)[np.arange(len(batch)) % 5], np.nan, 11.0)
    expected = batch.residuals(new, missing="fit")
    batch.save(file := io.BytesIO())
    for other in (kl.load(file), pickle.loads(pickle.dumps(batch)), kl.PCABatch.concat([batch[:7], batch[7:]])):
        assert_array_equal(other.residuals(new, missing="fit"), expected)
    assert_array_equal(batch[::-3].residuals(new[::-3], missing="fit"), expected[::-3])
    joined = kl.PCABatch.concat([kl.fit_many(gappy(6, (1, 4, 5), 0), 2), batch])
    assert_array_equal(joined[1:].residuals(new, missing="fit"), expected)
