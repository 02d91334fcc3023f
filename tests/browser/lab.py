"""A real JupyterLab on the loopback interface, and its notebooks as seen through Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

# In ms. A kernel that imports TensorFlow on a busy machine is slow.
TIMEOUT = int(os.environ.get("TFNB_BROWSER_SECONDS", 90)) * 1000

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_PANEL = "[...window.jupyterapp.shell.widgets('main')].find((widget) => widget.context)"
_EXTENSION = Path(__file__).resolve().parents[2] / "tfnb" / "labextension"


@contextmanager
def chromium(path):
    """A browser that can reach nothing but this machine."""
    expect.set_options(timeout=TIMEOUT / 3)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_OFFLINE)
        yield browser
        browser.close()


class Lab:
    """A server with a token and its own configuration. `root` is the folder that it serves.

    `command`, followed by `root`, starts it in `environment`. The default command serves the
    checkout's extension, since an editable install holds only a copy.
    """

    def __init__(self, folder, browser, *, command=None, environment=None):
        self.command = command or [sys.executable, "-m", "jupyterlab"]
        self.environment = environment or os.environ | {"TF_CPP_MIN_LOG_LEVEL": "2"}
        self.browser = browser
        self.folder = Path(folder)
        self.root = self.folder / "notebooks"
        self.root.mkdir()
        if command is None:
            shutil.copytree(_EXTENSION, self.folder / "data" / "labextensions" / "tfnb")
        self.token = secrets.token_hex(16)
        for name, settings in _SETTINGS.items():
            path = self.folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(settings))

    def __enter__(self):
        options = [
            "--ip=127.0.0.1",
            "--port=0",
            "--no-browser",
            "--allow-root",
            "--ServerApp.terminals_enabled=False",
            "--ServerApp.jpserver_extensions=jupyter_lsp=False",
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
        ]
        folders = {
            "JUPYTER_CONFIG_DIR": "config",
            "JUPYTER_DATA_DIR": "data",
            "JUPYTER_RUNTIME_DIR": "runtime",
            "JUPYTERLAB_SETTINGS_DIR": "settings",
            "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
            "IPYTHONDIR": "ipython",
        }
        environment = {name: str(self.folder / path) for name, path in folders.items()}
        environment["JUPYTER_PREFER_ENV_PATH"] = "0"  # the data folder above comes first
        environment["JUPYTER_TOKEN"] = self.token
        with open(self.folder / "server.log", "w") as log:
            self.server = subprocess.Popen(
                [*self.command, self.root, *options],
                cwd=self.folder,
                env=self.environment | environment,
                stdout=log,
                stderr=log,
            )
        try:
            self.url = f"http://127.0.0.1:{self._port()}"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.server.terminate()  # the server shuts its kernels down
        try:
            self.server.wait(20)
        except subprocess.TimeoutExpired:
            self.server.kill()

    def _port(self):
        deadline = time.monotonic() + TIMEOUT / 1000
        while time.monotonic() < deadline and self.server.poll() is None:
            for path in self.folder.glob("runtime/jpserver-*.json"):
                if (text := path.read_text()).rstrip().endswith("}"):
                    return json.loads(text)["port"]
            time.sleep(0.1)
        raise RuntimeError("JupyterLab did not start:\n" + (self.folder / "server.log").read_text())

    def create(self, name, cells=("",), **options):
        """Write a notebook of code cells and open it."""
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        content = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
        content.cells = [nbformat.v4.new_code_cell(source) for source in cells]
        nbformat.write(content, self.root / name)
        return self.open(name, **options)

    def open(self, name, *, kernel=True, app="lab", size=(1280, 800), scale=1):
        """Open a notebook of `root` in a new window of JupyterLab, or of Notebook 7."""
        viewport = {"width": size[0], "height": size[1]}
        page = self.browser.new_page(viewport=viewport, device_scale_factor=scale)
        page.set_default_timeout(TIMEOUT)
        notebook = Notebook(page)
        if app == "lab":
            page.goto(f"{self.url}/lab/workspaces/{secrets.token_hex(4)}?token={self.token}")
            page.wait_for_selector(".jp-Launcher")
            page.evaluate("async () => { await window.jupyterapp.restored }")
            preference = {} if kernel else {"shouldStart": False, "canStart": False}
            notebook.command("docmanager:open", path=name, kernelPreference=preference)
            page.evaluate("window.jupyterapp.shell.collapseLeft()")
        else:
            page.goto(f"{self.url}/notebooks/{name}?token={self.token}")
        notebook.wait_until_ready(kernel=kernel)
        return notebook


class Notebook:
    """One open notebook. Cells are counted from 0; `page` is the Playwright page."""

    def __init__(self, page):
        self.page = page
        self.errors = []  # uncaught JavaScript errors
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def wait_until_ready(self, *, kernel=True):
        self.page.wait_for_function(f"window.jupyterapp && {_PANEL}?.context?.isReady")
        if kernel:
            self.page.wait_for_function(f"{_PANEL}.sessionContext.kernelDisplayStatus === 'idle'")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def reload(self):
        """Save, and load the page again. The kernel runs on."""
        self.save()
        self.page.reload()
        self.wait_until_ready()

    def restart(self):
        self.on_panel("await panel.sessionContext.restartKernel()")
        self.wait_until_ready()

    def command(self, name, **arguments):
        script = "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def on_panel(self, body, argument=None):
        return self.page.evaluate(f"async (x) => {{ const panel = {_PANEL}; {body} }}", argument)

    def __len__(self):
        return self.on_panel("return panel.content.widgets.length")

    def is_trusted(self, index):
        return self.on_panel("return panel.model.cells.get(x).trusted", index)

    def has_kernel(self):
        return self.on_panel("return !!panel.sessionContext.session?.kernel")

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def output(self, index):
        return self.cell(index).locator(".jp-OutputArea")

    def append(self, source):
        """Add a cell at the end, without running it. Gives its index."""
        cell = {"cell_type": "code", "source": source, "metadata": {"trusted": True}}
        self.on_panel("panel.model.sharedModel.addCell(x)", cell)
        return len(self) - 1

    def edit(self, index, source):
        self.on_panel("panel.model.cells.get(x[0]).sharedModel.setSource(x[1])", [index, source])

    def _activate(self, index):
        self.on_panel("panel.content.deselectAll(); panel.content.activeCellIndex = x", index)

    def start(self, index):
        """Run a cell without waiting for it."""
        self._activate(index)
        self.on_panel(
            "window.cellDone = false; window.jupyterapp.commands.execute('notebook:run-cell')"
            ".finally(() => { window.cellDone = true })"
        )

    def wait(self, timeout=TIMEOUT):
        self.page.wait_for_function("window.cellDone", timeout=timeout)

    def run(self, index, *, may_fail=False, timeout=TIMEOUT):
        """Run a cell to its end. Gives its output area."""
        self.start(index)
        self.wait(timeout)
        outputs = self.on_panel("return panel.model.cells.get(x).outputs.toJSON()", index)
        errors = ["\n".join(o["traceback"]) for o in outputs if o["output_type"] == "error"]
        assert may_fail or not errors, errors[0]
        return self.output(index)

    def run_all(self, timeout=3 * TIMEOUT):
        """Run every cell, as the menu does. Gives the cells as the file would hold them."""
        self.on_panel(
            "window.cellDone = false; window.jupyterapp.commands.execute('notebook:run-all-cells')"
            ".finally(() => { window.cellDone = true })"
        )
        self.wait(timeout)
        return self.on_panel("return panel.model.toJSON().cells")

    def execute(self, source, **options):
        """Append a cell and run it. Gives its output area."""
        return self.run(self.append(source), **options)

    def evaluate(self, expression):
        """The repr of a Python expression in the kernel. No cell runs."""
        reply = self.on_panel(
            "const request = {code: '', silent: true, user_expressions: {x}};"
            "const reply = await panel.sessionContext.session.kernel.requestExecute(request).done;"
            "return reply.content.user_expressions.x",
            expression,
        )
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return reply["data"]["text/plain"]

    def on_cell(self, index, command):
        """Give one of JupyterLab's notebook commands, such as "cut-cell"."""
        self._activate(index)
        self.command(f"notebook:{command}")

    def split(self, index, line):
        self._activate(index)
        self.on_panel(
            "await panel.content.activeCell.ready;"
            "panel.content.activeCell.editor.setCursorPosition({line: x, column: 0})",
            line,
        )
        self.command("notebook:split-cell-at-cursor")

    def delete(self, index):
        self.on_cell(index, "delete-cell")

    def clear(self):
        """Leave one empty cell. The kernel keeps its state."""
        self.command("notebook:select-all")
        self.command("notebook:delete-cell")

    def interrupt(self):
        """Press the stop button."""
        self.page.locator("[data-command='notebook:interrupt-kernel']:visible").first.click()

    def save(self):
        self.on_panel("await panel.context.save()")

    def theme(self, name):
        """Switch to "Light" or "Dark". The server remembers it for later windows."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(f"[data-jp-theme-name='JupyterLab {name}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def screenshot(self, path, index=None):
        """The window, scrolled to a cell's output if one is given."""
        if index is not None:
            self.output(index).evaluate("output => output.scrollIntoView({block: 'end'})")
        self.page.screenshot(path=path)

    def close(self):
        self.on_panel("await panel.sessionContext.shutdown()")
        self.page.close()
