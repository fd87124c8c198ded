"""A CSV file whose cells can be changed while every other byte stays as it was."""

import re
from dataclasses import dataclass

from sandpool.text import Decoded

SEPARATORS = (",", ";", "\t", "|")
_CELL = '((?:\ufeff|\xef\xbb\xbf)? *"(?:[^"]|"")*+"[^S\r\n]*|[^S\r\n]*)(S|\r*\n|\r|\\Z)'
"""A cell and what ends it. `S` stands for the separator."""


@dataclass
class Row:
    """One CSV record. Indexing gives a cell's text, unquoted and trimmed."""

    sheet: "Sheet"
    line: int
    raw: list[str]
    """With their quotes, as read by `Sheet.raw_codec`."""
    ending: str

    def __getitem__(self, column: int | None) -> str:
        cell = self.raw[column] if column is not None and column < len(self.raw) else ""
        cell = cell.encode(self.sheet.raw_codec).decode(self.sheet.encoding, "replace")
        cell = cell.replace("\ufeff", "").strip()
        if len(cell) > 1 and cell[0] == cell[-1] == '"':
            cell = cell[1:-1].replace('""', '"')
        return " ".join(cell.split())

    @property
    def cells(self) -> list[str]:
        return [self[column] for column in range(len(self.raw))]


class Sheet:
    """A file split into rows at one separator."""

    def __init__(self, data: bytes, found: Decoded, separator: str) -> None:
        """Raises `UnicodeDecodeError` for damaged UTF-16 or UTF-32."""
        self.separator = separator
        self.encoding = found.encoding
        if found.encoding in ("utf-16", "utf-32"):  # Keep the byte order and its mark.
            self.encoding += "-le" if data.startswith(b"\xff") else "-be"
        # Latin-1 carries any bytes unchanged, whereas a code page such as cp932 would alter some.
        self.raw_codec = self.encoding if found.is_wide else "latin-1"
        self.rows: list[Row] = []
        raw, line = [], 1
        pattern = _CELL.replace("S", re.escape(separator))
        for cell in re.finditer(pattern, data.decode(self.raw_codec)):
            raw.append(cell[1])
            if cell[2] != separator:
                self.rows.append(Row(self, line, raw, cell[2]))
                line += 1 + sum(each.count("\n") for each in raw)
                raw = []
            if not cell[2]:
                break

    def write(self, row: Row, column: int, text: str) -> None:
        row.raw += [""] * (column + 1 - len(row.raw))
        quoted = self.separator in text or row.raw[column].startswith('"')
        row.raw[column] = f'"{text}"' if quoted else text

    def encode(self) -> bytes:
        lines = (self.separator.join(row.raw) + row.ending for row in self.rows)
        return "".join(lines).encode(self.raw_codec)
