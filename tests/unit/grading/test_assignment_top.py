"""Settings that lie below an assignment's top are never passed over in silence."""

import pytest

from sandpool.grading import GradingError
from sandpool.grading.assignments.loader import load_assignment
from tests.support.grading import PAIRS, write, zipped

SETTINGS = 'hidden = ["1"]\n[points]\n"*" = 3\n'


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def summary(assignment):
    return sorted((test.points, test.hidden) for test in assignment.tests)


@pytest.mark.parametrize("folder", ["lab", "labs/one"])
@pytest.mark.parametrize("name", ["assignment.toml", "Assignment.toml.txt", "problem.yaml"])
def test_a_folder_above_the_assignment_is_refused_and_the_right_one_named(tmp_path, folder, name):
    course = write(tmp_path / "course", under(folder, {**PAIRS, name: ""}))

    with pytest.raises(GradingError, match=f"holds {folder}/{name}.*; give the folder {folder},"):
        load_assignment(course)


def test_a_zip_may_wrap_its_assignment_but_not_hold_it_among_other_things(tmp_path):
    lab = under("lab", {**PAIRS, "assignment.toml": SETTINGS})
    write(tmp_path, {"wrapped.zip": zipped(lab), "mixed.zip": zipped({**lab, "notes.txt": ""})})

    assert summary(load_assignment(tmp_path / "wrapped.zip")) == [(3, False), (3, True)]
    with pytest.raises(GradingError, match="unpack it and give the folder lab,"):
        load_assignment(tmp_path / "mixed.zip")


def test_settings_at_the_top_decide_whatever_lies_below(tmp_path):
    files = {**PAIRS, "assignment.toml": SETTINGS, "archive/assignment.toml": "timeout_s = 9"}

    assignment = load_assignment(write(tmp_path / "lab", files))

    assert (summary(assignment), assignment.timeout_s) == ([(3, False), (3, True)], 5)


def test_a_students_file_of_that_name_is_no_setting(tmp_path):
    lab = write(tmp_path / "lab", {**PAIRS, "handed-in/ann/assignment.toml": SETTINGS})

    assignment = load_assignment(lab, skip=[lab.resolve() / "handed-in"])

    assert summary(assignment) == [(1, False), (1, True)]
