"""Random graphs and random histories give plain TensorFlow's values."""

import contextlib
import warnings
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import tfnb
from tests.cells import Cells, namespace
from tfnb.runtime import small_runs, store

SEEDED = {
    "derandomize": True,
    "deadline": None,
    "database": None,
    "suppress_health_check": list(HealthCheck),
}
EXPRESSIONS = [
    "{a} + {b}",
    "{a} + {k}",
    "{a} * {b} / 4",
    "tf.tanh({a})",
    "tf.nn.relu({a} - {k}, name='y')",
    "tf.constant([{k}, 1.0])",
    "tf.split(tf.concat([{a}, {b}], 0), 2)[1]",
    "tf.Variable([{k}, 2.0]) * {a}",
    "v1.Variable([{k}, 3.0], use_resource=False) + {a}",
    "tf.cond({a}[0] > {k}, lambda: tf.sin({a}), lambda: {a} * {b})",
    "tf.while_loop(lambda i, t: i < 2, lambda i, t: (i + 1, tf.sin(t) * {b}), (0, {a}))[1]",
    "tf.function(lambda t: tf.cos(t) * {k})({a})",
    "after({a}, {b})",
    "tf.gradients({a} * {a}, x, unconnected_gradients='zero')[0]",
]
START = """
x = v1.placeholder(tf.float32, [2], name='x')
def after(a, b):
    with tf.control_dependencies([b]), tf.name_scope('after'):
        return tf.identity(a)
"""
X = [0.5, -1.5]
STEP = st.tuples(st.sampled_from(EXPRESSIONS), *[st.integers(0, 30)] * 2, st.integers(1, 2))


def line(index, step, gradients=True):
    expression, a, b, k = step
    earlier = ["x", *(f"t{i}" for i in range(index))]
    if "gradients" in expression and not gradients:
        expression = EXPRESSIONS[0]
    a, b = (earlier[-1 - n % len(earlier)] for n in (a, b))
    return f"t{index} = tf.identity({expression.format(a=a, b=b, k=float(k))})"


def plain(sources, fetches, feeds):
    names = namespace()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        for source in sources:
            exec(source, names)
        session.run(tf.compat.v1.global_variables_initializer())
        return session.run([names[n] for n in fetches], {names[n]: v for n, v in feeds.items()})


@contextlib.contextmanager
def shortcuts(on):
    """Force small runs apart and compaction always on, or always off."""
    with (
        mock.patch.object(small_runs, "LARGE_GRAPH_NODES", 0 if on else 10**9),
        mock.patch.object(store, "_GARBAGE_BYTES", 1 if on else 10**12),
    ):
        yield


@pytest.mark.parametrize("fast", [False, True])
@settings(max_examples=20, **SEEDED)
@given(
    st.lists(
        st.tuples(STEP, st.sampled_from(["", "", "cut", "flush", "run"])), min_size=3, max_size=9
    ),
    st.integers(0, 8),
)
def test_a_graph_cut_into_cells_anywhere(fast, steps, fed):
    first_gradient = next((i for i, (step, _) in enumerate(steps) if "gradients" in step[0]), -1)
    lines = [line(i, step, i == first_gradient) for i, (step, _) in enumerate(steps)]
    fetches = [f"t{i}" for i in range(len(steps))]
    with shortcuts(fast), tfnb.Session() as s:
        cell, pending = Cells(s), [START]
        for index, (_, then) in enumerate(steps):
            pending.append(lines[index])
            if then or index == len(steps) - 1:
                cell(None, "\n".join(pending))
                pending = []
            if then == "flush":
                s.flush()
            elif then == "run":
                cell.run(f"t{index}", x=X)
        for feeds in ({"x": X}, {"x": X, fetches[fed % len(fetches)]: [2.0, 0.25]}):
            got = s.run([cell[n] for n in fetches], {cell[n]: v for n, v in feeds.items()})
            np.testing.assert_allclose(got, plain([START, *lines], fetches, feeds), 1e-5, 1e-6)


CELLS = 4


class Notebook(RuleBasedStateMachine):
    """The model is a list of sources. Each entry of its history also holds the Python names."""

    def __init__(self):
        super().__init__()
        self.s = tfnb.Session()
        self.cell = Cells(self.s)
        self.cell("start", START)
        self.sources, self.past, self.future = {}, [], []

    def now(self):
        return dict(self.sources), {k: v for k, v in self.cell.names.items() if k[1:].isdigit()}

    def build(self, index, source):
        before = self.now()
        report = self.cell(f"c{index}", source)
        self.sources[index] = source
        if report.added or report.changed or report.retired or "merged" in repr(report):
            self.past, self.future = [*self.past, before][-10:], []
        return report

    @initialize(steps=st.lists(STEP, min_size=CELLS, max_size=CELLS))
    def first_run(self, steps):
        for index, step in enumerate(steps):
            self.edit(index, step)
        self.past = []

    @rule(index=st.integers(0, CELLS - 1), step=STEP)
    def edit(self, index, step):
        self.build(index, line(index, step, index == CELLS - 1))

    @rule(index=st.integers(0, CELLS - 1))
    def rerun(self, index):
        was_current = not self.s.stale
        report = self.build(index, self.sources[index])
        assert not (was_current and (report.added or report.changed or report.retired))

    @rule(index=st.integers(0, CELLS - 1), step=STEP)
    def fail(self, index, step):
        before, names = (self.s._core.snapshot().to_graph_def(), self.s.buffer.names), self.now()[1]
        with pytest.raises(ZeroDivisionError):
            self.cell(f"c{index}", line(index, step, index == CELLS - 1) + "; 1 / 0")
        self.cell.names.update(names)
        assert (self.s._core.snapshot().to_graph_def(), self.s.buffer.names) == before

    @rule(back=st.booleans())
    def travel(self, back):
        source, target = (self.past, self.future) if back else (self.future, self.past)
        if source:
            self.s.undo() if back else self.s.redo()
            target.append(self.now())
            self.sources, names = source.pop()
            self.cell.names.update(names)

    @rule()
    def flush(self):
        self.s.flush()
        assert len(self.s.buffer) == 0

    @rule()
    def check(self):
        for _ in range(CELLS):
            for name in self.s.stale[:1]:
                self.build(int(name[1:]), self.sources[int(name[1:])])
        assert self.s.stale == []
        fetches = [f"t{i}" for i in range(CELLS)]
        want = plain([START, *(self.sources[i] for i in range(CELLS))], fetches, {"x": X})
        with warnings.catch_warnings():
            warnings.simplefilter("error", tfnb.StaleWarning)
            got = self.s.run([self.cell[name] for name in fetches], {"x:0": X})
        np.testing.assert_allclose(got, want, 1e-5, 1e-6)

    def teardown(self):
        if len(self.sources) == CELLS:
            self.check()
        self.s.close()


@pytest.mark.parametrize("fast", [False, True])
def test_any_history_ends_where_a_fresh_build_does(fast):
    with shortcuts(fast):
        run_state_machine_as_test(
            Notebook, settings=settings(max_examples=12, stateful_step_count=20, **SEEDED)
        )
