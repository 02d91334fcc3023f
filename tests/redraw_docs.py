"""Draw the picture of each task page again, from the page's own examples: `make lessons`."""

import contextlib
import tempfile

from IPython.core.interactiveshell import InteractiveShell

import tfnb
from tests.test_docs import ROOT, examples

for page in sorted((ROOT / "docs/tasks").glob("*.md")):
    shell = InteractiveShell.instance()
    shell.display_formatter.active_types = []
    before_picture = page.read_text().partition("\n![")[0]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        results = [shell.run_cell(source) for source in examples(page) if source in before_picture]
        shown = results[-1].result
        getattr(shown, "picture", shown).save(page.with_suffix(".png"))
    tfnb.current().close()
    InteractiveShell.clear_instance()
