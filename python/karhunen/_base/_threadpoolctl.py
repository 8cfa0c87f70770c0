"""Shows our pool to threadpoolctl, whichever of the two is imported first, without importing it."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

from karhunen import _core

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_NAME = "threadpoolctl"


def _register(threadpoolctl: Any) -> None:
    # Versions before 3.2 know only their own list of libraries.
    if not hasattr(threadpoolctl, "register"):
        return

    class KarhunenController(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "karhunen"
        filename_prefixes = (os.path.basename(os.path.realpath(_core.__file__)).lower(),)
        # Other packages have extensions of the same file name.
        check_symbols = ("KARHUNEN_POOL",)

        def get_num_threads(self) -> int:
            return _core.threads()

        def set_num_threads(self, num_threads: int) -> None:
            _core.set_threads(min(max(num_threads, 1), _core.MAX_THREADS))

        def get_version(self) -> str:
            return _core.VERSION

    threadpoolctl.register(KarhunenController)


class _Loader:
    """Stands in for threadpoolctl's own loader until the module has run."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


class _Finder:
    """Finds nothing itself. It passes on what the later finders say of threadpoolctl, with a `_Loader`."""

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _NAME:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


def install() -> None:
    if sys.modules.get(_NAME) is None:
        sys.meta_path.insert(0, _Finder())
    else:
        # Unlike a look-up in `sys.modules`, this waits for an import that another thread has begun.
        _register(__import__(_NAME))
