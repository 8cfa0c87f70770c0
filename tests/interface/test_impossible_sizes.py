"""A fit that could not hold its rows' scores is refused before it reads them."""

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
