"""What sessions, contexts and turns share: starting children and waiting for them."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any, TypeVar, Unpack, overload

from pydantic import JsonValue

from depute.records.errors import InvalidInput, LimitExceeded
from depute.records.names import check_seconds
from depute.records.options import DelegateOptions
from depute.records.results import Result, StoredResult
from depute.records.states import State
from depute.records.workflows import Position, Selector
from depute.tasks.client.attempt import Attempt
from depute.tasks.client.toolset import Toolset
from depute.tasks.client.workflow_run import WorkflowRun
from depute.tasks.core.declarations import Definition
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.inbox import Until
from depute.tasks.delivery.parents import Parent
from depute.tasks.delivery.results import result_of
from depute.tasks.engine.subagents import Subagent
from depute.tasks.tools.access import Access
from depute.tasks.tools.offer import Subagents
from depute.tasks.tools.toolset import Tools
from depute.tasks.workflows.declarations import Workflow
from depute.tasks.workflows.restore import restore
from depute.tasks.workflows.starting import Start, run_id_of

In = TypeVar("In")
Out = TypeVar("Out")


class Delegator:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent

    @overload
    async def delegate(
        self, subagent: Subagent[In, Out], input: In, **options: Unpack[DelegateOptions]
    ) -> Attempt[Out]: ...
    @overload
    async def delegate(self, subagent: Subagent[None, Out], **options: Unpack[DelegateOptions]) -> Attempt[Out]: ...
    @overload
    async def delegate(
        self, subagent: str, input: object = None, **options: Unpack[DelegateOptions]
    ) -> Attempt[Any]: ...
    async def delegate(self, subagent: Definition | str, input: object = None, **options: Any) -> Attempt[Any]:
        """Starts an attempt. Once this returns the attempt will end, whatever becomes of the caller."""
        return (await self._delegate(subagent, [input], options, many=False))[0]

    @overload
    async def delegate_many(
        self, subagent: Subagent[In, Out], inputs: Iterable[In], **options: Unpack[DelegateOptions]
    ) -> list[Attempt[Out]]: ...
    @overload
    async def delegate_many(
        self, subagent: str, inputs: Iterable[object], **options: Unpack[DelegateOptions]
    ) -> list[Attempt[Any]]: ...
    async def delegate_many(
        self, subagent: Definition | str, inputs: Iterable[object], **options: Any
    ) -> list[Attempt[Any]]:
        """Starts an attempt for each input. All are checked before any is written, and a `key` covers them all."""
        if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
            raise InvalidInput(f"delegate_many takes a list of inputs, not {type(inputs).__name__}")
        return await self._delegate(subagent, inputs, options, many=True)

    @overload
    async def start(
        self,
        workflow: Workflow[State],
        state: State | Mapping[str, Any] | None = None,
        **options: Unpack[DelegateOptions],
    ) -> WorkflowRun[State]: ...
    @overload
    async def start(
        self, workflow: str, state: object = None, **options: Unpack[DelegateOptions]
    ) -> WorkflowRun[Any]: ...
    async def start(self, workflow: Workflow[Any] | str, state: object = None, **options: Any) -> WorkflowRun[Any]:
        """Starts a run of the workflow. It takes the options of `delegate`, and is delivered like any attempt."""
        request = await self._parent.checked(workflow, lambda found: Start(self._parent, found, state, options))
        (attempt_id,) = await self._parent.accept(request)
        return WorkflowRun(self._parent, run_id_of(attempt_id), request.declaration, attempt_id)

    async def restore(
        self,
        workflow: Workflow[State] | str,
        source: WorkflowRun[Any] | str,
        *,
        checkpoint: Selector = "latest",
        position: Position = "after_completed",
        overrides: Mapping[str, Any] | None = None,
        fallback: State | Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> WorkflowRun[State]:
        """Copies a checkpoint of `source` into a new run, which stays planned until its `resume()`.

        `fallback` is the state to plan from if the source or the checkpoint is absent.
        """
        parent = self._parent
        declaration = await parent.checked(workflow, lambda found: found)
        source_id = parent.runtime.check_id("a run id", getattr(source, "id", source))
        run_id = await restore(parent, declaration, source_id, checkpoint, position, overrides, fallback, key)
        return WorkflowRun(parent, run_id, declaration)

    async def wait(
        self,
        attempts: Iterable[Attempt[Any] | WorkflowRun[Any] | str] | None = None,
        *,
        until: Until = "all",
        timeout: float | None = None,
    ) -> list[Result]:
        """Waits for all or any of the attempts, by default the children whose results are still to come.

        Returns those that have ended, well or not, which at the timeout may be none.
        """
        if until not in ("all", "any"):
            raise InvalidInput(f"until is 'all' or 'any', not {until!r:.80}")
        check_seconds("timeout", timeout)
        runtime = self._parent.runtime

        async def read(ended: list[StoredResult], may_be_replay: bool = False) -> list[Result]:
            return [await result_of(runtime, stored, may_be_replay=may_be_replay) for stored in ended]

        wait = partial(self._parent.inbox.wait_and_read, read_again=partial(read, may_be_replay=True))
        if attempts is None:
            return await wait(None, until, timeout, read)
        if isinstance(attempts, str) or not isinstance(attempts, Iterable):
            raise InvalidInput("wait takes a list of attempts; for a single one, call its result()")
        most = runtime.settings.max_open_attempts
        if len(given := list(islice(attempts, most + 1))) > most:  # and perhaps endless
            raise LimitExceeded(f"one wait may name {most:,} attempts (max_open_attempts); wait for them in parts")
        named = [
            await unwrap(one).attempt_id() if isinstance(one, WorkflowRun) else getattr(one, "id", one) for one in given
        ]
        ids = dict.fromkeys(runtime.check_id("an attempt id", one) for one in named)
        return await wait(list(ids), until, timeout, read)

    async def transcript(self, *, compacted: bool = False) -> list[JsonValue]:
        """The entries that were appended: a session's by its turns, an agent's by its attempts.

        With `compacted` it is the model's view: the latest summary in place of the history that it covers.
        """
        return await self._parent.transcript(bool(compacted))

    def tools(self, subagents: Subagents = None, *, retry: bool = False, schedules: bool = False) -> Toolset:
        """Tools with which a model starts and follows these subagents and workflows, by default all of them.

        With `retry` the model can also retry a session's work that failed. With `schedules` it can make, list and
        remove the session's schedules.
        """
        return Toolset(Tools(self._access(), subagents, retry, schedules))

    def _access(self) -> Access:
        return Access(self._parent)

    async def _delegate(
        self, target: Definition | str, inputs: Iterable[object], options: Mapping[str, Any], many: bool
    ) -> list[Attempt[Any]]:
        parent = self._parent
        request = await parent.request(target, inputs, options, many)
        return [
            Attempt(parent, one, request.declaration, request.options.notify) for one in await parent.accept(request)
        ]
