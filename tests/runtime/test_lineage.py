"""No trained value is lost without a word."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.build.test_properties import shortcuts
from tests.cells import Cells
from tfnb.runtime import lineage

MODEL = "w = tf.Variable({}, name='w')\nstep = w.assign_add(tf.ones_like(w))"


def test_undoing_a_move_keeps_the_training_since():
    with tfnb.Session(cpus=2) as s:
        cell = Cells(s)
        for device in (0, 1):
            cell(
                "model", f"with tf.device('/cpu:{device}'): " + MODEL.format(0.0).replace("\n", ";")
            )
            cell.run("step")
        s.undo()
        assert s.run("w:0") == 2
        s.assign("w", 7), s.redo()
        assert s.run("w:0") == 7


@pytest.mark.parametrize("error", ["ZeroDivisionError", "KeyboardInterrupt"])
@pytest.mark.parametrize("start", ["", "\nk = keras.Variable(0.0, name='k')\nk.assign(5.0)"])
def test_a_cell_that_trains_and_fails_leaves_its_values_for_a_rerun(cell, s, error, start):
    cell.names["s"] = s
    source = MODEL.format(0.0) + (start or "\nk = w")
    train = "\ns.run([step, tf.identity(k)]); s.run(step)"
    with pytest.raises(eval(error)) as caught:
        cell("model", f"{source}{train}\nraise {error}")
    assert "trained values of w" in caught.value.__notes__[0] and not s.cells
    report = cell("model", source)
    assert "earlier, trained value again: w" in repr(report)
    assert cell.run("w") == 2 and cell.run("k") == (5 if start else 2)


def test_a_value_beyond_the_history_is_kept_within_the_budget(cell, monkeypatch):
    monkeypatch.setattr(lineage, "KEPT_BYTES", 1000)

    def edit(start):
        report = cell("model", MODEL.format(f"tf.fill([100], {start}.0)"))
        cell.run("step")
        return report

    for start in range(13):
        edit(start)
    assert not edit(0).restarted and cell.run("w")[0] == 2
    with pytest.warns(tfnb.Notice, match="values of w are gone for good"):
        edit(20)


def test_stopping_a_run_keeps_the_steps_of_other_threads(cell, s):
    cell("model", MODEL.format(0) + "\ntaken = tf.queue.FIFOQueue(2, tf.int32).dequeue()")
    cell("weight", "big = tf.Variable(tf.zeros([10_000_000]))")
    s.flush()
    done, stop = [], threading.Event()

    def train():
        while not stop.is_set():
            done.append(cell.run("step"))
            time.sleep(0.002)

    thread = threading.Thread(target=train)
    thread.start()
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt, match="No state was lost"):
            cell.run("taken")
    finally:
        stop.set()
        thread.join()
    assert done == list(range(1, len(done) + 1)) and cell.run("w") == len(done)


def test_a_failed_saved_model_says_why(s, tmp_path, monkeypatch):
    with s.cell():
        w = tf.Variable(1.0)
    save = tf.raw_ops.SaveV2
    (tmp_path / "file").touch()
    blocked = {"prefix": str(tmp_path / "file" / "variables")}
    monkeypatch.setattr(tf.raw_ops, "SaveV2", lambda **options: save(**options | blocked))
    with pytest.raises(tfnb.Error, match="Cannot write .*model: .*(?i:not a directory)"):
        s.export(tmp_path / "model", outputs={"w": w})


def test_what_a_killed_save_left_is_cleared_by_the_next(s, tmp_path):
    script = (
        "import os; from tfnb.base import atomic\n"
        "with atomic.file('killed') as file: os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert len(os.listdir(tmp_path)) == 1
    s.save(tmp_path / "session")
    assert os.listdir(tmp_path) == ["session"]


@pytest.mark.parametrize("between", ["edit", "undo", "failure", "removal"])
def test_a_value_goes_between_resource_and_reference_variables(s, between):
    def build(resource, start=1.0, fails=False):
        with contextlib.suppress(ZeroDivisionError), s.cell("a"):
            v = tf.compat.v1.Variable(start, name="v", use_resource=resource)
            s.run(v.assign_add(1.0))
            if fails:
                raise ZeroDivisionError

    build(True)
    if between == "edit":
        build(False, 5.0), build(True)
    elif between == "removal":
        s.remove("a"), build(False)
    else:
        build(False, fails=between == "failure")
    if between == "undo":
        s.undo()
    assert s.run("v:0") == 3


@pytest.mark.parametrize("resource", [True, False])
def test_an_opened_value_finds_the_other_kind_of_variable_in_any_cell(cell, s, tmp_path, resource):
    source = "v1.Variable(1.0, name='v', use_resource={})".format
    cell("a", source(resource))
    s.assign("v:0", 7.0)
    s.save(tmp_path / "session")
    with tfnb.Session.open(tmp_path / "session") as opened:
        opened.remove("a")
        Cells(opened)("b", source(not resource))
        assert opened.run("v:0") == 7


@pytest.mark.filterwarnings("ignore::tfnb.StaleWarning")
@pytest.mark.parametrize("small_runs", [False, True])
@pytest.mark.parametrize("reopen", [False, True])
def test_a_stale_cell_reads_and_trains_the_variable_of_today(tmp_path, small_runs, reopen):
    weight = "with tf.device('/cpu:{}'): w = tf.Variable(1.0, name='w')"
    with shortcuts(small_runs), contextlib.ExitStack() as sessions:
        cell = Cells(s := sessions.enter_context(tfnb.Session(cpus=2)))
        cell("weight", weight.format(0))
        cell("use", "tf.multiply(w, 2.0, name='twice')\ntf.group(w.assign_add(1.0), name='step')")
        s.run("step")
        earlier = cell.names["w"]
        cell("weight", weight.format(1))
        s.assign(earlier, 10.0)
        assert s.stale == ["use"] and s.run("w:0") == 10
        if reopen:
            s.save(tmp_path / "session")
            s = sessions.enter_context(tfnb.Session.open(tmp_path / "session"))
        assert s.run("twice:0") == 20
        assert list(s._core.cone("twice:0").values.values()) == [10]
        s.run("step"), s.run("step")
        assert s.run(["w:0", "twice:0"]) == [12, 24]
        s.assign("w:0", 3.0)
        assert s.run("twice:0") == 6
        s.assign("w:0", 4.0)
        assert list(s._core.cone("twice:0").values.values()) == [4]


def test_a_value_that_was_read_without_a_copy_stays_as_it_was(s, cell):
    cell(
        "m",
        """
w = tf.Variable(tf.ones([100_000]))
steps = [w.assign_add(w), w.scatter_add(tf.IndexedSlices([1.0], [0]))]""",
    )
    store, resource = s._core.runtime.store, s._core.lookup.node(cell["w"])[0].resource
    for step in cell["steps"] * 2:
        before = s.run(cell["w"])
        held = store.values([resource])[resource]
        s.run(step)
        np.testing.assert_array_equal(held, before)
        store.set_values({resource: held})
        s.run(step)
        np.testing.assert_array_equal(held, before)
