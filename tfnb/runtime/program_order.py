"""Within one run, a variable that Keras updates is read and written in the order of the code.

Control edges cannot say this. One from a training step to a later prediction would make every
prediction take a step. So the edges are worked out for each run, among the ops that it holds.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from tfnb.graph import effects, kinds
from tfnb.graph.library import Library
from tfnb.graph.order import postorder
from tfnb.graph.record import Query, Record, Resource

Edges = Mapping[Record, Sequence[Record]]  # the further records that each must wait for


def variables_used(record: Record) -> list[tuple[Resource, bool]]:
    """Each variable that the node touches, and whether it may write it."""
    if effects.is_pure(record.op) or record.op in kinds.V1_CONTROL_FLOW:
        return []
    attrs = record.proto.attr
    only_read = attrs[kinds.ONLY_READ].list.i if kinds.ONLY_READ in attrs else ()
    writes = effects.of_op(record.op).changes or kinds.calls_functions(record.op)
    return [
        (source.resource, writes and index not in only_read)
        for index, (source, _) in enumerate(record.inputs)
        if source.op == "VarHandleOp" and source.resource
    ]


def missing_edges(
    query: Query,
    cone: Sequence[Record],
    library: Library,
    in_order: Callable[[Iterable[Record]], list[Record]],
) -> Edges:
    uses = {record: found for record in cone if (found := variables_used(record))}
    updated = {
        resource
        for record, found in uses.items()
        for resource, writes in found
        if writes
        and any(
            effects.UPDATE_MARK in node.attr
            for node, _ in effects.within(record.proto, library.functions.get)
        )
    }
    if not updated:
        return {}
    users = [r for r, found in uses.items() if any(resource in updated for resource, _ in found)]
    upstream = query.upstream()
    bits = {record: 1 << number for number, record in enumerate(users)}
    behind: dict[Record, int] = {}  # the users that each record waits for already
    writer: dict[Resource, Record] = {}
    readers: dict[Resource, list[Record]] = {}
    edges: dict[Record, list[Record]] = {}
    # Following the inputs first keeps out a cycle, where a rewire goes against the code's order.
    for record in postorder(sorted(in_order(users), key=_is_the_variable_itself), upstream):
        mask = bits.get(record, 0)
        for source in upstream(record):
            if source in record.controls or kinds.data_edge_orders(source.op, record.op):
                mask |= behind.get(source, 0)
        for resource, writes in uses.get(record, ()):
            if resource not in updated:
                continue
            earlier = [writer[resource]] if resource in writer else []
            if writes:
                earlier, writer[resource] = [*readers.pop(resource, ()), *earlier], record
            else:
                readers.setdefault(resource, []).append(record)
            for other in earlier:
                if not mask & bits[other]:
                    edges.setdefault(record, []).append(other)
                    mask |= behind[other]
        behind[record] = mask
    return edges


def _is_the_variable_itself(record: Record) -> bool:
    """A variable that is fetched gives its value after the run, as it would after eager code."""
    own_read = f"{record.inputs[0][0].name}/Read/ReadVariableOp" if record.inputs else None
    return record.cell is None or record.name == own_read
