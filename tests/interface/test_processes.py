"""Python threads, fork, thread counts, Ctrl-C, memory and import, each in an interpreter of its own."""

import os
import sys
from importlib.util import find_spec

import pytest
from support import run_python

#: `digest()` hashes the results of every route that uses the pool.
FITS = """
import hashlib, os, threading, numpy as np, karhunen as kl

rng = np.random.default_rng(0)
def table(n, p):
    return rng.standard_normal((n, p)) / np.arange(1, p + 1) + 3
tall, square, wide = table(40_000, 20), table(1500, 300), table(60, 5000)
single, weights, long = tall.astype("f4"), rng.random(len(tall)), np.asfortranarray(table(2000, 1200))

def digest():
    models = [
        (kl.fit(tall), tall), (kl.fit(single), single), (kl.fit(tall, weights=weights), tall), (kl.fit(wide), wide),
        (kl.fit(square), square), (kl.fit(square, 4, solver="krylov"), square), (kl.Moments().update(tall).fit(), tall),
        (kl.fit(wide[:9], 2), wide), (kl.fit(long, 2, solver="krylov"), long),
    ]
    parts = [part for pca, X in models for part in (pca.eigenvalues, pca.components, pca.transform(X))]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
"""

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def serial():
    return run_python(FITS + "print(digest())", KARHUNEN_NUM_THREADS="1").strip()


def test_the_number_of_threads_does_not_change_a_bit(serial):
    assert run_python(FITS + "for n in 2, 7, 1: kl.set_threads(n); print(digest())").split() == [serial] * 3


def test_large_parts_give_the_same_bits_in_turn_as_side_by_side():
    code = """
X = table(2600, 810)
for n in 1, 2, 3, 4:
    kl.set_threads(n)
    tall, wide = kl.fit(X), kl.fit(X.T, 5, solver="eigh")
    print(hashlib.sha256(tall.components.tobytes() + wide.components.tobytes()).hexdigest())
"""
    digests = run_python(FITS + code).split()
    assert digests == digests[:1] * 4


def test_eight_python_threads_at_once_get_the_same_bits(serial):
    code = """
from concurrent.futures import ThreadPoolExecutor
start = threading.Barrier(8)
with ThreadPoolExecutor(8) as pool:
    print(*pool.map(lambda _: (start.wait(), digest())[1], range(8)))
"""
    assert run_python(FITS + code, KARHUNEN_NUM_THREADS="3").split() == [serial] * 8


@posix
def test_a_child_forked_in_the_middle_of_fits_gets_the_same_bits(serial):
    code = """
import signal
digest()
done = threading.Event()
def work():
    while not done.is_set():
        kl.fit(tall)
thread = threading.Thread(target=work)
thread.start()
for _ in range(3):
    if os.fork() == 0:
        signal.alarm(120)
        print(digest(), flush=True)
        os._exit(0)
    os.wait()
done.set()
thread.join()
print(digest())
"""
    assert run_python(FITS + code, KARHUNEN_NUM_THREADS="3").split() == [serial] * 4


def test_the_interpreter_exits_cleanly_while_a_daemon_thread_fits():
    code = """
started = threading.Event()
def work():
    while True:
        kl.fit(square)
        started.set()
threading.Thread(target=work, daemon=True).start()
import json, time
class Lingering:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)
# The shutdown lasts until the fit ends and wants the GIL back.
json.lingering = Lingering()
print(started.wait())
"""
    assert run_python(FITS + code) == "True\n"


#: Each call would run for minutes. `endless(n, p)` takes almost no memory, for its rows overlap.
INTERRUPTED = """
import signal, time, numpy as np, karhunen as kl

values = np.random.default_rng(0).standard_normal(3_000_000)
def endless(n, p):
    return np.lib.stride_tricks.as_strided(values, (n, p), (8, 8), writeable=False)
X = values[:100_000].reshape(-1, 500)
moments, before = kl.Moments().update(X), kl.fit(X, 3).components.tobytes()
repeated = np.broadcast_to(values[:500], (10**9, 500))
calls = [
    lambda: kl.fit(repeated[:, :8]),
    lambda: kl.fit(repeated),
    lambda: kl.fit(endless(2_000_000, 2000)),
    lambda: kl.fit(endless(2000, 2_000_000), 3),
    lambda: kl.fit(endless(1_000_000, 20_000), 3, solver="krylov"),
    lambda: kl.fit(endless(1500, 1200), solver="jacobi"),
    lambda: moments.update(repeated),
]

signal.signal(signal.SIGVTALRM, signal.default_int_handler)
for call in calls:
    # Processor time, unlike the clock, does not run on while a busy machine keeps this process waiting.
    start = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    try:
        call()
    except KeyboardInterrupt:
        print(time.process_time() - start - 0.2)
    assert kl.fit(X, 3).components.tobytes() == before
assert moments.covariance().tobytes() == kl.Moments().update(X).covariance().tobytes()
"""


@posix
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_long_call_and_the_next_one_works(threads):
    overruns = run_python(INTERRUPTED, KARHUNEN_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS="1").split()
    assert len(overruns) == 7
    assert max(map(float, overruns)) < 0.5 * threads, overruns


@linux
def test_a_million_small_fits_do_not_grow_the_process():
    code = """
import mmap, numpy as np, karhunen as kl

X = np.random.default_rng(0).standard_normal((6, 2))
def bytes_after(fits):
    for i in range(fits):
        pca = kl.fit(X)
        if i % 10 == 0:
            pca.transform(X), pca.loadings, (kl.Moments().update(X) + kl.Moments()).fit()
            try:
                kl.fit(X, 3)
            except ValueError:
                pass
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
before = bytes_after(10_000)
print(bytes_after(1_000_000) - before)
"""
    assert int(run_python(code)) < 1e6


def test_the_import_loads_no_library_but_numpy():
    code = """
import sys, numpy
before = set(sys.modules)
import karhunen
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert run_python(code).split() == ["karhunen"]


@pytest.mark.skipif(find_spec("threadpoolctl") is None, reason="needs threadpoolctl")
@pytest.mark.parametrize(
    "imports",
    [
        "import threadpoolctl; threadpoolctl.threadpool_info(); import karhunen",
        "import karhunen, threadpoolctl",
        "import karhunen, importlib.util; importlib.util.find_spec('threadpoolctl'); import threadpoolctl",
    ],
)
def test_threadpoolctl_sees_and_limits_the_pool_in_any_order_of_imports(imports):
    code = f"""
{imports}
print(*(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "karhunen"))
for limits in 1, {{"karhunen": 2}}, {{"blas": 1}}:
    with threadpoolctl.threadpool_limits(limits):
        print(karhunen.build_info()["threads"])
print(karhunen.build_info()["threads"], type(threadpoolctl.__loader__).__name__)
"""
    assert run_python(code, KARHUNEN_NUM_THREADS="5").split() == ["5", "1", "2", "5", "5", "SourceFileLoader"]
