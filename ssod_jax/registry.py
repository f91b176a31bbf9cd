"""The parts that a config chooses by name, built in or the user's own."""

import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ml_collections import ConfigDict

from ssod_jax.errors import UserError, unknown

SETTING_TYPES = (bool, int, float, str, tuple)


@dataclass(frozen=True)
class Part:
    """A factory with its settings. Equal parts share compiled code."""

    factory: Callable[..., Any]
    settings: tuple[tuple[str, Any], ...] = ()

    def __call__(self, **supplied: Any) -> Any:
        """Passes on those of `supplied` that the factory asks for."""
        wanted = inspect.signature(self.factory).parameters
        return self.factory(**{name: supplied[name] for name in supplied if name in wanted} | dict(self.settings))


class Registry:
    """The factories, classes or functions, that the config key `key` chooses among.

    A factory's arguments that default to a number, a bool, text or a tuple are its settings, and become the config
    keys `GROUP.NAME.ARGUMENT`. It may also ask for any of `supplied` by name.

    >>> shapes = Registry("shape", "model.shape")
    >>> @shapes.register("square")
    ... def square(side=2):
    ...     return side * side
    >>> config = ConfigDict({"model": {"shape": "square"}, "shape": {"square": {"side": 3}}})
    >>> shapes.chosen(config)()
    9
    """

    def __init__(self, group: str, key: str, built_in: tuple[str, ...] = (), supplied: tuple[str, ...] = ()) -> None:
        """`built_in` names the modules that register the package's own parts. They load on first use."""
        self.group, self.key, self.built_in, self.supplied = group, key, built_in, supplied
        self._factories: dict[str, Callable[..., Any]] = {}

    def register[Factory: Callable[..., Any]](self, name: str) -> Callable[[Factory], Factory]:
        """A decorator. A file may register its own name again, as when it is loaded twice."""
        if not name.isidentifier():
            raise UserError(f"A part's name becomes a config key, so it takes letters, digits and _, not {name!r}.")

        def add(factory: Factory) -> Factory:
            if _module_of(factory) not in self.built_in and _module_of(self.factories.get(name)) in self.built_in:
                raise UserError(f"{name!r} is a built-in choice of {self.key}. Give yours another name.")
            self._factories[name] = factory
            return factory

        return add

    @property
    def factories(self) -> Mapping[str, Callable[..., Any]]:
        for module in self.built_in:
            importlib.import_module(module)
        return self._factories

    def default_settings(self, name: str) -> dict[str, Any]:
        arguments = inspect.signature(self.factories[name]).parameters.values()
        return {
            a.name: a.default for a in arguments if type(a.default) in SETTING_TYPES and a.name not in self.supplied
        }

    def names(self, config: ConfigDict) -> tuple[str, ...]:
        """Those that the config chooses."""
        return (value,) if isinstance(value := config[self.key], str) else tuple(value)

    def chain(self, config: ConfigDict) -> tuple[Part, ...]:
        """For a key that lists several names."""
        return tuple(self._part(config, name) for name in self.names(config))

    def chosen(self, config: ConfigDict) -> Part:
        return self._part(config, config[self.key])

    def _part(self, config: ConfigDict, name: str) -> Part:
        if name not in self.factories:
            error = unknown(self.key, name, self.factories)
            raise UserError(f"{error} If it is your own, import its file first, with --plugin=FILE.py.")
        given = config.get(self.group, {}).get(name, {})
        return Part(self.factories[name], tuple(sorted(given.items())))


def _module_of(factory: Any) -> str | None:
    return getattr(getattr(factory, "func", factory), "__module__", None)


def _modules(package: str, *names: str) -> tuple[str, ...]:
    return tuple(f"ssod_jax.{package}.{name}" for name in names)


DETECTORS = Registry("family", "detector", _modules("detectors", "ssod.detector", "a3net.detector"))
BACKBONES = Registry("backbone", "model.backbone", _modules("nn.backbones", "resnet", "mobilenet", "vit"))
ATTENTION = Registry("attention", "model.attention", _modules("nn", "attention"))
HEADS = Registry(
    "head",
    "model.head",
    _modules("detectors.ssod.heads", "multibox", "aligned", "refined"),
    supplied=("centre", "depth", "candidates"),
)
AUGMENTATIONS = Registry("augmentation", "augment.chain", _modules("data", "augment"))
OPTIMIZERS = Registry(
    "optimizer", "optimizer.name", _modules("training", "optimizer"), supplied=("learning_rate", "weight_decay")
)
CALLBACKS = Registry("callback", "train.callbacks")
REGISTRIES = (DETECTORS, BACKBONES, ATTENTION, HEADS, AUGMENTATIONS, OPTIMIZERS, CALLBACKS)


def _in_use(config: ConfigDict) -> Iterator[Registry]:
    """A family has only some of the keys that choose parts."""
    for registry in REGISTRIES:
        group, _, leaf = registry.key.rpartition(".")
        if leaf in (config.get(group, ()) if group else config):
            yield registry


def all_built_in(config: ConfigDict) -> bool:
    """Whether the network has no part of the user's own."""
    layers = (registry for registry in _in_use(config) if registry in (DETECTORS, BACKBONES, ATTENTION, HEADS))
    return all(_module_of(registry.chosen(config).factory) in registry.built_in for registry in layers)


def with_part_settings(config: ConfigDict) -> ConfigDict:
    """Adds, in place, the settings that it lacks of every part that it could choose."""
    with config.unlocked():
        for registry in list(_in_use(config)):
            for name in registry.factories:
                for setting, value in registry.default_settings(name).items():
                    node = config
                    for key in (registry.group, name):
                        if key not in node:
                            node[key] = ConfigDict()
                        node = node[key]
                    if setting not in node:
                        node[setting] = value
    return config


def drop_unchosen_settings(config: ConfigDict) -> ConfigDict:
    """In place, so that what a run stores does not depend on which other parts were registered."""
    with config.unlocked():
        for registry in list(_in_use(config)):
            group = config.get(registry.group, {})
            for name, value in list(group.items()):
                if isinstance(value, ConfigDict) and name not in registry.names(config):
                    del group[name]
    return config
