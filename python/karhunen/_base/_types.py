"""Type aliases. Import them only under `TYPE_CHECKING`, which keeps `import karhunen` quick."""

from collections.abc import Hashable, Sequence
from os import PathLike
from typing import IO, Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray: TypeAlias = NDArray[np.float64]
Array: TypeAlias = NDArray[Any]
#: Anything with rows: an array-like, a sparse matrix, or a pandas, polars or pyarrow table.
Data: TypeAlias = Any
#: What the extension reads in place: a 2-D array, a 1-D row, or a list of 1-D columns.
Cells: TypeAlias = Array | list[Array]
#: Consecutive rows, each part as a list of columns.
Chunks: TypeAlias = tuple[list[Array], ...]
File: TypeAlias = str | bytes | PathLike[str] | IO[bytes]
Names: TypeAlias = tuple[Hashable, ...]
Keep: TypeAlias = int | float | Literal["kaiser", "broken-stick", "scree"] | None
Scale: TypeAlias = bool | ArrayLike
Solver: TypeAlias = Literal["auto", "jacobi", "eigh", "power", "krylov"]
ByFeature: TypeAlias = Literal[
    "loadings", "correlations", "contributions", "components", "communalities", "mean", "scale"
]
Kind: TypeAlias = Literal["ordinary", "pairwise", "gaps", "cell_weights", "deflated"]
Missing: TypeAlias = Literal["raise", "fit"]
#: n_components, center, scale, ddof, solver and seed, once checked.
#: Only `_column_weights.in_scale` goes beyond this: it passes the extension factors of the deviations, in a tuple.
Options: TypeAlias = tuple[Keep, bool, bool | FloatArray, float, str, int]
Errors: TypeAlias = Literal["raise", "mark"]
#: A batch's arrays, and the index and error of the first problem that failed.
Outcome: TypeAlias = tuple[dict[str, Any], tuple[int, Exception] | None]


class _Table(Protocol):
    """A table of pandas, polars or pyarrow. Naming those types would need every user to have all three."""

    @property
    def columns(self) -> Any: ...
    @property
    def shape(self) -> tuple[int, int]: ...


class _Sparse(Protocol):
    """A SciPy sparse array or matrix. A pandas table answers to any name, but cannot call its columns."""

    def tocsr(self) -> Any: ...


#: Rows that give a NumPy array, which is float32 for float32 rows and otherwise float64.
Numbers: TypeAlias = Array | Sequence[Any] | _Sparse
Floats: TypeAlias = NDArray[np.floating[Any]]
#: Rows that give a table of their own kind.
Frame = TypeVar("Frame", bound=_Table)


class State(TypedDict):
    """The fields of a model. Variances are those of (X - reference - remainder) / scale / 2**exponent."""

    kind: Kind
    reference: FloatArray
    remainder: FloatArray
    scale: FloatArray
    exponent: int
    eigenvalues: FloatArray
    components: FloatArray
    spectrum: FloatArray | None
    #: After Lanczos iteration: the spectrum, of which only the first `known` are computed. None of the others is
    #: above `ceiling`.
    estimate: FloatArray | None
    known: int | None
    ceiling: float | None
    variances: FloatArray
    total_variance: float
    residual_variance: float
    #: An eigenvalue up to this whitens to 0.
    whitening_floor: float
    count: float
    effective_size: float
    dimensions: int
    ddof: float
    centered: bool
    standardized: bool
    #: Whether the rows had masses or counts.
    weighted: bool
    solver: str
