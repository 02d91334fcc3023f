from playwright.sync_api import expect

MODEL = """%%graph model
x = tf.compat.v1.placeholder(tf.float32, [], name="x")
w = tf.Variable(3.0, name="w")
loss = tf.sqrt(w * x + tf.add(1.0, -1.0), name="root")
step = tf.compat.v1.train.GradientDescentOptimizer(0.01).minimize(loss)
"""
DRAWN = "images => images.length > 0 && images.every(image => image.naturalWidth > 50)"


def test_each_probe_draws_a_picture_and_a_table(notebook):
    notebook.execute(MODEL)
    calls = ["placement(loss)", "trace(loss, {x: 3})", "find_nan(loss, {x: -1})", "optimize(loss)"]
    for call in [*calls, "explain_gradient(loss, w, {x: 3})"]:
        output = notebook.execute(f"s.{call}")
        output.locator("img").evaluate_all("images => Promise.all(images.map(i => i.decode()))")
        assert output.locator("img").evaluate_all(DRAWN), call
        assert output.locator("table").count(), call


def test_training_redraws_one_output_while_it_runs(notebook):
    notebook.execute(MODEL)
    slowly = "lambda i: time.sleep(0.4) or {x: 1}"
    index = notebook.append(f"import time\nrows = s.train(step, 6, watch=loss, feed_dict={slowly})")
    notebook.start(index)
    output = notebook.output(index)
    output.get_by_text("s left").wait_for()
    notebook.wait()
    output.get_by_text("6 of 6 steps").wait_for()
    assert output.locator("img").count() == 1
    assert notebook.evaluate("rows.shape") == "(6, 1)"


def test_a_long_hunt_shows_progress_and_can_be_stopped(notebook, shoot):
    notebook.execute(
        "%%graph endless\n"
        "(y,) = tf.while_loop(lambda t: t > 0, lambda t: (tf.sqrt(t),), (tf.constant(2.0),))"
    )
    notebook.append("s.find_nan(y)")
    index = len(notebook) - 1
    notebook.start(index)
    try:
        expect(notebook.output(index)).to_contain_text("Looking for a NaN", timeout=30_000)
        shoot("progress")
    finally:
        notebook.interrupt()
        notebook.wait()
    expect(notebook.output(index)).not_to_contain_text("Looking for a NaN:")
    assert notebook.evaluate("s.cells") == "['endless']"
