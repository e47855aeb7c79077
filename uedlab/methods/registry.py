"""Methods by name."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from uedlab.util.errors import UserError, unknown
from uedlab.util.registry import Registry
from uedlab.util.sections import Section

_BUILT_IN = (
    *("dr", "plr", "accel", "parallel", "paired", "repaired"),
    *("alp_gmm", "sfl", "traced", "online", "auto", "learnability", "widening"),
)


@dataclass(frozen=True)
class MethodEntry:
    """What is known of a method without running it. `register_method` makes one.

    Attributes:
        method: A `Method` subclass, or "module:Class" to import it on first use.
        summary: A line for `uedlab list`.
        settings: The sections whose fields are its flags.
        needs: The optional parts of a domain that it cannot do without.
        can_carry: Whether it works with `--carry_episodes`.
        defaults: Its values for any flags. They outrank a recipe's student and levels, but not
            what the recipe gives to this method, nor a preset.
        can_split: Whether it plays only through `play` and learns from whole rollouts, as
            torchrun needs.
        like: The method from which it inherits all of the above, and its values in recipes.
        unused: Which of "generate", "mutate", "reload", "make_design_env" and "score" it never
            asks for. A flag that serves only those gets a warning.
    """

    method: Any
    summary: str = ""
    settings: Sequence[type[Section]] = ()
    needs: Sequence[str] = ()
    can_carry: bool | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    can_split: bool | None = None
    like: str | None = None
    unused: Sequence[str] = ()


class _Methods(Registry[MethodEntry]):
    """A look-up gives an entry with all that it inherits."""

    def register(self, name: str, value: MethodEntry) -> None:
        if value.like and value.like not in self._values and value.like not in self:
            raise unknown("method to be like", value.like, self)
        super().register(name, value)

    def __getitem__(self, name: str) -> MethodEntry:
        own = super().__getitem__(name)
        like = own.like or self._subclassed_by(name, own.method)
        if like is None:
            return own
        base = self[like]
        return replace(
            own,
            like=like,
            summary=own.summary or f"like {like}",
            settings=list(dict.fromkeys([*base.settings, *own.settings])),
            needs=list(dict.fromkeys([*base.needs, *own.needs])),
            can_carry=base.can_carry if own.can_carry is None else own.can_carry,
            can_split=base.can_split if own.can_split is None else own.can_split,
            unused=[part for part in base.unused if part not in own.needs],
        )

    def values(self) -> list[MethodEntry]:
        return [self[name] for name in self]

    def lineage(self, name: str) -> list[str]:
        """The method, the one that it is like, and so on."""
        like = self[name].like
        return [name, *self.lineage(like)] if like else [name]

    def _subclassed_by(self, name: str, method: Any) -> str | None:
        """A plugin's subclass of a registered method is like it, unless it says otherwise."""
        if not (self.source(name) and isinstance(method, type)):
            return None
        names = list(self._values)
        earlier = names[: names.index(name)]
        for base in method.__mro__:
            for other in earlier:
                if self._values[other].method is base:
                    return other
        return None


methods = _Methods("method", "uedlab.methods")


def register_method(
    name: str,
    method: Any,
    summary: str = "",
    *,
    settings: Sequence[type[Section]] = (),
    needs: Sequence[str] = (),
    can_carry: bool | None = None,
    can_split: bool | None = None,
    like: str | None = None,
    defaults: Mapping[str, Any] | None = None,
    unused: Sequence[str] = (),
) -> None:
    """Add `--method name`.

    Args:
        name: The method's name.
        method: A `Method` subclass, or "module:Class".
        summary: A line for `uedlab list`.
        settings: `Section` subclasses, whose fields become flags.
        needs: The optional parts of a domain that it cannot do without, such as "mutate".
        can_carry: Whether it works with `--carry_episodes`.
        can_split: Whether it plays only through `play` and learns from whole rollouts, as
            torchrun needs.
        like: A method whose settings, defaults, needs, abilities and values in recipes it
            inherits. By default it is the registered method that `method` subclasses, if any.
        defaults: Flags' values for this method, on top of the recipe's student.
        unused: See `MethodEntry`.

    Raises:
        UserError: The name is taken, or `like` names no method.

    Examples:
        >>> import uedlab
        >>> class LearnsTwice(uedlab.PLR):
        ...     def learn(self, rollout):
        ...         super().learn(rollout)
        ...         super().learn(rollout)
        >>> uedlab.register_method("learns_twice", LearnsTwice, like="robust_plr")
        >>> uedlab.train(method="learns_twice", dry_run=True).settings["level_replay_prob"] > 0
        True
    """
    if not (isinstance(method, str) or callable(method)):
        raise UserError(f"a method is a Method subclass or 'module:Class', not {method!r}.")
    entry = MethodEntry(
        method,
        summary,
        settings=settings,
        needs=needs,
        can_carry=can_carry,
        defaults=defaults or {},
        can_split=can_split,
        like=like,
        unused=unused,
    )
    methods.register(name, entry)


def register_built_in_methods() -> None:
    """Each file registers its methods just as a plugin would."""
    for name in _BUILT_IN:
        importlib.import_module(f"{__package__}.{name}")
    methods.mark_built_in()
    importlib.import_module("uedlab.demos.imitation")  # two more, from a package above this one
