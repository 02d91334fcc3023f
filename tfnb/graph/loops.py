"""Where nodes stand in v1 control flow."""

from tfnb.graph import kinds
from tfnb.graph.order import topological
from tfnb.graph.record import Record, closure
from tfnb.graph.snapshot import Snapshot


def outermost_loops(snapshot: Snapshot) -> dict[str, bytes]:
    """For each node whose outputs lie inside a v1 loop, the frame of the outermost such loop."""
    frames: dict[str, tuple[bytes, int]] = {}  # with the depth of nesting
    for name in topological(snapshot):
        node = snapshot.nodes[name]
        frame, depth = next((frames[s] for s in node.sources if s in frames), (b"", 0))
        if node.op in kinds.ENTERS:
            frame = frame or node.attrs["frame_name"].s
        depth += _deepens(node.op)
        if depth > 0:
            frames[name] = frame, depth
    return {name: frame for name, (frame, _) in frames.items()}


def is_inside_loop(record: Record) -> bool:
    """Whether its outputs lie inside a v1 loop."""
    depth: dict[Record, int] = {}
    for item in closure([record]):
        inherited = max((depth.get(source, 0) for source in item.sources()), default=0)
        depth[item] = inherited + _deepens(item.op)
    return depth[record] > 0


def _deepens(op: str) -> int:
    return (op in kinds.ENTERS) - (op in kinds.EXITS)
