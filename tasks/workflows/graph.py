"""Declaring a workflow."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, Generic, Never

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from depute.records.attempts import Kind
from depute.records.errors import InvalidInput, LimitExceeded, suggest
from depute.records.fleet import CatalogueEntry
from depute.records.names import check_name
from depute.records.options import Errors, Policy, StepPolicy
from depute.records.settings import Settings
from depute.records.states import State, StateType, check_fields
from depute.records.values import Codec, fingerprint
from depute.records.workflows import Graph, GraphNode, NodeState
from depute.tasks.core.definitions import Definition, arity


class NodePolicy(StepPolicy):
    when: Callable[..., Any] | None = None
    each: Callable[..., Any] | None = None
    concurrency: PositiveInt | None = None
    allow_failure: bool = False
    always: bool = False
    recoveries: NonNegativeInt = 3


class Node:
    """A step of a workflow. `function` is the one that was decorated."""

    def __init__(self, name: str, function: Callable[..., Any], after: list[str], policy: NodePolicy) -> None:
        self.name, self.function, self._after, self._policy = name, function, after, policy
        arity(function, {3: "(ctx, state, item)"} if policy.each else {2: "(ctx, state)"})

    def __repr__(self) -> str:
        return f"<node {self.name}>"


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

    def __init__(self, workflow: str, nodes: Mapping[str, Node]) -> None:
        if not nodes:
            raise InvalidInput(f"workflow {workflow} has no nodes; add one with its node() decorator")
        self.nodes = dict(nodes)
        self.place = {name: place for place, name in enumerate(nodes)}
        self.successors: dict[str, list[str]] = {name: [] for name in nodes}
        for node in nodes.values():
            for name in node._after:
                if name not in nodes:
                    raise InvalidInput(
                        f"node {node.name!r} of {workflow} comes after {name!r}, which is no node; "
                        + suggest(name, nodes)
                    )
                self.successors[name].append(node.name)
        try:
            TopologicalSorter({name: node._after for name, node in nodes.items()}).prepare()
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

    def check_goto(self, node: Node, targets: Iterable[str]) -> None:
        for target in targets:
            if target not in self.nodes:
                raise InvalidInput(f"Goto names {target!r}, which is no node; {suggest(target, self.nodes)}")
            if node.name not in self.onward(target):
                raise InvalidInput(f"Goto may name {node.name!r} itself or a node before it, and {target!r} is neither")


class Workflow(Definition, Generic[State]):
    """A graph of nodes over a pydantic state. It is checked on first use."""

    kind: Kind = "workflow"

    def __init__(self, name: str, state: type[State], exports: Iterable[str], policy: Policy, max_nodes: int) -> None:
        if not (inspect.isclass(state) and issubclass(state, BaseModel)):
            raise InvalidInput(f"the state of workflow {name} must be a pydantic model, not {state!r:.80}")
        if not isinstance(exports, Iterable):
            raise InvalidInput(f"the exports of workflow {name} are a list of its state's fields, not {exports!r:.80}")
        super().__init__(name, policy, inspect.cleandoc(state.__doc__ or ""))
        self._model, self._max_nodes = state, max_nodes
        self._exports = [exports] if isinstance(exports, str) else list(exports)
        check_fields(f"workflow {name} cannot export it: the state", self._exports, state.model_fields)
        self._nodes: dict[str, Node] = {}

    def node(
        self,
        *_bare: Never,
        name: str | None = None,
        after: Iterable[Node | str] | Node | str = (),
        when: Callable[[State, Mapping[str, NodeState]], bool] | None = None,
        each: Callable[[State], Iterable[Any]] | None = None,
        concurrency: int | None = None,
        allow_failure: bool = False,
        always: bool = False,
        retries: int = 0,
        retry_on: Errors = Exception,
        timeout: float | None = None,
        recoveries: int = 3,
    ) -> Callable[[Callable[..., Any]], Node]:
        """Decorates `(ctx, state)`, or with `each` `(ctx, state, item)`, which returns an update, a `Goto` or None."""
        if _bare:
            raise InvalidInput("write @workflow.node() with its parentheses, and its options as keywords")
        options = {
            "when": when,
            "each": each,
            "concurrency": concurrency,
            "allow_failure": allow_failure,
            "always": always,
            "retries": retries,
            "retry_on": retry_on,
            "timeout": timeout,
            "recoveries": recoveries,
        }

        def declare(function: Callable[..., Any]) -> Node:
            named = check_name(getattr(function, "__name__", "") if name is None else name)
            if named in self._nodes:
                raise InvalidInput(f"workflow {self.name} already has a node {named!r}; give one another name=")
            if len(self._nodes) >= self._max_nodes:
                raise LimitExceeded(f"a workflow may have {self._max_nodes:,} nodes (max_nodes); fan out with each=")
            self._nodes[named] = Node(named, function, _names(after), NodePolicy.parse(f"node {named!r}", options))
            for cached in ("_program", "_graph"):
                vars(self).pop(cached, None)
            return self._nodes[named]

        return declare

    @cached_property
    def _state(self) -> StateType[State]:
        return StateType(self._model)

    @cached_property
    def _program(self) -> Program:
        return Program(self.name, self._nodes)

    @cached_property
    def _graph(self) -> Graph:
        nodes = [
            GraphNode(
                name=node.name,
                after=node._after,
                each=node._policy.each is not None,
                when=node._policy.when is not None,
                always=node._policy.always,
                allow_failure=node._policy.allow_failure,
            )
            for node in self._program.nodes.values()
        ]
        reducers = {field: reducer.name for field, reducer in self._state.reducers.items()}
        text = fingerprint([[node.model_dump() for node in nodes], self._input.schema(), reducers])
        revision = f"sha256:{hashlib.sha256(b'depute.workflow.v1 ' + text.encode()).hexdigest()}"
        return Graph(revision=revision, nodes=nodes, exports=[self._state.keys[name] for name in self._exports])

    @property
    def _input(self) -> Codec[State]:
        return self._state.codec

    @property
    def _output(self) -> Codec[State]:
        return self._state.codec

    def _encode(self, value: object, settings: Settings) -> str:
        if isinstance(value, Mapping) and self._model.model_config.get("extra") != "allow":
            check_fields(f"the state of {self.name}", value, self._state.keys)
        return super()._encode(value, settings)

    def _entry(self) -> CatalogueEntry:
        return super()._entry().model_copy(update={"graph": self._graph})
