"""Reading the config that a run or a sweep stored, which may lack keys added since."""

from collections.abc import Mapping
from typing import Any

ADDED_KEYS: dict[str, dict[str, Any]] = {
    "every detector": {"train.callbacks": ()},
    "ssod": {},
    "a3net": {},
}
"""For each key added since format 1, the value that keeps an earlier run's behaviour. It is rarely the default."""


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config, by dotted key, with every key that it is too old to have."""
    return ADDED_KEYS["every detector"] | ADDED_KEYS.get(stored.get("detector", ""), {}) | dict(stored)
