"""Loading, drawing, a cell and peak memory from 1,000 to 1,000,000 nodes, each in a new process."""

import resource
import subprocess
import sys
import time

SIZES = (1_000, 10_000, 100_000, 1_000_000)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def measure(size: int) -> None:
    import tensorflow as tf

    import tfnb
    from benchmarks.session import add_cell, chains, ten_ops
    from benchmarks.timing import duration, medians

    with tfnb.Session() as warm:
        warm.load(chains(10))
        assert tfnb.show(warm).svg
    graph_def, s = chains(size), tfnb.Session()
    with s.cell():
        variable = tf.Variable([1.0, 2.0])
    s.run(variable)
    before = peak_megabytes()

    def drawn_cell() -> None:
        with s.cell() as report:
            ten_ops(variable, "reads a variable")
        report._repr_html_()

    start = time.perf_counter()
    s.load(graph_def)
    times = [time.perf_counter() - start]
    times += medians({"draw": lambda: tfnb.show(graph_def).svg}, 1).values()
    times += medians(
        {"cell": lambda: add_cell(s, variable, "reads a variable"), "drawn": drawn_cell}, 5
    ).values()
    memory = f"{peak_megabytes() - before:,.0f} MB"
    print(f"| {size:,} | {' | '.join(map(duration, times))} | {memory} |")


def main() -> None:
    print("| Nodes | Load | Draw | A cell and its fetch | A cell and its picture | Peak memory |")
    print("|---|---|---|---|---|---|", flush=True)
    for size in SIZES:
        subprocess.run([sys.executable, "-m", "benchmarks.growth", str(size)], check=True)


if __name__ == "__main__":
    measure(int(sys.argv[1])) if len(sys.argv) > 1 else main()
