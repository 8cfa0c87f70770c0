"""Curves, elastic maps, trees, self-organising maps and neural gas.

These have local optima, so an answer is judged by its objective, recomputed here. Its error is the share by which that
exceeds a reference fit's.
"""

from functools import partial

import numpy as np

from ..case import Case, Workload
from ..lazy import LazyModule, kl

elpigraph, minisom, somoclu = LazyModule("elpigraph"), LazyModule("minisom"), LazyModule("somoclu")
cluster, sparse, linalg = LazyModule("sklearn.cluster"), LazyModule("scipy.sparse"), LazyModule("scipy.linalg")

SIDE = 20
# Runs from other starts end this far apart.
TOLERANCE = 0.01


def embedded(points: np.ndarray, p: int, noise: float, order: str) -> np.ndarray:
    rng = np.random.default_rng(1)
    basis = np.linalg.qr(rng.normal(size=(p, points.shape[1])))[0]
    return np.asarray(points @ basis.T + rng.normal(0, noise, (len(points), p)), order=order)


def nearest(X: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    halves = np.sum(nodes**2, axis=1) / 2
    return np.concatenate([(X[i : i + 1024] @ nodes.T - halves).argmax(axis=1) for i in range(0, len(X), 1024)])


def sums(X: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    owners = nearest(X, nodes)
    members = sparse.csc_array((np.ones(len(X), X.dtype), owners, np.arange(len(X) + 1)), (len(nodes), len(X)))
    return members @ X, np.bincount(owners, minlength=len(nodes))


def plane(X: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(X.T @ X / len(X))
    steps = np.linspace(-1.7, 1.7, SIDE)
    grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    return (grid @ (vectors[:, -2:] * np.sqrt(values[-2:])).T).astype(X.dtype)


def to_nodes(X: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    return np.sum((X - nodes[nearest(X, nodes)]) ** 2, axis=1)


def to_segments(X: np.ndarray, nodes: np.ndarray, edges: np.ndarray) -> float:
    least = np.full(len(X), np.inf)
    for a, b in nodes[edges]:
        share = np.clip((X - a) @ (b - a) / np.sum((b - a) ** 2), 0, 1)
        least = np.minimum(least, np.sum((X - a - np.outer(share, b - a)) ** 2, axis=1))
    return least.mean()


def case(X: np.ndarray, ours, peers: dict, objective, reference, searches: float) -> Case:
    """`objective` gives one or several numbers, of which lower is better."""
    reached = np.asarray(objective(reference()))
    return Case(
        ours=ours,
        peers=peers,
        error=lambda answer: max(np.max(objective(answer) / reached) - 1, 0),
        bytes=X.nbytes,
        flops=2 * searches * X.size,
        dtype=X.dtype,
        tolerance=TOLERANCE,
    )


def graph_of(result) -> tuple[np.ndarray, np.ndarray]:
    return result.nodes, result.edges


def elpi(name: str, X: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    found = getattr(elpigraph, f"computeElasticPrincipal{name}")(X, nodes, Do_PCA=False, CenterData=False)[0]
    return found["NodePositions"], found["Edges"][0]


def curve(order: str) -> Case:
    t = np.random.default_rng(0).uniform(0, 3 * np.pi, 20_000)
    X = embedded(np.column_stack([np.cos(t), np.sin(t), t / 3]), 10, 0.1, order)

    def objective(answer) -> np.ndarray:
        nodes, edges = answer
        length = np.linalg.norm(np.diff(nodes[edges], axis=1), axis=2).sum()
        # Noise carries rows past the true ends, and a curve should reach them.
        return np.array([to_segments(X, nodes, edges), max(length, 1.1 * np.hypot(3 * np.pi, np.pi))])

    def truth() -> tuple[np.ndarray, np.ndarray]:
        knots = np.linspace(0, 3 * np.pi, 30)
        points = embedded(np.column_stack([np.cos(knots), np.sin(knots), knots / 3]), 10, 0, "C")
        return points, np.arange(29)[:, None] + [0, 1]

    return case(
        X, lambda: graph_of(kl.fit_curve(X)), {"elpigraph": partial(elpi, "Curve", X, 30)}, objective, truth, 30
    )


def tree(order: str) -> Case:
    rng = np.random.default_rng(0)
    tips, parents = 2 * rng.normal(size=(8, 5)), np.array([0, 0, 1, 1, 2, 2, 3, 3])
    for tip in range(1, 8):
        tips[tip] += tips[parents[tip]]
    limb = rng.integers(1, 8, 5000)
    X = embedded(tips[limb] + rng.uniform(size=(5000, 1)) * (tips[parents[limb]] - tips[limb]), 10, 0.2, order)

    def energy(answer) -> float:
        nodes, (a, b) = answer[0], answer[1].T
        joined = np.zeros((len(nodes), len(nodes)))
        joined[a, b] = joined[b, a] = 1
        stars = (nodes - joined @ nodes / joined.sum(axis=1)[:, None])[joined.sum(axis=1) > 1]
        return to_nodes(X, nodes).mean() + 0.01 * np.sum((nodes[a] - nodes[b]) ** 2) + 0.1 * np.sum(stars**2)

    def ours(seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        return graph_of(kl.fit_tree(X, seed=seed))

    def best() -> tuple[np.ndarray, np.ndarray]:
        return min(map(ours, range(1, 4)), key=energy)

    return case(X, ours, {"elpigraph": partial(elpi, "Tree", X, 50)}, energy, best, 50)


def numpy_map(X: np.ndarray) -> np.ndarray:
    """Twenty rounds of a map that softens."""
    Z = X - (mean := X.mean(axis=0))
    nodes, eye = plane(Z), np.eye(SIDE)
    ribs = np.diff(eye, 2, axis=0) / 2
    K = np.kron(ribs.T @ ribs, eye) + np.kron(eye, ribs.T @ ribs)
    for bend in np.geomspace(1, 0.01, 20):
        totals, counts = sums(Z, nodes)
        nodes = linalg.solve(bend * K + np.diag(counts / len(X)), totals / len(X), assume_a="pos")
    return nodes + mean


def elastic_map(order: str) -> Case:
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 50_000))
    X = embedded(np.column_stack([x, y, 0.7 * (x**2 - y**2)]), 10, 0.05, order)

    def left(nodes: np.ndarray) -> float:
        """The mean squared distance of some rows from a grid that is interpolated finely."""
        fine = np.stack([np.interp(np.linspace(0, SIDE - 1, 150), np.arange(SIDE), row) for row in np.eye(SIDE)])
        points = np.einsum("ia,jb,ijp->abp", fine, fine, nodes.reshape(SIDE, SIDE, -1), optimize=True)
        return to_nodes(X[:2000], points.reshape(-1, X.shape[1])).mean()

    peer = partial(numpy_map, X)
    return case(X, lambda: kl.fit_elastic_map(X).nodes, {"numpy": peer}, left, peer, SIDE**2)


def clusters(n: int, order: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(30, 8)) * np.linspace(3, 1, 8)
    return embedded(centres[rng.integers(30, size=n)] + rng.normal(size=(n, 8)), 32, 0.3, order)


def numpy_som(X: np.ndarray) -> np.ndarray:
    """Ten batch rounds."""
    Z = X - (mean := X.mean(axis=0))
    nodes, places = plane(Z), np.indices((SIDE, SIDE)).reshape(2, -1).T
    apart = np.sum((places[:, None] - places) ** 2, axis=2)
    for width in np.geomspace(SIDE / 4, 1, 10):
        (totals, counts), h = sums(Z, nodes), np.exp(-apart / (2 * width**2))
        nodes = (h @ totals / (h @ counts)[:, None]).astype(X.dtype)
    return nodes + mean


def som(order: str) -> Case:
    X = clusters(100_000, order).astype(np.float32)

    def errors(nodes: np.ndarray) -> np.ndarray:
        """The quantisation error, and one plus the topographic error."""
        Y = X[:20_000]
        first, second = np.argpartition(np.sum(nodes**2, axis=1) / 2 - Y @ nodes.T, 1)[:, :2].T
        apart = np.maximum(abs(first // SIDE - second // SIDE), abs(first % SIDE - second % SIDE)) > 1
        return np.array([np.sqrt(to_nodes(Y, nodes)).mean(), 1 + apart.mean()])

    def by_minisom() -> np.ndarray:
        net = minisom.MiniSom(SIDE, SIDE, X.shape[1], sigma=SIDE / 4, sigma_decay_function="linear_decay_to_one")
        net.pca_weights_init(X)
        net.train(X, len(X))
        return net.get_weights().reshape(SIDE**2, -1)

    def by_somoclu() -> np.ndarray:
        net = somoclu.Somoclu(SIDE, SIDE, initialization="pca", std_coeff=1.0, compactsupport=False)
        net.train(np.ascontiguousarray(X), radius0=SIDE / 4)
        return net.codebook.reshape(SIDE**2, -1)

    peers = {"numpy": partial(numpy_som, X), "somoclu": by_somoclu, "minisom": by_minisom}
    return case(X, lambda: kl.fit_som(X, (SIDE, SIDE)).nodes, peers, errors, peers["numpy"], SIDE**2)


def gas(order: str) -> Case:
    X = clusters(20_000, order)

    def k_means() -> np.ndarray:
        return cluster.KMeans(100, random_state=0).fit(X).cluster_centers_

    return case(
        X, lambda: kl.fit_gas(X).nodes, {"sklearn KMeans": k_means}, lambda y: to_nodes(X, y).mean(), k_means, 100
    )


WORKLOADS = [
    Workload("curve-20000x10", 30, curve),
    Workload("tree-5000x10", 20, tree),
    Workload("elastic-map-50000x10", 3, elastic_map),
    Workload("som-100000x32", 3, som),
    Workload("gas-20000x32", 2, gas),
]
