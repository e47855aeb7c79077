"""Sokoban's level files: our own, Boxoban's, and collections in the .sok and .xsb formats."""

import re
from itertools import groupby
from typing import NamedTuple

import numpy as np

from uedlab.envs.domains.sokoban.rules import AGENT, BOX, HEADING, LARGEST_SIDE, NORTH, TARGET, WALL
from uedlab.util.memory import require_memory

# The usual symbols, which Boxoban has too. `@` and `+` face north, and the rest say their heading.
_SYMBOLS = {"-": 0, "#": WALL, "$": BOX, ".": TARGET, "*": BOX | TARGET}
_SYMBOLS |= {symbol: AGENT + HEADING * heading for heading, symbol in enumerate(">v<@")}
_SYMBOLS |= {symbol: AGENT + TARGET + HEADING * heading for heading, symbol in enumerate("esw+")}
_SYNONYMS = {" ": 0, "_": 0, "\xa0": 0, "^": AGENT + HEADING * NORTH}
_SYNONYMS |= {"p": _SYMBOLS["@"], "P": _SYMBOLS["+"], "b": _SYMBOLS["$"], "B": _SYMBOLS["*"]}
_CODES = _SYMBOLS | _SYNONYMS
_SIGNS = {symbol for symbol in _CODES if not (symbol.isalpha() or symbol.isspace())}
# A comment of several lines may itself show boards.
_COMMENT_START = re.compile(r"\s*comment\s*:", re.IGNORECASE)
_COMMENT_END = re.compile(r"\s*comment[-_ ]?end\b", re.IGNORECASE)
_FRAMED_TITLE = re.compile(r"\s*([-_*+.])\1+ .* \1+")
# Run-length encoding, as in `5#|#@$.#|5#`: a count repeats a symbol or a group, and `|` ends a row.
_ENCODED = re.compile(r"(?=.*#)[-_#$.*@+pPbB()|\d]*[#*|)]")
_RUN = re.compile(r"(\d{1,3})([^\d()])")
_GROUP = re.compile(r"(\d{0,3})\(([^()]*)\)")


class _Line(NamedTuple):
    number: int
    text: str


def to_text(level: np.ndarray) -> str:
    symbols = {code: symbol for symbol, code in _SYMBOLS.items()}
    return "".join("".join(map(symbols.__getitem__, row)) + "\n" for row in level.tolist())


def from_text(text: str) -> list[np.ndarray]:
    """Every board in a file. Titles, notes and solutions part them. Smaller ones are walled in."""
    lines = [row for line in _uncommented(text) for row in _decoded(line)]
    blocks = [[*block] for is_row, block in groupby(lines, _looks_like_row) if is_row]
    boards = [block for block in blocks if not _is_ornament(block)]
    for board in boards:
        if max(len(board), _width(board)) > LARGEST_SIDE:
            raise ValueError(
                f"the level at line {board[0].number} is over {LARGEST_SIDE} cells high or wide."
            )
    height = max([2, *map(len, boards)])
    width = max([2, *map(_width, boards)])
    what = f"a collection of {len(boards):,} levels of {height} x {width} cells"
    require_memory(2 * len(boards) * height * width, what, "Split the file.")
    return [_level(board, (height, width)) for board in boards]


def _uncommented(text: str) -> list[_Line]:
    """The lines, of which comments are blank."""
    lines: list[_Line] = []
    comment_start = None
    for number, line in enumerate(text.splitlines(), 1):
        lines.append(_Line(number, line.partition(";")[0].rstrip()))
        if _COMMENT_START.match(line):
            comment_start = number
        elif _COMMENT_END.match(line) and comment_start:
            lines[comment_start - 1 :] = [_Line(number, "") for _ in lines[comment_start - 1 :]]
            comment_start = None
    return lines


def _decoded(line: _Line) -> list[_Line]:
    text = line.text.strip()
    if set(text) <= _CODES.keys() or not _ENCODED.fullmatch(text):
        return [line]
    for pattern in (_RUN, _GROUP):
        while pattern.search(text):
            if len(text) > LARGEST_SIDE * (LARGEST_SIDE + 1):
                raise ValueError(f"line {line.number} encodes too large a level.")
            text = pattern.sub(lambda run: int(run[1] or 1) * run[2], text)
    return [_Line(line.number, row) for row in text.removesuffix("|").split("|")]


def _looks_like_row(line: _Line) -> bool:
    """A row with a wrong symbol must not pass for a title, since that would change its level."""
    symbols = "".join(line.text.split())
    signs = sum(symbol in _SIGNS for symbol in symbols)
    if set(symbols) <= _CODES.keys():
        return signs > 0  # some symbols are letters, but a word such as "see" is no row
    if symbols.startswith("#") and symbols.count("#") > 1:
        return True
    return 2 * signs > len(symbols) and not _FRAMED_TITLE.fullmatch(line.text)


def _is_ornament(block: list[_Line]) -> bool:
    """A line such as `-----` or `*****`, or a title in a frame of walls."""
    text = "".join(line.text for line in block)
    is_rule = len(block) == 1 and len(set("".join(text.split()))) == 1
    has_words = not set(text) <= _CODES.keys()
    return is_rule or (has_words and set(text).isdisjoint("$*@+"))


def _width(board: list[_Line]) -> int:
    return max(len(line.text) for line in board)


def _level(board: list[_Line], shape: tuple[int, int]) -> np.ndarray:
    level = np.full(shape, WALL, np.uint8)
    width = _width(board)
    for row, line in enumerate(board):
        for symbol in sorted(set(line.text) - _CODES.keys()):
            raise ValueError(
                f"line {line.number} has {symbol!r}, which is none of {''.join(_SYMBOLS)}. If it "
                "is no row of a level, start it with `;`."
            )
        level[row, :width] = [_CODES[symbol] for symbol in line.text.ljust(width)]
    agents, boxes, targets = (np.count_nonzero(level & bit) for bit in (AGENT, BOX, TARGET))
    if agents != 1 or boxes != targets:
        raise ValueError(
            f"the level at line {board[0].number} needs one agent, and as many boxes as targets. "
            f"It has {agents}, {boxes} and {targets}."
        )
    return level
