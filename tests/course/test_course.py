"""Each exercise, in its own lesson, with wrong answers and a right one."""

import re

import nbformat
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

import tfnb
from tests.course.answers import ANSWERS
from tests.rerun_lessons import LESSONS, WIDGET
from tfnb import course
from tfnb.course import work
from tfnb.course.checking import EXERCISES


def code_cells(lesson):
    return [cell for cell in nbformat.read(lesson, as_version=4).cells if cell.cell_type == "code"]


def exercise_in(source):
    found = re.match(r'course.check\("(\w+)"', source)
    return found and found[1]


def edited(source, answer):
    """An answer is the cell's new code, or pairs of old and new text."""
    if isinstance(answer, str):
        return (source.partition("\n")[0] + "\n") * source.startswith("%%") + answer
    for old, new in zip(answer[::2], answer[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


@pytest.fixture
def run(monkeypatch):
    """Runs a cell in a new IPython shell, with a new session and no pictures."""
    monkeypatch.setattr("tfnb.session._current", None)
    monkeypatch.setattr(work, "_SECONDS", 1)
    InteractiveShell.clear_instance()
    shell = InteractiveShell.instance()
    shell.display_formatter.active_types = ["text/plain"]

    def run_cell(source):
        outcome = shell.run_cell(source)
        outcome.raise_error()
        return outcome.result

    yield run_cell
    shell.extension_manager.unload_extension("tfnb")
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()
    tfnb.current().close()


def test_every_exercise_has_a_lesson_a_check_and_answers():
    sources = [cell.source for lesson in LESSONS for cell in code_cells(lesson)]
    assert [*filter(None, map(exercise_in, sources))] == list(ANSWERS)
    assert ANSWERS.keys() == EXERCISES.keys()
    for answers in ANSWERS.values():
        right = [words for _, words in answers if words.startswith("Solved")]
        assert 2 <= len(right) < len(answers) and answers[-1][1].startswith("Solved")


@pytest.mark.filterwarnings("ignore::tfnb.Notice")  # this process has fixed its thread pools
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_checks_tell_right_answers_from_wrong_ones(lesson, run, capsys):
    misjudged = []
    sources = [cell.source for cell in code_cells(lesson)]
    for source, following in zip(sources, [*sources[1:], ""], strict=True):
        if source.startswith(("tfnb.explore", "def nap")):
            continue
        run(source)
        if name := exercise_in(following):
            first = repr(run(following))
            assert first.startswith("Not yet"), f"{name} is solved as it is handed out"
            for number, (answer, words) in enumerate(ANSWERS[name]):
                if number == len(ANSWERS[name]) - 1:  # the verdict owes nothing to the history
                    run(source)
                    assert repr(run(following)).split(".")[0] == "Not yet"
                run(edited(source, answer))
                verdict = repr(run(following))
                if words not in verdict or verdict.startswith("Solved") != words.startswith(
                    "Solved"
                ):
                    misjudged.append(f"{name}: {answer}: {verdict}")
    assert not misjudged, "\n".join(misjudged)
    if "own" in lesson.stem:
        assert capsys.readouterr().out.count("0.0770, 0.2391") == 1


@pytest.mark.parametrize("name", EXERCISES)
def test_an_empty_graph_gets_a_hint(s, name):
    assert repr(course.check(name, session=s)).startswith("Not yet. The")


def test_a_check_changes_no_variable_and_notices_stale_cells(s):
    import tensorflow as tf

    with s.cell("variable"):
        issued = tf.Variable(5, name="issued")
    with s.cell("answer"), tf.control_dependencies([issued.assign_add(1)]):
        tf.identity(issued, name="ticket")
    assert course.check("ticket", session=s)
    assert s.run(issued) == 5
    with s.cell("variable"):
        tf.Variable(np.zeros(2), name="issued")
    assert "Run it again" in course.check("ticket", session=s).message


def test_an_answer_in_a_new_cell_is_told_why_it_is_not_seen(s, cell):
    cell("sides", 'a, b = (v1.placeholder(tf.float32, [], name) for name in "ab")')
    cell("exercise", 'tf.add(a, b, name="hypotenuse")')
    cell("mine", 'tf.sqrt(a * a + b * b, name="hypotenuse")')
    assert (
        "not at \"hypotenuse_1\" of the cell 'mine'"
        in course.check("hypotenuse", session=s).message
    )


def test_a_teacher_writes_an_exercise(s, cell, monkeypatch):
    monkeypatch.setattr("tfnb.course.checking.EXERCISES", {})

    @course.exercise
    def halving(work):
        course.require(work.answer == "half", "Say what it does.")
        after = work.changes("halve", variables={"w": 8.0})
        course.require(after == {"w": 4.0}, "It should halve w.")

    cell("w", 'w = tf.Variable(3.0, name="w")')
    for factor, verdict in ((2, "Not yet. It should halve w."), (0.5, "Solved.")):
        cell("answer", f'w.assign(w * {factor}, name="halve")')
        assert repr(course.check("halving", "half", session=s)) == verdict
    assert s.run("w:0") == 3


def test_an_unknown_exercise_is_an_error(s):
    with pytest.raises(tfnb.Error, match="only hypotenuse, "):
        course.check("hypotenus", session=s)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_a_lesson_is_stored_small_and_clean_with_its_pictures(lesson):
    assert lesson.stat().st_size < 400_000
    assert not re.search(r"[\"' ]/(tmp|home|root|work|Users)/|0x[0-9a-f]{8}", lesson.read_text())
    for cell in code_cells(lesson):
        assert cell.execution_count
        for output in cell.outputs:
            assert output.output_type != "error" and output.get("name") != "stderr"
            assert WIDGET not in output.get("data", ())
        if cell.source.startswith("%%graph"):
            assert "<img" in cell.outputs[0].data["text/html"]
