"""Rows in chunks, in a store or in Dask give the fit of the same rows in memory, in few passes."""

import pickle
from functools import partial

import dask
import dask.array as da
import karhunen as kl
import karhunen.dask as kd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.system import CPU_COUNT
from karhunen._data import _stores
from karhunen._pca import _chunks
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse


def table(rows, cols, rank=12):
    rng = np.random.default_rng(0)
    signal = rng.standard_normal((rows, rank)) / np.arange(1, rank + 1) @ rng.standard_normal((rank, cols))
    return signal + 0.05 * rng.standard_normal((rows, cols))


TALL, WIDE = table(600, 20), table(150, 4200)


class Source:
    """Counts its passes. Its chunks are of any length, and some are empty."""

    def __init__(self, X, form=np.asarray):
        self.chunks, self.passes = [[], *map(form, np.split(X, [0, 1, 60, 60]))], 0

    def __call__(self):
        self.passes += 1
        return iter(self.chunks)


class Store:
    """An array that can only be sliced, and remembers its longest slice."""

    def __init__(self, X, height):
        self._X, self.shape, self.dtype, self.chunks, self.longest = X, X.shape, X.dtype, (height, 1), 0

    def __getitem__(self, rows):
        self.longest = max(self.longest, len(self._X[rows]))
        return self._X[rows]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(_stores, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(_stores, "_BLOCK_ROWS", 50)


def assert_same_model(actual, expected, rtol=1e-9):
    assert (actual.n_samples, actual.feature_names) == (expected.n_samples, expected.feature_names)
    assert_allclose(actual.eigenvalues, expected.eigenvalues, rtol=rtol)
    assert_allclose(actual.components, expected.components, atol=100 * rtol)
    assert_allclose(actual.mean, expected.mean, rtol=rtol, atol=rtol)
    assert_allclose(actual.residual_variance, expected.residual_variance, rtol=1000 * rtol)


@pytest.mark.parametrize(("X", "most"), [(TALL, 1), (WIDE, 8)], ids=["tall", "wide"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(("offset", "options"), [(0, {"center": False}), (1e9, {}), (3, {"scale": True, "ddof": 0})])
def test_chunks_give_the_fit_in_memory_in_few_passes(X, most, form, offset, options):
    X = np.where(np.abs(X) < 0.5, 0, X) + offset * (np.arange(X.shape[1]) % 2)
    assert_same_model(kl.fit_chunks(source := Source(X, form), 5, **options), kl.fit(X, 5, **options))
    assert source.passes <= most


@pytest.mark.parametrize("keep", [None, 0.9, 0.9999, "kaiser"])
def test_wide_chunks_take_every_form_of_n_components(keep):
    X = WIDE if keep == 0.9 else WIDE[:70]
    assert_allclose(kl.fit_chunks(Source(X), keep).eigenvalues, kl.fit(X, keep).eigenvalues, rtol=1e-8)


@pytest.mark.parametrize("cols", [6, 4200])
def test_eigenvalues_that_the_covariance_hides_are_measured_on_the_rows(cols):
    rng = np.random.default_rng(1)
    left, right = (np.linalg.qr(rng.standard_normal((size, 6)))[0] for size in (100, cols))
    X = left * 10.0 ** -np.arange(0, 9, 1.5) @ right.T
    pca = kl.fit_chunks(Source(X), 5, center=False, ddof=0)
    assert_allclose(pca.eigenvalues * 100, 10.0 ** -np.arange(0, 15, 3), rtol=1e-6)
    assert_allclose(pca.residual_variance * 100, 1e-15, rtol=1e-5)


def test_tall_chunks_need_not_start_again():
    X = np.column_stack([TALL, TALL[:, 0] - TALL[:, 1]])
    for form in (lambda chunks: chunks, lambda chunks: lambda: chunks):
        pca = kl.fit_chunks(form(iter(np.split(X, 3))))
        assert_allclose(pca.eigenvalues, kl.fit(X).eigenvalues, rtol=1e-9, atol=1e-13)


def test_later_passes_may_give_the_rows_in_any_order():
    rng = np.random.default_rng(2)
    assert_same_model(kl.fit_chunks(lambda: np.array_split(rng.permutation(WIDE), 3), 3), kl.fit(WIDE, 3))


def test_tables_are_matched_by_name_and_rows_with_gaps_can_be_dropped():
    frame = pd.DataFrame(TALL).add_prefix("x").mask(TALL > 3)
    chunks, expected = [frame[:0], frame[:300], frame.iloc[300:, ::-1]], kl.fit(frame.dropna(), 3)
    assert_same_model(kl.fit_chunks(chunks, 3, missing="drop"), expected)
    assert_same_model(sum(kl.Moments().update(chunk, missing="drop") for chunk in chunks).fit(3), expected)
    lazy, names = da.from_array(frame.to_numpy(), 100), frame.columns
    assert_same_model(kd.fit(lazy, 3, missing="drop", feature_names=names), expected)
    assert kd.moments(lazy, missing="drop").compute().n_samples == expected.n_samples
    for call in (lambda: kl.fit_chunks(chunks), lambda: kl.Moments().update(frame), lambda: kd.fit(lazy)):
        with pytest.raises(ValueError, match='missing="drop"'):
            call()


def test_bad_sources_are_named():
    rng, once, sizes = np.random.default_rng(3), iter([WIDE]), iter([150, 140])

    def failing():
        yield WIDE
        if next(calls):
            raise OSError("the disk")

    calls = iter([0, 0, 1])
    for chunks, error, message in [
        (iter([WIDE]), ValueError, "iterator, which cannot start again"),
        (lambda: once, ValueError, "Pass 2 .* no rows"),
        (lambda: [WIDE[: next(sizes)]], ValueError, "other rows .*140 rows against 150"),
        (lambda: [WIDE + 1e-6 * rng.standard_normal(WIDE.shape)], ValueError, "other rows .* other values"),
        (failing, OSError, "the disk"),
        ([TALL, TALL[:, :3]], ValueError, "In chunk 1: chunk has 3 columns, but earlier rows had 20"),
        ([TALL, TALL * np.inf], ValueError, "In chunk 1: .* infinite value at row 0"),
        ([], ValueError, "no rows"),
        ([TALL[:0]], ValueError, "no rows"),
        (TALL, TypeError, "use kl.fit"),
        (lambda: 3, TypeError, "gives a int"),
    ]:
        with pytest.raises(error, match=message):
            kl.fit_chunks(chunks, 2)


def test_progress_shows_each_pass(capsys):
    kl.fit_chunks(source := Source(WIDE), 2, progress=True)
    assert f"pass {source.passes}: 150row" in capsys.readouterr().err


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("X", [TALL + 1e6, WIDE[:, :1100]], ids=["tall", "wide"])
def test_a_store_is_fitted_and_scored_a_block_at_a_time(X):
    store, (rows, cols) = Store(X, 30), X.shape
    options = {"weights": np.linspace(0, 2, rows), "counts": np.arange(rows) // 60, "scale": True}
    options["column_weights"] = np.arange(cols) % 5
    pca, expected = kl.fit(store, 4, **options), kl.fit(X, 4, **options)
    assert_same_model(pca, expected)
    assert_allclose(pca.reconstruct(X), expected.reconstruct(X), atol=1e-6)
    assert_allclose(pca.transform(store, whiten=True), pca.transform(X, whiten=True), atol=1e-12)
    assert store.longest == 60


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("library", ["h5py", "zarr", "netCDF4", "dask", "xarray"])
def test_the_stores_of_each_library_are_read_by_blocks(library, tmp_path):
    X = TALL.astype(np.float32)
    X[431, 7] = np.nan
    module = pytest.importorskip(library)
    if library == "h5py":
        store = module.File(tmp_path / "x.h5", "w").create_dataset("x", data=X, chunks=(64, 8))
    elif library == "zarr":
        store = module.create_array(tmp_path / "x.zarr", data=X, chunks=(200, 20))
    elif library == "netCDF4":
        file = module.Dataset(tmp_path / "x.nc", "w")
        axes = [file.createDimension(name, size) for name, size in zip("ij", X.shape, strict=True)]
        store = file.createVariable("x", "f4", axes, fill_value=-999)
        store[:] = np.ma.masked_invalid(X)
    else:
        store = da.from_array(X, (200, 10)) if library == "dask" else xr.DataArray(X).chunk(200)
    assert _stores.is_store(store)
    pca = kl.fit(store, 3, missing="drop")
    assert_same_model(pca, kl.fit(X.astype(float), 3, missing="drop"))
    scores = pca.transform(store, missing="fit")
    assert scores.dtype == np.float32
    assert_allclose(scores, pca.transform(X, missing="fit"), atol=1e-5)
    for call in (kl.fit, pca.transform):
        with pytest.raises(ValueError, match="at row 431, column 7"):
            call(store)


@pytest.mark.parametrize("chunks", [(10**6, 7), (1, 20_000), (999, 999), ((5, 0, 19_995), (20_000,)), None])
def test_no_block_of_a_large_store_exceeds_the_limit(chunks):
    store = Store(np.broadcast_to(0.0, (20_000, 20_000)), 1)
    store.chunks = chunks
    slices = _stores.row_slices(store)
    assert [rows.start for rows in slices] + [20_000] == [0] + [rows.stop for rows in slices]
    assert max(rows.stop - rows.start for rows in slices) * 160_000 <= _stores.MOST_BYTES
    assert len(slices) <= -(-20_000 // _stores._BLOCK_ROWS)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("labelled", [False, True])
def test_work_that_the_blocks_of_a_dask_array_share_is_done_once_in_a_pass(labelled):
    made, names = [], [f"x{j}" for j in range(20)]
    rows = da.from_array(TALL, (100, 20)).map_blocks(lambda block: made.append(1) or block, meta=TALL[:0])
    rows = rows - rows.mean(axis=0)
    rows = xr.DataArray(rows, {"column": names}, ["row", "column"]) if labelled else rows
    pca = kl.fit(rows, 3, weights=np.ones(600))
    assert pca.feature_names == (tuple(names) if labelled else None)
    assert_allclose(pca.transform(rows[:, ::-1] if labelled else rows), kl.fit(TALL, 3).transform(TALL), atol=1e-10)
    assert len(made) == 2 * 6


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, np.ma.masked_invalid])
def test_dask_blocks_that_lie_side_by_side_are_joined_a_few_rows_at_a_time(form):
    X = TALL.copy()
    X[431, 17] = np.nan
    rows, counts = da.from_array(X, (200, 8)).map_blocks(form), np.arange(600) % 3
    expected = kl.fit(X, 3, counts=counts, missing="drop")
    for fit in (kl.fit, kd.fit, lambda rows, k, **options: kd.moments(rows, **options).compute().fit(k)):
        assert_same_model(fit(rows, 3, counts=counts, missing="drop"), expected)
    assert_allclose(kd.transform(expected, rows[:400]).compute(), expected.transform(X[:400]), atol=1e-12)
    for call, place in [(kd.fit, "block 2 .* row 31,"), (kl.fit, "row 431,"), (expected.transform, "row 431,")]:
        with pytest.raises(ValueError, match=place):
            call(rows)


@pytest.mark.usefixtures("small_blocks")
def test_a_chunk_may_be_a_store():
    stores = [Store(part, 50) for part in np.split(TALL, 2)]
    assert_same_model(kl.fit_chunks(stores, 3), kl.fit(TALL, 3))
    assert [store.longest for store in stores] == [50, 50]


def test_dask_iterates_on_wide_rows():
    weights = np.linspace(0, 1, 150)
    pca = kd.fit(da.from_array(WIDE + 1e6, (50, 3000)), 3, weights=weights)
    assert pca.solver == "krylov"
    assert_same_model(pca, kl.fit(WIDE + 1e6, 3, weights=weights))


@pytest.mark.parametrize("X", [TALL, WIDE], ids=["tall", "wide"])
def test_work_and_its_parts_can_be_sent_to_other_processes(X):
    def sent(value):
        return pickle.loads(pickle.dumps(value))

    def total(work):
        return sum((sent(sent(work)(block, None, None, "a block")) for block in np.split(X, 3)), _chunks.Part())

    pca = _chunks.fit_blocks(_chunks.Blocks(total, X[:0]), 3)
    assert_array_equal(pca.components, kl.fit_chunks(np.split(X, 3), 3).components)


def test_decay_weighs_the_rows_so_far():
    moments = kl.Moments().decay(0.5).update(TALL[:200]).decay(0.5).update(TALL[200:400]).decay(0.2).update(TALL[400:])
    assert_same_model(moments.fit(3), kl.fit(TALL, 3, weights=np.repeat([0.1, 0.2, 1], 200)))
    for factor in (-0.1, 1.1, np.nan):
        with pytest.raises(ValueError, match="factor"):
            moments.decay(factor)
    assert moments.decay(0).n_samples == 0


def singles(noise, rows=8000):
    """Rows of float32 near a plane, enough of them to be summed in that type."""
    rng = np.random.default_rng(0)
    signal = rng.standard_normal((rows, 2)) @ np.random.default_rng(1).standard_normal((2, 40))
    return (5 + signal + noise * rng.standard_normal((rows, 40))).astype(np.float32)


@pytest.mark.parametrize("noise", [1, 1e-2])
def test_a_long_source_of_float32_keeps_its_promises_in_one_pass(noise):
    X, source = singles(noise), Source(TALL)
    source.chunks = np.split(X, 4)
    assert_allclose(kl.fit_chunks(source).eigenvalues, np.linalg.eigvalsh(np.cov(X.T))[::-1], rtol=1e-5)
    assert source.passes == 1


def test_float32_that_turns_out_nearly_singular_is_measured_in_another_pass():
    quiet, loud, source = singles(1) - 5, 3e3 * (singles(0, 4000) - 5), Source(TALL)
    source.chunks = [*np.split(quiet, 4), loud]
    expected = np.linalg.eigvalsh(np.cov(np.vstack([quiet, loud]).T))[::-1]
    assert_allclose(kl.fit_chunks(source).eigenvalues, expected, rtol=1e-4)
    assert source.passes > 1


@pytest.mark.parametrize("call", [partial(kl.fit, missing="fit"), kl.fit_robust])
def test_a_store_that_would_have_to_be_loaded_is_refused_if_it_cannot_fit(call):
    with pytest.raises(MemoryError, match="would be loaded whole"):
        call(da.zeros((10**12, 10), chunks=(10**11, 10)), 2)


def test_dask_holds_fewer_large_blocks_of_wide_rows_than_there_are_cores():
    wide, narrow = da.zeros((10**5, 20_000), chunks=(10**4, 10**3)), da.zeros((10**9, 20), chunks=(10**7, 20))
    assert _stores.few_at_once(wide)["num_workers"] <= max(CPU_COUNT // 20, 1)
    assert not _stores.few_at_once(narrow)
    with dask.config.set(num_workers=7):
        assert not _stores.few_at_once(wide)


def test_a_store_of_images_is_refused_before_it_is_read():
    with pytest.raises(ValueError, match="each reshaped"):
        kl.fit(store := Store(np.zeros((5, 3, 3)), 1))
    assert not store.longest
