"""The dataset's classes, and the config's choice among them."""

from collections import defaultdict
from collections.abc import Sequence

from ssod_jax.data.findings import Findings
from ssod_jax.errors import UserError, unknown


def select_classes(found: Sequence[str], wanted: Sequence[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The class names, and the label of each found name that is kept.

    Each of `wanted` is a name, or a merge such as `vehicle=car+bus`. A merge may name members that the data lacks,
    as a partial copy will, so long as one is there.
    """
    classes: list[str] = []
    labels: dict[str, int] = {}
    for choice in map(str, wanted or found):
        name, members = (choice, [choice]) if choice in found else _merge(choice)
        present = [member for member in members if member in found]
        if not present:
            raise unknown("class", members[0], found)
        if repeated := [member for member in present if member in labels] or (name in classes and [name]):
            raise UserError(f"data.classes names {repeated[0]!r} twice.")
        labels |= dict.fromkeys(present, len(classes))
        classes.append(name)
    return tuple(classes), labels


def _merge(choice: str) -> tuple[str, list[str]]:
    name, _, members = choice.partition("=")
    return name.strip(), [member.strip() for member in (members or name).split("+")]


def note_lookalikes(classes: Sequence[str], findings: Findings) -> None:
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold().replace("_", " ").strip()].append(name)
    for names in spellings.values():
        if len(names) > 1:
            kind = "classes spelt almost alike, which stay apart unless data.classes merges them"
            findings.notes[kind].append(" and ".join(map(repr, names)))
