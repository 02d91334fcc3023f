"""What a notebook shows of how its cells stand: the extension's marks, and the outputs' notes."""

from collections.abc import Hashable
from typing import Any

from tfnb.notebook.cells import Notebook, differs
from tfnb.notebook.outputs import Outputs
from tfnb.notebook.places import NotebookCellId
from tfnb.results.cell_report import STALE, CellReport


def marks(notebook: Notebook) -> dict[str, Any]:
    """Say how the visible cells stand, by id, for the extension."""
    readers, shows = notebook.staleness.readers(), notebook.places.shows_id
    needed = sorted((e for e in readers if shows(e.cell_id)), key=lambda e: e.position)
    ran = {
        entry.cell_id: notebook.cell_list.text_that_ran(entry.row) if entry.row else entry.run.text
        for entry in needed
        if entry.run and entry.is_visible
    }
    ran |= {
        e.cell_id: e.pending for e in needed if e.pending and e not in notebook.staleness.edited
    }
    return {
        "stale": [entry.cell_id for entry in needed if entry in notebook.staleness.stale],
        "unrun": [
            e.cell_id
            for e in needed
            if e in notebook.staleness.edited and not (e.run and e.pending)
        ],
        "headless": sorted(notebook.places.headless),
        "ran": {cell_id: text for cell_id, text in ran.items() if text is not None},
        "names": sorted(filter(str.isidentifier, notebook.staleness.names_read())),
        "readers": [[e.cell_id, [r.cell_id for r in readers[e]]] for e in needed],
    }


def update_outputs(notebook: Notebook, outputs: Outputs) -> None:
    """Have the output of each graph cell say how it stands."""
    cells, stale = notebook.core.cells, notebook.stale_labels()

    def standing(key: Hashable, report: CellReport) -> str:
        name, made = report.name or "", report._made
        if made is None or made[0] is not notebook.core:
            return "Not in the graph: the session has been reset or replaced. Run it again."
        if isinstance(key, NotebookCellId) and key.cell_id in notebook.places.headless:
            return "Split from a graph cell: add %%graph as its first line."
        if name not in cells:
            return "Not in the graph any more: it was removed or undone. Run it again."
        if differs(cells[name], made[1].cell):
            by_another = notebook.places.of(name)[-1:] not in ([], [key])
            why = "another cell of this name has run" if by_another else "this run was undone"
            return f"Not the version that is in the graph: {why}."
        return STALE if name in stale else ""

    outputs.update(standing, stale)
