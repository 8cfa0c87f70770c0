"""Seeded inputs with correlated columns, a power-law spectrum and a mean that is not zero."""

import numpy as np
import scipy.fft
import scipy.sparse

DECAY = 1.5
# Above this many columns a dense rotation costs more to make and apply than the benchmark takes to run.
DENSE_ROTATION_LIMIT = 1000


def generator(stream: int = 0) -> np.random.Generator:
    """A random generator. Different streams are independent; the functions of this module use stream 0."""
    return np.random.default_rng([1947, stream])


def table(n: int, p: int, order: str = "C", dtype=np.float64, decay: float = DECAY) -> np.ndarray:
    """Normal rows whose covariance has eigenvalues 1 / i**decay and random eigenvectors."""
    rng = generator()
    X = rng.standard_normal((n, p), dtype=dtype)
    X *= np.arange(1, p + 1, dtype=dtype) ** (-decay / 2)
    X = _rotate(X, rng)
    X += rng.standard_normal(p, dtype=dtype)
    return np.asarray(X, order=order)


def _rotate(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    p = X.shape[1]
    if p <= DENSE_ROTATION_LIMIT:
        return X @ np.linalg.qr(rng.standard_normal((p, p))).Q.astype(X.dtype)
    X = scipy.fft.idct(X, norm="ortho", overwrite_x=True, workers=-1)
    X *= rng.choice([-1, 1], p).astype(X.dtype)
    return scipy.fft.dct(X, norm="ortho", overwrite_x=True, workers=-1)


def word_counts(n: int, p: int, draws: int, order: str = "C", topics: int = 50):
    """Sparse counts of words drawn by Zipf's law: CSR for order "C", CSC for "F".

    Half of a row's draws come from its topic's own ranking of the words, which correlates the columns.
    """
    rng = generator()
    words = _zipf(rng, p, (n, draws))
    rankings = rng.permuted(np.tile(np.arange(p), (topics, 1)), axis=1)
    words[:, ::2] = rankings[_zipf(rng, topics, (n, 1)), words[:, ::2]]
    rows = np.repeat(np.arange(n, dtype=np.int32), draws)
    counts = scipy.sparse.coo_array((np.ones(words.size), (rows, words.ravel().astype(np.int32))), shape=(n, p))
    return counts.tocsr() if order == "C" else counts.tocsc()


def _zipf(rng: np.random.Generator, ranks: int, shape: tuple[int, ...]) -> np.ndarray:
    """Ranks from 0, the i-th with a probability of about 1 / i."""
    return ((ranks + 1) ** rng.random(shape)).astype(np.intp) - 1


def tensor(shape: tuple[int, int, int], order: str = "C", terms: int = 20, noise: float = 0.3) -> np.ndarray:
    """Rank-one terms with power-law variances, plus noise and a mean over the first axis."""
    rng = generator()
    first, second, third = (rng.standard_normal((size, terms)) for size in shape)
    first *= np.arange(1, terms + 1) ** (-DECAY / 2)
    T = (first[:, None] * second) @ third.T
    T += noise * rng.standard_normal(shape) + rng.standard_normal(shape[1:])
    return np.asarray(T, order=order)
