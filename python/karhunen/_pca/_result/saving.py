"""What a `PCAResult` saves, how that is checked when it is read, and what older files and pickles leave to infer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from karhunen import _core
from karhunen._pca._column_weights import ColumnWeighting
from karhunen._pca._gap_model import GapModel
from karhunen._saving import fields as saved

FIELDS: dict[str, saved.Declaration] = {
    "reference": saved.VECTOR._replace(nan=True),
    "remainder": saved.VECTOR,
    "scale": saved.Field("f", 1, saved.TINY, nan=True),
    "exponent": saved.EXPONENT,
    "eigenvalues": saved.VARIANCES,
    "components": saved.UNIT_VECTORS,
    "spectrum": saved.VARIANCES._replace(optional=True),
    "variances": saved.VARIANCES,
    "total_variance": saved.VARIANCE,
    "residual_variance": saved.VARIANCE,
    "count": saved.Field("f", 0, saved.TINY, saved.LARGE, nan=True),
    "effective_size": saved.Field("f", 0, 0, saved.LARGE, nan=True),
    "dimensions": saved.Field("i", 0, 1),
    "ddof": saved.DDOF,
    "centered": saved.FLAG,
    "standardized": saved.FLAG,
    "solver": saved.TEXT,
    "feature_names": saved.NAMES,
    # In a file, "kind" names the class.
    "fit_kind": saved.TEXT._replace(since=3),
    "weighted": saved.FLAG._replace(since=3),
    "whitening_floor": saved.VARIANCE._replace(since=3),
    "estimate": saved.VARIANCES._replace(optional=True, since=3),
    "known": saved.Field("i", 0, 1, optional=True, since=3),
    "ceiling": saved.VARIANCE._replace(optional=True, since=3),
    "gap_model": saved.Nested(GapModel, optional=True, since=3),
    "component_names": saved.NAMES._replace(since=3),
    "robust_distances": saved.Field("f", 3, 0, saved.LARGE, optional=True, since=3),
    "column_weighting": saved.Nested(ColumnWeighting, optional=True, since=3),
}


def check(fields: dict[str, Any]) -> None:
    """Refuse fields that no fit could have made. The extension has checked the shapes of its own."""
    values, spectrum, (kept, cols) = fields["eigenvalues"], fields["spectrum"], fields["components"].shape
    if (gap_model := fields.get("gap_model")) is not None:
        saved.require(len(gap_model._mean) == cols, "gap_model has other columns.")
    if (weighting := fields.get("column_weighting")) is not None:
        agree = len(weighting.weights) == cols and (weighting.slopes is None or len(weighting.slopes) >= kept)
        saved.require(agree, "column_weighting has other columns or components.")
    saved.check_model(fields, values if spectrum is None else spectrum)
    saved.check_names(fields["feature_names"], cols)
    saved.require(spectrum is None or spectrum[:kept] == values, "spectrum does not begin with the eigenvalues.")
    largest = max(values[0], fields["residual_variance"])
    saved.require(largest <= 2 * fields["total_variance"], "total_variance is too small.")
    for name in ("reference", "scale"):
        unknown = np.isnan(fields[name])
        saved.require(unknown == unknown[0], f"{name} is partly NaN.")


def model(state: dict[str, Any]) -> _core.Model:
    """Return the model that has this state, which may be of a batch, or from an earlier release."""
    return _core.Model(state if "kind" in state else state | _inferred(state))


def _inferred(state: dict[str, Any]) -> dict[str, Any]:
    """The fields that format version 3 added, as far as the others tell them. A fit with gaps reads as ordinary."""
    count, size = state["count"], state["effective_size"]
    pairwise = math.isnan(size) and not math.isnan(count)
    inferred: dict[str, Any] = {
        "kind": "pairwise" if pairwise else "deflated" if state["solver"] == "als" else "ordinary",
        "weighted": not math.isnan(size) and bool(size != count),
        "estimate": None,
    }
    if "whitening_floor" not in state:
        inferred["whitening_floor"] = _core.whitening_floors(state["variances"], False)[0]
    kept = state["eigenvalues"]
    if state["solver"] == "krylov" and state["spectrum"] is not None and len(kept) < state["dimensions"]:
        # A batch keeps the estimated eigenvalues in the same array as the computed ones.
        inferred.update(spectrum=None, estimate=state["spectrum"], known=len(kept), ceiling=kept[-1])
    return inferred
