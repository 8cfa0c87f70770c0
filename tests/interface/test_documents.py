"""The examples in the manual, in docstrings and in examples/ run as they stand."""

import doctest
import importlib
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import karhunen as kl
import pytest
from spark_session import session

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = ["karhunen", *(module.name for module in pkgutil.walk_packages(kl.__path__, "karhunen."))]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    threads = kl.build_info()["threads"]
    yield
    plt.close("all")
    kl.set_threads(threads)


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page):
    if page.name == "spark.md":
        session()
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_an_example_runs_and_reports(script, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out.strip()


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("name", MODULES)
def test_docstrings_show_what_their_examples_print(name):
    module = importlib.import_module(name)
    assert doctest.testmod(module, extraglobs={"spark": session()} if name == "karhunen.spark" else {}).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
