"""The explorer. Python decides what each panel shows; the modules in ``static`` only draw it."""

from tfnb.widgets.explorer import Explorer, explore

__all__ = ["Explorer", "explore"]
