"""The manual's tables say what the presets and the recorded figures say."""

import json
import re
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
TABLES = runpy.run_path(str(DOCS / "tables.py"))
FIGURES = json.loads((DOCS / "figures.json").read_text())


@pytest.mark.parametrize("page", TABLES["PAGES"], ids=lambda page: page.stem)
def test_the_tables_are_current(page):
    assert page.read_text() == TABLES["current"](page.read_text()), "Run python docs/tables.py"


def test_each_table_stands_once():
    shown = [name for page in TABLES["PAGES"] for _, name in TABLES["TABLE"].findall(page.read_text())]
    assert sorted(shown) == sorted([*FIGURES, "defaults_ssod", "defaults_a3net"])


def test_the_readmes_figures_were_recorded():
    recorded = {str(cell) for rows in FIGURES.values() for row in rows for cell in row["cells"].values()}
    headlines = (DOCS.parent / "README.md").read_text().partition("## Figures")[2].partition("\n## ")[0]
    bold = set(re.findall(r"\*\*(.+?)\*\*", headlines))
    assert bold and bold <= recorded
