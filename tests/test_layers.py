"""What the import linter cannot see: who touches the parts of the core, and of a record."""

import ast
from pathlib import Path

import tfnb
from tfnb.graph.record import Record

PACKAGE = Path(tfnb.__file__).parent
INNER = ("_tf", "graph", "build", "runtime", "core")
PARTS = {"draft", "ledger", "runtime", "runner", "lock", "guard"}


def attributes():
    for path in PACKAGE.rglob("*.py"):
        if path.relative_to(PACKAGE).parts[0] not in INNER:
            nodes = ast.walk(ast.parse(path.read_text()))
            yield from ((path, node) for node in nodes if isinstance(node, ast.Attribute))


def test_features_ask_the_core_and_leave_records_alone():
    found = list(attributes())
    assert len(found) > 1000
    for path, node in found:
        owner, where = ast.unparse(node.value).lower(), f"{path}:{node.lineno}"
        assert not (node.attr in PARTS and owner.endswith("core")), where
        is_record = "record" in owner or owner in ("r", "handle")
        assigned = isinstance(node.ctx, ast.Store) and node.attr in Record.__slots__
        assert not (is_record and assigned), where
