"""Weights on pairs of rows: separate classes that plain PCA mixes, and keep an axis that outliers would take."""

import karhunen as kl
import numpy as np

rng = np.random.default_rng(0)


def accuracy(pca: kl.PCAResult, X: np.ndarray, labels: np.ndarray) -> float:
    """The share of rows whose class the sign of the first score tells."""
    agreement = np.mean((pca.transform(X)[:, 0] > 0) == labels)
    return float(max(agreement, 1 - agreement))


def angle(pca: kl.PCAResult) -> float:
    """Degrees between the first component and the first column."""
    return float(np.degrees(np.arccos(min(abs(pca.components[0, 0]), 1))))


# Two long classes lie side by side. Most variance runs along them.
labels = np.arange(1000) % 2
X = rng.standard_normal((1000, 3)) * [1.3, 0.2, 0.2] + np.outer(2 * labels - 1, [0, 1, 0])
mixed = accuracy(kl.fit(X, 1), X, labels)
separated = accuracy(kl.fit_pairwise(X, kl.ClassWeights(labels), 1), X, labels)
print(
    f"The first score tells the class of {mixed:.0%} of rows in plain PCA, and of {separated:.0%} with class weights."
)
assert mixed < 0.6 < 0.99 < separated

# A cloud runs along the first column. Five of its 500 rows are thrown far along the second.
X = rng.standard_normal((500, 3)) * [3, 1, 1]
X[:5, 1] += 50
taken, kept = angle(kl.fit(X, 1)), angle(kl.fit_pairwise(X, kl.InverseDistance(), 1))
print(f"The first component is {taken:.0f} degrees off the cloud in plain PCA, and {kept:.0f} with inverse distances.")
assert kept < 5 < 80 < taken
