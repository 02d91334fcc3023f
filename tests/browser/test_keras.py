import subprocess
import sys

import numpy as np
from playwright.sync_api import expect

DATA = """import keras
rng = np.random.default_rng(0)
Y = rng.integers(2, size=128)
X = rng.normal(3, 1, (128, 8, 8, 1)).astype("f4")
X[Y == 1, 2:6, 3] += 3"""
MODEL = """%%graph model
keras.utils.set_random_seed(0)
images = keras.Input((8, 8, 1), name="images")
h = keras.layers.Conv2D(4, 3, name="conv")(images)
h = keras.layers.BatchNormalization(momentum=0.8, name="norm")(h)
h = keras.layers.Dropout(0.2, name="drop")(keras.ops.relu(h))
logits = keras.layers.Dense(2, name="scores")(keras.layers.Flatten()(h))
model = keras.Model(images, logits, name="net")"""
LOSS = """%%graph loss
labels = keras.Input((), dtype="int64", name="labels")
with tf.GradientTape() as tape:
    scores = model(images, training=True)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, scores)"""
STEP = """%%graph step
optimizer = keras.optimizers.Adam(0.02)
weights = model.trainable_weights
step = optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))"""
STATE = "hash(b''.join(v.numpy().tobytes() for v in model.variables))"


def test_a_convolutional_net_is_trained_cell_by_cell_and_saved(notebook, lab):
    notebook.execute(DATA)
    cells = [notebook.append(source) for source in (MODEL, LOSS, STEP)]
    for cell in cells:
        notebook.run(cell)
    notebook.execute("history = s.train(step, 40, watch=loss, feed_dict={images: X, labels: Y})")
    right = "%fetch tf.reduce_mean(tf.cast(tf.argmax(logits, 1) == labels, 'float32'))"
    expect(notebook.execute(f"{right} images = X labels = Y")).to_contain_text("1.0")

    trained = notebook.evaluate(STATE)
    for cell in cells:
        expect(notebook.run(cell)).to_contain_text("unchanged")
    explorer = notebook.execute("explorer = tfnb.explore()\nexplorer.selection = scores\nexplorer")
    expect(explorer).to_contain_text("Computed on a copy")
    assert notebook.evaluate(STATE) == trained

    notebook.execute("model.save('net.keras'); np.savez('net', X, s.run(logits, {images: X}))")
    script = (
        "import sys, keras, numpy as np; model = keras.saving.load_model('net.keras');"
        "np.save('plain', model.predict(np.load('net.npz')['arr_0']));"
        "assert 'tfnb' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=lab.root, check=True, capture_output=True)
    ours, theirs = np.load(lab.root / "net.npz")["arr_1"], np.load(lab.root / "plain.npy")
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
