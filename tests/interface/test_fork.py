"""The child of a fork finds nothing held or half done by the parent's other threads."""

import os

import pytest
from support import run_python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

#: `failures(work, check)` forks while two threads repeat `work`, and is 0 unless `check` fails or hangs in a child.
FORKS = """
import os, pickle, signal, sys, threading, time, numpy as np, pandas as pd, karhunen as kl

def failures(work, check):
    done, count = threading.Event(), 0
    def repeat():
        while not done.is_set():
            work()
    threads = [threading.Thread(target=repeat) for _ in range(2)]
    sys.setswitchinterval(1e-5)
    for thread in threads:
        thread.start()
    for _ in range(30):
        time.sleep(0.001)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            try:
                os._exit(0 if check() else 1)
            finally:
                os._exit(2)
        if count := os.waitpid(child, 0)[1]:
            break
    done.set()
    for thread in threads:
        thread.join()
    return count
"""


def test_a_child_sees_whole_chunks_of_moments_that_other_threads_were_updating():
    code = """
chunk = pd.DataFrame(np.random.default_rng(0).standard_normal((7, 3)), columns=list("abc"))
moments, turned = kl.Moments().update(chunk), kl.Moments().update(chunk[list("cab")])
expected = np.cov(chunk.T, ddof=0)

def work():
    moments.__iadd__(turned).fit(), moments.covariance(), pickle.dumps(moments)

def check():
    thread = threading.Thread(target=moments.update, args=(chunk,))
    thread.start()
    thread.join()
    views = moments.covariance(0), moments.copy().fit(ddof=0).reproduced()
    return moments.n_samples % 7 == 0 and np.allclose(views, expected)

print(failures(work, check))
"""
    assert run_python(FORKS + code) == "0\n"


def test_a_child_can_score_with_a_model_that_other_threads_were_using_for_the_first_time():
    code = """
from scipy import sparse

X = np.random.default_rng(0).standard_normal((2000, 40))
S, latest = sparse.csr_array(X), [kl.fit(X, 3)]
expected = latest[0].truncate(3).transform(X)

def check():
    return np.allclose([latest[0].transform(X), latest[0].transform(S)], expected)

def work():
    latest[0] = latest[0].truncate(3)
    check()

print(failures(work, check))
"""
    assert run_python(FORKS + code) == "0\n"
