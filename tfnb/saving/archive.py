"""Cells as plain data, and back. The names of the fields are part of the saved format."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf import collections
from tfnb._tf.eager_access import without_frozen
from tfnb._tf.eager_layers import CellLayers, EagerLayer
from tfnb.build import resources
from tfnb.build.cell import Cell, CollectionDelta
from tfnb.build.layer_matching import LayerInfo
from tfnb.build.names import Claim
from tfnb.core.contents import Contents
from tfnb.graph.kinds import VARIABLES
from tfnb.graph.library import Library
from tfnb.graph.protos import as_array
from tfnb.graph.record import Definition, Record, Resource
from tfnb.graph.rewrite import disown_python
from tfnb.graph.snapshot import Output

_ENTRIES = ("keys", "values")


def dump(contents: Contents) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """Data for JSON, a GraphDef of attributes and functions, and arrays. Numbers mean records."""
    records, library = contents.records, contents.library
    number = {record: index for index, record in enumerate(records)}
    graph_def = tf.compat.v1.GraphDef()

    def definition(of: Definition, name: str) -> dict[str, Any]:
        node = graph_def.node.add()
        node.CopyFrom(of.proto)
        node.name = name
        del node.input[:]
        return {
            "proto": len(graph_def.node) - 1,
            "inputs": [(number[source], port) for source, port in of.inputs],
            "controls": [number[source] for source in of.controls],
            "outputs": of.outputs,
        }

    nodes = []
    for record in records:
        node = definition(record.definition, record.name)
        written, resource = record.written, record.resource
        optional = {
            "cell": record.cell,
            "line": None if getattr(record.line, "elsewhere", "") else record.line,
            "requested": record.requested,
            "colocated": [number[other] for other in record.colocated if other in number],
            "written": written and definition(written, record.name),
            "resource": resource
            and {
                "handle": number.get(resource.handle, number[record]),
                "initializer": number.get(resource.initializer or record),
                "fingerprint": resource.fingerprint,
                "origin": resource.origin,
                "drawn_by": resource.drawn_by,
            },
        }
        nodes.append(node | {key: value for key, value in optional.items() if value})
    functions = library.used_by(graph_def.node)
    graph_def.library.function.extend(library.functions[name] for name in functions)
    gradients = library.gradients
    data = {
        "nodes": nodes,
        "gradients": {name: gradients[name] for name in functions if name in gradients},
        "cells": [_dump_cell(cell, number) for cell in contents.cells],
        "buffered": sorted(number[record] for record in contents.buffered),
    }
    arrays: dict[str, Any] = {}
    for record, value in contents.values.items():
        parts = (
            {"value": value} if record.op in VARIABLES else dict(zip(_ENTRIES, value, strict=True))
        )
        arrays |= {f"{number[record]}/{part}": as_array(array) for part, array in parts.items()}
    return data, graph_def, arrays


def _dump_cell(cell: Cell, number: Mapping[Record, int]) -> dict[str, Any]:
    def numbers(records: Iterable[Record]) -> list[int]:
        return sorted(number[record] for record in records if record in number)

    entries = (
        collections.dump(key, item)
        for key, items in cell.collection_delta.added.items()
        if isinstance(key, str)
        for item in without_frozen(key, items)
    )
    return {
        "name": cell.name,
        "source": cell.source,
        "is_ordered": cell.is_ordered,
        "records": [number[record] for record in cell.lines],
        "uses": numbers(cell.uses),
        "differentiates": numbers(cell.differentiates),
        "outdated": cell.outdated or not all(record in number for record in cell.uses),
        "layers": [layer._asdict() for layer in cell.layers],
        "notebook_id": cell.notebook_id,
        "claims": cell.claims,
        "wanted_names": sorted(cell.wanted_names),
        "keras_seeds": cell.keras_seeds,
        "presets": [(number[r.handle], p) for r, p in cell.assigns.items() if r.handle in number],
        "seed": cell.collection_delta.seed,
        "collections": [entry for entry in entries if entry],
        "get_variable": list(cell.collection_delta.store.variables),
        "variable_scopes": list(cell.collection_delta.store.scope_counts),
    }


def dump_layers(found: list[CellLayers]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Give data for JSON, in which each weight is the key of an array; and those arrays."""
    arrays: dict[str, Any] = {}

    def dumped(layer: EagerLayer) -> dict[str, Any]:
        own = {f"eager/{len(arrays) + i}": np.asarray(w) for i, w in enumerate(layer.weights)}
        arrays.update(own)
        return layer._replace(weights=list(own))._asdict()

    return [one._asdict() | {"layers": list(map(dumped, one.layers))} for one in found], arrays


def restore_layers(data: list[dict[str, Any]], arrays: Mapping[str, Any]) -> list[CellLayers]:
    def restored(layer: dict[str, Any]) -> EagerLayer:
        return EagerLayer(**layer)._replace(weights=[arrays[key] for key in layer["weights"]])

    return [CellLayers(**one)._replace(layers=list(map(restored, one["layers"]))) for one in data]


def restore(data: Mapping[str, Any], graph_def: Any, arrays: Mapping[str, Any]) -> Contents:
    library = Library()
    records = _restore_records(library, data, graph_def)
    values = {}
    for index, record in enumerate(records):
        if f"{index}/value" in arrays:
            values[record] = arrays[f"{index}/value"]
        elif f"{index}/keys" in arrays:
            values[record] = tuple(arrays[f"{index}/{part}"] for part in _ENTRIES)
    cells = [_restore_cell(saved, records) for saved in data["cells"]]
    return Contents(records, cells, library, {records[i] for i in data["buffered"]}, values)


def _restore_records(library: Library, data: Mapping[str, Any], graph_def: Any) -> list[Record]:
    protos, nodes = graph_def.node, data["nodes"]
    for proto in (*protos, *(n for f in graph_def.library.function for n in f.node_def)):
        disown_python(proto)
    for function in graph_def.library.function:
        library.restore(function, data["gradients"].get(function.signature.name))
    records = [
        Record(protos[n["proto"]].name, protos[n["proto"]], n.get("cell"), n.get("line"))
        for n in nodes
    ]

    def definition(node: Mapping[str, Any]) -> Definition:
        shapes = node["outputs"]
        return Definition(
            protos[node["proto"]],
            None,
            tuple((records[index], port) for index, port in node["inputs"]),
            tuple(records[index] for index in node["controls"]),
            shapes and tuple(Output(t, None if s is None else tuple(s)) for t, s in shapes),
            definition(node["written"]) if "written" in node else None,
        )

    held: dict[int, Resource] = {}
    for record, node in zip(records, nodes, strict=True):
        resource = None
        if saved := node.get("resource"):
            handle = records[saved["handle"]]
            resource = Resource(resources.shared_name(handle), handle)
            resource.fingerprint = saved["fingerprint"]
            resource.origin, resource.drawn_by = saved["origin"], saved["drawn_by"]
            initializer = saved["initializer"]
            if initializer is not None and not nodes[initializer].get("resource"):
                resource.initializer = records[initializer]
            resource = held.setdefault(saved["handle"], resource)
        colocated = (records[index] for index in node.get("colocated", ()))
        record.restore(definition(node), node.get("requested"), colocated, resource)
    return records


def _restore_cell(saved: Mapping[str, Any], records: list[Record]) -> Cell:
    """The cell without its collections, which need the other cells to be in place."""
    own = [records[index] for index in saved["records"]]
    owned = [r.resource for r in own if r.resource and r.resource.handle is r]
    return Cell(
        name=saved["name"],
        lines={record: record.line for record in own},
        source=saved["source"],
        is_ordered=saved["is_ordered"],
        uses=frozenset(records[index] for index in saved["uses"]),
        differentiates=frozenset(records[index] for index in saved["differentiates"]),
        initializers={r: r.initializer for r in owned if r.initializer},
        origins={resource: resource.origin for resource in owned},
        layers=tuple(LayerInfo(**x | {"models": tuple(x["models"])}) for x in saved["layers"]),
        notebook_id=saved["notebook_id"],
        wanted_names=frozenset(saved["wanted_names"]),
        claims=tuple(Claim(*claim) for claim in saved["claims"]),
        keras_seeds=tuple((setting, seed) for setting, seed in saved["keras_seeds"]),
        assigns={r: tuple(p) for index, p in saved["presets"] if (r := records[index].resource)},
        outdated=saved["outdated"],
    )


def restore_residue(graph: Any, saved: Mapping[str, Any]) -> CollectionDelta:
    added = collections.restore(graph, saved["collections"])
    variables = {
        item.name.rpartition(":")[0]: item
        for items in added.values()
        for item in items
        if isinstance(item, tf.Variable)
    }
    store = CollectionDelta().store._replace(
        variables={name: variables[name] for name in saved["get_variable"] if name in variables},
        scope_counts=dict.fromkeys(saved["variable_scopes"], 1),
    )
    return CollectionDelta(added, {}, store, tuple(saved["seed"]))
