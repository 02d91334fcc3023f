"""Which variables and tables still need a value, and the order in which to give it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfnb.errors import ClusterError, Error, GraphError
from tfnb.graph import effects, kinds
from tfnb.graph.order import postorder
from tfnb.graph.record import Port, Query, Record, Resource
from tfnb.runtime.failures import unfed

Execute = Callable[[Sequence[Record], Mapping[Port, Any]], None]


class Initializers:
    def __init__(self, execute: Execute, functions: effects.Functions) -> None:
        self.done: set[Resource] = set()
        self.waiting: dict[Resource, None] = {}  # today's, in the order built
        self.problems: dict[Resource, Exception] = {}
        self._execute = execute
        self._functions = functions

    def is_pending(self, resource: Resource | None) -> bool:
        return bool(resource and resource.initializer and resource not in self.done)

    def pending(self) -> list[Resource]:
        self.waiting = {r: None for r in self.waiting if self.is_pending(r) and r.handle.active}
        return list(self.waiting)

    def run(
        self, wanted: Iterable[Resource], required: Iterable[Resource], feeds: Mapping[Port, Any]
    ) -> list[Resource]:
        """Run initializers, each after those whose values it reads. Gives the ones that ran.

        One that fails is left in `problems`, and holds up only those that depend on it. Only a
        `required` one may use `feeds` or have side effects.
        """
        cones: dict[Resource, list[Record]] = {}

        def reads(resource: Resource) -> list[Resource]:
            assert resource.initializer
            if resource not in cones:
                cones[resource] = Query(list(feeds), (), [resource.initializer]).needed()
            others = (record.resource for record in cones[resource])
            return [r for r in others if r and r is not resource and self.is_pending(r)]

        order = postorder(filter(self.is_pending, required), reads)
        ran = self._run_in_waves(order, reads, cones, feeds)
        feeds, cones = {}, {}
        optional = (r for r in wanted if self.is_pending(r) and r not in self.problems)
        order = postorder(optional, reads)
        for resource in order:
            assert resource.initializer
            before = (r for r in cones[resource] if r is not resource.initializer)
            if any(effects.changes_state(r.proto, self._functions) for r in before):
                self.problems[resource] = GraphError(
                    f"The initializer of {resource.handle.describe()} has side effects, so it "
                    "waits for the first run that needs it."
                )
        waiting = [resource for resource in order if resource not in self.problems]
        return ran + self._run_in_waves(waiting, reads, cones, feeds)

    def _run_in_waves(
        self,
        order: list[Resource],
        reads: Callable[[Resource], list[Resource]],
        cones: Mapping[Resource, list[Record]],
        feeds: Mapping[Port, Any],
    ) -> list[Resource]:
        depth: dict[Resource, int] = {}
        waves: dict[int, list[Resource]] = {}
        for resource in order:
            self.problems.pop(resource, None)
            depth[resource] = 1 + max((depth.get(r, 0) for r in reads(resource)), default=0)
            waves.setdefault(depth[resource], []).append(resource)
        for _, wave in sorted(waves.items()):
            for resource in wave:
                if missing := unfed_placeholders(cones[resource]):
                    needer = f"The initializer of {resource.handle.describe()}"
                    self.problems[resource] = unfed(missing, needer)
                elif failed := [r for r in reads(resource) if r in self.problems]:
                    self.problems[resource] = self.problems[failed[0]]
            self._run_together([r for r in wave if r not in self.problems], feeds)
        return [resource for resource in order if resource in self.done]

    def _run_together(self, resources: list[Resource], feeds: Mapping[Port, Any]) -> None:
        if not resources:
            return
        try:
            self._execute([r.initializer for r in resources if r.initializer], feeds)
        except ClusterError:
            raise  # no fault of these initializers
        except (tf.errors.OpError, Error) as error:
            if len(resources) == 1 or isinstance(error, tf.errors.DeadlineExceededError):
                self.problems.update(dict.fromkeys(resources, error))
                return
            middle = len(resources) // 2
            self._run_together(resources[:middle], feeds)
            self._run_together(resources[middle:], feeds)
        else:
            self.done.update(resources)


def unfed_placeholders(cone: Iterable[Record]) -> list[Record]:
    # One with a control input sits in a v1 branch, which may not be taken.
    return [record for record in cone if record.op in kinds.PLACEHOLDERS and not record.controls]
