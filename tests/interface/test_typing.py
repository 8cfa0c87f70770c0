"""A user's `mypy --strict` knows what scoring returns."""

import pytest

PROGRAM = """
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import karhunen as kl

Floats = NDArray[np.floating[Any]]


class Table:
    columns: list[str]
    shape: tuple[int, int]


def score(pca: kl.PCAResult, X: NDArray[np.float64], table: Table) -> None:
    assert_type(pca.transform(X, whiten=True, ridge=0.1), Floats)
    assert_type(pca.transform([[1.0, 2.0]]), Floats)
    assert_type(pca.transform(table, out=X), Floats)
    assert_type(pca.inverse_transform(pca.transform(X)), Floats)
    assert_type(pca.residuals(pca.reconstruct(pca.impute(X))), Floats)
    assert_type(pca.inverse_transform(pca.transform(table)), Table)
    assert_type(pca.residuals(pca.reconstruct(pca.impute(table))), Table)
"""


def test_arrays_give_arrays_and_tables_their_own_kind(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.chdir(tmp_path)
    report, errors, status = api.run(["--strict", "--follow-imports=silent", "-c", PROGRAM])
    assert status == 0, report + errors
