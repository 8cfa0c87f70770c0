"""Every form of an array gives the result of its plain copy, and bad input gets a clear error."""

from decimal import Decimal

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import B, correlated


def packed_field(X):
    records = np.zeros(len(X), [("flag", "u1"), ("x", "f8", X.shape[1])])
    records["x"] = X
    return records["x"]


def among_nan(X):
    padded = np.full((len(X), X.shape[1] + 3), np.nan)
    padded[:, 1:-2] = X
    return padded[:, 1:-2]


FORMS = {
    "fortran": np.asfortranarray,
    "reversed rows": lambda X: X[::-1],
    "reversed both": lambda X: X[::-1, ::-1],
    "every other column": lambda X: X[:, ::2],
    "every other row of fortran": lambda X: np.asfortranarray(X)[::2],
    "packed field": packed_field,
    "among NaN": among_nan,
    "big-endian": lambda X: X.astype(">f8"),
    "broadcast row": lambda X: np.broadcast_to(X[0], X.shape),
    "broadcast column": lambda X: np.broadcast_to(X[:, :1], X.shape),
    "reversed windows": lambda X: np.lib.stride_tricks.sliding_window_view(X[:, 0], min(X.shape) // 2)[:, ::-1],
    "list": lambda X: X.tolist(),
    "objects": lambda X: X.astype(object),
    "decimals": lambda X: [[Decimal(x) for x in row] for row in X],
    "unmasked": lambda X: np.ma.array(X, mask=False),
    "long double": lambda X: X.astype("g"),
    "bool": lambda X: X.mean(axis=0) < X,
    **{
        code: lambda X, code=code: np.abs(10 * X).astype(code)
        for code in ("i1", "i2", ">i4", "i8", "u1", "u2", "u4", "u8")
    },
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(203, 5), (61, 19), (14, 70)])
def test_a_form_gives_the_result_of_its_float_copy(form, shape):
    X = FORMS[form](correlated(*shape))
    copy = np.array(X, np.float64, order="C")
    pca, plain = kl.fit(X, 1), kl.fit(copy, 1)
    assert_allclose(pca.spectrum, plain.spectrum, rtol=0, atol=1e-13 * plain.spectrum[0])
    assert_allclose(pca.transform(X), plain.transform(copy), atol=1e-10)
    assert_allclose(pca.residuals(X), plain.residuals(copy), atol=1e-10)
    assert_array_equal(np.array(X, np.float64), copy)


def test_a_memory_map_is_read(tmp_path):
    np.save(tmp_path / "rows.npy", B)
    assert_array_equal(kl.fit(np.load(tmp_path / "rows.npy", mmap_mode="r")).components, kl.fit(B).components)


@pytest.mark.parametrize(("dtype", "scores"), [("f4", "f4"), (">f4", "f4"), ("f8", "f8"), ("f2", "f4"), ("i4", "f8")])
def test_scores_are_float32_only_for_float32_and_narrower_rows(dtype, scores):
    pca = kl.fit(B.astype(dtype))
    assert pca.components.dtype == np.float64
    assert pca.transform(B.astype(dtype)).dtype == scores


@pytest.mark.parametrize("shape", [(200, 3), (90_000, 12), (20, 5000), (2500, 900)])
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F")])
@pytest.mark.parametrize(
    ("value", "words"),
    [(np.nan, 'missing a value at row 17, column 2.*missing="fit"'), (-np.inf, "infinite value at row 17, column 2")],
)
def test_the_first_cell_that_is_not_finite_is_named(shape, dtype, order, value, words):
    X = np.random.default_rng(0).random(shape).astype(dtype, order)
    pca = kl.fit(X[:10], 2)
    X[17, 2:] = X[18:, 0] = value
    for call in (lambda: kl.fit(X, 2), lambda: pca.transform(X)):
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(ValueError, match="row 17, column 2"):
        pca.reconstruct(X)


def test_masked_cells_and_none_are_missing():
    hidden = np.ma.masked_greater(np.where(np.arange(600).reshape(200, 3) == 16, 1e20, B), 1e10)
    for X in (hidden, hidden.astype("f4"), list(hidden), hidden.tolist()):
        for call in (kl.fit, kl.fit(B).transform):
            with pytest.raises(ValueError, match="missing a value at row 5, column 1"):
                call(X)


@pytest.mark.parametrize(
    ("X", "error", "words"),
    [
        (np.empty((0, 3)), ValueError, "no rows"),
        (np.empty((3, 0)), ValueError, "no columns"),
        (B[:1], ValueError, "1 row"),
        (B[:, 0], ValueError, r"2 dimensions.*reshape\(-1, 1\)"),
        (B[None], ValueError, r"2 dimensions.*\(1, 200, 3\)"),
        (3.0, ValueError, "2 dimensions"),
        ([[1, 2], [3]], ValueError, "not rectangular"),
        ([[1, 2], [3, "4"]], TypeError, "'4' at row 1, column 1"),
        ([[1, 2], [3, 10**400]], ValueError, "too large"),
        (B + 1j, TypeError, "complex128"),
        (B.astype(str), TypeError, "real numbers"),
        (np.zeros((3, 2), "M8[s]"), TypeError, "datetime64"),
        ({"a": [1, 2]}, TypeError, "is a dict"),
    ],
)
def test_bad_data_is_refused(X, error, words):
    with pytest.raises(error, match=words):
        kl.fit(X)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        *(({"n_components": k}, ValueError, "n_components") for k in (0, -1, 4, 10**30, 0.0, 1.5, 2.0, np.nan, "mle")),
        *(({"n_components": k}, TypeError, "n_components") for k in (True, [2])),
        *(
            ({"scale": s}, ValueError, "scale")
            for s in ([1, 2], [1, 0, 1], [1, -1, 1], [1, np.nan, 1], [1, np.inf, 1], [[1, 1, 1]])
        ),
        *(({"scale": s}, TypeError, "scale") for s in (1, None, "yes")),
        *(({"ddof": d}, ValueError, "ddof") for d in (-1, 200, np.nan)),
        ({"center": "no"}, TypeError, "center"),
        ({"solver": "svd"}, ValueError, "solver must be one of 'auto'"),
        ({"seed": -1}, ValueError, "seed"),
        ({"seed": None}, TypeError, "seed"),
    ],
)
def test_bad_options_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        kl.fit(B, **options)


def test_a_fit_that_cannot_fit_in_memory_says_what_to_ask_for():
    with pytest.raises(MemoryError, match=r"GB.*n_components=10"):
        kl.fit(np.broadcast_to(1.0, (10**6, 10**6)))
