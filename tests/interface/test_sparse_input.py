"""Every form of sparse matrix is read as its dense copy would be, and malformed ones are refused."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from karhunen._sparse import read_sparse

CELLS = np.random.default_rng(0).integers(1, 9, (12, 6)) * (np.random.default_rng(1).random((12, 6)) < 0.4)
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"]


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
    assert_array_equal(read_sparse(getattr(sparse, f"{form}_{kind}")(cells)).toarray(), cells)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("index", ["i4", "i8"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u1", "?"])
def test_canonical_matrices_are_not_copied(form, index, dtype):
    X = sparse.coo_array(CELLS.astype(dtype)).asformat(form)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    assert read_sparse(X) is X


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
        read_sparse(X)


def test_other_malformed_formats_are_refused():
    low, high, short = (sparse.coo_array(CELLS) for _ in range(3))
    lists, beyond, diagonals = sparse.lil_array(CELLS), sparse.lil_array(CELLS), sparse.dia_array(CELLS)
    low.row[0], high.col[0], short.data = -1, 6, short.data[:-1]
    lists.data[0].append(1)
    beyond.rows[0][-1] = 6
    diagonals.offsets = diagonals.offsets[:-1]
    for X in (low, high, short, lists, beyond, diagonals):
        with pytest.raises(ValueError, match="X is a malformed sparse matrix"):
            read_sparse(X)


def test_complex_values_are_refused():
    with pytest.raises(TypeError, match="complex128"):
        read_sparse(sparse.csr_array(CELLS * 1j))
