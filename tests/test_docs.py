"""The examples of the manual and of the docstrings run, and its links lead somewhere."""

import doctest
import importlib
import re

import numpy as np
import pytest

import poolkit as pk
from support import needs

PAGES = [needs.ROOT / "README.md", *sorted((needs.ROOT / "docs").glob("*.md"))]
SOURCE = needs.ROOT / "src"
WITH_EXAMPLES = [path for path in sorted(SOURCE.rglob("*.py")) if ">>>" in path.read_text()]
NEEDS = {"pytorch.md": "torchvision", "rasters.md": "dask.array"}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, id=p.name, marks=[pytest.mark.heavy] * (p.name == "pytorch.md"))
        for p in PAGES
        if ">>>" in p.read_text()
    ],
)
def test_examples_in_the_manual(page):
    needs.module(NEEDS.get(page.name, "numpy"))
    assert doctest.testfile(str(page), module_relative=False, encoding="utf-8").failed == 0


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: str(path.relative_to(SOURCE)))
def test_examples_in_docstrings(path):
    name = ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    results = doctest.testmod(importlib.import_module(name), globs={"np": np, **vars(pk)})
    assert results.attempted and not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_api_page_names_everything_public():
    page = (needs.ROOT / "docs" / "api.md").read_text()
    assert [
        name for name in pk.__all__ if name not in page and re.sub("[123]d$", "Nd", name) not in page
    ] == []
