"""Runs a definition's code against a document. The real engine replays it, and is stopped wherever work would begin."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from pydantic_core import to_json

from depute.records.errors import AttemptFailed, ContinuedAsNew, DeputeError, InvalidInput, NotFound
from depute.records.exports import ExportedAttempt
from depute.records.outcomes import TEXT, Outcome, describe
from depute.records.values import ANY
from depute.store.bindings.attempts import Assignment
from depute.tasks.client.blocking import with_context
from depute.tasks.client.bodies import call_subagent
from depute.tasks.client.context import Context, ContextParts
from depute.tasks.client.turn import Turn
from depute.tasks.core.declarations import Declaration
from depute.tasks.core.event_loop import tasks_of, unwatched, watchable
from depute.tasks.core.leases import Lease
from depute.tasks.core.runtime import STAND_IN, Runtime
from depute.tasks.delivery.turns import open_continuation
from depute.tasks.engine.divergence import ReplayDiverged
from depute.tasks.engine.owner import Owner
from depute.tasks.engine.subagents import ContinuationDeclaration, SubagentDeclaration
from depute.tasks.journal.entries import Failure
from depute.tasks.journal.scopes import spell
from depute.tasks.journal.timers import SLEEP
from depute.tasks.replay.branches import Branch, branches_of
from depute.tasks.replay.guards import CALLING, GuardedOwner, GuardedResources, GuardedSteps, Make
from depute.tasks.replay.offline import OfflineLink, OfflineStore
from depute.tasks.workflows.activations import NodeRunner
from depute.tasks.workflows.declarations import WorkflowDeclaration
from depute.tasks.workflows.occurrence import open_run, run_workflow

T = TypeVar("T")

# Time is counted in ticks of the loop, so that a pause at a breakpoint counts as one.
_TICK_SECONDS = 0.05
_SETTLE_TICKS, _CLEAN_UP_SECONDS = 10, 1


class Replayed(NamedTuple):
    """How a replay ended."""

    output: Any = None
    """What the function returned, if it did."""
    stopped_at: str | None = None
    """Otherwise, in words, the first call that the journal lacks."""


class Replay:
    def __init__(self, runtime: Runtime, document: ExportedAttempt, timeout: float | None, *, is_check: bool) -> None:
        """A check stops as it comes to the last recorded outcome, so it runs no code that production has not run."""
        self._runtime, self._document, self._timeout, self._is_check = runtime, document, timeout, is_check
        record = self._record = document.record
        if record.kind == "turn" and not record.queue:
            raise InvalidInput(f"{record.attempt_id} is an explicit turn or has not begun, so it has nothing to replay")
        declaration = runtime.declared(record.subagent_name, record.version)
        if declaration is None or declaration.kind != record.kind:
            raise NotFound(
                f"attempt {record.attempt_id} is of the {record.kind} {record.subagent_name!r} version "
                f"{record.version!r}, which this app does not declare; replay it against one that does"
            )
        self._declaration: Declaration = declaration
        self.divergences: list[str] = []
        self.is_skipped = False
        """A check had no outcome to come to."""
        has_own_ending = record.execution_status == "completed" or record.failure_category == "execution_error"
        self._ran_to_its_end = has_own_ending and not is_check
        self._branches: dict[str, Branch] = {}
        self._running: dict[str, Branch] = {}
        self._ending: Replayed | BaseException | None = None
        self._cause: BaseException | None = None
        self._changed, self._over = asyncio.Event(), asyncio.Event()
        self._idle_ticks = 0

    @property
    def is_whole(self) -> bool:
        """Whether it came to every recorded outcome."""
        return all(branch.is_caught_up for branch in self._branches.values() if branch.scope)

    async def run(self) -> Replayed:
        """Replays the attempt. Raises `AssertionError` if the code diverges, and otherwise whatever the code raises."""
        store = OfflineStore(self._document, self._runtime.own_settings, self._on_script)
        context, loop = unwatched(), asyncio.get_running_loop()
        context.run(STAND_IN.set, OfflineLink(store))
        with watchable(loop):
            owner = self._owner = context.run(GuardedOwner, self._runtime, Lease(store), self._assignment(), self)
            task = loop.create_task(self._play(), context=context)
            try:
                with owner.lease.watching(lambda: self._end(Replayed(stopped_at="the end of its budget"))):
                    ending = await self._watch()
            finally:
                self._end(Replayed())
                tasks = [task, *tasks_of({branch.order for branch in self._branches.values()})]
                for one in tasks:
                    one.cancel()
                await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)
        if self.divergences:
            subject = f"attempt {self._record.attempt_id} of {self._declaration.name}"
            raise AssertionError(f"the replay of {subject} diverged: {'; '.join(self.divergences)}") from self._cause
        if isinstance(ending, BaseException):
            raise ending
        return ending

    def _assignment(self) -> Assignment:
        document, record = self._document, self._record
        assignment = Assignment(
            attempt_id=record.attempt_id,
            token="",
            agent_id=record.agent_id,
            session_id=record.parent_session_id,
            kind=record.kind,
            route=self._declaration.route,
            generation=max(record.generation, 1),
            recoveries=0,
            now=round((record.terminal_at or document.exported_at).timestamp() * 1000),
            profile=record.profile,
            traits=document.traits or "",
            is_ordered=document.is_ordered,
            attachment=document.input,
        )
        if document.origin_id:
            assignment["origin_id"] = document.origin_id
        if record.iteration:
            assignment["iteration"] = record.iteration
        if document.inputs:
            assignment["inputs"] = ("", len(document.transcript) - document.inputs, len(document.transcript))
        if document.run:
            assignment["run_id"] = document.run.run_id
        return assignment

    async def _play(self) -> None:
        try:
            await self._owner.journal.load()
            self._branches = branches_of(self._document, self._owner.journal)
            if self._is_check and not self._document.run and self._branches[""].is_caught_up:
                self.is_skipped = True
                return self._end(Replayed())
            ending = self._ending_of(await self._call_function())
        except ContinuedAsNew:
            ending = Replayed(stopped_at="a call of continue_as_new()")
        except GeneratorExit:
            raise
        except BaseException as error:
            ending = error
        self._leave(self._running.get(""), ending if isinstance(ending, BaseException) else None)
        self._end(ending)

    async def _call_function(self) -> Outcome:
        owner, declaration, workspace = self._owner, self._declaration, self._record.workspace
        resources = GuardedResources(owner, Path(workspace.path, workspace.folder) if workspace else None)
        is_turn = isinstance(declaration, ContinuationDeclaration)
        inbox = await open_continuation(owner, resources.on_read) if is_turn else None
        parts = ContextParts.of(resources, inbox)._replace(steps=GuardedSteps(owner, resources))
        if isinstance(declaration, WorkflowDeclaration):
            self._prepare_nodes(declaration)
            runner = NodeRunner(owner, parts.steps, partial(with_context, Context(parts)))
            run = await open_run(owner)
            return run if isinstance(run, Outcome) else await run_workflow(runner, declaration, run)
        self._running[""] = self._branches[""]
        if isinstance(declaration, ContinuationDeclaration):
            await owner.run_in_order(with_context(Turn(parts), declaration.function), see_out=True)
            return Outcome()
        assert isinstance(declaration, SubagentDeclaration)
        return await call_subagent(Context(parts), declaration)

    def _prepare_nodes(self, workflow: WorkflowDeclaration[Any]) -> None:
        """Drops the failure of each activation that failed the run, so that its code raises again."""
        journal, run = self._owner.journal, self._document.run
        for identity, entry in list(journal.entries.items()):
            wave, _, rest = identity[1:].partition(":")
            if not run or wave != str(run.waves) or "/" in rest:
                continue
            name = rest.rpartition(":")[0]
            if not (node := workflow.program.nodes.get(name)):
                self.diverge(f"it never came to the node {name!r}")
                continue
            may_run = self._branch_of(identity).has_calls and node.policy.recoveries != 0
            if isinstance(entry, Failure) and self._record.is_terminal and may_run and not node.policy.allow_failure:
                journal.drop(identity)

    def _ending_of(self, outcome: Outcome) -> Replayed | BaseException:
        if outcome.error and self._document.run and self._is_check:
            return Replayed()
        if outcome.error:
            stored = self._record.result_ref
            is_as_before = stored and stored.error == outcome.error
            error = AttemptFailed(self._record) if is_as_before else DeputeError(outcome.error)
            if traceback := outcome.traceback or (is_as_before and self._document.traceback):
                error.add_note(traceback)
            return error
        return Replayed(_output_of(self._declaration, outcome))

    async def _watch(self) -> Replayed | BaseException:
        while self._ending is None:
            self._changed.clear()
            try:
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._changed.wait()
            except TimeoutError:
                self._idle_ticks += 1
            if self._ending is None:
                self._review()
        return self._ending

    def _review(self) -> None:
        """Ends the replay once no branch can go on, or none has for too long."""
        branches, has_settled = list(self._running.values()), self._idle_ticks >= _SETTLE_TICKS
        stops = [self._stop_of(branch) for branch in branches]
        # A function that ended by itself may have left a call behind, and still be on its way to that end.
        is_early = self._ran_to_its_end or not all(branch.is_caught_up for branch in branches)
        if stops and all(stops) and (has_settled or not is_early):
            for branch in branches:
                self._leave(branch)
            self._end(Replayed(stopped_at=stops[0]))
        elif self._timeout is not None and self._idle_ticks * _TICK_SECONDS > self._timeout:
            self._end(TimeoutError(f"its code made no call for {self._timeout:g} s; what waits belongs in a step"))

    def _stop_of(self, branch: Branch) -> str | None:
        if branch.stopped_at:
            return self._spell(branch.stopped_at[0])
        is_asleep = branch.order and any(f"/#timer:{SLEEP}:" in timer.name for timer in branch.order.timers)
        return "asyncio.sleep()" if is_asleep and branch.is_caught_up and not self._ran_to_its_end else None

    def _spell(self, identity: str) -> str:
        if self._is_activation(identity):
            return f"the node {identity.partition(':')[2].rpartition(':')[0]!r}"
        return spell(identity) if identity else "the end of a wave"

    def _is_activation(self, identity: str) -> bool:
        return self._document.run is not None and identity.count("/") == 1

    def _branch_of(self, identity: str) -> Branch:
        path = f"/{identity.split('/')[1]}" if self._document.run and identity else ""
        if path not in self._branches:
            self._branches[path] = Branch(self._document, self._owner.journal, [], [])
        return self._branches[path]

    def _leave(self, branch: Branch | None, error: BaseException | None = None) -> None:
        """Reports any outcome that a branch has missed, once its code has ended or can go no further."""
        if self._ending is None and branch and branch.scope and (missed := branch.missed()):
            self._cause = error
            self.miss(missed)

    def miss(self, name: str) -> None:
        """Reports that the code has not come to an outcome that the journal has."""
        journal = self._owner.journal
        asked = self._branch_of(name).asked
        new = [one for one in asked if one not in journal.entries and not journal.stamps.get(one)]
        instead = f", but to {spell(new[0])}" if new else ""
        if self._cause is not None:
            self.diverge(f"it raised {describe(self._cause)} before it came to {spell(name)}", name)
        elif new and spell(new[0]) == spell(name):
            self.diverge(f"it came to {spell(name)} with other arguments", name)
        else:
            self.diverge(f"it did not come to {spell(name)} as it did before{instead}", name)

    def diverge(self, how: str, identity: str = "", *, can_go_on: bool = False) -> None:
        if self._ending is None:
            where = f"in {self._spell('/' + identity.split('/')[1])}, " if self._document.run and identity else ""
            self.divergences.append(where + how)
            if not (can_go_on and self._is_check):
                self._end(Replayed())

    def _end(self, ending: Replayed | BaseException) -> None:
        """Keeps the first ending. From then on every call raises `CancelledError`, as when a function is unloaded."""
        if self._ending is None:
            if isinstance(ending, asyncio.CancelledError):
                cause, ending = ending, DeputeError("its code raised CancelledError")
                ending.__cause__ = cause
            self._ending, owner = ending, self._owner
            owner.lease.end()
            owner.divergence.error = ReplayDiverged()
            owner.activity.close_orders()
            self._changed.set()
            self._over.set()

    async def stop_at(self, identity: str) -> NoReturn:
        """Blocks the caller until the replay is over. Other branches go on meanwhile."""
        branch = self._branch_of(identity)
        branch.stopped_at.append(identity)
        if branch.order and branch.is_caught_up and not self._ran_to_its_end:
            for timer in list(branch.order.timers):  # or a time-out around the call would take the code further
                timer.cancel()
        self._changed.set()
        try:
            await self._over.wait()
        finally:
            branch.stopped_at.remove(identity)
        raise asyncio.CancelledError

    async def _on_script(self, name: str, args: dict[str, Any]) -> None:
        """Handles a script that the document cannot answer, which is new work."""
        identity = CALLING.get()
        if name == "retry":
            self.diverge(args["detail"])
        elif name == "write_entry" and self._is_activation(args["identity"]):
            return
        elif name == "checkpoint":
            if args["kind"] == "failed":
                return
            self._end(Replayed(stopped_at=self._spell("")))
        elif identity is None or (self._is_activation(identity) and name != "mark_uncertain"):
            self._end(DeputeError("its code uses the app outside a step, and a replay has no Redis; use the context"))
        await self.stop_at(identity or "")

    async def call(self, identity: str, make: Make[T]) -> T:
        """Makes a context call or runs an activation, and notes it in its branch."""
        branch = self._branch_of(identity)
        if self._is_activation(identity):
            self._running[identity] = branch
            try:
                return await make()
            finally:
                del self._running[identity]
        if identity not in branch.asked:
            branch.asked[identity], self._idle_ticks = None, 0
        try:
            return await make()
        finally:
            branch.note_end(identity)

    async def hand_over(self, identity: str, make: Make[T]) -> T:
        """Gives the code an outcome, unless this is a check and that is the last."""
        if self._is_activation(identity) or not self._is_check:
            return await make()
        branch = self._branch_of(identity)
        try:
            value = await make()
        except (asyncio.CancelledError, Exception) as error:
            # A stored value that no longer fits its type is a finding, and no outcome.
            if branch.is_caught_up and not isinstance(error, InvalidInput):
                await self.stop_at(identity)
            raise
        if branch.is_caught_up:
            await self.stop_at(identity)
        return value

    def is_past_the_journal(self, identity: str) -> bool:
        return self._branch_of(identity).is_caught_up

    async def try_node(self, identity: str, make: Make[T]) -> T:
        """Runs a node's code. A node that made no call is itself the unit of work, as a step is, and does not run."""
        branch = self._branch_of(identity)
        has_calls = not branch.is_caught_up if self._is_check else branch.has_calls
        if not self._is_activation(identity) or not has_calls:
            await self.stop_at(identity)
        try:
            value = await make()
        except (Exception, SystemExit) as error:
            self._leave(branch, error)
            self._end(error)
            raise asyncio.CancelledError from None
        self._leave(branch)
        return value

    def enter(self, owner: Owner) -> None:
        """Notes that the code of the attempt or of an activation begins."""
        self._branch_of(owner.scope.path).scope = owner.scope


def _output_of(declaration: Declaration, outcome: Outcome) -> Any:
    text = to_json(outcome.content).decode() if outcome.content_type == TEXT else outcome.content or "null"
    try:
        return declaration.output.decode("the result", text)
    except InvalidInput:
        return ANY.decode("the result", text)
