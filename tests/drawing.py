"""Reads back what a plot has drawn."""

from itertools import combinations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.collections import PathCollection
from matplotlib.quiver import Quiver
from matplotlib.text import Text
from support import dataset

matplotlib.use("agg")

#: Names that matplotlib would read as a formula, fail to read as one, or leave out of a legend.
AWKWARD = ["$ in, $ out", "_hidden", "crème brûlée", r"$\nonsense{$"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def wine():
    """The table, and each row's cultivar."""
    X, y = dataset("wine")
    return pd.DataFrame(X, columns=[f"measurement {j}" for j in range(13)]), y


def drawn(ax):
    ax.figure.canvas.draw()
    return ax


def line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label().startswith(label))
    return found


def clouds(ax):
    return [collection for collection in ax.collections if isinstance(collection, PathCollection)]


def points(ax):
    """The scattered points, by the name of their group."""
    return {cloud.get_label(): np.asarray(cloud.get_offsets()) for cloud in clouds(ax)}


def arrows(ax):
    (quiver,) = (collection for collection in ax.collections if isinstance(collection, Quiver))
    return np.column_stack([quiver.U, quiver.V])


def strings(texts):
    return [text.get_text() for text in texts]


def legend(ax):
    return strings(ax.get_legend().get_texts())


def assert_as_typed(ax, texts, names):
    """The figure can be drawn, and shows each name as plain text."""
    drawn(ax)
    assert set(names) <= {text.get_text() for text in texts if text.get_visible() and not text.get_parse_math()}


def assert_apart(texts):
    boxes = [(text.get_text(), Text.get_window_extent(text)) for text in texts if text.get_visible()]
    assert not [(a, b) for (a, first), (b, second) in combinations(boxes, 2) if first.overlaps(second)]


def assert_unclipped(ax):
    figure = drawn(ax).figure
    content, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.01)
    assert page.contains(*content.min)
    assert page.contains(*content.max)
