"""Gives each variable of a cell its origin, the name under which its trained value is kept.

A variable of a Keras layer has the origin that the same layer's variable had before. Any other
has its own name.

Insert a layer above ``dense/kernel``, and its node is ``dense_1/kernel``. Its origin is still
"dense/kernel", so it keeps its value.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tfnb._tf import draft_ops as private
from tfnb._tf.late_weights import maker_of
from tfnb._tf.links import Link
from tfnb._tf.tf2.keras_owners import IF_TRAINED, LATE, Owner
from tfnb.base.text import listing
from tfnb.build.cell import Cell
from tfnb.build.layer_matching import LayerInfo, likeness, match_layers, same_layers
from tfnb.graph.digests import array_digest, digest
from tfnb.graph.record import Record, Resource

if TYPE_CHECKING:
    from tfnb.build.open_cell import OpenCell

_VERSIONS_KEPT = 200
_ALIASES_KEPT = 8


class LayerList(NamedTuple):
    """The layers of one version of a cell."""

    cell: str
    source: str | None
    layers: tuple[LayerInfo, ...]


class LayerHistory:
    """The layers of every version of a session's cells, so that one which comes back is known."""

    def __init__(self) -> None:
        self.versions: list[LayerList] = []  # the latest first
        self.origins: set[str] = set()

    def add(self, cell: Cell) -> None:
        """Remember the layers of a version of a cell.

        Call when a version comes and when it goes, so that the layers freed last come first.
        """
        version = LayerList(cell.name, cell.source, cell.layers)
        if origins := _origins(version.layers):
            others = (v for v in self.versions if _origins(v.layers) != origins)
            self.versions = [version, *others][:_VERSIONS_KEPT]
            self.origins |= origins


def _origins(layers: Iterable[LayerInfo]) -> set[str]:
    return {origin for layer in layers for origin in layer.origins.values()}


class _Variable(NamedTuple):
    """One variable of a layer, in the open cell."""

    role: str  # as in "kernel"
    resource: Resource
    reference: Resource | None  # the variable that an optimizer's slot belongs to
    alias: str  # see `Resource.drawn_by`


class Origins:
    """The origins of one open cell's variables."""

    def __init__(self, cell: "OpenCell") -> None:
        self.layers: tuple[LayerInfo, ...] = ()
        self.moved: list[Resource] = []  # kept from the last version, but another layer's now
        self.is_upper_half = False  # the rest of its source has been split off into another cell
        self.kept_lines: set[int] = set()  # unchanged, though their initial values vary by chance
        self.unrun_sources: list[str] = []  # of the notebook's other cells
        self._cell = cell
        self._history = cell.draft.layer_history
        origins = cell.previous.origins.items() if cell.previous else ()
        self._of_renamed = {
            origin for resource, origin in origins if origin != resource.handle.name
        }
        self._given: set[str] = set()
        self._in_other_cells: set[str] | None = None

    def _is_in_another_cell(self, origin: str) -> bool:
        if self._in_other_cells is None:
            cells = self._cell.draft.ledger.cells
            own = {self._cell.replaces, *self.late_cells()}
            others = (cell for name, cell in cells.items() if name not in own)
            self._in_other_cells = {origin for cell in others for origin in cell.origins.values()}
        return origin in self._in_other_cells

    def late_cells(self) -> dict[str, Cell]:
        """The weights that its models made in `fit`. With an `Input`, they are now its own."""
        cells = self._cell.draft.ledger.cells.items()
        return {name: cell for name, cell in cells if maker_of(name) == self._cell.replaces}

    def _unused(self, name: str) -> str:
        numbered = (f"{name}#{number}" for number in itertools.count(2))
        taken = (self._history.origins, self._given)
        origin = next(
            n for n in numbered if not (any(n in t for t in taken) or self._is_in_another_cell(n))
        )
        self._given.add(origin)
        return origin

    def by_name(self, handle: Record, last_time: Mapping[str, Record]) -> str:
        """The origin of a new variable until the cell ends, given the previous version's nodes."""
        numbered = last_time.get(self._cell.names.renamed.get(handle.name, ""))
        are_trained = self._cell.draft.values.are_trained
        if numbered and numbered.resource and are_trained([numbered.resource.origin]):
            return numbered.resource.origin
        earlier = last_time.get(handle.name)
        if earlier and earlier.resource and earlier.resource.handle is earlier:  # else it shared
            return earlier.resource.origin
        if handle.name in self._of_renamed or self._is_in_another_cell(handle.name):
            return self._unused(handle.name)
        return handle.name

    def follow_layers(
        self, owners: Sequence[Owner], links: Sequence[Link], source: str | None
    ) -> None:
        """When the cell has ended, give each layer's variables that layer's values."""
        cell, previous = self._cell, self._cell.previous
        described = list(self._describe(owners))
        new = [layer for layer, _ in described]
        pairs, ambiguous = self._match(new, source)
        before = {v.resource: v.resource.origin for _, held in described for v in held}
        origins: dict[Resource, str] = {}
        roles: list[dict[str, str]] = [{} for _ in new]
        for slots in (False, True):  # a slot's role names its variable's origin
            for index, (_, held) in enumerate(described):
                for role, resource, reference, _ in held:
                    if (reference is not None) != slots:
                        continue
                    if reference:
                        role = f"{role} of {origins.get(reference, reference.origin)}"
                    origin = pairs[index].origins.get(role) if index in pairs else None
                    roles[index][role] = origins[resource] = origin or self._fresh(resource)
        for index, earlier in pairs.items():  # the slots of a weight that is frozen for now, say
            roles[index] = {**earlier.origins, **roles[index]} if roles[index] else {}
        self.layers = tuple(x._replace(origins=o) for x, o in zip(new, roles, strict=True))
        changed = [resource for resource, origin in origins.items() if origin != before[resource]]
        self.moved = [r for r in changed if previous and r.handle in previous.lines]
        for resource in changed:
            resource.origin = origins[resource]
        drawn = {v.resource: _aliases(v) for _, held in described for v in held if v.alias}
        late = {origin for one in self.late_cells().values() for origin in one.origins.values()}
        for resource in (resource for resource in origins if resource.origin in late):
            drawn[resource] = [*drawn.get(resource, ()), LATE]
        for link in links:
            if proxy := self._resource(link.variable):
                found = [*drawn.get(proxy, ()), array_digest(link.value()).hex()[:12]]
                # Earlier values too: a Run All may join it before a change or after it.
                known = list(dict.fromkeys([*link.aliases, *found]))
                link.aliases = drawn[proxy] = known[:2] + known[2:][-_ALIASES_KEPT:]
        for resource, aliases in drawn.items():
            resource.drawn_by = " ".join(aliases)
        cell.continued.difference_update(changed)
        cell.continued.update(cell.draft.values.inherit_values({*changed, *drawn}))
        if ambiguous and previous and cell.draft.values.are_trained(_origins(previous.layers)):
            names = [described[index][1][0].resource.handle.name for index in sorted(ambiguous)]
            scopes = list(dict.fromkeys(name.rpartition("/")[0] or name for name in names))
            cell.notices.append(
                f"Starts afresh, as it could be any of several earlier layers: {listing(scopes)}. "
                "To keep the trained weights, undo, name the layers and run the cell, then edit "
                "it again."
            )

    def keep_values(self) -> None:
        """Give the variables of `kept_lines` their last values, whatever they would start from."""
        cell, pairs = self._cell, dict[Resource, Resource]()
        earlier = {r.identity[:-1]: r for r in cell.previous.origins} if cell.previous else {}
        for record, line in cell.lines.items():
            new = record.resource if line in self.kept_lines else None
            if new and new.handle is record and new not in cell.continued:
                old = earlier.get(new.identity[:-1])
                pairs |= {new: old} if old and old.fingerprint != new.fingerprint else {}
        cell.draft.values.initialize(pairs.values())
        for new, old in pairs.items():
            new.drawn_by = f"{old.fingerprint} {new.drawn_by}".strip()
        if kept := cell.draft.values.inherit_values(pairs):
            cell.continued.update(kept)
            names = listing([resource.handle.name for resource in kept])
            cell.notices.append(
                f"Keeps its value, though it would start from another now: {names}."
            )

    def _fresh(self, resource: Resource) -> str:
        """Give the origin for a variable of a new layer.

        A value that no known layer had is from an older file or a failed run, and stays.
        """
        is_known = resource.origin in self._history.origins
        return self._unused(resource.handle.name) if is_known else resource.origin

    def _describe(self, owners: Sequence[Owner]) -> Iterator[tuple[LayerInfo, list[_Variable]]]:
        """Each owner with its variables of this cell. One that has only others' is left out."""
        seen: set[Resource] = set()
        for owner in owners:
            held, counts = [], Counter[str]()
            for role, variable, reference, alias in owner.variables:
                resource = self._resource(variable)
                if resource and resource not in seen and self._is_own(resource):
                    seen.add(resource)
                    if reference is None:
                        counts[role] += 1
                        role += f" {counts[role]}" * (counts[role] > 1)
                    held.append(_Variable(role, resource, self._resource(reference), alias))
            if held or not owner.variables:
                shapes = [v.resource.identity[2:-1] for v in held if v.reference is None]
                info = LayerInfo(
                    *owner[:4],
                    settings=_short(owner.settings),
                    shapes=_short(repr(shapes)) if held else "",
                    origins={v.role: "" for v in held},
                )
                yield info, held

    def _resource(self, variable: Any) -> Resource | None:
        handle = None if variable is None else private.handle_op(variable)
        draft = self._cell.draft
        if handle is None or handle.graph is not draft.graph:
            return None
        record = draft.record_of.get(private.physical_of(handle))
        return record.resource if record else None

    def _is_own(self, resource: Resource) -> bool:
        return resource.handle in self._cell.lines or resource.handle.cell == self._cell.replaces

    def _match(
        self, new: list[LayerInfo], source: str | None
    ) -> tuple[dict[int, LayerInfo], set[int]]:
        previous = self._cell.previous
        old = list(previous.layers) if previous else []
        weighted = [index for index, layer in enumerate(new) if layer.origins]
        if self.is_upper_half:
            old = old[: len(new)] if same_layers(new, old[: len(new)]) else old
        pairs, ambiguous = match_layers(new, old)
        if not weighted:
            return pairs, ambiguous
        versions = (v for v in self._history.versions if not self._awaits_lower_half(v, source))
        free = [v._replace(layers=tuple(self._free(v.layers))) for v in versions]
        if ambiguous or not pairs:
            for whole in self._wholes(free, source):
                if same_layers(new, whole):
                    return dict(zip(weighted, (x for x in whole if x.origins), strict=True)), set()
        earlier: dict[Any, list[LayerInfo]] = {}
        for layer in (layer for version in free for layer in version.layers):
            earlier.setdefault(likeness(layer), []).append(layer)
        used, is_trained = _origins(pairs.values()), self._cell.draft.values.are_trained
        for index in (index for index in weighted if index not in ambiguous):
            layer, own = new[index], pairs.get(index)
            # A named layer that moved up starts afresh until its old cell has let go of it.
            if own and not (layer.name and not is_trained(own.origins.values())):
                continue
            for other in earlier.get(likeness(layer), ()):
                origins = set(other.origins.values())
                fits = _named(layer) == _named(other) or not (_named(layer) and _named(other))
                if fits and used.isdisjoint(origins) and (not own or is_trained(origins)):
                    pairs[index] = other
                    used |= origins
                    break
        return pairs, ambiguous

    def _awaits_lower_half(self, version: LayerList, source: str | None) -> bool:
        """Whether it was split, and its free layers belong to another cell, which is yet to run."""
        upper = self._cell.draft.ledger.cells.get(version.cell)
        if not (self.unrun_sources and version.source and upper and upper.source):
            return False
        whole, start = version.source.split(), upper.source.split()
        lower = whole[len(start) :] if whole[: len(start)] == start else []
        return lower != (source or "").split() and lower in map(str.split, self.unrun_sources)

    def _free(self, layers: Iterable[LayerInfo]) -> Iterator[LayerInfo]:
        for layer in layers:
            if layer.origins and not any(map(self._is_in_another_cell, layer.origins.values())):
                yield layer

    def _wholes(self, free: list[LayerList], source: str | None) -> Iterator[list[LayerInfo]]:
        """Lists of earlier layers that the cell may be as a whole: after a merge, or a revert."""
        if source:
            parts = [v for v in free if v.layers and v.source and v.source.strip() in source]
            latest = {version.cell: version for version in reversed(parts)}.values()
            rank = {version.cell: index for index, version in reversed(list(enumerate(parts)))}
            rank[self._cell.replaces] = -1  # of cells with one source, the upper has kept its name
            merged = sorted(
                latest, key=lambda v: (source.index((v.source or "").strip()), rank[v.cell])
            )
            layers = [layer for version in merged for layer in version.layers]
            if len(_origins(layers)) == sum(len(layer.origins) for layer in layers):
                yield layers
        yield from (list(v.layers) for v in free if v.cell == self._cell.replaces)

    def take_back(self) -> None:
        """Restore the previous version's origins, when the cell is abandoned."""
        if previous := self._cell.previous:
            for resource, origin in previous.origins.items():
                resource.origin = origin


def _named(layer: LayerInfo) -> set[str]:
    return {model for model in layer.models if not model.startswith("=")}


def _short(text: str) -> str:
    return digest([text.encode(errors="replace")]).hex()[:12]


def _aliases(variable: _Variable) -> list[str]:
    if variable.alias.startswith(LATE):
        drawn = variable.alias.removeprefix(LATE)
        return [LATE, *[_short(drawn)] * bool(drawn)]
    if not variable.alias.startswith(IF_TRAINED):
        return [_short(variable.alias)]
    return list(
        dict.fromkeys([IF_TRAINED + _short(variable.alias), *variable.resource.drawn_by.split()])
    )
