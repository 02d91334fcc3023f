import io
import random
import struct
from functools import partial
from itertools import combinations
from xml.etree import ElementTree

import pygraphviz
import pytest
import resvg_py

from tests.view.graphs import chain, sketch, tangle
from tfnb import drawing
from tfnb.drawing.layout import lay_out
from tfnb.drawing.png import png
from tfnb.drawing.scene import Group, Scene, Text
from tfnb.view import text
from tfnb.view.fold import fold
from tfnb.view.open_state import Folding
from tfnb.view.outline import Outline

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = [
    "<b>bold<b>",
    '"quoted"',
    "back\\slash\\",
    "&amp; \\N \\l",
    "<script>x",
    "é漢字",
    "a\x01b",
]


def overlap(a, b):
    return min(a.right, b.right) - max(a.x, b.x) > 1 and min(a.bottom, b.bottom) - max(a.y, b.y) > 1


def holds(rect, point, slack=1):
    across = rect.x - slack <= point.real <= rect.right + slack
    return across and rect.y - slack <= point.imag <= rect.bottom + slack


def check_layout(view, page=(900, 640)):
    layout = lay_out(view, *page)
    chips = {route.label for route in layout.routes.values() if route.label}
    assert not any(overlap(a, b) for a, b in combinations([*layout.boxes.values(), *chips], 2))
    for key, rect in layout.boxes.items():
        assert rect.x >= -1 and rect.right <= layout.width + 1 and rect.bottom <= layout.height + 1
        around, parent = set(), view.boxes[key].parent
        while parent:
            around.add(parent)
            parent = view.boxes[parent].parent
        frames = layout.frames.items()
        assert {frame for frame, rects in frames if any(overlap(r, rect) for r in rects)} == around
    assert layout.routes.keys() == {edge.id for edge in view.edges if not edge.aside}
    for edge in view.edges:
        if route := layout.routes.get(edge.id):
            assert holds(layout.boxes[edge.source], route.points[0])
            assert holds(layout.boxes[edge.target], route.tip)
            assert bool(route.label) == bool(edge.label)
            for start in range(0, len(route.points) - 1, 3):
                middle = (route.points[start] + route.points[start + 3]) / 2
                assert not any(holds(rect, middle, -1) for rect in layout.boxes.values())


@pytest.mark.parametrize("seed", range(25))
def test_nothing_overlaps_and_every_edge_joins_its_own_boxes(seed):
    outline, folding, rng = Outline(tangle(seed)), Folding(), random.Random(seed)
    for _ in range(3):
        view = fold(outline, folding)
        check_layout(view, rng.choice([(900, 640), (2000, 200)]))
        closed = [box.id for box in view.boxes.values() if box.openable and not box.open]
        folding = folding.opening(*rng.sample(closed, min(2, len(closed))))


def test_a_long_chain_breaks_into_columns():
    view = fold(Outline(chain(29, ("Sin", "Cos", "Tan"), lambda i: "scope/")))
    drawn = drawing.draw(view)
    assert drawn.height <= 800 and drawn.width > 200
    check_layout(view)


def test_only_the_back_edge_of_a_v1_loop_goes_up():
    loop = sketch(
        ("limit", "Placeholder"),
        ("start", "Placeholder"),
        ("merge", "Merge", "start", "next"),
        ("less", "Less", "merge", "limit"),
        ("switch", "Switch", "merge", "less"),
        ("body", "Square", "switch:1"),
        ("next", "NextIteration", "body"),
    )
    view = fold(Outline(loop), Folding())
    boxes = lay_out(view, 900, 640).boxes
    upward = [(e.source, e.target) for e in view.edges if boxes[e.source].y > boxes[e.target].y]
    assert upward == [("n:next", "n:merge")]


def awkward_drawing():
    scoped = [f"{name}/{name}" for name in AWKWARD]
    nodes = [
        (name, op, *scoped[:i][-1:])
        for i, (name, op) in enumerate(zip(scoped, AWKWARD[::-1], strict=True))
    ]
    return drawing.draw(fold(Outline(sketch(*nodes)), marks={scoped[0]: AWKWARD[4]}))


def test_names_stay_text_in_svg():
    root = ElementTree.fromstring(awkward_drawing().svg)
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == {
        "svg", "style", "rect", "g", "path", "text", "title"
    }  # fmt: skip
    assert {*AWKWARD[:-1], "a\\x01b"} <= {element.text for element in root.iter(SVG + "text")}
    assert f"{AWKWARD[1]}/{AWKWARD[1]}" in {g.get("data-node") for g in root.iter(SVG + "g")}


def test_names_stay_text_in_dot():
    drawn = pygraphviz.AGraph(string=awkward_drawing().dot).draw(format="svg", prog="dot")
    words = {element.text for element in ElementTree.parse(io.BytesIO(drawn)).iter(SVG + "text")}
    assert set(AWKWARD[:-1]) <= words


def size_of(image):
    return struct.unpack(">II", image[16:24])


def test_png_is_the_same_picture_at_twice_the_size():
    drawing = awkward_drawing()
    image = drawing.png()
    assert size_of(image) == (2 * drawing.width, 2 * drawing.height)
    assert len(image) > 2 * len(png(drawing.scene._replace(groups=[])))


def test_png_has_text_with_no_system_fonts(monkeypatch):
    bare = partial(resvg_py.svg_to_bytes, skip_system_fonts=True)
    monkeypatch.setattr(resvg_py, "svg_to_bytes", bare)
    # A blank, a character that no font has, and the signs that captions use.
    texts = [Text(letter, 5, 20, 12, "ink") for letter in " \U0010fffdaµ·×ƒ…←→≤"]
    texts.append(Text("a", 5, 20, 12, "ink", bold=True))
    assert len({png(Scene(30, 30, [Group("note", [each])])) for each in texts}) == len(texts)


def test_a_huge_png_is_scaled_down(monkeypatch):
    assert size_of(png(Scene(100, 64_000, []))) == (50, 32_000)
    monkeypatch.setattr("tfnb.drawing.png._MOST_PIXELS", 20_000)
    assert size_of(png(Scene(400, 200, []))) == (200, 100)


def test_the_states_look_different():
    nodes = list(chain(3))
    states = ["buffered", "live", "stale", "retired"]
    snapshot = chain(3).with_nodes(n._replace(state=s) for n, s in zip(nodes, states, strict=True))
    root = ElementTree.fromstring(drawing.draw(fold(Outline(snapshot), colour_by="none")).svg)
    looks = {
        g.get("data-state"): tuple(rect.get("stroke-dasharray") for rect in g.iter(SVG + "rect"))
        for g in root.iter(SVG + "g")
        if g.get("class") == "tfnb-box"
    }
    assert list(looks) == states and len(set(looks.values())) == 4


def test_long_names_lose_their_middle():
    short = text.shorten("encoder_" + "x" * 100 + "_kernel_17", 30)
    assert len(short) == 30 and short.startswith("encoder_") and short.endswith("_kernel_17")


def test_an_empty_graph_says_so():
    assert "no nodes" in drawing.draw(fold(Outline(sketch()))).svg
