"""Nodes by requested device and by colocation, and the way to their real placement."""

from collections import defaultdict
from collections.abc import Mapping

from tfnb.base.text import count
from tfnb.view import colours, devices
from tfnb.view.overlay import Overlay
from tfnb.widgets.exploration import Exploration
from tfnb.widgets.panel import LISTED, Panel, State, action, name_list
from tfnb.widgets.sources import LiveSource, overlay_of
from tfnb.widgets.tensors_panel import TensorsPanel


class DevicesPanel(Panel):
    def __init__(self, exploration: Exploration, tensors: TensorsPanel) -> None:
        super().__init__(exploration)
        self._tensors = tensors
        self._placed: tuple[Overlay, Mapping[str, str]] | None = None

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
            "real": self._real(),
            "coloured": shared.colour == "device" and not shared.styling().get("marks"),
            "placement": {"possible": possible, "text": text},
        }

    def _real(self) -> list[State]:
        if self._placed is None or self._placed[0] is not self.exploration.overlay:
            return []
        by_device = defaultdict(list)
        for name, device in self._placed[1].items():
            by_device[device].append(name)
        return [_group(device, names) for device, names in sorted(by_device.items())]

    @action
    def place(self) -> None:
        shared = self.exploration
        if isinstance(shared.source, LiveSource) and (name := shared.selection.node):
            placement = shared.source.session.placement(name, self._tensors.feed_dict(name))
            self._placed = (overlay_of(placement), placement.devices)
            shared.show_overlay(self._placed[0])


def _group(name: str, names: list[str], colour: str | None = None) -> State:
    summary = count(len(names), "node")
    return {"name": name, "colour": colour, "summary": summary, "nodes": name_list(names)}
