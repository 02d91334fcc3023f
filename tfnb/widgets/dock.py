"""The explorer that the JupyterLab extension shows beside the notebook."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from IPython import get_ipython
from IPython.display import JSON, display

if TYPE_CHECKING:
    from tfnb.widgets.explorer import Explorer

_DOCKED = "The explorer is docked beside the notebook."
_INLINE = "Docking needs tfnb's extension for JupyterLab or Notebook 7, which is not active here."


@dataclass
class _Pane:
    explorer: "Explorer | None" = None
    reveal: bool = False  # a cell has asked for the pane since the last poll


_pane = _Pane()


def dock(explorer: "Explorer") -> None:
    """Hand the explorer to the extension, or show it inline where there is none."""
    shell = get_ipython()
    if _has_extension(shell):
        _pane.explorer, _pane.reveal = explorer, True
        display({"text/plain": _DOCKED}, raw=True)
    else:
        display({"text/plain": _INLINE}, raw=True)
        display(explorer)
    if shell:
        _hide_in_this_cell(explorer, shell)


def _has_extension(shell: Any) -> bool:
    """Whether the page that ran this cell has the extension, which leaves its id on the shell."""
    client = getattr(shell, "_tfnb_client", None)
    return client is not None and client == shell.parent_header.get("header", {}).get("session")


def _hide_in_this_cell(explorer: "Explorer", shell: Any) -> None:
    """As the cell's result it would show a second time."""
    count = shell.execution_count

    def show() -> None:
        if shell.execution_count != count:
            del explorer.__dict__["_ipython_display_"]
            display(explorer)

    explorer.__dict__["_ipython_display_"] = show


def poll(is_open: bool) -> JSON:
    """What the pane should show. An open pane that has no explorer gets one of the session."""
    reveal, _pane.reveal = _pane.reveal, False
    if _pane.explorer and _pane.explorer.comm is None:
        _pane.explorer = None
        return JSON({"closed": True})
    if _pane.explorer and _pane.explorer._hub.is_closed:  # its session has ended
        _pane.explorer = None
    if is_open and not _pane.explorer:
        from tfnb.widgets.explorer import explore  # slow to import, and seldom needed

        _pane.explorer = explore()
        _pane.explorer._hub.note_no_cell_is_running()
    return JSON({"model": _pane.explorer and _pane.explorer.model_id, "reveal": reveal})
