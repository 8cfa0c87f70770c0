"""Kernel PCA and scaling: tables, files, threads, errors and the Shepard diagram."""

import io
import pickle

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from support import correlated, run_python

X = correlated(12, 3)
D, NAMES = squareform(pdist(X, "cityblock")), [*"abcdefghijkl"]
LABELLED, FRAME = pd.DataFrame(D, NAMES, NAMES), pd.DataFrame(X, NAMES, [*"xyz"])
FITS = {
    **{name: (kl.fit_mds, LABELLED, {"method": name}) for name in ("classical", "metric", "nonmetric")},
    **{name: (kl.fit_kernel, FRAME, {"kernel": name, "scale": True}) for name in ("rbf", "poly", "cosine", "linear")},
    "landmarks": (kl.fit_kernel, FRAME, {"landmarks": 5}),
    "precomputed": (kl.fit_kernel, np.exp(-LABELLED), {"kernel": "precomputed"}),
}


def changed(matrix, value, *places):
    copy = matrix.copy()
    for place in places or [(1, 4), (4, 1)]:
        (copy.iloc if isinstance(copy, pd.DataFrame) else copy)[place] = value
    return copy


@pytest.mark.parametrize("name", FITS)
def test_a_result_matches_columns_by_name_and_survives_saving(name):
    fit, table, options = FITS[name]
    result = fit(table, 2, **options)
    expected = result.transform(table.to_numpy())
    assert result.table().to_pandas().index.tolist() == NAMES
    assert_array_equal(result.transform(table.iloc[3]), expected[3], strict=True)
    assert result.transform(table[:0]).shape == (0, 2)
    result.save(file := io.BytesIO())
    for copy in (kl.load(file, type(result)), pickle.loads(pickle.dumps(result))):
        placed = copy.transform(table.iloc[:, ::-1])
        assert (placed.index.tolist(), placed.columns.tolist()) == (NAMES, list(result.summary().index))
        assert_array_equal(placed, expected)
        assert_array_equal(copy.transform(pl.from_pandas(table)).to_numpy(), expected)
        assert (repr(copy), repr(copy.summary())) == (repr(result), repr(result.summary()))


@pytest.mark.parametrize(("name", "field"), [("rbf", "centers"), ("classical", "offsets"), ("nonmetric", "curve")])
def test_a_file_whose_shapes_disagree_is_refused(name, field):
    fit, table, options = FITS[name]
    fit(table, 2, **options).save(file := io.BytesIO())
    arrays = dict(np.load(io.BytesIO(file.getvalue())))
    np.savez(damaged := io.BytesIO(), **arrays | {field: arrays[field][:-1]})
    with pytest.raises(ValueError, match="damaged or inconsistent"):
        kl.load(damaged)


def test_the_points_of_square_tables_are_matched_by_label():
    weights = 1 / LABELLED
    expected = kl.fit_mds(D, method="metric", pair_weights=weights.to_numpy())
    found = kl.fit_mds(LABELLED.iloc[:, ::-1], method="metric", pair_weights=weights.iloc[::-1])
    assert_array_equal(found.coordinates, expected.coordinates)
    assert found.labels == kl.fit_mds(pl.from_pandas(LABELLED)).labels == tuple(NAMES)
    assert expected.labels is kl.fit_mds(pd.DataFrame(D)).labels is None


def test_rounding_in_a_matrix_is_no_error():
    noisy = D + 1e-15 * np.random.default_rng(0).standard_normal(D.shape)
    assert_allclose(kl.fit_mds(noisy).coordinates, kl.fit_mds(D.astype(np.float32)).coordinates, atol=1e-5)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1000), (np.float32, 3)])
def test_distances_that_were_computed_from_products_are_no_error(dtype, offset):
    rows = (np.tile(correlated(20, 3), (2, 1)) + 1e-6 * np.arange(40)[:, None] + offset).astype(dtype)
    norms = np.square(rows).sum(axis=1)
    given = np.sqrt(np.abs(-2 * np.einsum("ik,jk->ij", rows, rows) + norms + norms[:, None]))
    given[np.diag_indices(40)] = given[0, 20] = np.sqrt(np.spacing(norms.max()))
    mds = kl.fit_mds(given)
    assert_allclose(mds.coordinates, kl.fit_mds(pdist(rows)).coordinates, atol=1e-4)
    assert_allclose(mds.transform(given - dtype(1e-9 * 1e3 ** (dtype is np.float32))), mds.coordinates, atol=1e-4)


@pytest.mark.parametrize("place", [(0, 1), (9, 3), (5, 130), (290, 140), (100, 300), (300, 299)])
@pytest.mark.parametrize(
    ("wrong", "mirrored", "message"),
    [(2, 1, "not symmetric"), (np.nan, 1, "not symmetric"), (np.nan, np.nan, "every pair"), (-3, -3, "negative")],
)
def test_one_wrong_pair_is_found_wherever_it_lies(place, wrong, mirrored, message):
    given = 1 - np.eye(301)
    given[place], given[place[::-1]] = wrong, mirrored
    with pytest.raises(ValueError, match=message) as caught:
        kl.fit_mds(given)
    assert f"point {min(place)} and point {max(place)}" in str(caught.value)


@pytest.mark.parametrize("fit", [kl.fit_kernel, kl.fit_ica, kl.fit_pursuit])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_rows_give_what_dense_ones_do(fit, form):
    rows = np.random.default_rng(0).poisson(np.linspace(0.1, 0.9, 6), (200, 6)).astype(np.float32)
    assert_allclose(fit(form(rows), 2).transform(form(rows)), fit(rows, 2).transform(rows), atol=1e-5)
    rows[3, 4] = np.nan
    with pytest.raises(ValueError, match="missing a value at row 3, column 4") as caught:
        fit(form(rows), 2)
    assert 'missing="fit" to' not in str(caught.value)


@pytest.mark.parametrize(
    ("fit", "given", "options", "unit"),
    [
        (kl.fit_kernel, X, {}, "pass"),
        (kl.fit_kernel, X, {"landmarks": 5}, "5landmark"),
        (kl.fit_kernel, np.exp(-D), {"kernel": "precomputed"}, "pass"),
        (kl.fit_mds, D, {}, "step"),
    ],
)
def test_progress_is_counted_on_a_bar(fit, given, options, unit, capsys):
    fit(given, 2, progress=True, **options)
    last = capsys.readouterr().err.split("\r")[-1]
    assert unit in last
    assert ": 0" not in last


def test_the_bits_do_not_depend_on_the_threads():
    rows, threads, found = correlated(900, 4), kl.build_info()["threads"], []
    given = pdist(rows[:420], "cityblock")
    try:
        for count in (1, 3):
            kl.set_threads(count)
            parts = [kl.fit_kernel(rows, 3, landmarks=most).transform(rows) for most in (None, 100)]
            parts += [kl.fit_mds(given, 3, method=name).coordinates for name in ("classical", "metric", "nonmetric")]
            found.append(np.vstack(parts))
    finally:
        kl.set_threads(threads)
    assert_array_equal(*found)


def test_ctrl_c_ends_a_long_fit():
    run_python(
        """
import _thread, threading, karhunen as kl, numpy as np
X = np.random.default_rng(0).random((2_000_000, 1))
for fit in (lambda: kl.fit_kernel(X[:300_000], 2), lambda: kl.fit_mds(X[: 2000 * 1999 // 2, 0], 9, method="nonmetric")):
    threading.Timer(0.2, _thread.interrupt_main).start()
    try:
        fit()
    except KeyboardInterrupt:
        continue
    raise SystemExit("The fit ran to its end.")
"""
    )


APART = np.where(np.equal.outer(*[np.arange(12) < 5] * 2), D, np.nan)
METRIC, PRECOMPUTED = {"method": "metric"}, {"kernel": "precomputed"}


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (changed(LABELLED, 99, (1, 4)), {}, "not symmetric.* between 'b' and 'e'"),
        (changed(D, np.nan, (4, 1)), METRIC, "not symmetric.* between point 1 and point 4"),
        (changed(D, -1), {}, "-1.0 between point 1 and point 4, but a dissimilarity cannot be negative"),
        (changed(D * 1e9, -1), {}, "-1.0 between point 1 and point 4"),
        (np.tril(D), {}, r"only one is filled in, np.fmax\(D, D.T\)"),
        ([1, -2, 3], {}, "-2.0 between point 0 and point 2"),
        (changed(D, np.inf), METRIC, "inf between point 1 and point 4.*NaN"),
        (changed(D, np.nan), {}, 'classical scaling needs every pair. Pass method="metric"'),
        (np.exp(-D), {}, "diagonal must be 0"),
        (APART, METRIC, "disconnected.* point 0 and point 5"),
        ([np.nan] * 3, {"method": "nonmetric"}, "disconnected"),
        (D, METRIC | {"pair_weights": ~np.isnan(APART)}, "disconnected.*weights above 0"),
        (D, METRIC | {"pair_weights": changed(D, -1)}, "pair_weights has -1.0 between point 1 and point 4"),
        (D, METRIC | {"pair_weights": changed(D, np.inf)}, "pair_weights has inf"),
        (D, METRIC | {"pair_weights": [1, 2, 3]}, "for 3 points, but D has 12"),
        (D, {"pair_weights": D}, "weighs all pairs alike"),
        (X, {}, "square matrix.*pdist"),
        ([1, 2], {}, "condensed matrix"),
        ([[0]], {}, "at least two"),
        (LABELLED.rename(columns={"a": "z"}), {}, "other labels on its rows"),
        (D, {"n_components": 13}, "only 12 points"),
        (D, {"method": "smacof"}, "method must be one of"),
    ],
)
def test_scaling_says_what_is_wrong(given, options, message):
    with pytest.raises(ValueError, match=message):
        kl.fit_mds(given, **options)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (changed(FRAME, np.nan, (2, 1)), {}, "missing a value at row 2, column 'y'"),
        (X[:1], {}, "at least two"),
        (np.broadcast_to(1.0, (10**6 + 1, 1)), {}, "at most 1,000,000. Pass landmarks"),
        (X, {"gamma": 0}, "gamma must be finite and above 0"),
        (X, {"landmarks": 1}, "at least n_components"),
        (X, {"kernel": "poly", "coef0": -1, "landmarks": 5}, "positive semi-definite"),
        (X * 1e120, {"kernel": "poly", "gamma": 1}, "too large for float64"),
        (X * 1e120, {"kernel": "poly", "gamma": 1, "landmarks": 5}, "too large for float64"),
        (X, PRECOMPUTED, "square matrix"),
        (changed(D, 99, (1, 4)), PRECOMPUTED, "not symmetric"),
        (changed(D, np.nan, (2, 2)), PRECOMPUTED, r"nan at index \(2, 2\)"),
        (D, PRECOMPUTED | {"scale": True}, "no rows to scale"),
    ],
)
def test_kernel_pca_says_what_is_wrong(given, options, message):
    with pytest.raises(ValueError, match=message):
        kl.fit_kernel(given, 2, **options)


@pytest.mark.parametrize(
    ("name", "new", "message"),
    [
        ("classical", changed(D, np.nan), "row 1, column 'e', but classical scaling needs every pair"),
        ("classical", D * 1e200, "too far from the fitted points"),
        ("metric", D * 1e200, "too far from the fitted points"),
        ("metric", -D, "not negative"),
        ("nonmetric", np.full(12, np.nan), "Row 0 of D_new has no known pair"),
        ("metric", D[:, :5], "5 columns, but 12 points"),
        ("rbf", [0, np.inf, 0], "infinite value at row 0, column 'y'"),
        ("rbf", D, "12 columns, but 3"),
        ("poly", X * 1e200, "too far from the fitted points"),
        ("precomputed", changed(D, np.nan), "must be finite"),
    ],
)
def test_transform_says_what_is_wrong(name, new, message):
    fit, table, options = FITS[name]
    with pytest.raises(ValueError, match=message):
        fit(table, 2, **options).transform(new)


@pytest.mark.parametrize("method", ["metric", "nonmetric"])
def test_a_shepard_diagram_has_a_point_for_each_known_pair_and_a_rising_line(method):
    given = changed(LABELLED, np.nan)
    mds = kl.fit_mds(given, method=method)
    ax = kl.plot.shepard(mds, given.iloc[::-1, ::-1], ax=Figure().add_subplot())
    expected = np.column_stack([squareform(given, checks=False), pdist(mds.coordinates)])
    assert_allclose(ax.collections[0].get_offsets(), expected[~np.isnan(expected[:, 0])])
    line = ax.lines[0].get_xydata()
    assert (np.diff(line, axis=0) >= 0).all()
    assert line[-1, 0] == pytest.approx(np.nanmax(given))
