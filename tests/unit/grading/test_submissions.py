"""From a download to students, and from an archive to files."""

import io
import stat
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandpool.grading import GradingError
from sandpool.grading.archives import Member
from sandpool.grading.submissions import files as unpacking
from sandpool.grading.submissions.files import Files, Ungradable, unpack
from sandpool.grading.submissions.roster import open_submissions
from tests.support.grading import write, zipped

CANVAS = {
    "onestudent_11_501_lab_1-1.py": "",
    "onestudent_11_502_notes.txt": "",
    "twostudent_LATE_12_503_Lab.class": "",
    "threestudent_13_link.html": "",
}
FROM_CANVAS = [
    ("onestudent", "11", False, ["lab_1-1.py", "notes.txt"]),
    ("threestudent", "13", False, ["link.html"]),
    ("twostudent", "12", True, ["Lab.class"]),
]
DOWNLOADS = {
    "canvas": (CANVAS, FROM_CANVAS),
    "canvas, wrapped": (
        {f"week 1/{name}": "" for name in CANVAS} | {"__MACOSX/._x": "", ".DS_Store": ""},
        FROM_CANVAS,
    ),
    "canvas, still zipped": ({"download.zip": zipped(CANVAS)}, FROM_CANVAS),
    "canvas, anonymous": ({"LATE_anon_x7Yz_5_a.py": ""}, [("anon", "x7Yz", True, ["a.py"])]),
    "moodle": (
        {
            "E\u0301le\u0300ve Un_7_assignsubmission_file_/src/a.py": "",
            "Student Two_8_assignsubmission_file_b.py": "",
            "Student Two_8_assignsubmission_onlinetext/text.html": "",
        },
        [
            ("Élève Un", "7", False, ["src/a.py"]),
            ("Student Two", "8", False, ["b.py", "text.html"]),
        ],
    ),
    "a file or folder each": (
        {"s1/a.py": "", "s2.py.txt": "", "s10.exe": ""},
        [
            ("s1", "", False, ["a.py"]),
            ("s2", "", False, ["s2.py.txt"]),
            ("s10", "", False, ["s10.exe"]),
        ],
    ),
    "names that look like canvas's": (
        {"lab_1_2025_a.py": "", "lab_1_2025_b.py": ""},
        [(f"lab_1_2025_{s}", "", False, [f"lab_1_2025_{s}.py"]) for s in "ab"],
    ),
    "one student's project": (
        {"s1/src/a.c": "", "s1/include/a.h": ""},
        [("s1", "", False, ["include/a.h", "src/a.c"])],
    ),
}


def roster(path):
    with open_submissions(path) as found:
        return [(s.student, s.id, s.late, sorted(e.path for e in s.entries)) for s in found]


def unpacked(files):
    into = Files()
    unpack([Member(name, lambda data=data: io.BytesIO(data)) for name, data in files.items()], into)
    return into


@pytest.mark.parametrize("kind", DOWNLOADS)
def test_a_download_gives_the_same_students_zipped_or_not(tmp_path, kind):
    files, students = DOWNLOADS[kind]
    write(tmp_path, {"class.zip": zipped(files)})

    assert roster(tmp_path / "class.zip") == roster(write(tmp_path / "class", files)) == students


def test_a_zipped_folder_of_files_is_a_class_and_not_one_student(tmp_path):
    write(tmp_path, {"class.zip": zipped({"week 1/s1.py": "", "week 1/s2.py": ""})})

    assert [student for student, *_ in roster(tmp_path / "class.zip")] == ["s1", "s2"]


def test_a_student_with_an_empty_folder_is_not_dropped(tmp_path):
    write(tmp_path, {"s1/.DS_Store": "", "s2/a.py": ""})

    assert roster(tmp_path)[0] == ("s1", "", False, [])


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("gone", "no submissions at"), ("cut.zip", "is damaged"), ("empty", "holds no submissions")],
)
def test_a_download_that_cannot_be_used_is_refused(tmp_path, name, complaint):
    write(tmp_path, {"cut.zip": zipped(CANVAS)[:100], "empty/.DS_Store": ""})

    with pytest.raises(GradingError, match=complaint):
        roster(tmp_path / name)


def test_a_link_in_a_students_folder_is_not_followed(tmp_path):
    write(tmp_path, {"answers.py": "secret", "class/s1/notes.txt": b""})
    (tmp_path / "class/s1/a.py").symlink_to(tmp_path / "answers.py")
    files = Files()

    with open_submissions(tmp_path / "class") as (submission,):
        unpack(submission.entries, files)

    assert list(files.contents) == ["notes.txt"]
    assert "a.py, which is a link" in files.notes[0]


def test_archives_are_opened_inside_each_other_without_their_clutter():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("./b.py"), io.BytesIO())
    inner = zipped({"Lab\\a.py": "a", "__MACOSX/._a.py": "", "venv/x.py": "", "a.pyc": ""})

    files = unpacked({"w.ZIP": zipped({"inner.zip": inner, "more.tgz": data.getvalue()})})

    assert (files.contents, files.notes) == ({"Lab/a.py": b"a", "b.py": b""}, [])


def test_no_entry_leads_outside_its_folder():
    link = zipfile.ZipInfo("link.py")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    entries = {"../up.py": "", "/root.py": "", "C:\\x.py": "", link: "../up.py", "a.py": ""}

    files = unpacked({"w.zip": zipped(entries)})

    assert (list(files.contents), len(files.notes)) == (["a.py"], 4)


def test_archives_nest_only_so_deep():
    data = zipped({"a.py": ""})
    for _ in range(unpacking.MAX_DEPTH):
        data = zipped({"w.zip": data})

    files = unpacked({"w.zip": data})

    assert not files.contents
    assert "inside 4 others" in files.notes[0]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: {"zeros": bytes(unpacking.MAX_BYTES + 1)}, "unpacks to over 64 MiB"),
        (lambda: {f"{n}.py": "" for n in range(501)}, "over 500 files"),
        (lambda: {f"venv/{n}": "" for n in range(20_001)}, "list over 20000 files"),
        (lambda: {"Lab.class": ""}, "only the compiled Lab.class"),
    ],
)
def test_a_submission_past_a_bound_is_ungradable(make, reason):
    with pytest.raises(Ungradable, match=reason):
        unpacked({"w.zip": zipped(make())})


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, 999), st.integers(0, 255), max_size=4))
def test_a_damaged_archive_costs_nothing_beside_it(damage):
    data = bytearray(zipped({zipfile.ZipInfo("d/a.py"): "a" * 20, zipfile.ZipInfo("b.py"): "b"}))
    for at, byte in damage.items():
        data[at % len(data)] = byte

    files = unpacked({"w.zip": bytes(data), "own.txt": b"kept"})

    assert files.contents["own.txt"] == b"kept"
    assert not any(path.startswith("/") or ".." in path.split("/") for path in files.contents)
