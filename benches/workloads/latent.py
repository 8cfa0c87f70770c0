"""Independent components, projection pursuit and bottleneck networks."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from ..case import Case, Workload
from ..lazy import LazyModule, jax, kl, sklearn

picard, optimize = LazyModule("picard"), LazyModule("scipy.optimize")
datasets, networks = LazyModule("sklearn.datasets"), LazyModule("sklearn.neural_network")

# The largest entry of the gradient that an ICA of real data may leave.
GRADIENT = 1e-6
NOISE, HIDDEN = 0.05, 32


def fast_ica(X: np.ndarray, k: int, **options) -> np.ndarray:
    return sklearn.FastICA(k, whiten_solver="eigh", random_state=0, **options).fit(X).components_


def picard_o(X: np.ndarray, k: int, tol: float) -> np.ndarray:
    whitening, turn, _ = picard.picard(X.T, n_components=k, tol=tol, max_iter=5000, random_state=0)
    return turn @ whitening


def ica_case(X: np.ndarray, k: int, peers: dict, error: Callable, tolerance: float, passes: int) -> Case:
    return Case(
        ours=lambda: kl.fit_ica(X, k).unmixing,
        peers=peers,
        error=error,
        bytes=passes * 8 * len(X) * k,
        flops=passes * 4 * len(X) * k * k,
        tolerance=tolerance,
    )


def planted(n: int, k: int, order: str) -> Case:
    """The error is the share by which the Amari distance exceeds that of FastICA's fixed point."""
    rng = np.random.default_rng(0)
    sources = np.where(np.arange(k) % 2, rng.laplace(size=(n, k)), rng.uniform(-1, 1, (n, k)))
    mixing = rng.standard_normal((k, k))
    X = np.asarray(sources / sources.std(axis=0) @ mixing.T, order=order)

    def amari(unmixing: np.ndarray) -> float:
        sizes = np.abs(unmixing @ mixing)
        return sum((sizes / sizes.max(axis=axis, keepdims=True)).sum() - k for axis in (0, 1))

    least = amari(fast_ica(X, k, tol=1e-12))
    peers = {"FastICA": partial(fast_ica, X, k), "picard": partial(picard_o, X, k, 1e-4)}
    return ica_case(X, k, peers, lambda unmixing: max(amari(unmixing) / least - 1, 0), 0.01, passes=6)


def patches(n: int, k: int, order: str) -> Case:
    """The error is the largest entry of the gradient of Picard-O's loss."""
    windows = np.lib.stride_tricks.sliding_window_view(datasets.load_sample_image("china.jpg").mean(axis=2), (8, 8))
    down, across = np.random.default_rng(0).integers(windows.shape[:2], size=(n, 2)).T
    X = np.asarray(windows[down, across].reshape(n, -1), order=order)

    def gradient(unmixing: np.ndarray) -> float:
        Y = (X - X.mean(axis=0)) @ unmixing.T
        T = np.tanh(Y := Y / Y.std(axis=0))
        products = np.sign(np.mean(1 - T * T - T * Y, axis=0))[:, None] * (T.T @ Y) / n
        return np.abs(products - products.T).max() / 2

    peers = {"picard": partial(picard_o, X, k, GRADIENT), "FastICA": partial(fast_ica, X, k, tol=5e-11, max_iter=5000)}
    return ica_case(X, k, peers, gradient, GRADIENT, passes=100)


def holes(Y: np.ndarray) -> float:
    return (1 - np.exp(-np.sum(Y * Y, axis=1) / 2).mean()) / (1 - np.exp(-1))


def scipy_pursuit(X: np.ndarray, starts: int) -> np.ndarray:
    """The directions of the best plane. The search is over any two vectors, which are made orthonormal."""
    values, vectors = np.linalg.eigh(np.cov(X.T))
    whitening = vectors / np.sqrt(values)
    Z = (X - X.mean(axis=0)) @ whitening

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        Q, R = np.linalg.qr(flat.reshape(-1, 2))
        Y = Z @ Q
        bells = np.exp(np.einsum("ij,ij->i", Y, Y) / -2)
        slope = Z.T @ (Y * bells[:, None]) / -len(Z)
        return bells.mean(), np.linalg.solve(R, (slope - Q @ (Q.T @ slope)).T).T.ravel()

    guesses = np.random.default_rng(0).standard_normal((starts, 2 * X.shape[1])) / np.sqrt(X.shape[1])
    ends = [optimize.minimize(loss, guess, jac=True, method="L-BFGS-B") for guess in guesses]
    return (whitening @ np.linalg.qr(min(ends, key=lambda end: end.fun).x.reshape(-1, 2))[0]).T


def pursuit(n: int, p: int, order: str) -> Case:
    """Three clusters in one plane. The error is how far the index falls short of the best of fifty starts."""
    rng = np.random.default_rng(0)
    rows, angles = rng.standard_normal((n, p)), 2 * np.pi / 3 * rng.integers(0, 3, n)
    rows[:, :2] = 0.3 * rows[:, :2] + np.column_stack([np.cos(angles), np.sin(angles)])
    X = np.asarray(rows @ rng.standard_normal((p, p)), order=order)
    centred = X - X.mean(axis=0)
    best = holes(centred @ scipy_pursuit(X, 50).T)
    return Case(
        ours=lambda: kl.fit_pursuit(X).directions,
        peers={"scipy, ten starts": partial(scipy_pursuit, X, 10)},
        error=lambda directions: max(best - holes(centred @ directions.T), 0),
        bytes=30 * X.nbytes,
        flops=300 * 8 * X.size,
        tolerance=1e-6,
    )


def perceptron(X: np.ndarray, k: int) -> Callable:
    """Its own stopping rule ends far above the noise, so it runs for a fixed count of epochs."""
    options = {
        "activation": "tanh",
        "learning_rate_init": 0.005,
        "n_iter_no_change": 1000,
        "max_iter": 1000,
        "random_state": 0,
    }
    return networks.MLPRegressor(hidden_layer_sizes=(HIDDEN, k, HIDDEN), **options).fit(X, X).predict


def jax_network(X: np.ndarray, k: int, steps: int = 8000, batch: int = 64) -> Callable:
    """The same layers as ours without the linear paths, trained by Adam in one compiled loop."""
    rng, jnp = np.random.default_rng(0), jax.numpy
    sizes = [X.shape[1], HIDDEN, k, HIDDEN, X.shape[1]]
    start = [(rng.standard_normal((a, b)) / np.sqrt(a), np.zeros(b)) for a, b in pairwise(sizes)]

    def forward(layers, rows):
        for i, (weights, bias) in enumerate(layers):
            rows = rows @ weights + bias if i % 2 else jnp.tanh(rows @ weights + bias)
        return rows

    def step(state, draw):
        (layers, means, squares), (picks, rate) = state, draw
        rows = table[picks]
        slopes = jax.grad(lambda layers: jnp.mean((forward(layers, rows) - rows) ** 2))(layers)
        means = jax.tree.map(lambda mean, slope: 0.9 * mean + 0.1 * slope, means, slopes)
        squares = jax.tree.map(lambda square, slope: 0.99 * square + 0.01 * slope**2, squares, slopes)
        layers = jax.tree.map(lambda x, mean, square: x - rate * mean / (square**0.5 + 1e-9), layers, means, squares)
        return (layers, means, squares), None

    table, zeros = jnp.asarray(X), jax.tree.map(np.zeros_like, start)
    draws = rng.integers(len(X), size=(steps, batch)), np.linspace(0.02, 0, steps)
    layers = jax.block_until_ready(jax.lax.scan(step, (start, zeros, zeros), draws))[0][0]
    return lambda rows: np.asarray(forward(layers, rows))


def bottleneck(n: int, order: str) -> Case:
    """A surface in ten columns. The error is the share by which that of new rows exceeds the noise across it."""
    rng = np.random.default_rng(0)
    u, v = rng.uniform(-1, 1, (2, 2 * n))
    waves = [np.sin(2 * u), np.sin(2 * v), np.cos(2 * u), np.cos(2 * v), np.sin(2 * (u + v)), np.cos(2 * (u - v))]
    rows = np.column_stack([u, v, u * v, u * u - v * v, *waves]) + NOISE * rng.standard_normal((2 * n, 10))
    X, new = np.asarray(rows[:n], order=order), rows[n:]
    return Case(
        ours=lambda: kl.fit_bottleneck(X, 2).reconstruct,
        peers={"jax": partial(jax_network, X, 2), "MLPRegressor": partial(perceptron, X, 2)},
        error=lambda reconstruct: max(np.sum((reconstruct(new) - new) ** 2) / (n * 8 * NOISE**2) - 1, 0),
        bytes=100 * X.nbytes,
        flops=100 * 6 * n * 2 * HIDDEN * 12,
        tolerance=0.2,
    )


WORKLOADS = [
    Workload("ica-100000x32", 4, partial(planted, 100_000, 32)),
    Workload("ica-patches-30000x64-k40", 4, partial(patches, 30_000, 40)),
    Workload("pursuit-5000x20", 5, partial(pursuit, 5000, 20)),
    Workload("bottleneck-5000x10-k2", 5, partial(bottleneck, 5000), {"MLPRegressor": 40}),
]
