"""Imports point one way, in Rust and in Python. docs/architecture.md describes the layers."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE, PACKAGE = ROOT / "rust/core/src", ROOT / "python/karhunen"
MOST_FILES = 16

# The parts of a folder, from the lowest up. Those that share a string do not import each other.
RUST = {
    "": ["runtime", "kernel", "linalg", "moments", "model", "pca", "analysis latent embed", "manifold"],
    "kernel": ["simd", "data", "gemm", "blas", "skinny batched", "passes", "distance em"],
    "pca": ["dense", "sparse missing", "batch", "pairwise tensor robust mixed"],
}
PYTHON = [
    "_core",
    "_base",
    "_saving",
    "_data",
    "_pca",
    "linalg",
    "_analysis _embed",
    "_latent _manifold select",
    "stats",
    "_load plot",
    "sklearn",
]


def levels(layers):
    return {name: level for level, names in enumerate(layers) for name in names.split()}


def rust_paths(file):
    """Every path from `crate` or `super` in a file's code, from the root of the crate."""
    code = re.sub(r"//.*|#\[cfg\(test\)\][\s\S]*", "", file.read_text(encoding="utf-8"))
    module = [part for part in file.relative_to(CORE).with_suffix("").parts if part not in ("mod", "lib")]
    for stem, group in re.findall(r"\b((?:crate|super)::(?:\w+::)*)(\{[^;]*\}|\w+)", code):
        parts = stem.split("::")[:-1]
        ups = parts.count("super")
        start = module[: len(module) - ups] + parts[ups:] if ups else parts[1:]
        yield from ([*start, name] for name in re.findall(r"(?<![:\w])\w+", group))


@pytest.mark.parametrize("folder", RUST)
def test_a_rust_folder_imports_only_lower_ones(folder):
    level, depth, upward = levels(RUST[folder]), len(Path(folder).parts), []
    for file in (CORE / folder).glob("*/**/*.rs"):
        own = file.relative_to(CORE / folder).parts[0]
        inside = {path[depth] for path in rust_paths(file) if len(path) > depth and "/".join(path[:depth]) == folder}
        upward += [(str(file), other) for other in inside - {own} if level.get(other, -1) >= level[own]]
    assert upward == []


def python_imports(node):
    """The package's modules that are imported anywhere below `node`, other than for types."""
    if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "karhunen":
        yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from python_imports(child)


def test_a_python_module_imports_only_lower_ones():
    """Adapters stand above all layers, and are imported by none, but for the estimators that `onnx` exports."""
    level, top, upward = levels(PYTHON), len(PYTHON), []
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = file.relative_to(PACKAGE).with_suffix("").parts[0]
        others = set(python_imports(ast.parse(file.read_text(encoding="utf-8")))) - {own}
        upward += [(str(file), other) for other in others if level.get(other, top) >= level.get(own, top)]
    assert upward == []


@pytest.mark.parametrize(("root", "suffix"), [(CORE, "rs"), (ROOT / "rust/bindings/src", "rs"), (PACKAGE, "py")])
def test_no_folder_is_crowded(root, suffix):
    folders = [file.parent for file in root.rglob(f"*.{suffix}")]
    assert {folder for folder in folders if folders.count(folder) > MOST_FILES} == set()
