"""Two slow, plain estimators for tables with gaps, which show what the data allows.

Each maps a table and k to the leading eigenvalues and the filled table. They share no code with karhunen.
"""

import numpy as np


def ridge_em(X: np.ndarray, k: int, ridge: float = 0.05, steps: int = 12) -> tuple[np.ndarray, np.ndarray]:
    """EM for the covariance with a fixed ridge (Schneider, 2001), a row at a time."""
    gaps, mean, added = np.isnan(X), np.nanmean(X, axis=0), np.diag(ridge * np.nanvar(X, axis=0) + 1e-12)
    filled = np.where(gaps, mean, X)
    covariance = np.cov(filled.T)
    for _ in range(steps):
        precision, unknown = np.linalg.inv(covariance + added), np.zeros_like(covariance)
        for row, lacks in zip(filled, gaps, strict=True):
            square = np.ix_(lacks, lacks)
            spread = np.linalg.inv(precision[square])
            row[lacks] -= spread @ (precision[lacks] @ (row - mean))
            unknown[square] += spread - added[square]
        mean, covariance = filled.mean(axis=0), np.cov(filled.T) + unknown / (len(X) - 1)
    return np.linalg.eigvalsh(covariance)[::-1][:k], filled


def variational(X: np.ndarray, k: int, rank: int = 20, steps: int = 60) -> tuple[np.ndarray, np.ndarray]:
    """A variational Bayes factor model (Ilin and Raiko, 2010) that starts from a generous rank and is never pruned."""
    (n, p), seen, origin, unit = X.shape, ~np.isnan(X), np.nanmean(X, axis=0), np.sqrt(np.nanvar(X, axis=0).mean())
    Y, counts, rank = np.where(seen, X - origin, 0) / unit, seen.sum(axis=0), min(rank, n - 1, p - 1)
    _, singular, axes = np.linalg.svd(Y, full_matrices=False)
    loadings, loading_spreads = axes[:rank].T * singular[:rank] / np.sqrt(n), np.zeros((p, rank, rank))
    mean, noise, priors = np.zeros(p), np.full(p, 0.05), [np.eye(rank), loadings.T @ loadings / p]

    def moments(means, spreads):
        return np.einsum("ia,ib->iab", means, means) + spreads

    def posteriors(weights, cells, means, spreads, prior):
        spreads = np.linalg.inv(np.tensordot(weights, moments(means, spreads), 1) + np.linalg.inv(prior))
        return np.einsum("iab,ib->ia", spreads, weights * cells @ means), spreads

    for step in range(steps):
        scores, score_spreads = posteriors(seen / noise, Y - mean, loadings, loading_spreads, priors[0])
        mean, scores = mean + loadings @ scores.mean(axis=0), scores - scores.mean(axis=0)
        loadings, loading_spreads = posteriors((seen / noise).T, (Y - mean).T, scores, score_spreads, priors[1])
        fitted, both = scores @ loadings.T, (moments(scores, score_spreads), moments(loadings, loading_spreads))
        mean, priors = np.sum(seen * (Y - fitted), axis=0) / counts, [side.mean(axis=0) for side in both]
        unsure = np.tensordot(*both, [(1, 2), (1, 2)]) - fitted**2
        squares = np.sum(seen * ((Y - mean - fitted) ** 2 + unsure), axis=0) + noise
        own = (squares + 4 / np.mean(1 / noise)) / (counts + 4)
        noise = np.maximum(own if step > 10 else np.full(p, squares.sum() / counts.sum()), 1e-8)

    # The products are summed over the longer side, whose lines' posteriors correlate their gaps.
    filled, own = np.where(seen, Y, mean + fitted), ~seen * (noise + unsure)
    centred = filled - filled.mean(axis=0)
    lines = (centred, own, ~seen, score_spreads, loadings)
    cells, own, gaps, spreads, other = lines if n >= p else (centred.T, own.T, ~seen.T, loading_spreads, scores)
    products = cells.T @ cells
    for lacks, variances, spread in zip(gaps, own, spreads, strict=True):
        block = other[lacks] @ spread @ other[lacks].T
        np.fill_diagonal(block, variances[lacks])
        products[np.ix_(lacks, lacks)] += block
    if n < p:
        products += products.mean() - products.mean(axis=0) - products.mean(axis=1)[:, None]
    return np.linalg.eigvalsh(products)[::-1][:k] * unit**2 / (n - 1), origin + unit * filled
