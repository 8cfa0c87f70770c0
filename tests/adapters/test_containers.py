"""In every call that takes rows, weights or labels, every container gives the clean result or a clear error."""

import containers as c
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

POSITIVE, SYMMETRIC = np.abs(c.CLEAN) + 1, np.array([[9.0, 2, 1], [2, 7, 3], [1, 3, 8]])
#: Calls, what holds their argument, and its clean values.
FAMILIES = {
    "rows": (c.FITS | c.MATCHES, c.ARRAYS | c.TABLES | c.VECTORS, c.CLEAN),
    "row": (c.SCORES, c.ARRAYS | c.ROWS, c.CLEAN[0]),
    "positions": (c.POSITIONAL, c.ARRAYS, c.CLEAN),
    "cells": (c.CELLS, c.ARRAYS | c.TABLES, POSITIVE),
    "stack": (c.STACKS, c.ARRAYS, c.CLEAN.reshape(3, -1, 3)),
    "matrix": (c.MATRICES, c.ARRAYS, SYMMETRIC),
    "columnwise": (c.COLUMNWISE, c.ARRAYS | c.ROWS, POSITIVE[0]),
    "rowwise": (c.WEIGHTS | c.LABELS | c.COLOURS, c.COLUMNS, c.VALUES),
}
CALLS = [(family, name) for family, (calls, *_) in FAMILIES.items() for name in calls]


def outcome(call, argument):
    try:
        return np.asarray(call(argument), float)
    except (TypeError, ValueError) as error:
        return error


@pytest.mark.parametrize(("family", "name"), CALLS)
def test_a_container_gives_the_clean_result_and_its_gap_is_seen(family, name):
    calls, containers, clean = FAMILIES[family]
    call, gappy = calls[name], clean.copy()
    gappy.flat[1] = np.nan
    expected, faults = call(clean), []
    for kind, hold in containers.items():
        whole, holed = outcome(call, hold(clean)), outcome(call, hold(gappy))
        if isinstance(whole, Exception) or not np.allclose(whole, expected, 1e-7, 1e-9):
            faults.append(f"{kind}: {whole if isinstance(whole, Exception) else 'another result'}")
        elif name in c.COLOURS:
            if not np.array_equal(holed, call(gappy)):
                faults.append(f"{kind} with a gap: {holed}")
        elif not (isinstance(holed, ValueError) and any(word in str(holed).lower() for word in ("missing", "nan"))):
            faults.append(f"{kind} with a gap: {holed if isinstance(holed, Exception) else 'no error'}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("family", "name"), [case for case in CALLS if case[0] != "columnwise"])
def test_any_byte_but_zero_is_true(family, name):
    calls, _, clean = FAMILIES[family]
    flags = {"matrix": np.ones((3, 3), bool), "rowwise": np.arange(c.N) % 5 > 0}.get(
        family, clean > np.quantile(clean, 0.2)
    )
    assert_allclose(calls[name](c.odd_bytes(flags)), calls[name](flags), 1e-9, 1e-12)
    assert_allclose(calls[name](c.odd_bytes(flags)), calls[name](flags * 1.0), 1e-7, 1e-9)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("name", ["fit", "Moments.update", "linalg.covariance", "PCAResult.transform", "stats.monitor"])
def test_any_byte_but_zero_is_true_in_a_sparse_matrix(name, form):
    call, matrix = (c.FITS | c.MATCHES)[name], sparse.csr_array(c.CLEAN > 0).asformat(form)
    matrix.data = c.odd_bytes(matrix.data)
    assert_allclose(call(matrix), call((c.CLEAN > 0) * 1.0), 1e-9, 1e-12)


@pytest.mark.parametrize(("family", "name"), CALLS)
def test_an_unknown_container_is_refused_unread(family, name):
    with pytest.raises(TypeError, match="Unknown"):
        FAMILIES[family][0][name](c.Unknown())
