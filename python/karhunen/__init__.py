"""Fast, accurate and complete principal component analysis.

>>> import karhunen as kl
>>> pca = kl.fit([[10, 7], [2, 3], [8, 2]], scale=True)
>>> pca.explained_variance_ratio.round(4).tolist()
[0.7724, 0.2276]
"""

from karhunen import linalg, select
from karhunen._core import VERSION as __version__
from karhunen._core import ConvergenceError
from karhunen._covariance import fit_covariance
from karhunen._fit import fit
from karhunen._result import PCAResult
from karhunen._runtime import build_info, set_threads

__all__ = [
    "ConvergenceError",
    "PCAResult",
    "__version__",
    "build_info",
    "fit",
    "fit_covariance",
    "linalg",
    "select",
    "set_threads",
]
