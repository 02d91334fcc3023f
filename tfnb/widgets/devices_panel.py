"""Nodes by requested device and by colocation, and the way to their real placement."""

from tfnb.base.text import bytes_text, count
from tfnb.graph.snapshot import Ref
from tfnb.probes.placement.report import Placement
from tfnb.probes.runtime_names import short_device
from tfnb.view import colours, devices
from tfnb.widgets.exploration import Exploration
from tfnb.widgets.panel import LISTED, Panel, State, action, name_list, row_list
from tfnb.widgets.sources import LiveSource, overlay_of
from tfnb.widgets.tensors_panel import TensorsPanel


class DevicesPanel(Panel):
    def __init__(self, exploration: Exploration, tensors: TensorsPanel) -> None:
        super().__init__(exploration)
        self._tensors = tensors

    def state(self) -> State:
        shared = self.exploration
        outline = shared.outline
        if "devices panel" not in outline.memo:
            legend = dict(colours.colouring(outline, "device").legend.entries)
            requested = devices.by_device(outline.snapshot)
            groups = devices.colocation_groups(outline.snapshot)
            outline.memo["devices panel"] = {
                "requested": [
                    _group(device or "No request", names, legend.get(device))
                    for device, names in requested.items()
                ],
                "groups": [_group(names[0], names) for names in groups[:LISTED]],
                "moreGroups": len(groups) - LISTED,
            }
        possible = shared.source.is_live and not shared.scene.function and bool(shared.node)
        text = f"Where TensorFlow puts the nodes that {shared.selection.text} needs. Nothing runs."
        if not possible:
            live = shared.source.is_live
            text = "Select a node to place." if live else "Real placement needs a session."
        return {
            **outline.memo["devices panel"],
            **self._real(),
            "coloured": shared.colour == "device" and not shared.styling().get("marks"),
            "placement": {"possible": possible, "text": text},
        }

    def _real(self) -> State:
        placed = self.exploration.overlay and self.exploration.overlay.result
        if not isinstance(placed, Placement):
            return {"real": []}
        transfers = (
            {
                "name": one.tensor.lstrip("^"),
                "route": f"{short_device(one.source)} → {short_device(one.destination)}",
                "size": "control" if one.tensor.startswith("^") else bytes_text(one.bytes),
            }
            for one in placed.transfers
        )
        return {
            "real": [_group(device, names) for device, names in placed.partitions.items()],
            "transfers": row_list(transfers, len(placed.transfers)),
        }

    @action
    def place(self) -> None:
        shared = self.exploration
        if isinstance(shared.source, LiveSource) and shared.node:
            name = Ref.parse(shared.tensors_of(shared.node)[0]).node
            placement = shared.source.session.placement(name, self._tensors.feed_dict(name))
            shared.show_overlay(overlay_of(placement))


def _group(name: str, names: list[str], colour: str | None = None) -> State:
    summary = count(len(names), "node")
    return {"name": name, "colour": colour, "summary": summary, "nodes": name_list(names)}
