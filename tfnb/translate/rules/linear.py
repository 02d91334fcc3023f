"""Matrix products."""

import math
from collections.abc import Sequence

from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import Op, shape_of
from tfnb.translate.rules import emit, integers
from tfnb.translate.table import rule


@rule("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", kinds="fi")
def matmul(op: Op) -> Tensor:
    if len({op.dtype(0), op.dtype(1), op.attrs.get("Tout", op.dtype())}) > 1:
        op.refuse("its rule does not cover mixed dtypes")
    if op.type == "BatchMatMul" and op.rank(0) == op.rank(1):
        emit.require_equal(op, 0, range(op.rank() - 2), 1, range(op.rank() - 2))
    names = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    flips = [op.attrs[name] for name in names]
    return integers.in_float(op, lambda a, b: opset.matmul(a, b, *flips), op[0], op[1])


@rule("Einsum")
def einsum(op: Op) -> Tensor:
    equation = op.attrs["equation"].replace(" ", "")
    operands, result = equation.split("->")
    terms = operands.split(",")
    if len(terms) == 2 and "." not in equation:
        product = _as_matmul(op, terms[0], terms[1], result)
        if product is not None:
            return product
    return opset.einsum([op[i] for i in range(len(op))], equation)


def _as_matmul(op: Op, left: str, right: str, result: str) -> Tensor | None:
    """The usual contractions, without the run-time reshapes of OpenVINO's general Einsum."""
    batch = [c for c in result if c in left and c in right]
    summed = [c for c in left if c in right and c not in result]
    rows = [c for c in result if c in left and c not in right]
    columns = [c for c in result if c in right and c not in left]
    if sorted(left) != sorted(batch + rows + summed):
        return None
    if sorted(right) != sorted(batch + summed + columns) or len(set(left)) < len(left):
        return None
    sizes = dict(zip(right, op.shape(1), strict=True))
    if not (rows and summed and columns):
        return None
    if any(op.shape(0)[left.index(c)] != sizes[c] for c in summed):
        return None
    if any(len(group) > 1 and None in map(sizes.get, group) for group in (summed, columns)):
        return None
    if batch and len(rows) > 1:
        return None

    a = _merge(_arrange(op[0], left, batch + rows + summed), len(batch + rows), [len(summed)])
    b = _merge(
        _arrange(op[1], right, batch + summed + columns), len(batch), [len(summed), len(columns)]
    )
    product = opset.matmul(a, b, False, False)
    if len(columns) > 1:
        shape = [0] * len(batch + rows) + [sizes[c] for c in columns]
        product = opset.reshape(product, emit.ints(shape), True)
    return _arrange(product, batch + rows + columns, result)


def _arrange(tensor: Tensor, labels: Sequence[str], wanted: Sequence[str]) -> Tensor:
    return emit.transpose(tensor, [labels.index(label) for label in wanted])


def _merge(tensor: Tensor, kept: int, groups: list[int]) -> Tensor:
    """Keeps the leading axes, and makes one axis of each following group."""
    if all(length == 1 for length in groups):
        return tensor
    sizes = iter(shape_of(tensor)[kept:])
    merged = [max(-1, math.prod(next(sizes) or -1 for _ in range(length))) for length in groups]
    return opset.reshape(tensor, emit.ints([0] * kept + merged), True)
