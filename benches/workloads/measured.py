"""One fit of tables as instruments and models give them: narrow types, smooth spectra and mixed units."""

from dataclasses import replace
from functools import partial

import numpy as np

from .. import data, peers
from ..case import Case, Workload
from ..reference import Spectrum
from .single import dense, table_case

TALL_PEERS = ("covariance + eigsh", "syrk + subset eigh", "numpy raw", "scikit-learn")
WIDE_PEERS = ("gram + eigsh", "gram + subset eigh", "scikit-learn randomized")


def narrow(X: np.ndarray, k: int, names: tuple[str, ...]) -> Case:
    """BLAS has no routine for these types, so each peer first casts the table to float32."""

    def cast_and_fit(name: str):
        return peers.for_table(X.astype(np.float32), k)[name]()

    case = table_case(X, k, Spectrum.of_table(X))
    rivals = {name: partial(cast_and_fit, name) for name in names if name in case.peers}
    return replace(case, peers=rivals, dtype=np.float32)


def embeddings(n: int, p: int, order: str, k: int) -> Case:
    return narrow(data.table(n, p, order, np.float32).astype(np.float16), k, TALL_PEERS)


def images(n: int, p: int, order: str, k: int) -> Case:
    X = data.table(n, p, order, np.float32)
    X -= X.mean(axis=0)
    return narrow((100 + 60 / X.std() * X).clip(0, 255).astype(np.uint8), k, TALL_PEERS)


def genotypes(n: int, p: int, order: str, k: int, populations: int = 8) -> Case:
    """Counts of an allele, whose frequency has drifted apart in a few populations."""
    rng = data.generator()
    frequencies = (rng.uniform(0.05, 0.5, p) + 0.05 * rng.standard_normal((populations, p))).clip(0.01, 0.99)
    X = np.empty((n, p), np.int8, order=order)
    for row, population in zip(X, rng.integers(populations, size=n), strict=True):
        row[:] = (rng.random((2, p), np.float32) < frequencies[population]).sum(axis=0)
    return narrow(X, k, WIDE_PEERS)


def spectra(n: int, p: int, order: str, k: int, peaks: int = 12, noise: float = 1e-5) -> Case:
    """Mixtures of a few peaks. The peers' eigenvalues beyond the peaks are rough, which the check does not see."""
    rng = data.generator()
    shapes = np.exp(-(((np.linspace(0, 1, p) - rng.random((peaks, 1))) / rng.uniform(0.02, 0.08, (peaks, 1))) ** 2))
    X = np.asarray(rng.random((n, peaks)) @ shapes + noise * rng.standard_normal((n, p)), order=order)
    case = table_case(X, k, Spectrum.of_table(X))
    return replace(case, peers={name: case.peers[name] for name in TALL_PEERS})


def mixed_units(n: int, p: int, order: str) -> Case:
    X = data.table(n, p, order) * np.logspace(-2, 3, p)
    return table_case(X, None, Spectrum.of_table(X))


WORKLOADS = [
    Workload("embeddings-100kx384-f16", 2.5, partial(embeddings, 100_000, 384, k=64)),
    Workload("images-60kx784-u8", 2.5, partial(images, 60_000, 784, k=50)),
    Workload("genotypes-2000x100k-i8", 2.5, partial(genotypes, 2000, 100_000, k=20)),
    Workload("spectra-20kx700", 1.2, partial(spectra, 20_000, 700, k=20)),
    Workload("units-500x30", 2, partial(mixed_units, 500, 30)),
    Workload("square-1000x800", 2, partial(dense, 1000, 800)),
]
