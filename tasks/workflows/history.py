"""Reading a run from its checkpoints.

A checkpoint's body holds either the whole `state` and all `nodes` that have ended, or a `delta` and the nodes
that changed. A whole one is written once the bodies since the last outweigh it, so a read is never much longer
than the state. A terminal body may hold an `aside`: what `always` nodes wrote after a failure, which shows
until the failed wave is retried on the state that it had.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from depute.records.changes import ChangeSet
from depute.records.cursors import read_cursor, write_cursor
from depute.records.deltas import diff, patch
from depute.records.errors import Conflict, InvalidInput, NotFound
from depute.records.workflows import Checkpoint, Graph, HistoryPage, NodeState, RunStatus
from depute.store.reading import read_checkpoints
from depute.store.store import Store

RunView = dict[str, Any]
_CHANGES_PAGE = 30


@dataclass
class Frame:
    """A run as it stands at one checkpoint. Reading on changes it in place, but never a state in it."""

    header: dict[str, Any] = field(default_factory=dict)
    body: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    """What the next wave starts from."""
    shown: dict[str, Any] = field(default_factory=dict)
    ended: dict[str, NodeState] = field(default_factory=dict)
    bytes_since_whole: int = 0

    def apply(self, header: str, body: str) -> None:
        self.header, self.body = from_json(header), from_json(body)
        if "state" in self.body:
            self.state, self.ended, self.bytes_since_whole = self.body["state"], {}, 0
        else:
            self.state = patch(self.state, self.body.get("delta"))
            self.bytes_since_whole += len(body)
        if self.header["kind"] in ("initial", "action", "failed"):
            self.shown = self.state
        elif "aside" in self.body:
            self.shown = patch(self.state, self.body["aside"])
        for name, state in self.body.get("nodes", {}).items():
            if state == "pending":
                self.ended.pop(name, None)
            else:
                self.ended[name] = state


async def _frames(store: Store, run_id: str, first: int, last: int) -> AsyncIterator[Frame]:
    frame = Frame()
    while (done := frame.header.get("sequence")) != last:
        async for header, body in read_checkpoints(
            store, run_id, first if done is None else done + 1, last, done is None
        ):
            frame.apply(header, body)
            if frame.header["sequence"] >= first:
                yield frame
        if frame.header.get("sequence") == done:
            raise Conflict(f"Redis lost checkpoints of run {run_id} while they were read; try again")


async def frame_at(store: Store, run_id: str, sequence: int) -> Frame:
    return [frame async for frame in _frames(store, run_id, sequence, sequence)].pop()


async def checkpoints(store: Store, run: RunView, first: int, last: int) -> list[Checkpoint]:
    found, before = [], dict[str, Any]()
    async for frame in _frames(store, run["run_id"], max(first - 1, 0), last):
        header, state = frame.header, frame.shown
        if header["sequence"] >= first:
            derived = {
                "run": run["run_id"],
                "workflow": run["workflow"],
                "lineage": run.get("lineage"),
                "action_ordinal": header["actions"] - 1 if header["actions"] else None,
                "state": state,
                "changed": [name for name in state if name not in before or diff(before[name], state[name])],
            }
            found.append(Checkpoint.model_validate(frame.body | header | derived))
        before = state
    return found


async def select(store: Store, run_id: str, kind: str, value: int | None) -> Checkpoint:
    sequence = value
    if kind == "action" and value is not None:
        sequence = await store.find_action(run_id=run_id, ordinal=value)
    run = await store.read_run(run_id=run_id)  # after the search, which may find a newer head
    if kind == "latest":
        sequence = run["head"]
    if sequence is not None and sequence <= run["head"]:
        [checkpoint] = await checkpoints(store, run, sequence, sequence)
        if kind != "action" or any(outcome.ordinal == value for outcome in checkpoint.outcomes):
            return checkpoint
    raise NotFound(f"run {run_id} has no checkpoint with {kind} {value}; its history lists those that it has")


async def history(store: Store, run_id: str, cursor: str | None, limit: int) -> HistoryPage:
    most = (await store.fresh_settings()).max_history_page
    if type(limit) is not int or not 1 <= limit <= most:
        raise InvalidInput(f"a page of history holds 1 to {most:,} checkpoints (max_history_page), not {limit!r:.40}")
    scope = ("checkpoints", store.settings.namespace, run_id)
    place = None if cursor is None else read_cursor(scope, cursor, [2])
    run = await store.read_run(run_id=run_id)
    first, head = place or (0, run["head"])
    if not first <= head <= run["head"]:  # a failover or a restored backup may have lost its newest checkpoints
        raise InvalidInput(f"this cursor points past the last checkpoint of run {run_id}; pass none to start over")
    last = min(first + limit - 1, head)
    following = write_cursor(scope, last + 1, head) if last < head else None
    return HistoryPage(checkpoints=await checkpoints(store, run, first, last), next=following)


async def changes(store: Store, run_id: str, cursor: str | None = None) -> tuple[list[ChangeSet], str | None]:
    """What a run's checkpoints changed, newest first, and the cursor of older ones."""
    scope = ("changes", store.settings.namespace, run_id)
    run = await store.read_run(run_id=run_id)
    last = run["head"] if cursor is None else min(read_cursor(scope, cursor)[0], run["head"])
    first = max(last - _CHANGES_PAGE + 1, 0)
    found = await checkpoints(store, run, max(first - 1, 0), last)
    befores = [{}, *(checkpoint.state for checkpoint in found)]
    page = [ChangeSet.of(one, before) for one, before in zip(found, befores, strict=False) if one.sequence >= first]
    return page[::-1], write_cursor(scope, first - 1) if first else None


async def status(store: Store, run_id: str) -> RunStatus:
    run = await store.read_run(run_id=run_id, full=True)
    graph = Graph.model_validate_json(run["attachment"])
    state = (await frame_at(store, run_id, run["head"])).shown if graph.exports else {}
    derived = {
        "graph": graph,
        "nodes": {node.name: run["nodes"][node.name] for node in graph.nodes},
        "uncertain": sorted(set(run.get("uncertain", {}).values())) if "outcome" in run else [],
        "exports": {name: state[name] for name in graph.exports if name in state},
    }
    return RunStatus.model_validate(run | derived)
