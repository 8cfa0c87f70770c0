"""Loading, which is the one place that lists every kind of saved result."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias, TypeVar, get_args, overload

from karhunen._analysis._mixed import MixedResult
from karhunen._analysis._multiple import MultiRegression
from karhunen._analysis._regression import Regression
from karhunen._analysis._rotation import Rotation
from karhunen._embed._kernel import KernelResult
from karhunen._embed._mds import MDSResult
from karhunen._latent._bottleneck import BottleneckResult
from karhunen._latent._ica import ICAResult
from karhunen._latent._pursuit import PursuitResult
from karhunen._manifold._result import GraphResult
from karhunen._pca._batch.group_moments import GroupMoments
from karhunen._pca._batch.result import PCABatch
from karhunen._pca._moments import Moments
from karhunen._pca._result import PCAResult
from karhunen._pca._tensor import TensorResult
from karhunen._saving import Saveable, Stored, files
from karhunen.stats._validation import CrossValidation

if TYPE_CHECKING:
    from karhunen._base._types import File

Saved: TypeAlias = (
    BottleneckResult
    | CrossValidation
    | GraphResult
    | GroupMoments
    | ICAResult
    | KernelResult
    | MDSResult
    | MixedResult
    | Moments
    | MultiRegression
    | PCABatch
    | PCAResult
    | PursuitResult
    | Regression
    | Rotation
    | TensorResult
)
Kind = TypeVar("Kind", bound=Saveable)
KINDS: dict[str, type[Saveable]] = {kind.__name__: kind for kind in get_args(Saved)}


@overload
def load(path: File, kind: None = None) -> Saved: ...
@overload
def load(path: File, kind: type[Kind]) -> Kind: ...
def load(path: File, kind: type[Saveable] | None = None) -> Stored:
    """Read a result that `save` wrote, in this or any earlier release. Nothing in the file is run.

    Parameters
    ----------
    path : str, path-like or binary file
        An open file must be seekable.
    kind : type, optional
        The class that is expected, such as `PCAResult`. Type checkers then know the result's type.

    Returns
    -------
    result
        Of the class that was saved, such as `PCAResult`. It gives the same bits.

    Raises
    ------
    ValueError
        If the file is damaged, foreign, inconsistent or from a newer format, or holds another class than `kind`.

    Examples
    --------
    >>> import io, karhunen as kl
    >>> kl.fit([[0, 0], [2, 2], [4, 4]], 1).save(file := io.BytesIO())
    >>> kl.load(file, kl.PCAResult).eigenvalues.round(9).tolist()
    [8.0]
    """
    if kind is not None and kind not in KINDS.values():
        raise TypeError(f"kind must be None or one of the classes {', '.join(KINDS)}, but is {kind!r:.40}.")
    result = files.load(path, KINDS)
    if kind is not None and not isinstance(result, kind):
        found = type(result).__name__
        raise ValueError(f"The file holds a {found}, but kind is {kind.__name__}. Pass kind=kl.{found}.")
    return result
