"""The live graph: append-only, and run by one long-lived TensorFlow session."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from tfnb._tf import capi, logs, messages
from tfnb._tf.draft_ops import unversioned, version_in, versioned
from tfnb.base.guard import uninterrupted
from tfnb.errors import GraphError, cause_of
from tfnb.graph import effects
from tfnb.graph.derived import original
from tfnb.graph.fragment import write_fragment
from tfnb.graph.library import Library, rename_calls, renamed_function
from tfnb.graph.order import postorder
from tfnb.graph.record import Query, Record, Resource
from tfnb.runtime import gpus
from tfnb.runtime.config import Settings
from tfnb.runtime.remote import Cluster, closer

Call = Callable[..., list[Any]]  # from feed arrays to fetched arrays
_MOST_CALLABLES = 256


class LiveGraph:
    def __init__(self, settings: Settings, library: Library) -> None:
        self.closed = False
        self.abandoned = False  # its state is being copied out, so what runs now is lost
        self.drawn: set[Record] = set()  # seeded random ops, or their callers, that have run
        self.lent: set[Record] = set()  # those of them whose stream a copy began
        self.on_cpu: set[Record] = set()  # variables that were kept off the GPU
        self._reseeded = 0
        self.records: dict[int, Record] = {}  # one for each node, by key
        self.cluster = Cluster(settings) if settings.target else None
        self._settings = settings
        self._library = library
        self._graph = capi.graph_for_fragments()
        self._session: Any = None
        self._operations: dict[int, capi.COperation] = {}
        self._names: dict[int, str] = {}
        self._storage: dict[Resource, str] = {}
        self._storage_names: set[str] = set()
        self._functions: set[str] = set()
        self._callables: OrderedDict[Any, Call] = OrderedDict()

    def __len__(self) -> int:
        return len(self.records)

    def name_of(self, record: Record) -> str:
        """The node's name here. An import refuses a name that is, or begins, an existing one."""
        name = self._names.get(record.key)
        if name is None:
            name = self._names[record.key] = versioned(record.name, record.key)
        return name

    def drop_storage(self, resource: Resource) -> None:
        self._storage.pop(resource, None)

    def record_mentioned(self, text: str) -> Record | None:
        return self.records.get(version_in(text))

    def caller_of(self, name: str, records: Iterable[Record]) -> Record | None:
        """The one of `records` whose functions hold a node of this name."""
        functions = self._library.functions
        callers = [
            record
            for record in records
            for function in self._library.used_by([record.proto])
            if any(node.name == name for node in functions[function].node_def)
        ]
        return callers[0] if len(set(callers)) == 1 else None

    def missing(self, records: Iterable[Record]) -> list[Record]:
        """What must be imported to have these records here, sources first."""
        here = self.records

        def absent(candidates: Iterable[Record]) -> list[Record]:
            return [record for record in candidates if record.key not in here]

        by_key: dict[int, Record] = {}
        for record in postorder(absent(records), lambda record: absent(record.sources())):
            by_key.setdefault(record.key, record)
        return list(by_key.values())

    def has_misplaced(self, wanted: Iterable[Record]) -> bool:
        """Whether these need a variable on the CPU that may be on a GPU here."""
        may_be = gpus.is_there() and not self.cluster
        for_cpu = gpus.variables_for_cpu(self.missing(wanted)) if may_be else ()
        return any(one.key in self.records and one not in self.on_cpu for one in for_cpu)

    def extend(self, records: Sequence[Record]) -> None:
        """Import the result of `missing`, with its outside inputs mapped to existing nodes."""
        if records:
            uninterrupted(lambda: self._import(records))

    def _import(self, records: Sequence[Record]) -> None:
        fragment, outside = write_fragment(records, self.name_of)
        for_cpu = set(gpus.variables_for_cpu(records) if not self.cluster else ())
        for record, node in zip(records, fragment.node, strict=True):
            if record in for_cpu:
                node.device = "/device:CPU:0"
                self.on_cpu.add(record)
            if record.resource and record.resource.name:
                node.attr["shared_name"].s = self._storage_of(record.resource).encode()
            if original(record) in self.drawn:
                self._reseed(record, node, fragment.library)
        library = self._library
        used = library.used_by(record.proto for record in records)
        functions = [name for name in used if name not in self._functions]
        for name in functions:
            fragment.library.function.append(library.functions[name])
            if gradient := library.gradients.get(name):
                fragment.library.gradient.add(function_name=name, gradient_func=gradient)
        input_map = {port: self._operations[source.key] for port, source in outside.items()}
        try:
            operations = capi.import_fragment(self._graph, fragment, input_map)
        except (tf.errors.OpError, ValueError) as error:
            reason = cause_of(error)
            named = (
                r.describe() for r in records if messages.import_blames(reason, self.name_of(r))
            )
            raise GraphError(
                f"TensorFlow refused {next(named, 'the new nodes')}: {unversioned(reason)} "
                "Nothing was sent. Edit or undo the cell."
            ) from None
        self._functions.update(functions)
        for record, operation in zip(records, operations, strict=True):
            self._operations[record.key] = operation
            self.records[record.key] = record

    def _reseed(self, record: Record, node: Any, library: Any) -> None:
        """A stream's position cannot pass to a new node, which must not repeat its numbers."""
        self._reseeded += 1
        functions = self._library.used_by([record.proto])

        def rename(name: str) -> str:
            return versioned(name, record.key) if name in functions else name

        rename_calls(node, rename)
        start = len(library.function)
        for name in functions:
            library.function.append(
                renamed_function(self._library.functions[name], rename(name), rename)
            )
        for one in (node, *(n for function in library.function[start:] for n in function.node_def)):
            if effects.draws_seeded(one, lambda name: None):
                one.attr["seed2"].i ^= self._reseeded << 32

    def _storage_of(self, resource: Resource) -> str:
        if resource not in self._storage:
            name = resource.name
            if name in self._storage_names:
                name = versioned(name, len(self._storage_names))
            self._storage[resource] = name
            self._storage_names.add(name)
        return self._storage[resource]

    def has_callable(self, query: Query, options: Any) -> bool:
        return self._key(query, options) in self._callables

    def callable(self, query: Query, options: Any, *, may_be_dead: bool = False) -> Call:
        """A new one costs by the whole graph. Nodes that are not here yet are imported."""
        self.extend(self.missing(query.named()))
        if may_be_dead or self.cluster:  # a remote callable drops run metadata
            fed, fetched = (
                [(self._operations[record.key], port) for record, port in ports]
                for ports in (query.feeds, query.fetches)
            )
            targets = [self._operations[record.key] for record in query.targets]
            return self._make(capi.make_checked_run, fed, fetched, targets, options)
        key = self._key(query, options)
        if key not in self._callables:
            self._callables[key] = self._make(capi.make_callable, *key[:3], options)
            if len(self._callables) > _MOST_CALLABLES:
                self._callables.popitem(last=False)
        self._callables.move_to_end(key)
        return self._callables[key]

    def _key(self, query: Query, options: Any) -> tuple[Any, ...]:
        return (
            tuple(f"{self.name_of(record)}:{port}" for record, port in query.feeds),
            tuple(f"{self.name_of(record)}:{port}" for record, port in query.fetches),
            tuple(map(self.name_of, query.targets)),
            options.SerializeToString(deterministic=True),
        )

    def _make(self, make: Callable[..., Any], *request: Any) -> Call:
        if self._session is None:
            settings = self._settings
            self._session = tf.compat.v1.Session(settings.target, self._graph, settings.proto())
            self._close = closer(self, self._session) if self.cluster else self._session.close
        if cluster := self.cluster:
            return partial(cluster.call, cluster.extend(make, self._session, *request))
        with logs.quiet_at_first():
            made: Call = make(self._session, *request)
        return made

    def close(self) -> None:
        """End the session. This cancels its runs and loses its state."""
        self.closed = True
        if self._session is not None:
            self._close()
        self._callables.clear()
