"""A new user's path, from a wheel and from a git URL. It downloads: see .ci/install-check."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from uv import find_uv_bin

from tests.browser.lab import Lab, chromium
from tests.browser.test_extension import button, pane
from tests.browser.test_lesson import FIRST, take_the_first_lesson
from tests.rerun_lessons import LESSONS

CHECKOUT = Path(__file__).resolve().parents[1]
# Under PYTEST_CURRENT_TEST a kernel would not show TensorFlow's logs in its cells.
_NOT_A_USERS = ("PYTHON", "PYTEST", "TF_", "VIRTUAL_ENV", "JUPYTER")


class Machine:
    """A new Python environment, whose PATH holds nothing else but git."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "env" / "bin"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_A_USERS)}
        self.environment["PATH"] = str(self.bin)
        self.uv("venv", "--python", sys.executable, "env")
        git = self.bin / "git"  # its own scripts need the system's tools
        git.write_text(f'#!/bin/sh\nPATH={shlex.quote(os.environ["PATH"])} exec git "$@"\n')
        git.chmod(0o755)

    def uv(self, *arguments):
        command = [find_uv_bin(), "--quiet", *arguments]
        subprocess.run(command, cwd=self.folder, env=self.environment, check=True)

    def install(self, requirement):
        self.uv("pip", "install", "--python", "env", "--reinstall-package", "tfnb", requirement)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("machine"))


@pytest.fixture(scope="module")
def browser():
    with chromium(shutil.which("chromium") or shutil.which("chromium-browser")) as opened:
        yield opened


def wheel(machine):
    machine.uv("build", "--wheel", "--python", "env", "--out-dir", "dist", CHECKOUT)
    return next(machine.folder.glob("dist/*.whl"))


def git_url(machine):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_tfnb_lab_opens_a_working_first_lesson(source, machine, browser, tmp_path):
    machine.install(source(machine))
    assert list(machine.folder.glob("env/lib/*/site-packages/tfnb/py.typed"))
    assert not any(shutil.which(name, path=machine.bin) for name in ("node", "dot"))

    command = [machine.bin / "tfnb", "lab"]
    lab = Lab(tmp_path, browser, command=command, environment=machine.environment)
    mine = lab.root / LESSONS[1].name
    mine.write_text("my work")
    with lab:
        notebook = lab.open(FIRST)
        take_the_first_lesson(notebook)
        assert str(machine.folder) in notebook.evaluate("tfnb.__file__")
        button(notebook, "explore").click()
        expect(pane(notebook).locator(".tfnb-box").first).to_be_visible()
        index = notebook.append("%%graph added\ntf.constant(1);")
        notebook.run(index)
        notebook.edit(index, "%%graph added\ntf.constant(2);")
        expect(notebook.cell(index).locator(".tfnb-mark")).to_be_attached()
        (start_page,) = tmp_path.glob("runtime/jpserver-file-to-run-*.html")
        assert f"/lab/tree/{FIRST}" in start_page.read_text()
        notebook.close()
    assert sorted(path.name for path in lab.root.glob("*.ipynb")) == [p.name for p in LESSONS]
    assert mine.read_text() == "my work"
