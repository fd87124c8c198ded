"""Filling in Canvas's and Moodle's files."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandpool.grading import GradingError
from sandpool.grading.reports.gradebooks import read_gradebook
from sandpool.grading.reports.matcher import match
from sandpool.grading.reports.sheets import Sheet
from sandpool.grading.submissions.roster import Submission
from sandpool.text import decode
from tests.support.grading import DOUBLE, Course, write

CANVAS = """\
Student,ID,SIS Login ID,Section,Lab 1 (301),Lab 2 (302)
    Points Possible,,,,10.00,20.00
"Un, Élève",11,s1,A,{},7.50
"Two, Student",12,s2,A,{},
"Three, Student",13,s3,A,,
"""
MOODLE = """\
Identifiant;Nom complet;Statut;Note;Note maximale;Dernière modification (note)
Participant7;Élève Un;Remis;{};20,00;-
Participant8;Student Two;Remis;{};20,00;-
"""
BLANK = CANVAS.format("", "")
FORMS = {
    "plain": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "tabs in utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "big-endian utf-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "unmarked utf-16": lambda text: text.encode("utf-16-le"),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "a title": lambda text: f"Grades\n\n{text},,,,,\n".encode(),
    "an exponent": lambda text: text.replace("10.00", "1.00E+01").encode(),
    "ids as decimals": lambda text: text.replace(",11,", ",11.0,").encode(),
    "wide brackets": lambda text: text.replace("(", "\uff08").replace(")", "\uff09").encode(),
}


def filled(data, scores, **options):
    book = read_gradebook(data, "lab 1", **options)
    by_person = {person: scores[person.id] for person in book.people if person.id in scores}
    return book.filled(by_person, max_score=4), book.warnings


def matched(text, *submissions):
    found = match(
        [Submission(*each) for each in submissions], read_gradebook(text.encode(), "Lab 1")
    )
    return [[person.id for person in people] for people in found.rows], found


@pytest.mark.parametrize("form", FORMS)
def test_only_the_grades_change_however_the_file_was_saved(form):
    data, warnings = filled(FORMS[form](BLANK), {"11": 4, "12": 1})

    assert data == FORMS[form](CANVAS.format("10", "2.5"))
    assert "were scaled" in warnings[-1]


def test_a_moodle_worksheet_may_be_in_another_language():
    data, _ = filled(MOODLE.format("", "").encode("cp1252"), {"7": 4, "8": 0.5})

    assert data == MOODLE.format("20", "2,5").encode("cp1252")


def test_an_excused_student_stays_so_and_a_replaced_grade_is_mentioned():
    data, warnings = filled(CANVAS.format("EX", "9").encode(), {"11": 4, "12": 0})

    assert data == CANVAS.format("EX", "0").encode()
    assert "Two, Student (9)" in warnings[-1]


def test_a_gradebook_without_a_maximum_is_not_scaled_and_says_so():
    data, warnings = filled(BLANK.replace("10.00", "").encode(), {"11": 3})

    assert b"s1,A,3," in data
    assert "does not say" in warnings[0]


@pytest.mark.parametrize("column", ["Lab 2 (302)", "lab 2", "302"])
def test_another_column_can_be_chosen(column):
    assert b"s2,A,,20\n" in filled(BLANK.encode(), {"12": 4}, column=column)[0]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "neither Canvas's columns"),
        ("PK\x03\x04", "save it as CSV"),
        (BLANK.partition("\n")[0], "lists no students"),
        (BLANK.replace("Lab 1", "Lab 3"), "--gradebook-column"),
        (BLANK.replace(",12,", ",11,"), "Lines 3 and 4"),
        (BLANK.replace('"Un, Élève"', "Un, Élève"), "Line 3 .* more cells"),
        (BLANK.replace("10.00", "1.000"), "no clear number"),
    ],
)
def test_a_gradebook_that_could_be_misread_is_refused(text, complaint):
    with pytest.raises(GradingError, match=complaint):
        read_gradebook(text.encode(), "Lab 1")


def test_students_match_by_id_then_login_then_name():
    rows, found = matched(
        BLANK, ("renamed", "13", "canvas"), ("S2", "", "plain"), ("eleve_un", "", "plain")
    )

    assert (rows, found.absent, found.warnings) == ([["13"], ["12"], ["11"]], [], [])


def test_a_doubtful_match_is_no_match_and_no_absence():
    rows, found = matched(BLANK.replace("Three", "Two"), ("Student Two", "", "plain"))

    assert (rows, [person.id for person in found.absent]) == ([[]], ["11"])
    assert "Enter by hand" in found.warnings[0]


def test_a_moodle_team_reaches_its_members_and_not_the_participant_of_its_number():
    text = "Identifier,Full name,Group,Grade,Maximum Grade\n" + "".join(
        f"Participant {id},Student {id},{team},,10\n" for id, team in enumerate("ABB", 1)
    )

    assert matched(text, ("B", "1", "moodle"))[0] == [["2", "3"]]


def test_a_blank_grade_stays_blank_and_absentees_are_listed(tmp_path):
    course = Course(tmp_path, submissions={"un_11_1_a.py": DOUBLE, "two_12_2_a.pdf": ""})
    write(tmp_path, {"book.csv": BLANK})

    course.pretend(gradebook=tmp_path / "book.csv", gradebook_column="Lab 1")

    assert course.read("filled-gradebook.csv") == CANVAS.format("10", "")
    assert course.scores == {"Un, Élève": 2, "Two, Student": None}
    assert [each.student for each in course.grades.not_submitted] == ["Three, Student"]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(b'a,;" \r\n\0\xff\xfe\xc3\xa9\x81'), max_size=30).map(bytes))
def test_any_file_is_written_back_byte_for_byte(data):
    found = decode(data)
    try:
        assert Sheet(data, found, ",").encode() == data
    except UnicodeDecodeError:
        assert found.is_wide
        with pytest.raises(GradingError, match="not valid text"):
            read_gradebook(data, "Lab 1")


def test_a_code_page_with_two_codes_for_a_character_keeps_its_bytes_and_is_named():
    def saved(text):
        japanese = text.replace("Un, Élève", "高橋, さくら")
        japanese = japanese.replace(",A,", ",プログラミング入門,")
        return japanese.encode("cp932").replace("高".encode("cp932"), b"\xfb\xfc")

    data, warnings = filled(saved(BLANK), {"11": 4, "12": 1})

    assert data == saved(CANVAS.format("10", "2.5"))
    assert read_gradebook(data, "Lab 1").people[0].name == "髙橋, さくら"
    assert "read as cp932" in warnings[0]
