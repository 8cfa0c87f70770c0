"""A call that cannot have its memory raises `MemoryError`, at once if its size is known, and the process goes on."""

import sys

import karhunen as kl
import numpy as np
import pytest
from support import run_python

#: `outcomes(call)` runs it with ever more free address space until it works, and returns the messages on the way.
LIMITED = """
import mmap, resource, numpy as np, scipy.sparse as sp, karhunen as kl

def outcomes(call):
    messages, (soft, hard) = [], resource.getrlimit(resource.RLIMIT_AS)
    for step in range(150):
        used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + int(2e6 * 1.07**step), hard))
        try:
            call()
            return messages
        except MemoryError as error:
            messages.append(str(error))
        finally:
            resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
    raise AssertionError(messages)

def diagonal(form, *shape):
    return form((np.ones(10), (np.arange(10), np.arange(10))), shape=shape)

full = np.random.default_rng(0).normal(9, 1, (400_000, 3)).astype("f4")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("X", "call"),
    [
        ("diagonal(sp.csr_array, 1_000_000, 100)", "kl.fit(X, 2).transform(X)"),
        ("diagonal(sp.csc_array, 1_000_000, 100)", "kl.fit(X, 2)"),
        ("diagonal(sp.csr_array, 100, 300_000)", "kl.fit(X, 2)"),
        ("diagonal(sp.csc_array, 100, 300_000)", "kl.fit(X, 2)"),
        ("sp.csc_array(full)", "kl.Moments().update(X).fit().transform(X)"),
        ("sp.csr_array(full.T)", "kl.fit(X, 1, scale=True).transform(X)"),
        ("full.T", "kl.fit(X, 1).reconstruct(X)"),
        ("kl.fit(full.T, 2)", "X.align(X).truncate(1)"),
        ("full.T", "kl.fit_pairwise(X, np.ones((3, 3)), 1)"),
        ("full.reshape(-1, 800)", "kl.Moments().update(X).copy().covariance()"),
    ],
)
def test_a_call_without_memory_raises_and_names_a_size(X, call):
    # Without this threshold, glibc would serve later calls from what earlier ones freed.
    environment = {"MALLOC_MMAP_THRESHOLD_": "131072", "KARHUNEN_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    messages = run_python(f"{LIMITED}X = {X}\nprint(*outcomes(lambda: {call}), sep='\\n')", **environment)
    assert "MB of memory" in messages
    assert "0.0 GB" not in messages


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_rows_without_entries_take_no_memory(form):
    # Twelve components leave no variance, which takes a pass of its own to confirm.
    code = f"""
X = diagonal(sp.{form}_array, 4_200_000, 20)
used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
resource.setrlimit(resource.RLIMIT_AS, (used + 400_000_000,) * 2)
pca = kl.fit(X, 12, solver="krylov")
print(pca.eigenvalues[0] * (X.shape[0] - 1), pca.relative_error)
"""
    printed = run_python(LIMITED + code, KARHUNEN_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    np.testing.assert_allclose(np.array(printed.split(), float), [1, 0], atol=1e-9)


def test_the_extension_does_not_write_over_the_rows_that_it_reads():
    rows = np.random.default_rng(0).standard_normal((20, 2))
    model = kl.fit(rows)._model
    for cells in (rows[:10], rows[14:4:-1], list(rows[:10].T)):
        with pytest.raises(TypeError, match="cannot use"):
            model.project(cells, False, rows[9:19])
    np.testing.assert_allclose(model.project(rows[:10], False, rows[10:]), model.project(rows[:10], False, None))


def test_a_result_beyond_the_machine_is_refused_before_any_work():
    rows = np.broadcast_to([1.0, 2.0], (10**13, 2))
    with pytest.raises(MemoryError, match=r"160000\.0 GB of memory, but the process can have at most"):
        kl.fit([[0, 1], [1, 0], [3, 3]]).transform(rows)
