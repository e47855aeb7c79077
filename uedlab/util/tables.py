"""Users' CSV files. CleverCSV finds the delimiter, and the `csv` module splits the rows."""

import csv
import re
from collections.abc import Callable

from uedlab.util.errors import UserError

_DELIMITERS = [",", ";", "\t", "|", " "]
_SAMPLED_LINES = 50
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*|,\d+)?|[.,]\d+)(e[-+]?\d+| ?%)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# A row such as `1,5 2,5`, which is two numbers or three cells.
_BLANKS_AND_COMMAS = re.compile(r"^[-+]?\d+,\d+ +[-+]?\d+,\d+$", re.MULTILINE)
_TYPESET_MINUS = "\u2212"

# Each row's line number and cells.
Rows = list[tuple[int, list[str]]]


def csv_table(text: str, is_header: Callable[[list[str]], bool]) -> tuple[list[str], Rows]:
    """Split CSV text into a header and the rows under it.

    Args:
        text: The whole file, with `\\n` line ends.
        is_header: Whether a row's cells, in lower case, name the columns.

    Returns:
        The columns' names in lower case, or none if no row is a header. Then the rows below
        them, without `#` comments and without the row names that R adds.

    Raises:
        UserError: If the file is ambiguous, or a row has more cells than the header.
    """
    header: list[str] = []
    rows: Rows = []
    for line, cells in csv_rows(text, _delimiter_of(text)):
        names = _as_names(cells)
        if not (header and rows) and is_header(names):
            header = names
            rows = []  # they were titles
        elif not _is_comment(cells):
            rows.append((line, cells))
    if header and _has_row_names(text, header, rows):
        return header, [(line, cells[1:]) for line, cells in rows]
    for line, cells in rows:
        if header and len(cells) > len(header):
            raise UserError(
                f"line {line} has {len(cells)} cells, but the header names {len(header)}. "
                "Name every column, and quote any cell that holds the delimiter."
            )
    return header, rows


def csv_rows(text: str, delimiter: str) -> Rows:
    """Split CSV text into rows.

    Args:
        text: The whole file, with `\\n` line ends.
        delimiter: What parts its cells.

    Returns:
        The rows that are not empty, without their trailing empty cells. Cells are stripped, and
        numbers are spelled as `float` reads them.

    Raises:
        UserError: If a quote is not closed, or a number may have a thousands mark.
    """
    lines = [line.strip(" ") + "\n" for line in text.split("\n")]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    line = 1
    try:
        for record in reader:
            cells = [_with_plain_minus(cell.strip()) for cell in record]
            if delimiter == " " and cells[:1] == ["#"]:  # the mark of a comment is no cell
                cells[:2] = [" ".join(cells[:2])]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"line {line}: a quote is not closed properly ({error}).") from None
    _to_decimal_points(rows, delimiter)
    return rows


def _delimiter_of(text: str) -> str:
    from clevercsv import Sniffer  # slow to import, and few commands read such a file

    if "\0" in text:
        raise UserError("it holds NUL characters, so it is not UTF-8 text. Save it as UTF-8.")
    lines = [line.strip(" ") for line in text.split("\n") if not line.startswith("# ")]
    sample = "\n".join([*filter(None, lines)][:_SAMPLED_LINES])
    if not sample:
        return ","
    dialect = Sniffer().sniff(sample, _DELIMITERS)
    if dialect is None or (dialect.delimiter == "," and _BLANKS_AND_COMMAS.search(sample)):
        raise UserError(
            "its cells could be parted in more than one way. Part them by commas, write decimals "
            "with points, and quote any cell that holds a comma."
        )
    return dialect.delimiter or ","  # a single column has none


def _as_names(cells: list[str]) -> list[str]:
    """`numpy.savetxt` writes its header as a comment, and parted as it was given."""
    names = [cell.lower() for cell in cells]
    names[0] = names[0].lstrip("# ")
    return re.split(r"[,;\s]+", names[0]) if len(names) == 1 else names


def _is_comment(cells: list[str]) -> bool:
    """A row of numbers may start with `#1`, or with a spreadsheet's `#DIV/0!`."""
    is_marked = cells[0].startswith(("#", "```"))
    return cells[0].startswith("# ") or (is_marked and not any(map(_NUMBER.fullmatch, cells)))


def _has_row_names(text: str, header: list[str], rows: Rows) -> bool:
    """R starts each row with its number in quotes, and gives that column no name."""
    lines = text.split("\n")
    return all(
        len(cells) == len(header) + 1 and re.match(r'"\d+".[^"]', lines[line - 1])
        for line, cells in rows
    )


def _with_plain_minus(cell: str) -> str:
    if _TYPESET_MINUS not in cell:
        return cell
    plain = cell.replace(_TYPESET_MINUS, "-")
    return plain if _NUMBER.fullmatch(plain) else cell


def _to_decimal_points(rows: Rows, delimiter: str) -> None:
    """`1,234` is refused where a point is a decimal mark, and `1.234` where a comma is."""
    if not any("," in cell and _NUMBER.fullmatch(cell) for _, cells in rows for cell in cells):
        return
    numbers = [cell for _, cells in rows for cell in cells if _NUMBER.fullmatch(cell)]
    has_decimal_commas = any(
        "," in number and not _MAYBE_THOUSANDS.fullmatch(number) for number in numbers
    )
    doubtful_marks = {"."} if has_decimal_commas else set()
    if any("." in number for number in numbers) or (delimiter == "," and not has_decimal_commas):
        doubtful_marks.add(",")
    for line, cells in rows:
        for index, cell in enumerate(cells):
            if _MAYBE_THOUSANDS.fullmatch(cell) and doubtful_marks.intersection(cell):
                raise UserError(
                    f"line {line}: {cell} may be a decimal or have a thousands mark. "
                    "Write numbers without thousands marks."
                )
            if _NUMBER.fullmatch(cell):
                cells[index] = cell.replace(",", ".")
