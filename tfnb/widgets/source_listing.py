"""The code around the line that built a node, and the nodes that each of its lines built."""

from collections import defaultdict

from tfnb.base.source_line import SourceLine
from tfnb.graph.snapshot import Node
from tfnb.view.outline import Outline
from tfnb.widgets.panel import State

_AROUND = 60  # lines on either side
_WIDEST = 200  # characters


def built_by(outline: Outline, line: SourceLine) -> dict[int, list[str]]:
    """For each line of the same text, the nodes that it built."""
    if "lines" not in outline.memo:
        texts: dict[int, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for node in outline.snapshot:
            if isinstance(node.line, SourceLine):
                texts[id(node.line.text)][node.line].append(node.name)
        outline.memo["lines"] = texts
    return dict(outline.memo["lines"][id(line.text)])


def line_of(node: Node | None) -> SourceLine | None:
    line = node and node.line
    return line if isinstance(line, SourceLine) and 0 < line <= len(line.text) else None


def listing(outline: Outline, node: Node | None, chosen: int | None) -> State | None:
    if not (line := line_of(node)):
        return None
    built = built_by(outline, line)
    numbers = range(max(line - _AROUND, 1), min(line + _AROUND, len(line.text)) + 1)
    rows = [[n, line.text[n - 1].rstrip()[:_WIDEST], len(built.get(n, ()))] for n in numbers]
    first = next((i for i, row in enumerate(rows) if row[1]), 0)  # a magic's own line is blank
    return {"rows": rows[first:], "own": int(line), "chosen": chosen}
