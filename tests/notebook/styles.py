"""Notebooks in the styles that people write, and random edits to them.

Each makes `inputs`, `models` and a training step. A comment such as ``#7`` names the Dense layer
of its line, so that a test can tell whose weights are whose.
"""

import itertools
import re

SETUP = """%load_ext tfnb
import dataclasses, keras, numpy as np, tensorflow as tf, tfnb
from keras import layers
s = tfnb.current()
batches = [(np.linspace(-1, 1, 12, dtype='f4').reshape(3, 4), 0)]"""
TRAINING = """%%graph training
weights = [w for m in models for w in m.trainable_weights]
with tf.GradientTape() as tape:
    loss = sum(tf.reduce_mean((m(inputs, training=True) - 1) ** 2) + sum(m.losses) for m in models)
optimizer = keras.optimizers.SGD(0.05, momentum=0.5)
step = optimizer.apply(tape.gradient(loss, weights), weights)"""
LOOP = "for x, y in batches:\n    s.run(step, {inputs: x})"
STEM = "%%graph stem\ninputs = keras.Input((4,))\n"
ACTIVATIONS = ("'relu'", "'tanh'", "'elu'", "'sigmoid'")
CHOICES = (
    ACTIVATIONS,
    ("0.125", "0.375", "0.625"),  # of dropout
    ("momentum=0.9", "momentum=0.6"),
    ("trainable = False", "trainable = True"),
    ("L2(0.01)", "L2(0.02)"),
)


class Style:
    """`line` wraps a layer. Cells of nothing but such lines may be moved, split and so on."""

    line = "x = {}(x)"
    header = "%%graph"

    def __init__(self, draw):
        self.draw, self.numbers = draw, itertools.count()

    def dense(self, wrap=None):
        number = next(self.numbers)
        extra = self.draw.choice(["", "", f", name='d{number}'", ", kernel_regularizer=R"])
        layer = f"layers.Dense(4, {self.draw.choice(ACTIVATIONS)}{extra})"
        layer = layer.replace("=R", "=keras.regularizers.L2(0.01)")
        return f"{(wrap or self.line).format(layer)}  #{number}"

    def layer(self):
        others = ["layers.Dropout(0.375, seed=1)", "layers.BatchNormalization(momentum=0.9)"]
        if self.draw.random() < 0.6:
            return self.dense()
        return self.line.format(self.draw.choice(others))

    def new_header(self):
        return self.draw.choice(["%%graph", f"%%graph c{next(self.numbers)}"])

    def block(self):
        return "\n".join(
            [self.new_header(), *(self.layer() for _ in range(self.draw.randint(1, 2)))]
        )

    def is_block(self, text):
        start = re.escape(self.line.partition("{")[0]) + r"layers\.(?!Add)"
        header, *lines = text.split("\n")
        return (
            header.startswith("%%graph") and bool(lines) and all(re.match(start, x) for x in lines)
        )

    def layer_numbers(self, texts):
        """Those of the models' Dense layers, in the models' order."""
        return re.findall(r"#(\d+)$", "\n".join(texts), re.M)

    def head(self):
        return f"%%graph head\n{self.dense()}\nmodels = [keras.Model(inputs, x)]"


class Chain(Style):
    def cells(self):
        return [STEM + "x = inputs", self.block(), self.block(), self.head()]


class Skip(Style):
    def cells(self):
        skip = "%%graph skip\nskip = layers.Activation('tanh')(x)"
        join = "%%graph join\nx = layers.Add()([x, skip])"
        return [STEM + "x = inputs", self.block(), skip, self.block(), join, self.head()]


class Added(Style):
    line = "model.add({})"

    def cells(self):
        start = STEM + "model = keras.Sequential([inputs])"
        head = f"%%graph head\n{self.dense()}\nmodels = [model]"
        return [start, self.block(), self.block(), head]


class Subclass(Style):
    def cells(self):
        return [
            "@dataclasses.dataclass\nclass Config:\n    name: str\n    rates: dict\n"
            "config = Config(name='relu', rates={'drop': 0.125})",
            "config.rates['drop'] = 0.375",
            "rate = config.rates['drop'] / 2",
            "class Net(keras.Model):\n    def __init__(self, config):\n        super().__init__()\n"
            "        self.first = layers.Dense(4, config.name)  #900\n"
            "        self.drop = layers.Dropout(rate, seed=2)\n"
            "        self.last = layers.Dense(4, 'elu')  #901\n"
            "    def call(self, x, training=False):\n"
            "        return self.last(self.drop(self.first(x), training=training))",
            self.draw.choice(["", "%%graph net\n"]) + "net = Net(config)",
            STEM + "x = net(inputs)",
            self.block(),
            self.head(),
        ]


class TwoModels(Style):
    def cells(self):
        names = self.draw.choice([("", ""), (", name='actor'", ", name='critic'")])
        lines = [
            self.dense(f"{model} = keras.Sequential([keras.Input((4,)), {{}}]{name})")
            for model, name in zip(("actor", "critic"), names, strict=True)
        ]
        head = "%%graph head\nmodels = [keras.Model(inputs, m(x)) for m in (actor, critic)]"
        return [STEM + "x = inputs", self.block(), "\n".join(["%%graph two", *lines]), head]

    def layer_numbers(self, texts):
        lines = "\n".join(texts).split("\n")
        lines.sort(key=lambda line: (line.startswith("critic"), line.startswith("actor")))
        return super().layer_numbers(lines)


class FrozenBase(Style):
    line = "x = block(x, {})"

    def cells(self):
        base = "base = keras.Sequential([keras.Input((4,)), layers.Dense(4, 'tanh')])  #900"
        return [
            "settings = {'act': 'relu'}",
            "def block(x, layer):\n    return layers.Activation(settings['act'])(layer(x))",
            self.draw.choice(["", "%%graph base\n"]) + base,
            "def freeze(model):\n    for layer in model.layers:\n        layer.trainable = False",
            self.draw.choice(["base.trainable = False", "freeze(base)"]),
            STEM + "x = base(inputs)",
            self.block(),
            self.head(),
        ]

    def is_block(self, text):
        header, *lines = text.split("\n")
        return bool(lines) and all(line.startswith("x = block(") for line in lines)


STYLES = (Chain, Skip, Added, Subclass, TwoModels, FrozenBase)


def change_a_setting(draw, text):
    found = [
        (m, options)
        for options in CHOICES
        for o in options
        for m in re.finditer(re.escape(o), text)
    ]
    if not found:
        return text
    match, options = draw.choice(found)
    return text[: match.start()] + draw.choice(options) + text[match.end() :]
