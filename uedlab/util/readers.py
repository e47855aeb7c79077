"""The one place where users' text files are decoded, and where their YAML is parsed."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import webencodings
import yaml

from uedlab.util.errors import UserError

MAX_TEXT_BYTES = 4 * 2**20
_MAX_DEPTH = 16
_MAX_NODES = 100_000
_PLAIN_SPACES = str.maketrans("\t\xa0", "  ")


def canonical(name: str) -> str:
    """`--Env-Name` is `env_name`."""
    return name.strip().lstrip("-").replace("-", "_").lower()


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 or UTF-16 text, without its byte-order mark and with `\\n` line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise UserError(f"{path} is larger than {max_bytes // 2**20} MB, the limit.")
    try:
        text, _ = webencodings.decode(data, webencodings.UTF8, "strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None
    # A DOS editor ends a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def as_utf8_lines(path: Path, spare: Path) -> Path:
    """For text too large to hold: `path` if it is UTF-8 with `\\n` in its line ends, else a copy
    at `spare` that is."""
    try:
        with path.open("rb") as file:
            blocks = iter(lambda: file.read(2**20), b"")
            texts, encoding = webencodings.iter_decode(blocks, webencodings.UTF8, "strict")
            head = next(texts, "")
            if encoding.name == "utf-8" and ("\n" in head or "\r" not in head):
                return path
            line_ends = io.IncrementalNewlineDecoder(None, translate=True)
            with spare.open("w", encoding="utf-8") as copy:
                copy.writelines(map(line_ends.decode, chain([head], texts)))
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return spare


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Parse a file's text in here, so that a message names the file."""
    try:
        yield
    except UserError as error:
        joint = "," if str(error).startswith("line ") else ":"
        raise UserError(f"{path}{joint} {error}") from None


def _parse_yaml(path: Path) -> tuple[str, list[tuple[yaml.Node, yaml.Node]]]:
    written = read_text(path)
    with in_file(path):
        return checked_yaml(written)


def checked_yaml(written: str) -> tuple[str, list[tuple[yaml.Node, yaml.Node]]]:
    """A YAML or JSON mapping within the limits: its text, and its names and values as nodes."""
    text = written.translate(_PLAIN_SPACES)
    try:
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        has_tab = re.search(r"^ *\t", written, re.MULTILINE)
        cause = f"{error.problem}.{' Indent with spaces, not tabs.' if has_tab else ''}"
        raise UserError(f"line {line}: not valid YAML: {cause}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"not valid YAML: {error}") from None
    if root is None:
        return text, []
    if not isinstance(root, yaml.MappingNode):
        raise UserError(f"line {_line(root)}: expected `name: value` lines.")
    _check(root, 0, iter(range(_MAX_NODES)))
    return text, root.value


def _check(node: yaml.Node, depth: int, budget: Iterator[int]) -> None:
    """Values are counted as they are met: aliases can make a small file stand for a huge one."""
    if depth > _MAX_DEPTH or next(budget, None) is None:
        raise UserError(
            f"line {_line(node)}: over {_MAX_DEPTH} levels deep or {_MAX_NODES:,} values in all."
        )
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check(item, depth + 1, budget)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise UserError(f"line {_line(key)}: a name must be plain text.")
            if key.value in lines:
                raise UserError(
                    f"line {_line(key)}: {key.value} was already set on line {lines[key.value]}."
                )
            lines[key.value] = _line(key)
            _check(value, depth + 1, budget)
        if "<<" in lines:
            _merge(node)


def _merge(node: yaml.MappingNode) -> None:
    """Carry out `<<: *name`. A mapping's own entries win, and then those of earlier sources."""
    entries = {key.value: (key, value) for key, value in node.value}
    key, given = entries.pop("<<")
    for source in given.value if isinstance(given, yaml.SequenceNode) else [given]:
        if not isinstance(source, yaml.MappingNode):
            raise UserError(f"line {_line(key)}: << takes a block of `name: value` lines.")
        entries = {pair[0].value: pair for pair in source.value} | entries
    node.value = list(entries.values())


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _plain(node: yaml.Node, name: str, blocks: Collection[str]) -> Any:
    """The value of `name` as dicts, lists and text."""
    if isinstance(node, yaml.ScalarNode):  # JSON escapes an emoji in halves, which PyYAML keeps
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, name, blocks) for item in node.value]
    if canonical(name) in blocks:
        one_line = yaml.MappingNode(node.tag, node.value, flow_style=True)
        return yaml.serialize(one_line, Dumper=yaml.BaseDumper).strip()
    return {key.value: _plain(value, key.value, blocks) for key, value in node.value}


def yaml_text(path: Path) -> str:
    """The text of a YAML or JSON mapping that is valid and within the limits."""
    return _parse_yaml(path)[0]


def read_nested_yaml(path: Path, blocks: Collection[str] = ()) -> dict[str, Any]:
    """A YAML or JSON mapping, as dicts, lists and text. A mapping under one of the names in
    `blocks` stays YAML text, which keeps `1` apart from `"1"`."""
    entries = _parse_yaml(path)[1]
    if not entries:
        raise UserError(f"{path}: expected `name: value` lines.")
    return {key.value: _plain(value, key.value, blocks) for key, value in entries}


def read_flat_yaml(path: Path, blocks: Collection[str] = ()) -> dict[str, tuple[str, int]]:
    """The `name: value` lines of a YAML or JSON file, as name -> (text, line number).

    Values stay text, so that `1e-4` and `off` mean what they mean on the command line.
    A list becomes its items joined by commas. Only the names in `blocks` may hold a nested
    block, which stays YAML text.
    """
    entries = {}
    for key, node in _parse_yaml(path)[1]:
        items = value if isinstance(value := _plain(node, key.value, blocks), list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise UserError(
                f"{path}, line {_line(key)}: expected `name: value`, with nothing nested."
            )
        entries[key.value] = ",".join(items), _line(key)
    return entries
