"""The arrays of each kind, and the values that they may hold.

They are the fields that the kind's `__reduce__` gives. Its constructor checks that their shapes agree. If those fields
ever change, this module must translate, for saved files do not.
"""

from __future__ import annotations

import sys
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import karhunen
from karhunen._pca import _moments, _result
from karhunen._saving import labels
from karhunen._saving.archive import is_plain

if TYPE_CHECKING:
    from karhunen._base._types import Array, FloatArray
    from karhunen._saving.archive import Reader

_MAX, _TINY = sys.float_info.max, 5e-324
#: No fit makes a variance in its own units, or a count, this large. Sums of smaller ones stay finite.
_LARGE = 1e250
#: The relative error that is allowed in an identity. Fits of float32 rows stay well within it.
_SLACK = 1e-3
_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_, "U": np.str_}


class Field(NamedTuple):
    """An array of a type in `_TYPES`, with `ndim` axes and values from `low` to `high`. None is an empty array."""

    kind: str
    ndim: int | tuple[int, ...]
    low: float = -_MAX
    high: float = _MAX
    nan: bool = False
    optional: bool = False
    #: The first format version that has it.
    since: int = 1

    def write(self, value: Any) -> Array:
        return np.asarray(() if value is None else value, _TYPES[self.kind], order="C")

    def read(self, arrays: Reader, name: str) -> Any:
        array = arrays.take(name)
        if self.optional and array.shape == (0,):
            return None
        right = array.dtype == np.float64 if self.kind == "f" else array.dtype.kind == self.kind
        if (
            not right
            or not array.size
            or array.ndim not in (self.ndim if isinstance(self.ndim, tuple) else (self.ndim,))
        ):
            raise ValueError(f"{name} cannot have the type {array.dtype} and the shape {array.shape}.")
        if self.kind in "fi":
            wrong = (array < self.low) | (array > self.high) | (False if self.nan else np.isnan(array))
            if wrong.any():
                raise ValueError(f"{name} cannot hold {array[wrong][0]}.")
        return array if array.ndim else array.item()


class Labels(NamedTuple):
    """Names or keys: JSON as one string of bytes, unless they are `keys` in a NumPy array of a plain type."""

    keys: bool = False
    since: int = 1

    def write(self, value: Any) -> Array:
        if isinstance(value, np.ndarray) and is_plain(value.dtype):
            return value
        return np.empty(0) if value is None else np.array(labels.dumps(value))

    def read(self, arrays: Reader, name: str) -> Any:
        array = arrays.take(name)
        if array.ndim == 0 and array.dtype.kind == "S":
            values = labels.loads(array.item())
            return np.fromiter(values, object, len(values)) if self.keys else values
        _require(array.shape == (0,) or (self.keys and array.ndim == 1), f"{name} is not a list of labels.")
        return array if array.size else None


TEXT, _FLAG, _NAMES = Field("U", 0), Field("b", 0), Labels()
_EXPONENT, _DDOF, _SHARE = Field("i", 0, -2200, 2200), Field("f", 0, 0), Field("f", 0, 0, 1)
_VARIANCE, _VARIANCES, _VECTOR = Field("f", 0, 0, _LARGE), Field("f", 1, 0, _LARGE), Field("f", 1)
_FACTOR = Field("f", 2, -1 - _SLACK, 1 + _SLACK)

KINDS: dict[str, dict[str, Field | Labels]] = {
    "PCAResult": {
        "reference": _VECTOR._replace(nan=True),
        "remainder": _VECTOR,
        "scale": Field("f", 1, _TINY, nan=True),
        "exponent": _EXPONENT,
        "eigenvalues": _VARIANCES,
        "components": _FACTOR,
        "spectrum": _VARIANCES._replace(optional=True),
        "variances": _VARIANCES,
        "total_variance": _VARIANCE,
        "residual_variance": _VARIANCE,
        "count": Field("f", 0, _TINY, _LARGE, nan=True),
        "effective_size": Field("f", 0, 0, _LARGE, nan=True),
        "dimensions": Field("i", 0, 1),
        "ddof": _DDOF,
        "centered": _FLAG,
        "standardized": _FLAG,
        "solver": TEXT,
        "feature_names": _NAMES,
    },
    "PCABatch": {
        "reference": Field("f", 2, nan=True),
        "remainder": Field("f", 2, nan=True),
        "scale": Field("f", (1, 2), _TINY, nan=True),
        "exponent": Field("f", 1, -1000, 1000, nan=True),
        "components": _FACTOR._replace(ndim=3, nan=True),
        "spectrum": _VARIANCES._replace(ndim=2, nan=True),
        "variances": _VARIANCES._replace(ndim=2, nan=True),
        "residual_variance": _VARIANCES._replace(nan=True),
        "count": Field("f", 1, 0, 2**62),
        "effective_size": _VARIANCES._replace(nan=True),
        "solver": Field("f", 1, 0, 4, since=2),
        "ddof": _DDOF,
        "centered": _FLAG,
        "standardized": _FLAG,
        "keys": Labels(keys=True),
        "feature_names": _NAMES,
    },
    # And factor0, factor1, ...
    "TensorResult": {
        "reference": _VECTOR,
        "remainder": _VECTOR,
        "exponent": _EXPONENT,
        "magnitudes": _VARIANCES,
        "shares": _VARIANCES,
        "feature_names": _NAMES,
    },
    # These two have a PCAResult under the prefix "pca.". A Rotation has that or `unrotated`.
    "Rotation": {
        "matrix": Field("f", 2, -1e100, 1e100),
        "unrotated": Field("f", 2, optional=True),
        "method": TEXT,
        "normalize": _FLAG,
        "feature_names": _NAMES,
    },
    "Regression": {
        "coefficients": Field("f", 1, -np.inf, np.inf),
        "standard_errors": Field("f", 1, 0, np.inf),
        "betas": _VECTOR,
        "slopes": Field("f", 1, -np.inf, np.inf),
        "r2": _SHARE,
        "f": Field("f", 0, 0, np.inf),
        "residual_error": Field("f", 0, 0, np.inf),
        "n_samples": Field("i", 0, 3),
        "rotation": TEXT._replace(optional=True),
    },
    # Before the first chunk all of them are None.
    "Moments": {
        name: field._replace(optional=True)
        for name, field in {
            "reference": _VECTOR,
            "remainder": _VECTOR,
            "rounding": _SHARE._replace(ndim=1),
            "exponents": _EXPONENT._replace(ndim=1),
            "products": Field("f", 2, -_LARGE, _LARGE),
            "rows": Field("i", 0, 0),
            "count": _VARIANCE,
            "mass": _VARIANCE,
            "mass_exponent": _EXPONENT,
            "concentration": _VARIANCE,
            "spread": Field("f", 0, -_LARGE, _LARGE),
            "weighted": _FLAG,
        }.items()
    }
    | {"feature_names": _NAMES},
}
#: A kind is saved in the oldest version that holds it, which the most releases can read.
VERSIONS = {kind: max(field.since for field in fields.values()) for kind, fields in KINDS.items()}


def store(kind: str, result: Any, prefix: str = "") -> dict[str, Array]:
    """The arrays of `result`."""
    state, *names = result.__reduce__()[1]
    fields = {name.lstrip("_"): value for name, value in (state or {}).items()}
    fields.update(zip(["feature_names"], names, strict=False))
    pca = fields.pop("pca", None)
    schema = KINDS[kind] | {name: _FACTOR for name in fields if name.startswith("factor")}
    assert fields.keys() <= schema.keys(), f"The file format lacks {fields.keys() - schema.keys()}."
    arrays = {} if pca is None else store("PCAResult", pca, "pca.")
    return arrays | {prefix + name: field.write(fields.get(name)) for name, field in schema.items()}


def restore(kind: str, arrays: Reader, prefix: str = "", version: int = 1) -> Any:
    """The inverse of `store`. It raises `ValueError` for arrays that no fit could have made."""
    fields = {name: field.read(arrays, prefix + name) for name, field in KINDS[kind].items() if field.since <= version}
    # A product of values that are each in range can still overflow, and then fails its check.
    with np.errstate(all="ignore"):
        result = _BUILDERS[kind](fields, arrays)
    if (names := fields.get("feature_names")) is not None and kind in ("PCAResult", "Moments"):
        distinct = len(names) == len(set(names)) == result.n_features
        _require(distinct, "feature_names does not have one name for each column.")
    return result


def _require(condition: Any, problem: str) -> None:
    if not np.all(condition):
        raise ValueError(problem)


def _check_model(fields: dict[str, Any], eigenvalues: FloatArray) -> None:
    """Checks one model, or a stack of them. A random vector shows in O(k p) whether rows are orthonormal."""
    components = fields["components"]
    probe = np.random.default_rng(0).uniform(1, 2, components.shape[-2])
    image = np.einsum("...kp,...p->...k", components, np.einsum("...kp,k->...p", components, probe))
    _require(np.abs(image - probe) <= _SLACK, "components is not orthonormal.")
    _require(np.diff(eigenvalues) <= _SLACK * eigenvalues[..., :1], "The eigenvalues do not descend.")
    _check_mean(fields)


def _check_mean(fields: dict[str, Any]) -> None:
    _require(~(np.abs(fields["remainder"]) > _SLACK * np.abs(fields["reference"]) + _TINY), "remainder is too large.")


def _pca(fields: dict[str, Any], _: Reader) -> Any:
    pca = _result._rebuild(fields, fields["feature_names"])
    values, spectrum = fields["eigenvalues"], fields["spectrum"]
    _check_model(fields, values if spectrum is None else spectrum)
    _require(spectrum is None or spectrum[: len(values)] == values, "spectrum does not begin with the eigenvalues.")
    _require(
        max(values[0], fields["residual_variance"]) <= 2 * fields["total_variance"], "total_variance is too small."
    )
    for name in ("reference", "scale"):
        unknown = np.isnan(fields[name])
        _require(unknown == unknown[0], f"{name} is partly NaN.")
    return pca


def _batch(fields: dict[str, Any], _: Reader) -> Any:
    if "solver" not in fields:
        # What release 0.1.0, which did not record the solvers, reported: "krylov", "jacobi" or "eigh".
        direct = 1.0 if fields["components"].shape[2] <= 3 else 2.0
        fields["solver"] = np.where(np.isnan(fields["spectrum"][:, -1]), 4.0, direct)
    batch = karhunen.PCABatch(fields, fields["feature_names"])
    fields = fields | {"scale": np.broadcast_to(fields["scale"], batch.mean.shape)}
    fields["spectrum"] = fields["spectrum"][:, : batch.n_components]
    ok = slice(None) if batch.ok.all() else batch.ok
    fitted = {name: x[ok] for name, x in fields.items() if isinstance(x, np.ndarray) and name != "keys"}
    for name, values in fitted.items():
        _require(~np.isnan(values), f"{name} has NaN for a problem that was fitted.")
    _require(fitted["count"] >= 1 + fields["centered"], "count is too small.")
    _require(~np.isnan(fields["exponent"]), "exponent has NaN.")
    _check_model(fitted, fitted["spectrum"])
    return batch


def _tensor(fields: dict[str, Any], arrays: Reader) -> Any:
    for name in takewhile(arrays.unread.__contains__, map("factor{}".format, count())):
        fields[name] = _FACTOR.read(arrays, name)
        _require(np.abs(np.linalg.norm(fields[name], axis=0) - 1) <= _SLACK, f"{name} does not have unit columns.")
    tensor = karhunen.TensorResult(fields, fields["feature_names"])
    _check_mean(fields)
    return tensor


def _rotation(fields: dict[str, Any], arrays: Reader) -> Any:
    pca = restore("PCAResult", arrays, "pca.") if fields["unrotated"] is None else None
    rotation = karhunen.Rotation(fields | {"pca": pca})
    lengths = np.linalg.norm(np.linalg.inv(rotation.matrix), axis=1)
    _require(np.abs(lengths - 1) <= _SLACK, "matrix does not give factors of unit variance.")
    return rotation


def _regression(fields: dict[str, Any], arrays: Reader) -> Any:
    return karhunen.Regression(fields | {"_slopes": fields["slopes"], "pca": restore("PCAResult", arrays, "pca.")})


def _stream(fields: dict[str, Any], _: Reader) -> Any:
    absent = [value is None for name, value in fields.items() if name != "feature_names"]
    if all(absent):
        return _moments.Moments()
    _require(not any(absent), "Some of its arrays are empty.")
    moments, products = _moments._rebuild(fields, fields["feature_names"]), fields["products"]
    _require([(fields[name] > 0) == (fields["rows"] > 0) for name in ("count", "mass")], "Its totals do not agree.")
    # A variance may have underflowed where a product with a larger column has not.
    deviations = np.sqrt(np.maximum(products.diagonal(), sys.float_info.min))
    bounded = np.abs(products) <= (1 + _SLACK) * np.outer(deviations, deviations)
    _require(bounded & (products == products.T), "products is not a covariance matrix.")
    _require(np.isfinite(np.ldexp(fields["reference"], -fields["exponents"])), "exponents does not suit the mean.")
    _check_mean(fields)
    return moments


_BUILDERS = {
    "PCAResult": _pca,
    "PCABatch": _batch,
    "TensorResult": _tensor,
    "Rotation": _rotation,
    "Regression": _regression,
    "Moments": _stream,
}
