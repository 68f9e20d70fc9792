"""How each kind of attempt is run: its user's code, called with a context. A worker is given these."""

from functools import partial
from typing import Any

from depute.records.errors import InvalidInput
from depute.records.outcomes import Outcome
from depute.tasks.client.blocking import with_context
from depute.tasks.client.context import Context, ContextParts
from depute.tasks.client.turn import Turn
from depute.tasks.commands.resources import Resources
from depute.tasks.core.telemetry import link
from depute.tasks.core.threads import call
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.turns import open_continuation
from depute.tasks.engine.owner import Owner
from depute.tasks.engine.runner import Bodies
from depute.tasks.engine.subagents import ContinuationDeclaration, SubagentDeclaration
from depute.tasks.workflows.activations import NodeRunner
from depute.tasks.workflows.declarations import WorkflowDeclaration
from depute.tasks.workflows.occurrence import run_workflow


async def call_subagent(context: Context, subagent: SubagentDeclaration) -> Outcome:
    owner = unwrap(context).owner
    value = subagent.input.decode(f"the input of {subagent.name}", owner.assignment["attachment"])
    args = (value,) if subagent.takes_input else ()
    output = await call(with_context(context, subagent.definition.function, *args), see_out=True)
    what, codec = f"the result of {subagent.name}", subagent.output
    try:
        return Outcome.of_json(codec.dump(what, codec.validate(what, output, owner.runtime.settings), None))
    except InvalidInput as error:
        return Outcome.of_error(error, "invalid_result")


async def run_subagent(owner: Owner, subagent: SubagentDeclaration) -> Outcome:
    async with Resources(owner) as resources:
        return await call_subagent(Context(ContextParts.of(resources)), subagent)


async def run_continuation(owner: Owner, continuation: ContinuationDeclaration) -> Outcome:
    async with Resources(owner) as resources:
        inbox = await open_continuation(owner)
        link(cause.trace_context for cause in inbox.causes[1:])
        await call(with_context(Turn(ContextParts.of(resources, inbox)), continuation.function), see_out=True)
        await inbox.settle()
        return Outcome()


async def run_occurrence(owner: Owner, workflow: WorkflowDeclaration[Any]) -> Outcome:
    async with Resources(owner) as resources:
        parts = ContextParts.of(resources)
        return await run_workflow(NodeRunner(owner, parts.steps, partial(with_context, Context(parts))), workflow)


BODIES: Bodies = {
    "subagent": run_subagent,
    "command": run_subagent,
    "workflow": run_occurrence,
    "turn": run_continuation,
}
