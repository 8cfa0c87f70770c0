"""Prints the tables of docs/gaps.md: how well the PCA and the cells of a table come back after gaps are planted in it.

python -m benches.imputation
"""

import warnings

import numpy as np
from sklearn import datasets

from . import data, gap_estimators, patterns
from .lazy import kl, statsmodels

SHARES = (0.1, 0.3, 0.5)
# The name, the loader, the number of components, and whether the columns are standardised.
DATA = (("wine", datasets.load_wine, 3, True), ("digits", datasets.load_digits, 10, False))
MOST_RIDGE_COLUMNS = 400
HEADINGS = ("Data", "Gaps", "Share", "karhunen", "statsmodels", "Column means")


def remove(X: np.ndarray, share: float, at_random: bool) -> np.ndarray:
    """Unless `at_random`, a row's chance of gaps rises with its rank in the most variable column, which has none."""
    driver, chance = X.std(axis=0).argmax(), np.full(X.shape, share)
    if not at_random:
        chance *= 0.5 + X[:, [driver]].argsort(axis=0, kind="stable").argsort(axis=0) / len(X)
        chance[:, driver] = 0
    return np.where(data.generator(1).random(X.shape) < chance, np.nan, X)


def by_statsmodels(holed: np.ndarray, k: int, scale: bool) -> np.ndarray:
    """It takes neither constant columns nor rows with fewer than k cells, so those keep the column means."""
    filled = by_means(holed)
    columns = np.nanstd(holed, axis=0) > 0
    part = np.ix_((~np.isnan(holed[:, columns])).sum(axis=1) >= k, columns)
    with warnings.catch_warnings(action="ignore"):
        model = statsmodels.PCA(holed[part], k, standardize=scale, missing="fill-em", method="eig")
    filled[part] = np.where(np.isnan(holed[part]), model.projection, holed[part])
    return filled


def by_means(holed: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)


def compare(X: np.ndarray, holed: np.ndarray, k: int, scale: bool) -> tuple[list[str], list[str]]:
    """For each method, the error on the removed cells, and the error in the sum of the first k eigenvalues."""
    complete, pca = kl.fit(X, k, scale=scale), kl.fit(holed, k, scale=scale, missing="fit")
    others = [by_statsmodels(holed, k, scale), by_means(holed)]
    errors = [((filled - X) / complete.scale)[np.isnan(holed)] for filled in (pca.impute(holed), *others)]
    sums = [fit.eigenvalues.sum() for fit in (pca, *(kl.fit(filled, k, scale=scale) for filled in others))]
    drifts = [f"{total / complete.eigenvalues.sum() - 1:+.1%}" for total in sums]
    return [f"{np.sqrt(np.mean(error**2)):.3f}" for error in errors], drifts


def ours(X: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    pca = kl.fit(X, k, missing="fit")
    return pca.eigenvalues, pca.impute(X)


def by_pattern() -> list[list[str]]:
    """Our two errors on each pattern, beside the lower of the plain estimators' for each."""
    rows = [["Table", "Gaps", "Shape", "k", "Eigenvalues", "Best reference", "Fills", "Best reference"], ["---"] * 8]
    for table, pattern, shape, share, k, *_ in patterns.CASES:
        # A row of the ridge estimator takes the cube of its gaps, which is too slow on the widest tables.
        references = [gap_estimators.variational, gap_estimators.ridge_em][: 1 + (shape[1] <= MOST_RIDGE_COLUMNS)]
        own, *others = (patterns.errors(each, table, pattern, shape, share, k) for each in (ours, *references))
        figures = np.column_stack([own, np.min(others, axis=0)]).ravel()
        labels = [table.__name__, f"{pattern.__name__}, {share:.0%}", "{:,}×{:,}".format(*shape), str(k)]
        rows.append(labels + [f"{figure:.2f}" for figure in figures])
    return rows


def main() -> None:
    tables = [[HEADINGS, ["---"] * len(HEADINGS)] for _ in range(2)]
    for name, load, k, scale in DATA:
        X = load().data
        for at_random in (True, False):
            for share in SHARES:
                labels = [name, "at random" if at_random else "by a column", f"{share:.0%}"]
                for table, figures in zip(tables, compare(X, remove(X, share, at_random), k, scale), strict=True):
                    table.append(labels + figures)
    print("\n\n".join("\n".join(f"| {' | '.join(row)} |" for row in table) for table in [by_pattern(), *tables]))


if __name__ == "__main__":
    main()
