"""TensorFlow's placement, read from the partitions of a run in which every op is dead."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfnb._tf import messages
from tfnb.errors import GraphError
from tfnb.graph import kinds
from tfnb.graph.cone import Cone
from tfnb.graph.edit import add_constant, add_node
from tfnb.graph.library import callees
from tfnb.graph.protos import meets_request
from tfnb.graph.shapes import outputs_given_feeds
from tfnb.graph.snapshot import Node, Output, Ref, Snapshot, set_colocation
from tfnb.probes.placement.transfers import Transfer, measured, transfers_in
from tfnb.probes.runtime_names import RECEIVES, SENDS, owner, short_device
from tfnb.runtime.scratch import RESERVED, Scratch, needed_part

_GATE = f"{RESERVED}/gate"
_BESIDE = f"{RESERVED}/beside/"
_MERGED_BY_ONEDNN = re.compile(r"Conv[23]D.*|BiasAdd.*|Pad|Transpose|MaxPool3D")
_WITH_PARTITIONS = tf.compat.v1.RunOptions(output_partition_graphs=True)


@dataclass(frozen=True, eq=False)
class Placed:
    snapshot: Snapshot  # with the requested devices
    devices: dict[str, str]
    reasons: dict[str, str]
    partitions: dict[str, list[str]]
    transfers: list[Transfer]


def place(cone: Cone, config: Any, *, target: str = "", settled: Mapping[str, str] = {}) -> Placed:
    """Place a cone. `settled` gives the devices on which variables already live."""
    snapshot = needed_part(cone)
    outputs = outputs_given_feeds(cone)
    graphs, available = partition(cone, config, target=target, settled=settled)
    devices = devices_in(graphs, snapshot)
    partitions: dict[str, list[str]] = {}
    for name, device in devices.items():
        partitions.setdefault(device, []).append(name)
    transfers = measured(transfers_in(graphs, cone, devices, outputs), cone, config)
    reasons = explain(snapshot, devices, available, outputs)
    return Placed(snapshot, devices, reasons, dict(sorted(partitions.items())), transfers)


def partition(
    cone: Cone, config: Any, *, target: str = "", settled: Mapping[str, str] = {}
) -> tuple[list[Any], list[str]]:
    """The graph of each device, and the names of all devices. No op of the cone runs."""
    snapshot = needed_part(cone)
    available, client = _devices(config, target)

    def pinned(node: Node) -> Node:
        if node.op == "Placeholder":  # a real run replaces it by an argument on the client's device
            return node._replace(device=client, colocated=())
        peers = [n for n in node.colocated if n not in placeholders]
        peers += [f"{RESERVED}/{n}" for n in node.colocated if n in placeholders]
        return node._replace(device=settled.get(node.name, node.device), colocated=tuple(peers))

    placeholders = {node.name for node in snapshot if node.op == "Placeholder"}
    graph_def = _gated(snapshot.with_nodes(map(pinned, snapshot)))
    markers = _add_markers(graph_def, snapshot)
    metadata = tf.compat.v1.RunMetadata()
    with Scratch(graph_def, config, target) as scratch:
        wanted = [*cone.targets, *(ref.node for ref in cone.fetches), *markers]
        with scratch.graph.as_default(), tf.device(client):
            for ref in dict.fromkeys(cone.fetches):  # a fetched value travels to the client too
                tensor = scratch.graph.get_tensor_by_name(str(ref))
                if tensor.dtype != tf.resource:
                    wanted.append(tf.raw_ops.Identity(input=tensor, name=f"{RESERVED}/out").op.name)
        try:
            scratch.run(wanted, options=_WITH_PARTITIONS, run_metadata=metadata)
        except tf.errors.InvalidArgumentError as error:
            raise _unplaceable(error, snapshot, available) from None
    return list(metadata.partition_graphs), available


def devices_in(graphs: Iterable[Any], snapshot: Snapshot) -> dict[str, str]:
    nodes = (node for graph in graphs for node in graph.node)
    real = {n.name.removeprefix(_BESIDE): n.device for n in nodes if n.op not in SENDS + RECEIVES}
    for name, device in list(real.items()):  # a call or loop may survive only as its inlined body
        real.setdefault(owner(name, snapshot.nodes) or name, device)
    return {name: real[name] for name in snapshot.nodes if name in real}


def explain(
    snapshot: Snapshot,
    devices: Mapping[str, str],
    available: Collection[str],
    outputs: Mapping[Ref, Output],
) -> dict[str, str]:
    """Why each node that is not where it asked to be is elsewhere."""
    partners: dict[str, list[str]] = {}
    for node in snapshot:
        handles = [ref.node for ref in node.inputs if _is_handle(ref, snapshot, outputs)]
        for other in (*node.colocated, *handles):
            if other != node.name:
                partners.setdefault(node.name, []).append(other)
                partners.setdefault(other, []).append(node.name)
    reasons = {}
    for name, device in devices.items():
        node = snapshot.nodes[name]
        beside = [other for other in partners.get(name, ()) if devices.get(other) == device]
        if meets_request(device, node.device):
            continue
        if node.op == "Placeholder":
            reasons[name] = "feed: values enter on the client's device"
        elif not any(meets_request(other, node.device) for other in available):
            reasons[name] = f"soft placement: there is no {short_device(node.device)}"
        elif beside:
            reasons[name] = f"colocation with {beside[0]}"
        elif not meets_request(device, f"/device:{_kind(node.device) or _kind(device)}:*"):
            reasons[name] = f"no kernel for {node.op} on {_kind(node.device)}"
        else:
            reasons[name] = "colocation with a node outside this run"
    return reasons


def _kind(device: str) -> str | None:
    kind: str | None = tf.DeviceSpec.from_string(device).device_type
    return kind


def _is_handle(ref: Ref, snapshot: Snapshot, outputs: Mapping[Ref, Output]) -> bool:
    is_reference = snapshot.nodes[ref.node].op in kinds.REF_VARIABLES
    return is_reference or (ref in outputs and outputs[ref].dtype == "resource")


def _devices(config: Any, target: str) -> tuple[list[str], str]:
    """All devices, and the one by which feeds enter and fetches leave."""
    graph_def = tf.compat.v1.GraphDef()
    add_constant(graph_def.node, "one", 1)
    metadata = tf.compat.v1.RunMetadata()
    with Scratch(graph_def, config, target) as scratch:
        scratch.run("one:0", options=_WITH_PARTITIONS, run_metadata=metadata)
        available = [device.name for device in scratch.session.list_devices()]
    nodes = (node for graph in metadata.partition_graphs for node in graph.node)
    leaving = (n for n in nodes if n.op == "_Retval" or n.attr["client_terminated"].b)
    return available, next(leaving).device


def _gated(snapshot: Snapshot) -> Any:
    """A GraphDef in which every node waits for the untaken side of a Switch, and so is dead."""
    graph_def = snapshot.to_graph_def()
    for node in graph_def.node:
        if node.op == "ControlTrigger":  # the one op that runs although its inputs are dead
            node.op = "NoOp"
        if not node.input:
            node.input.append("^" + _GATE)
        elif callees(node, snapshot.functions) and not node.input[-1].startswith("^"):
            # Only a control edge also holds back the sourceless ops of an inlined body.
            node.input.append("^" + Ref.parse(node.input[0]).node)
    bodies = (node for function in graph_def.library.function for node in function.node_def)
    for node in (*graph_def.node, *bodies):
        if node.op.endswith("PartitionedCall") or node.op in snapshot.functions:
            compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
            node.attr["_lower_as_multi_device_function"].b = not compiled  # as Grappler would
    add_constant(graph_def.node, f"{_GATE}/no", False)
    add_node(graph_def.node, f"{_GATE}/switch", "Switch", [f"{_GATE}/no"] * 2, T=tf.bool)
    add_node(graph_def.node, _GATE, "Identity", [f"{_GATE}/switch:1"], T=tf.bool)
    return graph_def


def _add_markers(graph_def: Any, snapshot: Snapshot) -> list[str]:
    """A NoOp on the device of each node that oneDNN may merge into another after placing both."""
    markers = []
    for node in snapshot:
        if _MERGED_BY_ONEDNN.fullmatch(node.op):
            marker = add_node(graph_def.node, _BESIDE + node.name, "NoOp")
            set_colocation(marker, [node.name])
            markers.append(marker.name)
    return markers


def _unplaceable(error: Any, snapshot: Snapshot, available: Iterable[str]) -> GraphError:
    blamed, cause = messages.unplaceable(error.message) or ("", error.message)
    name = owner(blamed, snapshot.nodes)
    node = snapshot.nodes[name] if name else None
    subject = f"{node.describe()} on {node.device!r}" if node else "this graph"
    return GraphError(
        f"TensorFlow cannot place {subject}. The devices are "
        f"{', '.join(sorted(map(short_device, available)))}. Ask for one of them, or make the "
        f"session with config=tf.compat.v1.ConfigProto(allow_soft_placement=True).\n{cause}"
    )
