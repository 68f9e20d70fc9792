"""The app: where definitions are declared, and sessions begin."""

from __future__ import annotations

import inspect
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from datetime import date, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Never, Protocol, TypeVar, Unpack, overload

from depute.local import Local, SyncLocal, open_local
from depute.records.attempts import AttemptRecord, ExecutionStatus
from depute.records.commands import CommandSpec, Detect, Word
from depute.records.errors import InvalidInput
from depute.records.limits import DailyUsage, Limit
from depute.records.names import check_name
from depute.records.options import DEFAULT_QUEUE, Policy, ScheduleOptions, SubagentOptions, parse_options
from depute.records.schedules import Overlap
from depute.records.settings import load_settings
from depute.records.states import State
from depute.records.watching import Question
from depute.tasks.client.attempt import Attempt
from depute.tasks.client.blocking import SyncAttempt, SyncContext, SyncSession, SyncTurn, SyncWorkflowRun
from depute.tasks.client.context import Context
from depute.tasks.client.registered_command import RegisteredCommand
from depute.tasks.client.session import Session
from depute.tasks.client.sync_wrapper import SyncWrapper
from depute.tasks.client.turn import Turn
from depute.tasks.client.workflow_run import WorkflowRun
from depute.tasks.commands.branches import fetch_for_caller
from depute.tasks.commands.cleanup import clean_work_dir
from depute.tasks.core.runtime import Link, Runtime
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.continuations import admit
from depute.tasks.delivery.parents import Observer
from depute.tasks.engine.inspection import Inspector
from depute.tasks.engine.search import Search
from depute.tasks.engine.subagents import ContinuationDeclaration, Subagent
from depute.tasks.engine.usage import daily_usage
from depute.tasks.schedules import specs
from depute.tasks.schedules.ticks import fire_due
from depute.tasks.workflows.declarations import Workflow
from depute.workers.brokers import with_store_login
from depute.workers.celery.dotted import support_dotted_target
from depute.workers.celery.publisher import KombuPublisher
from depute.workers.embedded import store_url

if TYPE_CHECKING:
    from celery import Celery

In = TypeVar("In")
Out = TypeVar("Out")
Handler = TypeVar("Handler", bound=Callable[[Turn], Awaitable[object]] | Callable[[SyncTurn], object])
Lifespan = TypeVar("Lifespan", bound=Callable[[], AsyncIterator[object]])


class SubagentDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[[Context, In], Awaitable[Out]], /) -> Subagent[In, Out]: ...
    @overload
    def __call__(self, function: Callable[[SyncContext, In], Out], /) -> Subagent[In, Out]: ...
    @overload
    def __call__(self, function: Callable[[Context], Awaitable[Out]], /) -> Subagent[None, Out]: ...
    @overload
    def __call__(self, function: Callable[[SyncContext], Out], /) -> Subagent[None, Out]: ...


def _policy(name: str, options: Mapping[str, Any]) -> Policy:
    given = {option: value for option, value in options.items() if (option, value) != ("queue", None)}
    if given.get("isolation") == "remote" and given.setdefault("queue", f"{DEFAULT_QUEUE}.{name}") == DEFAULT_QUEUE:
        raise InvalidInput(f"{name} is remote, so it needs a queue of its own, not {DEFAULT_QUEUE!r}")
    return Policy.parse(name, given)


def _refuse_bare(decorator: str, arguments: tuple[object, ...]) -> None:
    if arguments:
        raise InvalidInput(f"write @app.{decorator}() with its parentheses, and its options as keywords")


class Depute:
    """Declares subagents and continuations, and opens sessions. It connects on first use.

    Every setting is also `DEPUTE_<NAME>` in the environment. With `celery`, Depute joins that app and changes
    none of its settings.
    """

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        namespace: str | None = None,
        celery: Celery | None = None,
        **settings: Any,
    ) -> None:
        loaded = load_settings(redis_url=redis_url, namespace=namespace, **settings)
        self._runtime = Runtime(loaded, self._connect, fetch_for_caller)
        self._runtime.lifespans.append(partial(clean_work_dir, self._runtime))
        self._celery = celery
        self._making_celery = threading.Lock()
        self.sync = SyncDepute(self)
        """The same members for blocking code."""
        if celery is not None:
            from depute.workers.celery.app import install

            install(celery, self._runtime)
        support_dotted_target()

    @property
    def celery(self) -> Celery:
        """An ordinary Celery app, for `celery worker`, `celery beat` and tasks of your own."""
        with self._making_celery:
            if self._celery is None:
                # Imported here: Celery is slow to load, and a client needs it only on another thread.
                from depute.workers.celery.app import celery_for, install

                self._celery = celery_for(self._broker_url, self._runtime.settings.namespace)
                install(self._celery, self._runtime)
        return self._celery

    def subagent(self, *_bare: Never, name: str | None = None, **options: Unpack[SubagentOptions]) -> SubagentDecorator:
        """Decorates `(ctx, input) -> output`, async or blocking. Its docstring is the description that a model sees."""
        _refuse_bare("subagent", _bare)

        def declare(function: Callable[..., Any]) -> Subagent[Any, Any]:
            named = check_name(getattr(function, "__name__", "") if name is None else name)
            subagent: Subagent[Any, Any] = Subagent(self._runtime, named, _policy(named, options), function)
            self._runtime.declare(unwrap(subagent))
            return subagent

        return declare

    def command(
        self,
        name: str,
        argv: Sequence[Word],
        *,
        pty: bool = False,
        description: str | None = None,
        cwd: Word | None = None,
        env: Mapping[str, str | None] | None = None,
        detect: Detect | None = None,
        **options: Unpack[SubagentOptions],
    ) -> Subagent[str | None, str]:
        """Declares a program as a subagent, whose result is its output. Steering it writes to its input.

        The input replaces an argument that is exactly "{input}", and goes to stdin if there is none.
        """
        spec = CommandSpec.parse(check_name(name), {"argv": argv, "pty": pty, "cwd": cwd, "env": env, "detect": detect})
        command = RegisteredCommand(self._runtime, name, _policy(name, {"recoveries": 0, **options}), spec, description)
        self._runtime.declare(unwrap(command))
        return command

    def continuation(
        self,
        *_bare: Never,
        profile: str = "default",
        version: str = "1",
        queue: str | None = None,
        timeout: float | None = None,
        retries: int = 3,
    ) -> Callable[[Handler], Handler]:
        """Decorates `(turn) -> None`, which the fleet runs for each sent message, and when results have arrived."""
        _refuse_bare("continuation", _bare)
        policy = _policy(
            "the continuation", {"version": version, "queue": queue, "timeout": timeout, "retries": retries}
        )

        def declare(function: Handler) -> Handler:
            self._runtime.declare(ContinuationDeclaration(check_name(profile), policy, function))
            return function

        return declare

    def workflow(
        self,
        name: str,
        state: type[State],
        *,
        version: str = "1",
        exports: Iterable[str] = (),
        queue: str | None = None,
        timeout: float | None = None,
    ) -> Workflow[State]:
        """Declares a graph of nodes over `state`. `exports` are the fields that its parent's prompt shows."""
        policy = _policy(check_name(name), {"version": version, "queue": queue, "timeout": timeout})
        workflow = Workflow(name, state, exports, policy, self._runtime.settings.max_nodes)
        self._runtime.declare(unwrap(workflow))
        return workflow

    def schedule(
        self,
        name: str,
        target: Subagent[Any, Any] | Workflow[Any] | str,
        input: object = None,
        *,
        cron: str | None = None,
        every: float | None = None,
        timezone: str = "UTC",
        session: str | Session | SyncSession | None = None,
        overlap: Overlap = "skip",
        **delegation_options: Unpack[ScheduleOptions],
    ) -> None:
        """Declares that the target is started at each tick of `cron`, or `every` so many seconds.

        It ticks while a live worker declares it. Each result wakes the `session`, and without one nobody is told.
        """
        timing = specs.timing_of(name, cron, every, timezone)
        if isinstance(session, SyncSession):
            session = unwrap(session)
        parent = None if session is None else unwrap(session if isinstance(session, Session) else self.session(session))
        specs.declare(self._runtime, parent, name, target, input, timing, overlap, delegation_options)

    def limit(
        self,
        name: str,
        *,
        requests: str | None = None,
        tokens: str | None = None,
        cost: str | None = None,
        concurrency: int | None = None,
        per: str | None = None,
    ) -> Limit:
        """Declares a limit for the steps that name it, across the fleet. An amount reads "60/m", with s, m, h or d.

        With `per`, each value of that metadata key has an allowance of its own.
        """
        rules = {"requests": requests, "tokens": tokens, "cost": cost, "concurrency": concurrency}
        limit = parse_options(Limit, f"the limit {check_name(name)}", {"name": name, "per": per, **rules})
        self._runtime.declare_limit(limit)
        return limit

    def lifespan(self, fn: Lifespan) -> Lifespan:
        """Decorates an async generator that each worker process enters once, on the loop that runs its attempts."""
        if not bool(inspect.isasyncgenfunction(fn)):
            raise InvalidInput("a lifespan is an `async def` that takes nothing and yields once")
        self._runtime.lifespans.append(asynccontextmanager(fn))
        return fn

    def session(self, id: str, *, profile: str = "default", metadata: Mapping[str, Any] | None = None) -> Session:
        """The session of that id. Results of what it delegates wake the continuation of its `profile`.

        `metadata` is stored when this handle next starts anything, and labels all that the session starts from then on.
        """
        return Session(self._runtime, id, profile, metadata)

    def attempt(self, id: str) -> Attempt[Any]:
        """An observer's handle, which consumes nothing."""
        return Attempt(Observer(self._runtime), self._runtime.check_id("an attempt id", id))

    def attempts(
        self,
        *,
        name: str | Subagent[Any, Any] | Workflow[Any] | None = None,
        status: Literal[ExecutionStatus, "open", "undelivered"] | None = None,
        session: str | Session | None = None,
        metadata: Mapping[str, object] | None = None,
        error_type: str | type[BaseException] | None = None,
        since: datetime | timedelta | str | None = None,
        until: datetime | timedelta | str | None = None,
    ) -> AsyncGenerator[AttemptRecord, None]:
        """The records that fit every filter given, newest first. It consumes nothing.

        `since` and `until` test `accepted_at`. Each is a time, or an age on the store's clock such as "2h".
        """
        return Search(
            self._runtime,
            name=name.name if isinstance(name, Subagent | Workflow) else name,
            status=status,
            session_id=session.id if isinstance(session, Session) else session,
            metadata=metadata,
            error_type=error_type.__name__ if isinstance(error_type, type) else error_type,
            since=since,
            until=until,
        ).records()

    def workflow_run(self, id: str) -> WorkflowRun[Any]:
        """An observer's handle, which consumes nothing."""
        return WorkflowRun(Observer(self._runtime), self._runtime.check_id("a run id", id))

    async def questions(self) -> list[Question]:
        """The open questions of every session, oldest first."""
        return await Inspector(self._runtime).questions()

    async def usage(
        self,
        *,
        by: str = "name",
        since: date | timedelta | str | None = None,
        until: date | timedelta | str | None = None,
    ) -> list[DailyUsage]:
        """What was spent on each UTC day, by definition or by a metadata key that some limit is `per`."""
        return await daily_usage(self._runtime, by, since, until)

    def local(self) -> AbstractAsyncContextManager[Local]:
        """Points the app at a throwaway Redis, with a worker and the sweeps in this process, and a clock to advance."""
        return open_local(self._runtime, lambda local: local)

    def __unwrap__(self) -> Runtime:
        return self._runtime

    def _broker_url(self) -> str:
        settings = self._runtime.own_settings
        if settings.broker_url:
            return with_store_login(settings.broker_url, settings.redis_url, settings.credential_provider)
        return store_url(settings)

    def _connect(self) -> Link:
        settings = self._runtime.own_settings
        return Link(
            settings, store_url(settings), KombuPublisher(lambda: self.celery), admit, partial(fire_due, self._runtime)
        )


class SyncDepute(SyncWrapper):
    """`Depute`, blocking."""

    _async: Depute

    def __init__(self, app: Depute) -> None:
        self._async = app

    def session(self, id: str, *, profile: str = "default", metadata: Mapping[str, Any] | None = None) -> SyncSession:
        return SyncSession(self._async.session(id, profile=profile, metadata=metadata))

    def attempt(self, id: str) -> SyncAttempt[Any]:
        return SyncAttempt(self._async.attempt(id))

    def attempts(
        self,
        *,
        name: str | Subagent[Any, Any] | Workflow[Any] | None = None,
        status: Literal[ExecutionStatus, "open", "undelivered"] | None = None,
        session: str | SyncSession | None = None,
        metadata: Mapping[str, object] | None = None,
        error_type: str | type[BaseException] | None = None,
        since: datetime | timedelta | str | None = None,
        until: datetime | timedelta | str | None = None,
    ) -> Generator[AttemptRecord, None, None]:
        return self._iterate(
            self._async.attempts(
                name=name,
                status=status,
                session=session.id if isinstance(session, SyncSession) else session,
                metadata=metadata,
                error_type=error_type,
                since=since,
                until=until,
            )
        )

    def workflow_run(self, id: str) -> SyncWorkflowRun[Any]:
        return SyncWorkflowRun(self._async.workflow_run(id))

    def questions(self) -> list[Question]:
        return self._block(self._async.questions())

    def usage(
        self,
        *,
        by: str = "name",
        since: date | timedelta | str | None = None,
        until: date | timedelta | str | None = None,
    ) -> list[DailyUsage]:
        return self._block(self._async.usage(by=by, since=since, until=until))

    def local(self) -> AbstractContextManager[SyncLocal]:
        return self._within(open_local(unwrap(self._async), SyncLocal))
