"""Loading, overriding, storing and comparing configs."""

import ast
import copy
import json
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from ml_collections import ConfigDict, FieldReference
from ml_collections.config_dict import RequiredValueError

from ssod_jax.config.limits import AUTO, FLEXIBLE_KEYS, with_flexible_keys
from ssod_jax.config.presets import PRESETS, preset
from ssod_jax.config.ready import located, ready_names, run_file
from ssod_jax.config.stored import completed
from ssod_jax.errors import UserError, unknown
from ssod_jax.registry import with_part_settings

KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", tuple: "a list", str: "text"}


@contextmanager
def running(path: str | Path) -> Iterator[None]:
    """Surrounds the code of a user's file. It may import the files beside it, and an error gives file and line."""
    folder = Path(path).resolve().parent
    sys.path[:] = [str(folder), *sys.path]
    try:
        yield
    except Exception as error:
        place, text = str(path), " ".join(str(error).split())
        for frame in traceback.extract_tb(error.__traceback__):
            if Path(frame.filename).parent == folder:
                place = f"{Path(path).with_name(Path(frame.filename).name)}, line {frame.lineno}"
        if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
            place, text = f"{error.filename}, line {error.lineno}", error.msg
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise UserError(f"{place}: {kind}{text}") from error
    finally:
        # Loader processes may import those files too. From the end of the path, they hide no installed package.
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def load_module(path: str | Path) -> ModuleType:
    """Runs a config or experiment file."""
    if not Path(path).is_file():
        raise UserError(f"No Python file at {path}. Those that the manual names are in ssod-jax's source folder.")
    # Dataclasses look their module up while it runs. Left there, it would be pickled by a name that cannot be imported.
    name = f"ssod_file_{Path(path).stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(Path(path).resolve())
    try:
        with running(path):  # Compiled afresh, since Python's cache misses an edit made within the same second.
            exec(compile(Path(path).read_bytes(), module.__file__, "exec"), vars(module))
    finally:
        del sys.modules[name]
    return module


def config_of(module: ModuleType, path: str | Path) -> ConfigDict:
    if not hasattr(module, "get_config"):
        raise UserError(f"{path} must define get_config().")
    with running(path):
        config = module.get_config()
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: get_config() must return the config, not {config!r}.")
    return _readable(config).lock()


def _readable(config: ConfigDict) -> ConfigDict:
    """In place. A required placeholder would raise even on locking, so `check_placeholders` speaks for it instead."""
    for key, field in config.items(preserve_field_references=True):
        if isinstance(field, ConfigDict):
            _readable(field)
        elif isinstance(field, FieldReference) and field.empty():
            config[key] = FieldReference(None, field.get_type())
    return config


def check_placeholders(config: ConfigDict) -> None:
    for key, value in flatten(config).items():
        group, _, leaf = key.rpartition(".")
        if value is None and (config[group] if group else config).get_type(leaf) is not type(None):
            raise UserError(f"{key} has no value. Give it one with --config.{key}=VALUE.")


def load_config(name: str | Path) -> ConfigDict:
    """A preset by name, what a Python file's `get_config()` returns, or the config of a run or a ready detector."""
    if str(name).endswith(".py") and not Path(name).is_dir():
        return config_of(load_module(name), name)
    if str(name) in PRESETS:
        return preset(str(name))
    if len(Path(name).parts) == 1 and not located(name).exists():
        raise unknown("preset", str(name), [*PRESETS, *ready_names()])
    return run_config(name)


def run_config(run: str | Path) -> ConfigDict:
    """That of a run's folder, or of a ready-trained detector."""
    try:
        return unflatten(completed(json.loads(run_file(located(run), "run.json") or "")["config"]))
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{run} is neither a ready-trained detector nor a run folder with a whole run.json.") from error


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys and plain values, so that a config equals itself after a trip through JSON."""
    flat: dict[str, Any] = {}
    for key in config:
        try:
            value = config[key]
        except RequiredValueError:
            value = None
        if isinstance(value, ConfigDict | Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = _plain(value)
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
        node[leaf] = _plain(value)
    return with_flexible_keys(config).lock()


def _plain(value: Any) -> Any:
    """With tuples for lists, Python's numbers for NumPy's, and text for paths."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Path):
        return str(value)
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A copy with dotted keys set, in which the keys that refer to them follow.

    Text, as from a command line, is read as the type that the key holds.
    """
    config = _readable(copy.deepcopy(config)).lock()
    left = _set_known(with_part_settings(config), overrides)
    if left:
        raise unknown("config key", next(iter(left)), flatten(config))
    return config


def _set_known(config: ConfigDict, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Sets the keys that the config has, in place, and returns the rest."""
    flat = flatten(config)
    for key in filter(flat.__contains__, overrides):
        group, _, leaf = key.rpartition(".")
        node = config[group] if group else config
        field = dict(node.items(preserve_field_references=True))[leaf]
        kind = field.get_type() if isinstance(field, FieldReference) else object
        if kind not in KIND_NAMES:
            kind = tuple if kind is list else type(flat[key])
        with node.ignore_type():
            node[leaf] = _value_for(key, _plain(overrides[key]), kind, flat[key])
    return {key: value for key, value in overrides.items() if key not in flat}


def _value_for(key: str, value: Any, kind: type, current: Any) -> Any:
    if key in FLEXIBLE_KEYS:
        if value == AUTO:
            return value
        kinds, current = FLEXIBLE_KEYS[key], (0,)
    elif kind in KIND_NAMES:
        kinds = (kind,)
    else:  # A key that holds None has no type to keep.
        with suppress(ValueError, SyntaxError):
            return _plain(ast.literal_eval(value))
        return value
    for kind in kinds:
        with suppress(ValueError, SyntaxError, OverflowError):
            return _converted(_parsed(value, kind, current) if isinstance(value, str) else value, kind)
    names = [AUTO] * (key in FLEXIBLE_KEYS) + [KIND_NAMES[kind] for kind in kinds]
    raise UserError(f"{key} takes {' or '.join(names)}, not {value!r}.")


def _parsed(text: str, kind: type, current: Any = None) -> Any:
    if kind is str:
        return text
    if kind is tuple and not text.startswith(("(", "[")):
        item_kind = type(current[0]) if current else str
        return tuple(_parsed(item.strip(), item_kind) for item in text.split(",") if item.strip())
    return _plain(ast.literal_eval(text.capitalize() if kind is bool else text))


def _converted(value: Any, kind: type) -> Any:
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
