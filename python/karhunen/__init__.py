"""Fast, accurate and complete principal component analysis.

>>> import karhunen as kl
>>> pca = kl.fit([[10, 7], [2, 3], [8, 2]], scale=True)
>>> pca.explained_variance_ratio.round(4).tolist()
[0.7724, 0.2276]
"""

from importlib import import_module
from typing import TYPE_CHECKING

from karhunen._base._runtime import build_info, set_threads
from karhunen._core import VERSION as __version__
from karhunen._core import ConvergenceError
from karhunen._pca._fit import fit
from karhunen._pca._gap_model import GapModel
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from karhunen import linalg, plot, select, stats
    from karhunen._analysis._clustering import Clustering, cluster
    from karhunen._analysis._mixed import MixedResult, fit_mixed
    from karhunen._analysis._multiple import MultiRegression
    from karhunen._analysis._regress import regress
    from karhunen._analysis._regression import Regression
    from karhunen._analysis._robust import fit_robust
    from karhunen._analysis._rotation import Rotation, rotate
    from karhunen._data._display import Table
    from karhunen._embed._kernel import KernelResult, fit_kernel
    from karhunen._embed._mds import MDSResult, fit_mds
    from karhunen._latent._bottleneck import BottleneckResult, fit_bottleneck
    from karhunen._latent._ica import ICAResult, fit_ica
    from karhunen._latent._pursuit import PursuitResult, fit_pursuit
    from karhunen._load import load
    from karhunen._manifold._fits import fit_curve, fit_elastic_map, fit_gas, fit_som, fit_tree
    from karhunen._manifold._result import GraphResult
    from karhunen._pca._batch.fits import fit_groups, fit_many, fit_neighborhoods, fit_rolling
    from karhunen._pca._batch.group_moments import GroupMoments
    from karhunen._pca._batch.result import PCABatch
    from karhunen._pca._chunks import fit_chunks
    from karhunen._pca._covariance import fit_covariance
    from karhunen._pca._moments import Moments
    from karhunen._pca._pairs import ClassWeights, InverseDistance, fit_pairwise
    from karhunen._pca._tensor import TensorResult, fit_tensor

#: Names that load on first use, each with its module. A submodule is its own. Each is also imported above, for types.
_LAZY = {
    "BottleneckResult": "_latent._bottleneck",
    "ClassWeights": "_pca._pairs",
    "Clustering": "_analysis._clustering",
    "GraphResult": "_manifold._result",
    "GroupMoments": "_pca._batch.group_moments",
    "ICAResult": "_latent._ica",
    "InverseDistance": "_pca._pairs",
    "KernelResult": "_embed._kernel",
    "MDSResult": "_embed._mds",
    "MixedResult": "_analysis._mixed",
    "Moments": "_pca._moments",
    "MultiRegression": "_analysis._multiple",
    "PCABatch": "_pca._batch.result",
    "PursuitResult": "_latent._pursuit",
    "Regression": "_analysis._regression",
    "Rotation": "_analysis._rotation",
    "Table": "_data._display",
    "TensorResult": "_pca._tensor",
    "cluster": "_analysis._clustering",
    "fit_bottleneck": "_latent._bottleneck",
    "fit_chunks": "_pca._chunks",
    "fit_covariance": "_pca._covariance",
    "fit_curve": "_manifold._fits",
    "fit_elastic_map": "_manifold._fits",
    "fit_gas": "_manifold._fits",
    "fit_groups": "_pca._batch.fits",
    "fit_ica": "_latent._ica",
    "fit_kernel": "_embed._kernel",
    "fit_many": "_pca._batch.fits",
    "fit_mds": "_embed._mds",
    "fit_mixed": "_analysis._mixed",
    "fit_neighborhoods": "_pca._batch.fits",
    "fit_pairwise": "_pca._pairs",
    "fit_pursuit": "_latent._pursuit",
    "fit_robust": "_analysis._robust",
    "fit_rolling": "_pca._batch.fits",
    "fit_som": "_manifold._fits",
    "fit_tensor": "_pca._tensor",
    "fit_tree": "_manifold._fits",
    "linalg": "linalg",
    "load": "_load",
    "plot": "plot",
    "regress": "_analysis._regress",
    "rotate": "_analysis._rotation",
    "select": "select",
    "stats": "stats",
}

__all__ = [
    "BottleneckResult",
    "ClassWeights",
    "Clustering",
    "ConvergenceError",
    "GapModel",
    "GraphResult",
    "GroupMoments",
    "ICAResult",
    "InverseDistance",
    "KernelResult",
    "MDSResult",
    "MixedResult",
    "Moments",
    "MultiRegression",
    "PCABatch",
    "PCAResult",
    "PursuitResult",
    "Regression",
    "Rotation",
    "Table",
    "TensorResult",
    "__version__",
    "build_info",
    "cluster",
    "fit",
    "fit_bottleneck",
    "fit_chunks",
    "fit_covariance",
    "fit_curve",
    "fit_elastic_map",
    "fit_gas",
    "fit_groups",
    "fit_ica",
    "fit_kernel",
    "fit_many",
    "fit_mds",
    "fit_mixed",
    "fit_neighborhoods",
    "fit_pairwise",
    "fit_pursuit",
    "fit_robust",
    "fit_rolling",
    "fit_som",
    "fit_tensor",
    "fit_tree",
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
