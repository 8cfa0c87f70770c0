"""`karhunen.anndata.pca`, against `scanpy.pp.pca`."""

import json
from pathlib import Path

import anndata
import dask.array as da
import karhunen as kl
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from karhunen.anndata import pca
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.decomposition import TruncatedSVD

SCANPY = json.loads((Path(__file__).parents[1] / "data/scanpy.json").read_text(encoding="utf-8"))
#: Small counts, of which half are 0 and some columns all.
COUNTS = load_digits().data[:120, :24]
VARIABLE = np.arange(24) % 3 > 0


def cells(form=np.asarray):
    # Not every release of anndata can write pandas' own type of strings.
    barcodes, genes = (pd.Index([f"{c}{i}" for i in range(n)], object) for c, n in zip("cg", COUNTS.shape, strict=True))
    var = pd.DataFrame({"highly_variable": VARIABLE, "early": np.arange(24) < 12}, genes)
    return anndata.AnnData(form(np.log1p(COUNTS)), pd.DataFrame(index=barcodes), var, layers={"counts": form(COUNTS)})


def assert_fields(adata, theirs):
    assert adata.obsm["X_pca"].dtype == np.float32
    assert_allclose(adata.obsm["X_pca"][:4], theirs["X_pca"], atol=1e-5)
    assert_allclose(adata.varm["PCs"], theirs["PCs"], atol=1e-8)
    assert_allclose(adata.uns["pca"]["variance"], theirs["variance"], rtol=1e-8)
    assert_allclose(adata.uns["pca"]["variance_ratio"], theirs["variance_ratio"], rtol=1e-8)
    assert adata.uns["pca"]["params"] == theirs["params"]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_array])
@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("default", {}),
        ("all genes", {"mask_var": None}),
        ("layer and column", {"layer": "counts", "mask_var": "early"}),
        ("scaled", {"scale": True}),
    ],
)
def test_it_writes_the_fields_of_scanpy(form, case, options):
    pca(adata := cells(form), 3, **options)
    assert_fields(adata, SCANPY[case])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("block_rows", [50, 500])
def test_a_backed_file_gives_the_same_fields(form, block_rows, tmp_path, monkeypatch):
    monkeypatch.setattr("karhunen._data._stores.MOST_BYTES", block_rows * 24 * 8)
    monkeypatch.setattr("karhunen.anndata._SPARSE_BLOCK_ROWS", block_rows)
    cells(form).write_h5ad(tmp_path / "cells.h5ad")
    pca(backed := anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"), 3)
    backed.file.close()
    assert_fields(backed, SCANPY["default"])


def test_the_fields_are_written_to_a_file(tmp_path):
    pca(adata := cells(), 3)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    assert_fields(anndata.read_h5ad(tmp_path / "cells.h5ad"), SCANPY["default"])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_dask_matrix_gives_the_same_fields(form, monkeypatch):
    monkeypatch.setattr("karhunen._data._stores.MOST_BYTES", 50 * 24 * 8)
    pca(adata := cells(lambda X: da.from_array(X, (40, 24)).map_blocks(form, meta=form(X[:0]))), 3)
    assert_fields(adata, SCANPY["default"])


def test_the_default_count_is_that_of_scanpy():
    assert pca(cells()).n_components == 15
    assert pca(anndata.AnnData(load_digits().data)).n_components == 50


def test_the_model_scores_other_cells_by_the_names_of_the_genes():
    model = pca(adata := cells(), 3, key_added="mine", dtype=float)
    assert set(adata.obsm) == set(adata.varm) == set(adata.uns) == {"mine"}
    assert_allclose(model.transform(adata.to_df().iloc[:, ::-1]), adata.obsm["mine"], atol=1e-12)


def test_a_labelled_mask_is_matched_by_the_names_of_the_genes():
    adata = cells()
    model = pca(adata, 2, mask_var=adata.var["early"][::-1], center=False)
    assert_allclose(model.eigenvalues, kl.fit(adata.X[:, :12], 2, center=False).eigenvalues)
    assert_array_equal(adata.uns["pca"]["params"]["mask_var"], adata.var["early"])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"layer": "raw"}, ValueError, "only the layers"),
        ({"mask_var": "late"}, ValueError, "no such column"),
        ({"mask_var": np.arange(24)}, TypeError, "True or False"),
        ({"mask_var": [True]}, ValueError, "24 genes"),
        ({"mask_var": [False] * 24}, ValueError, "no gene"),
        ({"n_components": 17}, ValueError, "n_components is 17"),
        ({"layer": "counts"}, ValueError, "row 5, column 'g4'"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(options, error, words):
    adata = cells(np.array)
    adata.layers["counts"][5, 4] = np.nan
    with pytest.raises(error, match=words):
        pca(adata, **options)
    assert [*adata.obsm, *adata.varm, *adata.uns] == []


def test_without_centring_variances_are_those_of_truncated_svd_as_in_scanpy():
    adata = cells(scipy.sparse.csr_matrix)
    pca(adata, 3, center=False, mask_var=None, dtype="float64")
    expected = TruncatedSVD(3, algorithm="arpack").fit(adata.X)
    assert_allclose(adata.uns["pca"]["variance"], expected.explained_variance_, rtol=1e-8)
    assert_allclose(adata.uns["pca"]["variance_ratio"], expected.explained_variance_ratio_, rtol=1e-8)


def test_a_view_of_a_backed_file_is_refused_before_the_fit(tmp_path):
    cells().write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    with pytest.raises(ValueError, match="view of a backed file"):
        pca(backed[:50])
    backed.file.close()
