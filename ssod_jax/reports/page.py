"""The parts of a self-contained page. Each returns markup, and escapes any plain text that it is given."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec

import jinja2
import matplotlib as mpl
import PIL.Image
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from ssod_jax.io.files import write_atomically
from ssod_jax.types import Image

Arguments = ParamSpec("Arguments")

COLOURS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#dc2626", "#0891b2", "#a16207", "#db2777", "#64748b")
CHART_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.edgecolor": "#94a3b8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "font.size": 9,
    "grid.color": "#e8ecf1",
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser sets the text, so class names in any script work.
    "svg.hashsalt": "ssod",
    "text.parse_math": False,  # A name with dollar signs is not a formula.
}


@cache
def _parts() -> Any:
    """The macros in page.html."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.get_template("page.html").module


def _address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def write_page(path: Path, title: str, subtitle: str, sections: Iterable[Markup]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, _parts().page(title, subtitle, list(sections)).encode(errors="replace"))
    return path


def section(title: str, *blocks: str) -> Markup:
    """A plain string among `blocks` becomes a paragraph, and an empty one is left out."""
    return _parts().section(title, blocks)


def columns(*blocks: str) -> Markup:
    """Side by side, where the window is wide enough."""
    return _parts().columns(blocks)


def folded(summary: str, *blocks: str) -> Markup:
    return _parts().folded(summary, blocks)


def note(text: str) -> Markup:
    """A paragraph that stands out, for what is missing or needs care."""
    return _parts().note(text)


def bold(text: str) -> Markup:
    return Markup("<b>{}</b>").format(text)


def tiles(entries: Iterable[tuple[str, str, str]]) -> Markup:
    """Headline figures, each a name, a value and a remark."""
    return _parts().tiles(entries)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> Markup:
    """The columns after the first `text_columns` hold numbers, and are set to the right."""
    return _parts().table(header, rows, text_columns)


def bar(share: float, text: str) -> Markup:
    """A table cell's text, beside a bar as long as `share` of the whole."""
    return _parts().bar(share, text)


def gallery(cards: Iterable[tuple[str, Mapping[str, Image]]], width: int) -> Markup:
    """Each card is a caption under a row of named pictures, and is at least `width` pixels wide."""

    def jpeg(pixels: Image) -> str:
        PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
        return _address("image/jpeg", file.getvalue())

    encoded = [(caption, {name: jpeg(pixels) for name, pixels in pictures.items()}) for caption, pictures in cards]
    return _parts().gallery(encoded, width)


def new_figure(width: float = 10, height: float = 3) -> Figure:
    """In inches, of which the page is about eleven wide."""
    return Figure(figsize=(width, height), layout="constrained")


def chart(spec: str) -> Callable[[Callable[Arguments, Figure]], Callable[Arguments, Markup]]:
    """Turns a function that draws a figure into one that returns it as markup, in the page's style."""

    def decorate(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Markup]:
        @wraps(draw)
        def embedded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Markup:
            with mpl.rc_context(CHART_STYLE), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")
                draw(*args, **kwargs).savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
            return _parts().chart(_address("image/svg+xml", file.getvalue()), spec)

        return embedded

    return decorate
