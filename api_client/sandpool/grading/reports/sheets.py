"""A CSV file whose cells can be changed while every other byte stays as it was."""

import codecs
import re
from dataclasses import dataclass

SEPARATORS = (",", ";", "\t", "|")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


@dataclass
class Row:
    """One CSV record. Indexing gives a cell's text, unquoted and trimmed."""

    line: int
    raw: list[str]
    """With their quotes."""
    ending: str

    def __getitem__(self, column: int | None) -> str:
        cell = self.raw[column] if column is not None and column < len(self.raw) else ""
        cell = cell.replace("\ufeff", "").strip()
        if len(cell) > 1 and cell[0] == cell[-1] == '"':
            cell = cell[1:-1].replace('""', '"')
        return " ".join(cell.split())

    @property
    def cells(self) -> list[str]:
        return [self[column] for column in range(len(self.raw))]


@dataclass
class Sheet:
    """The rows, with what is needed to write them back."""

    rows: list[Row]
    separator: str
    encoding: str

    def write(self, row: Row, column: int, text: str) -> None:
        row.raw += [""] * (column + 1 - len(row.raw))
        quoted = self.separator in text or row.raw[column].startswith('"')
        row.raw[column] = f'"{text}"' if quoted else text

    def encode(self) -> bytes:
        lines = (self.separator.join(row.raw) + row.ending for row in self.rows)
        return "".join(lines).encode(self.encoding)


def decode(data: bytes) -> tuple[str, str]:
    """The text, with any byte order mark, and an encoding that gives the same bytes again."""
    marked = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    zeros = data[:200]
    unmarked = ["utf-16-le" if zeros[1::2].count(0) > zeros[::2].count(0) else "utf-16-be"]
    for encoding in [*(marked or unmarked * (0 in zeros)), "utf-8", "cp1252"]:
        try:
            return data.decode(encoding), encoding
        except UnicodeError:
            continue
    return data.decode("latin-1"), "latin-1"


def split(text: str, separator: str) -> list[Row]:
    """Split into rows losslessly: joined again, they are exactly `text`."""
    cell = re.compile(
        '(\ufeff? *"(?:[^"]|"")*+"[^S\r\n]*|[^S\r\n]*)(S|\r*\n|\r|\\Z)'.replace(
            "S", re.escape(separator)
        )
    )
    rows: list[Row] = []
    raw, line = [], 1
    for found in cell.finditer(text):
        raw.append(found[1])
        if found[2] != separator:
            rows.append(Row(line, raw, found[2]))
            line += 1 + sum(each.count("\n") for each in raw)
            raw = []
        if not found[2]:
            break
    return rows
