"""Libraries under test, imported on first use so that any of them may be absent."""

from importlib import import_module


class LazyModule:
    """Stands for a module until one of its attributes is needed."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str):
        value = getattr(import_module(self._name), attribute)
        # Stored on the instance, so that a timed call pays for no further look-up.
        setattr(self, attribute, value)
        return value


kl = LazyModule("karhunen")
sklearn = LazyModule("sklearn.decomposition")
intelex = LazyModule("sklearnex.decomposition")
intelex_preview = LazyModule("sklearnex.preview.decomposition")
dask_array = LazyModule("dask.array")
dask_ml = LazyModule("dask_ml.decomposition")
faiss = LazyModule("faiss")
jax = LazyModule("jax")
statsmodels = LazyModule("statsmodels.multivariate.pca")
tensorly = LazyModule("tensorly.decomposition")
