"""Convolutions and pooling."""

from collections.abc import Sequence
from typing import Any

from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import Op
from tfnb.translate.rules import emit
from tfnb.translate.table import rule


def _spatial(op: Op, values: Sequence[Any]) -> list[Any]:
    return list(values[1:-1] if emit.is_channels_last(op) else values[2:])


def _steps(op: Op, name: str, values: Sequence[int]) -> list[int]:
    if any(n != 1 for n in (values[0], values[-1 if emit.is_channels_last(op) else 1])):
        op.refuse(f"its rule does not cover {name} along the batch or the channels")
    return _spatial(op, values)


def _channels(op: Op, shape: Sequence[int | None]) -> int:
    channels = shape[-1 if emit.is_channels_last(op) else 1]
    if channels is None:
        op.refuse("the number of channels must be static")
    return channels


def _filter_shape(op: Op) -> list[int]:
    shape = [size for size in op.shape(1) if size is not None]
    if len(shape) < op.rank(1):
        op.refuse("the shape of the filter must be static")
    return shape


def _padding(
    op: Op, sizes: Sequence[Any], window: Sequence[int], strides: Sequence[int]
) -> dict[str, Any]:
    """OpenVINO's arguments for TensorFlow's padding. `window` includes any dilation."""
    before = after = [0] * len(window)
    mode = "explicit"
    if op.attrs["padding"] == "SAME" and op.type.endswith("3D"):
        for size, k, stride in zip(sizes, window, strides, strict=True):
            if ((size or 0) % stride or stride) - k > 1:
                op.refuse("with SAME and a stride this far beyond the window, TensorFlow shifts it")
    if op.attrs["padding"] == "EXPLICIT":
        pads = op.attrs["explicit_paddings"]
        before, after = _spatial(op, pads[::2]), _spatial(op, pads[1::2])
    elif op.attrs["padding"] == "SAME" and None in sizes:
        mode = "same_upper"
    elif op.attrs["padding"] == "SAME":
        totals = [
            max(k - (size % stride or stride), 0)
            for size, k, stride in zip(sizes, window, strides, strict=True)
        ]
        before, after = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return {"pads_begin": before, "pads_end": after, "auto_pad": mode}


def _geometry(op: Op, sizes: Sequence[Any]) -> tuple[list[int], dict[str, Any]]:
    """The dilated window of a convolution over `sizes`, and its strides, dilations and pads."""
    strides = _steps(op, "strides", op.attrs["strides"])
    dilations = _steps(op, "dilations", op.attrs["dilations"])
    kernel = _filter_shape(op)[:-2]
    window = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    return window, {
        "strides": strides,
        "dilations": dilations,
        **_padding(op, sizes, window, strides),
    }


def _filter(op: Op) -> Tensor:
    """From [*kernel, in, out] to [out, in, *kernel]."""
    rank = op.rank(1)
    return emit.transpose(op[1], [rank - 1, rank - 2, *range(rank - 2)])


@rule("Conv2D", "Conv3D")
def convolution(op: Op) -> Tensor:
    *kernel, inputs, outputs = _filter_shape(op)
    groups = _channels(op, op.shape()) // inputs
    build, weights = opset.convolution, _filter(op)
    if groups > 1:
        build = opset.group_convolution
        weights = emit.reshape(weights, [groups, outputs // groups, inputs, *kernel])
    _, geometry = _geometry(op, _spatial(op, op.shape()))
    return emit.channels_first(op, op[0], lambda x: build(x, weights, **geometry))


@rule("DepthwiseConv2dNative")
def depthwise(op: Op) -> Tensor:
    *kernel, channels, multiplier = _filter_shape(op)
    weights = emit.reshape(emit.transpose(op[1], [2, 3, 0, 1]), [channels, multiplier, 1, *kernel])
    _, geometry = _geometry(op, _spatial(op, op.shape()))
    if max(geometry["dilations"]) > 1:
        op.refuse("TensorFlow's CPU kernels disagree on its dilations; use tf.nn.depthwise_conv2d")
    return emit.channels_first(op, op[0], lambda x: opset.group_convolution(x, weights, **geometry))


@rule("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def transposed(op: Op) -> Tensor:
    wanted = op.sizes(0)
    whole = len(wanted) == op.rank(2)
    sizes: list[Any] = _spatial(op, wanted) if whole else wanted
    given: list[Any] = _spatial(op, op.shape(2))
    if None in sizes + given:
        op.refuse("the size of the image must be static")
    if whole and _channels(op, wanted) != _filter_shape(op)[-2]:
        op.refuse("its rule does not cover groups")
    window, geometry = _geometry(op, sizes)
    # The rows that the forward convolution's last stride did not reach.
    extra = [
        size + before + after - (n - 1) * stride - k
        for size, before, after, n, stride, k in zip(
            sizes,
            geometry["pads_begin"],
            geometry["pads_end"],
            given,
            geometry["strides"],
            window,
            strict=True,
        )
    ]
    if not all(0 <= n < stride for n, stride in zip(extra, geometry["strides"], strict=True)):
        op.refuse(f"a convolution over {sizes} does not give {given}")
    return emit.channels_first(
        op,
        op[2],
        lambda x: opset.convolution_backprop_data(x, _filter(op), output_padding=extra, **geometry),
    )


def _pooling(op: Op) -> dict[str, Any]:
    window, strides = (
        (op.static(1).tolist(), op.static(2).tolist())
        if op.type == "MaxPoolV2"
        else (op.attrs["ksize"], op.attrs["strides"])
    )
    window, strides = _steps(op, "pooling", window), _steps(op, "strides", strides)
    padding = _padding(op, _spatial(op, op.shape()), window, strides)
    return {"kernel_shape": window, "strides": strides, **padding}


@rule("MaxPool", "MaxPoolV2", "MaxPool3D")
def max_pool(op: Op) -> Tensor:
    if not op.finite():
        op.require(
            opset.less(emit.floats("-inf"), op[0]),
            "got a NaN or -inf, for which TensorFlow's own answer depends on its build",
        )
    geometry = _pooling(op)
    ones = [1] * len(geometry["strides"])
    return emit.channels_first(
        op, op[0], lambda x: opset.max_pool(x, dilations=ones, **geometry).output(0)
    )


@rule("AvgPool", "AvgPool3D")
def average_pool(op: Op) -> Tensor:
    geometry = _pooling(op)
    return emit.channels_first(op, op[0], lambda x: opset.avg_pool(x, exclude_pad=True, **geometry))
