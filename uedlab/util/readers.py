"""The one place where users' text files are opened and decoded."""

import codecs
import csv
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from uedlab.util.errors import UserError

MAX_TEXT_BYTES = 4 * 2**20
_MAX_DEPTH, _MAX_NODES = 16, 100_000
_PLAIN_SPACES = str.maketrans("\t\xa0", "  ")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 or UTF-16 text, without its byte-order mark and with `\\n` line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise UserError(f"{path} is larger than {max_bytes // 2**20} MB, the limit.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None
    # A DOS editor ends a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def as_utf8_lines(path: Path, spare: Path) -> Path:
    """For text too large to hold: `path` if it is UTF-8 with `\\n` in its line ends, else a copy
    at `spare` that is."""
    with path.open("rb") as file:
        head = file.read(2**20)
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_utf16 and (b"\n" in head or b"\r" not in head):
        return path
    encoding = "utf-16" if is_utf16 else "utf-8-sig"
    try:
        with path.open(encoding=encoding) as text, spare.open("w", encoding="utf-8") as copy:
            shutil.copyfileobj(text, copy)
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return spare


def csv_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without empty rows. The last rows show what parts the cells; where
    that is no comma, a comma is a decimal mark."""
    rows = [(n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;"')]
    marks = (mark for _, line in reversed(rows) for mark in ";\t," if mark in line)
    delimiter = next(marks, " ")
    for number, line in rows:
        try:
            [cells] = csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise UserError(f"line {number}: {error}.") from None
        plain = str.maketrans("\u2212,", "-," if delimiter == "," else "-.")
        yield number, [cell.strip().translate(plain) for cell in cells]


def yaml_text(path: Path) -> str:
    return read_text(path).translate(_PLAIN_SPACES)


def _compose(path: Path) -> yaml.Node | None:
    try:
        return yaml.compose(yaml_text(path), Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML: {error}") from None


def read_nested_yaml(path: Path) -> dict[str, Any]:
    """A YAML or JSON mapping, as dicts, lists and text. A name may stand once in its block."""
    budget = iter(range(_MAX_NODES))  # aliases can make a small file stand for a huge one

    def plain(node: yaml.Node, depth: int) -> Any:
        place = f"{path}, line {node.start_mark.line + 1}"
        if depth > _MAX_DEPTH or next(budget, None) is None:
            raise UserError(
                f"{place}: over {_MAX_DEPTH} levels deep or {_MAX_NODES:,} values in all."
            )
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        block: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str) or key.value in block:
                line = key.start_mark.line + 1
                raise UserError(
                    f"{path}, line {line}: a name must be plain text, and set only once."
                )
            block[key.value] = plain(value, depth + 1)
        return block

    if not isinstance(root := _compose(path), yaml.MappingNode):
        raise UserError(f"{path}: expected `name: value` lines.")
    return plain(root, 0)


def read_flat_yaml(path: Path, blocks: Collection[str] = ()) -> dict[str, tuple[str, int]]:
    """The `name: value` lines of a YAML or JSON file, as name -> (text, line number).

    Values stay text, so that `1e-4` and `off` mean what they mean on the command line.
    A list becomes its items joined by commas. Only the names in `blocks` may hold a nested
    block, which stays YAML text.
    """
    root = _compose(path)
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise UserError(f"{path}, line {root.start_mark.line + 1}: expected `name: value` lines.")
    entries: dict[str, tuple[str, int]] = {}
    for key, value in root.value:
        line = key.start_mark.line + 1
        if isinstance(value, yaml.MappingNode) and str(key.value) in blocks:
            value.flow_style = True
            value = yaml.ScalarNode(key.tag, yaml.serialize(value, Dumper=yaml.BaseDumper).strip())
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(node, yaml.ScalarNode) for node in (key, *items)):
            raise UserError(f"{path}, line {line}: expected `name: value`, with nothing nested.")
        if key.value in entries:
            first = entries[key.value][1]
            raise UserError(f"{path}, line {line}: {key.value} was already set on line {first}.")
        entries[key.value] = (",".join(item.value for item in items), line)
    return entries
