"""Run the lessons, or the notebooks named, and store their outputs in them: `make lessons`."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

LESSONS = sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


class AsFirstShown(NotebookClient):
    """A stored output is what its cell shows when it runs, not what later cells make of it."""

    def _update_display_id(self, display_id, message):
        if self.running in self._display_id_map.get(display_id, ()):
            super()._update_display_id(display_id, message)

    def process_message(self, message, cell, cell_index):
        self.running = cell_index
        return super().process_message(message, cell, cell_index)


def rerun(path):
    notebook = nbformat.read(path, as_version=4)
    options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
    AsFirstShown(notebook, **options).execute()
    notebook.metadata = {
        "kernelspec": notebook.metadata.kernelspec,
        "language_info": {"name": "python"},
    }
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if cell.cell_type == "code":
            # Without its kernel, a widget would show as an error.
            cell.outputs = [out for out in cell.outputs if WIDGET not in out.get("data", ())]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for lesson in map(Path, sys.argv[1:] or LESSONS):
        rerun(lesson)
        print(f"{lesson.name}: {lesson.stat().st_size // 1000} kB")
