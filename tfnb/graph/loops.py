"""Where nodes stand in v1 control flow."""

from tfnb.graph import kinds
from tfnb.graph.order import topological
from tfnb.graph.snapshot import Snapshot


def outermost_loops(snapshot: Snapshot) -> dict[str, bytes]:
    """For each node whose outputs lie inside a v1 loop, the frame of the outermost such loop."""
    frames: dict[str, tuple[bytes, int]] = {}  # with the depth of nesting
    for name in topological(snapshot):
        node = snapshot.nodes[name]
        frame, depth = next((frames[s] for s in node.sources if s in frames), (b"", 0))
        if node.op in kinds.ENTERS:
            frame, depth = frame or node.attrs["frame_name"].s, depth + 1
        elif node.op in kinds.EXITS:
            depth -= 1
        if depth > 0:
            frames[name] = frame, depth
    return {name: frame for name, (frame, _) in frames.items()}
