"""What works after a direct solver works after an iteration, exactly or with a warning."""

import io
import pickle
from functools import cache, partial

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

rng = np.random.default_rng
RULES = [kl.select.kaiser, kl.select.broken_stick, kl.select.scree, partial(kl.select.variance, share=0.9)]


@cache
def table(noise, shape=(460, 650)):
    n, p = shape
    if noise == "falling":
        return rng(0).standard_normal(shape) / np.sqrt(np.arange(1, p + 1))
    signal = rng(0).standard_normal((n, 3)) * [5, 3, 2] @ rng(1).standard_normal((3, p))
    return signal + rng(2).standard_normal(shape) * (rng(3).lognormal(0, 0.5, p) if noise == "unequal" else noise)


def reloaded(result):
    result.save(file := io.BytesIO())
    return kl.load(file)


@pytest.mark.parametrize("noise", [0, 1e-4, 1, "unequal"])
@pytest.mark.parametrize("k", [2, 3, 6])
@pytest.mark.parametrize("duplicate", [lambda pca: pca, reloaded, lambda pca: pickle.loads(pickle.dumps(pca))])
def test_rules_give_the_exact_count_where_there_is_a_gap(noise, k, duplicate):
    X = table(noise)
    pca, exact = duplicate(kl.fit(X, k, solver="krylov")), kl.fit(X, k, solver="eigh")
    assert pca.spectrum is None
    for model in (pca, pca.truncate(1)):
        assert [rule(model) for rule in RULES] == [rule(exact) for rule in RULES]
    if k >= 3:
        assert pca.truncate("kaiser").n_components == 3


@pytest.mark.parametrize("noise", [1e-4, 1, "unequal", "falling"])
@pytest.mark.parametrize("shape", [(460, 650), (1200, 450)])
@pytest.mark.parametrize("k", [1, 3, 10])
def test_the_limit_of_q_is_within_two_per_cent_of_the_exact_one(noise, shape, k):
    X = table(noise, shape)
    limits = [kl.stats.monitor(kl.fit(X, k, solver=solver), X[:2]).q_limit for solver in ("krylov", "eigh")]
    assert_allclose(*limits, rtol=0.02)


def test_a_count_that_rests_on_estimates_comes_with_a_warning():
    X = table("falling")
    pca, exact = kl.fit(X, 3, solver="krylov"), kl.fit(X, 3, solver="eigh")
    for rule in (RULES[0], RULES[3]):
        with pytest.warns(RuntimeWarning, match='is an estimate.*solver="eigh"'):
            assert_allclose(rule(pca), rule(exact), rtol=0.3)
    for model in (pca, exact):
        with pytest.raises(ValueError, match="but the model kept 3"):
            model.truncate("kaiser")


def test_the_items_of_a_batch_of_large_tables_can_be_monitored():
    X = table(1)
    exact = kl.stats.monitor(kl.fit(X, 4, solver="eigh"), X).q_limit
    for pca in reloaded(kl.fit_many([X, X], 4)):
        assert (pca.solver, pca.spectrum) == ("krylov", None)
        assert pca.truncate("kaiser").n_components == 3
        assert_allclose(kl.stats.monitor(pca, X).q_limit, exact, rtol=0.01)


@pytest.mark.parametrize("k", [1, 10])
def test_an_iteration_on_a_small_matrix_is_as_accurate_as_a_direct_solver(k):
    X = sparse.random_array((1000, 300), density=0.1, random_state=rng(0)).multiply(rng(1).random(300)).tocsr()
    vectors = np.linalg.eigh(np.cov(X.toarray().T))[1][:, ::-1][:, :k].T
    assert_allclose(np.abs(kl.fit(X, k, solver="krylov").components), np.abs(vectors), atol=1e-12)


def test_a_model_tells_its_kind_and_whether_its_rows_had_weights():
    X = rng(0).standard_normal((20, 3))
    gappy, counts = np.where(X > 1.5, np.nan, X), np.tile([0.5, 1.5], 10)
    for pca, expected in [
        (kl.fit(X), ("ordinary", False)),
        (kl.fit(X, counts=counts), ("ordinary", True)),
        (kl.Moments().update(X, weights=counts).fit(), ("ordinary", True)),
        (kl.fit_pairwise(X, kl.InverseDistance()), ("pairwise", False)),
        (kl.fit(gappy, 1, missing="fit"), ("gaps", False)),
        (kl.fit(X, 1, cell_weights=rng(1).random(X.shape)), ("cell_weights", False)),
    ]:
        state = reloaded(pca)._state
        assert (state["kind"], state["weighted"]) == expected


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_that_is_given_no_spectrum_asks_for_the_model(rule):
    with pytest.raises(TypeError, match="Pass the model"):
        rule(None)
