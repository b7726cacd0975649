"""CSV files, as spreadsheets and people write them."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from itertools import islice

from msgspec import Struct

from numawise.formats.files.text import OR_CP1252, decode_text
from numawise.model.errors import InputError, quoted

MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
_DELIMITERS = ",;\t|"
_TITLE_LINES = 30
_BLANKS = frozenset(("", "-", "na", "n/a", "nan", "null", "none", "#n/a"))
_TOTALS = ("total", "totals", "sum", "grand total")
_SPACING = re.compile(r"(?<=[0-9])[\s'\u2019_](?=[0-9]{3})")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}((?:\1[0-9]{3})*)(?:(?!\1)[.,]([0-9]+))?")
_NUMBER = re.compile(r"[0-9]{1,20}(?:\.[0-9]{0,20})?(?:[eE]\+?[0-9]{1,2})?|\.[0-9]{1,20}")


class Table(Struct, frozen=True):
    columns: tuple[str, ...]
    """Column names are in lower case, with underscores between words."""
    rows: list[tuple[int, dict[str, str]]]
    """Each row is its line number and its cells by column name. Blank cells are left out."""
    delimiter: str

    def number(self, text: str) -> Fraction:
        """Parse a number of 0 or more. Refuse a separator that may mark thousands or decimals."""
        if len(text) < 20 and text.isascii() and text.isdigit():
            return Fraction(int(text))
        plain = _SPACING.sub("", text.removeprefix("+"))
        if grouped := _GROUPED.fullmatch(plain):
            mark, more, decimals = grouped.groups()
            if not (more or decimals or mark == self.delimiter):
                raise InputError(
                    f"the {mark!r} in {quoted(text)} may mark thousands or decimals:"
                    " save the numbers without thousands separators or trailing zeros"
                )
            plain = plain.replace(mark, "")
        if not _NUMBER.fullmatch(plain := plain.replace(",", ".")):
            raise InputError(f"{quoted(text)} is not a number of 0 or more")
        return Fraction(plain)


def parse_table(data: bytes, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Parse CSV, or return None if no line near the top is a header."""
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_ROWS + _TITLE_LINES:
        raise InputError(f"past the limit of {MAX_ROWS:,} rows")
    text = unicodedata.normalize("NFKC", decode_text(data, OR_CP1252))
    for skipped, line in enumerate(islice(io.StringIO(text), _TITLE_LINES)):
        for delimiter in _DELIMITERS:
            columns = [_column(cell) for cell in line[:10_000].split(delimiter)]
            if is_header(columns):
                return _table(list(_rows(text, delimiter, skipped)), delimiter)
    return None


def _column(cell: str) -> str:
    words = re.sub("(?<=[a-z]{2})(?=[A-Z][a-z])", " ", cell)  # camelCase, but not MiB
    return "_".join(re.findall("[a-z0-9]+", words.lower()))


def _rows(text: str, delimiter: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text.rstrip("\x1a\0")), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {skipped + reader.line_num}: not valid CSV: {error}") from None


def _table(rows: list[tuple[int, list[str]]], delimiter: str) -> Table:
    (_, header), *body = rows
    if any(header[MAX_COLUMNS:]):
        raise InputError(f"past the limit of {MAX_COLUMNS:,} columns")
    columns = tuple(map(_column, header[:MAX_COLUMNS]))
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise InputError(f"the column {repeated[0]} is there twice")
    named = max(i for i, name in enumerate(columns, 1) if name)
    found = []
    for line, cells in body:
        first = next(filter(None, cells))
        if cells == header or first.startswith(("#", "```")) or first.lower() in _TOTALS:
            continue
        cut_short = line == body[-1][0] and len(cells) < named <= len(body[0][1])
        if cut_short or any(cells[len(columns) :]):
            raise InputError(f"line {line} has {len(cells)} cells, and the header {named}")
        found.append((line, _filled(dict(zip(columns, cells, strict=False)))))
    return Table(columns, found, delimiter)


def _filled(row: Mapping[str, str]) -> dict[str, str]:
    return {name: cell for name, cell in row.items() if cell.lower() not in _BLANKS}
