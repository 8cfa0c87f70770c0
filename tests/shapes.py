"""Curves, surfaces and a tree with known noise. Each function maps a generator and a count to points on its shape."""

import numpy as np

NOISE = 0.05
#: The segments of a tree with five leaves and three forks.
LIMBS = np.array(
    [
        [[0, -2, 0], [0, 0, 0]],
        [[0, 0, 0], [-1.5, 1, 0]],
        [[0, 0, 0], [1.5, 1, 0]],
        [[-1.5, 1, 0], [-3, 0.5, 0.5]],
        [[-1.5, 1, 0], [-1.7, 2.6, -0.5]],
        [[1.5, 1, 0], [3, 0.5, -0.5]],
        [[1.5, 1, 0], [1.7, 2.6, 0.5]],
    ]
)


def helix(rng, n):
    t = rng.uniform(0, 4 * np.pi, n)
    return np.column_stack([np.cos(t), np.sin(t), t / 4])


def letter_s(rng, n):
    t = rng.uniform(-1.5 * np.pi, 1.5 * np.pi, n)
    return np.column_stack([np.sin(t), np.sign(t) * (np.cos(t) - 1)])


def spiral(rng, n):
    t = rng.uniform(np.pi, 4.5 * np.pi, n)
    return np.column_stack([np.cos(t), np.sin(t)]) * t[:, None] / 8


def ring(rng, n):
    t = rng.uniform(0, 2 * np.pi, n)
    return np.column_stack([np.cos(t), np.sin(t)])


def saddle(rng, n):
    x, y = rng.uniform(-1, 1, (2, n))
    return np.column_stack([x, y, (x**2 - y**2) * 0.7])


def cap(rng, n):
    z = rng.uniform(0.2, 1, n)
    return np.column_stack([ring(rng, n) * np.sqrt(1 - z**2)[:, None], z])


def tree(rng, n):
    ends = LIMBS[rng.integers(len(LIMBS), size=n)]
    return ends[:, 0] + rng.uniform(size=(n, 1)) * (ends[:, 1] - ends[:, 0])


def noisy(shape, n, seed=0, noise=NOISE):
    points = shape(rng := np.random.default_rng(seed), n)
    return points + rng.normal(0, noise, points.shape)
