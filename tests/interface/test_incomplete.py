"""What users pass and get back with gaps, cell weights and tensors."""

import copy
import pickle
import signal
import sys
import tracemalloc

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import correlated, run_python, with_gaps

FULL = correlated(40, 4)
X = with_gaps(FULL, 0.2)
FRAME = pd.DataFrame(X, index=range(100, 140), columns=list("abcd"))
T = correlated(12, 30).reshape(12, 5, 6)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 1, X.shape)


def changed(array, place, value):
    result = np.array(array, np.float64)
    result[place] = value
    return result


def test_tables_are_matched_by_name_and_come_back_as_tables():
    pca, expected = kl.fit(FRAME, 2, missing="fit"), kl.fit(X, 2, missing="fit")
    assert pca.feature_names == tuple("abcd")
    filled = pca.impute(FRAME[list("dcba")].astype("Float64"))
    pd.testing.assert_frame_equal(filled, pd.DataFrame(expected.impute(X), FRAME.index, FRAME.columns))
    scores = pca.transform(pl.from_numpy(X, list("abcd")).fill_nan(None), missing="fit")
    assert scores.columns == ["PC1", "PC2"]
    assert_allclose(scores.to_numpy(), expected.transform(X, missing="fit"))
    weights = pd.DataFrame(WEIGHTS, FRAME.index, FRAME.columns)[list("dcba")]
    by_name = kl.fit(FRAME, 2, missing="fit", cell_weights=weights)
    assert_allclose(by_name.components, kl.fit(X, 2, missing="fit", cell_weights=WEIGHTS).components)
    tensor = kl.fit_tensor(FRAME, 2, missing="fit")
    assert_allclose(tensor.transform(FRAME[list("dcba")], missing="fit").loc[FRAME.index], tensor.scores, atol=1e-12)


def test_masked_cells_and_none_are_gaps_and_the_input_is_not_changed():
    before, expected = X.copy(), kl.fit(X, 2, missing="fit")
    masked = np.ma.array(np.nan_to_num(X, nan=1e20), mask=np.isnan(X))
    for data in (masked, np.where(np.isnan(X), None, X).tolist(), np.asfortranarray(X)):
        assert_array_equal(kl.fit(data, 2, missing="fit").components, expected.components)
        assert_array_equal(expected.impute(data), expected.impute(X))
    assert_array_equal(X, before)


def test_float32_one_row_no_rows_and_out_work_with_gaps():
    pca, single = kl.fit(X, 2, missing="fit"), X.astype(np.float32)
    assert pca.impute(single).dtype == pca.transform(single, missing="fit").dtype == np.float32
    assert_array_equal(pca.impute(single)[~np.isnan(X)], single[~np.isnan(X)])
    assert_allclose(kl.fit(single, 2, missing="fit").eigenvalues, pca.eigenvalues, rtol=1e-5)
    row, out = int(np.isnan(X).any(axis=1).argmax()), np.zeros((40, 2))
    assert pca.transform(X, missing="fit", out=out) is out
    assert_allclose(pca.transform(X[row], missing="fit"), out[row])
    assert_allclose(pca.impute(X[row]), pca.impute(X)[row])
    assert pca.impute(X[:0]).shape == (0, 4)


@pytest.mark.parametrize("shape", [(40, 4), (20, 90)])
@pytest.mark.parametrize("keep", [None, 0.8, "kaiser", "broken-stick", "scree"])
def test_every_form_of_n_components_truncates_one_fit(shape, keep):
    holed = with_gaps(correlated(*shape), 0.2)
    pca, whole = kl.fit(holed, keep, missing="fit", scale=True), kl.fit(holed, missing="fit", scale=True)
    assert whole.n_components == min(shape[0] - 1, shape[1])
    assert_allclose(pca.eigenvalues, whole.truncate(keep).eigenvalues, rtol=1e-9)
    assert_allclose(pca.impute(holed), whole.truncate(1).impute(holed), rtol=1e-9)


@pytest.mark.parametrize("name", ["covariance", "factors"])
def test_the_estimator_can_be_chosen_and_is_reported(name):
    pca = kl.fit(X, 2, missing="fit", gap_model=name)
    assert pca.gap_model.name == name
    assert_array_equal(kl.fit(X, 2, missing="fit", gap_model=pca.gap_model).components, pca.components)
    assert kl.fit(FULL, 2, missing="fit", gap_model=name).gap_model is None


def test_a_model_fills_alike_after_saving_pickling_and_aligning(tmp_path):
    holed = FRAME.assign(e=np.nan)
    pca = kl.fit(holed, 1, missing="fit")
    pca.save(tmp_path / "model.npz")
    for twin in (kl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(pca)), pca.align(pca)):
        assert repr(twin.gap_model) == repr(pca.gap_model)
        assert_array_equal(twin.mean, pca.mean)
        assert_array_equal(twin.impute(holed), pca.impute(holed))


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"weights": WEIGHTS[:, 0]}, {"cell_weights": WEIGHTS}])
def test_dropping_gives_the_fit_of_the_complete_rows(options):
    kept = ~np.isnan(X).any(axis=1)
    expected = kl.fit(X[kept], 2, **{name: x[kept] if np.ndim(x) else x for name, x in options.items()})
    for data in (X, FRAME.astype("Float64")):
        pca = kl.fit(data, 2, missing="drop", **options)
        assert (pca.n_samples, pca._state["weighted"]) == (kept.sum(), "weights" in options)
        assert_allclose(pca.components, expected.components, atol=1e-10)


@pytest.mark.parametrize("shape", [(60, 6), (20, 90)])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_a_column_that_no_row_has_takes_no_part(shape, options):
    holed = with_gaps(correlated(*shape), 0.2)
    wider = np.insert(holed, [0, 3], np.nan, axis=1)
    absent = np.isnan(wider).all(axis=0)
    pca, expected = (kl.fit(data, missing="fit", **options) for data in (wider, holed))
    assert_allclose(pca.eigenvalues, expected.eigenvalues, rtol=1e-7)
    assert not pca.components[:, absent].any()
    assert_allclose(pca.transform(wider, missing="fit"), expected.transform(holed, missing="fit"), atol=1e-6)
    for values in (pca.mean[None], pca.impute(wider), pca.reconstruct(wider, missing="fit")):
        assert (np.isnan(values) == absent).all()
    assert_allclose(
        pca.transform(np.nan_to_num(wider, nan=5)), expected.transform(np.nan_to_num(holed, nan=5)), atol=1e-6
    )


def test_reconstructions_and_residuals_take_the_filled_rows():
    pca = kl.fit(FRAME, 2, missing="fit")
    reconstructed = pca.reconstruct(FRAME, missing="fit")
    pd.testing.assert_frame_equal(reconstructed, pca.reconstruct(pca.impute(FRAME)))
    pd.testing.assert_frame_equal(pca.residuals(FRAME, missing="fit"), FRAME - reconstructed)
    row = int(np.isnan(X).any(axis=1).argmax())
    assert_allclose(pca.residuals(X[row], missing="fit"), (FRAME - reconstructed).iloc[row])


@pytest.mark.parametrize("shape", [(3000, 40), (40, 3000)])
def test_a_masked_table_of_small_integers_is_not_copied(shape):
    cells = np.random.default_rng(0).integers(0, 3, shape, np.int8)
    masked = np.ma.array(cells, mask=np.isnan(with_gaps(cells, 0.05)))
    expected = kl.fit(masked.astype(float).filled(np.nan), 2, missing="fit")
    tracemalloc.start()
    pca = kl.fit(masked, 2, missing="fit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * cells.nbytes
    assert_allclose(pca.eigenvalues, expected.eigenvalues, rtol=1e-9)


def test_large_integers_keep_their_differences_under_cell_weights():
    small = (100 * FULL).astype(np.int64)
    expected, pca = (kl.fit(data, 2, cell_weights=WEIGHTS) for data in (small, small + 2**60))
    assert_allclose(pca.eigenvalues, expected.eigenvalues, rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kl.fit(FULL, 2, cell_weights=changed(WEIGHTS, (3, 1), -1)), "-1.0 at row 3, column 1"),
        (lambda: kl.fit(FULL, 2, cell_weights=changed(WEIGHTS, (3, 1), np.nan)), "nan at row 3, column 1"),
        (lambda: kl.fit(FULL, 2, cell_weights=WEIGHTS.T), r"shape \(4, 40\), but X has the shape \(40, 4\)"),
        (lambda: kl.fit(changed(FULL, (0, 2), np.nan), 2, cell_weights=WEIGHTS), "missing a value at row 0, column 2"),
        (lambda: kl.fit(changed(X, (30, 2), np.inf), 2, missing="fit"), "infinite value at row 30, column 2"),
        (lambda: kl.fit(FULL, 2).impute(changed(X, (30, 2), np.inf)), "infinite value at row 30, column 2"),
        (lambda: kl.fit(X, 5, missing="fit"), "at most 4 components"),
        (lambda: kl.fit(X, 2, missing="skip"), "missing must be one of 'raise', 'fit', 'drop'"),
        (lambda: kl.fit(FRAME.assign(c=np.nan), 2, missing="drop"), 'Every row of X has a gap.*missing="fit"'),
        (lambda: kl.fit(X * np.nan, 2, missing="fit"), "no observed value"),
        (lambda: kl.fit(X, 2, missing="fit", gap_model="em"), "gap_model must be one of"),
        (lambda: kl.fit(FULL, 2, gap_model="factors"), 'Pass missing="fit" too'),
        (lambda: kl.fit(FULL, 2, cell_weights=WEIGHTS, gap_model="covariance"), "cannot take unequal cell_weights"),
        (lambda: kl.fit(X, 2, missing="fit", weights=-np.ones(40)), "weights has -1.0 at row 0"),
        (lambda: kl.fit(X[:0], 1, missing="fit"), "no rows"),
        (lambda: kl.fit([[1, 2], [None, None]], 1, missing="fit"), "1 row"),
        (lambda: kl.fit(FULL, 2).transform(X, missing="drop"), "missing must be one of"),
        (lambda: kl.fit_tensor(changed(T, (7, 2, 3), np.nan), 1), r"missing a value at index \(7, 2, 3\)"),
        (lambda: kl.fit_tensor(np.asfortranarray(changed(T, (7, 2, 3), np.inf)), 1), r"at index \(7, 2, 3\)"),
        (lambda: kl.fit_tensor(T, 1, cell_weights=-np.ones(T.shape)), r"-1.0 at index \(0, 0, 0\)"),
        (lambda: kl.fit_tensor(T[0, 0], 1), "2 or more axes"),
        (lambda: kl.fit_tensor(T[:, :0], 1), "none of them empty"),
        (lambda: kl.fit_tensor(T[:1], 1), "1 observation"),
        (lambda: kl.fit_tensor(T, 31), "from 1 to 30"),
        (lambda: kl.fit_tensor(T, 1).transform(T.reshape(12, 6, 5)), r"observations of the shape \(5, 6\)"),
        (lambda: kl.fit_tensor(T, 1).transform(changed(T[0], (2, 3), np.inf)), r"infinite value at index \(2, 3\)"),
        (lambda: kl.TensorResult(kl.fit_tensor(T, 2)._state | {"shares": [1]}), "do not agree"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_tensor_result_is_immutable_and_survives_pickle_and_copy():
    result = kl.fit_tensor(T, 2)
    assert repr(result).startswith("TensorResult(n_components=2, shape=(12, 5, 6)")
    assert "magnitude" in str(result.summary())
    with pytest.raises(AttributeError):
        result.magnitudes = 0
    for twin in (result, pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert not any(array.flags.writeable for array in (twin.magnitudes, twin.mean, twin.scores, *twin.factors))
        assert_array_equal(twin.transform(T), result.transform(T))


@pytest.mark.parametrize("view", [np.asfortranarray(T), T.astype(">f8"), T[::-1].copy()[::-1], T.tolist()])
def test_the_layout_of_a_tensor_does_not_matter(view):
    assert_allclose(kl.fit_tensor(view, 3).reconstruct(), kl.fit_tensor(T, 3).reconstruct(), atol=1e-6)


def test_threads_do_not_change_a_bit():
    tall, wide = with_gaps(correlated(3000, 40, decay=2), 0.2), with_gaps(correlated(60, 1500, decay=2), 0.1)
    cube = correlated(60, 6000, decay=2).reshape(60, 100, 60)

    def results(threads):
        kl.set_threads(threads)
        fits = [kl.fit(data, 2, missing="fit") for data in (tall, wide)]
        fits.append(kl.fit(tall, 2, missing="fit", cell_weights=np.ones(tall.shape)))
        return [*(fit.components for fit in fits), fits[0].impute(tall), kl.fit_tensor(cube, 1).factors[1]]

    before = kl.build_info()["threads"]
    try:
        for one, many in zip(results(1), results(3), strict=True):
            assert_array_equal(one, many)
    finally:
        kl.set_threads(before)


LONG_CALLS = [
    lambda **options: kl.fit(X, 2, missing="fit", **options),
    lambda **options: kl.fit(FULL, 2, cell_weights=WEIGHTS, **options),
    lambda **options: kl.fit_tensor(T, 2, **options),
]


@pytest.mark.parametrize("call", LONG_CALLS)
def test_progress_shows_a_bar_only_when_asked_and_names_what_it_needs(call, capsys, monkeypatch):
    call()
    assert capsys.readouterr().err == ""
    call(progress=True)
    assert capsys.readouterr().err.split("\r")[-1].split()[1] != "0step"
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match="needs tqdm"):
        call(progress=True)


@pytest.mark.parametrize("call", LONG_CALLS)
def test_an_interrupt_within_the_bar_ends_the_call(call, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.auto.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        call(progress=True)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that signals")
def test_ctrl_c_stops_each_iteration():
    code = """
import signal, numpy as np, karhunen as kl
X = np.random.default_rng(0).standard_normal((2000, 900))
mixed = X[:, :150] @ X[:150]
holed = np.where(X.T.reshape(X.shape) > 0, mixed, np.nan)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for call in (
    lambda: kl.fit(holed, 40, missing="fit"),
    lambda: kl.fit(mixed, 200, cell_weights=np.abs(X)),
    lambda: kl.fit_tensor(X.reshape(2000, 30, 30), 200),
):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        call()
    except KeyboardInterrupt:
        print("stopped")
"""
    assert run_python(code).split() == ["stopped"] * 3


def test_a_sparse_matrix_with_gaps_is_refused():
    from scipy.sparse import csr_array

    with pytest.raises(TypeError, match="toarray"):
        kl.fit(csr_array(X), 2, missing="fit")
    with pytest.raises(TypeError, match="toarray"):
        kl.fit(FULL, 2).transform(csr_array(X), missing="fit")
