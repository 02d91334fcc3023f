"""Moves of a notebook's cells, and Python names, as the kernel meets them."""

import itertools
import os
import random
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import tfnb
from tests.notebook.page import Page
from tfnb.notebook import front_end

INPUTS = "%%graph inputs\nx = keras.Input((2,), name='x')"
MODEL = (
    "%%graph model\nh = keras.layers.Dense(3, 'tanh', name='hid')(x)\ny = keras.layers.Dense(1)(h)"
)
TRAIN = """%%graph train
loss = tf.reduce_mean(tf.square(y - 1), name='loss')
step = v1.train.GradientDescentOptimizer(0.1).minimize(loss, name='step')"""
FEEDS = {"x:0": np.eye(2)}


def loss():
    return float(tfnb.current().run("loss:0", FEEDS))


@pytest.fixture(params=[True, False], ids=["extension", "alone"])
def page(request, run):
    page = Page(run, [INPUTS, MODEL, TRAIN], request.param)
    page.run_all()
    for _ in range(5):
        tfnb.current().run("step", FEEDS)
    page.loss, page.names = loss(), sorted(tfnb.current().topological_order())
    return page


def assert_as_trained(page, cells=("inputs", "model", "train")):
    s = tfnb.current()
    assert (sorted(s.cells), s.stale, loss()) == (sorted(cells), [], page.loss)
    assert sorted(s.topological_order()) == page.names


@pytest.mark.parametrize("new_id", [False, True])
def test_cut_and_paste(page, new_id):
    cell = page.delete(1)
    page.insert(1, cell["text"]) if new_id else page.cells.insert(1, cell)
    assert all("unchanged" in output for output in page.run_all())
    assert_as_trained(page)


@pytest.mark.parametrize("header", ["%%graph model", "%%graph"])
def test_a_copy_that_is_run_and_deleted_leaves_the_original(page, run, header):
    page.insert(2, MODEL.replace("%%graph model", header))
    assert ("named 'model' too" in page.run(2)) == (header != "%%graph")
    page.delete(2)
    page.execute("pass")
    assert "unchanged" in page.run(2)
    assert_as_trained(page)


def test_a_new_name(page):
    page.edit(1, "model", "net")
    assert page.run(1).startswith("Cell net: unchanged")
    page.refresh()
    assert_as_trained(page, ["inputs", "net", "train"])


def test_a_split_and_a_merge(page):
    page.edit(1, "\ny = keras.layers.Dense(1)(h)", "")
    page.insert(2, "%%graph head\ny = keras.layers.Dense(1)(h)")
    page.run_all()
    assert_as_trained(page, ["inputs", "model", "head", "train"])
    page.cells[1]["text"] += "\n\n" + page.delete(2)["text"]
    page.run_all()
    assert_as_trained(page)


@pytest.mark.parametrize("page", [True], indirect=True)
@pytest.mark.parametrize("finish", [Page.run_all, lambda page: page.execute("%tfnb refresh")])
@pytest.mark.parametrize(
    ("whole", "upper", "lower"), [("model", "model", "b"), ("model", "a", "model"), ("", "", "")]
)
def test_a_split_that_leaves_the_id_with_the_lower_half(page, finish, whole, upper, lower):
    page.edit(1, "model", whole), page.run(1)
    _, first, second = MODEL.splitlines()
    page.split(1, f"%%graph {upper}\n{first}", f"%%graph {lower}\n{second}")
    finish(page)
    assert len(cells := tfnb.current().cells) == 4
    assert_as_trained(page, cells)


@pytest.mark.parametrize("extension", [True, False])
@pytest.mark.parametrize("value", ["t", "t.op", "[t, 2]", "tf.Variable(t)"])
def test_an_equal_value_marks_nothing_whichever_cell_of_that_name_ran(run, extension, value):
    define = f"%%graph a\nt = tf.constant(1.0)\nv = {value}\nk = 2.0"
    page, s = Page(run, [define, "%%graph b\nv\nu = t * k"], extension), tfnb.current()
    page.run_all(), page.run(0), page.sync()
    assert s.stale == []
    page.insert(1, define), page.run(1), page.delete(1)
    page.execute("k = t = v = 7")
    assert s.stale == []
    page.edit(0, "2.0", "3.0"), page.run(0)
    assert s.stale == ["b"]


def test_a_deletion_is_announced_and_can_be_undone(page):
    page.delete(2)
    said = page.execute("pass")
    assert "train" in said and "%tfnb undo" in said and "train" not in tfnb.current().cells
    page.execute("%tfnb undo")
    assert_as_trained(page)


def test_a_cell_that_becomes_plain_python_retires(page):
    page.cells[2]["text"] = "pass"
    assert "retired" in page.run(2) and "train" not in tfnb.current().cells


@pytest.mark.parametrize("page", [True], indirect=True)
@pytest.mark.parametrize("change", [{"type": "raw"}, {"type": "markdown"}, {"text": "pass"}, None])
def test_the_extension_sees_what_no_request_reports(page, change):
    before = list(map(dict, page.cells))
    page.cells[1].update(change) if change else page.cells.pop(1)
    assert page.sync()["stale"] == [before[2]["id"]] and "model" not in tfnb.current().cells
    assert "Not in the graph" in page.outputs[before[1]["id"]]
    page.cells = before
    assert page.sync()["stale"] == []
    assert_as_trained(page)


def test_outputs_follow_an_edit_a_refresh_an_undo_and_a_removal(page):
    page.edit(1, "tanh", "relu")
    assert "Stale now: train" in page.run(1) and "is stale" in page.output(2)
    assert "Refreshed 1 cell" in page.execute("%tfnb refresh")
    assert "tale" not in page.output(1) + page.output(2) and "changed" in page.output(2)
    page.execute("%tfnb undo"), page.execute("%tfnb undo")
    assert "undone" in page.output(1)
    assert_as_trained(page)
    assert "undo" in page.execute("%tfnb remove train") and "removed" in page.output(2)
    with pytest.raises(tfnb.Error, match="No cell is named 'train'.*inputs, model"):
        page.execute("%tfnb remove train")


@pytest.mark.parametrize("header", ["", "%%graph\n"], ids=["plain", "graph"])
@pytest.mark.parametrize(
    ("define", "use"),
    [
        ("k = 2.0", "x * k"),
        ("k = np.full(2, 2.0, 'f4')", "x * k"),
        ("k = {'rate': [2.0]}", "x * k['rate'][0]"),
        ("def f(t):\n    return t * 2.0", "f(x)"),
        ("k = 2.0\nf = lambda t: t * k", "f(x)"),
        ("k = 2.0\n@tf.function(autograph=False)\ndef f(t):\n    return t * k", "f(x)"),
        ("f = keras.Sequential([keras.layers.ReLU(2.0), keras.layers.Dense(1)])", "f(x)"),
        ("f = keras.layers.Lambda(lambda t: t * 2.0)", "f(x)"),
        ("class L(keras.Layer):\n    def call(self, t):\n        return t * 2.0\nf = L()", "f(x)"),
        ("class L(keras.Layer):\n    def call(self, t):\n        return t * 2.0", "L()(x)"),
        ("f = keras.losses.Huber(2.0)", "f(x, x * 9)"),
        (
            "f = keras.optimizers.SGD(0.1, clipvalue=2.0)",
            "f.apply([1.0 * tf.ones([])], [keras.Variable(0.0)])",
        ),
    ],
)
def test_a_cell_is_stale_when_a_name_that_it_read_has_changed(run, header, define, use):
    page = Page(run, [INPUTS, header + define, f"%%graph use\ny = {use}", "k = f = L = 7"], False)
    page.run_all()
    s = tfnb.current()
    page.run_all()
    assert s.stale == []
    page.run(1)
    is_plain_data = not any(word in define for word in ("keras", "tf.function"))
    assert s.stale == ([] if is_plain_data else ["use"])
    page.refresh(), page.edit(1, "2.0", "3.0")
    assert "Stale now: use" in page.run(1) and s.stale == ["use"]
    page.edit(1, "3.0", "2.0"), page.run(1)
    assert s.stale == ([] if is_plain_data else ["use"])
    page.edit(1, "2.0", "0.5"), page.run(1)
    if "k" not in define.split() or use == "x * k":
        page.run(3)  # a refresh finds the value of the defining cell, not this one
    assert "Refreshed 1 cell" in page.execute("%tfnb refresh") and s.stale == []


LAYER = "class L(keras.Layer):\n    def call(self, t):\n        return t * k\n"
HOLDER = """class H({}):
    def __init__(self, v):
        super().__init__()
        self.{name} = v
    def {}(self, t):
        return t * self.{name}[0]
"""


@pytest.mark.parametrize(
    "define",
    [
        "f = functools.partial(tf.multiply, k)",
        "f = keras.Sequential([keras.layers.Lambda(lambda t: t * k)])",
        LAYER + "f = keras.Sequential([L()])",
        "t = keras.layers.IntegerLookup()\nt.adapt([5 - int(k), 5 - int(k), 7, 2])\n"
        "f = lambda _: 3 * t(tf.constant([2]))",
        LAYER + "class M(L): pass\nf = M()",
        "steps = [lambda t: t * k]\nf = lambda t: steps[0](t)",
        "@tf.custom_gradient\ndef f(t):\n    return t * k, lambda dy: dy",
        "class C:\n    @staticmethod\n    def g(t):\n        return t * k\nf = lambda t: C.g(t)",
        "class C:\n    _k = k\n    def __call__(self, t):\n        return t * self._k\nf = C()",
        HOLDER.format("object", "__call__", name="_v") + "f = H([k])",
        HOLDER.format("tf.Module", "__call__", name="_v") + "f = H([k])",
        HOLDER.format("keras.Layer", "call", name="v") + "f = H(np.float32([k]))",
        HOLDER.format("keras.Model", "call", name="_v") + "f = H(tf.constant([k]).numpy())",
        "@dataclass(slots=True)\nclass C:\n    v: float\nc = C(k)\nf = lambda t: t * c.v",
        "c = argparse.Namespace(v=k)\nf = lambda t: t * c.v",
    ],
)
def test_a_change_is_seen_however_deep_in_a_value(run, define):
    start = "import argparse, functools\nfrom dataclasses import dataclass\nk = 2.0"
    page, s = Page(run, [start, define, "%%graph use\ny = f(tf.ones([1, 1]))"]), tfnb.current()
    page.run_all(), page.run_all(), page.run(0)
    assert s.stale == []
    page.edit(0, "2.0", "3.0"), page.run(0)
    assert s.stale == ["use"]
    page.execute("%tfnb refresh")
    assert s.run(run.names["y"]) == 3


def test_a_traced_function_follows_a_global(run):
    define = "@tf.function(autograph=False)\ndef f(t):\n    return t * k"
    page, s = Page(run, ["k = 2.0", define, "%%graph use\ny = f(tf.ones([]))"]), tfnb.current()
    page.run_all(), page.edit(0, "2", "3"), page.run(0), page.run(2)
    assert s.run(run.names["y"]) == 3


def test_layers_from_a_plain_cell_keep_their_training_through_run_all(run):
    define = "layers = [keras.layers.Dense(n, 'tanh', name=f'd{n}') for n in (3, 1)]"
    page = Page(run, [INPUTS, define, "%%graph call\ny = layers[1](layers[0](x))", TRAIN])
    page.run_all()
    tfnb.current().run("step", FEEDS)
    trained = loss()
    page.run_all()
    assert loss() == trained


@pytest.mark.parametrize("layer", ["StringLookup", "TextVectorization"])
def test_a_keras_layer_follows_its_vocabulary_file(run, tmp_path, layer):
    define = f"%%graph\nf = keras.layers.{layer}(vocabulary={str(tmp_path / 'words')!r})"
    page, ids = Page(run, [define, "%%graph\ny = f(tf.constant(['a', 'b']))"]), []
    for words in ("a\nb\n", "b\na\n"):
        (tmp_path / "words").write_text(words)
        page.run(0), page.execute("%tfnb refresh") if ids else page.run(1)
        ids.append(tfnb.current().run(run.names["y"]).ravel().tolist())
    assert ids[1] == ids[0][::-1] != ids[0]


def test_two_cells_that_bind_a_name_to_one_object(run):
    use = "%%graph {}\ntf.constant(k, name='{}')".format
    page, s = Page(run, ["k = 1", use("a", "a"), "k = 1", use("b", "b")]), tfnb.current()
    page.run_all(), page.run(1)
    page.edit(2, "1", "2"), page.run(2)
    assert s.stale == ["b"]
    page.edit(0, "1", "2"), page.run(0)
    assert s.stale == ["a", "b"]


def test_a_name_that_a_cell_binds_before_it_reads_is_its_own(run):
    page = Page(run, ["k = 1.0", "%%graph\nk = 5.0\ny = tf.constant(k)"])
    page.run_all(), page.edit(0, "1.0", "2.0"), page.run(0)
    assert tfnb.current().stale == []


def test_run_keeps_each_unnamed_cell_of_another_notebook(run, tmp_path):
    sources = ["%%graph\nh = tf.constant(1.0)", "%%graph\nh = h * 2", "%%graph\nh = h * 2"]
    cells = list(map(nbformat.v4.new_code_cell, sources))
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "lib.ipynb")
    page, s = Page(run, [f"%run {tmp_path / 'lib.ipynb'}"]), tfnb.current()
    for _ in range(2):
        page.run(0)
        assert (s.run(run.names["h"]), len(s.cells)) == (4, 3)
    page.delete(0), page.execute("pass")
    assert s.cells == []


def test_a_batch_runner_takes_equal_cells_for_two():
    sources = ["%load_ext tfnb\nimport tensorflow as tf, tfnb", "%%graph\nh = tf.constant(1)"]
    sources += ["%%graph\nh = h * 2"] * 2 + ["print(tfnb.current().run(h))"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook).execute()
    assert notebook.cells[-1].outputs[0].text == "4\n"


def test_hidden_executions_and_an_older_ipykernel(run, monkeypatch):
    def request(**metadata):
        message = {"metadata": metadata, "content": {"allow_stdin": True}}
        monkeypatch.setattr(run.ipython, "parent_header", message, raising=False)

    s = tfnb.current()
    run("%%graph a\na = tf.constant(1)", "one"), run("%tfnb auto")
    request()
    assert run("tf.executing_eagerly()") and s.cells == ["a"]
    request(deletedCells=["one"])
    info = SimpleNamespace(raw_cell="", cell_id="two", store_history=True)
    assert front_end.request_of(info, run.ipython).deleted == ["one"]
    run("pass", "two")
    assert "a" not in s.cells


LINES = [
    "h = h * tf.Variable({k}.0, name='w{n}')",
    "h = tf.add(h, rate * {k}, name='add{n}')",
    "h = keras.layers.Dense(2, kernel_initializer='ones', name='d{n}')(tf.tanh(h, 't{n}') * {k})",
    "h = tf.multiply(h, {k}.0, name='mul{n}')",
]


def random_move(draw, page, fresh):
    """One of JupyterLab's commands, on a cell below the first two."""
    index = draw.randrange(2, len(page.cells)) if len(page.cells) > 2 else None
    cell = page.cells[index] if index else None
    move = draw.choice(
        ["edit", "new", "paste", "copy", "rename", "merge", "split", "raw", "delete"]
    )
    anywhere = draw.randint(2, len(page.cells))
    lines = cell["text"].split("\n") if cell else []

    def header():
        return draw.choice(["%%graph", f"%%graph c{next(fresh)}"])

    def line():
        return draw.choice(LINES).format(k=draw.randint(2, 3), n=next(fresh))

    if cell is None or move == "new":
        page.insert(anywhere, f"{header()}\n{line()}")
    elif move == "edit":
        cell["text"] = "\n".join([*lines[: draw.randint(1, 2)], line()])
    elif move == "paste":
        page.cells.insert(min(anywhere, len(page.cells) - 1), page.delete(index))
    elif move == "copy" and cell["type"] == "code":
        page.insert(index + 1, cell["text"]), page.run(index + 1), page.delete(index + 1)
    elif move == "rename":
        cell["text"] = "\n".join([header(), *lines[1:]])
    elif move == "merge" and index + 1 < len(page.cells):
        cell["text"] += "\n" + page.cells.pop(index + 1)["text"].partition("\n")[2]
    elif move == "split" and len(lines) > 2:
        halves = "\n".join(lines[:2]), "\n".join([header(), *lines[2:]])
        if draw.random() < 0.5 and cell["type"] == "code":
            page.split(index, *halves)
        else:
            cell["text"] = halves[0]
            page.insert(index + 1, halves[1])
    elif move == "raw":
        cell["type"] = "raw" if cell["type"] == "code" else "code"
    elif move == "delete":
        page.delete(index)
    if draw.random() < 0.2:
        page.cells[0]["text"] = f"rate = {draw.randint(1, 3)}.0"
        page.run(0)


def structure(session):
    """Each variable and each named op, with the named ones that lead to it."""
    rows = {row["name"]: row for row in session.nodes()}
    named = {n for n in rows if n.rstrip("0123456789") in ("w", "add", "mul", "t") and "_" not in n}
    named = {n for n in named if n[-1].isdigit()} | {row["name"] for row in session.variables()}
    return {n: (rows[n]["op"], named.intersection(session.ancestors(n))) for n in named}


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFNB_SEEDS", 8))))
def test_after_any_moves_a_refresh_gives_the_graph_of_the_visible_cells(run, seed):
    draw, fresh, s = random.Random(seed), itertools.count(), tfnb.current()
    page = Page(run, ["rate = 1.0", "%%graph x\nh = v1.placeholder('float32', [2, 2], name='x')"])
    for _ in range(3):
        page.insert(2, f"%%graph\n{draw.choice(LINES).format(k=2, n=next(fresh))}")
    page.run_all()
    trained = {}
    for _ in range(4):
        for row in s.variables():
            trained[row["name"]] = np.full(row["shape"], draw.random(), "f4")
            s.assign(row["name"], trained[row["name"]])
        for _ in range(draw.randint(1, 3)):
            random_move(draw, page, fresh)
        said = page.execute("%tfnb refresh")
        story = "\n\n".join([*(f"[{c['type']}] {c['text']}" for c in page.cells), said])
        answer = page.sync()
        assert answer["stale"] == answer["unrun"] == [] and not s.stale, story
        with tfnb.Session() as first:
            names = dict(run.names)
            for cell in (cell for cell in page.cells if cell["type"] == "code"):
                with first.cell():
                    exec(cell["text"].replace("%%graph", "#"), names)
            assert structure(s) == structure(first), story
            assert len(s.as_graph_def().node) == len(first.as_graph_def().node), story
            for name in (row["name"] for row in first.variables() if row["name"] in trained):
                first.assign(name, trained[name])
            got, want = s.run(run.names["h"], FEEDS), first.run(names["h"], FEEDS)
            np.testing.assert_allclose(got, want, rtol=1e-5, err_msg=story)


def test_layers_that_differ_only_in_a_regularizer_keep_their_weights_when_swapped(run):
    lines = [f"x = keras.layers.Dense(2{more})(x)" for more in ("", ", kernel_regularizer='l2'")]
    first, last = "%%graph a\nx = start = keras.Input((2,))", "model = keras.Model(start, x)"
    page = Page(run, ["\n".join([first, *lines, last])])
    page.run_all()
    run("model.set_weights([w * 0 + n for n, w in enumerate(model.get_weights())])")
    page.cells[0]["text"] = "\n".join([first, *lines[::-1], last])
    page.run(0)
    assert [w.mean() for w in run("model.get_weights()")] == [2, 3, 0, 1]


def test_a_new_layer_does_not_take_the_weights_of_a_lower_half_that_is_yet_to_run(run):
    upper, line = "%%graph a\nx = keras.Input((2,))", "x = (d := keras.layers.Dense(2))(x)"
    page = Page(run, [f"{upper}\n{line}\nkept = d"])
    page.run_all()
    run("kept.bias.assign([7, 7])")
    page.split(0, upper, f"%%graph b\n{line}\nkept = d"), page.run(0)
    page.insert(2, f"%%graph c\n{line}"), page.run(2), page.press_button()
    assert [run(f"{name}.bias.numpy()[0]") for name in ("kept", "d")] == [7, 0]


def test_a_cell_that_adds_layers_is_dragged_above_one_that_runs_first(run):
    adds = [f"%%graph c{n}\nmodel.add(keras.layers.Dense({n}))" for n in (2, 3)]
    page = Page(run, ["%%graph a\nmodel = keras.Sequential([keras.Input((1,))])", *adds])
    page.run_all()
    page.cells[1:] = page.cells[:0:-1]
    page.run(2), page.refresh()
    assert (page.marks(), [one.units for one in run.names["model"].layers]) == ([], [3, 2])


def test_a_model_is_not_made_of_a_new_input_and_a_chain_with_one_old_link(run):
    links = [f"%%graph {name}\nx = keras.layers.Dense(2)(x)" for name in "bc"]
    first = "%%graph a\nx = start = keras.Input((1,))"
    page = Page(run, [first, *links, "%%graph d\nmodel = keras.Model(start, x)"])
    page.run_all(), page.run(0), page.run(2), page.run(3)
    assert (page.marks(), len(run.names["model"].layers)) == ([], 3)
