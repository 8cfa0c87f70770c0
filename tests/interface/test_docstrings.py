"""Every public function, class and method has a full NumPy-style docstring, from which the reference is made."""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import karhunen as kl
import pytest

PUBLIC = ["karhunen", *(f"karhunen.{x.name}" for x in pkgutil.iter_modules(kl.__path__) if x.name[0] != "_")]


def is_ours(value):
    return getattr(value, "__module__", None) is not None and value.__module__.startswith("karhunen")


def lacking(value, needs_example):
    text = inspect.getdoc(value) or ""
    sections = set(re.findall(r"^(\w+)\n-+$", text, re.MULTILINE))
    if not text:
        yield "a docstring"
    if needs_example and "Examples" not in sections:
        yield "Examples"
    if inspect.isroutine(value):
        signature = inspect.signature(value)
        described = re.findall(r"\w+", " ".join(re.findall(r"^([\w*, ]+?)(?: : .*)?$", text, re.MULTILINE)))
        yield from sorted(set(signature.parameters) - {"self", "cls", *described})
        if signature.return_annotation not in ("None", None) and not sections & {"Returns", "Yields"}:
            yield "Returns"


@pytest.mark.parametrize("name", PUBLIC)
def test_docstrings_describe_each_argument_and_the_result(name):
    module, found = import_module(name), {}
    for public in module.__all__:
        if is_ours(value := getattr(module, public)) and value is not kl.ConvergenceError:
            found[public] = list(lacking(value, needs_example=inspect.isroutine(value)))
            for method, member in inspect.getmembers(value, callable) if inspect.isclass(value) else []:
                if method[0] != "_" and is_ours(member):
                    found[f"{public}.{method}"] = list(lacking(member, needs_example=False))
    assert {public: parts for public, parts in found.items() if parts} == {}


def test_the_reference_lists_every_public_module():
    page = (Path(__file__).parents[2] / "docs/reference.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: (\S+)", page, re.MULTILINE)) == sorted(PUBLIC)
