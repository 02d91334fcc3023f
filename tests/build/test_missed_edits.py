"""Edits that change no node's name or attributes, and must count all the same."""

import numpy as np
import pytest
import tensorflow as tf

import tfnb

v1 = tf.compat.v1
CUSTOM = """
@tf.custom_gradient
def f(t):
    return t * 1, lambda dy: dy * {factor}
y = {call}(x)
"""
CLOSURE = """
def make(k):
    @tf.custom_gradient
    def f(t):
        return t * 1, lambda dy: dy * k
    return {call}
y = make({value})(x)
"""
OPTIONS = "class Options: pass\no = globals().get('o') or Options()\n"
FORMS = {
    "global": lambda k, call: f"K = {k}" + CUSTOM.format(factor="K", call=call),
    "global tensor": lambda k, call: f"K = tf.constant({k})" + CUSTOM.format(factor="K", call=call),
    "helper": lambda k, call: f"def g(): return {k}" + CUSTOM.format(factor="g()", call=call),
    "attribute": lambda k, call: f"{OPTIONS}o.k = {k}" + CUSTOM.format(factor="o.k", call=call),
    "array": lambda k, call: (
        f"A = globals().get('A', np.ones(1, 'f4'))\nA[0] = {k}"
        + CUSTOM.format(factor="A[0]", call=call)
    ),
    "closure": lambda k, call: CLOSURE.format(value=f"tf.constant({k}) + 0", call=call),
}


def refresh(cell, sources):
    for _ in sources:
        for name in cell.s.stale[:1]:
            cell(name, sources[name])
    assert not cell.s.stale


@pytest.mark.parametrize("call", ["f", "tf.function(f, autograph=False)"])
@pytest.mark.parametrize("form", FORMS)
def test_a_custom_gradient_follows_what_it_reads(cell, form, call):
    if "tensor" in form or form == "closure":
        call = "f"  # a function's gradient cannot reach a tensor outside it
    sources = {"grad": "g = tf.gradients(y, x)[0]"}
    cell("x", "x = tf.constant(1.0)")
    cell("model", FORMS[form](2.0, call)), cell("grad", sources["grad"])
    assert cell.run("g") == 2
    assert not cell("model", FORMS[form](2.0, call)).changed
    cell("model", FORMS[form](3.0, call))
    refresh(cell, sources)
    assert cell.run("g") == 3


def test_a_custom_gradient_over_another_cells_tensor_goes_stale_and_recovers(cell):
    sources = {"model": CLOSURE.format(value="k", call="f"), "grad": "g = tf.gradients(y, x)[0]"}
    cell("x", "x = tf.constant(1.0)"), cell("k", "k = tf.constant(2.0)")
    cell("model", sources["model"]), cell("grad", sources["grad"])
    cell("k", "k = tf.constant(3.0)")
    refresh(cell, sources)
    assert cell.run("g") == 3


def test_swish_is_unchanged_on_a_rerun(cell):
    source = "y = keras.layers.Dense(2, 'swish')(tf.nn.swish(tf.ones((1, 2))))"
    cell("model", source)
    assert repr(cell("model", source)) == "Cell model: unchanged"


@pytest.mark.parametrize("how", ["edit", "undo", "delete", "fail"])
def test_constraints_on_an_earlier_tensor_end_with_their_line(cell, s, how):
    cell("inputs", "x, n = v1.placeholder(tf.float32, None), tf.constant([2])\nfirst = x + 1")
    source = "x.set_shape([2])\ntf.get_static_value(n)\ny = x * 2"
    if how == "fail":
        with pytest.raises(ZeroDivisionError):
            cell("model", source + "\n1 / 0")
    else:
        cell("model", source)
        assert repr(cell("model", source)) == "Cell model: unchanged"
        for name, feeds in (("y", {"x": [1, 2, 3]}), ("n", {"n": [5]})):
            with pytest.raises(tfnb.Error):
                cell.run(name, **feeds)
        ends = {"undo": s.undo, "delete": lambda: s._core.remove(["model"])}
        ends.get(how, lambda: cell("model", "y = x * 2"))()
    cell("later", "size, slope = tf.size(x), tf.gradients(tf.reduce_sum(first * x), x)[0]")
    assert cell["x"].shape.rank is None and cell.run("n", n=[5]) == [5]
    assert cell.run("size", x=[1, 2, 3]) == 3
    assert cell.run("slope", x=[1, 2, 3]).tolist() == [3, 5, 7]


def test_a_cell_that_built_in_a_shape_goes_stale_when_its_line_goes(cell, s):
    cell("x", "x = v1.placeholder(tf.float32, None)")
    cell("shape", "x.set_shape([2])"), cell("mean", "y = tf.reduce_sum(x) / x.shape[0]")
    cell("shape", "x.set_shape([3])")
    assert s.stale == ["mean"]


def test_a_table_follows_its_file(cell, tmp_path):
    cell.names["path"] = path = tmp_path / "words.txt"
    source = (
        "rows = tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1)\n"
        "y = tf.lookup.StaticHashTable(rows, -1).lookup(tf.constant('a'))"
    )
    for text, want, changed in (("a\nb\n", 0, False), ("a\nb\n", 0, False), ("b\na\n", 1, True)):
        path.write_text(text)
        assert bool(cell("table", source).changed) == changed
        assert cell.run("y") == want


@pytest.mark.parametrize("resource", [True, False])
@pytest.mark.parametrize("fetched_first", [True, False])
def test_a_warm_start_in_a_later_cell(cell, s, tmp_path, fetched_first, resource):
    def write(value):
        with tf.Graph().as_default(), v1.Session() as plain:
            plain.run(v1.get_variable("w", initializer=value).initializer)
            return v1.train.Saver().save(plain, str(tmp_path / "c"))

    warm = f"v1.train.init_from_checkpoint({write(42.0)!r}, {{'w': 'w'}})"
    model = f"w = v1.get_variable('w', initializer=0.0, use_resource={resource})"
    cell("model", model)
    assert not fetched_first or cell.run("w") == 0
    cell("warm", warm)
    assert cell.run("w") == 42
    s.assign("w", 5), cell("model", model), cell("warm", warm)
    assert cell.run("w") == 5
    write(7.0), cell("warm", warm)
    assert cell.run("w") == 7


def test_after_an_edit_the_graph_is_that_of_a_first_run(cell, s):
    model = "w = tf.Variable({}, name='w')\nloss = w * w"
    train = "step = v1.train.AdamOptimizer().minimize(loss)"
    cell("model", model.format(1.0)), cell("train", train)
    cell("model", model.format(2.0)), cell("train", train)
    with tfnb.Session() as fresh:
        other = type(cell)(fresh)
        other("model", model.format(2.0)), other("train", train)
        ours, theirs = (
            {node.name: node for node in session.as_graph_def().node} for session in (s, fresh)
        )
    assert ours == theirs


@pytest.mark.parametrize("loaded", [False, True])
def test_shapes_follow_a_rewire_and_its_undo(cell, s, loaded):
    source = (
        "p = v1.placeholder(tf.float32, [None], name='p')\n"
        "y = tf.identity(tf.ones([2]), name='y')\n"
        "z = tf.reshape(y * 2, tf.raw_ops.Shape(input=y), name='z')"
    )
    if loaded:
        with tf.Graph().as_default() as graph:
            exec(source, cell.names)
        handle = s.load(graph)
        cell.names |= {name: handle[f"{name}:0"] for name in "pyz"}
    else:
        cell("a", source)
    with pytest.warns(tfnb.Notice, match="static shapes of y"):
        s.rewire("y", 0, "p:0")
    cell("b", "got = [tf.size(y), tf.size(z), tf.gradients(tf.reduce_mean(z), p)[0]]")
    got = cell.run("got", p=np.ones(4))
    assert (got[0], got[1], got[2].tolist()) == (4, 4, [0.5] * 4)
    s.undo(), s.undo()
    assert s.shape("z") == cell["z"].shape == [2] and cell.run("z").tolist() == [2, 2]
    s.redo()
    assert s.shape("z").as_list() == [None]


def test_a_rewire_that_a_traced_function_would_get_wrong_is_refused(cell, s):
    cell(
        "a",
        "p = v1.placeholder(tf.float32, [None], name='p')\n"
        "y = tf.function(lambda t: tf.size(t), autograph=False)(tf.identity(tf.ones([2]), 'y'))",
    )
    with pytest.raises(tfnb.Error, match="traced for the old shape"):
        s.rewire("y", 0, "p:0")
    assert cell.run("y") == 2


def test_no_name_collides_with_a_hidden_one(cell, s):
    source = (
        "ws = [tf.Variable(float(i), name=n) for i, n in enumerate(['w', 'w__v1', 'w__v2'])]\n"
        "tf.constant(7.0, name='tfnb_probe'), tf.constant(8.0, name='w/value')"
    )
    for _ in range(2):
        cell("a", source)
        assert cell.run("ws") == s.run(["w:0", "w__v1:0", "w__v2:0"]) == [0, 1, 2]
    with tfnb.Session() as other:
        other.load(s)
        assert other.run("w__v2:0") == 2
    assert s.find_nan(["tfnb_probe:0", "w/value:0", "w:0"]) is None


@pytest.mark.parametrize(
    "y",
    [
        "tf.function(lambda t: t * tf.random.uniform([], seed=1), autograph=False)(x)",
        "tf.while_loop(lambda i, t: i < 1, lambda i, t: (i + 1, t * tf.random.uniform([], seed=1)),"
        " (0, x))[1]",
    ],
    ids=["call", "loop"],
)
def test_a_stream_that_a_gradient_rebuilds_says_so_and_repeats_nothing(cell, y):
    cell("y", f"x = tf.constant(1.0)\ny = {y}")
    drawn = [cell.run("y") for _ in range(3)]
    cell("gradient", "g = tf.gradients(y, x)[0]")
    with pytest.warns(tfnb.Notice, match="seeded"):
        drawn += [cell.run("y") for _ in range(3)]
    assert len(set(drawn)) == 6
    value, slope = cell.s.run([cell["y"], cell["g"]])
    assert value == slope
