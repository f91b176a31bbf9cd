"""Ready-trained detectors. Each is a run packed into one safetensors file, whose metadata holds its JSON files."""

from pathlib import Path

from ssod_jax.errors import UserError

FOLDER, SUFFIX = Path(__file__).parents[1] / "ready", ".safetensors"


def ready_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob(f"*{SUFFIX}"))


def located(model: str | Path) -> Path:
    """The file of the ready-trained detector of that name, unless the name is also a path that exists."""
    return FOLDER / f"{model}{SUFFIX}" if str(model) in ready_names() and not Path(model).exists() else Path(model)


def is_packed(path: Path) -> bool:
    return path.suffix == SUFFIX and path.is_file()


def is_exported(path: Path) -> bool:
    return path.is_file() and not is_packed(path)


def run_file(run: Path, name: str) -> bytes | None:
    """One of the files of a run's folder or of a packed run, if it has it."""
    if not is_packed(run):
        return (run / name).read_bytes() if (run / name).is_file() else None
    from safetensors import SafetensorError, safe_open  # Not at the top, since exported files run without it.

    try:
        with safe_open(run, "numpy") as file:
            text = (file.metadata() or {}).get(name)
    except SafetensorError as error:
        raise UserError(f"{run} is damaged: {error}") from error
    return text.encode() if text else None
