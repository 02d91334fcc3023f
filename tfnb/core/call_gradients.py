"""A call's custom gradients, freed of the trace in which their Python found its tensors."""

from typing import Any

from tfnb._tf import custom_gradients
from tfnb._tf.debug_info import traced_lines
from tfnb._tf.protobufs import GraphDef
from tfnb.build.draft import Draft
from tfnb.formats import gradients
from tfnb.formats.carried_gradients import with_carried_gradients
from tfnb.graph import calls
from tfnb.graph.library import called_by
from tfnb.graph.order import postorder
from tfnb.graph.protos import attr, copied
from tfnb.graph.record import Record


def self_contained(draft: Draft, call: Record) -> Any:
    """The call's proto, for functions whose nodes can be differentiated wherever they are put."""
    library = draft.library
    nodes = (n for name in library.used_by([call.proto]) for n in library.functions[name].node_def)
    if not any(attr(node, "_gradient_op_type").s.startswith(b"CustomGradient") for node in nodes):
        return call.proto
    graphs = custom_gradients.graphs(draft.graph)
    called = calls.functions_of(call.proto)
    traces = [name for name in graphs if [draft.function_names.get(name)] == called]
    if not traces:  # it comes from a saved session
        return call.proto

    def inner(name: str) -> list[str]:
        function: Any = draft.graph.function_def(name)
        names = (n for node in function.node_def for n in called_by(node))
        return [one for one in names if draft.graph.function_def(one)]

    whole = GraphDef()
    whole.library.function.extend(map(draft.graph.function_def, postorder(traces[-1:], inner)))
    carried = with_carried_gradients(whole, gradients.traced_in(graphs, whole))
    functions = {function.signature.name: function for function in carried.library.function}
    proto = copied(call.proto)
    proto.attr["f"].func.name = traces[-1]
    library.adopt(proto, functions.get, draft.graph.function_gradient, {}, traced_lines)
    return proto
