"""Loading, overriding, storing and comparing configs."""

import ast
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ml_collections import ConfigDict

from ssod_jax.config.presets import preset
from ssod_jax.errors import UserError, unknown

KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", tuple: "a list", str: "text"}


def load_module(path: str | Path) -> ModuleType:
    """Runs a config or experiment file."""
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    if not Path(path).is_file() or spec is None or spec.loader is None:
        raise UserError(f"No Python file at {path}. Those that the manual names are in ssod-jax's source folder.")
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise _mistake_in(path, error) from error
    return module


def _mistake_in(path: str | Path, error: Exception) -> UserError:
    return UserError(f"{path}: {type(error).__name__}: {' '.join(str(error).split())}")


def load_config(name: str | Path) -> ConfigDict:
    """A preset by name, or what a Python file's `get_config()` returns."""
    if not str(name).endswith(".py"):
        return preset(str(name))
    module = load_module(name)
    try:
        return module.get_config().lock()
    except Exception as error:
        raise _mistake_in(name, error) from error


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys, with lists as tuples, so that a config equals itself after a trip through JSON."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = _as_tuples(value)
    return flat


def unflatten(flat: Mapping[str, Any]) -> ConfigDict:
    config = ConfigDict()
    for key, value in flat.items():
        *groups, leaf = key.split(".")
        node = config
        for group in groups:
            if group not in node:
                node[group] = ConfigDict()
            node = node[group]
        node[leaf] = _as_tuples(value)
    return config.lock()


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A copy with dotted keys set. Text, as from a command line, is read as the type that the key holds."""
    flat = flatten(config)
    for key, value in overrides.items():
        if key not in flat:
            raise unknown("config key", key, flat)
        kind = type(flat[key])
        try:
            flat[key] = _converted(_parsed(value, flat[key]) if isinstance(value, str) else value, kind)
        except (ValueError, SyntaxError) as error:
            raise UserError(f"{key} takes {KIND_NAMES[kind]}, not {value!r}.") from error
    return unflatten(flat)


def _parsed(text: str, like: Any) -> Any:
    if isinstance(like, str):
        return text
    if isinstance(like, tuple) and not text.startswith(("(", "[")):
        return tuple(_parsed(item.strip(), like[0] if like else "") for item in text.split(",") if item.strip())
    return ast.literal_eval(text.capitalize() if isinstance(like, bool) else text)


def _converted(value: Any, kind: type) -> Any:
    value = _as_tuples(value)
    if kind is tuple or kind is str or isinstance(value, str | tuple):
        if not isinstance(value, kind):
            raise ValueError(value)
        return value
    if not isinstance(value, int | float) or kind(value) != value:
        raise ValueError(value)
    return kind(value)


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """For two flat configs, each key that differs, and how."""
    changed = (key for key in sorted({*old, *new}) if old.get(key) != new.get(key))
    return {key: f"{key} was {old.get(key)!r} and is now {new.get(key)!r}" for key in changed}
