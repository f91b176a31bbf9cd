"""A table of results, written as Markdown, CSV or LaTeX. In each of them, text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ssod_jax.sweeps.comparison import Mean

MISSING = "–"
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, these two would be read as options of the line break before it.
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "\n": " ",
}


type Cell = str | int | float | Mean | None


def shown(cell: Cell, digits: int) -> str:
    if isinstance(cell, Mean):
        return " ± ".join(shown(part, digits) for part in (cell.value, cell.deviation) if part is not None)
    if isinstance(cell, float):
        return f"{cell:z.{digits}f}".replace("-", "−")
    return MISSING if cell is None else str(cell)


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    text_columns: int = 1
    """The columns after these are set to the right."""
    digits: int = 1

    def texts(self, escape: Callable[[str], str] = str) -> list[list[str]]:
        """The header, and then the rows."""
        return [[escape(shown(cell, self.digits)) for cell in row] for row in (self.header, *self.rows)]

    def markdown(self) -> str:
        header, *rows = self.texts(_markdown)
        rule = ["---" if column < self.text_columns else "---:" for column in range(len(header))]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows)) + f"\n{_markdown(self.caption)}\n"

    def latex(self) -> str:
        """Needs the booktabs package."""
        header, *rows = (" & ".join(row) + r" \\" for row in self.texts(_latex))
        alignment = ("l" * self.text_columns).ljust(len(self.header), "r")
        opening = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(self.caption)}}}"]
        body = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*opening, *body, r"\end{tabular}", r"\end{table}", ""])

    def csv(self) -> str:
        """Unrounded, with each standard deviation in a column of its own."""
        columns: list[list[Cell]] = []
        for index, name in enumerate(self.header):
            cells = [row[index] for row in self.rows]
            columns.append([name, *(cell.value if isinstance(cell, Mean) else cell for cell in cells)])
            if any(isinstance(cell, Mean) for cell in cells):
                columns.append([f"{name} sd", *(getattr(cell, "deviation", None) for cell in cells)])
        csv.writer(file := io.StringIO()).writerows(map(_no_formula, row) for row in zip(*columns, strict=True))
        return file.getvalue()


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text).replace("\n", " ")


def _latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def _no_formula(cell: Cell) -> Cell:
    """A spreadsheet would compute text that begins like this."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
