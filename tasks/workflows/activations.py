"""Runs the activations of one wave, side by side, and journals each as it ends."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from pydantic_core import from_json

from depute.records.errors import RetryAfter
from depute.records.workflows import NodeOutcome, NodeState
from depute.tasks.client.blocking import with_context
from depute.tasks.client.context import Context
from depute.tasks.core.threads import call
from depute.tasks.engine.owner import Run
from depute.tasks.engine.steps import error_entry, try_with_retries
from depute.tasks.journal.journal import activation_identity, success_entry
from depute.tasks.workflows.graph import Goto, Node, Workflow
from depute.tasks.workflows.schedule import Ready

_DENIED = "depute.records.errors.Denied"


def node_state(outcomes: list[NodeOutcome]) -> NodeState:
    results = {outcome.result for outcome in outcomes}
    return "denial" if "denial" in results else "failure" if "failure" in results else "success"


class Wave:
    def __init__(
        self, run: Run, context: Context, workflow: Workflow[Any], label: int | str, ready: list[Ready], state: str
    ) -> None:
        self._state = state
        self._run, self._context, self._workflow, self._label, self._ready = run, context, workflow, label, ready
        self.causes: dict[tuple[str, int], BaseException] = {}
        """What failed activations raised, if that was in this process."""
        # The checkpoint of a wave with one activation is its record, and a journal entry would only double the wait.
        self._is_single = isinstance(label, int) and len(ready) == 1 and len(ready[0].items) == 1

    async def run(self, on_node_end: Callable[[str, NodeState], Awaitable[None]]) -> list[NodeOutcome]:
        """Every outcome, by node and then by item. It reports each node that ends while others still run."""
        if self._is_single:
            return [await self._activate(self._ready[0], 0)]
        outcomes: list[list[NodeOutcome]] = [[] for _ in self._ready]

        async def work(ready: Ready, indexes: Iterator[int], own: list[NodeOutcome]) -> None:
            for index in indexes:
                own.append(await self._activate(ready, index))
                if len(own) == len(ready.items) and len(self._ready) > 1:
                    await on_node_end(ready.node.name, node_state(own))

        tasks = []
        for ready, own in zip(self._ready, outcomes, strict=True):
            count = len(ready.items)
            indexes = iter(range(count))
            tasks += [
                asyncio.create_task(work(ready, indexes, own))
                for _ in range(min(ready.node._policy.concurrency or count, count))
            ]
        # A cancel reaches every task, and their clean-up is awaited too.
        for ending in await asyncio.gather(*tasks, return_exceptions=True):
            if ending is not None:
                raise ending
        return [outcome for own in outcomes for outcome in sorted(own, key=lambda outcome: outcome.index)]

    async def blame(self, outcome: NodeOutcome, error: Exception) -> NodeOutcome:
        """Turns a success whose update cannot be merged into a failure, so that a resume runs it again."""
        entry = await self._run.journal.write(
            activation_identity(self._label, outcome.node, outcome.index), error_entry(error)
        )
        return _outcome(outcome.node, outcome.index, entry)

    async def _activate(self, ready: Ready, index: int) -> NodeOutcome:
        run, node = self._run, ready.node
        identity = activation_identity(self._label, node.name, index)
        if (entry := run.journal.get(identity)) is not None:
            return _outcome(node.name, index, entry)
        self._heed_cancel()
        is_fragile = node._policy.recoveries == 0 and not ready.error
        if is_fragile:
            run.activity.pins += 1
            await run.lease.write(run.store.mark_uncertain, identity=identity, node=node.name)
        entry, cause = (
            (error_entry(ready.error), ready.error) if ready.error else await self._call(ready, index, identity)
        )
        if cause:
            self.causes[node.name, index] = cause
        if is_fragile:
            await run.lease.write(run.store.mark_uncertain, identity=identity, entry=entry.encode())
            run.journal.remember(identity, entry)
            run.activity.pins -= 1
        elif cause or not self._is_single:
            await run.journal.write(identity, entry)
        return _outcome(node.name, index, entry)

    def _heed_cancel(self) -> None:
        """A node may have swallowed the cancel, and nothing is to start after one."""
        if self._run.lease.is_stopping:
            raise asyncio.CancelledError

    async def _call(self, ready: Ready, index: int, identity: str) -> tuple[str, BaseException | None]:
        run, node, unused = self._run, ready.node, [ready.state]

        async def function() -> Any:
            self._heed_cancel()
            # A try that failed may have changed its copy.
            state = unused.pop() if unused else self._workflow._state.codec.decode("the state", self._state)
            return await call(with_context(node.function, self._context, state, *ready.items[index]))

        while True:
            try:
                return await try_with_retries(
                    run, f"node {node.name!r}", identity, function, lambda value: self._entry(node, value), node._policy
                )
            except RetryAfter as request:
                # Only this activation starts over: its siblings are not to be interrupted.
                await run.lease.write(run.store.cool_down, duration=round(request.seconds * 1000))
                await run.journal.forget_failures(identity)
                async with run.enter(identity):
                    await run.sleep_until(time.monotonic() + request.seconds * random.uniform(1, 1.25))

    def _entry(self, node: Node, value: object) -> str:
        goto, update = (value.nodes, value.update) if isinstance(value, Goto) else ([], value)
        self._workflow._program.check_goto(node, goto)
        state, settings = self._workflow._state, self._run.runtime.settings
        return success_entry({} if update is None else state.update("its update", update, settings), goto)


def _outcome(node: str, index: int, entry: str) -> NodeOutcome:
    parsed = from_json(entry)
    if "value" in parsed:
        return NodeOutcome(node=node, index=index, **parsed["value"])
    error = parsed["error"]
    result: NodeState = "denial" if _DENIED in error["lineage"] else "failure"
    return NodeOutcome(node=node, index=index, result=result, error=error["message"])
