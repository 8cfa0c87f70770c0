"""What a user of NumPy and scikit-learn would write in place of the fits other than PCA, and rows to try them on."""

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse import csgraph
from sklearn import cluster, kernel_approximation, neural_network

from .. import data
from ..workloads.graphs import nearest, sums, to_nodes
from .obvious import fit


def curved(n: int, p: int) -> np.ndarray:
    """Rows near a bent surface, with skewed noise."""
    rng = data.generator()
    u, v = rng.uniform(-1, 1, n), rng.beta(2, 5, n)
    features = np.column_stack([2 * u, 3 * v, np.cos(3 * u), np.sin(4 * v) * u, np.abs(u + v)])
    return features @ rng.standard_normal((5, p)) / 2 + 0.1 * rng.exponential(size=(n, p))


def mixed_table(X: np.ndarray) -> pd.DataFrame:
    """Every third column is cut into four categories, which are text."""
    words = np.array(["low", "fair", "good", "high"])
    return pd.DataFrame({f"x{j}": x if j % 3 else words[pd.qcut(x, 4, labels=False)] for j, x in enumerate(X.T)})


def mixed_scores(table: pd.DataFrame, W: np.ndarray) -> np.ndarray:
    return pd.get_dummies(table, dtype=float).to_numpy() @ W - W[0]


def v_tests(table: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    Z = pd.get_dummies(table, dtype=float)
    n, sizes = len(Z), Z.groupby(labels).size()
    return ((Z.groupby(labels).mean() - Z.mean()) / Z.std(ddof=0)).mul(np.sqrt(sizes * (n - 1) / (n - sizes)), axis=0)


def layers(p: int, hidden: int, k: int, dtype: np.dtype) -> list[np.ndarray]:
    """Weights of the shapes that an encoder and a decoder have."""
    shapes = [(p, hidden), (hidden, k), (k, hidden), (hidden, p)]
    return [data.generator().normal(0, 0.1, shape).astype(dtype) for shape in shapes]


def through(X: np.ndarray, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    return np.tanh(X @ inner + inner[0]) @ outer + outer[0]


def perceptron(X: np.ndarray, k: int) -> np.ndarray:
    """The reconstruction by a network with scikit-learn's default stopping rule."""
    Z = (X - X.mean(axis=0)) / (unit := X.std(axis=0).mean())
    network = neural_network.MLPRegressor(hidden_layer_sizes=(32, k, 32), activation="tanh", random_state=0)
    return network.fit(Z, Z).predict(Z) * unit + X.mean(axis=0)


def nystroem(X: np.ndarray, k: int, gamma: float, landmarks: int) -> np.ndarray:
    features = kernel_approximation.Nystroem(gamma=gamma, n_components=landmarks, random_state=0).fit_transform(X)
    return fit(features, k)[0]


def gower(D_new: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    squares = coordinates**2
    return (squares.sum(axis=1) - D_new**2) @ (coordinates / (2 * squares.sum(axis=0)))


def place(D_new: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Thirty Guttman steps for each new point, from Gower's place."""
    points = gower(D_new, coordinates)
    for _ in range(30):
        ratios = D_new / np.maximum(np.linalg.norm(points[:, None] - coordinates, axis=2), 1e-300)
        points = (ratios.sum(axis=1)[:, None] * points - ratios @ coordinates) / len(coordinates)
    return points


def elastic_curve(X: np.ndarray, m: int) -> np.ndarray:
    """Thirty rounds of a chain that starts on the first axis and softens."""
    Z, (value, vector) = X - X.mean(axis=0), fit(X, 1)
    nodes, ribs = np.linspace(-1.7, 1.7, m)[:, None] * (np.sqrt(value) * vector).T, np.diff(np.eye(m), 2, axis=0) / 2
    for bend in np.geomspace(10, 0.1, 30):
        totals, counts = sums(Z, nodes)
        nodes = linalg.solve(bend * ribs.T @ ribs + np.diag(counts / len(X)), totals / len(X))
    return nodes + X.mean(axis=0)


def k_means(X: np.ndarray, m: int) -> np.ndarray:
    return cluster.KMeans(m, random_state=0).fit(X).cluster_centers_


def spanning_tree(X: np.ndarray, m: int) -> sparse.sparray:
    """The minimum spanning tree of k-means, as in Slingshot. It minimises no energy."""
    nodes = k_means(X, m)
    return csgraph.minimum_spanning_tree(np.linalg.norm(nodes[:, None] - nodes, axis=2))


def on_edges(X: np.ndarray, graph) -> np.ndarray:
    """The nearest point on any edge."""
    starts, ends = graph.nodes.astype(X.dtype)[graph.edges.T]
    steps = ends - starts
    lengths = np.sum(steps**2, axis=1)
    along = X @ steps.T - np.sum(starts * steps, axis=1)
    shares = np.clip(along / lengths, 0, 1)
    best = np.argmin(np.sum(starts**2, axis=1) - 2 * X @ starts.T + shares * (shares * lengths - 2 * along), axis=1)
    return starts[best] + shares[np.arange(len(X)), best, None] * steps[best]


def nearest_with_gaps(X: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    return np.argmax(np.nan_to_num(X) @ nodes.T - ~np.isnan(X) @ nodes.T**2 / 2, axis=1)


def topographic_error(X: np.ndarray, nodes: np.ndarray, side: int) -> float:
    first, second = np.argpartition(np.sum(nodes**2, axis=1) / 2 - X @ nodes.T, 1)[:, :2].T
    return np.mean(np.maximum(abs(first // side - second // side), abs(first % side - second % side)) > 1)


def as_near(X: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether our points are as near to the rows as theirs, within what another local optimum may cost."""
    return np.sum((X - ours) ** 2) <= 1.25 * np.sum((X - theirs) ** 2) + 1e-3 * len(X) * X.var(axis=0).sum()


def nodes_as_near(X: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> bool:
    return as_near(X, ours[nearest(X, ours)], theirs[nearest(X, theirs)])


def quantization_error(X: np.ndarray, nodes: np.ndarray) -> float:
    return np.sqrt(to_nodes(X, nodes)).mean()
