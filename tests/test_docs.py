"""Runs the Python examples of the manual, each page's in order."""

import re
from pathlib import Path

import pytest

from tests.marks import slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = ("bandits.md", "evaluate.md", "hidden.md", "sweeps.md", "tables.md")


def examples(page):
    text = page.read_text(encoding="utf-8")
    return re.findall(r"(?<!<!-- not run -->\n)```python\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [slow(page) if page.name in SLOW else page for page in filter(examples, PAGES)],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {})


def test_links_lead_somewhere():
    pattern = r"\]\((?!http)([^)#]+)"
    links = [
        (p, link) for p in PAGES for link in re.findall(pattern, p.read_text(encoding="utf-8"))
    ]
    assert [(p.name, link) for p, link in links if not (p.parent / link).exists()] == []
