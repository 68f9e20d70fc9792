"""What a subagent's function is given."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, Unpack, overload

from pydantic import JsonValue

from depute.records.commands import CommandSpec, ExecOptions, Word
from depute.records.errors import InvalidInput
from depute.records.names import check_seconds
from depute.records.options import Errors, Spending, StepPolicy
from depute.records.values import ANY, codec_for, fingerprint
from depute.store.bindings.attempts import Entry
from depute.tasks.client.delegator import Delegator
from depute.tasks.commands.command import Execution, run_command
from depute.tasks.commands.resources import Workbench
from depute.tasks.core.definitions import annotation_of
from depute.tasks.delivery.attempt_parent import RunParent
from depute.tasks.engine import questions
from depute.tasks.engine.owner import Run
from depute.tasks.engine.steps import run_step

T = TypeVar("T")
Args = TypeVarTuple("Args")


class ContextFacts:
    """What a context knows without I/O, in async and in blocking code alike."""

    _run: Run

    @property
    def attempt_id(self) -> str:
        return self._run.attempt_id

    @property
    def agent_id(self) -> str:
        return self._run.claim["agent_id"]

    @property
    def session_id(self) -> str:
        return self._run.claim["session_id"]

    @property
    def generation(self) -> int:
        """The fencing counter: 1 in the first run, and higher in each replay or retry."""
        return self._run.claim["generation"]

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(self._run.traits.metadata)

    @property
    def workspace(self) -> Path:
        """Its worktree if it has one, and else the worker's folder. Commands run there."""
        return self._run.workspace

    @property
    def idempotency_key(self) -> str:
        """Of the enclosing step, else of the attempt. It is the same in every replay, retry and resume."""
        origin, path = self._run.origin_id, self._run.scope.path
        return f"{origin}-{fingerprint(path)}" if path else origin

    def require(self, capability: str) -> None:
        """Raises `Denied` unless the attempt has the capability."""
        self._run.traits.require(capability)


class Context(ContextFacts, Delegator):
    """Every call on it is journaled: when the function is replayed, a finished call returns what it did before."""

    def __init__(self, run: Run) -> None:
        super().__init__(RunParent(run))
        self._run = run

    @overload
    async def step(
        self,
        name: str,
        fn: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        returns: Any = None,
        retries: int = 0,
        retry_on: Errors = Exception,
        timeout: float | None = None,
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        fn: Callable[[*Args], T],
        *args: *Args,
        returns: Any = None,
        retries: int = 0,
        retry_on: Errors = Exception,
        timeout: float | None = None,
    ) -> T: ...
    async def step(
        self,
        name: str,
        fn: Callable[[*Args], Any],
        *args: *Args,
        returns: Any = None,
        retries: int = 0,
        retry_on: Errors = Exception,
        timeout: float | None = None,
    ) -> Any:
        """Runs `fn(*args)` once, async or blocking, and journals its result under `name`.

        The result is typed by `returns`, else by `fn`'s annotation. If it raises, this raises `StepFailed`.
        """
        run, what = self._run, f"step {name!r}"
        run.runtime.check_id("a step's name", name)
        if not callable(fn):
            raise InvalidInput(
                f"{what} takes a function and its arguments, not {type(fn).__name__}: step(name, fn, *args)"
            )
        policy = StepPolicy.parse(what, {"retries": retries, "retry_on": retry_on, "timeout": timeout})
        codec = codec_for(annotation_of(fn, "return") if returns is None else returns)
        return await run_step(run, what, run.scope.step(name), partial(fn, *args), codec, policy)

    async def sleep(self, seconds: float, *, key: str | None = None) -> None:
        """Sleeps without a slot. A replay sleeps only what is left."""
        run = self._run
        check_seconds("a sleep", seconds)
        await run.sleep_until(await run.deadline(run.identify("sleep", seconds, key), seconds))

    @overload
    async def ask(
        self, text: str, *, data: object = None, timeout: float | None = None, key: str | None = None
    ) -> bool: ...
    @overload
    async def ask(
        self,
        text: str,
        answer_type: type[T],
        *,
        data: object = None,
        timeout: float | None = None,
        key: str | None = None,
    ) -> T: ...
    @overload
    async def ask(
        self,
        text: str,
        answer_type: object,
        *,
        data: object = None,
        timeout: float | None = None,
        key: str | None = None,
    ) -> Any: ...
    async def ask(
        self,
        text: str,
        answer_type: object = bool,
        *,
        data: object = None,
        timeout: float | None = None,
        key: str | None = None,
    ) -> Any:
        """Waits, without a slot, for a person's answer of that type. Raises `TimeoutError` if none comes in time."""
        return await questions.ask(self._run, text, answer_type, data, timeout, key)

    async def messages(self) -> list[str]:
        """The steering messages that have come since the last call. It does not wait."""
        run = self._run
        identity = run.identify("messages")
        entry = await run.journal.once(identity, lambda: run.lease.write(run.store.read_messages, identity=identity))
        return list(entry["value"])

    async def append(self, *entries: JsonValue) -> None:
        """Adds to this agent's transcript. A turn adds to the session's, when it commits."""
        run = self._run
        texts = [ANY.encode("a transcript entry", entry, run.runtime.settings) for entry in entries]
        marked = [transcript_entry(text) for text in texts]
        await self._append(run.identify("append", texts), marked)

    async def log(self, text: str) -> None:
        """Adds text, as it is, to the attempt's output. A replay repeats only what a step in flight had logged."""
        await Workbench.of(self._run).log.write(text)

    async def exec(self, argv: Sequence[Word], **options: Unpack[ExecOptions]) -> Execution:
        """Runs a program in the workspace, and waits for it unless `background`. A finished one is not run again.

        Raises `CommandFailed` if it fails and `check` is not off, and `TimeoutError` past its `timeout`.
        """
        return await run_command(self._run, CommandSpec.parse("exec", {"argv": argv, **options}))

    async def spend(self, *, turns: int = 0, tokens: int = 0, cost: float = 0, key: str | None = None) -> None:
        """Charges this attempt and its ancestors. Whichever is then past its budget ends, with its descendants."""
        usage = Spending.parse("spend", {"turns": turns, "tokens": tokens, "cost": cost}).model_dump()
        await self._charge(self._run.identify("spend", usage, key), usage)

    async def milestone(self, name: str, passed: bool) -> None:
        """Reports a check. Failed ones count against the budget's `milestone_failures`."""
        identity = self._run.identify(
            "milestone", [self._run.runtime.check_id("a milestone's name", name), bool(passed)]
        )
        await self._charge(identity, {"milestone_failures": int(not passed)})

    async def _append(self, identity: str, entries: list[Entry]) -> None:
        run = self._run
        await run.journal.once(identity, lambda: run.lease.write(run.store.append, identity=identity, entries=entries))

    async def _charge(self, identity: str, usage: Mapping[str, float]) -> None:
        run = self._run
        entry = await run.journal.once(
            identity, lambda: run.lease.write(run.store.spend, identity=identity, usage=usage)
        )
        if entry["value"]:  # a budget is spent, and the function must not make one more call
            await run.lease.stop("stop")


def transcript_entry(text: str) -> Entry:
    entry = ANY.decode("a transcript entry", text)
    return Entry(text=text, system=isinstance(entry, dict) and entry.get("role") == "system")
