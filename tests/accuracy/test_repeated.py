"""Every item of a batch equals the fit of its rows."""

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from support import B, assert_orthonormal, correlated, exact_eigenvalues, lapack, rotation, run_python, with_spectrum

KINDS = ["plain", "plain", "offset", "graded", "constant", "dependent", "huge", "tiny", "trend", "rounded", "flat"]


def table(kind, rows, cols, rng):
    X = rng.standard_normal((rows, cols)) @ rng.standard_normal((cols, cols))
    match kind:
        case "offset":
            X += 1e9
        case "graded":
            X *= 10 ** rng.uniform(-6, 6, cols)
        case "constant":
            X[:, rng.random(cols) < 0.4] = 0.1
        case "dependent":
            X[:, -1] = X[:, : cols // 2].sum(axis=1)
        case "huge" | "tiny":
            X *= 1e200 if kind == "huge" else 1e-200
        case "trend":
            X[:8] += 1e6
        case "rounded":
            X = X.round()
        case "flat":
            X[:] = X[0]
    return X


def assert_same_model(item, pca, *, signs=True):
    k, ratios = pca.n_components, pca.explained_variance_ratio
    assert item.n_samples == pca.n_samples
    assert_allclose(item.explained_variance_ratio[:k], ratios, rtol=0, atol=1e-12)
    assert not item.eigenvalues[k:].any()
    assert_allclose(item.total_variance, pca.total_variance, rtol=1e-12)
    assert_allclose(item.relative_error**2, pca.relative_error**2, rtol=0, atol=1e-12)
    assert_allclose(item.scale, pca.scale, rtol=1e-12)
    spread = pca._true(np.sqrt(pca._state["variances"]), 1) * pca.scale
    assert (np.abs(item.mean - pca.mean) <= 1e-13 * spread + 3e-16 * np.abs(pca.mean)).all()
    assert_orthonormal(item.components)
    shares = np.append(pca._state["spectrum"] / (pca._state["total_variance"] or 1), 0)
    gaps = -np.diff(shares, prepend=2)
    apart = np.minimum(gaps[:k], gaps[1 : k + 1]) > 1e-4
    ours, theirs = item.components[:k][apart], pca.components[apart]
    assert_allclose(ours if signs else ours * np.sign((ours * theirs).sum(axis=1))[:, None], theirs, atol=1e-9)


@st.composite
def options(draw, cols):
    scale = draw(st.sampled_from([False, False, True, np.linspace(0.5, 3, cols)]))
    return {"center": draw(st.sampled_from([True, True, False])), "scale": scale, "ddof": draw(st.sampled_from([0, 1]))}


@settings(max_examples=150)
@given(st.data(), st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 32, 41]), st.integers(0, 2**32), st.booleans())
def test_each_item_equals_its_own_fit_whatever_its_neighbours(data, cols, seed, weighted):
    rng, chosen = np.random.default_rng(seed), data.draw(options(cols))
    tables = [table(rng.choice(KINDS), rng.integers(3, 90), cols, rng) for _ in range(rng.integers(1, 22))]
    weights = [rng.random(len(X)) * ((rng.random(len(X)) < 0.8) | (np.arange(len(X)) > len(X) - 4)) for X in tables]
    weights = weights if weighted else [None] * len(tables)
    k = data.draw(st.sampled_from([None, min(cols, 2)]))
    batch = kl.fit_many(tables, k, weights=weights if weighted else None, **chosen)
    for item, X, w in zip(batch, tables, weights, strict=True):
        pca, alone = kl.fit(X, k, weights=w, **chosen), kl.fit_many([X], k, weights=w, **chosen)
        assert_same_model(item, pca)
        assert item.rank == pca.rank or not chosen["center"]
        assert_array_equal(alone.eigenvalues[0], item.eigenvalues[: pca.n_components])
        assert_array_equal(alone.components[0][: pca.rank], item.components[: pca.rank])


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "columns": lambda x: np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2),
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": lambda x: np.concatenate([x, x], axis=2)[..., : x.shape[2]],
    "strided": lambda x: x.repeat(2, axis=2)[..., ::2],
}


@pytest.mark.parametrize("cols", [2, 3, 6, 8, 11, 32])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_every_layout_and_type_gives_the_same_bits(cols, dtype):
    stack = (100 * correlated(37 * 70, cols)).round().reshape(37, 70, cols)
    expected = kl.fit_many(stack)
    for layout in LAYOUTS.values():
        batch = kl.fit_many(layout(stack.astype(dtype)))
        assert_array_equal(batch.eigenvalues, expected.eigenvalues)
        assert_array_equal(batch.components, expected.components)


@pytest.mark.parametrize(
    ("rows", "cols"), [(5000, 2), (40000, 2), (4097, 24), (150, 112), (150, 113), (10, 33), (9, 300)]
)
def test_sizes_on_both_sides_of_each_change_of_route_agree_with_lapack(rows, cols):
    stack = correlated(3 * rows, cols).reshape(3, rows, cols)
    batch = kl.fit_many(stack, 2)
    for item, X in zip(batch, stack, strict=True):
        values, components = lapack(X)
        assert_allclose(item.spectrum, values[: len(item.spectrum)], rtol=0, atol=1e-12 * values[0])
        assert_allclose(item.components, components[:2], atol=1e-9)


def test_small_wide_problems_get_further_orthonormal_components():
    batch = kl.fit_many([correlated(4, 200), correlated(9, 200, seed=1)])
    assert batch.eigenvalues.shape == (2, 8)
    assert batch[0].rank == 3
    assert_orthonormal(batch.components[0])


@pytest.mark.parametrize("cols", [3, 6, 12])
def test_graded_and_nearly_dependent_columns_keep_their_small_eigenvalues(cols):
    graded = correlated(60, cols) * np.logspace(0, 12, cols)
    dependent = with_spectrum(np.logspace(0, -15.5, cols), 60, cols)
    batch = kl.fit_many([graded, dependent, correlated(60, cols)])
    assert_allclose(batch.eigenvalues[0], exact_eigenvalues(graded), rtol=1e-10)
    assert_allclose(batch.eigenvalues[1], exact_eigenvalues(dependent), rtol=1e-6)
    assert_allclose(kl.fit_many([dependent], 1).residual_variance, batch.eigenvalues[1, 1:].sum(), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_flat_neighborhoods_have_a_last_eigenvalue_of_exactly_zero(dtype):
    points = (np.random.default_rng(0).random((500, 2)) @ rotation(3, 2).T + 5).astype(dtype)
    batch = kl.fit_neighborhoods(points, KDTree(points).query(points, 12)[1])
    assert batch.eigenvalues[:, :2].all()
    assert not batch.eigenvalues[:, 2].any()
    assert not batch.transform(points, whiten=True)[:, 2].any()


def test_normals_in_map_coordinates_are_those_at_the_origin():
    xy = np.random.default_rng(0).random((2000, 2))
    offset = np.array([4.5e5, 5.4e6, 300])
    far = np.column_stack([xy, 0.02 * np.sin(9 * xy[:, 0])]) + offset
    near = far - offset
    indices = KDTree(near).query(near, 20)[1]
    ours, expected = kl.fit_neighborhoods(far, indices), [lapack(near[rows]) for rows in indices]
    assert_allclose(ours.components[:, 2], [components[2] for _, components in expected], atol=1e-12)
    assert_allclose(ours.eigenvalues, [values for values, _ in expected], rtol=1e-6)


def test_integers_near_two_to_the_sixty_lose_nothing():
    small = (10 * B).astype(np.int64).reshape(4, 50, 3)
    batch, expected = kl.fit_many(small + 2**60), kl.fit_many(small)
    assert_allclose(batch.eigenvalues, expected.eigenvalues, rtol=1e-12)
    assert_allclose(batch.transform(small + 2**60), expected.transform(small), atol=1e-11)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weighted", [False, True])
def test_groups_of_very_unequal_sizes_equal_their_fits(order, weighted):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(40) * 3 - 7, [30000, *rng.integers(3, 300, 39)]))
    X, weights = np.asarray(correlated(len(labels), 9), order=order), rng.random(len(labels))
    batch = kl.fit_groups(X, labels, weights=weights if weighted else None)
    for key, item in zip(batch.keys, batch, strict=True):
        assert_same_model(item, kl.fit(X[labels == key], weights=weights[labels == key] if weighted else None))


@settings(max_examples=60)
@given(st.data(), st.sampled_from([1, 3, 7, 12]), st.integers(0, 2**32), st.sampled_from([1, 1, 3, 16, 50]))
def test_each_window_equals_its_own_fit_up_to_sign(data, cols, seed, step):
    rng, chosen = np.random.default_rng(seed), data.draw(options(cols))
    X = table(rng.choice(KINDS), 500, cols, rng)
    weights = data.draw(st.sampled_from([None, rng.random(500) * (np.arange(500) % 7 != 4)]))
    window = data.draw(st.sampled_from([None, None, 4, 48, 51, 99, 130, 256, 10**9]))
    halflife = None if window else data.draw(st.sampled_from([0.7, 10, 300]))
    least = data.draw(st.sampled_from([3, min(window or 77, 500)]))
    batch = kl.fit_rolling(X, window=window, halflife=halflife, step=step, min_periods=least, weights=weights, **chosen)
    assert_array_equal(batch.keys, np.arange(least - 1, 500, step))
    for i in {0, len(batch) - 1, *rng.integers(len(batch), size=25)}:
        rows = np.arange(max(batch.keys[i] + 1 - (window or 500), 0), batch.keys[i] + 1)
        masses = None if weights is None else weights[rows]
        if halflife:
            masses = 0.5 ** ((rows[-1] - rows) / halflife) * (1 if masses is None else masses)
        assert_same_model(batch[i], kl.fit(X[rows], weights=masses, **chosen), signs=False)


@pytest.mark.parametrize("window", [10, 150])
@pytest.mark.parametrize("value", [1e12, 1e300, np.nan])
def test_a_wild_value_touches_only_the_windows_that_hold_it(window, value):
    X = correlated(700, 4)
    clean = kl.fit_rolling(X, window=window)
    X[300, 1] = value
    batch = kl.fit_rolling(X, window=window, errors="mark")
    holds = (batch.keys >= 300) & (batch.keys < 300 + window)
    assert_array_equal(batch.ok, ~holds | (not np.isnan(value)))
    assert_array_equal(batch.eigenvalues[~holds], clean.eigenvalues[~holds])


@pytest.mark.parametrize("memory", [{"window": 20}, {"window": 130}, {"halflife": 25}])
def test_no_window_depends_on_a_later_row(memory):
    X = correlated(600, 8)
    whole = kl.fit_rolling(X, 3, **memory)
    for end in (131, 150, 333):
        early = kl.fit_rolling(X[:end], 3, **memory)
        assert_array_equal(early.components, whole.components[: len(early)])
        assert_array_equal(early.eigenvalues, whole.eigenvalues[: len(early)])


def test_long_series_stay_right_from_one_wave_of_windows_to_the_next():
    X = correlated(2500, 64)
    batch = kl.fit_rolling(X, 1, window=2100, min_periods=10)
    for i in range(0, len(batch), 199):
        assert_same_model(batch[i], kl.fit(X[max(i - 2090, 0) : i + 10], 1), signs=False)
    assert_allclose(kl.fit_rolling(X, 1, window=2100).eigenvalues, batch.eigenvalues[2090:], rtol=1e-13)


def test_signs_follow_a_slowly_turning_direction():
    rng, angles = np.random.default_rng(0), np.linspace(0, 4 * np.pi, 4000)
    X = rng.normal(0, 5, (4000, 1)) * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.1, (4000, 2))
    components = kl.fit_rolling(X, window=60).components
    assert ((components[1:] * components[:-1]).sum(axis=2) > 0.9).all()


@pytest.mark.parametrize("size", [1, 2, 3, 8, 20, 65])
def test_jacobi_solves_each_matrix_of_a_stack_at_any_magnitude(size):
    A = np.random.default_rng(0).standard_normal((2, 10, size, size))
    A, units = A + A.swapaxes(-1, -2), np.array([1, 1e300, 1e-300, 1, 0] * 2)[:, None]
    values, vectors = kl.linalg.jacobi_eigh(A * units[..., None])
    assert (np.abs(values - np.linalg.eigvalsh(A)[..., ::-1] * units) <= 1e-13 * size * units).all()
    for i in range(10):
        assert_allclose(vectors[1, i], kl.linalg.jacobi_eigh(A[1, i] * units[i])[1], atol=1e-10)


def test_threads_change_no_bit_and_instruction_sets_only_rounding():
    code = """
import numpy as np, karhunen as kl
X = np.random.default_rng(0).standard_normal((24000, 7))
X[:9000, 6] = X[:9000, 0] + X[:9000, 1]
labels = np.arange(24000) ** 2 // 10**7
for batch in kl.fit_many(X.reshape(-1, 20, 7)), kl.fit_groups(X, labels), kl.fit_rolling(X, 2, window=99, step=3):
    print(*batch.eigenvalues[::7].ravel().tolist(), *batch.components[::7, 0].ravel().tolist())
"""
    one = run_python(code, KARHUNEN_NUM_THREADS="1")
    assert one == run_python(code, KARHUNEN_NUM_THREADS="7")
    for simd in ("baseline", "avx2"):
        other = run_python(code, KARHUNEN_SIMD=simd)
        assert_allclose(np.array(other.split(), float), np.array(one.split(), float), rtol=0, atol=1e-10)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_scattered_groups_of_a_large_table_are_the_same_in_fortran_order(dtype):
    X = correlated(220_001, 5).astype(dtype)
    X[:, 4] = X[:, 0] + X[:, 1]
    labels = np.random.default_rng(0).integers(500, size=len(X))
    by_rows, by_columns = kl.fit_groups(X, labels), kl.fit_groups(np.asfortranarray(X), labels)
    assert_array_equal(by_columns.eigenvalues, by_rows.eigenvalues)
    assert_array_equal(by_columns.components, by_rows.components)
    X[200_000, 3] = np.nan
    with pytest.raises(ValueError, match="row 200000, column 3"):
        kl.fit_groups(np.asfortranarray(X), labels)
