"""Dask arrays and frames give the fit of the same rows in memory."""

import os
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import karhunen as kl
import karhunen.dask as kd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from support import B, correlated

X = correlated(700, 5) + 1e6
FRAME = pd.DataFrame(X, columns=list("abcde"), index=np.arange(700) * 2)
WEIGHTS, COUNTS = np.linspace(0, 3, 700), np.arange(700) % 3


def assert_same_model(actual, expected):
    assert (actual.n_samples, actual.feature_names) == (expected.n_samples, expected.feature_names)
    assert_allclose(actual.eigenvalues, expected.eigenvalues, rtol=1e-12)
    assert_allclose(actual.components, expected.components, atol=1e-11)
    assert_allclose(actual.mean, expected.mean, rtol=1e-14)


@pytest.mark.parametrize("chunks", [-1, (10, 5), (300, 2), ((0, 1, 699, 0), 5)])
@pytest.mark.parametrize("options", [{}, {"n_components": 2, "scale": True, "ddof": 0}])
def test_an_array_in_any_blocks_gives_the_fit_in_memory(chunks, options):
    assert_same_model(kd.fit(da.from_array(X, chunks), **options), kl.fit(X, **options))


def test_weights_follow_the_rows_whatever_their_blocks():
    pca = kd.fit(da.from_array(X, (90, 3)), weights=WEIGHTS, counts=da.from_array(COUNTS, 200))
    assert_same_model(pca, kl.fit(X, weights=WEIGHTS, counts=COUNTS))


def test_blocks_of_unknown_size_are_fitted_and_scored():
    rows, weights, kept = da.from_array(X, (90, 3)), da.from_array(WEIGHTS, 90), da.from_array(COUNTS > 0, 90)
    pca = kd.fit(rows[kept], weights=weights[kept])
    assert_same_model(pca, kl.fit(X[COUNTS > 0], weights=WEIGHTS[COUNTS > 0]))
    assert_allclose(kd.transform(pca, rows[kept]).compute(), pca.transform(X[COUNTS > 0]), atol=1e-12)


def test_a_frame_with_empty_partitions_keeps_its_names_and_weights():
    frame = dd.from_pandas(FRAME.assign(w=WEIGHTS), npartitions=11)
    frame = frame[frame.w > 1]
    expected = kl.fit(FRAME[WEIGHTS > 1], weights=WEIGHTS[WEIGHTS > 1])
    assert_same_model(kd.fit(frame.drop(columns="w"), weights=frame.w), expected)


def test_each_block_is_made_once_and_only_when_needed():
    made = []
    rows = da.from_array(X, (100, 5)).map_blocks(lambda block: made.append(1) or block, meta=X[:0])
    total, scores = kd.moments(rows), kd.transform(kl.fit(X), rows)
    with pytest.raises(ValueError, match="only 5 columns"):
        kd.fit(rows, 6)
    assert (made, scores.shape) == ([], X.shape)
    assert total.compute().n_samples == 700
    assert len(made) == 7


def test_the_scheduler_does_not_change_a_bit():
    rows = da.from_array(X, (10, 5))
    with dask.config.set(scheduler="synchronous"):
        serial = kd.fit(rows)
    assert_array_equal(kd.fit(rows).components, serial.components)


def test_scores_come_in_the_kind_of_table_that_went_in():
    pca = kl.fit(FRAME, 2)
    scores = kd.transform(pca, da.from_array(X.astype("f4"), (90, 2)), whiten=True)
    assert (scores.dtype, scores.shape) == (np.float32, (700, 2))
    assert_allclose(scores.compute(), pca.transform(X.astype("f4"), whiten=True), atol=1e-5)
    shuffled = dd.from_pandas(FRAME[list("edcba")].assign(note="x"), npartitions=3)
    pd.testing.assert_frame_equal(kd.transform(pca, shuffled, whiten=True).compute(), pca.transform(FRAME, whiten=True))


def test_bad_input_is_named():
    gap, rows = FRAME.mask(X[352, 1] == FRAME), da.from_array(X, 100)
    for call, error, message in [
        (lambda: kd.fit(da.from_array(gap.to_numpy(), 100)), ValueError, "block 3 .* row 52, column 1"),
        (lambda: kd.fit(dd.from_pandas(gap, npartitions=2)), ValueError, "partition 1 .* row 2, column 'b'"),
        (lambda: kd.fit(dd.from_pandas(gap.assign(note="x"), npartitions=2)), TypeError, "column 'note'"),
        (lambda: kd.fit(X), TypeError, "must be a Dask array"),
        (lambda: kd.fit(rows[0]), ValueError, "2 dimensions"),
        (lambda: kd.fit(rows[:0]), ValueError, "no rows"),
        (lambda: kd.fit(rows, weights=[1, 2]), ValueError, "weights has the shape"),
        (lambda: kd.fit(rows, scale=[1, 2]), ValueError, "scale has 2 values"),
        (lambda: kd.transform(kl.fit(B), rows), ValueError, "has 5 columns"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_cluster_fits_far_more_than_its_memory_although_a_worker_dies(tmp_path):
    blocks, repeats, died = 250, 1000, tmp_path / "died"
    tile = correlated(80, 20)

    def make(block_id=None):
        if block_id[0] == blocks // 2 and not died.exists():
            died.touch()
            os._exit(1)
        return np.tile(tile + block_id[0] / blocks, (repeats, 1))

    rows = da.map_blocks(make, chunks=((80 * repeats,) * blocks, (20,)), meta=tile[:0])
    limit = 400e6
    assert rows.nbytes >= 4 * 2 * limit
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": limit, **local}
    with LocalCluster(local_directory=tmp_path, **options) as cluster, Client(cluster):
        # Dask retries for ever what a worker cannot unpickle.
        pca = ThreadPoolExecutor(1).submit(kd.fit, rows, 4).result(timeout=120)
    assert died.exists()
    distinct = np.vstack([tile + i / blocks for i in range(blocks)])
    assert_same_model(pca, kl.fit(distinct, 4, counts=np.full(len(distinct), repeats)))
