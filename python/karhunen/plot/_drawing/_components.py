"""The components that a plot shows, and the names of those and of the columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from karhunen._analysis._mixed import MixedResult
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._base._messages import brief
from karhunen.plot._drawing import _canvas

if TYPE_CHECKING:
    from collections.abc import Iterable

    from karhunen._base._types import Array
    from karhunen._pca._result import PCAResult

Model = TypeVar("Model")


def linear(model: Model | MixedResult) -> Model | PCAResult:
    """A mixed fit as the PCA of its numeric columns and its indicators. Any other model is returned as it is."""
    return model._pca if isinstance(model, MixedResult) else model


def chosen(kept: int, components: Any, least: int, most: int) -> list[int]:
    """From `least` to `most` different numbers of components out of the `kept`."""
    if isinstance(components, str) or not np.iterable(components):
        raise TypeError(f"components must list components' numbers, such as (0, 1), but is {brief(components)}.")
    numbers = [_arguments.integer(number, "Each of components", 0) for number in components]
    if (last := max(numbers, default=0)) >= kept:
        alone = ", or pass components=(0,)" if kept == least == 1 else ""
        raise ValueError(
            f"components has {last}, but they are numbered from 0, and the model kept only {kept}. "
            f"Fit with n_components={last + 1} or more{alone}."
        )
    if not least <= len(numbers) <= most or len(set(numbers)) < len(numbers):
        count = least if least == most else f"{least} to {most}"
        raise ValueError(f"components must list {count} different components, but is {brief(tuple(numbers))}.")
    return numbers


def titles(model: PCAResult | Rotation, numbers: Iterable[int], pattern: str = "{} ({})") -> list[str]:
    """Each component's name, and its share of the variance unless bare loadings were rotated."""
    names = model.component_names
    if not isinstance(model, Rotation):
        shares = model.explained_variance_ratio
    elif model.pca is not None:
        shares = model._shares
    else:
        return [names[i] for i in numbers]
    return [pattern.format(names[i], _canvas.percent(shares[i])) for i in numbers]


def observed(model: PCAResult | Rotation) -> Array:
    """Whether anything was observed in each column."""
    pca = model.pca if isinstance(model, Rotation) else model
    return np.ones(len(model.loadings), bool) if pca is None or pca._absent is None else ~pca._absent


def name_axes(ax: Any, titles: Iterable[str]) -> None:
    """Label the axes in turn. A component's name is the user's text."""
    for letter, title in zip("xyz", titles, strict=False):
        getattr(ax, f"set_{letter}label")(title, **_canvas.LITERAL)


def column_names(model: PCAResult | Rotation, columns: Iterable[int]) -> list[str]:
    names = model.feature_names
    return [f"x{j}" if names is None else str(names[j]) for j in columns]
