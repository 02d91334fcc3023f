"""A cell's simple statements, so that a refresh can run some of them and not others."""

import ast
import copy
import functools
from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple

from tfnb.notebook.file_refs import is_file
from tfnb.notebook.name_refs import CellNames, names_of, parse

_BLOCKS = (ast.If, ast.For, ast.With)  # any other compound statement counts as one
_JUMPS = (ast.Break, ast.Continue, ast.Pass)


class Statement(NamedTuple):
    """One statement, at the top level or inside ``if``, ``for`` and ``with`` blocks."""

    source: str  # with the first lines of those blocks, and without comments and layout
    names: CellNames  # its own, and those that the blocks read
    top: int  # the index of the top-level statement that holds it
    is_import: bool
    is_call: bool  # at the top level
    first_line: int
    end: tuple[int, int]  # its last line, and the column after it there


@functools.lru_cache(maxsize=512)
def statements_in(text: str) -> list[Statement]:
    return [found for top, node in enumerate(parse(text)) for found in _flatten(node, top, [])]


def _flatten(node: ast.stmt, top: int, headers: list[ast.stmt]) -> Iterator[Statement]:
    if isinstance(node, _BLOCKS):
        header = type(node)(**{**dict(ast.iter_fields(node)), "body": [ast.Pass()], "orelse": []})
        for inner in (*node.body, *getattr(node, "orelse", ())):
            yield from _flatten(inner, top, [*headers, ast.copy_location(header, node)])
    elif not isinstance(node, _JUMPS):
        names = names_of([*headers, node])
        if any(not isinstance(header, ast.With) for header in headers):
            names.certain = set()
        names.certain -= {k for k in names.certain if is_file(k)}  # several statements may fill one
        names.defs = names_of([node]).defs | set(filter(is_file, names.defs))
        yield Statement(
            "\n".join(map(ast.unparse, [*headers, node])),
            names,
            top,
            isinstance(node, ast.Import | ast.ImportFrom) and not headers,
            isinstance(node, ast.Expr) and not headers,
            node.lineno,
            (node.end_lineno or node.lineno, node.end_col_offset or 0),
        )


def unaffected(
    old: str,
    new: str,
    changed: set[str],
    reaches: Mapping[str, set[str]],
    *,
    but_receivers: bool = False,
) -> list[Statement]:
    """Give the statements of `new` that neither an edit of `old` nor these changed names reach.

    `reaches` has what each name's functions read. With `but_receivers`, the object whose method a
    statement calls may have changed.
    """

    def touched(names: CellNames) -> set[str]:
        return names.defs.union(names.stores, names.receivers, *names.arguments.values())

    now, gone = {one.source for one in statements_in(new)}, set[str]()
    before: dict[str, set[str]] = {}  # each with what the deleted statements above it touched
    for one in statements_in(old):
        before[one.source] = gone = gone if one.source in now else gone | touched(one.names)
    changed, found = set(changed), []
    for statement in statements_in(new):
        names = statement.names
        changed |= before.get(statement.source, set())
        read = names.refs.union(names.optional, *names.bodies.values())
        read = read.union(*(reaches.get(name, ()) for name in read))
        if statement.source in before and changed.isdisjoint(
            read - names.receivers if but_receivers else read
        ):
            found.append(statement)
        else:
            changed |= touched(names)
    return found


def without(
    text: str, omitted: Container[int], wrap: Callable[[ast.stmt, int], ast.stmt] | None = None
) -> list[ast.stmt]:
    """The cell's code without these statements, and without the blocks that they leave empty."""
    indices = iter(range(len(statements_in(text))))

    def prune(nodes: list[ast.stmt]) -> Iterator[ast.stmt]:
        for node in nodes:
            if isinstance(node, _BLOCKS):
                node.body = list(prune(node.body)) or [ast.Pass()]
                if not isinstance(node, ast.With):
                    node.orelse = list(prune(node.orelse))
                inner = [*node.body, *getattr(node, "orelse", ())]
                if not all(isinstance(other, ast.Pass) for other in inner):
                    yield node
            elif isinstance(node, _JUMPS):
                yield node
            elif (index := next(indices)) not in omitted:
                yield wrap(node, index) if wrap else node

    def has_work(node: ast.stmt) -> bool:
        if isinstance(node, _BLOCKS):
            return any(map(has_work, (*node.body, *getattr(node, "orelse", ()))))
        return not isinstance(node, _JUMPS)

    return [
        ast.fix_missing_locations(node)
        for node in prune(copy.deepcopy(parse(text)))
        if has_work(node)
    ]
