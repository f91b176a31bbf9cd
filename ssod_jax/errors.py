"""The exceptions that the command prints as a message, with no traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the input or the request. The message names the cause and, where it can, the fix."""


class Stopped(KeyboardInterrupt):
    """A run gives way to SIGTERM or Ctrl-C, at a point where it can be saved."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
