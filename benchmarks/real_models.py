"""ResNet50 and a transformer of BERT-base's size, with random weights, and a batch for each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

L = keras.layers


class Real(NamedTuple):
    name: str
    build: Callable[[], keras.Model]
    batch: np.ndarray
    layers: list[str]  # those whose outputs are looked at
    last_op: str  # of each of those


def resnet50() -> keras.Model:
    keras.utils.set_random_seed(0)
    images = keras.Input((64, 64, 3), name="x")
    return keras.applications.ResNet50(weights=None, input_tensor=images, classes=10, name="net")


def transformer(depth: int = 12, width: int = 768) -> keras.Model:
    keras.utils.set_random_seed(0)
    tokens = keras.Input((32,), dtype="int32", name="x")
    x: Any = L.Embedding(30_522, width, name="words")(tokens)
    for n in range(depth):
        attended = L.MultiHeadAttention(12, width // 12, name=f"attention{n}")(x, x)
        x = L.LayerNormalization(name=f"first_norm{n}")(L.Add(name=f"first_sum{n}")([x, attended]))
        wide = L.Dense(4 * width, "gelu", name=f"wide{n}")(x)
        fed = L.Dense(width, name=f"narrow{n}")(wide)
        x = L.LayerNormalization(name=f"norm{n}")(L.Add(name=f"sum{n}")([x, fed]))
    pooled = L.GlobalAveragePooling1D(name="pool")(x)
    return keras.Model(tokens, L.Dense(10, "softmax", name="scores")(pooled), name="net")


_random = np.random.default_rng(0)
LABELS = np.arange(4)
MODELS = [
    Real(
        "ResNet50",
        resnet50,
        _random.random((4, 64, 64, 3), np.float32),
        [f"conv4_block{n}_out" for n in range(1, 7)],
        "Relu",
    ),
    Real(
        "Transformer",
        transformer,
        _random.integers(30_522, size=(4, 32), dtype=np.int32),
        [f"sum{n}" for n in range(3, 9)],
        "Add",
    ),
]
