"""Reading and setting the session's variables from Python, without adding a node."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from tfnb._tf import links
from tfnb._tf.tf2 import graph_proxies
from tfnb._tf.tf2.cell_context import eagerly
from tfnb.build.cell import Cell
from tfnb.core.eager_sync import EagerSync
from tfnb.core.engine import Engine
from tfnb.core.requests import locate_node
from tfnb.errors import FeedError, GraphError
from tfnb.graph import kinds
from tfnb.graph.digests import array_digest
from tfnb.graph.protos import variable_type
from tfnb.graph.record import Resource
from tfnb.runtime.feeds import Feed


class Variables:
    """Reads and sets the session's variables."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.eager = EagerSync(engine, self._shared_value)

    def _shared_value(self, variable: Any) -> tuple[Resource, Any]:
        return self.holder_of(variable), self.read(variable, is_reported=False)

    def _resource(self, variable: Any) -> Resource:
        record = locate_node(self._engine.draft, variable)[0]
        if record.op not in kinds.VARIABLES or record.resource is None:
            raise GraphError(f"{record.describe()} is not a variable.")
        return record.resource

    def _holder(self, resource: Resource) -> Resource:
        return self._engine.runtime.lineage.holder(resource)

    def holder_of(self, variable: Any) -> Resource:
        return self._holder(self._resource(variable))

    def in_graph(self, variable: Any) -> Any:
        """Give an eager variable's proxy, if it has joined the graph; else the variable itself."""
        return graph_proxies.existing_proxy(self._engine.draft.graph, variable)

    def inherit_values(self, resources: Iterable[Resource], aliases: Any = None) -> list[Resource]:
        return self._engine.runtime.lineage.inherit_values(resources, aliases)

    def await_values(self, cells: Iterable[Cell]) -> None:
        """Have the cells' initializers run at the next flush or run, where they are needed."""
        for cell in cells:
            self._engine.runtime.initializers.waiting.update(dict.fromkeys(cell.initializers))

    def are_trained(self, origins: Iterable[str]) -> bool:
        """Whether any variable of these origins has a value that its initializer did not give."""
        return self._engine.runtime.lineage.are_trained(origins)

    def digest(self, resource: Resource) -> str | None:
        """Give a digest of the variable's value, if it has one."""
        with self._engine.lock:
            value = self._engine.runtime.store.value(resource)
        return None if value is None else array_digest(np.asarray(value)).hex()

    def has_value(self, resource: Resource) -> bool:
        return resource in self._engine.runtime.initializers.done

    def initialize(self, resources: Iterable[Resource]) -> None:
        """Give their initial values to those that have had none yet."""
        runtime = self._engine.runtime
        with self._engine.lock:
            if pending := list(filter(runtime.initializers.is_pending, resources)):
                runtime.give_values(pending)

    def swap(self, values: Mapping[Resource, Any]) -> dict[Resource, Any]:
        """Set the values, and give the old ones. None stands for "not initialized yet"."""
        if not values:
            return {}
        store = self._engine.runtime.store
        with self._engine.lock:
            before = store.values(values)
            store.set_values({r: value for r, value in values.items() if value is not None})
            if unset := [resource for resource, value in values.items() if value is None]:
                store.unset(unset)
                self._engine.runner.clear()
        return {resource: before.get(resource) for resource in values}

    def trained_values(self) -> dict[Resource, Any]:
        store = self._engine.runtime.store
        with self._engine.lock:
            self.eager.pull()
            return store.values(resource for resource in store.trained if resource.handle.active)

    def restore(self, values: Mapping[Resource, Any], but: Container[Any]) -> None:
        """Give the variables what `trained_values` found, but for those with these identities."""
        kept = {r: value for r, value in values.items() if r.identity not in but}
        with self._engine.lock:
            self._engine.writes += 1
            plain = {r: value for r, value in kept.items() if r.handle.op in kinds.VARIABLES}
            self._engine.runtime.store.set_values({self._holder(r): v for r, v in plain.items()})

    def identities(self) -> set[Any]:
        """Give the identities of today's variables."""
        cells = self._engine.ledger.cells.values()
        return {resource.identity for cell in cells for resource in cell.origins}

    def evaluate(self, tensor: Any) -> Any:
        return self._engine.runner.run(tensor)

    def read(self, variable: Any, *, is_reported: bool = True) -> Any:
        engine = self._engine
        if cell := engine.draft.open_cell:
            cell.statements.catch_up()
            cell.assigns.has_read = True
            if (given := cell.assigns.latest(variable)) is not None:
                return given.copy()[()]
            cell.assigns.apply()
        with engine.lock:
            resource = self.holder_of(variable)
            if engine.runtime.initializers.is_pending(resource):
                engine.runtime.give_values([resource])
            value = engine.runtime.store.value(resource)
            if self._engine.on_access and is_reported:
                self._engine.on_access(resource, None)
            if not resource.handle.active:
                engine.warn_if_stale([resource.handle])
        if value is None:
            raise GraphError(f"{resource.handle.describe()} has no value yet: nothing has set it.")
        array = np.array(value)[()]
        if cell and is_reported:
            cell.assigns.note_read(array, resource)
        return array

    def write(self, variable: Any, value: Any) -> None:
        """Set what eager code assigns: in a cell as a build-time assign, and elsewhere now."""
        if cell := self._engine.draft.open_cell:
            cell.assigns.add(variable, self._fitted(self._resource(variable), value))
        else:
            self.assign(variable, value)

    def assign(self, variable: Any, value: Any) -> None:
        engine = self._engine
        with engine.lock:
            resource = self._resource(variable)
        array = self._fitted(resource, value)
        with engine.lock:
            resource = self._holder(resource)
            if engine.on_access:
                engine.on_access(resource, array)

            def assign() -> None:
                engine.writes += 1
                engine.runtime.store.trained.add(resource)
                engine.runtime.store.set_values({resource: array})

            engine.guard.atomically(assign)
            if not resource.handle.active:
                engine.warn_if_stale([resource.handle])

    def _fitted(self, resource: Resource, value: Any) -> Any:
        handle = resource.handle
        try:
            return np.array(Feed((handle, 0), variable_type(handle.proto)).convert(value))
        except FeedError as error:
            raise FeedError(str(error).replace("its feed", "the new value")) from None

    def copy_to(self, model: Any) -> None:
        graph = self._engine.draft.graph
        held = getattr(model, "variables", None)
        if not isinstance(held, list | tuple):
            raise GraphError(f"A {type(model).__name__} is not a Keras model or a tf.Module.")
        eager = {
            id(v)
            for v in map(graph_proxies.tf_variable, held)
            if graph_proxies.is_eager_variable(v)
        }
        found = [joined for joined in graph.joined.values() if id(joined.original) in eager]
        if held and not eager:
            return  # a cell built it, so it answers with the session's values already
        if not found:
            raise GraphError(
                "None of this model's variables is in the graph. Load it with s.load or call it "
                "in a graph cell; if that was done with an earlier object, re-run that cell."
            )
        if len({id(joined.original) for joined in found}) < len(found):
            cells = sorted({self._resource(joined.proxy).handle.cell or "" for joined in found})
            raise GraphError(
                f"This model is in the graph more than once, in the cells {cells}, and each copy "
                "has weights of its own. Set the ones that you mean with model.set_weights."
            )
        values = [self.read(joined.proxy) for joined in found]
        for joined, value in zip(found, values, strict=True):
            is_twin = graph_proxies.existing_proxy(graph, joined.original) is joined.proxy
            if is_twin and (link := links.original_link(graph, joined.original)):
                link.give(value)
            else:
                with eagerly():
                    joined.original.assign(value)
