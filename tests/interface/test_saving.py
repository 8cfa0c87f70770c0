"""What is saved comes back the same, and a file that is not sound is refused."""

import copy
import datetime as dt
import enum
import io
import json
import os
import pickle
import zipfile
from decimal import Decimal
from fractions import Fraction
from functools import cache
from uuid import UUID
from zoneinfo import ZoneInfo

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
import saved
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from support import B, correlated, tables

GAPS = np.where(np.arange(600).reshape(200, 3) % 17 == 0, np.nan, B)
examples = cache(saved.examples)
KINDS = list(examples())
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def to_bytes(result):
    result.save(file := io.BytesIO())
    return file.getvalue()


def through_file(result):
    return kl.load(io.BytesIO(to_bytes(result)))


def fields(result):
    """All that a result holds, in a form that `assert_equal` compares."""
    state, *rest = result.__reduce__()[1]
    rest = [fields(x) if isinstance(x, kl.GapModel) else x for x in rest]
    return [{name: fields(x) if isinstance(x, kl.PCAResult) else x for name, x in (state or {}).items()}, rest]


def edited(kind, /, write=np.savez, **changes):
    """The file of an example, with some arrays replaced, passed through a function, or for None left out."""
    arrays = dict(np.load(io.BytesIO(to_bytes(examples()[kind]))))
    arrays |= {name: change(arrays[name]) if callable(change) else change for name, change in changes.items()}
    write(file := io.BytesIO(), **{name: array for name, array in arrays.items() if array is not None})
    return file


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("duplicate", [through_file, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_every_kind_comes_back_with_the_same_bits(kind, duplicate):
    # A pursuit gains the field `noise_value` when it is first saved.
    result = through_file(examples()[kind]) if kind == "PursuitResult" else examples()[kind]
    assert_equal(fields(duplicate(result)), fields(result))
    assert_equal(saved.outputs(duplicate(result)), saved.outputs(result))


@pytest.mark.parametrize("kind", KINDS)
def test_the_files_of_every_earlier_release_still_give_their_values(kind):
    paths = list(saved.FOLDER.glob(f"{kind}-*.npz"))
    assert paths
    for path in paths:
        result = kl.load(path)
        for actual, expected in zip(
            saved.outputs(result), json.loads(path.with_suffix(".json").read_text()), strict=True
        ):
            assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)
        if kind not in ("TensorResult", "CrossValidation", "MDSResult"):
            names = (*saved.FRAME.columns, *["kind"] * (kind == "MixedResult"))
            assert getattr(result, "pca", result).feature_names == names


@pytest.mark.parametrize("kind", KINDS)
def test_the_arrays_of_a_format_version_never_change(kind):
    now = np.load(io.BytesIO(to_bytes(examples()[kind])))
    with np.load(saved.FOLDER / f"{kind}-{now['format_version']}.npz") as then:
        assert {name: (x.dtype.kind, x.shape) for name, x in now.items()} == {
            name: (x.dtype.kind, x.shape) for name, x in then.items()
        }


def test_a_batch_of_format_version_1_reports_the_solvers_that_it_did():
    batch = kl.load(saved.FOLDER / "PCABatch-1.npz")
    assert [batch.at((key, 1)).solver for key in "ab"] == ["eigh", "eigh"]


ROUTES = {
    "uncentred": lambda X: kl.fit(X, center=False, ddof=0),
    "wide": lambda X: kl.fit(np.tile(X[:5], 20), 5, scale=True),
    "top k": lambda X: kl.fit(X, 2, solver="krylov"),
    "fractional counts": lambda X: kl.fit(X, counts=np.full(200, 1e-3), ddof=0),
    "aligned": lambda X: kl.fit(X).align(kl.fit(-B[:, ::-1])).truncate(2),
    "sparse": lambda X: kl.fit(scipy.sparse.csr_array(X), 2),
    "pairs": lambda X: kl.fit_pairwise(X, kl.ClassWeights(np.arange(200) % 3)),
    "gaps": lambda X: kl.fit(X + 0 * GAPS, 2, missing="fit"),
    "cell weights": lambda X: kl.fit(X, 3, cell_weights=np.isfinite(GAPS) * B**2),
    "stack": lambda X: kl.fit_many(X.reshape(20, 10, 3), scale=True),
    "ragged": lambda X: kl.fit_many([X[:2], X[:1], X, GAPS], errors="mark"),
    "rolling": lambda X: kl.fit_rolling(X, 2, halflife=20, step=9),
    "item": lambda X: kl.fit_rolling(X, 2, window=20)[-1],
    "tensor": lambda X: kl.fit_tensor(X.reshape(20, 5, 2, 3), 4),
    "oblimin": lambda X: kl.rotate(kl.fit(X), "oblimin"),
    "loadings": lambda X: kl.rotate(X[:9]),
    "regression": lambda X: kl.regress(kl.fit(B), B, X[:, 0] / 2 + B[::-1, 0]),
    "stream": lambda X: kl.Moments().update(X[:1]).update(X[1:], weights=np.geomspace(1e-300, 1e300, 199)),
}
DATA = {"plain": B, "huge": B * 1e300, "tiny": B * 1e-300, "single": B.astype("f4"), "flat": B * [1, 1, 0] + 0.1}


@pytest.mark.parametrize("route", ROUTES)
def test_no_sound_result_is_refused(route):
    for name, X in DATA.items():
        if (route, name) != ("regression", "flat"):
            result = ROUTES[route](X)
            assert_equal(fields(through_file(result)), fields(result), err_msg=name)


@given(tables(), st.booleans(), st.sampled_from(["f4", "f8"]))
def test_any_fit_or_stream_comes_back(X, scale, dtype):
    X = X.astype(dtype)
    moments = kl.Moments().update(X[:1]).update(X[1:])
    for result in (kl.fit(X, scale=scale), moments, moments.fit(1), kl.fit_many([X, X[:2]], scale=scale)):
        assert_equal(fields(through_file(result)), fields(result))


@pytest.mark.parametrize(
    "make",
    [
        kl.Moments,
        lambda: kl.Moments().update(B, weights=np.zeros(200)),
        lambda: kl.fit(np.ones((5, 3))),
        lambda: kl.fit_covariance([[1, 0.6], [0.6, 1]]),
        lambda: kl.fit_many([GAPS], errors="mark"),
        lambda: kl.fit_tensor(np.ones((4, 3, 2)), 2),
        lambda: kl.fit(correlated(3000, 200).astype("f4")),
    ],
)
def test_results_that_lack_something_come_back(make):
    result = make()
    assert_equal(fields(through_file(result)), fields(result))


PARIS = ZoneInfo("Europe/Paris")
LABELS = [
    *("", "a\0", "\ud800", '"', b"\xff\0", 2**70, -0.0, 0.1, float("inf"), True, None, ((1, "a"), (), None)),
    *(np.int8(-3), np.uint64(2**64 - 1), np.float32(0.1), np.float64(0.3), np.bool_(True), np.timedelta64(3, "M")),
    *(np.datetime64("2020-01-01T00:00:00.000000001"), dt.date(1, 1, 1), dt.time(1, 2), dt.timedelta(-1, 2, 3)),
    *(dt.datetime(2020, 1, 2, 3), dt.datetime(2020, 1, 2, tzinfo=dt.UTC)),
    dt.datetime(2020, 10, 25, 2, 30, tzinfo=PARIS, fold=1),
    *(Decimal("1.10"), Fraction(1, 3), UUID(int=5), pd.Timedelta(1), pd.Period("2020Q3"), pd.Interval(0.5, 1, "left")),
    *(pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timestamp("2020-06-01 00:00:00.000000001", tz=PARIS)),
    pd.Timestamp("2020-06-01 12:00+05:30"),
]


@pytest.mark.parametrize("label", LABELS, ids=ascii)
def test_a_name_or_key_comes_back_equal_and_of_its_type(label):
    state = kl.fit_many([B[:, :1]]).__reduce__()[1][0]
    batch = through_file(kl.PCABatch(state | {"keys": np.fromiter([label], object)}, (label,)))
    for loaded in (*batch.feature_names, *batch.keys):
        assert (loaded, type(loaded), repr(loaded)) == (label, type(label), repr(label))


@pytest.mark.parametrize("keys", [np.array(["a", "bc"]), np.array([1, 2], "u1"), np.array([1, 2], "M8[ns]")], ids=str)
def test_an_array_of_keys_keeps_its_type(keys):
    loaded = through_file(kl.fit_groups(B, keys.repeat(100))).keys
    assert (loaded.dtype, loaded.tolist()) == (keys.dtype, keys.tolist())


def test_a_path_is_used_as_given_and_nothing_else_is_left(tmp_path):
    for path in (tmp_path / "model", str(tmp_path / "model.v2"), os.fsencode(tmp_path / ("m" * 100))):
        kl.fit(B).save(path)
        assert kl.load(path).n_samples == 200
    assert sorted(os.listdir(tmp_path)) == ["m" * 100, "model", "model.v2"]
    for call in (kl.fit(B).save, kl.load):
        with pytest.raises(FileNotFoundError, match=r"absent.*model"):
            call(tmp_path / "absent" / "model")
        with pytest.raises(TypeError, match="path must be"):
            call(1)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(failure, tmp_path, monkeypatch):
    def fail(_):
        raise failure

    kl.fit(B, 1).save(path := tmp_path / "model.npz")
    before, colour = path.read_bytes(), enum.Enum("Colour", "red green blue")
    with pytest.raises(TypeError, match="cannot be saved, for it is a Colour"):
        kl.fit(pd.DataFrame(B, columns=list(colour))).save(path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        kl.fit(B).save(path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["model.npz"])


@posix
def test_a_save_follows_a_link_and_keeps_permissions(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (link := tmp_path / "latest").symlink_to("model")
    kl.fit(B).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, kl.load(path).n_samples) == (True, 0o600, 200)


def test_a_compressed_big_endian_copy_loads():
    file = edited("PCAResult", np.savez_compressed, components=lambda x: np.asfortranarray(x, ">f8"))
    assert_equal(fields(kl.load(file)), fields(examples()["PCAResult"]))


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("PCAResult", {"format_version": 99, "components": None}, "newer format version 99.*Upgrade"),
        ("PCAResult", {"format_version": None}, "not a file that karhunen saved"),
        ("PCAResult", {"kind": "Forest"}, "unknown kind 'Forest'"),
        ("PCAResult", {"feature_names": None}, "lacks the array 'feature_names'"),
        ("PCAResult", {"extra": 1}, "unknown array 'extra'"),
        ("PCAResult", {"scale": np.array([None] * 4)}, "type object is not allowed"),
        ("PCAResult", {"scale": lambda x: x[1:]}, "shapes"),
        ("PCAResult", {"scale": np.zeros(4)}, "scale cannot hold 0"),
        ("PCAResult", {"exponent": 2**40}, "exponent cannot hold"),
        ("PCAResult", {"reference": [0, np.nan, 0, 0], "remainder": np.zeros(4)}, "partly NaN"),
        ("PCAResult", {"eigenvalues": lambda x: -x}, "eigenvalues cannot hold -"),
        ("PCAResult", {"eigenvalues": lambda x: x[::-1]}, "does not begin with"),
        ("PCAResult", {"components": lambda x: x[[0, 0]]}, "not orthonormal"),
        ("PCAResult", {"components": lambda x: x.astype("f4")}, "cannot have the type float32"),
        ("PCAResult", {"feature_names": b'["a"]'}, "one name for each column"),
        ("PCAResult", {"feature_names": b'["a","a","b","c"]'}, "one name for each column"),
        ("PCAResult", {"feature_names": b"[" * 100_000}, "label cannot be read"),
        ("PCAResult", {"feature_names": b'[{"numpy":["O","0000000000000001"]}]'}, "label cannot be read"),
        ("PCABatch", {"count": [5.0, 5.0, 5.0]}, "NaN for a problem that was fitted"),
        ("PCABatch", {"keys": [1]}, "shapes"),
        ("TensorResult", {"factor2": None}, "shapes"),
        ("Rotation", {"matrix": np.ones((2, 2))}, "Singular"),
        ("Regression", {"pca.components": None}, "lacks the array 'pca.components'"),
        ("MultiRegression", {"responses": b"[]"}, "shapes"),
        ("Moments", {"products": lambda x: x + 1e6 * (1 - np.eye(4))}, "not a covariance"),
        ("Moments", {"mass": 0.0}, "totals"),
    ],
)
def test_an_unsound_file_is_refused_with_the_reason(kind, changes, message):
    with pytest.raises(ValueError, match=message):
        kl.load(edited(kind, **changes))


def test_a_truncated_or_foreign_file_is_refused_by_name(tmp_path):
    whole = to_bytes(examples()["PCAResult"])
    for content in (*(whole[:size] for size in range(0, len(whole), 97)), whole[:-1], b"a,b\n", pickle.dumps(B)):
        (path := tmp_path / "model").write_bytes(content)
        with pytest.raises(ValueError, match=r"model' cannot be loaded\. It is truncated, or not an \.npz"):
            kl.load(path)


def test_sizes_that_a_file_only_declares_are_not_allocated():
    file = edited("PCAResult", components=None)
    with zipfile.ZipFile(file, "a") as archive, archive.open("components.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    with pytest.raises(ValueError, match="does not match its 128 bytes"):
        kl.load(file)
    with pytest.raises(ValueError, match="declares more data"):
        kl.load(edited("PCAResult", np.savez_compressed, components=np.zeros((1000, 3000))))


@pytest.mark.parametrize("kind", KINDS)
def test_a_flipped_bit_is_refused_or_harmless(kind):
    whole, rng = to_bytes(examples()[kind]), np.random.default_rng(0)
    for bit in rng.choice(8 * len(whole), 80):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            loaded = kl.load(io.BytesIO(damaged))
        except ValueError:
            continue
        assert to_bytes(loaded) == whole


def test_loading_checks_the_kind_that_is_expected(tmp_path):
    kl.fit(saved.ROWS, 2).save(path := tmp_path / "model.npz")
    assert kl.load(path, kl.PCAResult).n_components == 2
    with pytest.raises(ValueError, match="holds a PCAResult, but kind is Moments"):
        kl.load(path, kl.Moments)
    with pytest.raises(TypeError, match="kind must be"):
        kl.load(path, "PCAResult")


def test_every_public_class_that_saves_has_an_example():
    public = [getattr(module, name) for module in (kl, kl.stats) for name in module.__all__]
    assert {kind.__name__ for kind in public if hasattr(kind, "save")} == set(KINDS)
