import keras
import numpy as np
import pytest

from benchmarks.translate import add_model, image_model, transformer_block

MODELS = {
    "ResNet50": lambda: image_model(keras.applications.ResNet50, 64),
    "MobileNetV2": lambda: image_model(keras.applications.MobileNetV2, 64),
    "transformer": lambda: transformer_block(16, 32, 4),
}


@pytest.mark.parametrize("name", MODELS)
def test_keras_models_agree(s, name):
    x, y, batch = add_model(s, MODELS[name], examples=8)
    translated = s.translate(inputs=[x], outputs=[y])
    wanted = s.run(y, {x: batch[:3]})
    scale = np.abs(wanted).max()
    assert np.abs(wanted[0] - wanted[1]).max() > 0.05 * scale
    for size in (3, 1):
        assert np.abs(translated(batch[:size])[0] - wanted[:size]).max() < 1e-4 * scale
    if name != "transformer":
        assert sum(op.get_type_name() == "Transpose" for op in translated.model.get_ops()) <= 2
