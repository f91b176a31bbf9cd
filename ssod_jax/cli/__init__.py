"""The `ssod` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from ssod_jax.errors import UserError
from ssod_jax.process import configure_process, end_within

EXIT_SECONDS = 15
COMMANDS = {
    "train": "Train a detector, or continue an interrupted run.",
    "evaluate": "Score a model on a labelled split.",
    "predict": "Detect objects in images, folders and videos.",
    "score": "Score saved detections, from this or any other tool.",
    "inspect": "Count and check a dataset, and draw training samples.",
    "sweep": "Run an experiment's trials.",
    "report": "Write an HTML report on a run or a sweep, or compare runs.",
    "export": "Write a run as one ONNX file.",
    "benchmark": "Measure frames a second.",
}
EXTRAS = {
    "export": ("jax2onnx", "onnx", "onnx_ir", "onnxruntime"),
    "tfds": ("tensorflow_datasets", "array_record", "importlib_resources"),
    "tfds-prepare": ("tensorflow",),
}
"""The modules that each optional part of the install brings."""


class _Version(argparse.Action):
    """Looks the version up only when asked, since that doubles the time to start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:  # type: ignore[override]
        from importlib.metadata import distributions

        print("ssod", next((found.version for found in distributions(name="ssod-jax")), "(not installed)"))
        parser.exit()


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ssod", description="Object detection in JAX.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    parser.add_argument("--debug", action="store_true", help=argparse.SUPPRESS)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.add_argument("--debug", action="store_true", help="show the traceback behind a message")
        subparser.add_argument(
            "--plugin", action="append", default=[], metavar="FILE.py|MODULE", help="import your own parts first"
        )
        if name == next((word for word in argv if word != "--debug"), None):  # Only the chosen command is imported.
            command = importlib.import_module(f"{__name__}.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    args, rest = parser.parse_known_args(argv)
    while rest and rest[0].startswith("--config.") and "overrides" in args:
        key, equals, value = rest.pop(0).removeprefix("--config.").partition("=")
        if not equals and not rest:
            parser.error(f"--config.{key} needs a value")
        args.overrides[key] = value if equals else rest.pop(0)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up each time, since a progress bar replaces it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def _import_plugin(plugin: str) -> None:
    from ssod_jax.config.overrides import load_module, running

    if plugin.endswith(".py"):
        load_module(plugin)
    else:
        with running(plugin):  # As for a file here, so that a module in the working folder is found.
            importlib.import_module(plugin)


def _missing(error: ModuleNotFoundError) -> str:
    """The name ssod-jax is not ours on PyPI, so every install starts from the source folder."""
    module = (error.name or str(error)).partition(".")[0]
    problem = f"This needs {module}, which is not installed."
    extra = next((f"'.[{extra}]'" for extra, modules in EXTRAS.items() if module in modules), None)
    importer = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    if extra or importer.is_relative_to(Path(__file__).parents[1]):
        return f"{problem} In ssod-jax's source folder, run: pip install {extra or '.'}"
    return f"{problem} It is imported by {importer}."


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv` it is the process's own command, and sees to it that the process ends."""
    configure_process()
    status = 1
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        return status
    finally:
        if argv is None and sys.argv[1:2] in (["train"], ["sweep"]):
            end_within(EXIT_SECONDS, status)


def _run(argv: Sequence[str]) -> int:
    log = logging.getLogger("ssod_jax")
    log.handlers, log.propagate = [_StandardError()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # File and class names may hold what the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = parse(argv)
        for plugin in args.plugin:
            _import_plugin(plugin)
        return args.run(args) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, OSError, ModuleNotFoundError, KeyboardInterrupt) as error:
        if "--debug" in argv:
            traceback.print_exc()
        message = _missing(error) if isinstance(error, ModuleNotFoundError) else str(error)
        print(f"ssod: {message or 'Interrupted.'}", file=sys.stderr)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
