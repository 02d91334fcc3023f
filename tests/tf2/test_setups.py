"""Settings that hold for a whole process, each tried in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap

import keras
import pytest

import tfnb

NOTEBOOK = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(colors="nocolor", xmode="Plain")
for source in json.loads(sys.argv[1]):
    shell.run_cell(source).raise_error()
"""


def notebook(*cells, **environment):
    """The lines that the cells print after ``=>``."""
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK, json.dumps([textwrap.dedent(c).strip() for c in cells])],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return [line for line in done.stdout.splitlines() if line.startswith("=>")]


REPORT = """
with tf.variable_scope("{0}"):
    a, b = tf.Variable(1.0, name="a"), tf.get_variable("b", initializer=2.0)
    x = tf.placeholder(tf.float32, [None, 2])
    loop = tf.while_loop(lambda i: i < 3, lambda i: i + 1, [0])
with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    value = sess.run("{0}/b:0") if b.op.type == "VariableV2" else sess.run(b)
ops = {{op.type for op in tf.get_default_graph().get_operations() if op.name.startswith("{0}")}}
print("=>", a.op.type, b.op.type, value, repr(x.shape[1]), x == x, x == 1, "Enter" in ops)
"""


def test_tensorflow_1s_switches_act_as_without_tfnb():
    switches = ["disable_eager_execution", "disable_resource_variables", "disable_control_flow_v2"]
    switches += ["disable_v2_tensorshape", "enable_resource_variables", "enable_control_flow_v2"]
    switches += ["enable_v2_tensorshape", "disable_tensor_equality", "disable_v2_behavior"]
    cells = ["import tensorflow.compat.v1 as tf"]
    for number, name in enumerate(switches):
        call = f"tf.{name}()\n"
        cells += [call, REPORT.format(name)] if number % 2 else [call + REPORT.format(name)]
    last = "print('=>', tf.executing_eagerly())"
    want = notebook(*cells, last)
    assert len(set(want)) > 4
    assert notebook("%load_ext tfnb", "%tfnb auto", *cells, "%tfnb auto off", last) == want


def test_a_variable_keeps_its_value_when_a_switch_changes_its_kind():
    cell = "w = tf.get_variable('w', [], initializer=tf.ones_initializer())"
    printed = notebook(
        *("%load_ext tfnb", "import tfnb, tensorflow.compat.v1 as tf", f"%%graph w\n{cell}"),
        *("tfnb.current().assign(w, 5)", "tf.disable_resource_variables()", f"%%graph w\n{cell}"),
        "print('=>', w.op.type, tfnb.current().run(w))",
    )
    assert printed == ["=> VariableV2 5.0"]


def test_legacy_keras():
    model = """
    %%graph model
    L = tf.keras.layers
    x = tf.keras.Input((2,))
    model = tf.keras.Sequential([L.Dense(3), L.BatchNormalization(), L.Dense(1, trainable=False)])
    y = model(x, training=True)
    model.set_weights(start)
    """
    train = """
    %%graph train
    loss = tf.reduce_mean(tf.square(y - 1))
    weights = model.trainable_weights
    step = OPTIMIZER.apply_gradients(zip(tf.gradients(loss, weights), weights))
    """
    cells = []
    for optimizer in (
        "tf.keras.optimizers.Adam(0.1, epsilon=0.01)",
        "tf.keras.optimizers.legacy.SGD(0.1, 0.9)",
    ):
        step = train.replace("OPTIMIZER", optimizer)
        cells += [
            f"""
            s.reset()
            L, X = tf.keras.layers, np.array([[0, 1], [2, 5], [4, 3]], "f4")
            eager = tf.keras.Sequential(
                [L.Dense(3), L.BatchNormalization(), L.Dense(1, trainable=False)])
            eager.build((None, 2))
            start, optimizer = eager.get_weights(), {optimizer}
            for _ in range(3):
                with tf.GradientTape() as tape:
                    error = tf.reduce_mean(tf.square(eager(X, training=True) - 1))
                optimizer.minimize(error, eager.trainable_weights, tape=tape)
            """,
            *(model, step, "s.run(step, {x: X}); before = s.as_graph_def()"),
            *(model, step, "[s.run(step, {x: X}) for _ in range(2)]"),
            """
            pairs = zip(model.get_weights(), eager.get_weights(), strict=True)
            print("=>", s.as_graph_def() == before, all(np.allclose(*p, atol=1e-5) for p in pairs))
            """,
        ]
    printed = notebook(
        "%load_ext tfnb\nimport numpy as np, tensorflow as tf, tfnb\ns = tfnb.current()",
        *cells,
        """
        inputs, outputs = s.load(eager, prefix="loaded").signatures["serving_default"]
        got = s.run(outputs["output_0"], {key: X for key in inputs.values()})
        print("=>", type(model).__module__.split(".")[0], np.allclose(got, eager(X), atol=1e-5))
        """,
        "%%graph call\nagain = eager(x)",
        "print('=>', np.allclose(s.run(again, {x: X}), eager(X), atol=1e-5))",
        TF_USE_LEGACY_KERAS="1",
    )
    assert printed == ["=> True True", "=> True True", "=> tf_keras True", "=> True"]


def test_a_backend_that_cannot_load_is_refused_by_name():
    printed = notebook(
        """
        import sys, tfnb
        sys.modules["torch"] = None
        try:
            tfnb.Session()
        except tfnb.Error as error:
            print("=>", error)
        """,
        KERAS_BACKEND="torch",
    )
    assert "KERAS_BACKEND" in printed[0] and "torch" in printed[0]


def test_another_backend_is_refused_where_keras_is_used(cell, monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    cell("plain", "x = tf.ones((1, 2))")
    with pytest.raises(tfnb.Error, match="'jax'.*KERAS_BACKEND"):
        cell("layer", "keras.layers.Dense(2)(x)")
