"""What a model knows of the eigenvalues that it dropped.

A direct solver finds them all. An iteration knows their sum exactly, has found the first few and a bound on the others,
and estimates those from its Lanczos basis. Most rules reach the same count whatever the unknown ones are.
"""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray, State

_REMEDY = 'Fit with solver="eigh", or a batch with n_components=None.'


def known(state: State) -> FloatArray:
    """Return the leading eigenvalues that were computed, kept or not, in the model's own units."""
    values, size = state["eigenvalues"], state["dimensions"]
    if state["spectrum"] is not None:
        return state["spectrum"][:size]
    if state["estimate"] is not None:
        return state["estimate"][: state["known"]]
    if len(values) < size and 0 in (state["residual_variance"], values[-1]):
        return np.pad(values, (0, size - len(values)))
    return values[:size]


def before_truncation(state: State) -> dict[str, Any]:
    """Return the fields with which a truncated model still knows as much of the spectrum."""
    if state["spectrum"] is None and len(values := known(state)) == state["dimensions"]:
        return {"estimate": values, "known": len(values), "ceiling": 0.0}
    return {"estimate": state["estimate"]}


def completions(state: State) -> list[FloatArray]:
    """Return the extremes of the whole spectra that agree with what is known, the flattest first.

    The others have one eigenvalue, and as many as possible, at the bound.
    """
    values = known(state)
    if not (unknown := state["dimensions"] - len(values)):
        return [values]
    left = max(state["residual_variance"] - float(values[len(state["eigenvalues"]) :].sum()), 0)
    bound = min(left, values[-1] if state["ceiling"] is None else state["ceiling"])
    bound = max(bound, left / unknown)
    spiked = np.append(bound, np.full(unknown - 1, (left - bound) / max(unknown - 1, 1)))
    steepest = np.clip(left - bound * np.arange(unknown), 0, bound)
    return [np.append(values, rest) for rest in (np.full(unknown, left / unknown), spiked, steepest)]


def whole(state: State, purpose: str, *, estimate: bool) -> FloatArray:
    """Return every eigenvalue that can be above 0, with estimates for the unknown ones if `estimate` allows it."""
    values, by_cells = known(state), state["kind"] == "deflated"
    if len(values) == state["dimensions"] and not by_cells:
        return values
    if estimate and state["estimate"] is not None:
        return state["estimate"]
    raise ValueError(
        f"{purpose} needs every eigenvalue, but the solver {state['solver']!r} found only the first "
        f"{len(state['eigenvalues'])}. " + ("Fit it again." if by_cells else _REMEDY)
    )


def warn_of_estimate(state: State, purpose: str) -> None:
    """Warn that the result for this `purpose` rests on estimated eigenvalues."""
    warnings.warn(
        f"{purpose} depends on eigenvalues after the first {state['known']}, which the solver {state['solver']!r} only "
        f"estimated, so the result is an estimate. For the exact one: {_REMEDY}",
        RuntimeWarning,
        stacklevel=5,
    )


def count_by_rule(state: State, rule: str | float, most: int | None = None) -> int:
    """Return how many components a rule or a share keeps. Counts above `most` need not be told apart."""
    purpose = f"The rule {rule!r}" if isinstance(rule, str) else f"A share of {rule}"
    # Components that were deflated one by one have shares, but are the eigenvectors of no matrix.
    if isinstance(rule, float) or state["kind"] != "deflated":
        counts = [_core.count_by_rule(spectrum, rule) for spectrum in completions(state)]
        if min(counts) == max(counts) or (most is not None and min(counts) > most):
            return min(counts)
    spectrum = whole(state, purpose, estimate=True)
    warn_of_estimate(state, purpose)
    return _core.count_by_rule(spectrum, rule)
