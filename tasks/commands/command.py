"""`ctx.exec`, and the handle that it returns."""

import asyncio

from depute.records.commands import EXEC, CommandEnding, CommandSpec
from depute.records.errors import CommandFailed, Conflict, Denied
from depute.records.names import check_text
from depute.records.plain import plain
from depute.tasks.commands.live import LiveCommand
from depute.tasks.commands.recorder import Recorder
from depute.tasks.commands.resources import Workbench
from depute.tasks.engine.owner import Run

_QUOTED_BYTES = 1500


class ExecutionFacts:
    """What a command's handle knows without I/O, in async and in blocking code alike."""

    _source: LiveCommand | CommandEnding

    @property
    def _ending(self) -> CommandEnding | None:
        return self._source.ending if isinstance(self._source, LiveCommand) else self._source

    @property
    def _printed(self) -> Recorder | CommandEnding:
        return self._source.recorder if isinstance(self._source, LiveCommand) else self._source

    @property
    def execution_id(self) -> str:
        """Of its record in `session.executions`."""
        return self._printed.execution_id

    @property
    def exit_code(self) -> int | None:
        """None while it runs, and minus the signal's number if one ended it."""
        return self._ending.exit_code if self._ending else None

    @property
    def output(self) -> str:
        """Its stdout and stderr so far. Past `max_output_bytes`, only the last 16 KiB."""
        return self._printed.output

    @property
    def output_truncated(self) -> bool:
        """Whether `output` is only the end of what it printed."""
        return self._printed.output_truncated


class Execution(ExecutionFacts):
    """A command that `ctx.exec` started. In a replay, one that had finished takes no input and needs no kill."""

    def __init__(self, run: Run, spec: CommandSpec, source: LiveCommand | CommandEnding) -> None:
        self._run, self._spec, self._source = run, spec, source
        self._is_input_closed = not spec.background

    def __repr__(self) -> str:
        return f"<Execution {self.execution_id}>"

    async def send(self, text: str) -> None:
        """Writes the text, as it is, to its input. Once it has exited this does nothing."""
        check_text("the input", text, self._run.runtime.settings.max_value_bytes, "max_value_bytes")
        if self._is_input_closed:
            raise Conflict("its input is closed; start it with background=True, and send before you wait")
        if isinstance(self._source, LiveCommand):
            await self._source.send(text.encode())

    async def wait(self) -> int:
        """Closes its input, unless that is a terminal, and returns its exit code.

        Raises `TimeoutError` if it ran past its timeout, and with `check` `CommandFailed` if it failed by itself.
        """
        self._is_input_closed = not self._spec.pty
        if isinstance(self._source, LiveCommand):
            self._source.process.close_input()
        return await self._verdict()

    async def kill(self) -> None:
        """Ends its process group: with SIGTERM, and after half of the cancel grace with SIGKILL."""
        if isinstance(self._source, LiveCommand):
            self._source.stop(is_journaled=True)
        await self._until_ended()

    async def _until_ended(self) -> CommandEnding:
        if isinstance(self._source, LiveCommand):
            await asyncio.shield(self._source.task)
        if not self._ending:
            raise asyncio.CancelledError
        return self._ending

    async def _verdict(self) -> int:
        ending = await self._until_ended()
        if ending.timed_out:
            raise TimeoutError(f"{ending.label} was ended after {self._spec.timeout} s{_quote(ending)}")
        if ending.exit_code and self._spec.check and not ending.was_killed:
            message = f"{ending.label} exited with code {ending.exit_code}{_quote(ending)}"
            raise CommandFailed(message, ending.execution_id, ending.exit_code, ending.output)
        return ending.exit_code


def _quote(ending: CommandEnding) -> str:
    end = plain(ending.output[-4 * _QUOTED_BYTES :]).encode()[-_QUOTED_BYTES:].decode(errors="ignore").strip()
    return f"; its output ends:\n{end}" if end else ""


async def run_command(run: Run, spec: CommandSpec, *, is_steered: bool = False) -> Execution:
    """With `is_steered`, the attempt's steering messages are the command's input."""
    run.traits.require(EXEC)
    if spec.writes and run.traits.read_only:
        raise Denied(
            "this attempt is read_only, so it cannot run a command that writes; pass writes=False if it only reads"
        )
    identity = run.identify("exec", [spec.argv, spec.cwd, spec.env, spec.input, spec.pty, spec.background], spec.key)
    command = None if run.journal.get(identity) else Workbench.of(run).command(identity, spec, is_steered)
    try:
        if command and await command.has_started():
            execution = Execution(run, spec, command)
        else:  # an earlier run finished it, or it was refused, which the journal raises
            entry = run.journal.read(identity)
            execution = Execution(run, spec, CommandEnding.model_validate(entry.get("value") or entry["error"]))
        if not spec.background:
            await execution._verdict()
    except asyncio.CancelledError:
        if command:
            command.stop()
            await asyncio.wait([command.task])
        raise
    return execution
