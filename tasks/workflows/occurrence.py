"""One occurrence of a run: wave after wave from its latest checkpoint, each committed as the next."""

import random
import re
from collections.abc import Container
from functools import partial
from itertools import groupby
from typing import Any, NoReturn

from pydantic_core import from_json, to_json

from depute.records.deltas import diff
from depute.records.errors import InvalidInput, LimitExceeded
from depute.records.names import clip, milliseconds
from depute.records.outcomes import MAX_ERROR_BYTES, Outcome, format_traceback
from depute.records.prompt import MAX_EXPORT_BYTES
from depute.records.redaction import redact_error
from depute.records.states import BadUpdate
from depute.records.workflows import NodeOutcome, NodeState
from depute.store.bindings.runs import News
from depute.store.packing import bulky
from depute.store.store import present
from depute.tasks.core.threads import is_blocking
from depute.tasks.engine.owner import Owner
from depute.tasks.journal.entries import Value
from depute.tasks.journal.inheritance import overspent
from depute.tasks.journal.scopes import SNAPSHOT
from depute.tasks.workflows.activations import NodeRunner, Wave, node_state
from depute.tasks.workflows.declarations import WorkflowDeclaration
from depute.tasks.workflows.history import Frame, RunView, frame_at
from depute.tasks.workflows.schedule import Ready, Schedule
from depute.tasks.workflows.starting import program_of

_LEAST_BYTES_BETWEEN_WHOLES = 4096
_SWEEPS_BETWEEN_TRIES = 2
_FITTED_STATE = "/#state"
# Those of the nodes that always run. They hold what the failed node left half done.
_SNAPSHOT_AFTER_FAILURE = re.compile(rf"/\d+-.*{SNAPSHOT}", re.DOTALL)


async def open_run(owner: Owner) -> RunView | Outcome:
    """Reads the run and readies its journal, which says what files to put back. An outcome if it cannot go on."""
    view = await owner.store.persist(partial(owner.store.read_run, run_id=owner.origin_id, full=True))
    if "uncertain" in view:
        nodes = ", ".join(map(repr, sorted(set(view["uncertain"].values()))))
        error = f"HostProcessLost: node {nodes} was interrupted and has recoveries=0; check its effect, then resume"
        return Outcome("failed", "error", "host_process_lost", error=clip(error, MAX_ERROR_BYTES))
    if view.get("resumed"):
        await owner.journal.load()
        await owner.journal.restart()
        await owner.journal.forget(list(filter(_SNAPSHOT_AFTER_FAILURE.fullmatch, owner.journal.entries)))
    return view


async def forgive_overspending(owner: Owner) -> None:
    """Clears the charges that stopped an earlier occurrence, since this one has a budget of its own.

    Every owner does it, because a format 1 worker may have begun the occurrence and left them.
    """
    for identity in overspent(owner.journal.entries):
        await owner.journal.record(identity, Value.of(None), replace=True)


async def run_workflow(runner: NodeRunner, workflow: WorkflowDeclaration[Any], view: RunView) -> Outcome:
    owner = runner.owner
    frame = await owner.store.persist(partial(frame_at, owner.store, owner.origin_id, view["head"]))
    try:
        _check_nodes(workflow, view, frame)
        state = await _fitted_state(owner, workflow, frame)
    except InvalidInput as error:
        await _leave_to_another_revision(owner, error)
    return await Occurrence(runner, workflow, view, frame, state).run()


def _check_nodes(workflow: WorkflowDeclaration[Any], view: RunView, frame: Frame) -> None:
    begun = {*frame.ended, *(name for name, state in view["nodes"].items() if state == "running")}
    if missing := sorted(begun - set(workflow.program.nodes)):
        raise InvalidInput(f"this worker's revision of {workflow.name} has no node {', '.join(map(repr, missing))}")


async def _fitted_state(owner: Owner, workflow: WorkflowDeclaration[Any], frame: Frame) -> str:
    """The stored state with this revision's defaults. Those are journaled, as a factory gives others in a replay."""
    codec, what = workflow.state.codec, f"the stored state, in this worker's revision of {workflow.name},"
    entry = owner.journal.entries.get(_FITTED_STATE)
    known = entry.parsed() if isinstance(entry, Value) else frame.state
    text = codec.dump(what, codec.decode(what, to_json(known).decode()), None)
    state = from_json(text)
    # Only once for each field, since a set has another order in each process.
    if state.keys() - known.keys() if entry else state != known:
        await owner.journal.record(_FITTED_STATE, Value(text), replace=True)
    return text


async def _leave_to_another_revision(owner: Owner, error: InvalidInput) -> NoReturn:
    delay = milliseconds(owner.runtime.settings.sweep_seconds * _SWEEPS_BETWEEN_TRIES * random.uniform(0.5, 1))
    detail = clip(redact_error(str(error)), 512)
    await owner.lease.write(owner.store.retry, delay=delay, reason="revision", detail=detail)
    await owner.lease.stop("lost")


def _label(outcome: NodeOutcome, workflow: WorkflowDeclaration[Any]) -> str:
    item = f" (item {outcome.index})" if workflow.program.nodes[outcome.node].policy.each else ""
    return f"node {outcome.node!r}{item}"


def _stored(outcome: NodeOutcome) -> dict[str, Any]:
    return outcome.model_dump(exclude_defaults=True)


def _actions(wave: Wave, outcomes: list[NodeOutcome], first: int) -> list[dict[str, Any]]:
    return [
        _stored(outcome) | {"ordinal": ordinal, "stamp": wave.stamps[outcome.node, outcome.index]}
        for ordinal, outcome in enumerate(outcomes, first)
    ]


class Occurrence:
    def __init__(
        self, runner: NodeRunner, workflow: WorkflowDeclaration[Any], view: RunView, frame: Frame, state: str
    ) -> None:
        self._runner, self._owner, self._workflow = runner, runner.owner, workflow
        self._program, self._type, self._settings = workflow.program, workflow.state, self._owner.runtime.settings
        self._text = state
        self._spare: list[Any] = []
        self._grown: Container[str] = ()
        """Lists in the state that have only been appended to since it was stored."""
        self._state: dict[str, Any] = from_json(self._text)
        self._stored_state, self._bytes_since_whole = frame.state, frame.bytes_since_whole
        self._wave, self._actions, self._number = view["waves"], view["actions"], view["occurrence"]
        self._schedule = Schedule(self._program, frame.ended, self._settings.max_fan_out)
        self._running: dict[str, None] = {}
        self._wave_size = 0

    async def run(self) -> Outcome:
        write, store, schedule = self._owner.lease.write, self._owner.store, self._schedule
        ready = self._plan()
        await write(store.advance, program=program_of(self._workflow.graph, schedule.ended), **self._news({}, ready))
        while ready:
            wave = Wave(self._runner, self._workflow, self._wave, ready, self._text)
            outcomes = await self._merge(wave, await wave.run(self._show_node))
            if failures := self._failures(outcomes):
                return await self._fail(wave, outcomes, failures)
            self._end_nodes(outcomes)
            schedule.go_to({target for outcome in outcomes for target in outcome.goto})
            changes = schedule.take_changes()
            body, is_whole = self._body(changes, _actions(wave, outcomes, self._actions))
            self._actions += len(outcomes)
            self._wave += 1
            ready = self._plan()
            await write(
                store.checkpoint,
                kind="action",
                wave=self._wave - 1,
                body=bulky(body),
                is_whole=is_whole,
                actions=self._actions,
                position=outcomes[-1].node,
                **self._news(changes, ready),
            )
            self._owner.journal.clear()
        await self._close({"nodes": schedule.changes, "aside": diff(self._stored_state, self._state)})
        return Outcome.of_json(self._text)

    def _ready(self) -> list[Ready]:
        return self._schedule.next_wave(self._copy)

    def _copy(self) -> Any:
        return self._spare.pop() if self._spare else self._type.codec.decode("the state", self._text)

    def _plan(self) -> list[Ready]:
        ready = self._ready()
        if self._wave < self._settings.max_waves:
            return ready
        limit = LimitExceeded(f"a run may have {self._settings.max_waves:,} waves (max_waves); does a Goto never stop?")
        return [one._replace(items=[()], error=limit) for one in ready]

    def _news(self, changes: dict[str, NodeState], ready: list[Ready]) -> News:
        self._running = dict.fromkeys(one.node.name for one in ready)
        news = News(nodes=changes | self._schedule.changes | dict.fromkeys(self._running, "running"))
        news["progress"] = self._progress(len(self._schedule.ended))
        if limits := [one.node.policy.recoveries for one in ready if one.node.policy.recoveries]:
            news["recoveries"] = min(limits)
        news["blocking"] = [one.node.name for one in ready if is_blocking(one.node.definition.function)]
        self._wave_size = len(ready)
        return news

    def _progress(self, completed: int) -> dict[str, Any]:
        return present(completed=completed, total=len(self._program.nodes), active=next(iter(self._running), None))

    async def _show_node(self, name: str, state: NodeState) -> None:
        del self._running[name]
        if self._running:
            progress = self._progress(len(self._schedule.ended) + self._wave_size - len(self._running))
            await self._owner.lease.write(self._owner.store.advance, nodes={name: state}, progress=progress)

    def _failures(self, outcomes: list[NodeOutcome]) -> list[NodeOutcome]:
        """The outcomes that fail their wave."""
        nodes, is_runaway = self._program.nodes, self._wave >= self._settings.max_waves
        return [one for one in outcomes if one.error and (is_runaway or not nodes[one.node].policy.allow_failure)]

    async def _merge(self, wave: Wave, outcomes: list[NodeOutcome]) -> list[NodeOutcome]:
        """Moves the state on, unless the wave fails. An update that cannot be merged fails its activation."""
        while not self._failures(outcomes) and any(outcome.update for outcome in outcomes):
            updates = [(_label(outcome, self._workflow), outcome.update) for outcome in outcomes]
            try:
                merged = self._type.merge(self._state, updates, self._settings)
            except BadUpdate as error:
                outcomes[error.writer] = await wave.blame(outcomes[error.writer], InvalidInput(str(error)))
            else:
                self._grown = merged.grown if self._state is self._stored_state else ()
                self._text, self._state, self._spare = merged.text, merged.plain, merged.spare
                break
        return outcomes

    def _end_nodes(self, outcomes: list[NodeOutcome]) -> None:
        for name, own in groupby(outcomes, key=lambda outcome: outcome.node):
            self._schedule.end(name, node_state(list(own)))

    def _body(self, changes: dict[str, NodeState], stored: list[dict[str, Any]]) -> tuple[bytes, bool]:
        ended = self._schedule.ended
        is_whole = self._bytes_since_whole > max(len(self._text) + 32 * len(ended), _LEAST_BYTES_BETWEEN_WHOLES)
        if is_whole:
            body = to_json({"state": self._state, "nodes": ended, "outcomes": stored})
        else:
            delta = diff(self._stored_state, self._state, self._grown)
            body = to_json({"delta": delta, "nodes": changes, "outcomes": stored})
        self._stored_state = self._state
        self._bytes_since_whole = 0 if is_whole else self._bytes_since_whole + len(body)
        return body, is_whole

    async def _fail(self, wave: Wave, outcomes: list[NodeOutcome], failures: list[NodeOutcome]) -> Outcome:
        """Fails the run. The failed checkpoint keeps no node's end, so a resume or a restore finds the same wave."""
        first, schedule = failures[0], self._schedule
        body = {
            "outcomes": _actions(wave, outcomes, self._actions),
            "failed_node": first.node,
            "failed_ordinal": self._actions + outcomes.index(first),
        }
        self._end_nodes(outcomes)
        completed = len(schedule.ended) - len({failure.node for failure in failures})
        schedule.block()
        self._running = {}
        await self._owner.lease.write(
            self._owner.store.checkpoint,
            kind="failed",
            wave=self._wave,
            body=bulky(to_json(body)),
            nodes=schedule.take_changes(),
            progress=self._progress(completed),
        )
        late = await self._run_always_nodes()
        await self._close(
            {"outcomes": list(map(_stored, late)), "aside": diff(self._stored_state, self._state)}, completed
        )
        is_denial = any(outcome.result == "denial" for outcome in failures + self._failures(late))
        cause = wave.causes.get((first.node, first.index))
        return Outcome(
            "failed",
            "error",
            "denied" if is_denial else "execution_error",
            error=clip(f"{_label(first, self._workflow)} failed: {first.error}", MAX_ERROR_BYTES),
            traceback=format_traceback(cause) if cause is not None else None,
        )

    async def _run_always_nodes(self) -> list[NodeOutcome]:
        """Runs the `always` nodes, and ignores their Gotos. Their waves commit together in the terminal checkpoint."""
        late: list[NodeOutcome] = []
        while ready := self._ready():
            await self._owner.lease.write(self._owner.store.advance, **self._news({}, ready))
            label = f"{self._wave}-{self._number}-{len(late)}"
            wave = Wave(self._runner, self._workflow, label, ready, self._text)
            outcomes = await self._merge(wave, await wave.run(self._show_node))
            self._end_nodes(outcomes)
            late += outcomes
        return late

    async def _close(self, body: dict[str, Any], completed: int | None = None) -> None:
        exports = {}
        for name in self._workflow.graph.exports:
            value = self._state.get(name)
            text = value if isinstance(value, str) else to_json(value).decode()
            exports[name] = {"text": clip(text, MAX_EXPORT_BYTES), "size": len(text.encode())}
        self._running = {}
        await self._owner.lease.write(
            self._owner.store.advance,
            closing=bulky(to_json(body)),
            exports=to_json(exports),
            nodes=self._schedule.changes,
            progress=self._progress(len(self._schedule.ended) if completed is None else completed),
        )
