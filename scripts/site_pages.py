"""MkDocs hooks that bring the README and examples/ into the site, and make their links point inside it."""

from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]

# The reference shows what a result derives on first use as an attribute, not as a method.
griffe.stdlib_decorators["karhunen._base._immutable.derived"] = {"property"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    scripts = sorted(ROOT.glob("examples/*.py"))
    pages = {
        "index.md": (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "]("),
        "LICENSE.md": (ROOT / "LICENSE").read_text(encoding="utf-8"),
        "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "]("),
        "examples.md": "# Examples\n"
        + "".join(f"\n## {path.name}\n\n```python\n{path.read_text(encoding='utf-8')}```\n" for path in scripts),
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    for path in ROOT.glob("examples/*.py"):
        markdown = markdown.replace(f"](../examples/{path.name})", f"](examples.md#{path.stem}py)")
    for old, new in [("../examples", "examples.md"), ("examples", "examples.md"), ("LICENSE", "LICENSE.md")]:
        markdown = markdown.replace(f"]({old})", f"]({new})")
    return markdown
