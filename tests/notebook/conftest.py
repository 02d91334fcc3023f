import atexit

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import tfnb
from tests.notebook.execute import run_cell


class Shell:
    def __init__(self):
        self.ipython = InteractiveShell.instance()
        self.names = self.ipython.user_ns

    def __call__(self, source, cell_id=None, fails=False):
        with capture_output() as self.output:
            result = run_cell(self.ipython, source, cell_id=cell_id)
        if fails:
            return result.error_in_exec
        result.raise_error()
        return result.result

    def shown(self, kind="text/plain"):
        return self.output.outputs[0].data[kind]


@pytest.fixture
def run():
    shell = Shell()
    shell("%load_ext tfnb\nimport numpy as np, tensorflow as tf, keras; v1 = tf.compat.v1")
    yield shell
    shell("%unload_ext tfnb")
    for _ in range(2):  # closing an opened session brings back the one that it replaced
        tfnb.current().close()
    atexit.unregister(shell.ipython.atexit_operations)  # which would keep all of its objects
    shell.ipython.reset(new_session=False)
    InteractiveShell.clear_instance()


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
