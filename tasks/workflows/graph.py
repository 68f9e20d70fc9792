"""A workflow's nodes, and the graph that they make."""

from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from depute.records.errors import InvalidInput, suggest
from depute.records.names import check_name
from depute.records.options import StepPolicy
from depute.tasks.core.declarations import arity


class NodePolicy(StepPolicy):
    when: Callable[..., Any] | None = None
    each: Callable[..., Any] | None = None
    concurrency: PositiveInt | None = None
    allow_failure: bool = False
    always: bool = False
    recoveries: NonNegativeInt = 3


class Node:
    """A step of a workflow. `function` is the one that was decorated."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function

    def __repr__(self) -> str:
        return f"<node {self.name}>"


class NodeDeclaration:
    """All that the engine knows of a node."""

    def __init__(self, node: Node, after: Iterable[Node | str] | Node | str, policy: NodePolicy) -> None:
        self.definition, self.name, self.after, self.policy = node, node.name, _names(after), policy
        arity(node.function, {3: "(ctx, state, item)"} if policy.each else {2: "(ctx, state)"})


def _names(nodes: Iterable[Node | str] | Node | str) -> list[str]:
    listed = nodes if isinstance(nodes, Iterable) and not isinstance(nodes, str) else [nodes]
    return list(dict.fromkeys(node.name if isinstance(node, Node) else check_name(node) for node in listed))


class Goto:
    """Returned by a node to loop: it applies `update`, then runs these nodes and all after them again."""

    def __init__(self, *nodes: Node | str, update: Mapping[str, Any] | None = None) -> None:
        if not nodes:
            raise InvalidInput("Goto needs a node to go to")
        self.nodes, self.update = _names(nodes), update

    def __repr__(self) -> str:
        return f"Goto({', '.join(map(repr, self.nodes))}, update={self.update!r})"


class Program:
    """A workflow's nodes, checked."""

    def __init__(self, workflow: str, nodes: Mapping[str, NodeDeclaration]) -> None:
        if not nodes:
            raise InvalidInput(f"workflow {workflow} has no nodes; add one with its node() decorator")
        self.nodes = dict(nodes)
        self.place = {name: place for place, name in enumerate(nodes)}
        self.successors: dict[str, list[str]] = {name: [] for name in nodes}
        for node in nodes.values():
            for name in node.after:
                if name not in nodes:
                    raise InvalidInput(
                        f"node {node.name!r} of {workflow} comes after {name!r}, which is no node; "
                        + suggest(name, nodes)
                    )
                self.successors[name].append(node.name)
        try:
            TopologicalSorter({name: node.after for name, node in nodes.items()}).prepare()
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise InvalidInput(f"workflow {workflow} has a cycle in `after`: {cycle}; loop with Goto instead") from None
        self._onward: dict[str, set[str]] = {}

    def onward(self, name: str) -> set[str]:
        """The node and everything after it."""
        if name not in self._onward:
            found, frontier = {name}, [name]
            while frontier:
                new = set(self.successors[frontier.pop()]) - found
                found |= new
                frontier += new
            self._onward[name] = found
        return self._onward[name]

    def check_goto(self, node: NodeDeclaration, targets: Iterable[str]) -> None:
        for target in targets:
            if target not in self.nodes:
                raise InvalidInput(f"Goto names {target!r}, which is no node; {suggest(target, self.nodes)}")
            if node.name not in self.onward(target):
                raise InvalidInput(f"Goto may name {node.name!r} itself or a node before it, and {target!r} is neither")
