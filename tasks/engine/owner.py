"""An attempt in the process that has its lease: all that its function's context calls work on."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from depute.records.attempts import ExecutionStatus
from depute.records.errors import Conflict, DeputeError, ObjectStoreUnavailable, WritesLost
from depute.records.names import clip
from depute.records.outcomes import Outcome, commit_fingerprint
from depute.records.prompt import MAX_PROMPT_BYTES
from depute.records.redaction import Secrets
from depute.records.traits import Traits
from depute.store.bindings.attempts import Addition, Assignment, for_store
from depute.store.packing import Bulk, bulky
from depute.tasks.core import threads
from depute.tasks.core.event_loop import WATCHER, is_watchable, restore_watcher
from depute.tasks.core.leases import Lease
from depute.tasks.core.runtime import Runtime
from depute.tasks.engine.activity import Activity, Slot
from depute.tasks.engine.divergence import Divergence
from depute.tasks.journal.calls import Call
from depute.tasks.journal.entries import Staged, Value
from depute.tasks.journal.inheritance import ORIGIN
from depute.tasks.journal.journal import Journal, Work
from depute.tasks.journal.order import Order
from depute.tasks.journal.scopes import Scope
from depute.tasks.journal.slow_calls import SlowCalls
from depute.tasks.journal.stamps import Stamp

T = TypeVar("T")

_current: ContextVar[tuple["Owner", Scope] | None] = ContextVar("depute_scope", default=None)


class Owner:
    """One process's work on an attempt, from the grant of its lease. A replay or a retry has a new owner."""

    def __init__(self, runtime: Runtime, lease: Lease, assignment: Assignment, slot: Slot | None) -> None:
        lease.bind(assignment)
        self.runtime, self.store, self.lease, self.assignment = runtime, lease.store, lease, assignment
        self.attempt_id, self.is_turn = assignment["attempt_id"], assignment["kind"] == "turn"
        self.traits = Traits.load(assignment.get("traits"))
        journal_id = assignment.get("run_id", self.attempt_id)
        self.origin_id = assignment.get("origin_id", journal_id)
        """What stays the same when it runs again: the first attempt of a line of retries, or a workflow's run."""
        self.key_origin = self.origin_id + (f".{n}" if (n := assignment.get("iteration")) else "")
        """What its idempotency keys and its children's keys begin with. Each iteration has its own."""
        self.journal = Journal(lease, journal_id)
        self._slow_calls = SlowCalls(self.journal.stamps)
        self.root = Scope("", runtime.settings.max_journal_entries)
        self.activity = Activity(lease, self.root, slot, can_unload=assignment["recoveries"] > 0)
        self.divergence = Divergence(lease, runtime.settings.strict_replay, runtime.is_strict_about_order)
        self._is_ordered = assignment.get("is_ordered", False) and is_watchable(lease.loop)
        self.is_loaded = False
        """Whether it has its input, and all that its journal holds."""
        self.next_input: str | None = None
        """Of its next iteration, once its function has called `continue_as_new`."""
        self.takers: dict[asyncio.Task[Any], asyncio.Future[None]] = {}
        """The tasks that are in a call which gives back what it has taken if it is cancelled, and each call's end."""
        self.secrets = Secrets(runtime.settings.secret_env, runtime.settings.plain_env)
        self.commands: tuple[Callable[[], Coroutine[Any, Any, None]], ...] = ()
        """For each command that is running, what ends it politely before a hand-over."""
        self.unasked: dict[str, str] = {}
        """By identity, the ids of the questions that an earlier owner left open, until its function comes to them."""
        self.overdue_cancels: frozenset[str] = frozenset()
        """The steps that have put a cancel off until their results are stored."""
        self.has_ended = False
        """The block of an explicit turn is over, though its caller may still hold the turn and its handles."""

    def staged_under(self, path: str) -> dict[str, list[Addition]]:
        """What the journal says that a turn appended inside that step."""
        in_order = sorted(self.journal.of_kind(Staged).items(), key=lambda pair: pair[1].place)
        return {identity: entry.staged for identity, entry in in_order if identity.startswith(f"{path}/")}

    @property
    def staged(self) -> list[Addition]:
        """What a turn has appended, as far as the caller can have seen it."""
        return [*self.scope.earlier, *(entry for added in self.scope.appends.values() for entry in added)]

    @property
    def is_retry(self) -> bool:
        """Whether it retries or resumes another attempt."""
        return self.origin_id != self.attempt_id

    @property
    def may_be_replay(self) -> bool:
        """Whether its function has had an earlier owner, in this attempt or in one that this retries or resumes."""
        return self.assignment["generation"] > 1 or self.is_retry

    @property
    def is_explicit_turn(self) -> bool:
        """Whether it is a caller's block, which never runs again. Only such an assignment lists pending results."""
        return "pending" in self.assignment

    @property
    def scope(self) -> Scope:
        """The innermost step or activation that the caller is in."""
        if self.has_ended:
            raise Conflict(f"turn {self.attempt_id} has ended; use its session, or open another turn")
        current = _current.get()
        return current[1] if current and current[0] is self else self.root

    @property
    def scope_origin(self) -> str:
        """What the caller's idempotency key begins with. Steps have new ones once a retry has dropped any."""
        entry = self.journal.entries.get(ORIGIN)
        return entry.parsed() if self.scope.path and isinstance(entry, Value) else self.key_origin

    @property
    def is_in_step(self) -> bool:
        """A workflow's outermost scopes are activations, and every other is a step."""
        return self.scope.path.count("/") > (self.assignment["kind"] == "workflow")

    @contextmanager
    def enter(self, path: str, *, is_group: bool = False) -> Iterator[Scope]:
        """Opens a step or an activation. While its own code runs, the attempt is working.

        A group only gives its calls a path of their own. It has no entry, so its code runs again in every replay.
        """
        parent = self.scope
        scope = Scope(path, parent.limit)
        scope.holds = parent.holds
        if is_group:
            scope.order, scope.earlier, scope.appends = parent.order, parent.earlier, parent.appends
        self.activity.open_step(scope, parent)
        token = _current.set((self, scope))
        try:
            yield scope
        finally:
            self.activity.close_step(scope, parent)
            _current.reset(token)

    @contextmanager
    def enter_unordered(self, path: str) -> Iterator[Scope]:
        """Opens a group whose calls keep no order, for a library that goes on from a checkpoint of its own.

        Its calls must therefore be told apart by their keys or their paths, and not by what came before them.
        """
        with self.enter(path, is_group=True) as scope:
            scope.order, scope.is_resumable = None, True
            token = WATCHER.set(None)
            try:
                yield scope
            finally:
                restore_watcher(token)

    def stays_for_thread(self) -> bool:
        """Whether a step or a node that has been cancelled waits for its blocking function.

        It does if the whole attempt is cancelled. The thread runs on in any case, and a retry or a resume would
        repeat its effect if its result were not stored.
        """
        stays = self.lease.is_stopping and not self.lease.is_lost
        if stays:
            self.overdue_cancels |= {self.scope.path}
        return stays

    async def run_in_order(self, function: Callable[[], Any], **how: bool) -> Any:
        """Calls the user's function for the current scope, as `threads.call` does, and keeps the order of its calls."""
        scope = self.scope
        if not self._is_ordered or self.lease.is_ending:
            return await threads.call(function, self.stays_for_thread, **how)
        on_divergence = None if self.is_in_step else self.divergence.of_order
        scope.order = order = Order(self.journal.stamps, scope.path, scope.limit, on_divergence)
        token = WATCHER.set(order)
        try:
            value = await threads.call(function, self.stays_for_thread, **how)
            order.check_all_asked()
            return value
        finally:
            order.close()
            restore_watcher(token)

    async def call(
        self,
        identity: str,
        body: Callable[[Call[T]], Awaitable[T]],
        *,
        undo: Callable[[Call[T]], Awaitable[None]] | None = None,
        is_progress: bool | None = None,
        is_transient: bool = False,
        facts: Stamp | None = None,
    ) -> T:
        """Makes a context call. All its I/O belongs in `body`, so that the function goes on only at its position.

        `is_progress` says whether finishing it clears the attempt of the suspicion that it kills its workers. By
        default it does outside steps, unless the replay has diverged.
        """
        if self.divergence.error:
            await asyncio.sleep(0)  # the task may have a cancel coming, and must not get two
            raise asyncio.CancelledError
        order = self.scope.order
        is_progress = False if is_progress is None and self.is_in_step else is_progress
        call = Call(self.journal, identity, body, undo, is_progress, is_transient, facts or {})
        if not (order and order.is_open and (name := order.name_for(identity))):
            running = self.activity.follow(call, call.run_unordered)
        elif order.is_sequential:
            running = call.run_alone(order, name)
        else:
            running = self.activity.follow(call, partial(call.run_in, order, name))
        self._slow_calls.add(call)
        try:
            value = await (self._take(running) if undo else running)
        except (asyncio.CancelledError, Exception) as error:
            self._slow_calls.remove(call, error)
            raise
        # The attempt may be about to commit, which would overtake that. An activation must not delay its checkpoint.
        if (noting := self._slow_calls.remove(call)) and not (call.is_ordered or call.scope):
            await asyncio.shield(noting)
        return value

    async def _take(self, running: Awaitable[T]) -> T:
        if not (task := asyncio.current_task()):
            return await running
        ended = self.takers[task] = self.lease.loop.create_future()
        try:
            return await running
        finally:
            self.takers.pop(task, None)
            ended.set_result(None)

    async def value(self, identity: str, work: Work, facts: Stamp | None = None) -> Any:
        """Makes a call that only records or replays one plain value."""
        return await self.call(identity, lambda call: call.value(work), facts=facts)

    def identify(self, call: str, arguments: object = None, key: str | None = None) -> str:
        return self.scope.call(call, arguments, None if key is None else self.runtime.check_id("key", key))

    async def deadline(self, identity: str, seconds: float | None) -> float:
        """When `seconds` are over on the monotonic clock, counted from the first time and not from a replay."""
        if seconds is None:
            return math.inf
        at = self.lease.store_time(time.monotonic() + seconds)
        return self.lease.monotonic(await self.journal.value(identity, Value.of(at)))

    async def sleep_until(self, deadline: float) -> None:
        async with self.activity.wait(self.scope, "sleep", deadline) as wait:
            if deadline > time.monotonic():
                wait.block()
                await self.store.sleep(deadline - time.monotonic())

    async def commit(
        self, outcome: Outcome, patience: float = math.inf, before_sending: Callable[[], None] = lambda: None
    ) -> ExecutionStatus:
        """Stores the outcome. It is safe to repeat, even when the lease is gone because it succeeded.

        `before_sending` is called once its large values are uploaded, which lasts as long as any outage of their store.
        """
        settings, header, content = self.runtime.settings, outcome.header(), outcome.content
        artifact = None
        oversize = content is not None and header["size_bytes"] > settings.inline_result_bytes
        if content is not None and oversize:
            artifact = bulky(content.encode()) if header["size_bytes"] <= settings.max_artifact_bytes else None
            content = clip(content, min(settings.inline_result_bytes, MAX_PROMPT_BYTES))
        staged = [entry for added in self.root.appends.values() for entry in added]
        entries = for_store(staged) if staged and not outcome.error else None
        texts = (text for entry in entries or () for text in ([entry["text"]] if "text" in entry else entry["summary"]))
        if large := [one for one in (artifact, *texts) if isinstance(one, Bulk)]:
            await self._pack(large, patience)
        before_sending()
        commit = partial(
            self.store.commit,
            fingerprint=commit_fingerprint(
                settings.namespace, self.attempt_id, self.assignment["generation"], self.lease.token, header
            ),
            outcome=header,
            content=content,
            error=outcome.error,
            traceback=outcome.traceback,
            oversize=oversize,
            artifact=artifact,
            entries=entries,
            was_stopped=self.lease.is_stopping or None,
        )
        try:
            return await self.store.persist(partial(commit, self.lease.counted_fence), patience)
        except WritesLost as error:
            await self.lease.give_up(error)
            raise

    async def _pack(self, values: list[Bulk], patience: float) -> None:
        try:
            await self.store.persist(partial(self.store.packer.pack, values), patience)
        except ObjectStoreUnavailable as error:
            # Only an explicit turn gets that. Ending it spares the next turn a wait for its lease to lapse.
            with suppress(DeputeError):
                await self.commit(Outcome.of_error(error), patience=0)
            raise
