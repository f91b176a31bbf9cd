"""Experiments: many runs from one file, as a grid or as a search."""

from collections.abc import Iterable, Mapping, Sequence

from ssod_jax.sweeps.folder import Report

__all__ = ["Report", "by_method"]


def by_method(methods: Iterable[str], rows: Mapping[str, Sequence[float]]) -> dict[str, dict[str, float]]:
    """Turns a table as papers print it, with a column for each method, into `Report.quoted`."""
    return {method: {name: row[column] for name, row in rows.items()} for column, method in enumerate(methods)}
