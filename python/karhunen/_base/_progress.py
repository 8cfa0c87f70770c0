"""The bar that `progress=True` shows."""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING

from karhunen._base._arguments import flag

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


@contextmanager
def progress_bar(
    progress: object, label: str, unit: str, total: int | None = None
) -> Iterator[Callable[[int], object] | None]:
    """Yields the function that advances a tqdm bar by a count, or None unless `progress` is True."""
    if not flag(progress, "progress"):
        yield None
        return
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("progress=True needs tqdm. Run pip install tqdm, or pass progress=False.") from None
    with tqdm(desc=label, unit=unit, total=total) as bar:
        yield bar.update
