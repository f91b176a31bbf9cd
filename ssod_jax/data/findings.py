"""What opening a dataset finds. Problems are gathered, so that one run names them all."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from ssod_jax.errors import UserError

PROBLEMS_SHOWN = 100
PLACES_SHOWN = 5
GROUPS_SHOWN = 10
NAMED_ALONE = 4


class Origin(NamedTuple):
    """How one source was read."""

    path: str
    format: str
    title: str
    splits_from: str


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    """What is ambiguous or broken. Any one stops a run."""
    repairs: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Each kind of repair made, and where."""
    notes: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Each kind of thing that is allowed but worth knowing, and where."""
    origins: list[Origin] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    """Files that look like labels, lists or images, and play no part."""

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Records a problem raised in the block, and carries on after it."""
        try:
            yield
        except UserError as error:
            self.problems.append(str(error))

    def account(self) -> list[str]:
        """What was read, and what was not."""
        lines = [f"Read {o.path} as {o.title}, with splits from {o.splits_from}." for o in self.origins]
        groups = defaultdict(list)
        for path in self.unused:
            groups[path.rpartition(os.sep)[0], path.rpartition(".")[2]].append(path)
        shown = [
            f"{len(paths):,} of {PurePath(folder, f'*.{suffix}')}" if len(paths) > NAMED_ALONE else ", ".join(paths)
            for (folder, suffix), paths in groups.items()
        ]
        more = ", … (`ssod inspect --json` lists them all)" if len(shown) > GROUPS_SHOWN else ""
        return _printable([*lines, f"Left unused: {', '.join(shown[:GROUPS_SHOWN])}{more}."] if shown else lines)

    def summary(self) -> list[str]:
        """One line for all repairs, and one for each kind of note."""
        repairs = "; ".join(_counted(kind, places) for kind, places in self.repairs.items())
        notes = [f"Note: {_counted(kind, places)}." for kind, places in self.notes.items()]
        return _printable([f"Repaired: {repairs}.", *notes] if repairs else notes)

    def raise_problems(self) -> None:
        if len(self.problems) == 1:
            raise UserError(self.problems[0])
        if self.problems:
            lines = [f"The dataset has {len(self.problems):,} problems:", *self.problems[:PROBLEMS_SHOWN]]
            if len(self.problems) > PROBLEMS_SHOWN:
                lines.append("`ssod inspect --json` lists the rest.")
            raise UserError("\n  ".join(lines))


def _printable(lines: list[str]) -> list[str]:
    """A file's name need not be UTF-8, but a log must."""
    return [line.encode(errors="backslashreplace").decode() for line in lines]


def _counted(kind: str, places: list[str]) -> str:
    distinct = list(dict.fromkeys(places))
    more = ", …" if len(distinct) > PLACES_SHOWN else ""
    return f"{kind}: {len(places):,} ({', '.join(distinct[:PLACES_SHOWN])}{more})"
