"""`Session.load`: a planned model becomes a cell, with its weights, collections and tables."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfnb._tf import loaded, registry
from tfnb._tf.capi import graph_element
from tfnb.build import importing
from tfnb.build.open_cell import OpenCell
from tfnb.build.publishing import Outcome
from tfnb.errors import FileError, GraphError, NotFoundError, warn
from tfnb.formats import read
from tfnb.formats.mapping import Target
from tfnb.formats.meta import TRAINABLE
from tfnb.formats.model import Model
from tfnb.formats.plan import Options, Plan, plan
from tfnb.formats.validate import LOAD_LESS
from tfnb.graph import kinds
from tfnb.graph.collector import paused_collector
from tfnb.graph.record import Port, Record
from tfnb.graph.snapshot import Output
from tfnb.graph.table import listing
from tfnb.workflows import load_names
from tfnb.workflows.core import Core
from tfnb.workflows.load_handle import Loaded
from tfnb.workflows.load_progress import progress
from tfnb.workflows.load_sources import model_of
from tfnb.workflows.requests import locate, value_of_variable


@dataclass(frozen=True)
class Request:
    """The options of `Session.load`, as the user gave them."""

    prefix: str
    name: str | None
    tags: read.Tags
    checkpoint: Any
    outputs: Any
    input_map: Mapping[Any, Any] | None
    control_dependencies: Any
    return_elements: Any
    uniquify_names: bool
    clear_devices: bool
    validate_colocation: bool
    share: Loaded | None


class _ShapesRefusedError(FileError):
    """TensorFlow's inference disagrees with the shapes that a file records."""


def load(core: Core, source: Any, request: Request) -> Loaded:
    share = request.share
    if share is not None and not (isinstance(share, Loaded) and share._core is core):
        raise GraphError("share must be the result of an earlier load into this session.")
    if not isinstance(request.prefix, str) or not isinstance(request.name, str | None):
        raise GraphError("prefix and name must be strings.")
    with progress("Loading") as stage, paused_collector():
        model = model_of(source, request.tags)
        try:
            handle = _load(core, model, request, stage, recorded_shapes=True)
        except _ShapesRefusedError:
            handle = _load(core, model, request, stage, recorded_shapes=False)
    if handle.notices:
        warn("\n".join(handle.notices))
    return handle


def _load(
    core: Core, model: Model, request: Request, stage: Callable[[str], None], recorded_shapes: bool
) -> Loaded:
    wanted = request.name or load_names.default_name(model, request.prefix)
    another_copy = request.uniquify_names and not request.name
    start = request.prefix.rstrip("/") + "/" if request.prefix else ""
    names = (start + node.name for node in model.graph_def.node)
    name, replaces = load_names.choose(core, wanted, names, another_copy=another_copy)
    outcomes: list[Outcome] = []
    with _cell(core, name, replaces, outcomes) as cell, core.lock:
        stage("checking")
        copies = len(cell.lines) if another_copy else 0
        scope = load_names.short_digest(f"{cell.name} {name} {copies}") + "/"
        outside, taken = _Outside(core, cell, model), _names_in_use(cell)
        options = Options(
            prefix=request.prefix,
            input_map={_key(k): outside.target(k, v) for k, v in (request.input_map or {}).items()},
            control_dependencies=[outside.node(op) for op in _listed(request.control_dependencies)],
            outputs=None if request.outputs is None else list(map(_key, _listed(request.outputs))),
            checkpoint=request.checkpoint,
            clear_devices=request.clear_devices,
            validate_colocation=request.validate_colocation,
            state_scope=request.share._scope if request.share else scope,
            frame_scope=scope,
            taken=taken if request.uniquify_names else (),
            devices=lambda: _devices(core),
            recorded_shapes=recorded_shapes,
        )
        planned = plan(model, options)
        _check_names(planned, taken, model)
        stage(f"importing {len(planned.snapshot):,} nodes")
        records = _add(cell, planned, outside.ports, model)
        stage("setting up")
        _give_values(core, cell, planned, records, model)
        variables = _fill_collections(cell, planned, records)
        reachable = {alias: record for alias, (record, _) in outside.ports.items()} | records
        handle = Loaded(core, cell.name, planned, reachable, variables, options.state_scope)
        handle.elements = [handle[text] for text in _listed(request.return_elements)]
    if outcomes:
        handle._outcome = outcomes[0]
        load_names.remember(core, name)
    return handle


@contextmanager
def _cell(
    core: Core, name: str, replaces: str | None, outcomes: list[Outcome]
) -> Iterator[OpenCell]:
    """A cell of its own; but in a graph cell, as with ``%tfnb auto``, the model joins that one."""
    cell = core.draft.open_cell
    if cell is None:
        with core.cell(name, outcomes, replaces=replaces) as cell:
            yield cell
        return
    cell.settle()
    before = dict(cell.lines), dict(cell.by_name), dict(cell.initializers)
    try:
        yield cell
    except BaseException:
        with core.lock:
            core.ledger.discard(r for r in cell.lines if r not in before[0] and not r.active)
            cell.lines, cell.by_name, cell.initializers = before
        raise


def _devices(core: Core) -> list[str]:
    target = core.settings.target
    try:
        with tf.compat.v1.Session(target, tf.Graph(), core.settings.proto()) as session:
            return [device.name for device in session.list_devices()]
    except tf.errors.OpError as error:
        raise GraphError(f"Cannot list the devices of {target!r}: {error.message}") from None


def _listed(things: Any) -> list[Any]:
    return list(things) if isinstance(things, list | tuple | set) else [things]


def _key(key: Any) -> str:
    name = key if isinstance(key, str) else getattr(key, "name", None)
    if not isinstance(name, str):
        raise GraphError(f"Give a name in the model, such as 'x:0', not {key!r}.")
    return name


def _names_in_use(cell: OpenCell) -> dict[str, Record]:
    others = cell.draft.ledger.by_name.items()
    return {name: r for name, r in others if r.cell != cell.replaces} | cell.by_name


def _check_names(planned: Plan, taken: Mapping[str, Record], model: Model) -> None:
    if clashes := [taken[name] for name in planned.snapshot.nodes if name in taken]:
        raise GraphError(
            f"{model.label} has names that are in use: {listing(map(Record.describe, clashes), 3)}"
            f". Give prefix= or uniquify_names=True, or name={clashes[0].cell!r} to replace "
            "that cell."
        )


class _Outside:
    """The session's tensors and operations that the model is attached to."""

    def __init__(self, core: Core, cell: OpenCell, model: Model) -> None:
        self.ports: dict[str, Port] = {}
        self._core, self._cell, self._model = core, cell, model

    def node(self, thing: Any) -> str:
        return self._alias(self._locate(thing, "control_dependencies")[0], 0)

    def target(self, key: Any, value: Any) -> Any:
        """A Target for something in the graph; data is passed through."""
        element = graph_element(value)
        if not (isinstance(element, str | tf.Operation) or tf.is_symbolic_tensor(element)):
            return value
        draft, entry = self._core.draft, f"input_map[{_key(key)!r}]"
        record, port = self._locate(value, entry)
        is_variable = not isinstance(value, str | tf.Operation | tf.Tensor)
        if is_variable and record.op not in kinds.VARIABLES:
            record = record.inputs[0][0]  # from the variable's read to the variable
        if record.op == "VarHandleOp" and not self._wants_handle(_key(key)):
            record, port = value_of_variable((record, 0), self._core.runtime.store.helpers)
            if record.cell is None:
                raise GraphError(f"{entry}: map a read of this variable, not its handle.")
        outputs, port = draft.current_outputs(record), port or 0
        if not outputs:
            return Target(self._alias(record, 0))
        held = registry.held_by(draft.op(record).outputs[0]) if record.op == "VarHandleOp" else ()
        shown = f"{record.name}:{port}"
        return Target(
            self._alias(record, port),
            port,
            outputs[port],
            Output(*held[0]) if held else None,
            shown,
        )

    def _wants_handle(self, key: str) -> bool:
        name = key.lstrip("^").partition(":")[0]
        node = next((n for n in self._model.graph_def.node if n.name == name), None)
        dtype = node.attr["dtype"].type if node and "dtype" in node.attr else None
        return node is None or node.op == "VarHandleOp" or dtype == tf.resource.as_datatype_enum

    def _locate(self, thing: Any, entry: str) -> tuple[Record, int | None]:
        try:
            record, port = locate(self._core.draft, thing)
        except NotFoundError as error:
            raise NotFoundError(f"{entry}: {error}") from None
        if record.cell == self._cell.replaces and record not in self._cell.lines:
            raise GraphError(
                f"{entry}: {record.describe()} belongs to the cell that this load replaces. "
                "For a second copy, give another prefix."
            )
        return record, port

    def _alias(self, record: Record, port: int) -> str:
        # No node can have this name, so a node of the model may share the record's own.
        alias = f"{record.name} {record.key}"
        self.ports[alias] = record, 0
        self.ports[f"{alias}:{port}"] = record, port
        return alias


def _add(
    cell: OpenCell, planned: Plan, ports: Mapping[str, Port], model: Model
) -> dict[str, Record]:
    try:
        return importing.add_snapshot(cell, planned.snapshot, ports, planned.values)
    except GraphError as error:
        kind = _ShapesRefusedError if "_output_shapes attribute" in str(error) else FileError
        raise kind(f"{model.label} cannot be loaded. {error}\n{LOAD_LESS}") from None


def _give_values(
    core: Core, cell: OpenCell, planned: Plan, records: Mapping[str, Record], model: Model
) -> None:
    """Set what is new. State that an earlier version or another cell holds is left as it is."""

    def is_new(record: Record) -> bool:
        return (
            not record.active and record.resource is not None and record.resource.handle is record
        )

    saved = ((records[name], value) for name, value in planned.values.items())
    core.runtime.store.set_values(
        {r.resource: value for r, value in saved if r.resource and is_new(r)}
    )
    pending = []
    for step in (records[name] for name in planned.setup):
        state = [source for source, _ in step.inputs if source.resource]
        tables = [r.resource for r in state if r.op in kinds.STATIC_TABLES and r.resource]
        if tables and (step.op in kinds.TABLE_INITIALIZERS or kinds.calls_functions(step.op)):
            # As an initializer, it also runs wherever a copy of the table is needed.
            for table in (table for table in tables if table.handle in cell.lines):
                table.initializer = cell.initializers.setdefault(table, step)
        elif any(map(is_new, state)) or not (state or step.active):
            pending.append(step.name)
    try:
        if pending:
            core.run(pending)
    except (tf.errors.OpError, GraphError) as error:
        cause = getattr(error, "message", error)
        raise FileError(f"The init op of {model.label} failed: {cause} {LOAD_LESS}") from None


def _fill_collections(
    cell: OpenCell, planned: Plan, records: Mapping[str, Record]
) -> dict[str, Any]:
    graph = cell.draft.graph
    trainable = set(planned.variable_collections.get(TRAINABLE, ()))
    variables = {
        name: loaded.variable(graph, name, read_name, initializer, name in trainable)
        for name, (read_name, initializer) in planned.variables.items()
    }
    for key, names in planned.variable_collections.items():
        for name in names:
            if (resource := records[name].resource) is None or resource.handle is records[name]:
                graph.add_to_collection(key, variables[name])
    for key, names in planned.collections.items():
        for name in names:
            if name.partition(":")[0] in records:
                graph.add_to_collection(key, graph.as_graph_element(name))
    for key, context in loaded.adopt_contexts(graph, planned.contexts):
        graph.add_to_collection(key, context)
        for op in loaded.pivots(context):
            cell.draft.flow_contexts.note(op)
    return variables
