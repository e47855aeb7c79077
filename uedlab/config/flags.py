"""Command-line flags generated from settings sections."""

import argparse
import inspect
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any, NoReturn

from pydantic.fields import FieldInfo

from uedlab.util.errors import UserError, unknown
from uedlab.util.readers import canonical
from uedlab.util.sections import Section, choices, flag, value_type

_HELP = ("-h", "--help")


class Parser(argparse.ArgumentParser):
    """Raises `UserError` where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def describe(field: FieldInfo) -> str:
    """A setting's help text, with its choices and its default."""
    options = f" One of: {', '.join(choices(field))}." if choices(field) else ""
    default = str(field.default).lower() if isinstance(field.default, bool) else field.default
    suffix = "" if default is None else f" Default: {default}."
    return f"{field.description}{options}{suffix}"


def parse_flags(
    program: str,
    summary: str | None,
    sections: Iterable[type[Section]],
    words: Sequence[str],
    argument: str = "",
    nargs: str | None = None,
    hidden: Collection[str] = (),
) -> dict[str, Any]:
    """The flags given in `words`, by name, as text. A bare boolean flag is "true".

    `argument` names what must be given without a flag: one word, or with `nargs` a list. If
    any section names `common` flags, `--help` shows those alone, and `--help all` every one.
    Neither shows the `hidden` ones, which the command refuses with its own reason.
    """
    usage = " ".join(
        filter(
            None,
            [
                "%(prog)s",
                f"[{argument.upper()}]" if nargs == "?" else argument.upper(),
                "[--name value ...]",
            ],
        )
    )
    sections = list(sections)
    shows_all = any(a in _HELP and b == "all" for a, b in pairwise(words))
    common = {name for section in sections for name in section.common}
    is_short = bool(common) and not shows_all
    rest = (
        f"These are the usual flags. `{program} --help all` shows every one." if is_short else None
    )
    parser = Parser(program, usage, summary, rest, argument_default=argparse.SUPPRESS)
    if argument:
        parser.add_argument(argument, nargs=nargs)
    flags = ["--help"]
    declared = {f"--{name}" for section in sections for name in section.model_fields}
    for section in sections:
        group = parser.add_argument_group(inspect.getdoc(section))  # shown only if it has flags
        for name, field in section.model_fields.items():
            if f"--{name}" in flags:
                continue
            spellings = [*{flag(name)} - declared, f"--{name}"]
            flags += spellings
            is_hidden = name in hidden or (is_short and name not in common)
            text = argparse.SUPPRESS if is_hidden else describe(field).replace("%", "%%")
            if value_type(field)[0] is bool:
                group.add_argument(f"--{name}", nargs="?", const="true", metavar="BOOL", help=text)
            elif name == "plugin":
                group.add_argument("--plugin", action="append", metavar="NAME", help=text)
            else:
                group.add_argument(*spellings, dest=name, metavar="VALUE", help=text)
    return vars(parser.parse_args([_known_spelling(word, flags) for word in words]))


def plugins_named(words: Sequence[str]) -> list[str]:
    """`--plugin` alone. It is read first, because plugins add flags."""
    parser = Parser(prog="uedlab", add_help=False, allow_abbrev=False)
    parser.add_argument("--plugin", action="append", default=[])
    return parser.parse_known_args(words)[0].plugin


def _known_spelling(word: str, flags: Sequence[str]) -> str:
    if not word.startswith("--"):
        return word
    name, equals, value = word.partition("=")
    known = f"--{canonical(name)}"
    if known not in flags:
        raise unknown("flag", name, flags)
    return known + equals + value
