import os
import signal
import subprocess
import sys

import pytest

import tfnb
from tfnb.base import atomic


def test_a_write_replaces_the_file_and_keeps_its_mode(tmp_path):
    path = tmp_path / "new" / "file"
    atomic.write(path, "old")
    path.chmod(0o600)
    atomic.write(path, "né")
    assert path.read_bytes() == "né".encode()
    assert path.stat().st_mode & 0o777 == 0o600
    assert os.listdir(path.parent) == ["file"]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(atomic.write(tmp_path / "real", "old"))
    atomic.write(tmp_path / "link", "new")
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(atomic, "_exchange", lambda a, b: False)
    for name in ("old", "new"):
        with atomic.directory(tmp_path / "model") as folder:
            (folder / name).touch()
    assert os.listdir(tmp_path / "model") == ["new"]
    assert os.listdir(tmp_path) == ["model"]


def test_a_failure_leaves_the_old_file_and_no_litter(tmp_path):
    path = atomic.write(tmp_path / "file", "old")
    with pytest.raises(KeyboardInterrupt), atomic.file(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize(
    "block",
    [
        "with atomic.file('model/file') as f: f.write(b'half'); f.flush(); kill()",
        "with atomic.directory('model') as d: (d / 'file').write_text('half'); kill()",
    ],
)
def test_a_kill_leaves_the_old_file(tmp_path, block):
    path = atomic.write(tmp_path / "model" / "file", "old")
    start = "import os; from tfnb.base import atomic; kill = lambda: os.kill(os.getpid(), 9)\n"
    done = subprocess.run([sys.executable, "-c", start + block], cwd=tmp_path)
    assert done.returncode == -signal.SIGKILL
    assert path.read_text() == "old"


def test_an_impossible_path_is_named(tmp_path):
    file = atomic.write(tmp_path / "file", "old")
    for path in (tmp_path, file / "below"):
        with pytest.raises(tfnb.Error, match="Cannot write"):
            atomic.write(path, "new")
    with pytest.raises(tfnb.Error, match="a file has that name"), atomic.directory(file):
        pass
