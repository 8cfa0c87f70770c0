"""Cells that take no part in a fit are no reason to refuse a call, and do not change its answer."""

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
FULL = RNG.standard_normal((80, 2)) @ RNG.standard_normal((2, 5)) + 0.3 * RNG.standard_normal((80, 5))
GAPS = RNG.random(FULL.shape) < 0.1
X, Y, WEIGHTS = np.where(GAPS, np.nan, FULL), RNG.standard_normal(80), RNG.random(FULL.shape) + 0.1
COLUMNS = {
    "arrow": lambda rows: pa.array(rows, pa.list_(pa.float64())),
    "polars": lambda rows: pl.Series(rows, dtype=pl.List(pl.Float64)),
    "arrow in pandas": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
}
TABLES = {"table": lambda rows: pa.table({"v": COLUMNS["arrow"](rows)})}
STEPS = {
    "transform": lambda pca, rows: pca.transform(rows),
    "reconstruct": lambda pca, rows: np.asarray(pca.reconstruct(rows))[:, :5],
    "residuals": lambda pca, rows: np.asarray(pca.residuals(rows))[:, :5],
    "rotate": lambda pca, rows: kl.rotate(pca).transform(rows),
    "regress": lambda pca, rows: kl.regress(pca, rows, Y).predict(rows),
    "monitor": lambda pca, rows: kl.stats.monitor(pca, rows).q,
    "row_quality": lambda pca, rows: kl.stats.row_quality(pca, rows).cos2,
    "supplementary": lambda pca, rows: kl.stats.supplementary(pca, rows, Y),
}


@pytest.mark.parametrize("make", [np.asarray, pd.DataFrame, lambda cells: pd.DataFrame(cells).astype("Float64")])
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_imputed_rows_are_complete_although_a_column_stays_empty(step, make):
    rows = make(np.column_stack([X, np.full(80, np.nan)]))
    pca, without = kl.fit(rows, 2, missing="fit"), kl.fit(X, 2, missing="fit")
    filled = pca.impute(rows)
    assert_allclose(step(pca, filled), step(without, without.impute(X)), atol=1e-6)
    assert np.isnan(np.asarray(filled)[:, 5]).all()


@pytest.mark.parametrize("filler", [np.nan, np.inf, -1, 1e6])
@pytest.mark.parametrize("missing", ["fit", "drop"])
@pytest.mark.parametrize("rows", [X, np.ma.masked_array(FULL, GAPS)], ids=["nan", "masked"])
def test_the_weight_of_a_gap_is_ignored(rows, missing, filler):
    given, zeros = np.where(GAPS, filler, WEIGHTS), np.where(GAPS, 0, WEIGHTS)
    pca, expected = (kl.fit(rows, 2, missing=missing, cell_weights=weights) for weights in (given, zeros))
    assert_array_equal(pca.eigenvalues, expected.eigenvalues)
    assert_array_equal(*(pca.transform(rows, missing="fit", cell_weights=weights) for weights in (given, zeros)))


@pytest.mark.parametrize(("rows", "missing"), [(FULL, "raise"), (X, "fit")])
def test_a_column_of_weight_zero_takes_no_part_in_tests_and_limits(rows, missing):
    pca = kl.fit(rows, scale=True, column_weights=[1, 1, 0, 1, 1], missing=missing)
    without = kl.fit(np.delete(rows, 2, axis=1), scale=True, missing=missing)
    assert_allclose(kl.stats.bartlett(pca).statistic, kl.stats.bartlett(without).statistic)
    assert_allclose(kl.stats.kmo(pca).per_feature, np.insert(kl.stats.kmo(without).per_feature, 2, np.nan))
    for count in (2, 4):
        result = kl.stats.monitor(pca.truncate(count), FULL)
        expected = kl.stats.monitor(without.truncate(count), np.delete(FULL, 2, axis=1))
        assert_allclose(result.q_limit, expected.q_limit)
        assert_array_equal(result.flagged, expected.flagged)


@pytest.mark.parametrize("make", (COLUMNS | TABLES).values(), ids=COLUMNS | TABLES)
def test_chunks_of_no_vectors_or_only_null_ones_are_dropped(make):
    chunks = [make(rows) for rows in ([], [None] * 2, FULL[:30].tolist(), [], [None], FULL[30:].tolist())]
    expected, moments = kl.fit(FULL, 2).eigenvalues, kl.Moments()
    for chunk in chunks:
        moments.update(chunk, missing="drop")
    assert_allclose(moments.fit(2).eigenvalues, expected)
    assert_allclose(kl.fit_chunks(iter(chunks), 2, missing="drop").eigenvalues, expected)
    with pytest.raises(ValueError, match=r"null|missing"):
        kl.fit_chunks(chunks[2:], 2)


@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_vectors_that_show_no_length_have_that_of_the_model(make):
    pca = kl.fit(FULL, 2)
    assert pca.transform(make([])).shape == (0, 2)
    assert_allclose(pca.impute(make([None] * 3)), np.tile(pca.mean, (3, 1)), atol=1e-6)
    with pytest.raises(ValueError, match="missing a value at row 0"):
        pca.transform(make([None]))


def test_supplementary_has_a_row_for_each_entry_of_a_vector():
    pca, further = kl.fit(FULL, 2), pd.DataFrame({"y": Y, "v": list(FULL[:, :2])})
    table = kl.stats.supplementary(pca, FULL, further)
    assert table.index.tolist() == ["y", "v[0]", "v[1]"]
    assert_allclose(table[1:], pca.correlations[:2])
