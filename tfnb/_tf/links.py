"""A link pairs a variable of the graph with an eager variable that shares its value.

Eager code cannot touch the graph. So a variable that a cell made gets an eager *copy* for `fit` and
tapes to work on, and one from a plain cell is the *original* of its proxy. `core/eager_sync.py`
moves the values.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, record
from tensorflow.python.ops import resource_variable_ops

from tfnb._tf.tf2.cell_context import eagerly, outermost

_LINKS = "_tfnb_links"  # on an eager handle; weak, as the collector cannot see through a tensor
_OWN_LINK, _ORIGINALS_LINK = "_tfnb_copy", "_tfnb_original"  # on a variable of the graph


class Sync(Protocol):
    """See `tfnb.core.eager_sync`."""

    has_originals: bool

    def start(self) -> None: ...
    def pull(self) -> None: ...
    def touch(self, link: "Link") -> None: ...
    def use(self, link: "Link") -> None: ...
    def is_current(self, link: "Link") -> bool: ...
    def refresh(self, link: "Link") -> None: ...
    def note_write(self, link: "Link", *, is_assign: bool) -> None: ...
    def before_call(self, trains: bool) -> None: ...
    def end_training(self) -> None: ...
    def note_setup(self) -> None: ...
    def adopt(self, cell: str, siblings: list[str], join: Callable[[], None]) -> None: ...
    def after_change(self) -> None: ...
    def constant(self, tensor: Any) -> Any | None: ...


class Link:
    def __init__(self, variable: Any, eager: Any, *, is_original: bool) -> None:
        self.variable = variable  # of the graph; for an original, its latest proxy
        self.eager = eager
        self.is_original = is_original
        self.sync: Sync = sync_of(graph_handle(variable))
        self.resource: Any = None  # the version of the variable whose value it last shared
        self.is_adopted = False  # an original that belongs to a cell's model, as a copy does
        self.is_set = False  # by an assign, which counts even if the value stays the same
        self.is_watched = False  # by a tape, so the next write is training
        # An original's proxies all start from one value, which makes them one variable.
        self.first: Any = None
        self.aliases: list[str] = []  # see `Resource.drawn_by`
        self.joins = 0
        self.has_just_joined = False
        self._seen: Any = None
        handle = vars(eager)["_handle"]
        setattr(handle, _LINKS, [*map(weakref.ref, links_of(handle)), weakref.ref(self)])
        self.sync.has_originals |= is_original
        self.sync.start()

    @property
    def is_trainable(self) -> bool:
        wrapper = getattr(self.variable, "_tfnb_keras", None)
        return bool(self.variable.trainable or (wrapper is not None and wrapper.trainable))

    @property
    def follows_session(self) -> bool:
        """Whether every eager use of it gets the session's value."""
        if self.has_just_joined and not outermost():
            self.sync.pull()  # which may give it the value of a forerunner
        return self.is_adopted or not self.is_original

    def value(self) -> Any:
        return value_of(self.eager)

    def note_join(self, proxy: Any, value: Any) -> None:
        """A cell has made a proxy of the original, which has this value."""
        if not self.joins:
            self.first = self._seen = value
        self.variable, self.joins, self.has_just_joined = proxy, self.joins + 1, True
        vars(proxy)[_ORIGINALS_LINK] = self
        self.sync.touch(self)

    def changed_value(self) -> Any | None:
        """The eager value, if eager code has changed it since it was last shared."""
        now = self.value()
        return now if self.is_set or not is_same(now, self._seen) else None

    def note_shared(self, value: Any) -> None:
        self._seen, self.is_set = value, False

    def give(self, value: Any) -> None:
        with _untaped():
            tensor = tf.constant(value, self.eager.dtype)
            resource_variable_ops.assign_variable_op(vars(self.eager)["_handle"], tensor)
        self.note_shared(self.value())


def value_of(eager: Any) -> Any:
    """An eager variable's value, as an array that nobody can change.

    It shares the variable's buffer, so TensorFlow makes a new one at the next write.
    """
    with _untaped():
        tensor = resource_variable_ops.read_variable_op(vars(eager)["_handle"], eager.dtype)
    array = np.asarray(tensor._numpy(), eager.dtype.as_numpy_dtype)
    array.flags.writeable = False
    return array


@contextmanager
def _untaped() -> Iterator[None]:
    if context.executing_eagerly() and not record.could_possibly_record():
        yield
        return
    with eagerly(), record.stop_recording():
        yield


def is_same(a: Any, b: Any) -> bool:
    if b is None or a.shape != b.shape:
        return False
    if a.dtype == object:
        return bool(np.array_equal(a, b))
    return bool(np.may_share_memory(a, b)) or a.tobytes() == b.tobytes()


def graph_handle(variable: Any) -> Any:
    held = vars(variable)
    return held.get("_handle", held.get("_variable"))


def sync_of(tensor: Any) -> Sync:
    sync: Sync = tensor.graph._owner.values.eager
    return sync


def eager_table(keys: Any, values: Any) -> Any:
    """The handle of a static table with these entries."""
    keys, values = tf.constant(keys), tf.constant(values)
    handle = tf.raw_ops.AnonymousHashTable(key_dtype=keys.dtype, value_dtype=values.dtype)
    tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values)
    return handle


def links_of(handle: Any) -> list[Link]:
    """An original has one for each session that it has joined."""
    return [link for ref in getattr(handle, _LINKS, ()) if (link := ref())]


def links_among(handles: Iterable[Any]) -> list[tuple[int, Link]]:
    """Each link of these tensors, with its tensor's index."""
    return [
        (index, link)
        for index, handle in enumerate(handles)
        for ref in getattr(handle, _LINKS, ())
        if (link := ref())
    ]


def own_link(variable: Any) -> Link | None:
    """That of a graph variable's eager copy, if it has one."""
    link: Link | None = vars(variable).get(_OWN_LINK)
    return link


def copy_of(variable: Any) -> Link:
    """The link to a graph variable's eager copy, which is made if need be."""
    if link := own_link(variable):
        return link
    with _untaped():
        eager = resource_variable_ops.UninitializedVariable(
            name=variable.name.partition(":")[0],
            shape=variable.shape,
            dtype=variable.dtype.base_dtype,
        )
    link = vars(variable)[_OWN_LINK] = Link(variable, eager, is_original=False)
    return link


def copied_variable(handle: Any) -> Any | None:
    """The variable of a graph whose eager copy has this handle."""
    return next((link.variable for link in links_of(handle) if not link.is_original), None)


def original_link(graph: Any, original: Any) -> Link | None:
    own = (link for link in links_of(vars(original).get("_handle")) if link.is_original)
    return next((link for link in own if graph_handle(link.variable).graph is graph), None)
