"""A command that the app registers as a subagent."""

import shlex
from functools import cached_property
from typing import Any

from depute.records.commands import Argument, CommandSpec
from depute.records.errors import InvalidInput
from depute.records.options import Policy
from depute.records.plain import plain
from depute.records.values import Codec, codec_for
from depute.tasks.client.context import Context
from depute.tasks.commands.command import run_command
from depute.tasks.commands.steering import as_line
from depute.tasks.core.definitions import Subagent

INPUT = "{input}"


class RegisteredCommand(Subagent[str | None, str]):
    kind = "command"

    def __init__(self, name: str, policy: Policy, spec: CommandSpec, description: str | None) -> None:
        if INPUT in spec.argv[0] or any(INPUT in word and word != INPUT for word in spec.argv):
            raise InvalidInput(
                f"in the command {name}, {INPUT} must be a whole argument after the program, so that it stays data"
            )
        super().__init__(name, policy, self._run)
        # Not its arguments, which may hold what a model should not see.
        self.description = description or f"Runs {shlex.quote(spec.argv[0])}, and returns its output."
        self._command = spec

    @cached_property
    def _input(self) -> Codec[Any]:
        return codec_for(Argument if INPUT in self._command.argv else str | None)

    async def _run(self, ctx: Context, text: str | None) -> str:
        spec, run = self._command, ctx._run
        stdin = None if INPUT in spec.argv else text
        changes = {
            "argv": [text if word == INPUT else word for word in spec.argv],
            "input": as_line(stdin, pty=True) if stdin and spec.pty else stdin,
            "writes": self._policy.isolation != "read_only",
        }
        execution = await run_command(run, spec.model_copy(update=changes), is_steered=spec.pty or stdin is None)
        return plain(execution.output) if spec.pty else execution.output
