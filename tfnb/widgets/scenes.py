"""The places that a reader steps into: a function's body, one group, a node's surroundings."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tfnb.graph import functions
from tfnb.view.open_state import Folding
from tfnb.view.outline import Outline


@dataclass(eq=False)
class TrailStep:
    """One step of the trail. `derive` makes its outline anew from the scene before it."""

    label: str
    outline: Outline
    derive: Callable[[Outline], Outline | None] = lambda outer: None  # None: it no longer exists
    folding: Folding = field(default_factory=Folding)
    function: str | None = None  # the function whose body it lies in
    origin: str | None = None  # the node to select on coming back


def body_scene(outer: TrailStep, function: str, origin: str | None) -> TrailStep:
    def derive(outline: Outline) -> Outline | None:
        snapshot = outline.snapshot
        known = function in snapshot.functions
        return Outline(functions.body(snapshot, function)) if known else None

    outline = Outline(functions.body(outer.outline.snapshot, function))
    return TrailStep(function, outline, derive, function=function, origin=origin)


def group_scene(outer: TrailStep, box: str, label: str) -> TrailStep:
    def derive(outline: Outline) -> Outline | None:
        return outline if outline.ancestry(box) else None

    return TrailStep(label, outer.outline, derive, outer.folding.inside(box), outer.function)


class Excerpt(TrailStep):
    """Its outline holds only the nodes that `cut` picks for `origin`; `whole` holds the rest."""

    def __init__(
        self, outer: TrailStep, label: str, name: str, cut: Callable[[Outline, str], Outline]
    ) -> None:
        self.whole, self._cut = whole_of(outer), cut
        outline = cut(self.whole, name)
        super().__init__(f"{label} {name}", outline, self._derive, Folding(), outer.function, name)

    def _derive(self, outline: Outline) -> Outline | None:
        self.whole = outline
        name = self.origin or ""
        return self._cut(outline, name) if name in outline.snapshot.nodes else None


def whole_of(scene: TrailStep) -> Outline:
    """All of the graph or function body that a scene shows part of."""
    return scene.whole if isinstance(scene, Excerpt) else scene.outline
