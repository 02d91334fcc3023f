"""The magics, in a real IPython shell."""

import base64
import re
import traceback

import numpy as np
import pytest
import tensorflow as tf
from IPython.core.completer import provisionalcompleter

import tfnb


def test_graph_cell_draws_itself_and_other_cells_stay_eager(run):
    run("%%graph inputs\nx = v1.placeholder(tf.float32, [None, 2], name='x')")
    run("%%graph model\n\nwith tf.name_scope('layer'):\n    y = tf.nn.relu(x)")
    assert run.shown() == "Cell model: 1 node added"
    svg = base64.b64decode(re.search(r'base64,([^"]+)', run.shown("text/html"))[1]).decode()
    assert all(text in svg for text in ("layer", "Relu", ">x<"))
    assert list(tfnb.current().buffer.to_frame().line) == [2, 4]
    assert run("tf.executing_eagerly()")
    run("batch = np.array([[-1, 2], [3, -4]])")
    for line in (
        "y x=batch",
        "layer/Relu x:0=np.sum([batch], axis=0)",
        "layer/Relu:0 x=[[0, 2], [3, 0]]",
    ):
        assert np.asarray(run(f"%fetch {line}")).tolist() == [[0, 2], [3, 0]]
    assert "Did you mean 'layer/Relu'" in str(run("%fetch Relu", fails=True))
    assert repr(run("%tfnb status")) == "<2 cells, 2 nodes, 0 buffered>"
    run("%tfnb reset")
    assert tfnb.current().cells == []


def test_a_cell_is_known_by_name_then_id_then_source(run):
    s = tfnb.current()
    for _ in range(2):
        run("%%graph\na = tf.constant(1, name='a')")
    for value in (2, 3):
        run(f"%%graph\nb = tf.constant({value}, name='b')", "id-b")
    run("%%graph\nb2 = tf.constant(3, name='b')", "id-other")
    assert len(s.cells) == 3 and s.run(["a:0", "b:0", "b_1:0"]) == [1, 3, 3]
    run("%%graph named\nb = tf.constant(4, name='b')", "id-b")
    run("%%graph named\nb = tf.constant(5, name='b')", "id-elsewhere")
    assert len(s.cells) == 3 and s.run("b:0") == 5


def test_refresh_undo_and_failure_keep_python_names_in_step(run):
    s = tfnb.current()
    run("%%graph x\nx = tf.constant(2.0)")
    run("%%graph loss\nloss = x * x")
    for _ in range(2):
        run("%%graph penalty\nloss = loss + 1")
    assert s.run(run.names["loss"]) == 5 and s.stale == []
    run("%%graph x\nx = tf.constant(3.0)")
    assert s.stale == ["loss", "penalty"]
    run("%tfnb refresh")
    assert s.run(run.names["loss"]) == 10 and s.stale == []
    assert isinstance(run("%%graph x\nx = tf.constant(9.0)\n1 / 0", fails=True), ZeroDivisionError)
    assert s.run(run.names["x"]) == 3
    for _ in range(2):  # the refresh, then the edit
        run("%tfnb undo")
    assert s.run([run.names["x"], run.names["loss"]]) == [2, 5]


def test_refresh_gives_each_cell_the_tensors_that_it_had(run):
    run("%%graph a\nh = tf.constant(1.0)")
    run("%%graph b\nout = h + 1")
    run("%%graph a\nh = tf.constant(2.0)")
    run("%%graph c\nh = tf.constant(50.0)")
    run("%tfnb refresh")
    assert tfnb.current().run([run.names["out"], run.names["h"]]) == [3, 50]


def test_the_session_can_be_used_under_auto(run, tmp_path):
    run.names.update(s=tfnb.current(), path=tmp_path / "saved.tfnb")
    run("%tfnb auto")
    run("a = tf.constant(1); b = tf.constant(5); y = tf.square(a)")
    assert run("s.rewire(y, 0, b); s.save(path); s.run(y)") == 25
    assert run("s.undo(); s.run(y)") == 1
    run("with s.cell('inner'): z = y + 1")
    assert run("s.run(z)") == 2


def test_errors_and_warnings_point_at_the_users_own_line(run):
    error = run("%%graph\ntf.ones([2, 3]) @ tf.ones([2, 3])", fails=True)
    assert not any(
        "tensorflow" in frame.filename for frame in traceback.extract_tb(error.__traceback__)
    )
    for source in ("a\nx = tf.constant(1)", "b\ny = x + 1", "a\nx = tf.constant(2)"):
        run(f"%%graph {source}")
    with pytest.warns(tfnb.StaleWarning) as caught:
        run("%fetch y")
    assert "ipython-input" in caught[0].filename


def test_node_names_complete(run):
    run("%%graph\nwith tf.name_scope('layer'): tf.constant(1, name='weights')")
    with provisionalcompleter():
        for line in ("%fetch lay", "%fetch layer/w"):
            found = run.ipython.Completer.completions(line, len(line))
            assert "%fetch layer/weights" in [line[: c.start] + c.text for c in found]


TEXTBOOK = [
    "import tensorflow.compat.v1 as tf\nresults = []",
    "x = tf.Variable(3, name='x'); f = x * x + 2",
    "sess = tf.Session(); sess.run(x.initializer); results.append(sess.run(f)); sess.close()",
    "with tf.Session() as sess:\n  tf.global_variables_initializer().run()\n"
    "  results.append(f.eval())",
    "tf.reset_default_graph(); tf.set_random_seed(42)",
    "x = tf.placeholder(tf.float32, [None, 2], 'x')",
    "w = tf.get_variable('w', [2, 1]); b = tf.Variable(tf.random_normal([1]), use_resource=False)",
    "loss = tf.reduce_mean(tf.square(x @ w + b)); tf.summary.scalar('loss', loss)",
    "step = tf.train.AdamOptimizer(0.1).minimize(loss); merged = tf.summary.merge_all()",
    "init = tf.global_variables_initializer(); saver = tf.train.Saver()",
    "sess = tf.InteractiveSession(); init.run()",
    "writer = tf.summary.FileWriter(folder, tf.get_default_graph())\n"
    "for i in range(3):\n  writer.add_summary(sess.run([step, merged], {x: [[1, 2]]})[1], i)\n"
    "writer.close(); results.append(loss.eval({'x:0': [[1, 2]]}))",
    "path = saver.save(sess, folder + '/model'); sess.close()",
    "tf.reset_default_graph(); saver = tf.train.import_meta_graph(path + '.meta')",
    "with tf.Session() as sess:\n  saver.restore(sess, path)\n"
    "  results.append(sess.run('Mean:0', {'x:0': [[1, 2]]}))\n"
    "results.append([v.name for v in tf.global_variables()])\n"
    "results.append([n.name for n in tf.get_default_graph().as_graph_def().node])",
]


def test_auto_runs_a_textbook_notebook_as_plain_tensorflow_does(run, tmp_path):
    want = {"folder": str(tmp_path / "plain")}
    for part in re.split(r"tf.reset_default_graph\(\); ", "\n".join(TEXTBOOK)):
        with tf.Graph().as_default():
            exec(part, want)
    run.names["folder"] = str(tmp_path / "tfnb")
    run("%tfnb auto")
    for _ in range(2):
        for number, source in enumerate(TEXTBOOK):
            run(source, f"id{number}")
            if number == 7:
                assert "<img" in run.shown("text/html")
        assert set(run.names["results"][-1]) ^ set(want["results"][-1]) == set()
        assert run.names["results"][:-1] == want["results"][:-1]
    run("%tfnb auto off")
    assert run("tf.executing_eagerly()")


def test_auto_reruns_reach_the_users_own_session(run):
    run("%tfnb auto")
    model = "w = v1.Variable({}, use_resource=False, name='w'); y = w * 2"
    run(model.format(1.0), "model")
    run("sess = v1.Session(); sess.run(v1.global_variables_initializer())", "start")
    run(model.format(1.0), "model")
    assert run("sess.run([y, 'mul:0'])") == [2, 2]
    run(model.format([3.0, 4.0]), "model")
    run("sess.run(w.initializer)")
    assert run("sess.run(y)").tolist() == [6, 8]
    run("sess.close()")


def test_fetch_takes_an_expression_and_leaves_no_node(run):
    run("%%graph model\nx = keras.Input((2,), name='x')\nlogits = keras.layers.ReLU()(x)")
    run("X = np.array([[1, 2], [4, 3]])")
    s = tfnb.current()
    before = s.as_graph_def()
    for _ in range(2):
        assert run("%fetch logits[0] x=X").value.tolist() == [1, 2]
        assert run("%fetch logits[1:] x=X").value.tolist() == [[4, 3]]
        assert run("%fetch tf.argmax(logits, 1) x = X").value.tolist() == [1, 0]
        assert run("%fetch tf.reduce_sum(logits, axis=0) == 5 x =X").value.tolist() == [True, True]
        assert "must be" in str(run("%fetch tf.argmax(logits, 7) x=X", fails=True)).lower()
    assert (s.as_graph_def(), s.cells, len(s.buffer)) == (before, ["model"], 0)
    run("%%graph\nbest = tf.argmax(logits, 1)")
    assert (s.cells[-1], run("best.name")) == ("#2", "ArgMax:0")
    run("%tfnb auto")
    assert run("%fetch best[0] x=X").value == 1
    assert len(s.nodes()) == len(before.node) + 2


def test_a_forgotten_magic_gets_one_line(run):
    run("%%graph\nx = keras.Input((2,))\ny = tf.nn.relu(x)")
    error = run("keras.layers.Dense(2)(y)", fails=True)
    assert len(error._render_traceback_()) == 1 and "%%graph" in str(error)


def test_a_refresh_is_one_step_of_the_history(run):
    s = tfnb.current()
    run("%%graph model\nw = tf.Variable(1.0, name='w')")
    for number in range(12):
        run(f"%%graph use{number}\ny{number} = w * {number}")
    s.assign("w", 5)
    run("%%graph model\nw = tf.Variable(2.0, name='w')")
    run("%tfnb refresh")
    assert s.run(run.names["y3"]) == 6
    run("%tfnb undo")
    assert "Undid the refresh" in run.output.stdout and len(s.stale) == 12
    run("%tfnb undo")
    assert s.run(run.names["y3"]) == 15 and not s.stale
    run("%tfnb redo"), run("%tfnb redo")
    assert s.run(run.names["y3"]) == 6 and not s.stale


def test_under_auto_what_a_failing_cell_built_stays(run):
    s = tfnb.current()
    run("%tfnb auto")
    source = "a = tf.constant(1, name='a')\n{}\nb = tf.constant(2, name='b')"
    run(source.format("1 / 0"), "one", fails=True)
    assert s.run(run.names["a"]) == 1
    run(source.format(""), "one"), run("c = a + b", "two")
    run(source.format("1 / 0"), "one", fails=True)
    assert s.run(run.names["c"]) == 3 and not s.stale


@pytest.mark.parametrize("first", ["tfnb.current()", "tfnb.Session.open(path)"])
def test_run_all_in_a_notebook_that_opens_a_session(run, tmp_path, first):
    def run_all(start):
        run(f"s = {start}")
        run("%%graph model\nw = tf.Variable(0.0, name='w')\nstep = w.assign_add(1.0)")
        return run("value = s.run(step)\ns.save(path)\nvalue")

    run.names |= {"tfnb": tfnb, "path": tmp_path / "session"}
    with tfnb.Session() as empty:
        empty.save(tmp_path / "session")
    assert run_all(first) == 1
    for want in (2, 3):
        with pytest.warns(tfnb.Notice, match="now uses the opened session"):
            assert run_all("tfnb.Session.open(path)") == want
    with pytest.warns(tfnb.Notice, match="not the notebook's"):
        run("other = tfnb.Session.open(path)")
    other, s = run.names["other"], run.names["s"]
    assert "tfnb.current(" in repr(other) and "tfnb.current(" in other._repr_html_()
    assert s is tfnb.current() and "tfnb.current(" not in repr(s)
    s.close()
    assert tfnb.current().run("w:0") == 2
