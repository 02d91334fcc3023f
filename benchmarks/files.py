"""Loading and reading a large GraphDef, beside `tf.import_graph_def`.

python -m benchmarks.files [nodes]
"""

import gc
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

import tfnb
from tfnb.formats import read


def write_chain(path: Path, size: int) -> None:
    graph_def = tf.compat.v1.GraphDef()
    graph_def.node.add(name="x", op="Placeholder").attr["dtype"].type = 1
    last = "x"
    for index in range(1, size):
        name = f"block_{index // 100}/add_{index}"
        graph_def.node.add(name=name, op="AddV2", input=[last, "x"]).attr["T"].type = 1
        last = name
    path.write_bytes(graph_def.SerializeToString())


def plain_import(path: Path) -> object:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="m")
    return graph


def load(path: Path, prefix: str) -> object:
    return tfnb.Session().load(path, prefix=prefix)


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    result = work()
    elapsed = time.process_time() - start
    del result  # freeing it is not timed
    return elapsed


def main(size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.pb")
        write_chain(path, 10)
        load(path, "")  # imports what a load needs
        write_chain(path, size)
        cases: dict[str, Callable[[], object]] = {
            "tf.import_graph_def": lambda: plain_import(path),
            "s.load": lambda: load(path, ""),
            "s.load, with a prefix": lambda: load(path, "m"),
            "reading for a picture": lambda: read.snapshot(path),
        }
        rounds = [{name: seconds(work) for name, work in cases.items()} for _ in range(3)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in cases}
    print(f"| A file of {size:,} nodes | CPU time | Speed-up |\n|---|---|---|")
    for name, taken in medians.items():
        print(f"| {name} | {taken:.2f} s | {medians['tf.import_graph_def'] / taken:.1f}× |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
