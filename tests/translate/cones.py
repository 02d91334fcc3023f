"""Cones from plain graphs, and a comparison of many small cases in one compiled model."""

import os

import numpy as np
import tensorflow as tf

from tfnb.graph.cone import Cone
from tfnb.graph.order import postorder
from tfnb.graph.snapshot import Output, Ref, Snapshot
from tfnb.translate.bridge import Bridge

SEEDS = range(int(os.environ.get("TFNB_SEEDS", "1")))  # more draws more cases


def cone_of(inputs, outputs, values=None):
    graph = outputs[0].graph
    whole = Snapshot.from_graph_def(graph.as_graph_def())
    roots = [tensor.op.name for tensor in (*inputs, *outputs)]
    nodes = {name: whole.nodes[name] for name in postorder(roots, lambda n: whole.nodes[n].sources)}
    for tensor in inputs:
        shape = None if tensor.shape.rank is None else tuple(tensor.shape)
        nodes[tensor.op.name] = nodes[tensor.op.name]._replace(
            outputs=(Output(tensor.dtype.name, shape),)
        )
    fetches, fed = (tuple(Ref.parse(t.name) for t in group) for group in (outputs, inputs))
    return Cone(whole.with_nodes(nodes.values()), fetches, (), fed, {}, values or {})


def translate(build, *specs, **options):
    """`specs` are (dtype, shape) pairs."""
    with tf.Graph().as_default():
        inputs = [tf.compat.v1.placeholder(*spec, name=f"x{i}") for i, spec in enumerate(specs)]
        return Bridge(cone_of(inputs, tf.nest.flatten(build(*inputs))), **options)


class Cases:
    """Collects cases, as compiling costs more than all the rest. `mode` says how arrays enter."""

    def __init__(self, mode="static"):
        self.mode = mode
        self.graph = tf.Graph()
        self.feeds, self.outputs, self.labels = {}, [], []

    def add(self, build, *arrays, **attrs):
        with self.graph.as_default():
            results = build(*map(self.enter, map(np.asarray, arrays)), **attrs)
        for result in tf.nest.flatten(results):
            if self.mode == "batch" and result.shape.rank and 0 in result.shape.as_list():
                continue  # refused, as test_edges.py shows
            self.outputs.append(result)
            given = [f"{a.dtype}{list(a.shape)}" for a in map(np.asarray, arrays)]
            self.labels.append(f"{sketch(result)} {given} {attrs}")

    def enter(self, array):
        if self.mode == "constant":
            return tf.constant(array)
        shape = [None, *array.shape[1:]] if self.mode == "batch" and array.ndim else array.shape
        if self.mode == "image":
            shape = [None] * (array.ndim - 1) + [array.shape[-1]]
        tensor = tf.compat.v1.placeholder(tf.as_dtype(array.dtype), shape)
        self.feeds[tensor] = array
        return tensor

    def ops(self):
        return {op.type for op in self.graph.get_operations()}

    def check(self, rtol=1e-5, atol=1e-6, **options):
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True  # the kernels decide
        with tf.compat.v1.Session(graph=self.graph, config=config) as session:
            wanted = session.run(self.outputs, self.feeds)
        bridge = Bridge(cone_of(list(self.feeds), self.outputs), **options)
        got = bridge(*self.feeds.values())
        faults = [
            f"{label}: {fault}"
            for label, actual, expected in zip(self.labels, got, wanted, strict=True)
            if (fault := difference(actual, np.asarray(expected), rtol, atol))
        ]
        assert not faults, "\n".join(faults)
        return bridge


def sketch(tensor, depth=3):
    inputs = [sketch(source, depth - 1) for source in tensor.op.inputs if depth]
    return f"{tensor.op.type}({', '.join(inputs)})" if inputs else tensor.dtype.name


def difference(actual, wanted, rtol, atol):
    if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
        return f"{actual.dtype}{actual.shape}, not {wanted.dtype}{wanted.shape}"
    if wanted.dtype.kind in "iub":
        wrong = actual != wanted
    else:
        actual, wanted = actual.astype(float), wanted.astype(float)
        wrong = ~np.isclose(actual, wanted, rtol, atol, equal_nan=True)
    where = np.flatnonzero(wrong)[:4]
    return wrong.any() and f"at {where}: {actual.ravel()[where]}, not {wanted.ravel()[where]}"
