"""A result of every kind that can be saved, and what each is used for.

`python tests/saved.py` writes each kind in its current format version to tests/data/saved, with the values that it
gives. It never replaces a file, for they stand for those of users.
"""

import datetime as dt
import json
from pathlib import Path

import karhunen as kl
import numpy as np
import pandas as pd

FOLDER = Path(__file__).parent / "data" / "saved"
#: Integers, so that no platform or release of NumPy makes other rows.
ROWS = (np.arange(48)[:, None] ** [1, 2, 3, 4] % [47, 23, 13, 7]) + [0, 10**9, 0, 0]
FRAME = pd.DataFrame(ROWS / 4, columns=pd.Index(["größe", 7, ("a", 1), dt.date(2020, 2, 29)], dtype=object))
MIXED = FRAME.assign(kind=np.array(["a", "b", None])[ROWS[:, 3] % 3])
TENSOR = ROWS.reshape(8, 6, 4) % 100
DISTANCES = np.abs(TENSOR[:, None] - TENSOR).sum(axis=(2, 3))


def examples():
    """By the name of their file."""
    pca = kl.fit(FRAME, 2, scale=True, weights=1 + ROWS[:, 3])
    labels = [("lone", 0), *(("ab"[i % 2], 1) for i in range(47))]
    return {
        "PCAResult": pca,
        "PCABatch": kl.fit_groups(FRAME, labels, 2, errors="mark"),
        "TensorResult": kl.fit_tensor(TENSOR, 2),
        "Rotation": kl.rotate(pca, "promax"),
        "Regression": kl.regress(kl.rotate(pca), FRAME, ROWS[:, 0] + ROWS[:, 2] ** 2, weights=1 + ROWS[:, 3]),
        "MultiRegression": kl.regress(pca.rename(["a", "b"]), FRAME, ROWS[:, [0, 2]] ** 2, weights=1 + ROWS[:, 3]),
        "MixedResult": kl.fit_mixed(MIXED, 3),
        "CrossValidation": kl.stats.cross_validate(FRAME, folds=ROWS[:, 3]),
        "GraphResult": kl.fit_tree(FRAME, 6, scale=True),
        "Moments": kl.Moments().update(FRAME[:20], weights=1 + ROWS[:20, 3]).update(FRAME[20:]),
        "KernelResult": kl.fit_kernel(FRAME, 2, kernel="poly", landmarks=9),
        "MDSResult": kl.fit_mds(DISTANCES, 1, method="nonmetric"),
        "ICAResult": kl.fit_ica(FRAME, 3),
        "PursuitResult": kl.fit_pursuit(FRAME, 3),
        "BottleneckResult": kl.fit_bottleneck(FRAME.assign(größe=ROWS[:, 2] ** 2), 1, hidden=3, scale=True),
        "GroupMoments": kl.GroupMoments().update(FRAME, labels).decay(0.5).update(FRAME[1:9], labels[1:9]),
    }


def outputs(result):
    """The numbers that a result made by `examples` gives its user, as lists."""
    uses = {
        "PCAResult": lambda x: [x.transform(FRAME[:3], whiten=True), x.spectrum, x.correlations, x.n_samples],
        "PCABatch": lambda x: [x.transform(FRAME[:3]), x.eigenvalues, x.ok, x.at(("b", 1)).reconstruct(FRAME[:1])],
        "TensorResult": lambda x: [x.transform(TENSOR[:2]), x.magnitudes, x.explained_variance_ratio, x.mean],
        "Rotation": lambda x: [x.transform(FRAME[:3]), x.loadings, x.factor_correlations],
        "Regression": lambda x: [x.predict(FRAME[:3]), x.summary().values, x.r2, x.f, x.residual_error],
        "MultiRegression": lambda x: [x.predict(FRAME[:3]), x.summary().values, x.t],
        "MixedResult": lambda x: [x.transform(MIXED[:3]), x.eigenvalues, x.category_scores, x.eta2],
        "CrossValidation": lambda x: [x.errors, x.standard_errors, x.best],
        "GraphResult": lambda x: [
            x.transform(FRAME[:3]),
            x.reconstruct(FRAME[:3]),
            x.distance(FRAME[:3], 0),
            x.energies,
        ],
        "Moments": lambda x: [x.mean, x.covariance(), (x + kl.Moments().update(FRAME)).fit().eigenvalues, x.n_samples],
        "KernelResult": lambda x: [x.transform(FRAME[:3]), x.scores[:3], x.eigenvalues, x.gamma, x.error_bound],
        "MDSResult": lambda x: [x.coordinates, x.stress, x.summary().values],
        "ICAResult": lambda x: [x.transform(FRAME[:3]), x.reconstruct(FRAME[:3], [1]), x.mixing, x.summary().values],
        "PursuitResult": lambda x: [x.transform(FRAME[:3]), x.directions, x.summary().values],
        "BottleneckResult": lambda x: [x.transform(FRAME[:3]), x.reconstruct(FRAME[:3]), x.summary().values],
        "GroupMoments": lambda x: [x.n_samples, x.fit(2, errors="mark").eigenvalues, x.at(("a", 1)).covariance()],
    }
    return [np.asarray(values, float).tolist() for values in uses[type(result).__name__](result)]


if __name__ == "__main__":
    from karhunen._saving.files import version_of

    for name, result in examples().items():
        if not (path := FOLDER / f"{name}-{version_of(type(result))}.npz").exists():
            result.save(path)
            path.with_suffix(".json").write_text(json.dumps(outputs(result)) + "\n")
