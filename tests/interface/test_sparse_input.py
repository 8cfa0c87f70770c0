"""Every form of sparse matrix is read as its dense copy would be, and malformed ones are refused."""

import pickle

import karhunen as kl
import numpy as np
import pytest
import scipy
from karhunen._data._sparse import read_sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

CELLS = np.random.default_rng(0).integers(1, 9, (12, 6)) * (np.random.default_rng(1).random((12, 6)) < 0.4)
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"]


def assert_same_scores(pca, X, cells, **tolerances):
    scores, expected = pca.transform(X), pca.transform(cells)
    assert (scores.shape, scores.dtype) == (expected.shape, expected.dtype)
    assert_allclose(scores, expected, **tolerances)


def untidy(form):
    """CELLS with every entry split in two, the indices of each line descending, and flags that deny it."""
    X = getattr(sparse, f"{form}_array")(CELLS.astype(float))
    order = np.concatenate([np.r_[a:b, a:b][::-1] for a, b in zip(X.indptr, X.indptr[1:], strict=False)])
    X.data, X.indices, X.indptr = X.data[order] / 2, X.indices[order], 2 * X.indptr
    X.has_canonical_format = True
    return X


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("cells", [CELLS, CELLS.T, 0 * CELLS])
def test_every_format_is_read(form, kind, cells):
    X, dense = getattr(sparse, f"{form}_{kind}")(cells), kl.fit(cells, 2)
    assert_allclose(kl.fit(X, 2).eigenvalues, dense.eigenvalues, rtol=1e-12)
    assert_allclose(kl.linalg.covariance(X), np.cov(cells.T), atol=1e-13)
    for method in (dense.transform, dense.reconstruct, dense.residuals):
        assert type(method(X)) is np.ndarray
        assert_allclose(method(X), method(cells), atol=1e-13)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("index", ["i4", "i8"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"])
def test_canonical_matrices_of_every_type_are_read_in_place(form, index, dtype):
    X = sparse.coo_array(CELLS.astype(dtype)).asformat(form)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    X.data.flags.writeable = X.indices.flags.writeable = X.indptr.flags.writeable = False
    assert read_sparse(X) is X
    pca, cells = kl.fit(X), CELLS.astype(dtype)
    assert_allclose(pca.eigenvalues, kl.fit(cells).eigenvalues, atol=1e-13)
    assert_same_scores(pca, X, cells, atol=1e-5 if dtype == "f4" else 1e-13)
    assert pca.residuals(X).dtype == pca.residuals(cells).dtype


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_duplicate_and_unsorted_entries_are_summed_in_a_copy(form):
    X = untidy(form)
    before, read = pickle.dumps(X), read_sparse(X)
    assert read.nnz == np.count_nonzero(CELLS)
    assert_array_equal(read.toarray(), CELLS)
    assert pickle.dumps(X) == before


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("part", "spoil"),
    [
        ("indices", lambda a: changed(a, -1, 12)),
        ("indices", lambda a: changed(a, 0, -1)),
        ("indices", lambda a: changed(a.astype("i8"), 0, 2**32)),
        ("indices", lambda a: a[:-1]),
        ("indices", lambda a: a * 1.0),
        ("indptr", lambda a: changed(a, 0, -1)),
        ("indptr", lambda a: changed(a, 2, 1000)),
        ("indptr", lambda a: changed(a, -1, 1000)),
        ("indptr", lambda a: a[:-1]),
        ("data", lambda a: a[:-1]),
        ("data", lambda a: a[None]),
    ],
)
def test_malformed_compressed_arrays_are_refused(form, part, spoil):
    X = sparse.coo_array(CELLS).asformat(form)
    setattr(X, part, spoil(getattr(X, part)))
    with pytest.raises(ValueError, match="X is a malformed sparse matrix"):
        kl.fit(X)


def test_other_malformed_formats_are_refused():
    low, high, short = (sparse.coo_array(CELLS) for _ in range(3))
    lists, beyond, diagonals = sparse.lil_array(CELLS), sparse.lil_array(CELLS), sparse.dia_array(CELLS)
    low.row[0], high.col[0], short.data = -1, 6, short.data[:-1]
    lists.data[0].append(1)
    beyond.rows[0][-1] = 6
    diagonals.offsets = diagonals.offsets[:-1]
    huge = sparse.lil_array(CELLS)
    huge.rows[0][-1] = 2**40
    for X in (low, high, short, lists, beyond, diagonals, huge):
        with pytest.raises(ValueError, match="X is a malformed sparse matrix"):
            kl.fit(X)


@pytest.mark.parametrize(("dtype", "far"), [("i8", 2**32), ("i8", -(2**63)), ("i4", 2**31 - 1), ("u4", 7), ("i1", 127)])
def test_a_diagonal_outside_the_matrix_holds_no_cells(dtype, far):
    X = sparse.dia_array((CELLS[:3] + 1.0, [0, 1, 2]), CELLS.shape)
    expected = np.tril(X.toarray(), 1)
    X.offsets = np.array([0, 1, far], dtype)
    assert_array_equal(read_sparse(X).toarray(), expected)


def test_complex_values_are_refused():
    with pytest.raises(TypeError, match="complex128"):
        kl.fit(sparse.csr_array(CELLS * 1j))


def test_long_doubles_and_strided_arrays_are_converted():
    X = sparse.csr_array(CELLS.astype(np.longdouble))
    X.indices = np.repeat(X.indices, 2)[::2]
    assert_allclose(kl.fit(X).eigenvalues, kl.fit(CELLS).eigenvalues, rtol=1e-12)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_transform_takes_one_row_no_rows_and_out(form):
    pca, X = kl.fit(CELLS, 2), sparse.coo_array(CELLS).asformat(form)
    assert_same_scores(pca, X[3:4], CELLS[3:4])
    assert (pca.transform(X[:0]).shape, pca.reconstruct(X[:0]).shape) == ((0, 2), (0, 6))
    out = np.empty((48_000, 2))
    assert pca.transform(sparse.vstack([X] * 4000, form), whiten=True, out=out) is out
    assert_allclose(out[-12:], pca.transform(CELLS, whiten=True))
    with pytest.raises(ValueError, match="has 5 columns, but the model was fitted on 6"):
        pca.transform(X[:, 1:])


@pytest.mark.skipif(np.lib.NumpyVersion(scipy.__version__) < "1.15.0", reason="SciPy has no 1-D sparse rows")
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_1d_row_is_scored_but_not_fitted(form):
    X = sparse.coo_array(CELLS).asformat(form)
    assert_same_scores(kl.fit(CELLS, 2), X[3], CELLS[3])
    with pytest.raises(ValueError, match="must have 2 dimensions"):
        kl.fit(X[3])


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(("value", "words"), [(np.nan, "is missing a value"), (-np.inf, "has an infinite value")])
def test_the_first_cell_that_is_not_finite_is_named(form, value, words):
    cells = np.zeros((3000, 400))
    cells[:12, :6] = CELLS
    pca = kl.fit(cells[:12], 2)
    cells[2900, 7] = cells[2900, 9] = cells[2950, 0] = value
    for call in (kl.fit, lambda X: kl.fit(X, 2), kl.linalg.covariance, pca.transform, pca.residuals):
        with pytest.raises(ValueError, match=f"X {words} at row 2900, column 7"):
            call(sparse.coo_array(cells).asformat(form))


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(("shape", "words"), [((0, 3), "no rows"), ((3, 0), "no columns"), ((1, 3), "1 row")])
def test_too_few_cells_are_refused(form, shape, words):
    with pytest.raises(ValueError, match=words):
        kl.fit(sparse.coo_array(shape).asformat(form))
