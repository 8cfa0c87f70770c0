"""Installs a wheel into empty environments that cannot reach Rust, and runs the tests in each.

Arguments that are not listed here go to pytest.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from environment import ROOT, commands_of, run, tools


def oldest():
    """A pin at each lower bound that pyproject.toml declares."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    # pyspark has no wheel.
    extras = (wanted for name, wanted in project["optional-dependencies"].items() if name not in ("bench", "spark"))
    bounds = (
        re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", x) for group in (project["dependencies"], *extras) for x in group
    )
    return [f"{bound[1]}=={bound[2]}" for bound in bounds if bound]


parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("wheel", type=Path)
parser.add_argument("--only", choices=("oldest", "newest"), help="which dependencies to test on (default: both)")
arguments, for_pytest = parser.parse_known_args()

uv = tools("uv") / "uv"
folders = os.environ["PATH"].split(os.pathsep)
os.environ["PATH"] = os.pathsep.join(x for x in folders if not any(shutil.which(y, path=x) for y in ("cargo", "rustc")))
os.environ.pop("PYTHONPATH", None)

for age in [arguments.only] if arguments.only else ["oldest", "newest"]:
    with tempfile.TemporaryDirectory() as folder:
        python, wheel = commands_of(Path(folder)) / "python", arguments.wheel.resolve()
        install = [uv, "pip", "install", "--python", folder, "--only-binary", ":all:"]
        print(f"Testing {wheel.name} on the {age} dependencies.", file=sys.stderr)
        run(uv, "venv", "--quiet", "--python", sys.executable, folder)
        # The wheel must work before any extra is there.
        run(*install, "--quiet", wheel)
        run(python, "-c", "import karhunen as kl; print(kl.build_info(), kl.fit([[1, 2], [3, 5], [4, 4]]))")
        run(*install, f"{wheel}[test]", *(oldest() if age == "oldest" else []))
        run(python, "-m", "pytest", "--quiet", *for_pytest)
