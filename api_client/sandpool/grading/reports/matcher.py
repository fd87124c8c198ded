"""Finds each submission's row in a gradebook. A doubtful match is no match."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sandpool.grading.errors import some
from sandpool.grading.reports.gradebooks import Gradebook, Person
from sandpool.grading.strings import squashed, words
from sandpool.grading.submissions.roster import Submission


class Matches(NamedTuple):
    rows: list[list[Person]]
    """For each submission: one person, a team's members, or nobody."""
    absent: list[Person]
    warnings: list[str]


def match(submissions: Sequence[Submission], book: Gradebook) -> Matches:
    index = _Index(book)
    rows = [index.by_id(submission) for submission in submissions]
    taken = {person for found in rows for person in found}
    doubtful: set[Person] = set()
    warnings = []
    for at, submission in enumerate(submissions):
        namesakes = [] if rows[at] else index.names[squashed(submission.student)]
        found = [person for person in namesakes if person not in taken]
        if len(found) > 1:
            doubtful.update(found)
        elif found:
            rows[at] = found
            if submission.origin == book.origin:
                warnings.append(f"{_label(submission)} matches the gradebook by name, not by id.")
    claims = Counter(person for found in rows for person in found)
    shared = {person for person, count in claims.items() if count > 1}
    rows = [[] if shared.intersection(found) else found for found in rows]
    if lost := [_label(each) for each, found in zip(submissions, rows, strict=True) if not found]:
        warnings.append(
            f"Enter by hand, having no row of their own in the gradebook: {some(lost, 50)}."
        )
    placed = doubtful.union(shared, *rows)
    return Matches(rows, [person for person in book.people if person not in placed], warnings)


def _label(submission: Submission) -> str:
    return f"{submission.student} ({submission.id})" if submission.id else submission.student


def _spellings(name: str) -> set[str]:
    """Every rotation of a name's words, since surname and given name come in either order."""
    parts = words(name)
    return {"".join(parts[at:] + parts[:at]) for at in range(len(parts))}


class _Index:
    """A gradebook's people by id, login, group and name."""

    def __init__(self, book: Gradebook) -> None:
        self._book = book
        self._ids = self._grouped(lambda person: [person.id.lstrip("0")])
        self._other_ids = self._grouped(lambda person: map(str.casefold, person.other_ids))
        self._groups = self._grouped(lambda person: [squashed(person.group)])
        self.names = self._grouped(lambda person: _spellings(person.name))

    def by_id(self, submission: Submission) -> list[Person]:
        name, origin = submission.student, self._book.origin
        if submission.origin == "plain":
            found = self._ids[name.lstrip("0")] or self._other_ids[name.casefold()]
            return found if len(found) == 1 else []
        if submission.origin != origin:
            return []
        if team := self._groups[squashed(name)]:
            return team
        found = self._ids[submission.id.lstrip("0")]
        # A team's number may equal somebody's participant number, so the name must agree too.
        return [p for p in found if origin == "canvas" or _may_be_called(p, name)]

    def _grouped(self, keys: Callable[[Person], Iterable[str]]) -> dict[str, list[Person]]:
        found = defaultdict(list)
        for person in self._book.people:
            for key in filter(None, set(keys(person))):
                found[key].append(person)
        return found


def _may_be_called(person: Person, name: str) -> bool:
    """Whether the names agree. Non-ASCII words are ignored, as spreadsheets mangle them."""
    own, given = ({w for w in words(each) if w.isascii()} for each in (person.name, name))
    anonymous = not own or not given or squashed(name) in squashed("".join(person.row.cells))
    return anonymous or bool(own & given) or not person.name.isascii()
