"""The `tfnb` command. TensorFlow is imported only by the subcommand that needs it."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from tfnb.errors import Error


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tfnb", description="A TensorFlow graph that grows with a Jupyter notebook."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_show(commands)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options) or 0)
    except Error as error:
        print(f"tfnb: {error}", file=sys.stderr)
        return 1


def _add_show(commands: Any) -> None:
    summary = "draw a model file as SVG, PNG, DOT or an HTML page in which scopes open"
    parser = commands.add_parser("show", help=summary, description=summary)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a GraphDef, MetaGraph, SavedModel or event file")
    add("-o", "--output", metavar="FILE", required=True, help="ends in .svg, .png, .dot or .html")
    add("--open", metavar="NAME", action="append", default=[], help="open a scope or reveal a node")
    add("--scope", metavar="NAME", help="draw only this scope")
    add("--around", metavar="NODE", help="draw only what is within two steps of this node")
    add("--function", metavar="NAME", help="draw the body of this function")
    add("--colour-by", "--color-by", choices=("op", "device", "colocation", "none"), default="op")
    add("--tag", action="append", dest="tags", metavar="TAG", help="choose a SavedModel's graph")
    parser.set_defaults(run=_show)


def _show(options: argparse.Namespace) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    from tfnb.workflows.show import format_of, show

    format_of(options.output)
    if os.path.realpath(options.output) == os.path.realpath(options.model):
        raise Error(f"{options.output} is the model itself. Give the picture another name.")
    chosen = ("open", "scope", "around", "function", "colour_by", "tags")
    with warnings.catch_warnings(record=True) as notices:
        show(options.model, **{name: getattr(options, name) for name in chosen}).save(
            options.output
        )
    for notice in notices:
        print(f"tfnb: {notice.message}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
