"""docs/reference.md lists every public name, with the signature that it has."""

import importlib
import inspect
import re
from pathlib import Path

import karhunen as kl
import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "reference.md").read_text(encoding="utf-8")
ENTRIES = dict(re.findall(r"^\| `([\w.]+)(\(.*?\))?` \|", PAGE, re.MULTILINE))
MODULES = [
    "kl",
    *(f"kl.{name}" for name in kl.__all__ if inspect.ismodule(getattr(kl, name))),
    "karhunen.dask",
    "karhunen.sklearn",
]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([x.replace(annotation=x.empty) for x in parameters])).replace("'", '"')


@pytest.mark.parametrize("prefix", MODULES)
def test_the_reference_lists_exactly_the_public_names_with_their_signatures(prefix):
    module = importlib.import_module(re.sub("^kl", "karhunen", prefix))
    public = {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    public = {name: value for name, value in public.items() if not inspect.ismodule(value)}
    assert {name for name in ENTRIES if name.rpartition(".")[0] == prefix} == set(public)
    for name, value in public.items():
        if ENTRIES[name] or inspect.isroutine(value):
            assert ENTRIES[name] == signature(value), name


def test_the_links_of_the_reference_lead_to_headings():
    for page, anchor in re.findall(r"\]\(([\w-]+\.md)#([\w-]+)\)", PAGE):
        headings = re.findall(r"^#+ (.*)", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], page
