"""Our error beside scikit-learn's and NumPy's on hard inputs, against mpmath: `python -m benches.accuracy`.

It prints the table of docs/accuracy.md.
"""

import warnings

import karhunen as kl
import mpmath
import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA

# Enough for eigenvalues 1e-24 of the largest, under an offset of 2**60.
DIGITS = 90


def inputs() -> dict:
    rng = np.random.default_rng(0)
    B = rng.standard_normal((200, 3)) @ [[3, 1, 0], [0, 2, 1], [0, 0, 1]]
    left, right = np.linalg.qr(B - B.mean(axis=0))[0], np.linalg.qr(rng.standard_normal((3, 3)))[0]
    one_hot = np.eye(6)[rng.integers(0, 6, 200), 1:]
    return {
        "`B`": B,
        "`B + 1e9`": B + 1e9,
        "`B + 1e4` in float32": (B + 1e4).astype("f4"),
        "integers from 2⁶⁰ to 2⁶⁰ + 3": 2**60 + rng.integers(0, 4, (200, 3)),
        "`B * [1, 1e6, 1e12]`": B * [1, 1e6, 1e12],
        "singular values 1, 1e-4 and 1e-7": left * [1, 1e-4, 1e-7] @ right,
        "`B * 1e160`": B * 1e160,
        "`B * 1e-160`": B * 1e-160,
        "wide: 8×60, plus 1e9": rng.standard_normal((8, 60)) + 1e9,
        "sparse: one-hot columns and a day's timestamps": scipy.sparse.csr_array(
            np.column_stack([one_hot, 1.7e9 + 86_400 * rng.random(200)])
        ),
    }


def exact_shares(X: np.ndarray) -> np.ndarray:
    """Each eigenvalue's share of the total, for the numbers as stored. Unlike eigenvalues, shares cannot overflow."""
    with mpmath.workdps(DIGITS):
        Z = np.vectorize(mpmath.mpf, otypes=[object])(X.astype(object))
        Z -= Z.sum(axis=0) / len(Z)
        values = mpmath.eigsy(mpmath.matrix(min(Z.T @ Z, Z @ Z.T, key=len).tolist()), eigvals_only=True)
        return np.sort([float(value / sum(values)) for value in values])[::-1]


def dense(X) -> np.ndarray:
    return X.toarray() if scipy.sparse.issparse(X) else X


def shares(values: np.ndarray) -> np.ndarray:
    return np.sort(values)[::-1] / values.sum()


CONTESTANTS = {
    "karhunen": lambda X, k: kl.fit(X, k).explained_variance_ratio,
    "scikit-learn `PCA`": lambda X, k: PCA(k, random_state=0).fit(X).explained_variance_ratio_,
    "NumPy `eigh` of `cov`": lambda X, _: shares(np.linalg.eigh(np.cov(dense(X).T))[0]),
    "NumPy `svd`, centred": lambda X, _: shares(np.linalg.svd(dense(X) - X.mean(axis=0), compute_uv=False) ** 2),
}


def error(contestant, X, exact: np.ndarray) -> str:
    """The largest relative error of the shares."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            worst = np.abs(contestant(X, len(exact))[: len(exact)] / exact - 1).max()
    except ValueError:
        return "raises"
    return f"{worst:.0e}" if np.isfinite(worst) else "NaN"


def table() -> str:
    lines = [["Input", *CONTESTANTS], ["---"] * (1 + len(CONTESTANTS))]
    for name, X in inputs().items():
        # scikit-learn gives sparse data at most p - 1 components.
        exact = exact_shares(dense(X))[: min(X.shape[0] - 1, X.shape[1] - scipy.sparse.issparse(X))]
        lines.append([name, *(error(contestant, X, exact) for contestant in CONTESTANTS.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    print(table())
