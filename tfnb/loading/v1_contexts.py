"""The Python-side records of v1 conds and loops, without which they have no gradient."""

from collections.abc import Callable
from typing import Any

from tfnb._tf.protobufs import (
    CondContextDef,
    ControlFlowContextDef,
    WhileContextDef,
)
from tfnb.formats import meta_graph as meta_graph
from tfnb.graph import kinds
from tfnb.graph.protos import attr
from tfnb.graph.snapshot import Node, Ref, Snapshot

Rename = Callable[[str], str | None]  # a tensor's new name, or None if it was left out

_NEEDED = ("pred_name", "pivot_name", "pivot_for_pred_name", "pivot_for_body_name")


def recorded(meta: Any) -> list[Any]:
    """A MetaGraph's outermost contexts, as ControlFlowContextDefs."""
    conds = meta_graph.parsed(
        CondContextDef, meta_graph.collection(meta, "cond_context", "bytes_list")
    )
    loops = meta_graph.parsed(
        WhileContextDef, meta_graph.collection(meta, "while_context", "bytes_list")
    )
    return [
        *(ControlFlowContextDef(cond_ctxt=cond) for cond in conds),
        *(ControlFlowContextDef(while_ctxt=loop) for loop in loops),
    ]


def renamed(contexts: Any, rename: Rename, rename_frame: Callable[[str], str]) -> list[Any]:
    """The contexts, edited in place, without those whose pivots are gone."""
    kept = []
    for context in contexts:
        kind = context.WhichOneof("ctxt")
        inner = getattr(context, kind) if kind else None
        if inner is None or not _rename_fields(inner, rename):
            continue
        inner.context_name = rename_frame(inner.context_name)
        nested = [
            c.SerializeToString() for c in renamed(inner.nested_contexts, rename, rename_frame)
        ]
        del inner.nested_contexts[:]
        for data in nested:
            inner.nested_contexts.add().ParseFromString(data)
        kept.append(context)
    return kept


def _rename_fields(context: Any, rename: Rename) -> bool:
    for field in _NEEDED:
        if hasattr(context, field):
            if (name := rename(getattr(context, field))) is None:
                return False
            setattr(context, field, name)
    lists = [context.values_def.values]
    if isinstance(context, WhileContextDef):
        lists += [context.loop_exit_names, context.loop_enter_names]
        context.maximum_iterations_name = rename(context.maximum_iterations_name) or ""
    outer = context.values_def.external_values
    pairs = [(rename(outside), rename(inside)) for outside, inside in outer.items()]
    lost = {outside for outside, inside in pairs if not inside}
    outer.clear()
    outer.update({outside: inside for outside, inside in pairs if outside and inside})
    for names in lists:
        names[:] = [new for name in names if (new := rename(name)) and new not in lost]
    return True


def inferred(snapshot: Snapshot) -> list[Any]:
    """Contexts for the loops of a bare GraphDef, which must be in topological order.

    A loop with a v1 cond inside or around it is left out: its branches cannot be told apart.
    """
    if not any(node.op in kinds.ENTERS for node in snapshot.nodes.values()):
        return []
    members: dict[str, list[Node]] = {}
    parent: dict[str, str] = {}
    output_frame: dict[str, str] = {}
    branches: dict[str, int] = {}  # how many conds a node is in
    tangled: set[str] = set()
    for node in snapshot:
        frame = next((f for source in node.sources if (f := output_frame.get(source))), "")
        depth = max((branches.get(source, 0) for source in node.sources), default=0)
        if node.op in kinds.ENTERS:
            outer, frame = frame, attr(node, "frame_name").s.decode(errors="replace")
            parent[frame] = outer
        elif node.op.endswith("Switch") and not _is_loop_switch(node, snapshot):
            depth += 1
        elif node.op.endswith("Merge"):
            depth = max(depth - 1, 0)
        branches[node.name] = depth
        output_frame[node.name] = parent.get(frame, "") if node.op.endswith("Exit") else frame
        if frame:
            members.setdefault(frame, []).append(node)
            tangled.update([frame] if depth else [])

    loops = {frame: _loop(frame, nodes) for frame, nodes in members.items()}
    outermost = []
    for frame in reversed(members):  # inner loops start later
        loop, outer_loop = loops[frame], loops.get(parent[frame])
        if loop is None or frame in tangled:
            tangled.add(parent[frame])
        elif outer_loop is not None:
            outer_loop.values_def.values.extend(loop.loop_exit_names)
            outer_loop.nested_contexts.add(while_ctxt=loop)
        elif not parent[frame]:
            outermost.append(ControlFlowContextDef(while_ctxt=loop))
    return outermost


def _is_loop_switch(node: Node, snapshot: Snapshot) -> bool:
    condition = snapshot.nodes.get(node.inputs[-1].node) if node.inputs else None
    return condition is not None and condition.op == "LoopCond"


def _loop(frame: str, nodes: list[Node]) -> Any:
    def having(suffix: str) -> list[Node]:
        return [node for node in nodes if node.op.endswith(suffix) and node.inputs]

    def first_outputs(found: list[Node]) -> list[str]:
        return [f"{node.name}:0" for node in found]

    taken = {Ref(node.name, 1) for node in having("Switch")}
    bodies = [node for node in having("Identity") if node.inputs[0] in taken]
    if not (bodies and having("LoopCond") and having("Merge") and having("Enter")):
        return None
    constants = [node for node in having("Enter") if attr(node, "is_constant").b]
    parallel = attr(having("Enter")[0], "parallel_iterations").i
    loop = WhileContextDef(
        context_name=frame,
        parallel_iterations=parallel if 0 < parallel < 2**31 else 10,
        back_prop=True,
        pivot_name=first_outputs(having("LoopCond"))[0],
        pivot_for_pred_name=first_outputs(having("Merge"))[0],
        pivot_for_body_name=first_outputs(bodies)[0],
        loop_exit_names=first_outputs(having("Exit")),
        loop_enter_names=first_outputs(
            [n for n in having("Enter") if not attr(n, "is_constant").b]
        ),
    )
    values = loop.values_def
    values.values.extend(f"{n.name}:{port}" for n in nodes for port in range(len(n.outputs or ())))
    values.external_values.update({str(node.inputs[0]): f"{node.name}:0" for node in constants})
    values.values.extend(values.external_values)
    return loop
