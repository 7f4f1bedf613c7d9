"""Reads named columns from a CSV file, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import TypeAlias, TypeVar

from berth.api.codec.files import display_name, read_file
from berth.api.errors import MAX_PROBLEMS, FieldError, InputError, Problem, did_you_mean

T = TypeVar("T")
# Each row that is not blank, with the line on which it starts.
Rows: TypeAlias = Iterator[tuple[int, list[str]]]

_DELIMITERS = ",;\t"
HEADER_WITHIN = 20
_NUMBER = re.compile(r"[0-9]{1,18}([.,][0-9]{1,18})?([eE]\+?[0-9]{1,2})?")
# 1.000 is one in some countries, and a thousand in others.
_AMBIGUOUS = re.compile(r"[0-9]{1,3}[.,][0-9]{3}")


@dataclass(frozen=True)
class CsvRow:
    """A row's cells, by the name of their column."""

    cells: dict[str, str]

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str, most: int) -> int:
        text = self.text(column)
        is_number = _NUMBER.fullmatch(text) and not _AMBIGUOUS.fullmatch(text)
        if not is_number or (value := Decimal(text.replace(",", "."))) != int(value):
            found = f'"{text}" is not a whole number of 0 or more' if text else "is empty"
            raise FieldError(column, found, "write digits alone, with no separator or unit")
        if value > most:
            raise FieldError(column, f"{text} is more than {most}")
        return int(value)


def read_table(
    path: str, required: Sequence[str], optional: Sequence[str], parse: Callable[[CsvRow], T]
) -> list[T]:
    """`parse` raises a FieldError whose field is the column."""
    name = display_name(path)
    return parse_table(name, csv_rows(name, read_text(path), required), required, optional, parse)


def csv_rows(name: str, text: str, wanted: Sequence[str]) -> Rows:
    """From the header on, which is the early row that has the most of the wanted columns."""
    delimiter, header_line = _find_header(name, text, wanted)
    # Unless strict, a quote left open would swallow the rows below it without a word.
    return (row for row in _rows(name, text, delimiter, strict=True) if row[0] >= header_line)


def column_names(cells: Iterable[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]


def parse_table(
    name: str,
    rows: Rows,
    required: Sequence[str],
    optional: Sequence[str],
    parse: Callable[[CsvRow], T],
) -> list[T]:
    """The first row is the header."""
    header_line, written = next(rows)
    header = column_names(written)
    _check_header(f"{name}: line {header_line}", header, required, optional)
    parsed: list[T] = []
    problems: list[Problem] = []
    for line, cells in rows:
        if cells == written:  # Files that were joined.
            continue
        if len(problems) >= MAX_PROBLEMS:
            break
        if any(cells[len(header) :]):
            message = f"has {len(cells)} cells, but the header has {len(header)}"
            problems.append(Problem(f"{name}: line {line}", message))
            continue
        try:
            parsed.append(parse(CsvRow(dict(zip(header, cells, strict=False)))))
        except FieldError as error:
            where = f"{name}: line {line}, column {header.index(error.field) + 1} ({error.field})"
            problems.append(Problem(where, error.message, error.hint))
    if problems:
        raise InputError(*problems)
    if not parsed:
        raise InputError(Problem(name, "has no row below its header"))
    return parsed


def read_text(path: str) -> str:
    name, content = display_name(path), read_file(path)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        problem = Problem(f"{name}: line {line}", "is not UTF-8 text", "save it as CSV in UTF-8")
        raise InputError(problem) from None


def _rows(name: str, text: str, delimiter: str, *, strict: bool = False) -> Rows:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        hint = "a cell that opens with a quote must end with one"
        raise InputError(Problem(f"{name}: line {line}", f"is not CSV: {error}", hint)) from None


def _find_header(name: str, text: str, required: Sequence[str]) -> tuple[str, int]:
    """The delimiter and the early row that give the most of the required columns."""
    candidates = [
        (delimiter, line, column_names(cells))
        for delimiter in _DELIMITERS
        for line, cells in islice(_rows(name, text, delimiter), HEADER_WITHIN)
    ]
    if not candidates:
        raise InputError(Problem(name, "is empty"))
    return max(candidates, key=lambda each: len(set(required).intersection(each[2])))[:2]


def _check_header(
    where: str, header: list[str], required: Sequence[str], optional: Sequence[str]
) -> None:
    others = [each for each in header if each not in (*required, *optional)]
    problems = [
        Problem(where, f'the column "{column}" appears more than once')
        for column in (*required, *optional)
        if header.count(column) > 1
    ]
    # An optional column that is misspelt would change the result without a word.
    misspelt = [each for each in optional if each not in header and did_you_mean(each, others)]
    if missing := [*(each for each in required if each not in header), *misspelt]:
        hint = f"the columns that berth reads are {', '.join((*required, *optional))}"
        problems.append(Problem(where, f"the header lacks {', '.join(missing)}", hint))
    if problems:
        raise InputError(*problems)
