"""Records as a GraphDef fragment, to import beside nodes that are already there."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfnb.graph.record import Record
from tfnb.graph.snapshot import CONTROL, set_colocation


def write_fragment(
    records: Sequence[Record], name_of: Callable[[Record], str]
) -> tuple[Any, dict[tuple[str, int], Record]]:
    """The fragment, and the outside tensors that it uses, keyed by name and port."""
    fragment = tf.compat.v1.GraphDef()
    # A session refuses to grow by nodes of another version.
    fragment.versions.producer = tf.version.GRAPH_DEF_VERSION
    names = [name_of(record) for record in records]
    inside = set(names)
    outside: dict[tuple[str, int], Record] = {}
    add_node = fragment.node.add
    for record, name in zip(records, names, strict=True):
        inputs = []
        for source, port in record.inputs:
            source_name = name_of(source)
            inputs.append(f"{source_name}:{port}" if port else source_name)
            if source_name not in inside:
                outside[source_name, port] = source
        for source in record.controls:
            source_name = name_of(source)
            inputs.append("^" + source_name)
            if source_name not in inside:
                outside[source_name, CONTROL] = source
        node = add_node()
        node.CopyFrom(record.proto)
        node.name = name
        if node.input != inputs:
            node.input[:] = inputs
        if record.colocated or "_class" in node.attr:
            set_colocation(node, map(name_of, record.colocated))
    return fragment, outside
