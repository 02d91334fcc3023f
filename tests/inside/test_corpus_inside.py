"""The inner tensors of the public models, against TensorFlow's own inlining."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

from tests.loading.test_load_corpus import ENTRIES
from tfnb.formats import read
from tfnb.graph.inside import inside

pytestmark = pytest.mark.filterwarnings("ignore::tfnb.Notice")
v1 = tf.compat.v1
WITH_FUNCTIONS = [e for e in ENTRIES if e.get("case") and "function_library" in e["features"]]


def inlined(graph, fetches):
    meta = v1.train.export_meta_graph(graph=graph, collection_list=[])
    meta.collection_def["train_op"].node_list.value.extend(fetches)
    for node in (
        *meta.graph_def.node,
        *(n for f in meta.graph_def.library.function for n in f.node_def),
    ):
        for name in ("_output_shapes", "_lower_using_switch_merge", "_XlaMustCompile", "_noinline"):
            node.attr.pop(name, None)
    for function in meta.graph_def.library.function:
        for name in ("_XlaMustCompile", "_noinline", "api_implements"):
            function.attr.pop(name, None)
    config = v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.append("function")
    options.min_graph_nodes = -1
    return tf_optimizer.OptimizeGraph(config, meta)


def plain_values(path, entry, feeds, outputs):
    """Of every tensor that the outputs need and that came out of a function."""
    with v1.Session(graph=tf.Graph()) as session, session.graph.as_default():
        if path.is_dir():
            v1.saved_model.load(session, entry.get("tags") or ["serve"], str(path))
        else:
            tf.import_graph_def(read.model(path).graph_def, name="")
        session.run(entry.get("init_ops", []))
        top = {op.name for op in session.graph.get_operations()}
        flat = v1.graph_util.extract_sub_graph(
            inlined(session.graph, outputs), [name.partition(":")[0] for name in outputs]
        )
        state = {
            n.name: n.name + ":0"
            for n in flat.node
            if n.op.startswith(("Var", "HashTable", "Mutable"))
        }
        given = {name: session.graph.get_tensor_by_name(name) for name in (*feeds, *state.values())}
        names = {node.name for node in flat.node}
        given = {name: one for name, one in given.items() if name.partition(":")[0] in names}
        flat.ClearField("library")  # the graph has these functions
        tf.import_graph_def(flat, given, name="flat")
        tensors = {
            tensor.name.removeprefix("flat/"): tensor
            for node in flat.node
            if node.name not in top and not node.name.startswith("Func/")
            for tensor in session.graph.get_operation_by_name(f"flat/{node.name}").outputs
            if tensor.dtype not in (tf.resource, tf.variant)
            and not (node.op.startswith("FusedBatchNorm") and tensor.value_index)
        }
        return session.run(tensors, feeds)


def check(s, path, entry, feeds, outputs):
    wanted = plain_values(path, entry, feeds, outputs)
    h = s.load(path, **{key: entry[key] for key in ("tags", "clear_devices") if key in entry})
    s.run([h[name] for name in entry.get("init_ops", ())])
    sites = inside(read.snapshot(path, tags=entry.get("tags"))).sites
    added = [name for name in wanted if sites.find(name.partition(":")[0]) is None]
    assert all("/output_control_node/" in n or "/input/" in n or "/output/" in n for n in added)
    found = s.run({name: name for name in wanted if name not in added}, feeds)
    for name, value in found.items():
        if np.asarray(value).dtype.kind in "fc":
            np.testing.assert_allclose(value, wanted[name], rtol=1e-4, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(value, wanted[name], err_msg=name)
    return len(found)


@pytest.mark.parametrize("entry", WITH_FUNCTIONS, ids=lambda entry: entry["id"])
def test_a_model_of_the_corpus(s, shared, entry):
    case = np.load(shared / "graphs" / entry["case"])
    feeds = {key[5:]: case[key] for key in case if key.startswith("feed:")}
    outputs = [key[5:] for key in case if key.startswith("want:")]
    assert check(s, shared / "graphs" / entry["path"], entry, feeds, outputs) >= 3


def test_keyword_spotting(s, shared):
    feeds = {"serving_default_input_1:0": np.random.default_rng(0).normal(size=(2, 49, 10, 1))}
    assert check(s, shared / "today/kws/saved_model", {}, feeds, ["StatefulPartitionedCall:0"]) > 80
