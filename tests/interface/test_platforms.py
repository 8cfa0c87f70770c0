"""What only another platform or an older NumPy would show."""

import io

import karhunen as kl
import numpy as np
from numpy.testing import assert_array_equal
from support import B


def test_moments_load_where_ldexp_takes_only_a_c_int(monkeypatch):
    """As in NumPy 1.26 on Windows, whose `long` has 32 bits."""
    ldexp = np.ldexp
    monkeypatch.setattr(np, "ldexp", lambda x, power: ldexp(x, np.asarray(power).astype(np.intc, casting="safe")))
    moments, file = kl.Moments().update(B * 1e200), io.BytesIO()
    moments.save(file)
    file.seek(0)
    assert_array_equal(kl.load(file).fit().components, moments.fit().components)
