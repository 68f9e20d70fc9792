"""Runs a claimed attempt's function, and stores what came of it."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from depute.records.attempts import Kind
from depute.records.errors import Conflict, Fenced, InvalidInput, RetryAfter, matches
from depute.records.names import milliseconds
from depute.records.options import backoff
from depute.records.outcomes import Outcome, describe, format_traceback
from depute.tasks.client.blocking import with_context
from depute.tasks.client.context import Context
from depute.tasks.commands.resources import Workbench
from depute.tasks.core.definitions import Continuation, Definition, Subagent
from depute.tasks.core.leases import persist
from depute.tasks.core.telemetry import attempt_span, link
from depute.tasks.core.threads import call
from depute.tasks.delivery.turns import Turn
from depute.tasks.engine.owner import Run
from depute.tasks.workflows.occurrence import run_workflow

Body = Callable[[Run, Any], Awaitable[Outcome]]
log = logging.getLogger("depute")


async def run_subagent(run: Run, subagent: Subagent[Any, Any], context: Callable[[Run], Context] = Context) -> Outcome:
    value = subagent._input.decode(f"the input of {subagent.name}", run.claim["attachment"])
    args = (value,) if subagent._parameters[1:] else ()
    output = await call(with_context(subagent.function, context(run), *args), see_out=True)
    what = f"the result of {subagent.name}"
    try:
        return Outcome.of_json(
            subagent._output.dump(what, subagent._output.validate(what, output, run.runtime.settings), None)
        )
    except InvalidInput as error:
        return Outcome.of_error(error, "invalid_result")


async def run_continuation(run: Run, continuation: Continuation) -> Outcome:
    turn = await Turn._continue(run)
    link(cause.trace_context for cause in turn.causes[1:])
    await call(with_context(continuation.function, turn), see_out=True)
    await turn._settle()
    return Outcome()


BODIES: dict[Kind, Body] = {
    "subagent": run_subagent,
    "command": run_subagent,
    "workflow": run_workflow,
    "turn": run_continuation,
}


async def execute(run: Run, definition: Definition, body: Body, vacate: Callable[[], None]) -> None:
    """`vacate` frees the slot. It is called as the last write is sent, so that the next claim shares its round trip."""
    lease, task = run.lease, asyncio.current_task()

    def interrupt() -> None:
        if lease.is_lost:
            vacate()
            run.activity.abandon(spare=task)
        if task:
            task.cancel()

    ending: Outcome | BaseException
    lease.on_news = interrupt
    try:
        if lease.is_lost or lease.is_stopping:
            raise asyncio.CancelledError
        if run.claim["generation"] > 1:
            await run.journal.load()
        if not run.claim.get("began"):
            await lease.write(run.store.begin)
        try:
            if "workspace" in run.claim or run.traits.worktree or run.traits.isolation == "worktree":
                await Workbench.of(run).enter_worktree()
            with attempt_span(run.claim, definition.name, run.traits.trace_context):
                ending = await body(run, definition)
        finally:
            if run.workbench:
                await run.workbench.close()
    except GeneratorExit:
        raise
    except BaseException as error:
        ending = error
    lease.on_news = None

    with suppress(Fenced, Conflict, asyncio.CancelledError):
        if lease.is_lost:
            return None
        if isinstance(ending, BaseException) and _is_retried(run, definition, ending):
            return await _retry(run, ending, vacate)
        run.activity.abandon(spare=task)
        outcome = ending if isinstance(ending, Outcome) else Outcome.of_error(ending)
        if outcome.error and not lease.is_stopping:
            log.warning("attempt %s of %s failed: %r", run.attempt_id, definition.name, outcome.error)
        vacate()
        await persist(run.store, partial(run.commit, outcome))


def _is_retried(run: Run, definition: Definition, error: BaseException) -> bool:
    policy = definition._policy
    has_retries = run.claim.get("retries_used", 0) < policy.retries
    return not run.lease.is_stopping and (
        isinstance(error, RetryAfter) or (has_retries and matches(error, policy.retry_on))
    )


async def _retry(run: Run, error: BaseException, vacate: Callable[[], None]) -> None:
    if isinstance(error, RetryAfter):
        cooldown, delay = milliseconds(error.seconds), error.seconds * random.uniform(1, 1.25) + 0.01
        await run.lease.write(run.store.cool_down, duration=cooldown)
    else:
        cooldown, delay = None, backoff(run.claim.get("retries_used", 0))
    log.info("attempt %s runs again in %.1f s: %r", run.attempt_id, delay, describe(error))
    await run.activity.finish_steps(run.runtime.settings.cancel_grace_seconds)
    run.activity.abandon(spare=asyncio.current_task())
    await run.journal.forget_failures()
    vacate()
    await run.lease.write(
        run.store.retry,
        delay=milliseconds(delay),
        traceback=format_traceback(error),
        reason="retry" if cooldown is None else "cooldown",
    )
