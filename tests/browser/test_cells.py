import nbformat
from playwright.sync_api import expect

NAMES = "sorted(node.name for node in s.as_graph_def().node)"


def test_editing_and_deleting_unnamed_cells(notebook):
    first = notebook.append("%%graph\na = tf.constant(2, name='a')")
    second = notebook.append("%%graph\nb = tf.negative(a, name='b')")
    notebook.run(first)
    notebook.run(second)
    notebook.edit(first, "%%graph\na = tf.constant(5, name='a')")
    expect(notebook.run(first)).to_contain_text("Stale now")
    expect(notebook.execute("%fetch b")).to_contain_text("-2")
    notebook.run(second)
    assert notebook.evaluate(f"a.name, int(s.run(b)), s.stale, {NAMES}") == (
        "('a:0', -5, [], ['a', 'b'])"
    )
    notebook.delete(second)
    assert "['a']" in notebook.execute(NAMES).inner_text()


def test_the_stop_button_ends_a_blocked_run_and_keeps_variables(notebook):
    notebook.execute(
        "%%graph\nv = tf.Variable(1)\nbump = v.assign_add(41)\n"
        "taken = tf.queue.FIFOQueue(1, tf.int32).dequeue()"
    )
    blocked = notebook.append("s.run(bump)\nprint('waiting', flush=True)\ns.run(taken)")
    notebook.start(blocked)
    expect(notebook.output(blocked)).to_contain_text("waiting")
    notebook.page.wait_for_timeout(500)
    notebook.interrupt()
    notebook.wait()
    expect(notebook.output(blocked)).to_contain_text("KeyboardInterrupt")
    assert notebook.evaluate("int(s.run(v))") == "42"


def test_outputs_show_in_an_untrusted_notebook_without_a_kernel(notebook, lab):
    cell = notebook.append("%%graph\nc = tf.range(12, name='c')")
    notebook.run(cell)
    notebook.execute("%fetch c")
    notebook.save()
    content = nbformat.read(lab.root / "warm.ipynb", 4)
    content.metadata["title"] = "A copy that nobody has signed"
    nbformat.write(content, lab.root / "received.ipynb")
    received = lab.open("received.ipynb", kernel=False)
    assert not received.is_trusted(cell) and not received.has_kernel()
    picture = received.output(cell).locator("img")
    expect(picture).to_be_visible()
    assert picture.evaluate("async image => (await image.decode(), image.naturalWidth)") > 50
    expect(received.output(cell + 1)).to_contain_text("max 11")
    received.close()


def test_long_names_leave_room_for_the_other_columns(notebook):
    notebook.execute("%%graph\nc = -tf.constant(1, name='a_long_scope/' * 12 + 'c')")
    table = notebook.execute("s.nodes()").locator("table")
    expect(table).to_contain_text("a_long_scope/" * 12 + "c")
    assert table.evaluate("table => table.offsetWidth <= table.parentElement.clientWidth")
