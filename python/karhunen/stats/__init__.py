"""Tests, intervals and diagnostics for a fitted model.

With masses, the n of every formula is the effective number of rows, (Σw)² / Σw². After a fit around gaps it is the
number of rows that two columns share.
"""

from karhunen.stats._batch_monitoring import BatchMonitoring
from karhunen.stats._bootstrap import Bootstrap, bootstrap
from karhunen.stats._categories import Categories, categories
from karhunen.stats._eigenvalues import eigenvalue_intervals, equal_eigenvalues
from karhunen.stats._loadings import loading_tests
from karhunen.stats._monitoring import Monitoring, monitor
from karhunen.stats._rows import RowQuality, row_quality, supplementary
from karhunen.stats._significance import KMO, ChiSquared, LoadingTests, bartlett, kmo, wilks
from karhunen.stats._validation import CrossValidation, cross_validate

__all__ = [
    "KMO",
    "BatchMonitoring",
    "Bootstrap",
    "Categories",
    "ChiSquared",
    "CrossValidation",
    "LoadingTests",
    "Monitoring",
    "RowQuality",
    "bartlett",
    "bootstrap",
    "categories",
    "cross_validate",
    "eigenvalue_intervals",
    "equal_eigenvalues",
    "kmo",
    "loading_tests",
    "monitor",
    "row_quality",
    "supplementary",
    "wilks",
]
