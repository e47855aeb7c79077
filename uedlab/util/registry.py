"""Named things that installed packages can add to."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import Any, Generic, TypeVar

from uedlab.util.errors import UserError, unknown, warn

T = TypeVar("T")
_source = ContextVar("source", default="Python code that registered it")


@contextmanager
def coming_from(source: str) -> Iterator[None]:
    """Whatever is registered in here is remembered as coming from `source`."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


def load(target: Any) -> Any:
    """Import a `"module:attribute"` string; hand anything else back as it is."""
    if not isinstance(target, str):
        return target
    module, _, attribute = target.partition(":")
    return getattr(importlib.import_module(module), attribute)


def _still_importing(entry: EntryPoint) -> bool:
    """True while the plugin's own `import uedlab` is running, so that it is only half defined."""
    package = entry.module.partition(".")[0]
    return any(
        getattr(getattr(module, "__spec__", None), "_initializing", False)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package
    )


class Registry(Generic[T]):
    """Values by name. Entry points of `group` are read on the first look-up."""

    def __init__(self, kind: str, group: str) -> None:
        self.kind = kind
        self._group = group
        self._values: dict[str, T] = {}
        self._sources: dict[str, str] = {}
        self._unread: list[EntryPoint] | None = None

    def register(self, name: str, value: T) -> None:
        if self._values.get(name, value) is not value:
            raise UserError(f"a {self.kind} named {name!r} is already registered.")
        self._values[name] = value
        self._sources.setdefault(name, _source.get())

    def mark_built_in(self) -> None:
        """All that is registered so far ships with uedlab."""
        self._sources = dict.fromkeys(self._values, "")

    def source(self, name: str) -> str:
        """Where a plugin came from; empty for what is built in or unknown."""
        return self._sources.get(name, "")

    def discover(self) -> None:
        if self._unread is None:
            self._unread = sorted(entry_points(group=self._group), key=lambda entry: entry.name)
        waiting = self._unread
        self._unread = []
        for entry in waiting:
            if _still_importing(entry):
                self._unread.append(entry)
                continue
            try:
                with coming_from(f"the package {entry.dist.name if entry.dist else entry.module}"):
                    value = entry.load()
                    if not isinstance(value, ModuleType):  # a module registers for itself
                        self.register(entry.name, value)
            except Exception as error:  # one broken plugin must not take the others down
                warn(f"skipped the {self.kind} plugin {entry.name!r} ({entry.value}): {error}")

    def __getitem__(self, name: str) -> T:
        if name not in self:
            raise unknown(self.kind, name, self._values)
        return self._values[name]

    def __contains__(self, name: str) -> bool:
        self.discover()
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        self.discover()
        return iter(list(self._values))

    def values(self) -> list[T]:
        return [self._values[name] for name in self]
