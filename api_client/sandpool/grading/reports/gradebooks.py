"""Reads a Canvas gradebook or a Moodle worksheet, and fills in one column of it."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from sandpool.grading.errors import GradingError, some
from sandpool.grading.reports.sheets import SEPARATORS, Row, Sheet
from sandpool.grading.strings import number, squashed
from sandpool.grading.submissions.roster import Origin
from sandpool.text import decode

_HEADER_WITHIN_ROWS = 30
_ASSIGNMENT = re.compile(r"(.*?)[ _]*[(\uff08](\d+)[)\uff09]")
# Three decimals may be a thousands separator, as in 1,000.
_CLEAR_NUMBER = re.compile(
    r"\d{1,9}([.,](\d{1,2}|\d{4,9}|\d\d0(?<!000)))?|\d([.,]\d{1,15})?[eE][-+]?0?\d"
)
_PARTICIPANT = r"[^\W\d][^\d,;\t|\"]*"
"""The word before Moodle's number, in any language. Under English headings it is optional."""
_OTHER_IDS = ("sisuserid", "sisloginid", "integrationid", "emailaddress", "idnumber", "username")


@dataclass(frozen=True, eq=False)
class Person:
    """A student's row."""

    row: Row
    name: str
    id: str
    other_ids: list[str] = field(default_factory=list)
    group: str = ""
    late: bool = False


@dataclass
class Gradebook:
    """A parsed gradebook, and the column to fill in."""

    origin: Origin
    sheet: Sheet
    people: list[Person]
    column: int
    column_name: str
    out_of_text: str
    """The column's maximum score, as written."""
    warnings: list[str] = field(default_factory=list)

    @property
    def out_of(self) -> float | None:
        text = unicodedata.normalize("NFKC", self.out_of_text).replace(" ", "")
        if not text or (self.origin == "canvas" and not re.search(r"\d", text)):
            return None
        if not _CLEAR_NUMBER.fullmatch(text):
            raise GradingError(
                f"The gradebook says that {self.column_name!r} is out of {self.out_of_text[:40]!r}"
                ", which is no clear number; write it without a thousands separator or a unit."
            )
        return float(text.replace(",", ".")) or None

    def filled(self, scores: Mapping[Person, float], max_score: float) -> bytes:
        """The file with these scores entered, scaled to the column's maximum."""
        out_of, comma = self.out_of, self._has_decimal_commas()
        scale = out_of / max_score if out_of and max_score else 1
        if out_of is None:
            self.warnings.append(
                f"The gradebook does not say what {self.column_name!r} is out of, so it has scores "
                f"out of {number(max_score)}."
            )
        elif scale != 1:
            self.warnings.append(
                f"{self.column_name!r} is out of {number(out_of)} in the gradebook, so scores "
                f"out of {number(max_score)} were scaled to that."
            )
        replaced = []
        for person, score in scores.items():
            text, before = number(round(score * scale, 2)), person.row[self.column]
            if before.upper() == "EX":  # Canvas's mark for a student who is excused.
                self.warnings.append(f"{person.name} is excused in the gradebook, and stays so.")
                continue
            if before not in ("", "-") and _plain_number(before) != text:
                replaced.append(f"{person.name} ({before})")
            self.sheet.write(person.row, self.column, text.replace(".", ",") if comma else text)
        if replaced:
            self.warnings.append(f"Replaced earlier grades in the gradebook: {some(replaced)}.")
        return self.sheet.encode()

    def _has_decimal_commas(self) -> bool:
        cells = [self.out_of_text, *(cell for row in self.sheet.rows for cell in row.cells)]
        marks = (found[1] for cell in cells if (found := re.fullmatch(r"\d+([.,])\d\d?", cell)))
        return next(marks, "," if self.sheet.separator == ";" else ".") == ","


def read_gradebook(data: bytes, title: str, column: str | None = None) -> Gradebook:
    """The column is `column`, else the only assignment's, else the one called `title`."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise GradingError("The gradebook is a spreadsheet's own file; save it as CSV.")
    found = decode(data)
    try:
        options = [Sheet(data, found, separator) for separator in SEPARATORS]
    except UnicodeError as error:
        raise GradingError(f"The gradebook is not valid text ({error}); export it again.") from None
    for read in (_canvas, _moodle):
        for sheet in options:
            for at in range(min(len(sheet.rows), _HEADER_WITHIN_ROWS)):
                if book := read(sheet, at, title, column):
                    if not found.is_unicode:
                        book.warnings.append(
                            f"The gradebook was read as {found.encoding}; if names look wrong, "
                            "save it as UTF-8."
                        )
                    return _checked(book, sheet.rows[at])
    raise GradingError(
        "The gradebook has neither Canvas's columns (Student, ID) nor Moodle's (Identifier, "
        "Grade); export it from Canvas's Grades page, or download Moodle's grading worksheet."
    )


def _checked(book: Gradebook, header: Row) -> Gradebook:
    if not book.people:
        raise GradingError("The gradebook lists no students; download it again.")
    seen: dict[str, Person] = {}
    for person in book.people:
        if any(person.row.cells[len(header.raw) :]):
            raise GradingError(
                f"Line {person.row.line} of the gradebook has more cells than its header; put "
                "quotes around any cell that holds the separator."
            )
        if person.id and seen.setdefault(person.id, person) is not person:
            raise GradingError(
                f"Lines {seen[person.id].row.line} and {person.row.line} of the gradebook have "
                f"the same id, {person.id[:40]}; remove one."
            )
    _ = book.out_of  # An unclear number should stop the run before it starts.
    return book


def _canvas(sheet: Sheet, at: int, title: str, column: str | None) -> Gradebook | None:
    header, rows = sheet.rows[at].cells, sheet.rows[at + 1 :]
    keys = [squashed(cell) for cell in header]
    names = [keys.index(key) for key in ("student", "lastname", "firstname") if key in keys]
    if "id" not in keys or not names:
        return None
    chosen = _named(header, column) if column else _assignment(header, title)
    people, out_of = [], ""
    for row in rows:
        name, id = ", ".join(filter(None, (row[each] for each in names))), row[keys.index("id")]
        others = _other_ids(keys, row)
        if squashed(name) == "pointspossible":
            out_of = row[chosen]
        elif (id or others) and row.cells != header:
            people.append(Person(row, name, _plain_id(id), others))
        elif not out_of and not people and re.search(r"\d", row[chosen]):
            out_of = row[chosen]  # The same row, in another language.
    return Gradebook("canvas", sheet, people, chosen, header[chosen], out_of)


def _assignment(header: list[str], title: str) -> int:
    found = {at: m[1] for at, cell in enumerate(header) if (m := _ASSIGNMENT.fullmatch(cell))}
    same = [at for at, name in found.items() if squashed(name) == squashed(title)]
    if len(same or found) == 1:
        return min(same or found)
    if not found:
        raise GradingError(
            "The gradebook has no assignment's column, such as 'Lab 1 (123)'; create the "
            "assignment in Canvas and export again, or name a column with --gradebook-column."
        )
    raise GradingError(
        f"The gradebook has several assignments, and not just one is called {title!r}; choose "
        f"with --gradebook-column from {some((repr(header[at]) for at in found), 12)}."
    )


def _named(header: list[str], column: str) -> int:
    """Find a column by its whole heading, its title or its Canvas number."""
    found = []
    for at, cell in enumerate(header):
        parts = _ASSIGNMENT.fullmatch(cell)
        names = [cell, *(parts.groups() if parts else ())]
        if squashed(column) in [squashed(name) for name in names if name]:
            found.append(at)
    if len(found) != 1:
        raise GradingError(
            f"The gradebook has {len(found) or 'no'} columns called {column!r}; choose from "
            f"{some((repr(cell) for cell in header if cell), 20)}."
        )
    return found[0]


def _moodle(sheet: Sheet, at: int, _title: str, column: str | None) -> Gradebook | None:
    header = sheet.rows[at].cells
    keys = [squashed(cell) for cell in header]
    rows = [row for row in sheet.rows[at + 1 :] if any(row.cells) and row.cells != header]
    english = "identifier" in keys and "grade" in keys
    first = keys.index("identifier") if english else next((n for n, k in enumerate(keys) if k), 0)
    pattern = rf"(?:{_PARTICIPANT}){'?' * english}(\d+)"
    ids = [(row, found[1]) for row in rows if (found := re.fullmatch(pattern, row[first]))]
    if not english and (sum(map(bool, keys)) < 4 or not ids or ids[0][0] is not rows[0]):
        return None
    where = {key: keys.index(key) for key in keys}
    most = where.get("maximumgrade") if english else _constant_number([row for row, _ in ids])
    if column is None and not english and most is None:
        return None
    chosen = _named(header, column) if column else where["grade"] if english else (most or 0) - 1
    name = where.get("fullname") if english else first + 1
    people = []
    for row, id in ids:
        cells = dict(zip(keys, row.cells, strict=False))
        late = re.search(r"\blate\b", cells.get("status", ""), re.IGNORECASE) is not None
        group = cells.get("group", "")
        people.append(Person(row, row[name], id, _other_ids(keys, row), group, late))
    out_of = next(filter(None, (row[most] for row, _ in ids)), "")
    return Gradebook("moodle", sheet, people, chosen, header[chosen], out_of)


def _constant_number(rows: list[Row]) -> int | None:
    """Find the maximum's column in any language: it is constant, and follows the grade."""
    for column in reversed(range(2, len(rows[0].raw))):
        values = {row[column] for row in rows}
        if len(values) == 1 and re.fullmatch(r"\d+([.,]\d+)?", min(values)):
            grades = (row[column - 1] for row in rows)
            return column if all(re.fullmatch(r"[\d.,-]*", grade) for grade in grades) else None
    return None


def _other_ids(keys: list[str], row: Row) -> list[str]:
    cells = zip(keys, row.cells, strict=False)
    found = [_plain_id(cell) for key, cell in cells if cell and (key in _OTHER_IDS or "@" in cell)]
    return found + [each.partition("@")[0] for each in found if "@" in each]


def _plain_id(cell: str) -> str:
    """Spreadsheets write the id 1001 as 1001.0, 1,001, '1001 or ="1001"."""
    cell = unicodedata.normalize("NFKC", cell).lstrip("'=").strip('"')
    if re.fullmatch(r"\d{1,3}([,.' ]\d{3})+", cell):
        return re.sub(r"\D", "", cell)
    return re.sub(r"^(\d+)[.,]00?$", r"\1", cell)


def _plain_number(cell: str) -> str:
    try:
        return number(float(cell.replace(",", ".")))
    except ValueError:
        return cell
