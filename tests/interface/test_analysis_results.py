"""The results of the analysis are immutable and labelled, and bad requests are refused with a remedy."""

import copy
import pickle
from html.parser import HTMLParser

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from support import B, correlated

X = pd.DataFrame(B, [f"r{i}" for i in range(len(B))], ["<b>x</b>", "$y$", "z"])
Y = X["z"] + X["$y$"] ** 2
PCA = kl.fit(X, 2, scale=True)
SINGULAR = np.column_stack([B, B[:, 0] + B[:, 1]])
GAP = X.mask(X.eq(B[7, 2]))

RESULTS = {
    "rotation": (lambda: kl.rotate(PCA, "promax"), "loadings"),
    "rotated loadings": (lambda: kl.rotate(PCA.table()), "factor_correlations"),
    "regression": (lambda: kl.regress(kl.rotate(PCA), X, Y), "feature_coefficients"),
    "clustering": (lambda: kl.cluster(X), "labels"),
    "kmo": (lambda: kl.stats.kmo(kl.fit(X)), "per_feature"),
    "loading tests": (lambda: kl.stats.loading_tests(PCA), "p_value"),
    "bootstrap": (lambda: kl.stats.bootstrap(X, 2, draws=9), "loadings"),
    "quality": (lambda: kl.stats.row_quality(PCA, X), "cos2"),
    "monitoring": (lambda: kl.stats.monitor(PCA, X), "q_contributions"),
    "table": (PCA.summary, "values"),
}
FEATURES, FACTORS = [*X.columns], ["PC1", "PC2"]
TABLES = {
    "summary": (PCA.summary, FACTORS),
    "loadings": (PCA.table, FEATURES),
    "components": (lambda: PCA.table("components"), FEATURES),
    "communalities": (lambda: PCA.table("communalities"), FEATURES),
    "rotation": (lambda: kl.rotate(PCA).summary(), FEATURES),
    "rotated frame": (lambda: kl.rotate(PCA.table().to_pandas()).summary(), FEATURES),
    "factors": (lambda: kl.rotate(PCA, "oblimin").table("factor_correlations"), FACTORS),
    "regression": (lambda: kl.regress(PCA, X, Y).summary(), ["intercept", *FACTORS]),
    "equation": (lambda: kl.regress(PCA, X, Y).table("feature_coefficients"), ["intercept", *FEATURES]),
    "clusters": (lambda: kl.cluster(X, n_clusters=2).summary(), [0, 1]),
    "members": (lambda: kl.cluster(X).table(), X.index),
    "kmo": (lambda: kl.stats.kmo(kl.fit(X)).table(), FEATURES),
    "loading tests": (lambda: kl.stats.loading_tests(PCA).table(), FEATURES),
    "bootstrap": (lambda: kl.stats.bootstrap(X, 1, draws=9).table("loadings"), [(x, "PC1") for x in FEATURES]),
    "quality": (lambda: kl.stats.row_quality(PCA, X).table(), X.index),
    "monitoring": (lambda: kl.stats.monitor(PCA, X).summary(), X.index),
    "contributions": (lambda: kl.stats.monitor(PCA, X).table("t2_contributions"), X.index),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_immutable_and_survives_pickle_and_copy(name):
    make, field = RESULTS[name]
    result = make()
    for twin in (result, pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert_array_equal(getattr(twin, field), getattr(result, field))
        assert repr(twin) == repr(result)
        assert not getattr(twin, field).flags.writeable
        with pytest.raises(AttributeError):
            setattr(twin, field, 0)


@pytest.mark.parametrize(("name", "field"), [("rotation", "matrix"), ("regression", "coefficients")])
def test_fields_of_the_wrong_shape_make_no_result(name, field):
    kind, (fields,) = RESULTS[name][0]().__reduce__()
    for wrong in (fields[field][:1], fields[field].astype(int), None):
        with pytest.raises(ValueError, match=field):
            kind(fields | {field: wrong})


def test_results_do_not_follow_later_changes_of_their_input():
    loadings, rows = PCA.loadings.copy(), B.copy()
    rotation, monitoring = kl.rotate(loadings), kl.stats.monitor(PCA, rows)
    table = kl.Table(rows, range(len(B)), FEATURES, "Rows")
    loadings[:], rows[:] = 0, 0
    assert_allclose(rotation.loadings, kl.rotate(PCA).loadings)
    assert_allclose(monitoring.q_contributions.sum(axis=1), monitoring.q)
    assert_array_equal(table, B)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_has_its_labels_in_every_library_and_keeps_them_as_text_in_html(name):
    make, labels = TABLES[name]
    table, tags = make(), set()
    frame = table.to_pandas()
    assert ([*frame.index], tuple(frame.columns)) == ([*labels], table.columns)
    assert_array_equal(frame, table.values)
    assert table.to_polars().to_dicts() == table.to_arrow().to_pylist()
    assert_array_equal(table.to_polars().drop(table._levels), table.values)
    assert table[labels[-1], table.columns[0]] == table[table.columns[0]][-1] == table.values[-1, 0]
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(table._repr_html_())
    assert tags <= {"table", "caption", "thead", "tbody", "tr", "th", "td", "p", "span"}
    assert "$y$" not in table._repr_html_()


def test_a_large_table_prints_short():
    pca = kl.fit(pd.DataFrame(correlated(80, 500)).add_prefix("a very long name\n" * 5), 60)
    for table in (pca.summary(), pca.table(), kl.rotate(pca.truncate(15)).summary()):
        lines = str(table).splitlines()
        assert len(lines) < 30
        assert max(map(len, lines)) <= 120
        assert len(table._repr_html_()) < 12_000
        assert f"{len(table)} rows" in str(table)


def test_columns_line_up_whatever_their_numbers_and_letters():
    table = kl.Table([[1234.56, 1e-9, 3], [-np.inf, 0.5, np.nan]], ["温度", "t"], ["a", "b", "c"], "T", notes=["N"])
    assert str(table).splitlines() == [
        "T",
        "           a          b    c",
        "温度  1234.6  1.000e-09    3",
        "t       -inf     0.5000  nan",
        "N",
    ]


NO_SIZE = kl.fit_covariance(np.cov(B.T))
TOP = kl.fit(correlated(100, 30), 2, scale=True, solver="power")
REFUSALS = [
    (lambda: kl.stats.bartlett(kl.fit(SINGULAR, scale=True)), "singular.*Drop"),
    (lambda: kl.stats.bartlett(kl.fit(SINGULAR)), "singular.*Drop"),
    (lambda: kl.stats.bartlett(kl.fit(SINGULAR, 1, scale=True)), "singular.*Drop"),
    (lambda: kl.stats.bartlett(kl.fit(SINGULAR.astype("f4"), 1, scale=True)), "singular.*Drop"),
    (lambda: kl.stats.bartlett(kl.fit_covariance(np.corrcoef(SINGULAR.T), n_samples=200)), "singular.*Drop"),
    (lambda: kl.stats.wilks(kl.fit(B * [1, 1e6, 1e12], 1)), "scale=True"),
    (lambda: kl.stats.bartlett(kl.fit(B[:3], scale=True)), "more rows"),
    (lambda: kl.stats.bartlett(kl.fit(X.assign(z=1))), "'z' is constant"),
    (lambda: kl.stats.bartlett(kl.fit(B[:, :1])), "at least 2 columns"),
    (lambda: kl.stats.bartlett(kl.fit(B, center=False)), "center=True"),
    (lambda: kl.stats.bartlett(NO_SIZE), "n_samples="),
    (lambda: kl.stats.bartlett(kl.fit_pairwise(B, kl.InverseDistance())), "pairwise"),
    (lambda: kl.stats.monitor(kl.fit_pairwise(B, kl.InverseDistance(), 2), B), "pairwise"),
    (lambda: kl.stats.bartlett(TOP), 'solver="eigh"'),
    (lambda: kl.stats.kmo(PCA), "n_components=None"),
    (lambda: kl.stats.kmo(kl.fit(SINGULAR, scale=True)), "singular"),
    (lambda: kl.stats.equal_eigenvalues(kl.fit(SINGULAR, 1), 1, 4), "Lower stop"),
    (lambda: kl.stats.equal_eigenvalues(PCA, 1, 2), "stop must be"),
    (lambda: kl.stats.equal_eigenvalues(TOP, 1, 5), 'solver="eigh"'),
    (lambda: kl.stats.eigenvalue_intervals(PCA, 95), "level"),
    (lambda: kl.stats.loading_tests(kl.fit(B[:2])), "more than 2 rows"),
    (lambda: kl.stats.monitor(kl.fit(B[:3]), B, training=True), "more than 3 rows"),
    (lambda: kl.stats.monitor(TOP, np.ones(30)), 'solver="eigh"'),
    (lambda: kl.stats.monitor(kl.fit(np.ones((9, 3))), B), "constant"),
    (lambda: kl.stats.monitor(PCA, GAP), "row 7, column 'z'.*missing=.fit."),
    (lambda: kl.stats.row_quality(NO_SIZE, B), "mean="),
    (lambda: kl.stats.row_quality(PCA, X, weights=-Y), "negative"),
    (lambda: kl.stats.supplementary(PCA, X, GAP), "Y is missing a value at row 7, column 'z'"),
    (lambda: kl.stats.supplementary(PCA, X, Y[::-1]), "index of Y"),
    (lambda: kl.stats.supplementary(PCA, B, B[1:]), "same rows"),
    (lambda: kl.stats.bootstrap(GAP, 2), "row 7, column 'z'"),
    (lambda: kl.stats.bootstrap(B, 4), "at most 3"),
    (lambda: kl.select.parallel(GAP), "row 7, column 'z'"),
    (lambda: kl.select.parallel(B[:1]), "at least two"),
    (lambda: kl.select.parallel(B, draws=0), "draws"),
    (lambda: kl.select.clusters([1.0]), "at least 2 merges"),
    (lambda: kl.select.clusters([1, -1, 2]), "negative"),
    (lambda: kl.rotate(PCA, "equamax"), "'varimax'"),
    (lambda: kl.rotate([[1, np.nan]]), "finite"),
    (lambda: kl.rotate([[1, 2], [2, 4], [3, 6]], "oblimin"), "fewer components"),
    (lambda: kl.rotate(PCA.loadings).transform(B), "only loadings"),
    (lambda: kl.rotate(NO_SIZE).transform(B), "mean="),
    (lambda: kl.regress(PCA, X, Y[::-1]), "index of y"),
    (lambda: kl.regress(PCA, X, Y.to_numpy()[1:]), "one number for each"),
    (lambda: kl.regress(PCA, X, GAP["z"]), "y has nan at row 7"),
    (lambda: kl.regress(PCA, X, Y * 0), "y that varies"),
    (lambda: kl.regress(PCA, X[:3], Y[:3]), "at least 4 rows"),
    (lambda: kl.regress(PCA, B[:, :1] * [1, 2, 3], Y), "depend on the others"),
    (lambda: kl.regress(PCA, B * 0 + 0.1, Y), "constant"),
    (lambda: kl.regress(kl.fit(SINGULAR), SINGULAR, Y), r"truncate\(3\)"),
    (lambda: kl.regress(PCA, B * 1e200, Y), "units"),
    (lambda: kl.stats.row_quality(PCA, B * 1e200), "units"),
    (lambda: kl.stats.supplementary(PCA, B * 1e200, Y), "units"),
    (lambda: kl.cluster(GAP), "row 7, column 'z'"),
    (lambda: kl.cluster(B[:2]), "n_clusters"),
    (lambda: kl.cluster(B, n_clusters=201), "from 1 to 200"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS)
def test_what_cannot_be_computed_is_refused_with_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("call", [kl.stats.bartlett, kl.stats.kmo, lambda data: kl.regress(data, X, Y)])
def test_data_in_place_of_a_model_is_a_type_error(call):
    with pytest.raises(TypeError, match=r"kl\.fit"):
        call(X)


@pytest.mark.parametrize(
    "call",
    [
        lambda: kl.cluster(np.broadcast_to(1.0, (10**7, 2))),
        lambda: kl.stats.bootstrap(B, 2, draws=10**14),
        lambda: kl.select.parallel(B, draws=10**14),
        lambda: kl.select.parallel(np.broadcast_to(1.0, (10**11, 9))),
    ],
)
def test_an_impossible_size_is_a_memory_error(call):
    with pytest.raises(MemoryError, match="GB"):
        call()


def test_sparse_rows_give_the_results_of_their_dense_copy():
    dense = np.maximum(B, 0)
    calls = [
        lambda rows: kl.rotate(PCA, "promax").transform(rows),
        lambda rows: kl.regress(PCA, rows, Y).predict(rows),
        lambda rows: kl.stats.monitor(PCA, rows).q,
        lambda rows: kl.stats.row_quality(PCA, rows).cos2,
        lambda rows: kl.stats.supplementary(PCA, rows, Y),
    ]
    for call in calls:
        assert_allclose(call(csr_array(dense)), call(dense), atol=1e-12)
