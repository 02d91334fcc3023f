"""What a session's variables and tables hold, for those who copy it out."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfnb._tf.ops import handle_op
from tfnb.graph.record import Record
from tfnb.workflows.core import Core


def current_state(core: Core, holders: Iterable[Record]) -> dict[Record, Any]:
    """The contents of those variables and tables, after any initializers that are due."""
    by_record = {record: record.resource for record in holders if record.resource}
    if any(map(core.runtime.initializers.is_pending, by_record.values())):
        core.runtime.give_values()
    values = core.runtime.store.values(by_record.values())
    return {
        record: values[resource] for record, resource in by_record.items() if resource in values
    }


def trainable_names(core: Core) -> list[str]:
    variables = core.draft.graph.get_collection(tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES)
    return [op.name for variable in variables if (op := handle_op(variable)) is not None]
