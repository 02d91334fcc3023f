"""What probes need: an import that leaves devices alone, and one Grappler pass at a time."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import device_properties_pb2
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import c_api_util
from tensorflow.python.grappler import cluster, tf_optimizer


def import_verbatim(graph_def: Any) -> tf.Graph:
    """Unlike `tf.import_graph_def`, which gives a colocated node the device of its partner."""
    graph = tf.Graph()
    options = c_api_util.ScopedTFImportGraphDefOptions()
    c_api.TF_ImportGraphDefOptionsSetValidateColocationConstraints(options.options, False)
    with graph._c_graph.get() as c_graph, c_api_util.tf_buffer(graph_def.SerializeToString()) as b:
        c_api.TF_DeleteImportGraphDefResults(
            c_api.TF_GraphImportGraphDefWithResults(c_graph, b, options.options)
        )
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
