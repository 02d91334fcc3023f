"""Change one input of a node."""

from dataclasses import replace
from functools import partial

import tensorflow as tf

from tfnb._tf import draft_ops as private
from tfnb.base.guard import afterwards
from tfnb.base.text import listing
from tfnb.build import shapes
from tfnb.build.cell import Cell
from tfnb.build.draft import Draft
from tfnb.build.ledger import Change
from tfnb.build.publishing import in_order, used_by
from tfnb.errors import GraphError, cause_of, warn
from tfnb.graph.order import postorder
from tfnb.graph.record import Port, Record, downstream


def rewire(draft: Draft, consumer: Record, index: int, port: Port) -> None:
    ledger, (source, output) = draft.ledger, port
    _check(draft, consumer, index, port)
    inputs = (*consumer.inputs[:index], port, *consumer.inputs[index + 1 :])
    definitions = shapes.reinferred(draft, consumer, inputs)
    try:
        private.set_input(draft.op(consumer), index, draft.op(source).outputs[output])
    except (tf.errors.InvalidArgumentError, ValueError) as error:
        reason = private.unversioned(cause_of(error))
        raise GraphError(f"{consumer.describe()} cannot take {source.name!r}: {reason}") from None
    before = {record: record.definition for record in definitions}
    affected = set(downstream([consumer]))
    cells: dict[str, Cell] = {
        name: replace(cell, outdated=True)
        for name, cell in ledger.cells.items()
        if not affected.isdisjoint(cell.differentiates)
    }
    ledger.redefine(definitions)
    shapes.follow(draft, definitions)
    home = cells.get(consumer.cell or "") or ledger.cells[consumer.cell or ""]
    also = [*home.differentiates, *(resource.handle for resource in home.presets)]
    cells[home.name] = replace(home, uses=frozenset(used_by(home.lines, also)))
    order = in_order(ledger, home.name, {source.cell})
    change = Change(f"the rewiring of {consumer.name!r}", cells, order=order)
    ledger.commit(change, replaced=before)
    if changed := [r.name for r in definitions if r.outputs != before[r].outputs]:
        message = (
            f"The static shapes of {listing(changed)} have changed. A node that was built from an "
            "old one, as by tf.size, keeps it until its cell runs again."
        )
        afterwards(partial(warn, message))


def _check(draft: Draft, consumer: Record, index: int, port: Port) -> None:
    source, output = port
    for record in (consumer, source):
        if not record.active:
            raise GraphError(f"{record.describe()} is retired. Use the node that replaced it.")
    if not isinstance(index, int) or not 0 <= index < len(consumer.inputs):
        raise GraphError(
            f"{consumer.describe()} has {len(consumer.inputs)} inputs, so none has index {index!r}."
        )
    old_source, old_output = consumer.inputs[index]
    old = draft.current_outputs(old_source)[old_output]
    new = draft.current_outputs(source)[output]
    where = f"Input {index} of {consumer.describe()} is {old}, but {source.name!r} is {new}."
    if old.dtype != new.dtype:
        raise GraphError(f"{where} Cast it to the same dtype first.")
    if not tf.TensorShape(old.shape).is_compatible_with(new.shape):
        raise GraphError(
            f"{where} Later nodes were built for the old shape: edit the cell instead."
        )

    if consumer in postorder([source], Record.forward_sources):
        raise GraphError(
            f"That would make a cycle: {source.describe()} depends on {consumer.describe()}."
        )
