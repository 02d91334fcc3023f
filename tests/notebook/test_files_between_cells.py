"""A change travels through a file that one cell writes and a later one reads."""

import os
import sys
import time

import IPython
import numpy as np
import pytest

import tfnb
from tests.notebook.page import Page

MODEL = "%%graph net\nmodel = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, 'relu')])"
USE = "%%graph use\ny = tf.constant(x)"
ONES = "model.set_weights([np.ones((1, 1)), np.zeros(1)])"

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize("is_one_cell", [True, False])
def test_a_model_that_is_saved_and_loaded_follows_an_edit(run, is_one_cell):
    steps = ["p = 'm.keras'\nmodel.save(p)", "served = keras.models.load_model(p)"]
    steps = ["\n".join(steps)] if is_one_cell else steps
    page = Page(run, [MODEL, ONES, *steps, "%%graph use\ny = served(tf.constant([[-1.0]]))"])
    page.run_all()
    assert page.marks() == []
    page.edit(0, "relu", "tanh"), page.run(0)
    assert len(page.cells) - 1 in page.marks()
    page.press_button()
    assert page.marks() == []
    np.testing.assert_allclose(tfnb.current().run(run.names["y"]), [[np.tanh(-1)]], rtol=1e-6)


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("np.save('x', 1)", "np.load('x.npy')"),
        ("import os\nnp.savetxt(os.path.join('.', 'x.txt'), [1])", "np.loadtxt(f'{\".\"}/x.txt')"),
        ("with open('x.txt', 'w') as f:\n    f.write('1')\n    f.write('')", "np.loadtxt('x.txt')"),
        ("import pathlib\np = pathlib.Path('x')\np.write_text('1')", "int(p.read_text())"),
        ("%%writefile x.txt\n1", "np.loadtxt('x.txt')"),
    ],
)
def test_data_in_a_file_follows_an_edit(run, write, read):
    page = Page(run, [write, f"%%graph use\ny = tf.constant({read})"])
    page.run_all(), page.run_all()
    assert page.marks() == []
    page.edit(0, "1", "2"), page.press_button()
    assert (page.marks(), tfnb.current().run(run.names["y"])) == ([], 2)


def test_a_refresh_leaves_checkpoints_and_unread_files_alone(run, tmp_path):
    save = "p = 'a.weights.h5'\nmodel.save_weights(p)\nmodel.save('b.keras')"
    use = "%%graph use\ny = model.outputs[0] * 2"
    page = Page(run, [MODEL, save, "model.load_weights(p)", use])
    page.run_all()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    page.edit(0, "relu", "tanh"), page.press_button()
    assert page.marks() == [] and len(before) == 2
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    "cells",
    [
        ["%%graph use\ny = tf.constant(np.load('data/x.npy'))"],
        ["import pathlib\nroot = pathlib.Path('data')", "x = np.load(root / 'x.npy')", USE],
        ["config = {'root': 'data'}", "x = np.load(f'{config[\"root\"]}/x.npy')", USE],
        ["def read():\n    return np.load('data/x.npy')", "x = read()", USE],
        ["import glob", "x = np.load(glob.glob('data/*.npy')[0])", USE],
        ["import os\nroot = 'data'", "x = np.load(os.path.join(root, *os.listdir(root)))", USE],
        ["root, name = 'data', 'x'", "x = np.load(f'{root}/{name}.npy')", USE],
        ["def read(n):\n    return np.load('data/' + n + '.npy')", "x = read('x')", USE],
    ],
)
def test_a_file_that_another_program_writes_makes_its_readers_stale(run, tmp_path, cells):
    (tmp_path / "data").mkdir()
    np.save("data/x.npy", [1])
    page = Page(run, cells)
    page.run_all()
    assert page.marks() == []
    np.save("data/x.npy", [2, 2])
    assert len(cells) - 1 in page.marks()
    page.refresh()
    assert (page.marks(), list(tfnb.current().run(run.names["y"]))) == ([], [2, 2])


def test_a_new_file_in_a_listed_folder_makes_its_reader_stale(run, tmp_path):
    (tmp_path / "data" / "cats").mkdir(parents=True)
    (tmp_path / "data" / "cats" / "a.txt").touch()
    count = "import pathlib\nx = len(list(pathlib.Path('data').rglob('*'))), len('a.b'.split('.'))"
    page = Page(run, [count, USE])
    page.run_all()
    (tmp_path / "Untitled.ipynb").touch()
    assert page.marks() == []
    (tmp_path / "data" / "cats" / "b.txt").touch()
    page.refresh()
    assert (page.marks(), tfnb.current().run(run.names["y"])[0]) == ([], 3)


def test_a_file_that_a_function_writes_counts_for_the_cells_below_alone(run):
    write = "def write(n):\n    np.save('x.npy', [1] * n)"
    page = Page(run, [write, "write(1)", "x = np.load('x.npy')", USE, "write(2)"])
    page.run_all(), page.run_all()
    assert page.marks() == []
    page.edit(1, "1", "3"), page.run(1), page.refresh()
    assert (page.marks(), len(tfnb.current().run(run.names["y"]))) == ([], 3)


@pytest.mark.parametrize("reloads", [False, True])
def test_an_edited_module_makes_its_users_stale(run, tmp_path, monkeypatch, reloads):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "IPython.extensions.autoreload", raising=False)
    if reloads and sys.version_info >= (3, 12) and IPython.version_info < (8,):
        pytest.skip("this IPython's autoreload needs the module imp")
    module = tmp_path / "my_blocks.py"
    module.write_text("def scale(x):\n    return x * 2\n")
    first = "%load_ext autoreload\n%autoreload 2" if reloads else "pass"
    page = Page(run, [first, "import my_blocks", "%%graph a\ny = my_blocks.scale(tf.ones([]))"])
    try:
        page.run_all()
        module.write_text("def scale(x):\n    return x * 30\n")
        os.utime(module, (time.time() + 5,) * 2)
        assert 2 in page.marks()
        if not reloads:
            assert "Python has not read my_blocks.py" in page.refresh()
            page.execute("import importlib; importlib.reload(my_blocks)")
        assert "No cell is stale" in page.refresh()
        assert tfnb.current().run(run.names["y"]) == 30
    finally:
        del sys.modules["my_blocks"]


@pytest.mark.parametrize("line", ["os.environ['TFNB_WIDTH'] = '2'", "%env TFNB_WIDTH=2"])
@pytest.mark.parametrize("is_new", [False, True])
def test_an_environment_variable_follows_an_edit(run, monkeypatch, line, is_new):
    monkeypatch.setenv("TFNB_WIDTH", "1")
    read = "x = int(os.getenv('TFNB_WIDTH'))"
    page = Page(run, ["import os", "pass" if is_new else line.replace("2", "3"), read, USE])
    page.run_all(), page.run_all()
    assert page.marks() == []
    page.cells[1]["text"] = line
    page.press_button()
    assert (page.marks(), tfnb.current().run(run.names["y"])) == ([], 2)


def test_tensorflows_seed_follows_an_edit(run):
    page = Page(run, ["tf.random.set_seed(1)", "x = tf.random.normal([2]).numpy()", USE])
    page.run_all(), page.run_all()
    assert page.marks() == []
    page.edit(0, "1", "2"), page.press_button()
    expected = run("tf.random.set_seed(2)\ntf.random.normal([2]).numpy()")
    np.testing.assert_array_equal(tfnb.current().run(run.names["y"]), expected)
