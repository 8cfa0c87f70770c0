"""The arrays of a batch: their shapes, their place in a file, and how they are cut and joined.

A state has the arrays of `AXES` in each model's own units, the options of `SHARED`, `key_types` and perhaps `keys`.
A `scale` that all problems share has the shape (p,). If any problem was fitted around gaps there are two more arrays.
`gap_facts` has a row of `GAP_FACTS` for each problem. `gap_normals` has, end to end, the lines of each one's normal
distribution: its mean, the deviations of its noise, and then its loadings. A complete problem has no lines.
"""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base._immutable import frozen
from karhunen._data import _frames, _input, _labels
from karhunen._data._keys import _key_types
from karhunen._pca import _gap_model
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from karhunen._base._types import Array, Names

#: The arrays with a row for each problem, and their other axes. The spectrum has q values, from k to p.
#: A solver is its place in `_core.SOLVERS`.
AXES = {
    "spectrum": "q",
    "components": "kp",
    "reference": "p",
    "remainder": "p",
    "variances": "p",
    "scale": "p",
    "count": "",
    "effective_size": "",
    "exponent": "",
    "residual_variance": "",
    "solver": "",
}
#: What all problems have in common, and what a message calls it. `single` tells whether the rows were float32.
SHARED = {
    "ddof": "ddof",
    "centered": "center",
    "standardized": "scale",
    "single": "precision",
    "key_names": "key_names",
}
#: An estimator is its place in `_gap_model.NAMES`.
GAP_FACTS = ("lines", "estimator", "rank", "ridge", "shared_rows", "dimensions")

SAVED: dict[str, saved.Declaration] = {
    "reference": saved.Field("f", 2, nan=True),
    "remainder": saved.Field("f", 2, nan=True),
    "scale": saved.Field("f", (1, 2), saved.TINY, nan=True),
    "exponent": saved.Field("f", 1, -1000, 1000, nan=True),
    "components": saved.UNIT_VECTORS._replace(ndim=3, nan=True),
    "spectrum": saved.VARIANCES._replace(ndim=2, nan=True),
    "variances": saved.VARIANCES._replace(ndim=2, nan=True),
    "residual_variance": saved.VARIANCES._replace(nan=True),
    "count": saved.Field("f", 1, 0, 2**62),
    "effective_size": saved.VARIANCES._replace(nan=True),
    "solver": saved.Field("f", 1, 0, 4, since=2),
    "ddof": saved.DDOF,
    "centered": saved.FLAG,
    "standardized": saved.FLAG,
    "keys": saved.Labels(keys=True),
    "key_names": saved.Labels(since=3),
    "key_types": saved.Labels(since=3),
    "single": saved.FLAG._replace(since=3),
    "gap_facts": saved.Field("f", 2, 0, 2**62, optional=True, since=3),
    "gap_normals": saved.Field("f", 2, -saved.LARGE, saved.LARGE, nan=True, optional=True, since=3),
    "feature_names": saved.NAMES,
}


def checked(state: Mapping[str, Any], names: Names | None) -> dict[str, Any]:
    """The state with read-only arrays, if their shapes agree. The kernels rely on that."""
    has_gaps = state.get("gap_facts") is not None or state.get("gap_normals") is not None
    wanted = [*AXES, "gap_facts", "gap_normals"] if has_gaps else AXES
    arrays = {name: frozen(_input.floats(state[name], name)) for name in wanted if state[name] is not None}
    if state.get("keys") is not None:
        arrays["keys"] = frozen(np.asarray(state["keys"]))
    if agree := arrays.keys() >= set(wanted) and arrays["components"].ndim == 3 and arrays["spectrum"].ndim == 2:
        (m, k, p), q = arrays["components"].shape, arrays["spectrum"].shape[1]
        shapes = {"": (m,), "p": (m, p), "q": (m, q), "kp": (m, k, p)}
        own = {name: x for name, x in arrays.items() if not name.startswith("gap_")}
        wrong = [name for name, array in own.items() if array.shape != shapes[AXES.get(name, "")]]
        agree = m > 0 < k <= q <= p and (names is None or len(names) == p)
        agree = agree and (not wrong or (wrong == ["scale"] and arrays["scale"].shape == (p,)))
        agree = agree and (not has_gaps or _gaps_agree(arrays, m, p))
    if not agree:
        raise ValueError("The shapes of the batch's arrays do not agree.")
    others = {"ddof": float(state["ddof"]), "single": bool(state.get("single"))}
    others |= {name: bool(state[name]) for name in ("centered", "standardized")}
    return arrays | others | {name: state.get(name) for name in ("key_names", "key_types")}


def _gaps_agree(state: Mapping[str, Any], count: int, cols: int) -> bool:
    if state["gap_facts"].shape != (count, len(GAP_FACTS)):
        return False
    lines, estimator, dimensions = (fact(state, name) for name in ("lines", "estimator", "dimensions"))
    whole = (lines == lines.round()) & (estimator < len(_gap_model.NAMES))
    sized = (lines == 0) | ((lines > 2) & (dimensions >= 1) & (dimensions <= state["spectrum"].shape[1]))
    return bool((whole & sized).all()) and state["gap_normals"].shape == (lines.sum(), cols)


def check_saved(state: Mapping[str, Any]) -> None:
    """Raise `ValueError` if a state whose shapes agree holds values that no fit could have made."""
    check_key_columns(state)
    fields = {name: state[name] for name in AXES}
    fields["scale"] = np.broadcast_to(state["scale"], state["reference"].shape)
    fields["spectrum"] = state["spectrum"][:, : state["components"].shape[1]]
    ok = slice(None) if (state["count"] > 0).all() else state["count"] > 0
    fitted = {name: values[ok] for name, values in fields.items()}
    for name, values in fitted.items():
        saved.require(~np.isnan(values), f"{name} has NaN for a problem that was fitted.")
    saved.require(fitted["count"] >= 1 + state["centered"], "count is too small.")
    saved.require(~np.isnan(fields["exponent"]), "exponent has NaN.")
    saved.check_model(fitted, fitted["spectrum"])
    if "gap_facts" in state:
        means = line_bounds(state)[:-1][fact(state, "lines") > 0].astype(np.intp)
        valid = ~np.isnan(np.delete(state["gap_normals"], means, axis=0))
        saved.require(valid.all() and (state["gap_normals"][means + 1] >= 0).all(), "gap_normals is not valid.")


def check_key_columns(fields: Mapping[str, Any]) -> None:
    """Raise `ValueError` unless the saved keys have a part, and a type, for each of `key_names`."""
    count = 1 if fields["key_names"] is None else len(fields["key_names"])
    keys = [None] if fields.get("keys") is None else fields["keys"]
    whole = count == 1 or (count > 1 and all(type(key) is tuple and len(key) == count for key in keys))
    saved.require(whole, "key_names does not have one name for each part of a key.")
    saved.require(_key_types.are_valid(fields["key_types"], count), "key_types is not valid.")


def fact(state: Mapping[str, Any], name: str) -> Array:
    """One of `GAP_FACTS` for each problem. It is 0 for those without gaps."""
    facts = state.get("gap_facts")
    return np.zeros(len(state["count"])) if facts is None else facts[:, GAP_FACTS.index(name)]


def line_bounds(state: Mapping[str, Any]) -> Array:
    """Where each problem's lines start in `gap_normals`, and where the last end."""
    return np.append(0, fact(state, "lines").cumsum()).astype(np.uintp)


def gap_model(facts: Array, lines: Array) -> _gap_model.GapModel:
    """The model of the gaps of a problem with these facts and lines."""
    _, estimator, rank, ridge, shared_rows, _ = facts.tolist()
    fields = {"name": _gap_model.NAMES[int(estimator)], "rank": int(rank), "ridge": ridge, "shared_rows": shared_rows}
    return _gap_model.GapModel(fields | {"_mean": lines[0], "_loadings": lines[2:], "_noise": lines[1]})


def take(state: Mapping[str, Any], places: Array) -> dict[str, Any]:
    """The state of the problems at these `places`. Those without keys get their old numbers as keys."""
    part = {name: state[name] for name in (*SHARED, "key_types", "scale")}
    part |= {name: state[name][places] for name in AXES if name != "scale" or state[name].ndim == 2}
    part["keys"] = state["keys"][places] if "keys" in state else places
    if (lines := fact(state, "lines")[places].astype(np.intp)).any():
        shifts = line_bounds(state)[places].astype(np.intp) - (lines.cumsum() - lines)
        part["gap_facts"] = state["gap_facts"][places]
        part["gap_normals"] = state["gap_normals"][np.arange(lines.sum()) + shifts.repeat(lines)]
    return part


def concat(states: Sequence[Mapping[str, Any]], names: Sequence[Names | None]) -> tuple[dict[str, Any], Names | None]:
    """The state of all problems of `states`, whose columns have these `names`, and the names of its own."""
    first, wanted = states[0], next((each for each in names if each is not None), None)
    for i, state in enumerate(states):
        (_, *theirs), (_, *ours) = state["components"].shape, first["components"].shape
        differences = [f"its {label} differs" for name, label in SHARED.items() if state[name] != first[name]]
        if theirs != ours:
            differences.insert(0, "it has {} components of {} columns, not {} of {}".format(*theirs, *ours))
        if differences:
            raise ValueError(f"batches[{i}] cannot join batches[0], for {differences[0]}. Fit all in the same way.")
    width = max(state["spectrum"].shape[1] for state in states)
    parts = [
        _conformed(
            state, width, None if own == wanted or own is None else _frames.positions(own, wanted, f"batches[{i}]")
        )
        for i, (state, own) in enumerate(zip(states, names, strict=True))
    ]
    whole = {name: first[name] for name in SHARED}
    whole["key_types"] = reduce(_key_types.common, [state["key_types"] for state in states])
    arrays = [*AXES, "gap_facts", "gap_normals"] if any("gap_facts" in state for state in states) else AXES
    whole |= {name: np.concatenate([part[name] for part in parts]) for name in arrays}
    if any("keys" in state for state in states):
        whole["keys"] = _labels.joined([state.get("keys", np.arange(len(state["count"]))) for state in states])
    return whole, wanted


def _conformed(state: Mapping[str, Any], width: int, order: Sequence[int] | None) -> dict[str, Any]:
    """All arrays with a row for each problem, a spectrum of this `width`, and the columns in this `order`."""
    (count, cols), spectrum = state["reference"].shape, state["spectrum"]
    part = {"gap_facts": np.zeros((count, len(GAP_FACTS))), "gap_normals": np.zeros((0, cols)), **state}
    part["scale"] = np.broadcast_to(state["scale"], (count, cols))
    # A spectrum ends in NaN if the rest of it is unknown, and otherwise the rest is 0.
    part["spectrum"] = np.hstack([spectrum, (0 * spectrum[:, -1:]).repeat(width - spectrum.shape[1], axis=1)])
    if order is not None:
        by_column = ["gap_normals", *(name for name, axes in AXES.items() if axes.endswith("p"))]
        part |= {name: part[name].take(order, axis=-1) for name in by_column}
    return part
