"""A scene as PNG: its SVG, rasterised by resvg."""

import fontpkg
import resvg_py

from tfnb.drawing.scene import Scene
from tfnb.drawing.svg import svg

_SCALE = 2
_MOST_PIXELS = 60e6
_LONGEST_SIDE = 32_000  # many viewers open nothing longer
_FONT = "Arimo"  # for a machine with none of `text.FONT`, whose widths it shares


def png(scene: Scene) -> bytes:
    width, height = scene.width, scene.height
    scale = min(_SCALE, (_MOST_PIXELS / width / height) ** 0.5, _LONGEST_SIDE / max(width, height))
    return resvg_py.svg_to_bytes(
        svg(scene._replace(scale=1), style=""),
        zoom=scale,
        font_files=[str(fontpkg.path(_FONT))],
        sans_serif_family=_FONT,
    )
