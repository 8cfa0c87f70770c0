"""What a `PCAResult` offers, against the formulas written out in NumPy."""

import copy
import pickle

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import B, correlated, dataset, with_spectrum

X = correlated(80, 7)


@pytest.fixture(params=[False, True, np.arange(1.0, 8)], ids=["plain", "standardised", "vector"])
def pca(request):
    return kl.fit(X, 3, scale=request.param)


def test_derived_quantities_follow_their_definitions(pca):
    Z = (X - X.mean(axis=0)) / pca.scale
    C, scores = np.cov(Z.T), Z @ pca.components.T
    values = np.linalg.eigvalsh(C)[::-1]
    assert_allclose(pca.mean, X.mean(axis=0))
    assert_allclose(pca.spectrum, values)
    assert_allclose([pca.total_variance, pca.residual_variance], [values.sum(), values[3:].sum()])
    assert pca.relative_error == pytest.approx(np.linalg.norm(Z - scores @ pca.components) / np.linalg.norm(Z))
    assert_allclose(pca.cumulative_variance_ratio, values[:3].cumsum() / values.sum())
    assert_allclose(pca.correlations, np.corrcoef(X.T, scores.T)[:7, 7:])
    assert_allclose(pca.reproduced(), np.cov((scores @ pca.components).T))
    assert_allclose(sum(pca.reproduced(i) for i in range(3)), pca.reproduced())
    assert_allclose(pca.communalities, pca.reproduced().diagonal() / C.diagonal())
    assert (pca.n_samples, pca.n_features, pca.n_components, pca.rank, pca.feature_names) == (80, 7, 3, 3, None)


@pytest.mark.parametrize("whiten", [False, True])
def test_scores_go_there_and_back(pca, whiten):
    new = correlated(30, 7, seed=5)
    plain = (new - pca.mean) / pca.scale @ pca.components.T
    scores, (W, b) = pca.transform(new, whiten=whiten), pca.affine(whiten)
    assert_allclose(scores, plain / np.sqrt(pca.eigenvalues) ** whiten)
    assert_allclose(new @ W + b, scores)
    assert_allclose(pca.inverse_transform(scores, whiten=whiten), plain @ pca.components * pca.scale + pca.mean)
    assert_allclose(pca.reconstruct(new), pca.inverse_transform(plain))
    assert_allclose(pca.residuals(new), new - pca.reconstruct(new))


@pytest.mark.parametrize(("shape", "kept"), [((3000, 600), 7), ((40, 700), 39), ((70_001, 9), 9)])
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("f4", "C")])
def test_large_tables_go_there_and_back(shape, kept, dtype, order):
    rows = correlated(*shape).astype(dtype, order)
    pca, tolerance = kl.fit(rows, kept), 1e-12 if dtype == "f8" else 1e-5
    scores = (rows - pca.mean) @ pca.components.T
    assert_allclose(pca.transform(rows), scores, atol=tolerance)
    assert_allclose(pca.inverse_transform(scores), scores @ pca.components + pca.mean, atol=tolerance)
    assert_allclose(pca.residuals(rows), rows - pca.mean - scores @ pca.components, atol=tolerance)


def test_one_row_and_no_rows_keep_their_shape(pca):
    assert_array_equal(pca.transform(X[4]), pca.transform(X)[4])
    assert_array_equal(pca.transform(X[4].tolist()), pca.transform(X)[4])
    assert_array_equal(pca.reconstruct(X[4]), pca.reconstruct(X)[4])
    assert pca.inverse_transform([1, 2, 3]).shape == (7,)
    assert pca.transform(X[:0]).shape == (0, 3)
    assert pca.residuals(X[:0]).shape == (0, 7)


def test_the_wrong_number_of_columns_is_refused(pca):
    for call in (pca.transform, pca.reconstruct, pca.residuals):
        with pytest.raises(ValueError, match="X has 6 columns, but the model was fitted on 7"):
            call(X[:, :6])
    with pytest.raises(ValueError, match="scores has 2 columns, but the model has 3"):
        pca.inverse_transform(np.ones((4, 2)))


@pytest.mark.parametrize("rows", [5, 40_000])
def test_out_receives_the_scores_or_is_left_alone(rows):
    data = correlated(rows, 3)
    pca = kl.fit(data)
    expected, out = pca.transform(data), np.zeros((rows, 3))
    for target in (out, np.zeros((3, rows)).T):
        assert pca.transform(data, out=target) is target
        assert_array_equal(target, expected)
    spoilt = np.vstack([2 * data[:-1], [[0, np.nan, 0]]])
    with pytest.raises(ValueError, match=f"row {rows - 1}, column 1"):
        pca.transform(spoilt, out=out)
    assert_array_equal(out, expected)
    assert_array_equal(pca.transform(data, out=data), expected)
    for bad, error in (
        (out[1:], ValueError),
        (out.astype("f4"), TypeError),
        (np.broadcast_to(0.0, out.shape), ValueError),
    ):
        with pytest.raises(error, match="out must be"):
            pca.transform(data, out=bad)


@pytest.mark.parametrize("keep", [1, 4, 0.5, 0.9, 1.0, "kaiser", "broken-stick", "scree"])
@pytest.mark.parametrize(
    "data", [dataset("wine")[0], correlated(400, 90), correlated(50, 200)], ids=["wine", "tall", "wide"]
)
def test_truncating_equals_fitting(keep, data):
    cut, fitted = kl.fit(data, scale=True).truncate(keep), kl.fit(data, keep, scale=True)
    assert_allclose(cut.components, fitted.components, atol=1e-10)
    assert_allclose(cut.spectrum, fitted.spectrum, atol=1e-12)
    assert cut.residual_variance == pytest.approx(fitted.residual_variance)


def test_a_share_is_reached_despite_rounding_and_never_exceeded():
    whole = kl.fit(X)
    assert [kl.fit(X, float(share)).n_components for share in whole.cumulative_variance_ratio] == list(range(1, 8))
    assert kl.fit(B, np.nextafter(1, 0)).n_components == 3
    assert kl.fit(with_spectrum([2, 1], 30, 5), 1.0).n_components == 2


@pytest.mark.parametrize("rule", ["kaiser", "broken-stick", "scree"])
def test_a_rule_keeps_at_least_one(rule):
    assert kl.fit(with_spectrum([1] * 5, 30, 5), rule).n_components == 1
    assert kl.fit(np.ones((4, 3)), rule).n_components == 1


def test_what_power_iteration_lacks_is_named_with_the_remedy():
    top = kl.fit(X, 2, solver="power")
    assert top.truncate(0.5).n_components == kl.fit(X, 0.5).n_components
    with pytest.raises(ValueError, match=r'every eigenvalue.*solver="eigh"'):
        kl.select.variance(top, 0.99)
    with pytest.raises(ValueError, match="needs more components, but the model kept 2"):
        top.truncate(0.99)
    with pytest.raises(ValueError, match="needs 4 components, but the model kept 2"):
        top.truncate(4)


def test_align_follows_the_signs_of_the_reference(pca):
    mirrored = kl.fit(X * [1, -1, 1, -1, -1, 1, -1], 2)
    aligned = pca.align(mirrored)
    signs = np.append(np.sign((pca.components[:2] * mirrored.components).sum(axis=1)), 1)
    assert_array_equal(aligned.transform(X), pca.transform(X) * signs)
    with pytest.raises(ValueError, match="reference has 3 columns"):
        pca.align(kl.fit(B))


@pytest.mark.parametrize("data", [X, correlated(60, 3000)], ids=["small", "large"])
def test_a_result_cannot_be_changed_but_can_be_copied(data):
    pca = kl.fit(data)
    for twin in (pca, pickle.loads(pickle.dumps(pca)), copy.deepcopy(pca), copy.copy(pca)):
        assert_array_equal(twin.transform(data), pca.transform(data))
        for name in ("eigenvalues", "components", "mean", "scale", "spectrum", "loadings", "explained_variance_ratio"):
            assert not getattr(twin, name).flags.writeable
            with pytest.raises(AttributeError, match="cannot be changed"):
                setattr(twin, name, 0)


def test_the_summary_shows_each_component(pca):
    for text in (str(pca.summary()), pca.summary()._repr_html_()):
        assert "PC3" in text
        assert "PC4" not in text
    assert_array_equal(pca.summary().values[:, 0], pca.eigenvalues)


@pytest.mark.parametrize(("cols", "kept"), [(1, 1), (6, 2), (17, 9), (300, 20)])
def test_one_row_is_restored_to_the_bits_that_it_has_among_others(cols, kept):
    rows = np.random.default_rng(cols).standard_normal((40, cols)) + 100
    pca = kl.fit(rows, kept, scale=True)
    for call, given in ((pca.reconstruct, rows), (pca.residuals, rows), (pca.inverse_transform, pca.transform(rows))):
        assert call(given[3]).tolist() == call(given[3].tolist()).tolist() == call(given)[3].tolist()
        with pytest.raises(ValueError, match="infinite value at row 0, column 0"):
            call(np.append(np.inf, given[3, 1:]))
