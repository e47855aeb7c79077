"""Typed settings, declared once and filled from flags, files or keywords."""

import json
import os
import types
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

from uedlab.util.errors import UserError, unknown
from uedlab.util.readers import canonical

_NOTHING = ("none", "null", "~", "")
_MAX_DIGITS = 20
# The main spellings of settings that are stored under another name, and those names.
_STORED_AS = {"num_envs": "num_processes"}


def setting(default: Any, description: str, **limits: Any) -> Any:
    """Declare a field of a `Section`.

    Args:
        default: Its value when nothing sets it.
        description: Its line in `--help`.
        **limits: Bounds, by pydantic's names: `ge`, `gt`, `le` and `lt`.

    Returns:
        What to assign to the annotated field.
    """
    return Field(default, description=description, **limits)


def value_type(field: FieldInfo) -> tuple[Any, bool]:
    """A setting's type without its `| None`, and whether it had one."""
    if typing.get_origin(field.annotation) in (typing.Union, types.UnionType):
        return typing.get_args(field.annotation)[0], True
    return field.annotation, False


def choices(field: FieldInfo) -> tuple[str, ...]:
    kind, _ = value_type(field)
    return typing.get_args(kind) if typing.get_origin(kind) is Literal else ()


class Section(BaseModel):
    """A group of settings. Each field is a flag, and the docstring heads the group in `--help`.

    Attributes:
        adjustable: Settings that a resumed run may change, because they do not alter what it
            learns. `"*"` stands for all of them.
        shapes_student: Settings that decide the student's shape. Fine-tuning takes them over.
        training_only: A domain's settings that neither tests nor demonstrations follow.
        only_through_levels: Its settings that change a test through its levels alone, if at all.
        blocks: Text settings that a config file may give as a nested YAML block.
        common: Settings that most people need. `--help` shows them, and `--help all` the rest.

    Examples:
        >>> import uedlab
        >>> class WindSettings(uedlab.Section):
        ...     '''Wind'''
        ...
        ...     wind: float = uedlab.setting(0.5, "The wind's strength.", ge=0)
        >>> WindSettings(wind="2").wind
        2.0
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=()
    )
    adjustable: ClassVar[tuple[str, ...]] = ()
    shapes_student: ClassVar[tuple[str, ...]] = ()
    training_only: ClassVar[tuple[str, ...]] = ()
    only_through_levels: ClassVar[tuple[str, ...]] = ()
    blocks: ClassVar[tuple[str, ...]] = ()
    common: ClassVar[tuple[str, ...]] = ()

    @field_validator("*", mode="before")
    @classmethod
    def _read_text(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept values as people type them: `None`, `2.5e8` for a count, `LSTM`."""
        field = cls.model_fields[str(info.field_name)]
        kind, optional = value_type(field)
        if kind is str and isinstance(value, list | tuple):
            return ",".join(map(str, value))
        if info.field_name in cls.blocks and isinstance(value, Mapping):
            return json.dumps(dict(value))
        if kind is str and hasattr(value, "__fspath__"):
            return os.fspath(value)
        if not isinstance(value, str):
            return value
        text = value.strip()
        if optional and text.lower() in _NOTHING:
            return None
        if kind is int:
            return _whole_number(text)
        return text.lower() if choices(field) else text

    def check(self, settings: "Settings") -> None:
        """Refuse a combination that cannot work. It is called if the section is in use.

        Args:
            settings: Every flag's value.

        Raises:
            UserError: With a message that names the flags.
        """

    def idle(self, settings: "Settings") -> Mapping[str, str]:
        """Name the settings that others leave without effect, so that giving one warns.

        Args:
            settings: Every flag's value.

        Returns:
            The reason for each such setting, such as `"with --algo a2c"`.
        """
        return {}

    def unused_parts(self) -> Sequence[str]:
        """Name what these values keep a method from asking of the domain.

        Returns:
            Names of `Domain` methods, as in `MethodEntry.unused`.
        """
        return ()

    def name_parts(self, spelled: Mapping[str, str], settings: "Settings") -> Mapping[str, str]:
        """Add a domain's own parts to a sweep's run names.

        Args:
            spelled: Every flag's value, as run names spell it.
            settings: Every flag's value.

        Returns:
            Text to put after the `"env"`, after the `"learner"`, or `"last"`.
        """
        return {}


def _whole_number(text: str) -> int | str:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    if number.is_finite() and number.adjusted() < _MAX_DIGITS and number == int(number):
        return int(number)
    return text


S = TypeVar("S", bound=Section)
Sections = Sequence[type[Section]]
# Typed values by flag name.
Values = dict[str, Any]


def build(section: type[S], values: Mapping[str, Any]) -> S:
    """The section with those of `values` that it declares, and defaults for the rest."""
    try:
        return section(**{name: values[name] for name in section.model_fields if name in values})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, UserError):
            raise cause from None
        options = choices(section.model_fields[name])
        if options:
            raise unknown(f"--{name} value", str(values[name]), options) from None
        reason = problem["msg"].replace("Input should", "it should")
        spelled = " or ".join(dict.fromkeys([flag(name), f"--{name}"]))
        raise UserError(f"{spelled} cannot be {values[name]!r}: {reason}.") from None


def from_keywords(section: type[S], keywords: Mapping[str, Any]) -> S:
    """`build`, but a name that the section lacks is an error."""
    named = respelled(keywords, [section])
    return build(
        section, {name: parse_value(name, value, [section]) for name, value in named.items()}
    )


def stored_name(written: str, sections: Sections) -> str:
    """The name of the field that a flag fills, however it was spelled."""
    name = canonical(written)
    is_declared = any(name in section.model_fields for section in sections)  # a plugin's may be
    return name if is_declared else _STORED_AS.get(name, name)


def respelled(given: Mapping[str, Any], sections: Sections) -> dict[str, Any]:
    """The same values under their stored names. Two spellings of one flag must agree."""
    values: dict[str, Any] = {}
    for written, value in given.items():
        name = stored_name(written, sections)
        if sections and str(values.setdefault(name, value)) != str(value):
            raise UserError(f"{flag(name)} is given twice, as {values[name]} and as {value}.")
        values[name] = value
    return values


def flag(name: str) -> str:
    """A field's flag, in its main spelling."""
    return "--" + next((main for main, stored in _STORED_AS.items() if stored == name), name)


def parse_value(name: str, value: Any, sections: Iterable[type[Section]]) -> Any:
    """One setting's typed value. The first of `sections` that declares the name decides."""
    names: list[str] = []
    for section in sections:
        if name in section.model_fields:
            return getattr(build(section, {name: value}), name)
        names += section.model_fields
    raise unknown("setting", f"--{name}", map(flag, names))


class Settings(Mapping[str, Any]):
    """All settings of a run by flag name. `of` gives the typed section that a component needs.

    Our own code reads a flag through its section, so that a type checker sees a misspelling.
    """

    def __init__(
        self, values: Mapping[str, Any] | None = None, unused: Collection[str] = ()
    ) -> None:
        self._values = dict(values or {})
        self._unused = unused

    @property
    def env_name(self) -> str:
        """The training id, which every run has."""
        return self._values["env_name"]

    @property
    def method(self) -> str:
        """The name of the method, which every run has."""
        return self._values["method"]

    def over(self, values: Mapping[str, Any]) -> "Settings":
        """These settings, and `values` for those that they lack."""
        return Settings({**values, **self._values}, self._unused)

    def uses(self, part: str) -> bool:
        """Whether the run's method may ask the domain for this; see `MethodEntry.unused`."""
        return part not in self._unused

    def of(self, section: type[S]) -> S:
        """The values of one section's flags, with its defaults for any that are missing."""
        return build(section, self._values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name if name in self._values else _STORED_AS.get(name, name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Settings({self._values!r})"
