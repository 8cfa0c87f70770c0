"""Where the categories of a supplementary column lie among the components."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from karhunen._analysis import _contrasts, _linear, _mixed_gaps, _observations
from karhunen._analysis._mixed import MixedResult
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._base._immutable import Record
from karhunen._base._messages import show
from karhunen._data import _frames, _input, _keys, _labels, _mixed
from karhunen._data._display import Table, component_names
from karhunen._pca import _scoring

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Names
    from karhunen._pca._result import PCAResult


class Categories(Record):
    """The mean scores of c categories on k components, as `categories` returns them.

    Attributes
    ----------
    keys : ndarray of shape (c,)
        The categories in order. None, which comes last, stands for the rows without a label.
    centroids : ndarray of shape (c, k)
        The mean scores of each category's rows.
    v_test : ndarray of shape (c, k)
        How many standard errors each centroid lies from the mean of all rows. Beyond ±2 is more than chance.
    eta2 : ndarray of shape (k,)
        The share of each component's variance that lies between the categories.
    shares : ndarray of shape (c,)
        Each category's share of the weight.
    component_names : tuple
        Those of the model.

    Examples
    --------
    >>> import karhunen as kl
    >>> X = [[0, 0], [1, 1], [8, 8], [9, 9]]
    >>> categories(kl.fit(X, 1), X, ["a", "a", "b", "b"]).keys.tolist()
    ['a', 'b']
    """

    keys: Array
    centroids: FloatArray
    v_test: FloatArray
    eta2: FloatArray
    shares: FloatArray
    component_names: Names

    def table(self, name: Literal["centroids", "v_test"] = "centroids") -> Table:
        """Return an attribute with its labels.

        Parameters
        ----------
        name : {"centroids", "v_test"}, default "centroids"
            The attribute.

        Returns
        -------
        Table
            A row for each category.

        Examples
        --------
        >>> import karhunen as kl
        >>> X = [[0, 0], [1, 1], [8, 8], [9, 9]]
        >>> round(categories(kl.fit(X, 1), X, ["a", "a", "b", "b"]).table("v_test")["b", "PC1"], 4)
        1.7187
        """
        values = getattr(self, _arguments.choice(name, "name", ("centroids", "v_test")))
        return Table(
            values, self.keys, self.component_names, "v-tests" if name == "v_test" else "Centroids", "category"
        )

    def summary(self) -> Table:
        """List each category's share, and its centroid and v-test on each component.

        Returns
        -------
        Table
            A row for each category, with η² below.

        Examples
        --------
        >>> import karhunen as kl
        >>> X = [[0, 0], [1, 1], [8, 8], [9, 9]]
        >>> categories(kl.fit(X, 1), X, ["a", "a", "b", "b"]).summary().columns
        ('share', 'PC1', 'PC1 v-test')
        """
        pairs = np.stack([self.centroids, self.v_test], axis=2).reshape(len(self.keys), -1)
        headings = ["share", *(text for name in self.component_names for text in (name, f"{name} v-test"))]
        notes = ["η²: " + ", ".join(f"{x:.4f}" for x in self.eta2[:10]) + ", ..." * (len(self.eta2) > 10)]
        return Table(np.column_stack([self.shares, pairs]), self.keys, headings, "Categories", "category", notes)

    def __repr__(self) -> str:
        return self._describe("keys", "centroids", "v_test", "eta2")


def categories(
    pca: PCAResult | Rotation | MixedResult,
    X: Data,
    labels: Data,
    *,
    weights: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
) -> Categories:
    """Place the categories of a column that took no part in the fit among the components.

    Parameters
    ----------
    pca : PCAResult, Rotation or MixedResult
        What scores the rows.
    X : array, table or sparse matrix of shape (n, p)
        The rows.
    labels : array-like of shape (n,), or the name of a column of X
        Each row's category. The rows without one form a category of their own.
    weights : array-like of shape (n,), optional
        The rows' masses. A model that was fitted with them needs them. The v-tests then rest on effective sizes.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" takes the expected scores of a row of `X` that has gaps, and "drop" leaves it out.

    Returns
    -------
    Categories
        The centroids, their v-tests and η². A category without weight is left out.

    Raises
    ------
    ValueError
        If `X` has other columns than the model, a row with weight has a gap without leave, or there is not a label for
        each row.

    Examples
    --------
    >>> import karhunen as kl
    >>> X = [[0, 0], [1, 1], [8, 8], [9, 9]]
    >>> categories(kl.fit(X, 1), X, ["a", "a", "b", "b"]).eta2.round(4).tolist()
    [0.9846]
    """
    missing = _arguments.choice(missing, "missing", ("raise", "fit", "drop"))
    if isinstance(pca, MixedResult):
        names = tuple(component_names(pca.n_components))
        rows, values, masses = _mixed_scores(pca, X, weights, missing)
    else:
        (rows, values, masses), names = _scores(pca, X, weights, missing), pca.component_names
    if _keys.is_name(labels, X):
        if (named := _keys.column(X, labels)) is None:
            raise ValueError(f"labels is {show(labels)}, which names no column of X. Pass a label for each row.")
        labels = named[1]
    if not len(values) or (masses is not None and not masses.any()):
        raise ValueError("X has no rows with weight. Pass some.")
    masses = None if masses is None else masses / masses.max()
    column = _mixed.read_categories(_labels.read(labels, "labels", len(values), rows.frame), "labels")
    sets = _contrasts.sampling_errors(column.codes, len(column.levels), masses)
    found = [_contrasts.contrast(scores, column.codes, masses, sets) for scores in values.T]
    kept = np.flatnonzero(sets[0])
    fields = {
        "keys": _labels.as_array([column.levels[place] for place in kept]),
        "centroids": np.column_stack([x.means[kept] for x in found]),
        "v_test": np.column_stack([x.v_test[kept] for x in found]),
        "eta2": np.array([x.eta2 for x in found]),
        "shares": sets[0][kept] / sets[0].sum(),
        "component_names": names,
    }
    return Categories(fields)


def _scores(
    pca: PCAResult | Rotation, X: Data, weights: Data, missing: str
) -> tuple[_input.Rows, Array, FloatArray | None]:
    """Return the rows of `X`, their scores and their weights."""
    model = pca._model("A centroid") if isinstance(pca, Rotation) else _linear.require_result(pca)
    _observations.require_weights(model, weights, None, "categories")
    rows = _scoring.read_features(model, X, sparse=True)
    seen = _observations.weigh(rows, weights, _observations.without_gaps(rows, None) if missing == "drop" else None)
    seen = seen.filled(model) if missing == "fit" else seen
    values = _observations.whitened(pca._scorer if isinstance(pca, Rotation) else pca, seen.rows)
    if model is pca:
        values *= model._true(np.sqrt(model._state["eigenvalues"]), 1)
    return rows, values, seen.weights


def _mixed_scores(
    mixed: MixedResult, X: Data, weights: Data, missing: str
) -> tuple[_input.Rows, Array, FloatArray | None]:
    """As `_scores`, for a mixed table."""
    scores = _input.read_rows(mixed.transform(X, missing="raise" if missing == "raise" else "fit"), flat=True)
    rows = _input.Rows(scores.cells, frame=X if _frames.is_frame(X) else None)
    masses = _input.read_weights(weights, "weights", rows)
    if missing == "drop":
        columns = _mixed.read_columns(X, "X", mixed.feature_names)
        labels = (_mixed.read_categories(columns.columns[x], columns.place(x)) for x in mixed.categorical_names)
        holed = _mixed_gaps.incomplete(columns.numeric(mixed.numeric_names), labels)
        masses = np.where(holed, 0.0, 1.0 if masses is None else masses)
    return rows, scores.array(), masses
