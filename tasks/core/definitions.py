"""What an app declares: subagents and continuations."""

import inspect
import typing
from collections.abc import Callable
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from depute.records.attempts import Kind
from depute.records.errors import InvalidInput
from depute.records.fleet import CONTINUATION, CatalogueEntry
from depute.records.options import Policy
from depute.records.settings import Settings
from depute.records.values import ANY, Codec, check_schema, codec_for

if TYPE_CHECKING:
    from depute.tasks.core.runtime import Runtime

In = TypeVar("In")
Out = TypeVar("Out")


def annotation_of(function: Callable[..., Any], name: str) -> Any:
    """The type of one parameter, or of "return". The others may name types that exist only for a type checker."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isclass(function):
        return Any
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    annotations = getattr(function, "__annotations__", {})
    if name not in annotations:
        return Any
    only: Any = SimpleNamespace(__annotations__={name: annotations[name]})
    try:
        return typing.get_type_hints(only, getattr(function, "__globals__", {}), include_extras=True)[name]
    except NameError as error:
        raise InvalidInput(
            f"the type of {name!r} in {function.__qualname__} cannot be resolved ({error}); "
            "define or import it at the top level of its module"
        ) from None


def arity(function: Callable[..., Any], shapes: dict[int, str]) -> list[str]:
    """The names of the parameters that will be passed: as many as the longest of `shapes` that the function takes."""
    signature = inspect.signature(function)
    for count in sorted(shapes, reverse=True):
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        return [*signature.parameters, *[""] * count][:count]
    name = getattr(function, "__name__", function)
    raise InvalidInput(f"{name} must take {' or '.join(shapes.values())}; several values go in one model or dict")


class Definition:
    """Something that attempts are made of."""

    kind: Kind
    _runtime: "Runtime"
    """Of the app that declared it."""

    def __init__(self, name: str, policy: Policy, description: str = "") -> None:
        self.name, self.description, self._policy = name, description, policy
        self._route = f"{policy.queue}/{name}@{policy.version}"

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name} version {self._policy.version}>"

    @property
    def _input(self) -> Codec[Any]:
        return ANY

    @property
    def _output(self) -> Codec[Any]:
        return ANY

    def _encode(self, value: object, settings: Settings) -> str:
        return self._input.encode(f"the input of {self.name}", value, settings)

    def _spec(self) -> dict[str, Any]:
        """What the record of each of its attempts starts with."""
        policy = self._policy
        spec = {"kind": self.kind, "subagent_name": self.name, "version": policy.version, "queue": policy.queue}
        return spec | {"recoveries": policy.recoveries}

    def _entry(self) -> CatalogueEntry:
        return CatalogueEntry(
            kind=self.kind,
            name=self.name,
            description=self.description,
            input_schema=self._input.schema(),
            output_schema=self._output.schema(),
            policy=self._policy,
        )


class Subagent(Definition, Generic[In, Out]):
    """A function that can be delegated to. `function` is the one that was decorated."""

    kind: Kind = "subagent"

    def __init__(self, name: str, policy: Policy, function: Callable[..., Any]) -> None:
        super().__init__(name, policy, inspect.getdoc(function) or "")
        self.function = function
        self._parameters = arity(function, {2: "(ctx, input)", 1: "(ctx)"})

    # Types are resolved on first use, as they may be defined further down their module.
    @cached_property
    def _input(self) -> Codec[In]:
        return codec_for(annotation_of(self.function, self._parameters[1]) if self._parameters[1:] else None)

    @cached_property
    def _output(self) -> Codec[Out]:
        return codec_for(annotation_of(self.function, "return"))


class Continuation(Definition):
    """The handler of a profile's automatic turns."""

    kind: Kind = "turn"

    def __init__(self, profile: str, policy: Policy, function: Callable[..., Any]) -> None:
        super().__init__(CONTINUATION + profile, policy, inspect.getdoc(function) or "")
        arity(function, {1: "(turn)"})
        self.function = function


class Published(Definition):
    """A definition that only the workers have. Its input is checked against its published schema."""

    def __init__(self, entry: CatalogueEntry) -> None:
        super().__init__(entry.name, entry.policy, entry.description)
        self.kind, self._published = entry.kind, entry

    def _encode(self, value: object, settings: Settings) -> str:
        text = super()._encode(value, settings)
        check_schema(f"the input of {self.name}", text, self._published.input_schema)
        return text

    def _entry(self) -> CatalogueEntry:
        return self._published
