"""What probes need: an import that leaves devices alone, and one Grappler pass at a time."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import device_properties_pb2
from tensorflow.python.grappler import cluster, tf_optimizer

from tfnb._tf.capi import import_fragment


def import_verbatim(graph_def: Any) -> tf.Graph:
    """Unlike `tf.import_graph_def`, which gives a colocated node the device of its partner."""
    graph = tf.Graph()
    import_fragment(graph, graph_def, {})
    graph._add_new_tf_operations(compute_devices=False)
    return graph


def grappler_pass(graph_def: Any, name: str, keep: Iterable[str], devices: Iterable[str]) -> Any:
    """`graph_def` after one pass that spares the nodes in `keep`. An unknown pass does nothing."""
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(keep)
    config = tf.compat.v1.ConfigProto()
    rewrites = config.graph_options.rewrite_options
    rewrites.optimizers.append(name)
    rewrites.min_graph_nodes = -1
    rewrites.meta_optimizer_iterations = rewrites.ONE
    rewrites.fail_on_optimizer_errors = True
    named = [device_properties_pb2.NamedDevice(name=device) for device in devices]
    for device in named:
        device.properties.type = tf.DeviceSpec.from_string(device.name).device_type
    # The default cluster would make a real session, and so fix the process-wide thread pools.
    virtual = cluster.Cluster(devices=named)
    try:
        return tf_optimizer.OptimizeGraph(config, meta_graph, verbose=False, cluster=virtual)
    finally:
        virtual.Shutdown()
