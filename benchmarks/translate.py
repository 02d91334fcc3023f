"""Three Keras models at f32: a translation beside a TensorFlow session and OpenVINO's converter.

Run with ``python -m benchmarks.translate``. Prints Markdown table rows.
"""

import tempfile
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfnb
from tfnb.translate.backend import ov
from tfnb.translate.check import errors, median_seconds, reference

REPEATS = 40


def image_model(build: Callable[..., Any], size: int) -> Any:
    return build(weights=None, input_shape=(size, size, 3), classifier_activation=None)


def transformer_block(length: int, width: int, heads: int) -> Any:
    layers = keras.layers
    x = keras.Input((length, width))
    attended = layers.MultiHeadAttention(heads, width // heads)(x, x)
    y = layers.LayerNormalization()(x + attended)
    hidden = layers.Dense(4 * width, activation="gelu")(y)
    return keras.Model(x, layers.LayerNormalization()(y + layers.Dense(width)(hidden)))


def add_model(s: Any, build: Callable[[], Any], examples: int) -> tuple[Any, Any, Any]:
    """The input, the output and a batch. Uncalibrated, an untrained network outputs a constant."""
    with s.cell("model"):
        keras.utils.set_random_seed(0)
        model = build()
        x = tf.compat.v1.placeholder(tf.float32, model.input_shape, name="x")
        y = model(x, training=False)
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
        known = len(x.graph.get_operations())
        model(x, training=True)
        updates = [op for op in x.graph.get_operations()[known:] if op.type == "AssignVariableOp"]
    batch = np.random.default_rng(0).normal(size=(examples, *x.shape[1:])).astype("float32")
    s.run(updates, {x: batch})
    return x, y, batch


def own_converter(s: Any, x: Any, y: Any, folder: str) -> Callable[[Any], list[Any]]:
    path = f"{folder}/frozen.pb"
    s.export(path, inputs={"x": x}, outputs={"y": y})
    model = ov.convert_model(path)
    compiled = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = compiled.create_infer_request()
    return lambda array: list(request.infer([array], share_inputs=True).values())


MODELS = {
    "ResNet50, 224 × 224": lambda: image_model(keras.applications.ResNet50, 224),
    "MobileNetV2, 224 × 224": lambda: image_model(keras.applications.MobileNetV2, 224),
    "Transformer block, 128 × 512": lambda: transformer_block(128, 512, 8),
}


def main() -> None:
    print(
        "| Model, batch of 1 | Translate | Transposes | Relative error | Call "
        "| Speed-up over a session | Time over OpenVINO's converter |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, build in MODELS.items():
        with tfnb.Session() as s, tempfile.TemporaryDirectory() as folder:
            x, y, batch = add_model(s, build, examples=4)
            start = time.perf_counter()
            translated = s.translate(inputs=[x], outputs=[y])
            translating = time.perf_counter() - start
            peer = own_converter(s, x, y, folder)
            with reference(s._core.cone([y], inputs=[x])) as session:
                _, error = errors(translated(batch[:1])[0], session(batch[:1])[0])
                plain, ours, theirs = median_seconds(
                    [session, translated, peer], [batch[:1]], REPEATS
                )
        first, last = translated.stages[0], translated.stages[-1]
        print(
            f"| {name} | {translating:.1f} s | {first.transposes} → {last.transposes} "
            f"| {error:.0e} | {ours * 1e3:.1f} ms | {plain / ours:.2f}× | {ours / theirs:.2f}× |",
            flush=True,
        )


if __name__ == "__main__":
    main()
