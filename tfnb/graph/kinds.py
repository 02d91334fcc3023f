"""What tfnb needs to know about op types."""

import functools
from typing import Any

from tfnb._tf.capi import op_def

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
REF_VARIABLES = frozenset({"Variable", "VariableV2"})
VARIABLES = REF_VARIABLES | {"VarHandleOp"}
ASSIGNS = frozenset({"Assign", "AssignVariableOp"})
STATIC_TABLES = frozenset({"HashTable", "HashTableV2"})
TABLE_INITIALIZERS = frozenset(
    {"InitializeTable", "InitializeTableFromTextFile", "LookupTableImport"}
    | {"InitializeTableV2", "InitializeTableFromTextFileV2", "LookupTableImportV2"}
    | {"InitializeTableFromDataset"}
)
RESTORES = frozenset({"Restore", "RestoreSlice", "RestoreV2"})
ENTERS, EXITS, MERGES, SWITCHES = (
    frozenset({op, f"Ref{op}"}) for op in ("Enter", "Exit", "Merge", "Switch")
)
V1_CONTROL_FLOW = (
    ENTERS | EXITS | MERGES | SWITCHES | {"NextIteration", "RefNextIteration", "LoopCond"}
)
V2_CONTROL_FLOW = frozenset(
    {"If", "While", "Case", "For", "StatelessIf", "StatelessWhile", "StatelessCase"}
)
CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
PY_FUNCS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
RANDOM = frozenset(
    {"RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal"}
    | {"ParameterizedTruncatedNormal", "RandomShuffle", "Multinomial", "RandomGamma"}
    | {"RandomPoisson", "RandomPoissonV2", "RandomCrop"}
    | {"SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2"}
    | {f"{kind}CandidateSampler" for kind in ("Uniform", "LogUniform", "FixedUnigram", "All")}
)
OPAQUE_DTYPES = ("resource", "variant")  # their values mean nothing outside TensorFlow
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # as a shared_name: "share with nobody"
# The attribute on an effect of a Keras call. Its value tells a step from an update that a layer
# or a metric makes by the way, which a look may apply to a copy without asking.
UPDATE_MARK, STEP, BY_THE_WAY = "_keras_update", b"step", b"layer"
ONLY_READ = "_read_only_resource_inputs"  # TensorFlow's attribute on a call, a branch or a loop
# Marked stateful, or given a ref, yet running one leaves nothing changed that outlasts the run.
_HARMLESS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "Assert"}
    | {"VarIsInitializedOp", "IsVariableInitialized", "RefIdentity", "CheckNumerics", "Timestamp"}
    | {"CheckNumericsV2", "ReadFile", "MatchingFiles", *RESTORES}
    | {"LookupTableFind", "LookupTableSize", "LookupTableExport", "QueueSize", "QueueIsClosed"}
    | {"LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2", "QueueSizeV2"}
    | {"QueueIsClosedV2", "TemporaryVariable", "DestroyTemporaryVariable", "IteratorToStringHandle"}
    | V1_CONTROL_FLOW
)
_WRITES_FILES = frozenset({"WriteFile", "Save", "SaveSlices", "SaveV2", "MergeV2Checkpoints"})
_WAITS = ("Queue", "Iterator", "Barrier", "Stage", "stage", "Mutex", "Reader", "Accumulator")


@functools.cache
def is_pure(op: str) -> bool:
    """Whether the same inputs always give the same outputs, and nothing else happens."""
    definition = op_def(op)
    if definition is None or definition.is_stateful or op in _WRITES_FILES:
        return False
    return not any(arg.is_ref for arg in (*definition.input_arg, *definition.output_arg))


@functools.cache
def is_mergeable(op: str) -> bool:
    return is_pure(op) and not op.startswith("Placeholder") and op not in V1_CONTROL_FLOW


@functools.cache
def holds_state(op: str) -> bool:
    """Whether the op names a resource: a variable, table, queue, iterator and so on."""
    definition = op_def(op)
    return (
        definition is not None
        and definition.is_stateful
        and any(attr.name == "shared_name" for attr in definition.attr)
    )


@functools.cache
def ref_inputs(op: str) -> tuple[int, ...]:
    """The positions of the arguments that take a reference variable itself, not its value."""
    arguments = definition.input_arg if (definition := op_def(op)) else ()
    return tuple(index for index, argument in enumerate(arguments) if argument.is_ref)


@functools.cache
def calls_functions(op: str) -> bool:
    definition = op_def(op)
    return definition is None or any("func" in attr.type for attr in definition.attr)


@functools.cache
def has_effect(op: str) -> bool:
    """Whether the op itself changes state. For a call, ask about the ops of its functions."""
    if is_pure(op) or holds_state(op) or op in _HARMLESS or op in RANDOM:
        return False
    per_run = op.startswith(("TensorArray", "Stack")) or op.endswith(("Dataset", "DatasetV2"))
    return op in TABLE_INITIALIZERS or not (per_run or calls_functions(op))


@functools.cache
def may_block(op: str) -> bool:
    """Whether a run that holds the op might never end."""
    waits = any(word in op for word in _WAITS) or "Dataset" in op or op == "RecordInput"
    return waits or op == "LoopCond" or calls_functions(op)


def is_by_the_way(proto: Any) -> bool:
    return UPDATE_MARK in proto.attr and proto.attr[UPDATE_MARK].s == BY_THE_WAY


@functools.cache
def stays_in_a_copy(op: str) -> bool:
    """Whether all that the op changes is a variable, or what is printed."""
    writes = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign", "Rng", "Stateful")
    return op == "PrintV2" or op.startswith(writes)


def data_edge_orders(source: str, consumer: str) -> bool:
    """A call, branch or loop is inlined, and then only a control edge concerns all of its body."""
    return not (calls_functions(source) or calls_functions(consumer))
