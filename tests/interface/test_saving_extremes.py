"""Results with a part that is empty, or as small as it can be, come back from a file."""

import io

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import with_gaps

NOISE = np.random.default_rng(0).standard_normal((24, 60))
FEW = NOISE[:, :3]
WORDS = pd.DataFrame(np.where(FEW > 0, "yes", "no"), columns=["a", "b", "c"])
FITS = {
    "no categories": (FEW, lambda X: kl.fit_mixed(X, 2)),
    "no numbers": (WORDS, lambda X: kl.fit_mixed(X, 2)),
    "no factors": (NOISE, lambda X: kl.fit(with_gaps(X, 0.3), 1, missing="fit", gap_model="factors")),
    "no variance": (np.ones((9, 3)), lambda X: kl.fit(with_gaps(X, 0.3), 1, missing="fit")),
    "no edges": (FEW, lambda X: kl.fit_gas(X, 1)),
    "two nodes": (FEW, lambda X: kl.fit_tree(X, 2)),
    "no code dropped": (FEW, lambda X: kl.fit_bottleneck(X, 3)),
    "no component dropped": (FEW, lambda X: kl.fit_robust(X, 3)),
    "a linear kernel": (FEW, lambda X: kl.fit_kernel(X, 1, kernel="linear")),
    "one source": (FEW, lambda X: kl.fit_ica(X, 1)),
}


@pytest.mark.parametrize("name", FITS)
def test_the_loaded_result_scores_alike(name):
    X, fit = FITS[name]
    result = fit(X)
    result.save(file := io.BytesIO())
    assert_array_equal(kl.load(file).transform(X), result.transform(X))
