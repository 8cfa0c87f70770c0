from collections.abc import Callable, Mapping
from typing import Any, Literal, Self, TypeAlias, final

from karhunen._base._types import Array, Cells, Chunks, FloatArray, Options, Outcome, State
from karhunen._pca._gaps import Incomplete

# PyO3 lists all that is registered, and stubtest compares the two lists.
__all__ = [
    "COMPUTED_ERROR",
    "MAX_THREADS",
    "SOLVERS",
    "TOO_FAR",
    "TYPICAL_COLUMNS",
    "VERSION",
    "Bottleneck",
    "ConvergenceError",
    "GraphMesh",
    "GroupSums",
    "KernelMap",
    "Model",
    "Moments",
    "NotFiniteError",
    "Shuffler",
    "agglomerate",
    "apply_batch",
    "are_same_rows",
    "bootstrap",
    "cap_simd",
    "check_finite",
    "check_indices",
    "combine_standardized",
    "copy_bytes",
    "correlation_squares",
    "count_by_rule",
    "count_given",
    "covariance",
    "cross_validate",
    "deviations",
    "diagonal_moments",
    "fill_batch",
    "fill_gaps",
    "first_not_finite",
    "fit_batch",
    "fit_bottleneck",
    "fit_gram",
    "fit_graph",
    "fit_ica",
    "fit_incomplete",
    "fit_kernel",
    "fit_matrix",
    "fit_mds",
    "fit_pairwise",
    "fit_passes",
    "fit_pursuit",
    "fit_robust",
    "fit_rows",
    "fit_spans",
    "fit_sparse",
    "fit_tensor",
    "fit_windows",
    "group_rows",
    "is_canonical",
    "is_definite",
    "jacobi_eigh",
    "jacobi_stack",
    "lattice_cells",
    "log_determinant",
    "look_up_keys",
    "mixed_covariance",
    "pairwise_covariance",
    "pass_part",
    "place_points",
    "power_eigh",
    "product",
    "project_pairs",
    "quick_moments",
    "read_floats",
    "record_tasks",
    "regress",
    "require_memory",
    "robust_deviations",
    "rotate",
    "score_batch",
    "score_mixed",
    "score_tensor",
    "set_threads",
    "shuffle_with_gaps",
    "signs",
    "simd",
    "sparse_covariance",
    "square_shares",
    "squared_lengths",
    "suits_single",
    "survey_pairs",
    "symmetrize",
    "tally",
    "threads",
    "whitening_floors",
]  # fmt: skip

# Calls

class ConvergenceError(RuntimeError): ...
class NotFiniteError(ValueError): ...

# Models

SOLVERS: tuple[str, ...]
TYPICAL_COLUMNS: int

@final
class Model:
    def __new__(cls, state: Mapping[str, Any]) -> Self: ...
    def state(self) -> State: ...
    def components(self) -> FloatArray: ...
    def eigenvalues(self) -> FloatArray: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    def aligned(self, reference: FloatArray) -> Model: ...
    def affine(self, whiten: bool) -> tuple[FloatArray, FloatArray]: ...
    def predict(self, rows: Any, factor: float, offset: float) -> FloatArray | None: ...
    def project(self, cells: Cells | Chunks, whiten: bool, out: Array | None) -> Array | None: ...
    def project_sparse(self, cells: Any, whiten: bool) -> Array: ...
    def restore(
        self, cells: Cells | Chunks, what: Literal["scores", "whitened", "reconstruction", "residuals"]
    ) -> Array | None: ...

def whitening_floors(variances: FloatArray, single: bool) -> FloatArray: ...

# Single fits

COMPUTED_ERROR: float

def fit_rows(
    cells: Cells | Chunks, weights: FloatArray | None, counts: FloatArray | None, settings: Options
) -> Model: ...
def fit_matrix(
    matrix: FloatArray, rows: int | None, mean: FloatArray | None, std: FloatArray | None, settings: Options
) -> Model: ...
def count_given(eigenvalues: FloatArray, name_or_share: str | float) -> int: ...
def count_by_rule(spectrum: FloatArray, name_or_share: str | float) -> int: ...

# Streams

@final
class Moments:
    def __new__(cls, state: Mapping[str, Any], diagonal: bool = False) -> Self: ...
    def __getnewargs__(self) -> tuple[dict[str, Any], bool]: ...
    def diagonal(self) -> Moments: ...
    def deviations(self, center: bool, ddof: float) -> FloatArray: ...
    def decay(self, factor: float) -> None: ...
    def state(self) -> dict[str, Any]: ...
    @staticmethod
    def of_rows(cells: Cells | Chunks, weights: FloatArray | None, counts: FloatArray | None) -> Moments: ...
    @staticmethod
    def of_sparse(cells: Any, weights: FloatArray | None, counts: FloatArray | None) -> Moments: ...
    def absorb(self, other: Moments) -> None: ...
    def copy(self) -> Moments: ...
    @property
    def n_features(self) -> int: ...
    @property
    def count(self) -> float: ...
    def mean(self) -> FloatArray: ...
    def covariance(self, center: bool, ddof: float) -> FloatArray: ...
    def fit(self, settings: Options) -> Model: ...

def diagonal_moments(rows: Any, weights: FloatArray | None, counts: FloatArray | None) -> Moments: ...
def quick_moments(rows: Any, weights: FloatArray | None, counts: FloatArray | None) -> Moments: ...
def suits_single(moments: Moments, settings: Options) -> bool: ...
def pass_part(
    rows: Any,
    weights: FloatArray | None,
    counts: FloatArray | None,
    whole: Moments,
    settings: Options,
    vectors: FloatArray,
    residual: bool,
) -> tuple[Moments, FloatArray]: ...
def fit_passes(moments: Moments, settings: Options, make_pass: Callable[[FloatArray, bool], FloatArray]) -> Model: ...
def are_same_rows(first: Moments, later: Moments) -> bool: ...

# Analysis

TOO_FAR: str

@final
class Shuffler:
    def __new__(cls, cells: Cells, settings: Options) -> Self: ...
    def spectrum(self) -> FloatArray: ...
    def draw(self, seed: int, first: int, out: FloatArray) -> None: ...

def rotate(loadings: FloatArray, gamma: float | None) -> FloatArray: ...
def combine_standardized(
    cells: Cells, masses: FloatArray | None, settings: Options, weights: FloatArray
) -> FloatArray: ...
def shuffle_with_gaps(
    columns: FloatArray, settings: Options, model: Model, estimator: str, first: int, out: FloatArray
) -> None: ...
def bootstrap(
    cells: Cells, settings: Options, model: Model, estimator: str | None, first: int, out: FloatArray
) -> None: ...
def require_memory(bytes: float, advice: str) -> None: ...
def regress(
    scores: FloatArray, y: FloatArray, offset: float, weights: FloatArray | None, size: float
) -> dict[str, Any]: ...
def tally(weights: FloatArray | None, counts: FloatArray | None, rows: int) -> tuple[FloatArray, float, float]: ...
def product(left: FloatArray, right: FloatArray) -> FloatArray: ...
def log_determinant(root: FloatArray, singular: float) -> float | None: ...
def correlation_squares(root: FloatArray, singular: float) -> list[list[float]] | None: ...
def signs(loadings: FloatArray) -> FloatArray: ...
def agglomerate(points: FloatArray, method: str) -> FloatArray: ...
def squared_lengths(matrix: FloatArray) -> FloatArray: ...
def square_shares(scores: FloatArray, eigenvalues: FloatArray, outside: FloatArray) -> FloatArray: ...

# Repeated fits

_Problems: TypeAlias = Array | tuple[Cells, Array, Array | None] | list[Cells]

def fit_batch(
    given: _Problems, weights: FloatArray | None, shared: bool, settings: Options, mark: bool, gaps: bool
) -> Outcome: ...
def fit_windows(
    cells: Cells,
    weights: FloatArray | None,
    windows: tuple[int | None, tuple[float, Array | None] | None, int, int],
    settings: Options,
    mark: bool,
    gaps: bool,
) -> Outcome: ...
def fit_spans(
    cells: Cells, weights: FloatArray | None, spans: tuple[Array, Array], settings: Options, mark: bool, gaps: bool
) -> Outcome: ...
def group_rows(labels: Array) -> list[Array]: ...
def look_up_keys(labels: Array, low: int, table: Array) -> tuple[Array, bool]: ...
def copy_bytes(bytes: Array) -> Array: ...
def score_batch(
    state: Mapping[str, Any], absent: Array | None, given: _Problems, whiten: bool, single: bool
) -> Array: ...
def apply_batch(
    state: Mapping[str, Any],
    absent: Array | None,
    cells: Cells,
    keys: Array | None,
    what: str,
    tolerated: str,
    single: bool,
) -> Array: ...
def fill_batch(
    state: Mapping[str, Any], normals: tuple[FloatArray, Array] | None, cells: Cells, places: Array, bounds: Array
) -> FloatArray: ...

@final
class GroupSums:
    def __new__(cls, tallies: FloatArray, columns: FloatArray, products: FloatArray) -> Self: ...
    @staticmethod
    def of_rows(given: _Problems, weights: FloatArray | None) -> GroupSums: ...
    def state(self) -> tuple[FloatArray, FloatArray, FloatArray]: ...
    def absorb(self, other: GroupSums, places: Array) -> None: ...
    def take(self, places: Array) -> GroupSums: ...
    def decay(self, factor: float) -> None: ...
    def counts(self) -> FloatArray: ...
    def fit(self, settings: Options, mark: bool) -> Outcome: ...
    def __len__(self) -> int: ...
    @property
    def n_features(self) -> int: ...
    @property
    def single(self) -> bool: ...

def jacobi_stack(matrices: FloatArray) -> tuple[FloatArray, FloatArray]: ...

# Gaps and tensors

def fit_incomplete(
    data: Incomplete, settings: Options, estimator: str, advance: Callable[[int], object] | None
) -> tuple[Model, dict[str, Any] | None]: ...
def fill_gaps(model: Model, normal: tuple[FloatArray, ...] | None, data: Incomplete, whiten: bool | None) -> Array: ...
def fit_tensor(
    data: Incomplete,
    axes: tuple[tuple[int, ...], bool],
    count: int,
    center: bool,
    seed: int,
    advance: Callable[[int], object] | None,
) -> dict[str, Any]: ...
def score_tensor(
    data: Incomplete,
    reference: FloatArray,
    remainder: FloatArray,
    exponent: int,
    patterns: FloatArray,
    ridges: FloatArray,
) -> Array: ...

# Robust and mixed fits, and cross-validation

_Trimming: TypeAlias = tuple[float, float, float, float]
_Codes: TypeAlias = tuple[list[Array], list[int], int]

def robust_deviations(cells: Cells, coverage: float, constants: _Trimming) -> FloatArray: ...
def fit_robust(
    cells: Cells, coverage: float, constants: tuple[_Trimming, _Trimming], settings: Options
) -> tuple[Model, list[list[list[float]]]]: ...
def mixed_covariance(
    numeric: Cells | Chunks | None, codes: _Codes, weights: FloatArray | None, ddof: float
) -> dict[str, Any]: ...
def score_mixed(numeric: Cells | Chunks | None, codes: _Codes, frame: FloatArray, terms: FloatArray) -> FloatArray: ...
def cross_validate(
    cells: Cells,
    y: FloatArray | None,
    folds: tuple[Array, Array],
    gaps: bool,
    models: tuple[int, int],
    settings: Options,
) -> tuple[list[list[float]], list[int]]: ...

# Pairs

def fit_pairwise(cells: Cells, pairs: object, settings: Options) -> Model: ...
def pairwise_covariance(cells: Cells, pairs: object) -> FloatArray: ...

# Kernels

def covariance(
    cells: Cells | Chunks, weights: FloatArray | None, counts: FloatArray | None, center: bool, ddof: float
) -> FloatArray: ...
def check_finite(cells: Cells) -> None: ...
def read_floats(list: list[Any]) -> FloatArray | None: ...
def first_not_finite(values: FloatArray) -> int | None: ...
def symmetrize(matrices: FloatArray, tolerance: float) -> FloatArray | int | None: ...
def deviations(matrix: FloatArray) -> FloatArray: ...
def is_definite(matrix: FloatArray, shift: float) -> bool: ...
def jacobi_eigh(matrix: FloatArray) -> tuple[FloatArray, FloatArray]: ...
def power_eigh(matrix: FloatArray, count: int, seed: int) -> tuple[FloatArray, FloatArray]: ...

# Independent components, projection pursuit and bottleneck networks

def fit_ica(
    rows: FloatArray, orthogonal: bool, seed: int, advance: Callable[[int], object] | None
) -> tuple[FloatArray, FloatArray, list[float], list[bool], int]: ...
def fit_pursuit(
    rows: FloatArray, count: int, index: str, seed: int, advance: Callable[[int], object] | None
) -> tuple[FloatArray, list[float]]: ...
def fit_bottleneck(
    pca: Model,
    cells: Cells,
    gaps: Array | None,
    weights: FloatArray | None,
    hidden: int,
    seed: int,
    advance: Callable[[int], object] | None,
) -> tuple[list[FloatArray], list[float]]: ...

@final
class Bottleneck:
    def __new__(cls, pca: Model, layers: list[FloatArray]) -> Self: ...
    def apply(self, cells: Cells | Chunks, gaps: Array | None, task: str) -> Array: ...

# Sparse rows

def check_indices(starts: Array, indices: Array, shape: tuple[int, int], entries: int) -> bool: ...
def is_canonical(matrix: Any) -> bool: ...
def fit_sparse(cells: Any, weights: FloatArray | None, counts: FloatArray | None, settings: Options) -> Model: ...
def sparse_covariance(
    cells: Any, weights: FloatArray | None, counts: FloatArray | None, center: bool, ddof: float
) -> FloatArray: ...

# Threads and instruction sets

VERSION: str
MAX_THREADS: int

def threads() -> int: ...
def set_threads(count: int) -> None: ...
def simd() -> str: ...
def cap_simd(name: str) -> bool: ...
def record_tasks(call: Callable[[], object]) -> list[tuple[str, int, float]]: ...

# Scaling and kernels

@final
class KernelMap:
    def __new__(
        cls,
        kernel: tuple[str, float, int],
        gamma: float,
        frame: tuple[FloatArray, FloatArray, FloatArray, int, FloatArray],
        centers: FloatArray,
        coefficients: FloatArray,
        offsets: FloatArray,
    ) -> Self: ...
    def project(self, cells: Cells) -> FloatArray: ...

def survey_pairs(matrix: FloatArray) -> tuple[float, float, float, bool]: ...
def fit_kernel(
    cells: Cells,
    settings: Options,
    kernel: tuple[str, float, int],
    gamma: float | None,
    landmarks: int | None,
    advance: Callable[[int], object] | None,
) -> dict[str, Any]: ...
def fit_gram(
    matrix: FloatArray, unit: float, count: int, seed: int, advance: Callable[[int], object] | None
) -> dict[str, Any]: ...
def project_pairs(
    given: FloatArray, unit: float, are_distances: bool, coefficients: FloatArray, offsets: FloatArray
) -> FloatArray: ...
def fit_mds(
    dissimilarities: tuple[FloatArray, float],
    weights: tuple[FloatArray, float] | None,
    method: str,
    axes: int,
    seed: int,
    advance: Callable[[int], object] | None,
) -> dict[str, Any]: ...
def place_points(
    dissimilarities: tuple[FloatArray, float],
    weights: FloatArray | None,
    coordinates: FloatArray,
    curve: FloatArray | None,
) -> FloatArray: ...

# Curves, maps and graphs

def fit_graph(
    kind: str,
    cells: Cells | Chunks,
    gaps: bool,
    weights: FloatArray | None,
    frame: tuple[FloatArray, FloatArray],
    axes: FloatArray,
    lattice: tuple[tuple[int, int], bool, tuple[bool, bool]],
    settings: tuple[float, float | None],
    seed: int,
    advance: Callable[[int], object] | None,
) -> tuple[FloatArray, list[list[int]], list[int], float, tuple[float, list[float]] | None]: ...
def lattice_cells(
    lattice: tuple[tuple[int, int], bool, tuple[bool, bool]],
) -> tuple[FloatArray, list[int], FloatArray]: ...

@final
class GraphMesh:
    def __new__(
        cls, frame: tuple[FloatArray, FloatArray], nodes: FloatArray, cells: list[int], corners: int, gaps: bool
    ) -> Self: ...
    def interpolate(self, cells: Cells | Chunks, values: FloatArray) -> Array: ...
    def assign(self, cells: Cells | Chunks) -> list[Array]: ...
