"""Where nodes stand in v1 control flow."""

from collections.abc import Iterable

from tfnb.graph import kinds
from tfnb.graph.order import postorder, topological
from tfnb.graph.record import Record
from tfnb.graph.snapshot import Snapshot


def frames(snapshot: Snapshot) -> dict[str, tuple[bytes, ...]]:
    """For each node whose outputs lie inside v1 loops, their frames, outermost first."""
    found: dict[str, tuple[bytes, ...]] = {}
    for name in topological(snapshot):
        node = snapshot.nodes[name]
        frame = next((found[source] for source in node.sources if source in found), ())
        if node.op in kinds.ENTERS:
            frame += (node.attrs["frame_name"].s,)
        if frame := frame[:-1] if node.op in kinds.EXITS else frame:
            found[name] = frame
    return found


def outermost_loops(snapshot: Snapshot) -> dict[str, bytes]:
    return {name: frame[0] for name, frame in frames(snapshot).items()}


def depths(records: Iterable[Record]) -> dict[Record, int]:
    """In how many v1 loops the outputs of the records, and of all that they need, lie."""
    depth: dict[Record, int] = {}
    for item in postorder(records, Record.forward_sources):
        inherited = max((depth[source] for source in item.forward_sources()), default=0)
        depth[item] = inherited + _deepens(item.op)
    return depth


def is_in_flow(record: Record) -> bool:
    """Whether a v1 loop or branch decides how often it runs."""

    def unmerged(item: Record) -> list[Record]:
        return [] if item.op.endswith(("Merge", "Exit")) else item.sources()

    upstream = postorder([record], unmerged)
    return any(item.op in kinds.SWITCHES for item in upstream) or depths([record])[record] > 0


def _deepens(op: str) -> int:
    return (op in kinds.ENTERS) - (op in kinds.EXITS)
