"""Walks over the edges of a tree."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from karhunen._base._types import Array, FloatArray


def walk(edges: Array, root: int) -> list[tuple[int, int, int]]:
    """Return each edge that can be reached from `root` as (parent, child, its number), parents first."""
    joined: list[list[tuple[int, int]]] = [[] for _ in range(len(edges) + 1)]
    for edge, (a, b) in enumerate(edges.tolist()):
        joined[a].append((b, edge))
        joined[b].append((a, edge))
    steps, seen, stack = [], {root}, [root]
    while stack:
        for child, edge in joined[parent := stack.pop()]:
            if child not in seen:
                seen.add(child)
                stack.append(child)
                steps.append((parent, child, edge))
    return steps


def depths(edges: Array, lengths: FloatArray, root: int) -> FloatArray:
    """Return each node's distance from `root` along the tree."""
    result = np.zeros(len(edges) + 1)
    for parent, child, edge in walk(edges, root):
        result[child] = result[parent] + lengths[edge]
    return result


def branches(edges: Array) -> Array:
    """Return the branch of each edge. A branch runs from a fork or a leaf to the next."""
    degrees, result, count = np.bincount(edges.ravel()), np.zeros(len(edges), np.int64), 0
    arrival: dict[int, int] = {}
    for parent, child, edge in walk(edges, int(np.argmin(degrees))):
        if degrees[parent] == 2:
            result[edge] = result[arrival[parent]]
        else:
            result[edge], count = count, count + 1
        arrival[child] = edge
    return result


def layout(edges: Array, lengths: FloatArray) -> FloatArray:
    """Return places in the plane at which edges keep their lengths and do not cross.

    Each subtree has a wedge in proportion to its leaves (Felsenstein's equal-angle rule), around the tree's middle.
    """
    from_end = depths(edges, lengths, int(np.argmax(depths(edges, lengths, 0))))
    root = int(np.argmin(np.maximum(from_end, depths(edges, lengths, int(np.argmax(from_end))))))
    steps, leaves = walk(edges, root), np.zeros(len(edges) + 1)
    for parent, child, _ in reversed(steps):
        leaves[child] = max(leaves[child], 1)
        leaves[parent] += leaves[child]
    # Where the part of each node's wedge begins that no child has taken yet, in leaves.
    free, places = np.zeros(len(leaves)), np.zeros((len(leaves), 2))
    for parent, child, edge in steps:
        free[child] = free[parent]
        free[parent] += leaves[child]
        angle = math.tau * (free[child] + leaves[child] / 2) / leaves[root]
        places[child] = places[parent] + lengths[edge] * np.array([math.sin(angle), math.cos(angle)])
    return places
