"""Data to test on, and answers from elsewhere to compare with."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import mpmath
import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_allclose

SOLVERS = ["auto", "jacobi", "eigh", "power", "krylov"]
B = np.random.default_rng(0).standard_normal((200, 3)) @ [[3, 1, 0], [0, 2, 1], [0, 0, 1]]
B.setflags(write=False)


@cache
def figures(name):
    """The figures of `tests/data/<name>.json`, whose `about` gives their source."""
    return json.loads((Path(__file__).parent / "data" / f"{name}.json").read_text())


@cache
def dataset(name):
    """X and y of the wine or diabetes data that scikit-learn ships."""
    from sklearn import datasets

    if name == "wine":
        return datasets.load_wine(return_X_y=True)
    return datasets.load_diabetes(return_X_y=True, scaled=False)


def rotation(rows, cols, seed=0):
    """Random orthonormal columns."""
    return np.linalg.qr(np.random.default_rng(seed).standard_normal((rows, cols)))[0]


def correlated(rows, cols, seed=0, decay=1.0):
    """Rows with a mean that is not 0, and eigenvalues near 1 / i**decay."""
    rng, rank = np.random.default_rng(seed), min(rows, cols)
    spread = np.arange(1, rank + 1) ** (-decay / 2)
    return (rng.standard_normal((rows, rank)) * spread) @ rotation(cols, rank, seed + 1).T + rng.normal(0, 2, cols)


def with_spectrum(values, rows, cols, seed=0):
    """Centred rows whose covariance has exactly these eigenvalues, and no others above 0."""
    scores = np.random.default_rng(seed).standard_normal((rows, len(values)))
    scores = np.linalg.qr(scores - scores.mean(axis=0))[0]
    return (scores * np.sqrt(np.asarray(values) * (rows - 1))) @ rotation(cols, len(values), seed + 1).T


@st.composite
def tables(draw, max_rows=60, max_cols=40, hard=True):
    """Tall and wide tables. With `hard`, some are badly scaled, far from 0, short of rank or partly constant."""
    rows, cols = draw(st.integers(2, max_rows)), draw(st.integers(1, max_cols))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rank = draw(st.integers(1, cols)) if hard and draw(st.booleans()) else cols + 3
    X = rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, cols))
    if hard:
        X += draw(st.sampled_from([0, 1, 1e3]))
        X *= 10 ** (draw(st.sampled_from([0, 0, 2, 6])) * rng.uniform(-1, 1, cols))
        X[:, 1:][:, rng.random(cols - 1) < draw(st.sampled_from([0, 0, 0.3]))] = 0.1
    return X


def lapack(X, *, center=True, scale=False, weights=None, counts=None, ddof=1):
    """Eigenvalues and components by LAPACK's SVD of the standardised rows."""
    X = np.asarray(X, np.float64)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    mass = weights * (1 if counts is None else counts)
    shares = mass / (mass.sum() - ddof * (mass * weights).sum() / mass.sum())
    deviations = X - X[mass.argmax()]
    deviations -= np.average(deviations, axis=0, weights=mass)
    if scale is True:
        scale = np.sqrt(shares @ deviations**2)
        scale[scale == 0] = 1
    Z = (deviations if center else X) / (1 if scale is False else scale)
    _, singular, components = np.linalg.svd(Z * np.sqrt(shares)[:, None], full_matrices=False)
    return singular**2, signed(components)


def signed(rows):
    """Each row with its entry of largest magnitude positive. The first of a tie decides."""
    sizes = np.abs(rows)
    first = (sizes >= sizes.max(axis=-1, keepdims=True) * (1 - 1e-9)).argmax(axis=-1)
    return rows * np.sign(np.take_along_axis(rows, first[..., None], axis=-1))


def exact_eigenvalues(X, *, scale=False, weights=None, ddof=1):
    """The eigenvalues of the numbers as stored, in 90-digit arithmetic, descending."""
    with mpmath.workdps(90):
        cells = np.array([[mpmath.mpf(x) for x in row] for row in np.asarray(X).tolist()])
        mass = np.array([mpmath.mpf(float(w)) for w in (np.ones(len(X)) if weights is None else weights)])
        Z = cells - mass @ cells / mass.sum()
        Z = Z * np.array([mpmath.sqrt(w / (mass.sum() - ddof * (mass @ mass) / mass.sum())) for w in mass])[:, None]
        if scale:
            Z = Z / [mpmath.sqrt(column @ column) for column in Z.T]
        matrix = Z.T @ Z if Z.shape[0] >= Z.shape[1] else Z @ Z.T
        values = mpmath.eigsy(mpmath.matrix(matrix.tolist()), eigvals_only=True)
        return np.array(sorted((float(value) for value in values), reverse=True))


def assert_orthonormal(rows, tolerance=1e-12):
    assert_allclose(rows @ rows.T, np.eye(len(rows)), rtol=0, atol=tolerance)


def assert_same_up_to_sign(actual, expected, **tolerances):
    """Columns agree, each up to its sign."""
    expected = np.asarray(expected)
    assert_allclose(actual * np.sign((actual * expected).sum(axis=0)), expected, **tolerances)


def eigenvalue_tolerance(pca):
    """The promised error of the solver that ran, as a share of the largest eigenvalue."""
    return 1e-9 if pca.solver in ("power", "krylov") else 1e-12


def run_python(code, **environment):
    """What `code` prints in a new interpreter."""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def with_gaps(X, share, seed=0):
    """A float copy with about this share of its cells missing at random, but none in the first two rows."""
    holed = np.array(X, np.float64)
    holed[2:][np.random.default_rng(seed).random(holed[2:].shape) < share] = np.nan
    return holed
