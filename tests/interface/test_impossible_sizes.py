"""A fit that could not hold its rows' scores is refused before it reads them."""

import re
from functools import partial

import karhunen as kl
import numpy as np
import pytest


@pytest.mark.parametrize(
    "fit",
    [
        kl.fit_ica,
        kl.fit_pursuit,
        kl.fit_robust,
        lambda X, count: kl.fit_kernel(X, count, landmarks=100),
        kl.fit_bottleneck,
        kl.fit_curve,
        kl.fit_tree,
        kl.fit_gas,
    ],
)
def test_a_trillion_rows_are_a_memory_error(fit):
    with pytest.raises(MemoryError, match="fewer"):
        fit(np.broadcast_to(np.arange(4.0), (10**12, 4)), 2)


def test_an_exact_kernel_fit_of_too_many_rows_advises_landmarks():
    with pytest.raises(ValueError, match="Pass landmarks"):
        kl.fit_kernel(np.broadcast_to(np.arange(4.0), (10**12, 4)), 2)


@pytest.mark.parametrize("call", [kl.fit_elastic_map, kl.fit_som, kl.cluster])
def test_a_trillion_rows_are_a_memory_error_without_a_count_too(call):
    with pytest.raises(MemoryError, match="fewer"):
        call(np.broadcast_to(np.arange(4.0), (10**12, 4)))


@pytest.mark.parametrize(("fit", "most_copies"), [(kl.fit_som, 12), (partial(kl.fit_elastic_map, bend=1.0), 30)])
def test_a_map_asks_for_only_the_copies_of_its_nodes_that_it_holds(fit, most_copies):
    X = np.random.default_rng(0).normal(size=(4, 500_000))
    with pytest.raises(MemoryError, match="fewer nodes") as refusal:
        fit(X, (200, 200))
    number, unit = re.search(r"([\d.]+) ([GT]B)", str(refusal.value)).groups()
    assert float(number) * {"GB": 1e9, "TB": 1e12}[unit] < most_copies * 200 * 200 * X[0].nbytes
