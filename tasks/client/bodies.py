"""How each kind of attempt is run: its user's code, called with a context. A worker is given these."""

from functools import partial
from typing import Any

from depute.records.encoding.surveys import Limit
from depute.records.errors import InvalidInput, LimitExceeded
from depute.records.outcomes import Outcome
from depute.records.settings import Settings
from depute.tasks.client.blocking import with_context
from depute.tasks.client.context import Context, ContextParts
from depute.tasks.client.turn import Turn
from depute.tasks.commands.resources import Resources
from depute.tasks.core.telemetry import link
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.retry_journal import inherit
from depute.tasks.delivery.turns import open_continuation
from depute.tasks.engine.iterations import iteration
from depute.tasks.engine.owner import Owner
from depute.tasks.engine.runner import Bodies
from depute.tasks.engine.subagents import ContinuationDeclaration, SubagentDeclaration
from depute.tasks.workflows.activations import NodeRunner
from depute.tasks.workflows.declarations import WorkflowDeclaration
from depute.tasks.workflows.occurrence import forgive_overspending, open_run, run_workflow

_FAR_PAST_FACTOR = 4


async def call_subagent(context: Context, subagent: SubagentDeclaration) -> Outcome:
    owner = unwrap(context).owner
    value = subagent.input.decode(f"the input of {subagent.name}", owner.assignment["attachment"])
    args = (value,) if subagent.takes_input else ()
    async with iteration(owner):
        output = await owner.run_in_order(with_context(context, subagent.definition.function, *args), see_out=True)
    return _outcome_of(subagent, output, owner.runtime.settings)


def _outcome_of(subagent: SubagentDeclaration, output: object, settings: Settings) -> Outcome:
    """Encodes a result. One that is past `max_artifact_bytes` is dumped for its preview, unless it is far past."""
    most = max(_FAR_PAST_FACTOR * settings.max_artifact_bytes, settings.inline_result_bytes, settings.max_value_bytes)
    limit = Limit(most, f"far more than max_artifact_bytes, which is {settings.max_artifact_bytes:,}", LimitExceeded)
    what, codec, function = f"the result of {subagent.name}", subagent.output, subagent.definition.function
    try:
        # A result that its type cannot read is still of use to whoever reads its JSON.
        return Outcome.of_json(codec.encode(what, output, settings, limit=limit, source=function, must_decode=False))
    except InvalidInput as error:
        return Outcome.of_error(error, "invalid_result")
    except LimitExceeded as error:
        return Outcome.of_error(error, "artifact_quota")


async def _load_inheritance(owner: Owner) -> None:
    if source := owner.assignment.get("inherits"):
        await inherit(owner, source)
        await owner.journal.load()
        owner.is_loaded = True


async def run_subagent(owner: Owner, subagent: SubagentDeclaration) -> Outcome:
    await _load_inheritance(owner)
    async with Resources(owner) as resources:
        return await call_subagent(Context(ContextParts.of(resources)), subagent)


async def run_continuation(owner: Owner, continuation: ContinuationDeclaration) -> Outcome:
    await _load_inheritance(owner)
    async with Resources(owner) as resources:
        inbox = await open_continuation(owner, resources.on_read)
        if "origin_id" in owner.assignment:
            await inbox.claim_again()
        link(cause.trace_context for cause in inbox.causes[0 if inbox.inputs else 1 :])
        turn = Turn(ContextParts.of(resources, inbox))
        await owner.run_in_order(with_context(turn, continuation.function), see_out=True)
        await inbox.settle()
        return Outcome()


async def run_occurrence(owner: Owner, workflow: WorkflowDeclaration[Any]) -> Outcome:
    if isinstance(run := await open_run(owner), Outcome):
        return run
    await forgive_overspending(owner)
    async with Resources(owner) as resources:
        parts = ContextParts.of(resources)
        return await run_workflow(NodeRunner(owner, parts.steps, partial(with_context, Context(parts))), workflow, run)


BODIES: Bodies = {
    "subagent": run_subagent,
    "command": run_subagent,
    "workflow": run_occurrence,
    "turn": run_continuation,
}
