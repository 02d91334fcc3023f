"""The data of an older saved session, in today's form. One function leads on from each version."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfnb.build.build_time_assigns import UNKNOWN, assigned_digest
from tfnb.saving.file import SessionFile


def upgraded(saved: SessionFile) -> Mapping[str, Any]:
    data = saved.data
    for step in _STEPS[saved.version - 1 :]:
        data = step(data, saved.graph_def.node)
    return data


def _with_presets(data: Mapping[str, Any], protos: Any) -> Mapping[str, Any]:
    """Version 1 built an assignment for `set_weights`, and never ran it.

    Its cells must count as having set those values, or a re-run would undo the training since.
    """
    nodes = data["nodes"]

    def print_of(assign: Mapping[str, Any]) -> str | None:
        dtype = tf.as_dtype(protos[assign["proto"]].attr["dtype"].type)
        value = nodes[assign["inputs"][1][0]]
        while protos[value["proto"]].op == "Cast":
            value = nodes[value["inputs"][0][0]]
        if (proto := protos[value["proto"]]).op != "Const":
            return None
        return assigned_digest(tf.make_ndarray(proto.attr["value"].tensor), dtype)

    def presets(cell: Mapping[str, Any]) -> list[tuple[int, Any]]:
        found: dict[int, list[str | None]] = {}
        for index in cell["records"]:
            if protos[(node := nodes[index])["proto"]].op == "AssignVariableOp":
                handle = node["inputs"][0][0]
                if nodes[handle].get("resource", {"initializer": index})["initializer"] != index:
                    found.setdefault(handle, []).append(print_of(node))
        return [(handle, UNKNOWN if None in prints else prints) for handle, prints in found.items()]

    return {**data, "cells": [{**cell, "presets": presets(cell)} for cell in data["cells"]]}


def _with_layers(data: Mapping[str, Any], protos: Any) -> Mapping[str, Any]:
    """Version 2 knew no layers, so its variables go by their names until their cells have run."""

    def with_origin(node: Mapping[str, Any]) -> Mapping[str, Any]:
        if "resource" not in node:
            return node
        return {**node, "resource": node["resource"] | {"origin": "", "drawn_by": ""}}

    unknown: dict[str, Any] = {"layers": [], "notebook_id": None, "wanted_names": []}
    cells = [{**cell, **unknown} for cell in data["cells"]]
    return {**data, "nodes": list(map(with_origin, data["nodes"])), "cells": cells}


def _with_order(data: Mapping[str, Any], protos: Any) -> Mapping[str, Any]:
    """Up to version 3, only Keras's updates were ordered. A cell stays so until it has run."""
    return {**data, "cells": [{**cell, "is_ordered": False} for cell in data["cells"]]}


def _with_eager_layers(data: Mapping[str, Any], protos: Any) -> Mapping[str, Any]:
    """Up to version 4, the layers and the random numbers of plain cells were not saved."""
    return {**data, "eager_layers": [], "draws": []}


_STEPS = (_with_presets, _with_layers, _with_order, _with_eager_layers)
