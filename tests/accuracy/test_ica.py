"""Independent components: their fixed points, what they recover, and what they decline to claim."""

import karhunen as kl
import numpy as np
import pytest
from matplotlib import cbook
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, load_sample_image
from sklearn.decomposition import FastICA
from support import assert_same_up_to_sign, signed

both_losses = pytest.mark.parametrize("orthogonal", [True, False])


def mixture(rows=4000, size=5, seed=0):
    """Sources with heavy and light tails in turn, and their mixture."""
    rng = np.random.default_rng(seed)
    sources = np.where(np.arange(size) % 2, rng.laplace(size=(rows, size)), rng.uniform(-2, 2, (rows, size)))
    return sources, sources @ rng.standard_normal((size, size))


def recording():
    """Four channels of an EEG, which matplotlib ships."""
    with cbook.get_sample_data("eeg.dat") as file:
        return np.frombuffer(file.read(), "<f8").reshape(-1, 4)


def patches():
    windows = np.lib.stride_tricks.sliding_window_view(load_sample_image("china.jpg").mean(axis=2), (5, 5))
    return windows[::7, ::7].reshape(-1, 25)


def matched(found, true):
    """The columns of `found` in the order of those of `true`, and their correlations with them."""
    correlations = np.abs(np.corrcoef(true.T, found.T)[: true.shape[1], true.shape[1] :])
    return found[:, correlations.argmax(axis=1)], correlations.max(axis=1)


def gradient(ica, X):
    """The largest entry of the gradient of the loss, from the sources alone."""
    Y = ica.transform(X)
    Y = Y / Y.std(axis=0)
    signs = np.sign(np.mean(1 - np.tanh(Y) ** 2 - Y * np.tanh(Y), axis=0))
    if ica.orthogonal:
        products = signs[:, None] * (np.tanh(Y).T @ Y) / len(Y)
        return np.abs(products - products.T).max() / 2
    # Infomax has its own scale for each source, at which the diagonal of its gradient is 0.
    for _ in range(60):
        Y = Y / np.sqrt(np.mean((Y + signs * np.tanh(Y)) * Y, axis=0)) ** np.where(signs > 0, 1, 0.7)
    return np.abs((Y + signs * np.tanh(Y)).T @ Y / len(Y) - np.eye(Y.shape[1])).max()


def test_iris_has_the_kurtoses_of_the_fixed_point_of_fast_ica():
    X = load_iris().data
    ica, peer = kl.fit_ica(X, 2), FastICA(2, tol=1e-14, max_iter=5000, random_state=0).fit_transform(X)
    assert_allclose(ica.kurtosis, [-1.4184717, 0.1623727], atol=1e-6)
    assert_same_up_to_sign(matched(peer, ica.transform(X))[0] * np.sqrt(149 / 150), ica.transform(X), atol=1e-5)


@both_losses
@pytest.mark.parametrize(("rows", "size"), [(3001, 1), (4003, 5), (15_001, 13)])
def test_planted_sources_are_recovered_at_a_stationary_point(rows, size, orthogonal):
    sources, X = mixture(rows, size)
    ica = kl.fit_ica(X, orthogonal=orthogonal)
    found = ica.transform(X)
    assert matched(found, sources)[1].min() > 0.995
    assert gradient(ica, X) < 3e-7
    assert ica.identifiable.all()
    assert_allclose(found, (X - ica.mean) @ ica.unmixing.T, atol=1e-10)
    assert_allclose(found.std(axis=0, ddof=1), 1, rtol=1e-10)
    assert_allclose(ica.kurtosis, np.mean((found / found.std(axis=0)) ** 4, axis=0) - 3, atol=1e-9)
    assert_allclose(ica.unmixing @ ica.mixing, np.eye(size), atol=1e-10)
    assert_allclose(ica.inverse_transform(found), X, atol=1e-10)
    assert_allclose(ica.mixing.T, signed(ica.mixing.T))
    assert_allclose(ica.explained_variance_ratio, np.sum(ica.mixing**2, axis=0) / X.var(axis=0, ddof=1).sum())
    assert (np.diff(ica.explained_variance_ratio) <= 0).all()


@both_losses
@pytest.mark.parametrize(("data", "count"), [(recording, None), (patches, 16)])
def test_real_data_converges(data, count, orthogonal):
    X = data()
    assert gradient(kl.fit_ica(X, count, orthogonal=orthogonal), X) < 3e-7


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1e9,
        lambda X: X * [1e-12, 1, 1e15, 1e3, 1e-200],
        lambda X: X * 1e300,
        lambda X: X * 1e-300,
        lambda X: np.column_stack([X, X.sum(axis=1), np.full(len(X), 7.0)]),
        lambda X: np.column_stack([X, X.sum(axis=1)]) + 1e9,
        lambda X: np.column_stack([X, X.sum(axis=1)]).astype("f4"),
        lambda X: np.column_stack([X, np.where(X[:, 0] > 0, 0.3, 0.1 + 0.2)]),
    ],
)
def test_offsets_units_and_redundant_columns_change_no_source(change):
    X = mixture()[1]
    expected, ica = kl.fit_ica(X).transform(X), kl.fit_ica(change(X))
    assert ica.n_components == 5
    assert_same_up_to_sign(matched(ica.transform(change(X)), expected)[0], expected, atol=1e-3)
    assert np.isfinite(ica.mixing).all()
    assert np.isfinite(ica.unmixing).all()


def test_with_scale_the_units_change_neither_order_nor_signs():
    X, units = mixture()[1], [1e-3, 1, 1e5, 7, 1]
    expected = kl.fit_ica(X, 4, scale=True).transform(X)
    assert_allclose(kl.fit_ica(X * units, 4, scale=True).transform(X * units), expected, atol=1e-5)


def test_more_sources_than_the_rank_are_refused():
    X = mixture()[1]
    with pytest.raises(ValueError, match="n_components is 6, but X has the rank 5"):
        kl.fit_ica(np.column_stack([X, X[:, 0] - X[:, 1]]) + 1e6, 6)


@both_losses
@pytest.mark.parametrize(("normal", "marked"), [(1, 0), (2, 2), (5, 5), (8, 8)])
def test_two_or_more_normal_sources_are_marked(normal, marked, orthogonal):
    rng = np.random.default_rng(normal)
    sources = np.hstack([rng.laplace(size=(5000, 8 - normal)), rng.standard_normal((5000, normal))])
    ica = kl.fit_ica(sources @ rng.standard_normal((8, 8)), orthogonal=orthogonal)
    assert np.count_nonzero(~ica.identifiable) == marked
    assert (np.abs(ica.kurtosis[~ica.identifiable]) < 0.5).all()


def test_excluding_a_source_removes_what_it_adds():
    X = mixture()[1]
    ica = kl.fit_ica(X)
    assert_allclose(ica.reconstruct(X, [1]), X - np.outer(ica.transform(X)[:, 1], ica.mixing[:, 1]), atol=1e-10)
    assert_allclose(ica.reconstruct(X[0], "IC2"), ica.reconstruct(X, 1)[0], atol=1e-12)
    with pytest.raises(ValueError, match="exclude"):
        ica.reconstruct(X, [5])
