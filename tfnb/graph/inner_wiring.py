"""What a node needs and what needs it, through the bodies of calls, loops and branches."""

from tfnb.graph.inside import Inside
from tfnb.graph.order import postorder
from tfnb.graph.snapshot import Node, Ref


class Wiring:
    """A caller takes its own inputs, and the results of its bodies."""

    def __init__(self, inside: Inside) -> None:
        self._nodes = inside.snapshot.nodes
        self._given = {name: inside.given_to(name) for name in self._nodes if inside.site(name)}

    def _inputs(self, node: Node) -> tuple[Ref, ...]:
        return (*self._given.get(node.name, ()), *node.inputs)

    def _sources(self, name: str) -> list[str]:
        node = self._nodes[name]
        names = (*(ref.node for ref in self._inputs(node)), *node.controls)
        return [source for source in names if source in self._nodes]

    def _in_order(self, names: list[str]) -> list[str]:
        members = set(names)

        def forward(name: str) -> list[str]:
            found = (source for source in self._sources(name) if source in members)
            return [s for s in found if not self._nodes[s].op.endswith("NextIteration")]

        return postorder(names, forward)

    def ancestors(self, name: str) -> list[str]:
        return [one for one in self._in_order(postorder([name], self._sources)) if one != name]

    def consumers(self, name: str, port: int | None, *, indirect: bool) -> list[str]:
        users: dict[str, list[str]] = {}
        for user in self._nodes:
            for source in dict.fromkeys(self._sources(user)):
                users.setdefault(source, []).append(user)
        direct = [
            user
            for user in users.get(name, ())
            if port is None or Ref(name, port) in self._inputs(self._nodes[user])
        ]
        if not indirect:
            return direct
        return self._in_order(postorder(direct, lambda one: users.get(one, ()))[::-1])
