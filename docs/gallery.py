"""Draws the pictures of the manual into images/. Run it as `python docs/gallery.py`.

A picture that follows a block of code is what that block draws. Any other is what the example of its name draws.
"""

import io
import re
import runpy
import warnings
from pathlib import Path

from matplotlib import pyplot
from PIL import Image

DOCS = Path(__file__).parent


def save(path):
    """Saves the current figure with a palette, which makes the file a third of the size."""
    pyplot.savefig(full := io.BytesIO(), dpi=110)
    pyplot.close("all")
    Image.open(full).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def draw(page):
    namespace = {}
    for code, name in re.findall(r"```python\n(.*?)```|\]\(images/(\w+)\.png\)", page.read_text("utf-8"), re.S):
        if code:
            exec(code, namespace)
            continue
        if not pyplot.get_fignums():
            runpy.run_path(DOCS.parent / "examples" / f"{name}.py")
        save(DOCS / "images" / f"{name}.png")


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    warnings.filterwarnings("ignore", ".*cannot be shown")
    for name in ("plots.md", "curves.md", "scaling.md"):
        draw(DOCS / name)
