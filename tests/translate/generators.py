"""Random cases for every rule. Each generator adds to a `Cases`, drawing from a seeded source."""

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv
    IsFinite IsInf IsNan Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Square Tan Tanh""".split()  # noqa: SIM905
COMPARISONS = ["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]
BINARY = ["Add", "AddV2", "Sub", "Mul", "Maximum", "Minimum", "SquaredDifference", *COMPARISONS]
FLOAT_BINARY = [*BINARY, "RealDiv", "Div", "FloorDiv", "Pow", "DivNoNan", "MulNoNan"]
DIVISIONS = ["FloorDiv", "TruncateDiv", "Div", "FloorMod", "Mod", "TruncateMod"]
BITWISE = ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]


def kernel(name):
    """The raw op, taking its inputs by position."""
    import inspect

    function = getattr(raw, name)
    names = list(inspect.signature(function).parameters)
    return lambda *inputs, **attrs: function(**dict(zip(names, inputs, strict=False)), **attrs)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return bool(self.int(0, 1))

    def pick(self, *options):
        return options[self.int(0, len(options) - 1)]

    def shape(self, least=0, most=4):
        return self.ints(1, 5, self.int(least, most))

    def broadcastable(self, shape):
        return [self.pick(n, n, 1) for n in shape[self.int(0, len(shape)) :]]

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def array(self, shape, dtype="float32", low=-9, high=9):
        if dtype == "float32":
            return self.rng.normal(0, 1.5, shape).astype(dtype)
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        return np.asarray(self.rng.integers(low, high + 1, shape)).astype(dtype)

    def anything(self, shape):
        dtype = self.pick("float32", "float32", "int32", "int64", "bool", "uint8")
        return self.array(shape, dtype, -(2**31) + 1, 2**31 - 1)


def elementwise(add, d):
    for name in UNARY:
        add(kernel(name), d.array(d.shape()))
    for name in FLOAT_BINARY:
        shape = d.shape()
        add(kernel(name), d.array(d.broadcastable(shape)), d.array(shape))
    for name in BINARY + BITWISE + DIVISIONS:
        shape, dtype = d.shape(), d.pick("int32", "int64")
        divisor = d.array(d.broadcastable(shape), dtype)
        add(kernel(name), d.array(shape, dtype), np.where(divisor, divisor, divisor + 3))
    for name in ["LogicalAnd", "LogicalOr", "Equal", "NotEqual"]:
        shape = d.shape()
        add(kernel(name), d.array(shape, "bool"), d.array(d.broadcastable(shape), "bool"))
    shape = d.shape(3)
    x, y = d.array(shape), d.array(shape)
    add(kernel("LogicalNot"), d.array(shape, "bool"))
    add(kernel("LeakyRelu"), x, alpha=d.pick(0.2, 0.0, 2.0, -1.0))
    add(lambda *terms: raw.AddN(inputs=terms), x, y, x)
    add(kernel("BiasAdd"), x, d.array(shape[-1:]))
    add(kernel("BiasAdd"), x, d.array(shape[1:2]), data_format="NCHW")
    add(kernel("ClipByValue"), x, np.float32(-1), np.float32(0.5))
    add(kernel("CheckNumerics"), x, message="x")
    add(kernel("Select"), d.array(d.pick(shape, shape[:1], []), "bool"), x, y)
    parts = (d.array(d.broadcastable(shape), dtype) for dtype in ("bool", "float32", "float32"))
    add(kernel("SelectV2"), *parts)
    for target in ["float32", "int32", "int64", "int8", "bool"]:
        add(kernel("Cast"), d.anything(shape), DstT=target)


def reductions(add, d):
    for name in ["Sum", "Prod", "Mean", "Max", "Min", "All", "Any"] * 2:
        shape = d.shape()
        dtype = "bool" if name[0] == "A" else d.pick("float32", "float32", "int32", "int64")
        axes = [a - len(shape) * d.flag() for a in range(len(shape)) if d.flag()]
        x = d.array(shape, dtype, *((-1, 1) if name == "Prod" else (-99, 99)))
        add(kernel(name), x, axis=np.int32(axes), keep_dims=d.flag())
    for dtype in ["float32", "int32"]:
        shape = d.shape(1)
        ties = d.array(shape, "int32", -2, 2).astype(dtype)
        for name in ["ArgMax", "ArgMin"]:
            index_type = d.pick("int32", "int64")
            add(kernel(name), ties, dimension=d.axis(len(shape)), output_type=index_type)
        add(kernel("TopKV2"), ties, k=d.int(1, shape[-1]))
        add(tf.cumsum, ties, axis=d.axis(len(shape)), exclusive=d.flag(), reverse=d.flag())
    for name in ["Softmax", "LogSoftmax", "L2Loss"]:
        add(kernel(name), d.array(d.shape(1)))


EQUATIONS = """ab,bc->ac abc,cde->abde abcd,cde->abe aecd,abcd->acbe acbe,aecd->abcd ab,ab->a
    ...a,ab->...b ab->ba aa->a abc->b a,b->ab bij,bkj->bki abc,dc->dba""".split()  # noqa: SIM905


def products(add, d):
    for name in ["MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"]:
        (m, k, n), flips, dtype = d.ints(1, 6, 3), (d.flag(), d.flag()), d.pick("float32", "int32")
        batch = [] if name == "MatMul" else d.shape(1, 2)
        other = d.broadcastable(batch) if "V" in name else batch
        a = d.array(batch + ([k, m] if flips[0] else [m, k]), dtype)
        b = d.array(other + ([n, k] if flips[1] else [k, n]), dtype)
        keys = ("transpose_a", "transpose_b") if name == "MatMul" else ("adj_x", "adj_y")
        extra = {"Tout": dtype} if name.endswith("3") else {}
        add(kernel(name), a, b, **dict(zip(keys, flips, strict=True)), **extra)
    for equation in EQUATIONS:
        sizes = {letter: d.int(1, 4) for letter in "abcdeijk."}
        arrays = [d.array([sizes[c] for c in t]) for t in equation.split("->")[0].split(",")]
        add(
            lambda *xs, equation: raw.Einsum(inputs=xs, equation=equation),
            *arrays,
            equation=equation,
        )
        if len(arrays) == 2 and "." not in equation:
            add(
                lambda x, e, w=arrays[1]: raw.Einsum(inputs=[x, w], equation=e),
                arrays[0],
                e=equation,
            )


def _explicit(d, padding):
    pads = [0, 0, *d.ints(0, 1, 4), 0, 0]
    return {"padding": padding, "explicit_paddings": pads if padding == "EXPLICIT" else []}


def convolutions(add, d):
    def image(channels, rank=2):
        return d.array([d.int(1, 3), *d.ints(7, 10, rank), channels])

    def steps(most, rank=2):
        return [1, *d.ints(1, most, rank), 1]

    def padding():
        return d.pick("SAME", "VALID")

    for mode in ["SAME", "VALID", "EXPLICIT"]:
        inputs, groups = d.int(1, 4), d.pick(1, 1, 2)
        weights = d.array([*d.ints(1, 3, 2), inputs, groups * d.int(1, 3)])
        geometry = {"strides": steps(3), "dilations": steps(2), **_explicit(d, mode)}
        add(kernel("Conv2D"), image(inputs * groups), filter=weights, **geometry)
        stride = d.int(1, 2)
        add(
            kernel("DepthwiseConv2dNative"),
            image(inputs),
            filter=weights,
            strides=[1, stride, stride, 1],
            **_explicit(d, mode),
        )
        add(
            kernel("MaxPool"),
            image(3),
            ksize=[1, *d.ints(2, 3, 2), 1],
            strides=steps(3),
            **_explicit(d, mode),
        )
    weights = d.array([*d.ints(1, 3, 2), 2, 3])
    add(tf.nn.atrous_conv2d, image(2), filters=weights, rate=d.int(2, 3), padding=padding())
    add(
        tf.nn.depthwise_conv2d,
        image(2),
        filter=weights,
        strides=[1] * 4,
        padding=padding(),
        dilations=[2, 2],
    )
    add(tf.nn.conv1d, image(2, 1), filters=weights[0], stride=d.int(1, 2), padding=padding())
    add(
        tf.nn.conv3d,
        image(2, 3),
        filters=d.array([2, 1, 3, 2, 3]),
        strides=steps(2, 3),
        padding=padding(),
    )
    for rank in (2, 2, 3):
        sizes, window, strides = d.ints(5, 8, rank), d.ints(1, 3, rank), d.ints(1, 3, rank)
        mode, weights = padding(), d.array([*window, 2, 3])
        small = [
            -(-(size - (k - 1) * (mode == "VALID")) // stride)
            for size, k, stride in zip(sizes, window, strides, strict=True)
        ]

        def transposed(x, sizes, weights=weights, **attrs):
            return tf.nn.conv_transpose(x, weights, tf.stack([tf.shape(x)[0], *sizes, 2]), **attrs)

        add(transposed, d.array([2, *small, 3]), sizes=sizes, strides=strides, padding=mode)
    for name, rank in [("AvgPool", 2), ("MaxPoolV2", 2), ("AvgPool3D", 3), ("MaxPool3D", 3)]:
        geometry = {"ksize": steps(4, rank), "strides": steps(5 - rank, rank), "padding": padding()}
        add(kernel(name), image(d.int(1, 4), rank), **geometry)
    for name in ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"]:
        layout, x = d.pick("NHWC", "NCHW"), image(3)
        gamma, beta, mean, spread = d.array([4, x.shape[layout.index("C")]])
        moments = {"scale": gamma, "offset": beta, "mean": mean, "variance": spread**2}

        def normalise(x, name=name, moments=moments, **attrs):
            return kernel(name)(x, **moments, is_training=False, **attrs)[0]

        add(normalise, x, epsilon=d.pick(1e-3, 0.1), data_format=layout)
    add(
        kernel("LRN"),
        image(6),
        depth_radius=d.int(1, 3),
        bias=2.0,
        alpha=0.3,
        beta=d.pick(0.5, 0.75),
    )


def images(add, d):
    for name in ["ResizeBilinear", "ResizeNearestNeighbor"]:
        for option in ["align_corners", "half_pixel_centers", None] * 2:
            x = d.array([d.int(1, 2), *d.ints(1, 12, 2), d.int(1, 3)], d.pick("float32", "uint8"))
            add(kernel(name), x, size=d.ints(1, 20, 2), **({option: True} if option else {}))
    block = d.int(2, 3)
    add(kernel("SpaceToDepth"), d.array([2, block * 2, block, 3]), block_size=block)
    add(kernel("DepthToSpace"), d.array([2, 3, 2, block * block * 2]), block_size=block)
    for rank in (1, 2, 3):
        block, rest = d.ints(1, 3, rank), d.shape(0, 2)
        sizes = d.ints(2, 5, rank)
        pads = [[1, -(size + 1) % step] for size, step in zip(sizes, block, strict=True)]
        add(kernel("SpaceToBatchND"), d.array([2, *sizes, *rest]), block_shape=block, paddings=pads)
        x = d.array([2 * np.prod(block), *sizes, *rest])
        add(kernel("BatchToSpaceND"), x, block_shape=block, crops=[[d.int(0, 1), 0]] * rank)


def shapes(add, d):
    def some(least=1):
        x = d.anything(d.shape(least))
        return x, d.axis(max(x.ndim, 1))

    for name in [
        "Identity",
        "Snapshot",
        "StopGradient",
        "PreventGradient",
        "ZerosLike",
        "OnesLike",
    ]:
        add(kernel(name), some(0)[0])
    for name in ["Shape", "Size", "Rank"]:
        add(kernel(name), some(0)[0])
    add(lambda *xs: raw.ShapeN(input=xs, out_type=tf.int64), d.array(d.shape()), d.array([2]))
    add(lambda *xs: raw.IdentityN(input=xs), some()[0], some()[0])
    x, axis = some()
    add(tf.ensure_shape, x, shape=x.shape)
    add(tf.compat.v1.placeholder_with_default, x, shape=None)
    add(tf.reshape, x, shape=d.pick([-1], [1, -1, x.shape[-1]], x.shape[::-1]))
    add(
        lambda x: tf.reshape(
            x, [tf.shape(x)[0], -1, tf.shape(x)[-1] // x.shape[-1] if x.shape[-1] else 1]
        ),
        x,
    )
    add(tf.expand_dims, x, axis=d.axis(x.ndim + 1))
    add(tf.squeeze, np.expand_dims(x, axis), axis=[axis])
    add(tf.transpose, x, perm=d.rng.permutation(x.ndim))
    x, axis = some()
    longer = np.concatenate([x, x[::-1]], axis)
    add(lambda *xs, axis: tf.concat(xs, axis), x, longer, x, axis=axis)
    add(lambda *xs, axis: raw.Concat(concat_dim=axis, values=xs), x, longer, axis=axis % x.ndim)
    add(lambda *xs, axis: tf.stack(xs, axis), x, x[::-1], axis=d.axis(x.ndim + 1))
    add(tf.unstack, x, num=x.shape[axis], axis=axis)
    add(tf.split, longer, num_or_size_splits=2, axis=axis)
    add(tf.split, longer, num_or_size_splits=[1, -1], axis=axis)
    x, axis = some()
    pads = [d.ints(0, 2, 2) for _ in x.shape]
    add(kernel("Pad"), x, paddings=pads)
    add(kernel("PadV2"), x, paddings=pads, constant_values=x.ravel()[0])
    for mode, spare in [("REFLECT", 1), ("SYMMETRIC", 0)]:
        y = d.array(x.shape, d.pick("float32", "int32"))
        add(kernel("MirrorPad"), y, paddings=[d.ints(0, n - spare, 2) for n in x.shape], mode=mode)
    add(tf.tile, x, multiples=d.ints(1, 3, x.ndim))
    add(tf.reverse, x, axis=[axis])
    add(tf.broadcast_to, d.anything(d.broadcastable(x.shape)), shape=x.shape)
    add(lambda x, value: tf.fill(tf.shape(x), value), x, d.anything([]))
    add(
        lambda x, step: tf.range(1, 1 + tf.shape(x)[0] * 2 * np.sign(step), step),
        x,
        step=d.pick(1, 3, -2),
    )
    indices = d.array(d.shape(0, 3), d.pick("int32", "int64"), -2, 5)
    add(
        tf.one_hot,
        indices,
        depth=d.int(1, 5),
        axis=d.int(-1, indices.ndim),
        on_value=d.pick(3, 0.5),
    )
    x = d.array(d.shape(2))
    add(tf.linalg.band_part, x, num_lower=d.int(-1, 1), num_upper=d.int(-1, 1))


def slices(add, d):
    def bound():
        return d.pick(None, d.int(-7, 7), d.int(-3, 3))

    for _ in range(14):
        x = d.anything(d.shape(1))
        key = [
            d.int(-n, n - 1)
            if d.int(0, 3) == 0
            else slice(bound(), bound(), d.pick(1, 1, 2, -1, -2))
            for n in x.shape
        ]
        start = d.int(0, len(key))
        stop = d.int(start, len(key))
        key = d.pick(key, key[: max(start, 1)], [*key[:start], ..., *key[stop:]])
        for _ in range(d.int(0, 2)):
            key.insert(d.int(0, len(key)), None)
        add(lambda x, key: x[key], x, key=tuple(key))
    for step in (1, -1, -2):
        bounds = np.int32(d.ints(-7, 7, 2))
        add(lambda x, a, b, step: x[a:b:step, a % 3], d.array([4, 3]), *bounds, step=step)
    for _ in range(2):
        x = d.anything(d.shape(1))
        begin = [d.int(0, n - 1) for n in x.shape]
        size = [d.pick(-1, d.int(1, n - b)) for n, b in zip(x.shape, begin, strict=True)]
        add(tf.slice, x, begin=begin, size=size)
        add(lambda x, begin, size: tf.slice(x, begin, size), x, np.int32(begin), size=size)
        axis = d.int(0, x.ndim - 1)
        batch = d.int(0, axis)
        shape = [*x.shape[:batch], *d.shape(0, 2)]
        indices = d.array(shape, d.pick("int32", "int64"), 0, x.shape[axis] - 1)
        add(kernel("GatherV2"), x, indices, axis=axis, batch_dims=batch)
        add(kernel("Gather"), x, d.array(d.shape(0, 2), "int32", 0, len(x) - 1))
        outer = d.shape(1, 2)
        rows = np.stack([d.array(outer, "int32", 0, n - 1) for n in x.shape[: axis + 1]], -1)
        add(kernel("GatherNd"), x, rows)


GENERATORS = [elementwise, reductions, products, convolutions, images, shapes, slices]
