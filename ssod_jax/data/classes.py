"""The dataset's classes, and the config's choice among them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Listing
from ssod_jax.errors import UserError, unknown

TOP = re.compile(r"top:([1-9]\d*)")


class Selection(NamedTuple):
    classes: tuple[str, ...]
    labels: Mapping[str, int]
    """For each of the dataset's own names that is kept."""
    chosen: bool
    """Whether the config chose them."""


def select_classes(listing: Listing, wanted: Sequence[str] = (), lenient: bool = False) -> Selection:
    """Each of `wanted` is a name, a merge such as `vehicle=car+bus`, or `top:N` for the N commonest in training.

    A merge may name members that the data lacks, as a partial copy will, so long as one is there. `lenient` is for a
    choice that was made for another dataset: what matches nothing is skipped, and a merge also takes its own name.
    """
    found = listing.names()
    classes: list[str] = []
    labels: dict[str, int] = {}
    for choice in _expanded(listing, found, wanted, lenient) or found:
        name, members = (choice, [choice]) if choice in found else _merge(choice)
        present = [member for member in dict.fromkeys([*members, name] if lenient else members) if member in found]
        if not present and lenient:
            continue
        if not present:
            raise unknown("class", members[0], found)
        if repeated := name if name in classes else next(filter(labels.__contains__, present), None):
            raise UserError(f"data.classes names {repeated!r} twice.")
        labels |= dict.fromkeys(present, len(classes))
        classes.append(name)
    return Selection(tuple(classes), labels, bool(wanted)) if classes or not wanted else select_classes(listing)


def _expanded(listing: Listing, found: Sequence[str], wanted: Sequence[str], lenient: bool) -> list[str]:
    choices = []
    for choice in map(str, wanted):
        if choice in found or not (top := TOP.fullmatch(choice)):
            choices.append(choice)
        elif lenient:  # Other classes may be the commonest here.
            return []
        else:
            counts = Counter(name for entry in listing.splits.get("train") or listing.entries() for name in entry.names)
            commonest = sorted(found, key=lambda name: (-counts[name], name))[: int(top[1])]
            choices += filter(commonest.__contains__, found)
    return choices


def _merge(choice: str) -> tuple[str, list[str]]:
    name, _, members = choice.partition("=")
    return name.strip(), [member.strip() for member in (members or name).split("+")]


def note_lookalikes(classes: Sequence[str], findings: Findings) -> None:
    spellings = defaultdict(list)
    for name in classes:
        spellings[re.sub(r"[\s_.-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()].append(name)
    for names in spellings.values():
        if len(names) > 1:
            kind = "classes spelt almost alike, which stay apart unless data.classes merges them"
            findings.notes[kind].append(" and ".join(map(repr, names)))
