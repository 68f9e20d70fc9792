"""A command that the app registers as a subagent."""

import shlex

from depute.records.commands import Argument, CommandSpec
from depute.records.errors import InvalidInput
from depute.records.options import Policy
from depute.records.plain import plain
from depute.tasks.client.context import Context
from depute.tasks.commands.command import run_command
from depute.tasks.commands.steering import as_line
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.subagents import Subagent

INPUT = "{input}"


class RegisteredCommand(Subagent[str | None, str]):
    kind = "command"

    def __init__(self, runtime: Runtime, name: str, policy: Policy, spec: CommandSpec, description: str | None) -> None:
        if INPUT in spec.argv[0] or any(INPUT in word and word != INPUT for word in spec.argv):
            raise InvalidInput(
                f"in the command {name}, {INPUT} must be a whole argument after the program, so that it stays data"
            )
        super().__init__(runtime, name, policy, self._run, Argument if INPUT in spec.argv else None)
        # Not its arguments, which may hold what a model should not see.
        self.description = description or f"Runs {shlex.quote(spec.argv[0])}, and returns its output."
        self._command = spec

    async def _run(self, ctx: Context, text: str | None) -> str:
        spec, resources = self._command, unwrap(ctx).resources
        stdin = None if INPUT in spec.argv else text
        changes = {
            "argv": [text if word == INPUT else word for word in spec.argv],
            "input": as_line(stdin, pty=True) if stdin and spec.pty else stdin,
            "writes": self._declaration.policy.isolation != "read_only",
        }
        command = await run_command(resources, spec.model_copy(update=changes), is_steered=spec.pty or stdin is None)
        return plain(command.printed.output) if spec.pty else command.printed.output
