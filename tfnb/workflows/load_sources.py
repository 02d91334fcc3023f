"""What may be loaded: anything that formats can read, or a session."""

from typing import Any

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfnb.formats import meta, read
from tfnb.formats.model import Model, Weights
from tfnb.graph import kinds
from tfnb.workflows.core import core_of
from tfnb.workflows.weights import current_state, trainable_names


def model_of(source: Any, tags: read.Tags) -> Model:
    core = core_of(source)
    if core is None:
        return read.model(source, tags=tags)
    described = MetaGraphDef()
    described.collection_def[meta.TRAINABLE].node_list.value.extend(trainable_names(core))
    with core.lock:
        holders = [record for record in core.ledger.records() if record.resource]
        state = {record.name: value for record, value in current_state(core, holders).items()}
        variables = {record.name for record in holders if record.op in kinds.VARIABLES}
    weights = Weights(
        {name: value for name, value in state.items() if name in variables},
        {name: value for name, value in state.items() if name not in variables},
    )
    return Model("The session", core.graph_def(), described, held=lambda: weights)
