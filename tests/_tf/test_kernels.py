import numpy as np
import pytest
import tensorflow as tf

from tfnb._tf.kernels import run_kernel


def test_a_kernel_runs_inside_a_graph_without_adding_to_it():
    with tf.Graph().as_default() as graph:
        parts = run_kernel("Split", [np.int32(0), np.arange(4)], {"T": tf.int64, "num_split": 2}, 2)
    assert [part.tolist() for part in parts] == [[0, 1], [2, 3]]
    assert not graph.get_operations()


def test_a_failure_is_an_op_error():
    attrs = {"T": tf.float32, "shape": tf.TensorShape([None, 2])}
    with pytest.raises(tf.errors.InvalidArgumentError):
        run_kernel("EnsureShape", [np.float32([1])], attrs, 1)
