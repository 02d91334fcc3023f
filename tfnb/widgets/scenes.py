"""The places that a reader steps into: a function's body, one group, a node's neighbourhood."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tfnb.graph import functions
from tfnb.view.open_state import Folding
from tfnb.view.outline import Outline
from tfnb.view.search import neighbourhood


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


class Neighbourhood(TrailStep):
    """Its outline holds only the nodes near `origin`; `whole` holds the rest, too."""

    def __init__(self, outer: TrailStep, name: str) -> None:
        self.whole = whole_of(outer)
        outline = neighbourhood(self.whole, name)
        super().__init__(f"around {name}", outline, self._derive, Folding(), outer.function, name)

    def _derive(self, outline: Outline) -> Outline | None:
        self.whole = outline
        name = self.origin or ""
        return neighbourhood(outline, name) if name in outline.snapshot.nodes else None


def whole_of(scene: TrailStep) -> Outline:
    """All of the graph or function body that a scene shows part of."""
    return scene.whole if isinstance(scene, Neighbourhood) else scene.outline
