"""Fast, accurate and complete principal component analysis.

>>> import karhunen as kl
>>> pca = kl.fit([[10, 7], [2, 3], [8, 2]], scale=True)
>>> pca.explained_variance_ratio.round(4).tolist()
[0.7724, 0.2276]
"""

from importlib import import_module
from typing import TYPE_CHECKING

from karhunen import linalg
from karhunen._core import VERSION as __version__
from karhunen._core import ConvergenceError
from karhunen._covariance import fit_covariance
from karhunen._fit import fit
from karhunen._result import PCAResult
from karhunen._runtime import build_info, set_threads

if TYPE_CHECKING:
    from karhunen import plot, select, stats
    from karhunen._batch import PCABatch
    from karhunen._clustering import Clustering, cluster
    from karhunen._display import Table
    from karhunen._moments import Moments
    from karhunen._pairs import ClassWeights, InverseDistance, fit_pairwise
    from karhunen._regression import Regression, regress
    from karhunen._repeated import fit_groups, fit_many, fit_neighborhoods, fit_rolling
    from karhunen._rotation import Rotation, rotate
    from karhunen._saving import load
    from karhunen._tensor import TensorResult, fit_tensor

#: Names that load on first use, each with its module. A submodule is its own. Each is also imported above, for types.
_LAZY = {
    "ClassWeights": "_pairs",
    "Clustering": "_clustering",
    "InverseDistance": "_pairs",
    "Moments": "_moments",
    "PCABatch": "_batch",
    "Regression": "_regression",
    "Rotation": "_rotation",
    "Table": "_display",
    "TensorResult": "_tensor",
    "cluster": "_clustering",
    "fit_groups": "_repeated",
    "fit_many": "_repeated",
    "fit_neighborhoods": "_repeated",
    "fit_pairwise": "_pairs",
    "fit_rolling": "_repeated",
    "fit_tensor": "_tensor",
    "load": "_saving",
    "plot": "plot",
    "regress": "_regression",
    "rotate": "_rotation",
    "select": "select",
    "stats": "stats",
}

__all__ = [
    "ClassWeights",
    "Clustering",
    "ConvergenceError",
    "InverseDistance",
    "Moments",
    "PCABatch",
    "PCAResult",
    "Regression",
    "Rotation",
    "Table",
    "TensorResult",
    "__version__",
    "build_info",
    "cluster",
    "fit",
    "fit_covariance",
    "fit_groups",
    "fit_many",
    "fit_neighborhoods",
    "fit_pairwise",
    "fit_rolling",
    "fit_tensor",
    "linalg",
    "load",
    "plot",
    "regress",
    "rotate",
    "select",
    "set_threads",
    "stats",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'karhunen' has no attribute {name!r}")
        module = import_module(f"karhunen.{_LAZY[name]}")
        value = globals()[name] = module if _LAZY[name] == name else getattr(module, name)
        return value
