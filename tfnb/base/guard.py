"""The one way in which a session's structures change: all or nothing, whatever is interrupted.

Python raises KeyboardInterrupt on the main thread only, between any two bytecodes. So a change is
made on another thread while the main one waits, and an interrupt takes effect when it has ended.
"""

import _thread
import functools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar, cast

Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])
_HELD = nullcontext()


class _Acting(threading.local):
    job: "_Job[Any] | None" = None


_acting = _Acting()


class _Job(Generic[Result]):
    result: Result

    def __init__(self, work: Callable[[], Result], guard: "Guard | None") -> None:
        self.guard = guard
        self.asker = threading.get_ident()
        self.afterwards: list[Callable[[], None]] = []
        self.error: BaseException | None = None
        self.cancelled = False
        self.running, self.unfinished = threading.Lock(), threading.Lock()
        self.unfinished.acquire()
        self._work = work

    def run(self) -> None:
        _acting.job = self
        try:
            with self.running:
                if not self.cancelled:
                    self.result = self._work()
        except BaseException as error:
            self.error = error
        finally:
            _acting.job = None
            self.unfinished.release()


def uninterrupted(work: Callable[[], Result], guard: "Guard | None" = None) -> Result:
    """Do all of `work`, or none. It must not need TensorFlow's default graph, or block for long."""
    if _acting.job is not None:
        return work()
    job = _Job(work, guard)
    if threading.current_thread() is not threading.main_thread():
        job.run()
    else:
        try:
            _thread.start_new_thread(job.run, ())  # unlike Thread.start, this is a single step
            job.unfinished.acquire()
        except BaseException:
            while True:
                try:
                    job.cancelled = True
                    with job.running:
                        break
                except KeyboardInterrupt:
                    continue
            raise
    if job.error is not None:
        raise job.error
    for call in job.afterwards:
        call()
    return job.result


def afterwards(call: Callable[[], None]) -> None:
    """For a warning, which may raise, and belongs to the user's own line."""
    _acting.job.afterwards.append(call) if _acting.job else call()


def asking_thread() -> int:
    """The thread for which this one works, or else itself."""
    return _acting.job.asker if _acting.job else threading.get_ident()


class Guard:
    """Take `lock` to read the structures, and use `atomically` to change them."""

    def __init__(self) -> None:
        self._lock: Any = threading.RLock()

    @property
    def lock(self) -> AbstractContextManager[Any]:
        return _HELD if _acting.job and _acting.job.guard is self else self._lock

    @property
    def is_held(self) -> bool:
        """By this thread."""
        return self.lock is _HELD or self._lock._is_owned()

    def atomically(self, work: Callable[[], Result]) -> Result:
        with self.lock:
            return uninterrupted(work, self)

    def if_free(self, work: Callable[[], Result], seconds: float) -> Result:
        """Do `work` under the lock if that comes free in time, and otherwise without it."""
        taken = self._lock.acquire(timeout=seconds)
        try:
            return work()
        finally:
            if taken:
                self._lock.release()


def atomic(method: Method) -> Method:
    """For a method of an object that has a `guard`."""

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.guard.atomically(lambda: method(self, *args, **kwargs))

    return cast(Method, guarded)
