"""Drawing a view: Graphviz places the boxes, and tfnb paints them as SVG or PNG."""

from tfnb.render.drawing import Drawing, draw

__all__ = ["Drawing", "draw"]
