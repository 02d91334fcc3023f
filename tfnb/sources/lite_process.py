"""Runs a LiteRT model once, as a program of its own: a request on stdin, the answer on stdout.

There a run can be stopped, and a damaged model that crashes LiteRT takes no kernel with it.
"""

import os
import pickle
import sys
from contextlib import suppress
from typing import Any

from ai_edge_litert.interpreter import Interpreter


def run(
    data: bytes, signature: str | None, subgraph: int, feeds: dict[Any, Any], wanted: list[int]
) -> dict[int, Any]:
    """`feeds` go by a signature's keys, or without one by the tensors' numbers."""
    interpreter = Interpreter(model_content=data, experimental_preserve_all_tensors=True)
    if signature:
        runner = interpreter.get_signature_runner(signature)
        runner(**feeds)
    else:
        for number, value in feeds.items():
            interpreter.resize_tensor_input(number, value.shape)
        interpreter.allocate_tensors()
        for number, value in feeds.items():
            interpreter.set_tensor(number, value)
        interpreter.invoke()
    values = {}
    for number in wanted:
        with suppress(ValueError):  # it was never given memory, or has no NumPy type
            values[number] = interpreter.get_tensor(number, subgraph)
    return values


if __name__ == "__main__":
    with open(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # a kernel may print
        try:
            result: Any = run(*pickle.load(sys.stdin.buffer))
        except (RuntimeError, ValueError) as error:
            result = str(error)
        pickle.dump(result, answer, pickle.HIGHEST_PROTOCOL)
