"""The numbers in a text table, as spreadsheets, pandas and NumPy save it."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.steps import Array

_CHUNK_CELLS = 2**13
_TITLE_LINES = 100
_OTHER_MARK = {".": ",", ",": "."}
_WORDS = {"": "nan", "true": "1", "false": "0", "yes": "1", "no": "0"}
_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{}\s']\d{{3}})+(?:[{}]\d*)?"
_AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # a fraction, or thousands?


class NumberFormat(NamedTuple):
    """How one file writes numbers."""

    decimal: str | None  # None if the cells do not settle it
    groups_thousands: bool = False

    def number(self, cell: str) -> float:
        """Raises a ValueError that says what is wrong with the cell."""
        cell = cell.strip().lower().translate(_TYPOGRAPHY)
        decimal = self.decimal or "."
        other = _OTHER_MARK[decimal]
        if re.fullmatch(_GROUPED.format(other, decimal), cell):
            if re.fullmatch(_AMBIGUOUS, cell) and not self.groups_thousands:
                raise ValueError(
                    "which may be a fraction or thousands. Save the table with decimal points, "
                    "and without thousands separators"
                )
            cell = re.sub(rf"[{other}\s']", "", cell)
        try:
            return float(_WORDS.get(cell, cell.replace(",", ".")))
        except ValueError:
            raise ValueError("not a number") from None


def _delimiter_in(line: str) -> str:
    return next((mark for mark in "\t;,|" if mark in line), " ")


class Sheet:
    """The table starts at the first line with several headings that match `header_pattern`."""

    def __init__(self, path: Path, header_pattern: re.Pattern[str]) -> None:
        self.path = path
        with self._text() as file:
            for number, text in enumerate(islice(file, _TITLE_LINES), 1):
                line = text.strip("\r\n").removeprefix("#").strip(" ").lower()
                self._delimiter = _delimiter_in(line)
                self.headings: list[str] = [cell.strip() for cell in next(self._split([line]))]
                if sum(bool(header_pattern.fullmatch(heading)) for heading in self.headings) > 1:
                    self._titles = number
                    if text.startswith("#"):  # NumPy writes the heading as it was typed
                        self._delimiter = _delimiter_in(next(file, ""))
                    return
        raise TiltyardError(
            f"{path} has no line of headings such as obs_0_0, and continuous_0 or discrete_0. "
            "Name its columns so."
        )

    def numbers(self, columns: Sequence[int]) -> Iterator[tuple[list[int], Array]]:
        """Some rows at a time: their line numbers, and these columns. An empty cell is NaN."""
        style = self._detect_format(columns)
        for lines, cells in self._chunks(columns):
            yield lines, self._convert(lines, cells, columns, style)

    def _convert(
        self, lines: list[int], cells: list[list[str]], columns: Sequence[int], style: NumberFormat
    ) -> Array:
        if style.decimal != ",":
            with suppress(ValueError):  # plain numbers need no parsing cell by cell
                return np.array(cells, np.float64)
        rows = zip(lines, cells, strict=True)
        return np.array([self._parse(line, row, columns, style) for line, row in rows])

    def _parse(
        self, line: int, cells: list[str], columns: Sequence[int], style: NumberFormat
    ) -> list[float]:
        numbers = []
        for column, cell in zip(columns, cells, strict=True):
            try:
                numbers.append(style.number(cell))
            except ValueError as error:
                raise TiltyardError(
                    f"{self.path}, line {line}: {self.headings[column]} is '{cell}', {error}."
                ) from None
        return numbers

    def _detect_format(self, columns: Sequence[int]) -> NumberFormat:
        """Infer the decimal mark from the unambiguous cells."""
        texts = ("\n".join(map("\n".join, cells)) for _, cells in self._chunks(columns))
        decimals: set[str] = set()
        grouped = has_commas = False
        for text in texts:
            has_commas |= "," in text
            if "," not in text and "." in decimals:
                continue
            for cell in set(text.translate(_TYPOGRAPHY).split()):
                if (marks := re.findall("[.,]", cell)) and not re.fullmatch(_AMBIGUOUS, cell):
                    repeated = marks.count(marks[-1]) > 1
                    decimals.add(_OTHER_MARK[marks[-1]] if repeated else marks[-1])
                    grouped |= len(marks) > 1
        if not decimals:  # semicolon delimiters suggest decimal commas
            return NumberFormat("," if self._delimiter == ";" and has_commas else None)
        return NumberFormat(decimals.pop(), grouped) if len(decimals) == 1 else NumberFormat(None)

    def _chunks(self, columns: Sequence[int]) -> Iterator[tuple[list[int], list[list[str]]]]:
        rows = self._rows()
        while chunk := list(islice(rows, _CHUNK_CELLS // len(self.headings) + 1)):
            yield [line for line, _ in chunk], [[row[c] for c in columns] for _, row in chunk]

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width = max(column for column, heading in enumerate(self.headings) if heading) + 1
        with self._text() as file:
            reader = self._split(islice(file, self._titles, None))
            for cells in reader:
                line = self._titles + reader.line_num
                if not "".join(cells).strip():
                    continue
                # A cell too many or too few would move the rest under the wrong headings.
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise TiltyardError(
                        f"{self.path}, line {line}: {len(cells)} cells under {width} headings. "
                        "Give each column a heading, and each line all its cells."
                    )
                yield line, cells

    def _split(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        with self.path.open("rb") as raw:
            encoding = json.detect_encoding(raw.read(4))
        try:  # numbers and headings are ASCII, so other text need not come out right
            with self.path.open(encoding=encoding, errors="replace", newline="") as file:
                yield file
        except csv.Error as error:
            raise TiltyardError(
                f"{self.path} is not readable as a table ({error}). Save it as CSV."
            ) from error
