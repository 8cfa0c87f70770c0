"""Plots of a PCA, on matplotlib.

Each function draws on `ax`, or else on a new figure, and returns the `Axes`. None calls `show`. Arguments number
components from 0, and pictures from 1: `components=(0, 1)` draws PC1 and PC2.
"""

from karhunen.plot._columns import correlation_circle, loadings
from karhunen.plot._graphs import data_map, graph
from karhunen.plot._outliers import contributions, outlier_map
from karhunen.plot._profiles import profiles
from karhunen.plot._rows import biplot, scores
from karhunen.plot._series import monitor, rolling
from karhunen.plot._shepard import shepard
from karhunen.plot._sources import sources
from karhunen.plot._tree import dendrogram
from karhunen.plot._validation import validation
from karhunen.plot._variance import cumulative, scree

__all__ = [
    "biplot",
    "contributions",
    "correlation_circle",
    "cumulative",
    "data_map",
    "dendrogram",
    "graph",
    "loadings",
    "monitor",
    "outlier_map",
    "profiles",
    "rolling",
    "scores",
    "scree",
    "shepard",
    "sources",
    "validation",
]
