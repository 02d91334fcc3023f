"""s.translate as users call it."""

import base64
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tfnb.translate import opset, rule, supported_ops
from tfnb.translate.backend import ov
from tfnb.translate.table import RULES

placeholder = tf.compat.v1.placeholder
BATCH = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


@pytest.fixture
def dense(s):
    with s.cell("model"):
        x = placeholder(tf.float32, [None, 3], name="x")
        w = tf.Variable(BATCH[:3, :2], name="w")
        y = tf.nn.relu(tf.matmul(x, w * 2, name="product"), name="y")
    return x, w, y


@pytest.fixture
def own_rules():
    before = dict(RULES)
    RULES.pop("Xdivy", None)  # the manual registers one
    yield
    RULES.clear()
    RULES.update(before)


def pictures(html):
    return [base64.b64decode(data).decode() for data in re.findall('base64,([^"]+)', html)]


def test_any_batch_size_and_any_way_of_naming(s, dense):
    x, w, y = dense
    translated = s.translate(inputs=["x"], outputs=[y, "product:0", w, "y", x])
    for size in (5, 1, 0, 2):
        got = translated(BATCH[:size].tolist() if size else BATCH[:0])
        for actual, wanted in zip(
            got, s.run([y, "product:0", w, y, x], {x: BATCH[:size]}), strict=True
        ):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, strict=True)


def test_variables_are_frozen_at_their_current_values(s, dense):
    x, w, y = dense
    with s.cell("step"):
        step = w.assign_add(tf.ones([3, 2]))
    s.run(step)
    wanted = s.run(y, {x: BATCH})
    translated = s.translate(inputs=[x], outputs=[y])
    s.run(step)
    np.testing.assert_allclose(translated(BATCH)[0], wanted, rtol=1e-5)
    assert translated.check(BATCH, repeats=1).error < 1e-5


def test_reference_variables_and_embeddings(s):
    with s.cell("model"):
        ids = placeholder(tf.int64, [None], name="ids")
        old = tf.compat.v1.Variable(BATCH, use_resource=False)
        new = tf.Variable(BATCH * 2)
        outputs = [tf.gather(old, ids) + tf.gather(new, ids), new.gather_nd(ids[:, None])]
        outputs.append(tf.raw_ops.VariableShape(input=new.handle))
    translated = s.translate(inputs=[ids], outputs=outputs)
    for actual, wanted in zip(translated([4, 0]), s.run(outputs, {ids: [4, 0]}), strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    assert translated.check([4, 0], repeats=1).error == 0


def test_an_inner_tensor_as_input_cuts_off_what_is_before_it(s):
    with s.cell("model"):
        values, indices = tf.math.top_k(tf.random.normal([4]), 2)
        y = values + tf.cast(indices, tf.float32)
    translated = s.translate(inputs=[indices, values], outputs=y)
    assert translated([1, 2], [0.5, 0.25])[0].tolist() == [1.5, 2.25]


def test_nested_calls_are_inlined(s, dense):
    x, w, _ = dense

    @tf.function
    def inner(a):
        values, indices = tf.math.top_k(a @ w, 1)
        return indices, tf.split(a, 3, axis=1)[2] + values

    outer = tf.function(lambda a: inner(a)[::-1] + inner(-a))
    with s.cell("calls"):
        outputs = list(outer(x))
    translated = s.translate(inputs=[x], outputs=outputs)
    assert translated.check(BATCH, repeats=1).error < 1e-6
    assert {node.cell for node in translated._source if node.op == "TopKV2"} == {"calls"}


def test_one_error_lists_every_node(s, dense):
    x, w, y = dense

    @tf.function
    def counted(a):
        w.assign_add(tf.ones([3, 2]))
        return a

    with s.cell("odd"):
        noise = tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32, name="noise")
        gamma = tf.math.lgamma(y + noise, name="gamma")
        twice = tf.math.digamma(gamma * placeholder(tf.float32, [], name="unfed"), name="twice")
        chosen = tf.cond(x[0, 0] > 0, lambda: twice, lambda: -twice, name="choice")
        result = counted(chosen)
    with pytest.raises(tfnb.Error) as caught:
        s.translate(inputs=[x], outputs=[result])
    error = caught.value
    assert list(error.to_frame().op) == [
        *("RandomUniform", "Lgamma", "Placeholder", "Digamma", "StatelessIf", "AssignAddVariableOp")
    ]
    for line in ["noise.*stateful", "gamma.*no rule", "choice.*control flow", "unfed.*inputs"]:
        assert re.search(line, str(error))
    assert len(re.findall(r"cell 'odd', line \d+", str(error))) == 6
    (svg,) = pictures(error._repr_html_())
    assert "unsupported" in svg and "gamma" in svg


def test_v1_loops_and_assignments_are_refused(s):
    with s.cell("old"):
        x = placeholder(tf.float32, [], name="x")
        count = tf.compat.v1.Variable(0.0, use_resource=False)
        with tf.control_dependencies([tf.compat.v1.assign_add(count, 1.0, name="bump")]):
            y = tf.raw_ops.Switch(data=x, pred=x > 0, name="fork")[1]
    with pytest.raises(tfnb.Error, match="(?s)bump.*stateful.*fork.*control flow"):
        s.translate(inputs=[x], outputs=[y])


def test_static_inputs_are_evaluated(s):
    with s.cell("model"):
        x = placeholder(tf.float32, [None, 2, 3], name="x")
        order = tf.math.invert_permutation([0, 2, 1])  # an op with no rule
        y = tf.reduce_sum(tf.transpose(x, order), tf.shape(x)[1] - tf.rank(x))
    array = np.arange(12, dtype="float32").reshape(2, 2, 3)
    np.testing.assert_array_equal(s.translate(inputs=[x], outputs=[y])(array)[0], array.sum(1))


def test_a_rule_of_ones_own(s, own_rules):
    with s.cell("model"):
        x = placeholder(tf.float32, [2], name="x")
        y = tf.raw_ops.Xdivy(x=x, y=x * x, name="y")
    assert "Xdivy" not in supported_ops()
    for build, complaint in [
        (lambda op: 1 / 0, "its rule failed: division by zero"),
        (lambda op: None, "returned NoneType"),
        (lambda op: opset.equal(op[0], op[1]), "returned boolean"),
        (lambda op: opset.reduce_sum(op[0], np.array([0])), r"shape \[\]"),
    ]:
        rule("Xdivy")(build)
        with pytest.raises(
            tfnb.Error, match=rf"'y' \(Xdivy, cell 'model', line \d+\).*{complaint}"
        ):
            s.translate(inputs=[x], outputs=[y])

    @rule("Xdivy")
    def xdivy(op):
        zero = opset.constant(np.float32(0))
        return opset.select(opset.equal(op[0], zero), zero, opset.divide(op[0], op[1]))

    assert "Xdivy" in supported_ops()
    assert s.translate(inputs=[x], outputs=[y])([0, 2])[0].tolist() == [0, 0.5]


def test_bad_arguments(s, dense):
    x, _, y = dense
    for options, message in [
        ({"outputs": []}, "empty"),
        ({"outputs": [y.op]}, "is an operation"),
        ({"outputs": {"y": y}}, "flat list"),
        ({"outputs": ["z"]}, "z"),
        ({"inputs": [x, x]}, "twice"),
        ({"shapes": [[2, 4]]}, "does not fit"),
        ({"shapes": [None, 3]}, "one shape for each"),
        ({"precision": "f64"}, "f32, bf16"),
    ]:
        with pytest.raises(tfnb.Error, match=message):
            s.translate(**{"inputs": [x], "outputs": [y], **options})
    translated = s.translate(inputs=[x], outputs=[y])
    for arrays, message in [
        ((), "takes 1 array"),
        ([BATCH.T], r"'x'.*\[3, 5\]"),
        ([[["a"] * 3]], "str"),
    ]:
        with pytest.raises(tfnb.Error, match=message):
            translated(*arrays)


def test_calls_share_nothing(s, dense):
    x, _, y = dense
    translated = s.translate(inputs=[x], outputs=[y, x])
    batches = [BATCH * scale for scale in range(1, 30)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(translated, batches))
    for scale, (batch, (got, echo)) in enumerate(zip(batches, results, strict=True), 1):
        np.testing.assert_array_equal(batch, BATCH * scale)
        np.testing.assert_allclose(got, results[0][0] * scale, rtol=1e-4)
        assert not np.shares_memory(echo, batch)


def test_precision_is_f32_unless_asked(s, dense):
    x, _, y = dense
    exact = s.translate(inputs=[x], outputs=[y])
    compiled = exact._program._request.get_compiled_model()
    assert compiled.get_property("INFERENCE_PRECISION_HINT") == ov.Type.f32
    assert s.translate(inputs=[x], outputs=[y], precision="bf16").check(BATCH).error < 0.05


def test_provenance_survives_the_passes_and_is_deterministic(s, dense):
    x, _, y = dense
    translated, again = (s.translate(inputs=[x], outputs=[y]) for _ in range(2))
    tags = {
        n.get_type_name(): n.get_rt_info()["tensorflow_node"].astype(str)
        for n in translated.model.get_ops()
    }
    assert tags == {
        "Parameter": "x",
        "Constant": "mul",
        "MatMul": "product",
        "Relu": "y",
        "Result": "y",
    }
    assert (
        translated.provenance(0).to_frame().set_index("node").loc["mul", "OpenVINO nodes"]
        == "Multiply"
    )
    assert translated._repr_html_() == again._repr_html_()


def test_display(s, dense):
    x, _, y = dense
    translated = s.translate(inputs=[x], outputs=[y])
    assert repr(translated) == "<Translation to OpenVINO: (x:0) -> [y:0]>"
    assert len(pictures(translated._repr_html_())) == 6
    assert "Multiply" in translated.show(0).openvino.svg
    assert "Multiply" not in translated.show().openvino.svg
    assert translated._overlay().at(3).notes["y/Relu"]["came from"].startswith("'y' (Relu")
    check = translated.check(BATCH)
    assert repr(check) == "<Check: within 1e-4 of TensorFlow>"
    assert check.speedup > 0 and "as fast as TensorFlow" in check._repr_html_()
    assert "NaN" not in check.title
    assert "NaN or infinity in" in translated.check(np.full(np.shape(BATCH), np.nan)).title


def test_saved_ir_runs_without_tfnb(s, dense, tmp_path):
    x, _, y = dense
    with s.cell("lookup"):
        i = placeholder(tf.int64, [None], name="i")
        z = tf.gather(y, i, name="z")
    translated = s.translate(inputs=[x, i], outputs=[z])
    with pytest.warns(tfnb.Notice, match="omits the checks.*'z'"):
        path = translated.save(tmp_path / "new" / "model.xml")
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.bin", "model.xml"]
    compiled = ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    results = compiled({"x:0": BATCH, "i:0": np.int64([4, 1])})
    assert len(results) == 1
    np.testing.assert_array_equal(results["z:0"], translated(BATCH, [4, 1])[0])
    for bad in (tmp_path / "model.pb", path / "inside.xml"):
        with pytest.raises(tfnb.Error, match=bad.name):
            translated.save(bad)


def test_import_without_openvino_and_without_telemetry():
    script = """
import sys
import tfnb
network = ("socket.connect", "socket.getaddrinfo", "urllib")
sys.addaudithook(lambda event, _: event.startswith(network) and print(event))
sys.modules["openvino"] = None
try:
    import tfnb.translate
except tfnb.Error as error:
    print(error)
del sys.modules["openvino"]
import tfnb.translate
print([name for name, module in sys.modules.items() if module and "_telemetry" in name])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    missing, telemetry = done.stdout.splitlines()
    assert "pip install openvino" in missing
    assert telemetry == "[]"


def test_saved_ir_keeps_a_nan(s, tmp_path):
    with s.cell():
        x = placeholder(tf.float32, [2], name="x")
        y = tf.nn.relu(x * 2, name="y")
    path = s.translate(inputs=[x], outputs=[y]).save(tmp_path / "model.xml")
    saved = ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.testing.assert_array_equal(saved(np.float32([np.nan, 1]))[0], [np.nan, 2])
