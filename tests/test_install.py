"""`tfnb lab`, and how tfnb starts. tests/install_check.py tries real installs."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jupyterlab.labapp import LabApp

from tests.rerun_lessons import LESSONS
from tfnb import cli

NAMES = [lesson.name for lesson in LESSONS]


def python(code, **settings):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")} | settings
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.fixture
def launches(monkeypatch, tmp_path):
    """The arguments that JupyterLab is started with."""
    seen = []
    monkeypatch.setattr(LabApp, "launch_instance", seen.append)
    monkeypatch.chdir(tmp_path)
    return seen


def test_the_wheel_takes_the_whole_folder_of_lessons():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    included = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert included == {"notebooks": "tfnb/notebooks"}


def test_lab_copies_the_lessons_and_opens_the_first(launches, tmp_path):
    assert cli.main(["lab", "my course/week 1", "--port", "8899"]) == 0
    folder = tmp_path / "my course" / "week 1"
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
        lesson.name: lesson.read_bytes() for lesson in LESSONS
    }
    assert launches == [[str(folder / NAMES[0]), "--port", "8899"]]


def test_the_value_of_an_option_is_not_a_folder(launches, tmp_path):
    cli.main(["lab", "--port", "8899"])
    assert launches == [[str(tmp_path / "tfnb-lessons" / NAMES[0]), "--port", "8899"]]


def test_lab_keeps_work_and_restores_what_is_missing(launches, tmp_path, capsys):
    cli.main(["lab", "."])
    (tmp_path / NAMES[0]).write_text("my work")
    (tmp_path / NAMES[1]).unlink()
    (tmp_path / NAMES[2]).unlink()
    (tmp_path / NAMES[2]).symlink_to("on a drive that is not plugged in")
    cli.main(["lab", "."])
    assert (tmp_path / NAMES[0]).read_text() == "my work"
    assert (tmp_path / NAMES[1]).read_bytes() == LESSONS[1].read_bytes()
    assert not (tmp_path / NAMES[2]).exists()
    assert f"1 new, {len(NAMES) - 1} kept" in capsys.readouterr().out
    assert launches[1] == [str(tmp_path)]


def test_lab_refuses_a_file_for_a_folder(launches, tmp_path, capsys):
    (tmp_path / "mine.ipynb").write_text("my work")
    assert cli.main(["lab", "mine.ipynb"]) == 1
    assert "it is not a folder" in capsys.readouterr().err
    assert (tmp_path / "mine.ipynb").read_text() == "my work" and not launches


def test_import_and_help_do_not_load_tensorflow():
    done = python(
        "import contextlib, sys, tfnb, tfnb.cli\n"
        "for arguments in (['--help'], ['lab', '--help'], ['show', '--help']):\n"
        "    with contextlib.suppress(SystemExit): tfnb.cli.main(arguments)\n"
        "print('loaded:', sorted({'tensorflow', 'keras', 'numpy'} & sys.modules.keys()))"
    )
    assert done.stdout.count("usage: tfnb") == 3 and done.stdout.endswith("loaded: []\n")


def test_a_log_level_of_the_user_stands():
    code = "import os, tfnb; print(os.environ['TF_CPP_MIN_LOG_LEVEL'])"
    assert python(code, TF_CPP_MIN_LOG_LEVEL="0").stdout == "0\n"


def test_the_start_is_silent_and_later_warnings_show():
    done = python(
        "import sys, IPython\n"
        "IPython.InteractiveShell.instance().run_line_magic('load_ext', 'tfnb')\n"
        "import tensorflow as tf, tfnb\n"
        "tf.constant(1.0) + 1\n"
        "s = tfnb.current()\n"
        "with s.cell(): v = tf.Variable(1.0)\n"
        "s.run(v)\n"
        "print('started', file=sys.stderr, flush=True)\n"
        "try: tf.strings.to_number(tf.io.read_file('absent'))\n"
        "except tf.errors.NotFoundError: pass"
    )
    start, later = done.stderr.split("started\n")
    assert start == ""
    assert "absent" in later


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux builds look for a GPU driver")
@pytest.mark.parametrize(
    "level, driver, hidden", [("1", False, True), ("0", False, False), ("1", True, False)]
)
def test_only_the_missing_driver_is_hidden(level, driver, hidden, monkeypatch, capfd):
    import tensorflow as tf

    from tfnb._tf import startup

    lines = b"E0 cuda_platform.cc:57] failed call to cuInit: error 303\nE0 plugin.cc:1] broken\n"
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda: os.write(2, lines))
    monkeypatch.setattr(startup, "_has_driver", lambda: driver)
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", level)
    startup.load_tensorflow.__wrapped__()
    if not hidden:
        tf.config.list_physical_devices()  # as TensorFlow does when it first needs a device
    assert capfd.readouterr().err == ("E0 plugin.cc:1] broken\n" if hidden else lines.decode())
