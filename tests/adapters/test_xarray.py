"""`karhunen.xarray.fit`, against xeofs and against `karhunen.fit` of the same rows."""

import json
import pickle
from pathlib import Path

import karhunen as kl
import numpy as np
import pytest
import xarray as xr
from karhunen.xarray import fit
from numpy.testing import assert_allclose, assert_array_equal

XEOFS = json.loads((Path(__file__).parents[1] / "data/xeofs.json").read_text(encoding="utf-8"))


def sea(times=24, latitudes=5, longitudes=6):
    """Temperatures from the equator to the pole, with a continent."""
    time = xr.DataArray(np.arange(times), {"time": np.datetime64("2000-01-01") + np.arange(times)})
    lat, lon = np.linspace(0, 90, latitudes), np.linspace(0, 360, longitudes, endpoint=False)
    y, x = xr.DataArray(np.radians(lat), {"lat": lat}), xr.DataArray(np.radians(lon), {"lon": lon})
    waves = sum(np.sin(0.37 * m * m * time + m * x + 2 * m * y) * (1 + y) / m**2 for m in range(1, 7))
    field = (290 + waves - 20 * y).where((x < 2) | (x > 4) | (y > 0.9))
    return field.transpose("time", "lat", "lon").rename("sst").assign_attrs(units="K")


SEA = sea()
AREA = np.cos(np.radians(SEA.lat))
WET = SEA[0].notnull().values
ROWS = SEA.values[:, WET]


def assert_close(actual, expected, atol=1e-9):
    xr.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


@pytest.mark.parametrize("scale", [False, True])
def test_a_field_with_land_and_a_pole_matches_xeofs(scale):
    eofs, theirs = fit(SEA, 3, column_weights=AREA, scale=scale), XEOFS["standardized" if scale else "centered"]
    components = np.array(theirs["components"], float)
    signs = np.sign(np.nansum(components * eofs.components.values, axis=(1, 2)))
    # xeofs standardises with ddof=0, but divides its variances by n - 1.
    ratio = 24 / 23 if scale else 1
    assert_allclose(eofs.eigenvalues * ratio, theirs["explained_variance"], rtol=1e-9)
    assert_allclose(eofs.explained_variance_ratio, theirs["explained_variance_ratio"], rtol=1e-9)
    assert_allclose(eofs.components * signs[:, None, None], components, atol=1e-9)
    assert_allclose(eofs.scores[:4] * signs * ratio**0.5, theirs["scores"], atol=1e-8)


def test_results_carry_the_coordinates_and_units_of_the_field():
    eofs = pickle.loads(pickle.dumps(fit(SEA, 2)))
    assert eofs.components.dims == ("component", "lat", "lon")
    assert eofs.scores.dims == ("time", "component")
    assert eofs.scores.component.values.tolist() == ["PC1", "PC2"]
    assert_array_equal(eofs.scores.time, SEA.time)
    assert_close(eofs.mean, SEA.mean("time"))
    assert eofs.patterns.attrs == eofs.reconstruct(SEA).attrs == {"units": "K"}
    assert_array_equal(eofs.pca.components, kl.fit(ROWS, 2).components)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("solver", ["auto", "krylov"])
@pytest.mark.parametrize("times", [24, 200])
def test_the_pole_is_reconstructed_by_its_regression_on_the_scores(dtype, solver, times):
    field = sea(times, 7, 12).astype(dtype)
    field = field.assign_coords(lat=field.lat.astype(dtype))
    eofs = fit(field, 3, column_weights=np.cos(np.radians(field.lat)), solver=solver)
    anomalies, scores = field.astype(float) - field.astype(float).mean("time"), eofs.scores.astype(float)
    patterns = xr.dot(scores / scores.std("time", ddof=1), anomalies, dim="time") / (times - 1)
    atol = 1e-7 if dtype == np.float64 else 1e-4
    assert_close(eofs.patterns, patterns, atol)
    assert_close(eofs.reconstruct(field), xr.dot(scores / scores.std("time", ddof=1), patterns) + eofs.mean, atol)


def test_a_field_is_scored_by_its_coordinates_in_any_order():
    eofs = fit(SEA, 3, column_weights=AREA[::-1])
    shuffled = SEA.isel(lat=[3, 0, 4, 1, 2]).roll(lon=2, roll_coords=True).transpose("lon", "time", "lat")
    assert_close(eofs.transform(shuffled), eofs.scores)
    assert_close(eofs.transform(shuffled.isel(time=5)), eofs.scores.isel(time=5, drop=False))
    restored = eofs.reconstruct(shuffled)
    assert restored.dims == shuffled.dims
    assert_close(restored, eofs.reconstruct(SEA).reindex_like(shuffled).transpose(*shuffled.dims))


def test_a_wider_grid_in_float32_is_scored_at_the_fitted_points():
    field = SEA.assign_coords(lon=SEA.lon + 0.1)
    eofs, rounded = fit(field.isel(lon=[4, 1, 2]), 2), field.assign_coords(lon=field.lon.astype(np.float32))
    assert_close(eofs.transform(rounded), eofs.scores)
    restored = eofs.reconstruct(rounded).values
    assert_allclose(restored[..., [4, 1, 2]], eofs.inverse_transform(eofs.scores))
    assert np.isnan(restored[..., [0, 3, 5]]).all()


def test_samples_may_lie_along_several_dimensions():
    ensemble = xr.concat([SEA, 2 * SEA[::-1].assign_coords(time=SEA.time)], "member").transpose("lat", ...)
    mass = xr.DataArray([1.0, 3.0], dims="member")
    eofs = fit(ensemble, 2, dim=["member", "time"], weights=mass)
    expected = kl.fit(np.vstack([ROWS, 2 * ROWS[::-1]]), 2, weights=np.repeat([1, 3], 24))
    assert_allclose(eofs.eigenvalues, expected.eigenvalues)
    assert_close(eofs.transform(ensemble), eofs.scores)


def test_stacked_points_and_curvilinear_grids_keep_their_coordinates():
    stacked = SEA.stack(point=["lat", "lon"])
    eofs = fit(stacked, 2)
    assert_close(eofs.components.unstack(), fit(SEA, 2).components)
    assert_close(eofs.reconstruct(stacked[:, ::-1]), eofs.reconstruct(stacked)[:, ::-1])
    curved = SEA.assign_coords(depth=SEA.lat * SEA.lon).drop_vars(["lat", "lon"])
    assert_array_equal(fit(curved, 2, column_weights=1 + curved.depth).components.depth, curved.depth)


def test_the_variables_of_a_dataset_are_fitted_together():
    both = xr.Dataset({"sst": SEA, "wind": 100 * SEA.isel(lon=0, drop=True) ** 0.5, "index": SEA.mean(["lat", "lon"])})
    eofs = fit(both, 3, column_weights=xr.Dataset({"index": 4.0, "wind": 0.1, "sst": AREA.where(SEA[0] > 0)}))
    rows = np.column_stack([ROWS, both.wind, both["index"]])
    weights = np.r_[np.broadcast_to(AREA.values[:, None], WET.shape)[WET], [0.1] * 5, 4]
    expected = kl.fit(rows, 3, column_weights=weights)
    assert_allclose(eofs.transform(both[["index", "wind", "sst"]]), expected.transform(rows), atol=1e-9)
    assert_allclose(eofs.reconstruct(both).wind, expected.reconstruct(rows)[:, -6:-1])


@pytest.mark.parametrize("chunks", [{"time": 5}, {"lat": 2, "lon": 4}])
def test_a_dask_field_is_read_by_blocks_and_reconstructed_lazily(chunks, monkeypatch):
    monkeypatch.setattr("karhunen._data._stores.MOST_BYTES", 1000)
    lazy, expected = SEA.chunk(chunks), fit(SEA, 3, column_weights=AREA)
    eofs = fit(lazy, 3, column_weights=AREA)
    assert_close(eofs.components, expected.components)
    assert_close(eofs.scores, expected.scores)
    restored = eofs.reconstruct(lazy)
    assert restored.chunks is not None
    assert_close(restored.compute(), expected.reconstruct(SEA), 1e-6)


def test_gaps_are_refused_by_their_coordinates_or_fitted_or_dropped():
    field = SEA.copy()
    field[3, 4, 5] = np.nan
    with pytest.raises(ValueError, match=r"field is missing a value at time=2000-01-04.*, lat=90.0, lon=300.0. Pass"):
        fit(field, 2)
    assert_array_equal(fit(field, 2, missing="fit").reconstruct(field, missing="fit").isnull(), SEA.isnull())
    dropped = fit(field, 2, missing="drop")
    assert_close(dropped.scores.dropna("time"), fit(SEA.drop_isel(time=3), 2).scores)
    assert dropped.reconstruct(field, missing="drop")[3].isnull().all()


def test_a_selection_of_the_scores_gives_its_part_of_the_field():
    eofs = fit(SEA, 3)
    whitened = eofs.transform(SEA, whiten=True).sel(component="PC2")
    part = eofs.mean + whitened.drop_vars("component") * eofs.patterns.sel(component="PC2", drop=True)
    assert_close(eofs.inverse_transform(whitened, whiten=True), part.transpose(*SEA.dims))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: fit(SEA.values), TypeError, "DataArray or a Dataset"),
        (lambda: fit(SEA, dim="day"), ValueError, "Name its samples with dim="),
        (lambda: fit(SEA * np.nan), ValueError, "no values"),
        (lambda: fit(SEA, column_weights=AREA[:4]), ValueError, "column_weights lacks lat=90.0"),
        (lambda: fit(SEA, column_weights=AREA - 0.1), ValueError, "at lat=90.0, lon=0.0, but must be"),
        (lambda: fit(SEA, column_weights=AREA.values), TypeError, "must be a DataArray"),
        (lambda: fit(SEA, column_weights=SEA), ValueError, "has the dimension 'time'"),
        (lambda: fit(SEA, 2).transform(SEA[:, 1:]), ValueError, "field lacks lat=0.0"),
        (lambda: fit(SEA, 2).transform(SEA[:, 0]), ValueError, "but needs"),
        (lambda: fit(SEA, 2).transform(SEA[:, [0, 0, 1, 2, 3, 4]]), ValueError, "repeats a value"),
        (lambda: fit(SEA, 1).inverse_transform(fit(SEA, 2).scores), ValueError, "has the component 'PC2'"),
    ],
)
def test_bad_input_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_the_bounds_and_the_projection_of_a_file_are_not_fitted():
    days = np.arange(24.0)
    field = SEA.assign_coords(time=("time", days, {"bounds": "time_bnds"})).assign_attrs(grid_mapping="crs: lat lon")
    file = xr.Dataset({"sst": field, "time_bnds": (("time", "end"), days[:, None] + [0, 1]), "crs": 0})
    eofs = fit(file, 2)
    assert list(eofs.components) == ["sst"]
    assert_allclose(eofs.transform(file), fit(SEA, 2).scores, atol=1e-9)
