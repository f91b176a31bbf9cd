"""`docs/figures.json`, where a benchmark that is given `--record` stores its rows. `docs/tables.py` prints them."""

import argparse
import json
import subprocess
from pathlib import Path

FILE = Path(__file__).resolve().parents[1] / "docs/figures.json"


def accept_record(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--record", metavar="MACHINE", help="store the figures for the manual, as this machine's")


def points(share: float) -> float:
    return round(100 * share, 1)


def record(machine: str | None, table: str, cells: dict[str, object], keys: int = 1) -> None:
    """Prints a row. Given a machine, it also stores it, in place of any that has the same first `keys` cells."""
    print("; ".join(f"{column}: {value}" for column, value in cells.items()), flush=True)
    if not machine:
        return
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=FILE.parent, text=True).strip()
    tables, row = json.loads(FILE.read_text()), {"cells": cells, "commit": commit, "machine": machine}
    rows = {tuple(each["cells"].values())[:keys]: each for each in (*tables.get(table, ()), row)}
    FILE.write_text(json.dumps(tables | {table: list(rows.values())}, indent=1, ensure_ascii=False) + "\n")
