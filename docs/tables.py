"""Rewrites each table that follows a line `<!-- table: NAME -->`, from the presets or from `figures.json`.

python docs/tables.py
"""

import json
import re
from collections import defaultdict
from pathlib import Path

from ssod_jax import preset
from ssod_jax.config.overrides import flatten
from ssod_jax.config.presets import PRESETS

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
TABLE = re.compile(r"^(<!-- table: (\w+) -->\n)(?:\|.*\n)*(?:\nMeasured on .*\n)?", re.MULTILINE)


def markdown(rows: list[dict]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = ([row.get(column, "") for column in columns] for row in rows)
    written = ([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in line] for line in cells)
    head, *body = (f"| {' | '.join(line)} |\n" for line in (columns, *written))
    return "".join([head, "|---" * len(columns) + "|\n", *body])


def measured(rows: list[dict]) -> str:
    """The machine stands under the table, or in a column if the rows differ in it."""
    if len(machines := {row["machine"] for row in rows}) > 1:
        return markdown([row["cells"] | {"Machine": row["machine"]} for row in rows])
    return markdown([row["cells"] for row in rows]) + f"\nMeasured on {machines.pop()}.\n"


def setting(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(f"({setting(item)})" if isinstance(item, tuple) else setting(item) for item in value) or "empty"
    return str(value).lower() or "empty"


def defaults(detector: str) -> str:
    """Those of the family's first preset, and where its others differ."""
    configs = {name: flatten(config) for name in PRESETS if (config := preset(name)).detector == detector}
    (first, usual), rows = next(iter(configs.items())), []
    for key in sorted(usual):
        others = defaultdict(list)
        for name, config in configs.items():
            if config[key] != usual[key]:
                others[setting(config[key])].append(f"`{name}`")
        differences = "; ".join(f"{value} in {', '.join(names)}" for value, names in others.items())
        rows.append({"Key": f"`{key}`", f"`{first}`": setting(usual[key]), "Other presets": differences})
    return markdown(rows)


def current(text: str) -> str:
    tables = {name: measured(rows) for name, rows in json.loads((DOCS / "figures.json").read_text()).items()}
    tables |= {f"defaults_{detector}": defaults(detector) for detector in ("ssod", "a3net")}
    return TABLE.sub(lambda found: found[1] + tables[found[2]], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page.read_text()))
