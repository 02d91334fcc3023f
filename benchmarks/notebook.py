"""What following a notebook's names adds to a plain cell, beside the same cell without tfnb."""

from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from benchmarks.timing import duration, heading, medians

SETUP = """import keras, numpy as np, tensorflow as tf
k, data, big = 1, np.ones(4_000_000), np.ones(40_000_000)
model = keras.applications.ResNet50(weights=None)"""
CELLS = {
    "a number": "assert k + 1",
    "an array of 32 MB": "assert data.shape",
    "an array of 320 MB": "assert big.shape",
    "an eager ResNet50": "assert model.name",
}


def main() -> None:
    plain: Any = InteractiveShell()
    shell: Any = InteractiveShell.instance()
    shell.run_cell("%load_ext tfnb", cell_id="load").raise_error()
    for each in (plain, shell):
        each.run_cell(SETUP, cell_id="setup").raise_error()

    def row(work: str, text: str) -> None:
        works = {
            "tfnb": lambda: shell.run_cell(text, cell_id=work).raise_error(),
            "plain": lambda: plain.run_cell(text, cell_id=work).raise_error(),
        }
        times = medians(works, 7)
        ratio = f"{times['plain'] / times['tfnb']:.3f}×"
        print(f"| {work} | {duration(times['tfnb'])} | {duration(times['plain'])} | {ratio} |")

    heading("A plain cell that reads", "tfnb", "IPython alone", "Speed-up")
    for work, text in CELLS.items():
        row(work, text)
    shell.display_pub.publish = lambda *args, **kwargs: None
    for number in range(100):
        shell.run_cell(f"k = {number}", cell_id=f"plain {number}").raise_error()
        shell.run_cell("%%graph\nh = tf.constant(k)", cell_id=f"graph {number}").raise_error()
    row("a number, after 200 cells", CELLS["a number"])


if __name__ == "__main__":
    main()
