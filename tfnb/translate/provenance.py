"""Which TensorFlow node each OpenVINO node came from, and a model as a Snapshot to draw."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.graph.snapshot import Node, Output, Ref, Snapshot

TAG = "tensorflow_node"
_DTYPE_NAMES = {"f": "float", "i": "int", "u": "uint"}


class Provenance:
    """Names each new node ``<source>/<type>`` and writes its source into its rt_info."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}  # by friendly name, which OpenVINO's passes preserve
        self._uses: Counter[str] = Counter()

    def tag(self, outputs: Iterable[Any], source: str) -> None:
        """Claims for `source` every node behind `outputs` that has no source yet."""
        pending = [output.get_node() for output in outputs]
        while pending:
            node = pending.pop()
            if node.get_friendly_name() not in self.sources:
                self.name(node, source)
                pending.extend(value.get_node() for value in node.input_values())

    def name(self, node: Any, source: str) -> None:
        stem = name = f"{source}/{node.get_type_name()}"
        while name in self.sources:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        node.set_friendly_name(name)
        node.set_rt_info(source, TAG)
        self.sources[name] = source

    def of(self, node: Any) -> str:
        return self.sources[node.get_friendly_name()]

    def repair(self, model: Any) -> None:
        """After a pass: an untagged node that it made belongs to its first consumer."""
        for node in reversed(model.get_ordered_ops()):
            source = self.of(node)
            if node.get_friendly_name().rpartition("/")[2].startswith(node.get_type_name()):
                node.set_rt_info(source, TAG)
            else:
                self.name(node, source)  # a folded constant, under the name of the op it replaced
            self.tag(node.input_values(), source)

    def snapshot(self, model: Any, origin: Snapshot) -> Snapshot:
        """Without weights. Each node has the cell and line of its source."""
        nodes = {}
        for node in model.get_ordered_ops():
            name, source = node.get_friendly_name(), origin.nodes[self.of(node)]
            nodes[name] = Node(
                name,
                _drawn_type(node),
                tuple(
                    Ref(v.get_node().get_friendly_name(), v.get_index())
                    for v in node.input_values()
                ),
                (),
                "",
                _proto(node, source.name),
                outputs=tuple(_describe(output) for output in node.outputs()),
                cell=source.cell,
                line=source.line,
            )
        return Snapshot(nodes)


def _drawn_type(node: Any) -> str:
    # Under TensorFlow's name, pictures put small constants inside their consumer.
    return "Const" if node.get_type_name() == "Constant" else node.get_type_name()


def _proto(node: Any, source: str) -> Any:
    proto = tf.compat.v1.NodeDef()
    proto.attr[TAG].s = source.encode()
    if node.get_type_name() != "Constant":
        for key, value in node.get_attributes().items():
            proto.attr[key].s = str(value).encode()
    elif np.prod(node.get_output_shape(0)) <= 32:
        proto.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(node.get_data()))
    else:  # a picture names a tensor this large by its type and shape
        dtype, shape = _describe(node.output(0))
        proto.attr["value"].tensor.dtype = tf.as_dtype(dtype).as_datatype_enum
        proto.attr["value"].tensor.tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
    return proto


def _describe(output: Any) -> Output:
    name = output.get_element_type().get_type_name()
    dtype = "bool" if name == "boolean" else _DTYPE_NAMES[name[0]] + name[1:]
    shape = output.get_partial_shape()
    if shape.rank.is_dynamic:
        return Output(dtype, None)
    return Output(dtype, tuple(n.get_length() if n.is_static else None for n in shape))
