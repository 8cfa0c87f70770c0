"""Calibrate an assay by principal component regression: a wine's flavanoids from its twelve other measurements.

There are few calibration samples and the measurements are correlated, so least squares on all twelve fits noise.
Leave-one-out validation chooses how many components to use. The other wines test the result.
"""

import karhunen as kl
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine

X, names = load_wine().data, load_wine().feature_names
assay = names.index("flavanoids")
X, y = np.delete(X, assay, axis=1), X[:, assay]
standards, unknowns = np.arange(0, len(X), 8), np.flatnonzero(np.arange(len(X)) % 8)
counts = np.arange(1, X.shape[1] + 1)


def predictions(known, new):
    """For each number of components, what a calibration on the rows `known` predicts for the rows `new`."""
    pca = kl.fit(X[known], scale=True)
    return np.array([kl.regress(pca.truncate(k), X[known], y[known]).predict(X[new]) for k in counts])


left_out = np.hstack([predictions(standards[standards != row], [row]) for row in standards])
predicted = predictions(standards, unknowns)
validation = np.sqrt(np.mean((left_out - y[standards]) ** 2, axis=1))
test = np.sqrt(np.mean((predicted - y[unknowns]) ** 2, axis=1))
best = validation.argmin()

print(kl.regress(kl.fit(X[standards], counts[best], scale=True), X[standards], y[standards]).summary())
print(f"Error on {len(unknowns)} new wines: {test[best]:.2f} with {counts[best]} components, {test[-1]:.2f} with all")

figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.7), layout="constrained", width_ratios=[1.3, 1])
left.plot(counts, validation, "o-", label=f"{len(standards)} standards, each left out")
left.plot(counts, test, "s--", label=f"{len(unknowns)} new wines")
left.axvline(counts[best], color="grey", linestyle=":", label="Chosen")
left.set(xlabel="Components", ylabel="Root mean square error", ylim=(0, 1.1 * max(*validation, *test)))
left.legend()
right.scatter(y[unknowns], predicted[best], s=14, alpha=0.8, linewidths=0)
right.axline((0, 0), slope=1, color="grey", linewidth=0.8)
right.set(xlabel="Flavanoids, measured", ylabel="Predicted for new wines", xlim=(0, 5.3), ylim=(0, 5.3), aspect="equal")
plt.show()
