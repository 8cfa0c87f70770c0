"""Estimators that take the place of scikit-learn's by a change of import. They need the extra `sklearn`.

This folder holds scikit-learn's conventions, and may import any private layer of the package. Only `karhunen.onnx`
imports it. Each estimator has a module of its own, and they share these:

- `_estimator` is their base, and `_reading` takes their rows.
- `_attributes` makes the fitted attributes of a model, and `_edits` the model of edited attributes.
- `_history` is what `partial_fit` remembers, and `_likelihood` is probabilistic PCA.
"""

from karhunen.sklearn._attributes import Request as _Request  # noqa: F401 (pickles may know it by this name)
from karhunen.sklearn._incremental import IncrementalPCA
from karhunen.sklearn._pca import PCA
from karhunen.sklearn._svd import TruncatedSVD
from karhunen.sklearn._transformer import Transformer

__all__ = ["PCA", "IncrementalPCA", "Transformer", "TruncatedSVD"]
