"""Each exercise, in its own lesson, with wrong answers and a right one."""

import re

import nbformat
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

import tfnb
from tests.rerun_lessons import LESSONS, WIDGET
from tfnb import course
from tfnb.course import work
from tfnb.course.exercises import EXERCISES

# Each answer is an edit of the exercise's cell: old text, new text, and a part of the verdict.
ANSWERS = {
    "hypotenuse": [
        ("tf.add(a, b,", "tf.add(a * a, b * b,", "is 25, and should be 5"),
        ('tf.add(a, b, name="hypotenuse")', "tf.sqrt(a * a + b * b)", "no node named"),
        ("tf.add(a, b,", "tf.constant(5.0,", "should be 13"),
        ("tf.add(a, b,", "tf.as_string(a,", "should be 5"),
        ("tf.add(a, b,", "tf.no_op(", "Not yet"),
        ("tf.add(a, b,", "tf.add(a, tf.compat.v1.placeholder(tf.float32),", "needs a feed"),
        ("tf.add(a, b,", 'tf.debugging.check_numerics(a / 0, "",', "fails when it runs"),
        ("tf.add(a, b,", "tf.sqrt(a**2 + b**2,", "Solved"),
    ],
    "confidence": [
        ("logits, axis=1", "tf.nn.softmax(logits), axis=0", "has the shape [2]"),
        ("logits,", "tf.sigmoid(logits),", "softmax"),
        ("logits,", "tf.nn.softmax(logits),", "Solved"),
    ],
    "joined": [
        ("joined = tf.negative(x,", "joined = tf.add(x, total,", "mapped total:0, x:0"),
        ("joined =", "with tf.control_dependencies([total]):\n    joined =", "Solved"),
    ],
    "squash": [
        (', name="below"', "", "needs 2 Exp nodes"),
        ('1 + tf.exp(x, name="below")', "2.0", "Keep the formula"),
        ("below", "above", "Solved"),
    ],
    "ticket": [
        ("tf.identity(number,", "tf.add(number, 1,", "Nothing makes the read wait"),
        ("tf.identity(number,", "tf.add(issued, 1,", "Add exactly 1"),
        ("tf.identity(number,", "tf.identity(issued,", "Solved"),
    ],
    "output": [
        (
            "score =",
            'with tf.name_scope("output"):\n    tf.Variable(0.0, name="bias")\n    score =',
            "does not use output/bias",
        ),
        (
            'score = tf.matmul(hidden, tf.Variable(tf.ones([3, 1]), name="weights"),',
            'with tf.name_scope("output"):\n    bias = tf.Variable(0.0, name="bias")\n'
            '    score = tf.add(hidden @ tf.Variable(tf.ones([3, 1]), name="weights"), bias,',
            "Solved",
        ),
    ],
    "curvature": [
        ("(slope,", "(slope * slope,", "should be 0.2391"),
        ("(slope,", "(tf.gradients(slope, t)[0],", "Solved"),
    ],
    "entropy": [
        ("log(p)", "log(p + 0.01)", "It is the sum"),
        ("tf.gradients(entropy, p)[0]", "tf.zeros_like(p)", "should be -log p - 1"),
        ("log(p)", "log(tf.where(p > 0, p, 1.0))", "Solved"),
    ],
    "magnitude": [
        ("magnitude, _ = tf.raw_ops.Merge(inputs=[one, -other]", "tf.abs(x", "Send x through"),
        ("[one, -other]", "[-one, -other]", "With x = 2"),
        ("[one, -other]", "[-one, other]", "Solved"),
    ],
    "collatz": [
        ("number // 2,", "tf.where(number % 2 > 0, number + 1, number // 2),", "should be 8"),
        ("number // 2,", "number,", "Does its loop end?"),
        ("number // 2,", "tf.where(number % 2 > 0, 3 * number + 1, number // 2),", "Solved"),
    ],
    "energy": [
        ("/cpu:0", "/cpu:1", "must stay on CPU:0"),
        (
            'with tf.device("/cpu:0"):\n'
            "    energy = tf.multiply(tf.reduce_sum(tf.square(features))",
            'with tf.device("/cpu:1"):\n    part = tf.reduce_sum(tf.square(features))\n'
            'with tf.device("/cpu:0"):\n    energy = tf.multiply(part',
            "Solved",
        ),
    ],
    "spread": [
        ("spread =", 'with tf.device("/cpu:1"):\n    spread =', "on one device"),
        (
            "spread = tf.add(tf.reduce_sum(tf.sin(x))",
            'with tf.device("/cpu:1"):\n    sines = tf.sin(x)\n'
            "spread = tf.add(tf.reduce_sum(sines)",
            "Solved",
        ),
    ],
    "head_only": [
        ("(loss,", "(loss, var_list=[kernel],", "Train both"),
        ("(loss,", "(loss, var_list=[kernel, bias],", "Solved"),
    ],
    "fahrenheit": [
        ("fahrenheit - 32", "(fahrenheit - 32) * 1.8", "divide by 1.8"),
        ("fahrenheit - 32", "(fahrenheit - 32) / 1.8", "Solved"),
    ],
    "folded": [
        ("tf.matmul(x, first), second", "x, second", "Keep the product"),
        ("tf.matmul(x, first), second", "x, first @ second", "Solved"),
    ],
    "portable": [
        ("tf.identity(softplus,", "tf.nn.relu(x,", "Keep the formula"),
        ("tf.identity(softplus,", "tf.math.log(1 + tf.exp(x),", "Solved"),
    ],
}


def code_cells(lesson):
    return [cell for cell in nbformat.read(lesson, as_version=4).cells if cell.cell_type == "code"]


def exercise_in(source):
    found = re.match(r"%%graph exercise_(\w+)", source)
    return found and found[1]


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
    assert [*filter(None, map(exercise_in, sources))] == list(EXERCISES) == list(ANSWERS)
    assert all(len(edits) > 1 and edits[-1][2] == "Solved" for edits in ANSWERS.values())


@pytest.mark.filterwarnings("ignore::tfnb.Notice")  # this process has fixed its thread pools
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_checks_tell_right_answers_from_wrong_ones(lesson, run):
    sources = [cell.source for cell in code_cells(lesson)]
    for source, following in zip(sources, [*sources[1:], ""], strict=True):
        if source.startswith(("tfnb.explore", "def nap")):
            continue
        run(source)
        if name := exercise_in(source):
            assert not run(following), f"{name} is solved as it is handed out"
            for old, new, words in ANSWERS[name]:
                assert old in source
                run(source.replace(old, new))
                verdict = run(following)
                assert words in repr(verdict) and bool(verdict) == (words == "Solved")


@pytest.mark.parametrize("name", EXERCISES)
def test_an_empty_graph_gets_a_hint(s, name):
    assert repr(course.check(name, session=s)).startswith("Not yet. The ")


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
