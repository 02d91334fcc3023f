"""Drawing a view: Graphviz places the boxes, and tfnb paints them as SVG or PNG."""

from tfnb.drawing.drawing import Drawing, draw

__all__ = ["Drawing", "draw"]
