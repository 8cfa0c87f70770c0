"""Times the public calls, through every way in, beside the obvious NumPy, SciPy or scikit-learn. Worst ratio first.

Answers are not checked here: the tests and `python -m benches` do that.
"""

import argparse
import math
import time

import karhunen as kl
import karhunen.sklearn
import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn import decomposition

from . import data, obvious, report, timing
from .workloads.analysis import parallel_analysis

#: Rows, columns and kept components.
SIZES = {"small": (70, 6, 2), "large": (12_000, 44, 5)}
#: Calls whose work grows faster than the rows get at most this many.
FEW_ROWS = 600
#: Each side runs all its calls in turn, so that one pause lets the other's threads fall asleep.
SCHEDULE = timing.Schedule(rounds=4, seconds=0.02, batch=0.001, pause=0)
PASSES = 2

WAYS = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "integers": lambda X: (100 * X).astype(np.int32),
    "list": lambda X: X[:FEW_ROWS].tolist(),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "sparse": lambda X: sparse.csr_array(X * (data.generator(1).random(X.shape) < 0.2)),
}

#: Our call and the obvious one, in the names that `inputs` and `obvious` define. These go through every way in.
EVERY_WAY = {
    "kl.fit(X)": "fit(X)",
    "kl.fit(X, k, scale=True)": "fit(X, k, scale=True)",
    "kl.fit(X, k, weights=w)": "fit(X.toarray() if sparse.issparse(X) else X, k, weights=w)",
    "kl.linalg.covariance(X)": "covariance(X)",
    "pca.transform(X)": "scores(X, mean, W)",
    "pca.residuals(X)": "residuals(X.toarray() if sparse.issparse(X) else X, mean, W)",
    "PCA(k).fit(X)": "decomposition.PCA(k).fit(X)",
    "estimator.transform(X)": "their_estimator.transform(X)",
}
#: These take arrays in C order.
ONE_WAY = {
    "kl.fit(X, 0.9)": "fit(X)",
    "kl.fit(X, counts=counts)": "fit(X, weights=counts)",
    "kl.fit(X.T, k)": "fit_wide(X.T, k)",
    "kl.fit(X.T)": "fit_wide(X.T)",
    "kl.fit(X, k).components": "fit(X, k)",
    "kl.fit(X, k).explained_variance_ratio": "(s := fit(X)[0])[:k] / s.sum()",
    "kl.fit(X, k).loadings": "(pairs := fit(X, k))[1] * np.sqrt(pairs[0])",
    "kl.fit(X, k).transform(X)": "scores(X, X.mean(axis=0), fit(X, k)[1])",
    "kl.fit_covariance(C)": "eigenpairs(C)",
    "kl.fit_covariance(C, k, n_samples=n, mean=mean, scale=True)": "eigenpairs(C, k, scale=True)",
    "kl.linalg.jacobi_eigh(C)": "eigenpairs(C)",
    "kl.linalg.jacobi_eigh(matrices)": "eigenpairs(matrices)",
    "kl.linalg.power_eigh(C, k)": "eigenpairs(C, k)",
    "pca.transform(X, whiten=True)": "(X - mean) @ (W / np.sqrt(s[:k]))",
    "pca.transform(X, out=out)": "np.matmul(X - mean, W, out=out)",
    "pca.transform(row)": "(row - mean) @ W",
    "pca.transform(row, out=out_row)": "np.matmul(row - mean, W, out=out_row)",
    "pca.transform(row_list)": "(row_list - mean) @ W",
    "pca.inverse_transform(T)": "T @ W.T + mean",
    "pca.inverse_transform(t)": "W @ t + mean",
    "pca.reconstruct(X)": "reconstruct(X, mean, W)",
    "pca.reconstruct(row)": "(row - mean) @ W @ W.T + mean",
    "pca.residuals(row)": "(z := row - mean) - z @ W @ W.T",
    "pca.reproduced()": "W * s[:k] @ W.T",
    "pca.affine()": "(A := W / pca.scale[:, None]), -mean @ A",
    "pca.align(whole)": "W * np.sign((W * whole.components[:k].T).sum(axis=0))",
    "moments.update(X)": "update(sums, X)",
    "moments.update(row)": "update(sums, row)",
    "moments.fit(k)": "eigenpairs(sums[1] / n - np.outer(mean, mean), k)",
    "moments.covariance()": "sums[1] / n - np.outer(mean, mean)",
    "kl.fit_many(stack)": "fit_stack(stack)",
    "kl.fit_groups(X, labels)": "[fit(X[labels == label]) for label in np.unique(labels)]",
    "kl.fit_neighborhoods(X, indices)": "fit_stack(X[indices])",
    "kl.fit_rolling(few, window=60, step=5)": "fit_stack(few[np.arange(0, len(few) - 59, 5)[:, None] + np.arange(60)])",
    "batch.transform(stack)": "(stack - batch.mean[:, None]) @ batch.components.swapaxes(1, 2)",
    "batch[1]": "fit(stack[1], k)",
    "kl.fit_pairwise(few, pairs)": "fit_pairs(few, pairs)",
    "kl.fit_pairwise(few, kl.InverseDistance())": "fit_pairs(few, inverse_distances(few))",
    "kl.fit_pairwise(few, kl.ClassWeights(classes))": "fit_pairs(few, 1.0 * (classes != classes[:, None]))",
    "kl.select.variance(s, 0.9)": "np.searchsorted(s.cumsum(), 0.9 * s.sum()) + 1",
    "kl.select.kaiser(s)": "(s > s.mean()).sum()",
    "kl.select.kaiser(pca)": "(s > s.mean()).sum()",
    "kl.select.broken_stick(s)": "broken_stick(s)",
    "kl.select.scree(s)": "np.argmax(np.linspace(s[0], s[-1], len(s)) - s) + 1",
    "kl.select.parallel(few, draws=20)": "parallel_analysis(few, 20, 0)",
    "kl.stats.bartlett(whole)": "bartlett(whole.eigenvalues, n)",
    "kl.stats.equal_eigenvalues(pca)": "equal_eigenvalues(s, n)",
    "kl.stats.eigenvalue_intervals(pca)": "intervals(s[:k], n)",
    "kl.stats.loading_tests(pca)": "loading_tests(pca.correlations, n)",
    "kl.stats.kmo(whole)": "kmo(R)",
    "kl.stats.bootstrap(few, k, draws=20)": "bootstrap(few, k, 20)",
    "kl.stats.row_quality(pca, X)": "row_quality(X, mean, W)",
    "kl.stats.supplementary(pca, X, y)": "supplementary(X, mean, W, y)",
    "kl.stats.monitor(pca, X)": "monitor(X, mean, W, s, n)",
    "kl.stats.monitor(pca, X[:1])": "monitor(X[:1], mean, W, s, n)",
    "kl.regress(pca, X, y)": "regress(X, mean, W, y)",
    "regression.predict(X)": "X @ mean + 1.0",
    "kl.rotate(pca)": "varimax(pca.loadings)",
    "rotation.transform(X)": "(X - mean) @ W",
    "kl.cluster(few, n_clusters=3)": "hierarchy.fcluster(hierarchy.linkage(few, 'average'), 3, 'maxclust')",
    "PCA(k, whiten=True).fit_transform(X)": "decomposition.PCA(k, whiten=True).fit_transform(X)",
    "estimator.inverse_transform(T)": "their_estimator.inverse_transform(T)",
    "estimator.score_samples(X)": "their_estimator.score_samples(X)",
}


def inputs(X, k: int) -> dict:
    """The names that the calls of `EVERY_WAY` use."""
    pca, dtype = kl.fit(X, k), np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
    return vars(obvious) | {
        "kl": kl,
        "PCA": karhunen.sklearn.PCA,
        "decomposition": decomposition,
        "X": X,
        "k": k,
        "pca": pca,
        "w": data.generator(2).uniform(0.5, 2, pca.n_samples).astype(dtype),
        "mean": pca.mean.astype(dtype),
        "W": pca.components.T.astype(dtype, order="C"),
        "estimator": karhunen.sklearn.PCA(k).fit(X),
        "their_estimator": decomposition.PCA(k).fit(X),
    }


def further_inputs(X: np.ndarray, pca: kl.PCAResult) -> dict:
    """The further names that the calls of `ONE_WAY` use."""
    (n, p), rng, few, T = X.shape, data.generator(3), X[:FEW_ROWS], pca.transform(X)
    size = 2 * p + 2
    stack, y = X[: n - n % size].reshape(-1, size, p), X[:, 0] + rng.standard_normal(n)
    return {
        "hierarchy": hierarchy,
        "parallel_analysis": parallel_analysis,
        **{"n": n, "few": few, "row": X[0], "row_list": X[0].tolist(), "y": y, "stack": stack},
        **{"T": T, "t": T[0], "out": T.copy(), "out_row": T[0].copy(), "s": pca.spectrum},
        **{"C": np.cov(X.T), "R": np.corrcoef(X.T), "sums": [X.sum(axis=0), X.T @ X]},
        "matrices": np.array([np.cov(table[:, :6].T) for table in stack]),
        "counts": rng.integers(1, 4, n).astype(float),
        "labels": rng.permutation(n) % len(stack),
        "classes": np.arange(len(few)) % 3,
        "indices": rng.integers(n, size=stack.shape[:2]),
        "pairs": obvious.inverse_distances(few),
        "whole": kl.fit(X, scale=True),
        "moments": kl.Moments().update(X),
        "batch": kl.fit_many(stack, pca.n_components),
        "regression": kl.regress(pca, X, y),
        "rotation": kl.rotate(pca),
    }


def contests(words: list[str], factor: int):
    """For each size and way in, our calls and the obvious ones, by the names of their cases."""
    for size, (n, p, k) in SIZES.items():
        X = data.table(factor * n, p)
        for way, convert in WAYS.items():
            table = EVERY_WAY | ONE_WAY if way == "C" else EVERY_WAY
            named = {f"`{ours}`, {size}, {way}": (ours, theirs) for ours, theirs in table.items()}
            if chosen := {name: pair for name, pair in named.items() if all(word in name for word in words)}:
                names = inputs(convert(X), k)
                names |= further_inputs(X, names["pca"]) if way == "C" else {}
                yield [{name: eval(f"lambda: ({pair[i]})", names) for name, pair in chosen.items()} for i in (0, 1)]


def best_of_passes(sides: list[dict], after_product: bool) -> list[dict[str, float]]:
    best = [dict.fromkeys(calls, math.inf) for calls in sides]
    lead_ins = dict.fromkeys(sides[0], timing.numpy_product) if after_product else None
    for _ in range(PASSES):
        time.sleep(timing.PAUSE_SECONDS)
        for calls, times, leads in zip(sides, best, (lead_ins, None), strict=True):
            for name, seconds in timing.best_times(calls, SCHEDULE, leads).items():
                times[name] = min(times[name], seconds)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.survey", description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the cases whose names hold all of these")
    parser.add_argument("--markdown", action="store_true", help="print a table for docs/performance.md")
    parser.add_argument("--worst", type=int, metavar="N", help="print only the N worst cases")
    parser.add_argument("--tenfold", action="store_true", help="use ten times the rows")
    parser.add_argument("--after-product", action="store_true", help="time karhunen straight after a NumPy product")
    arguments = parser.parse_args()

    ranking, factor = [], 10 if arguments.tenfold else 1
    for sides in contests(arguments.words, factor):
        ours, theirs = best_of_passes(sides, arguments.after_product)
        ranking += [(theirs[name] / ours[name], name, ours[name], theirs[name]) for name in ours]
    if not ranking:
        parser.error("no case's name holds all of these words")
    ranking.sort()

    shapes = " and ".join(f"{size} is {factor * n:,} by {p} with k = {k}" for size, (n, p, k) in SIZES.items())
    slower, median = sum(ratio < 1 for ratio, *_ in ranking), ranking[len(ranking) // 2][0]
    print(f"Of {len(ranking)} cases, {slower} have a ratio below 1. The median is {median:.1f}. Here {shapes}.\n")
    line = "| {} | {} | {} | {} |" if arguments.markdown else "{:>7}{:>11}{:>11}  {}"
    print(line.format("Ratio", "karhunen", "Obvious", "Case"))
    if arguments.markdown:
        print(line.format(*["---"] * 4))
    for ratio, name, *seconds in ranking[: arguments.worst]:
        print(line.format(f"{ratio:.2f}", *map(report.duration, seconds), name))


if __name__ == "__main__":
    main()
