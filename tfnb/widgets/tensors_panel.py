"""The tensors panel: the value of the selection, and the pinned tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfnb.errors import Error, GraphError
from tfnb.graph.snapshot import Node, Ref
from tfnb.view.tensors import slices
from tfnb.view.tensors.stats import histogram, statistics
from tfnb.view.tensors.text import dtype_name, element, plain, shape_text
from tfnb.view.tensors.value import Value
from tfnb.widgets.exploration import Exploration, Selection
from tfnb.widgets.feed_form import FeedForm, feed_dict, summary
from tfnb.widgets.fetching import Look, look
from tfnb.widgets.model_sources import LiteSource
from tfnb.widgets.panel import LISTED, Panel, State, action
from tfnb.widgets.pins import Pin
from tfnb.widgets.sources import LiveSource, constant_of

QUICK = 1.0  # seconds; a slower tensor is fetched again after a cell only if it is pinned

_IN_FUNCTION = (
    "This tensor is inside the function {!r}, so it has a value only during a call. "
    "Go back and select an output of the call."
)


class TensorsPanel(Panel):
    def __init__(self, exploration: Exploration) -> None:
        super().__init__(exploration)
        self.pins: dict[str, Pin] = {}
        self._form = FeedForm()
        self._seen: Look | None = None
        self._seen_at: tuple[Any, ...] = ()
        self._outdated = False
        self._consent = 0  # names the question on show, which can be answered once
        self._chosen: tuple[Selection, str] | None = None
        self._summary: State = {}
        self._slice: dict[str, Any] = {}

    def _choices(self) -> list[str]:
        """The tensors that the selection offers; for a node without outputs, the node itself."""
        shared = self.exploration
        if node := shared.node:
            ports = range(max(len(node.outputs or ()), (shared.selection.port or 0) + 1))
            is_operation = node.outputs is not None and not node.outputs
            return [node.name] if is_operation else [str(Ref(node.name, i)) for i in ports]
        return [str(ref) for ref in shared.group_outputs()[:LISTED]]

    def current(self) -> Look | None:
        """The look at the selected tensor, taken now if there is none yet."""
        shared, choices = self.exploration, self._choices()
        if not choices:
            self.forget()
            return None
        name = choices[min(shared.selection.port or 0, len(choices) - 1)]
        if self._chosen and self._chosen[0] == shared.selection and self._chosen[1] in choices:
            name = self._chosen[1]
        place = (name, shared.scene.function, shared.findings)
        if self._seen is None or self._seen_at != place:
            if self._seen_at[:1] != (name,):
                self._slice = {}
            self._seen_at = place
            self._take(self._look(name))
        return self._seen

    def forget(self) -> None:
        """Let go of the value, which may be large."""
        self._seen = None

    def _node(self, name: str) -> Node:
        nodes = self.exploration.outline.snapshot.nodes
        return nodes[name if name in nodes else Ref.parse(name).node]

    def _look(self, name: str, allowed: Sequence[str] = ()) -> Look:
        shared, node = self.exploration, self._node(name)
        source, function = shared.source, shared.scene.function
        if isinstance(source, LiteSource):
            return source.look(name, self._form)
        if node.op == "Const" and "value" in node.attrs and node.state != "stale":
            try:
                return Look(name, value=Value(name, constant_of(node)))
            except Error as error:
                return Look(name, error=str(error))
        if function:
            return Look(name, notices=[_IN_FUNCTION.format(function)])
        recorded = shared.findings.edge_labels.get(name) if shared.findings else None
        notices = [f"In the overlay: {recorded}"] if recorded else []
        if not isinstance(source, LiveSource):
            return Look(name, notices=[*notices, source.no_values])
        if node.state == "retired" or node.name not in shared.latest.nodes:
            return Look(name, notices=[*notices, "This node is not in today's graph."])
        seen = look(source, name, self._form, allowed=allowed)
        if shared.findings and seen.value is not None:
            notices.append("The value below is fetched now, from the session.")
        seen.notices[:0] = [*source.notices, *notices]
        return seen

    def _take(self, seen: Look) -> None:
        self._seen, self._outdated, self._summary = seen, False, {}
        self._consent += 1

    def state_may_have_changed(self) -> None:
        """After a cell, or a run that the reader agreed to."""
        source, seen = self.exploration.source, self._seen
        if not isinstance(source, LiveSource):
            return
        ran = seen is not None and seen.needs.effects and seen.value is not None
        if seen and (ran or seen.seconds > QUICK):
            self._outdated = True
        else:
            self.forget()
        self._refresh_pins(source)

    def _refresh_pins(self, source: LiveSource) -> None:
        for name, pin in self.pins.items():
            pin.record(again := look(source, name, pin.form))
            wanted = again.needs.feeds
            on_show = self._form.settled(wanted, source.core.run_log.feeding(wanted))
            same = self._seen_at == (name, None, None) and on_show == again.entries
            if same and not again.needs.effects:
                self._take(again)

    def state(self) -> State:
        shared, seen = self.exploration, self.current()
        pins = [pin.state() for pin in self.pins.values()]
        if seen is None:
            has_values = isinstance(shared.source, LiveSource | LiteSource)
            what = "its value" if has_values else "its type, or a constant's value"
            hint = f"Click a node or an edge\nto see {what}."
            return {"pins": pins, "hint": hint, "offer": shared.source.offer}
        node, source = self._node(seen.name), shared.source
        where = [node.op, node.cell and f"cell {node.cell}", node.line and f"line {node.line}"]
        live = isinstance(source, LiveSource) and not shared.scene.function
        wanted = seen.needs.feeds
        last = source.last_feeds(wanted)
        repeatable = live and bool(seen.value is not None or seen.error)
        notices = list(seen.notices)
        if self._outdated:
            notices.append("A cell has run since this was fetched.")
        if seen.value is not None and seen.value.value is None:
            notices.append("It ran. An operation has no value.")
        value = self._value(seen)
        return {
            "name": seen.name,
            "type": value["type"] if value else self._type(seen.name),
            "origin": " · ".join(str(part) for part in where if part),
            "others": [[name, f"{name}  {self._type(name)}"] for name in self._choices()],
            "notices": notices,
            "error": seen.error,
            "feeds": [] if seen.needs.no_value else self._form.rows(seen.needs.feeds, last),
            "fed": "" if seen.error else summary(seen.entries),
            "question": self._question(seen),
            "value": value,
            "repeatable": repeatable and not seen.needs.effects,
            "pinnable": (live and value is not None and not seen.needs.effects),
            "pinned": seen.name in self.pins,
            "pins": pins,
            "offer": source.offer,
        }

    def _type(self, name: str) -> str:
        return str(self.exploration.outline.snapshot.output(Ref.parse(name)) or "")

    def _question(self, seen: Look) -> State | None:
        effects = seen.needs.effects
        if not effects or seen.needs.no_value:
            return None
        rest = f" and {len(effects) - 2:,} more" if len(effects) > 2 else ""
        return {
            "text": "Fetching this changes state. It runs:",
            "nodes": [*effects[:2], rest.strip()],
            "consent": self._consent,
        }

    def _value(self, seen: Look) -> State | None:
        if seen.value is None or seen.value.value is None:
            return None
        array = plain(seen.value.value)
        self._summary = self._summary or _summary(seen.value.value)
        modes = self._summary["modes"]
        if self._slice.get("mode") not in modes:
            self._slice = {"mode": modes[0]} if modes else {}
        if modes and self._summary.get("cut") != self._slice:
            window = vars(slices.window(array, **self._slice))
            self._summary = self._summary | {"window": window, "cut": self._slice}
        return self._summary

    @action
    def fetch(
        self, name: str, feeds: Mapping[str, Mapping[str, str]], consent: int | None = None
    ) -> None:
        seen = self.current()
        if seen is None or seen.name != name:
            return
        self._form.submit(feeds)
        if consent not in (None, self._consent):
            return  # the second half of a double click, or the answer to an older question
        allowed = () if consent is None else seen.needs.effects
        self._take(seen := self._look(name, allowed))
        if name in self.pins and seen.value is not None and not allowed:
            self._start_pin(seen)
        if allowed and isinstance(self.exploration.source, LiveSource):
            self._refresh_pins(self.exploration.source)

    @action
    def load(self) -> None:
        self.exploration.source = self.exploration.source.loaded()
        self.forget()

    @action
    def choose(self, name: str) -> None:
        shared = self.exploration
        if shared.node:
            shared.select(name)
        else:
            self._chosen = (shared.selection, name)

    @action
    def slice(self, mode: str, roles: list[int | str] | None, start: list[int]) -> None:
        self._slice = {"mode": mode, "roles": roles, "start": start}

    @action
    def pin(self, name: Any) -> None:
        source = self.exploration.source
        if not isinstance(source, LiveSource):
            raise GraphError(source.no_values)
        name = source.core.lookup.full_name(name)
        if name not in self.pins:
            self._start_pin(look(source, name, self._form))

    def _start_pin(self, seen: Look) -> None:
        """A history starts again when its feeds change."""
        pin = self.pins.get(seen.name)
        if pin is None or pin.form.entries != seen.entries:
            pin = self.pins[seen.name] = Pin(seen.name, seen.entries)
        pin.record(seen)

    @action
    def unpin(self, name: Any) -> None:
        source = self.exploration.source
        if isinstance(source, LiveSource) and not (isinstance(name, str) and name in self.pins):
            name = source.core.lookup.full_name(name)
        self.pins.pop(name, None)

    def feed_dict(self, name: str) -> dict[str, Any] | None:
        """The feeds that a fetch of `name` would use, or None while some are still to be chosen."""
        source = self.exploration.source
        if not isinstance(source, LiveSource):
            return None
        wanted = source.core.needs(name).feeds
        last = source.core.run_log.feeding(wanted)
        entries = self._form.settled(wanted, last)
        return feed_dict(entries, wanted, last) if entries else None


def _summary(value: Any) -> State:
    """All that depends on the whole of a value, which is worked out once."""
    array = plain(value)
    summary: State = {
        "type": dtype_name(value) + shape_text(array.shape),
        "shape": array.shape,
        "modes": slices.modes(array),
        "page": (slices.TABLE_ROWS, slices.TABLE_COLUMNS),
        "figures": [],
    }
    if array.size > 1:
        stats = statistics(array)
        bars = histogram(array, stats)
        summary["figures"] = stats.rows()
        if len(bars.counts) > 1 and array.size > 8:
            ends = {"low": stats.minimum, "high": stats.maximum}
            summary["histogram"] = vars(bars) | {k: element(n, digits=4) for k, n in ends.items()}
    return summary
