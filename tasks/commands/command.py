"""A command from its start to its entry in the journal, and the handle that `ctx.exec` returns."""

import asyncio
import os
import shlex
from contextlib import closing, nullcontext
from typing import Any

from pydantic_core import to_json

from depute.records.commands import EXEC, CommandEnding, CommandSpec
from depute.records.errors import CommandFailed, Conflict, Denied, LimitExceeded, NotFound
from depute.records.names import check_text, clip
from depute.records.plain import plain
from depute.records.redaction import Redactor
from depute.tasks.commands.process import TERMINAL, Process, check_program
from depute.tasks.commands.recorder import Recorder
from depute.tasks.commands.steering import steering
from depute.tasks.commands.workbench import Workbench
from depute.tasks.run import Run
from depute.tasks.threads import spawn

_LABEL_BYTES = 256
_QUOTED_BYTES = 1500


class Command:
    """Its task counts as a step in flight, so whatever abandons the run's steps also kills the process group."""

    def __init__(self, run: Run, identity: str, spec: CommandSpec, is_steered: bool) -> None:
        self._run, self._identity, self._spec, self._is_steered = run, identity, spec, is_steered
        self._takes_input = spec.pty or spec.background or is_steered
        self._cwd = run.workspace / (spec.cwd or "")
        merged = os.environ | (TERMINAL if spec.pty else {}) | (spec.env or {})
        self._env = {name: value for name, value in merged.items() if value is not None}
        redactor = Redactor(os.environ, self._env)
        self._label = clip(redactor.redact(spec.label or shlex.join(spec.argv)), _LABEL_BYTES)
        self.process = Process(lambda data: self.recorder.feed(data), spec.pty)
        self.recorder: Recorder = Recorder(run, spec, redactor, self.process.answer, self._takes_input)
        self.ending: CommandEnding | None = None
        self.started = run.lease.loop.create_future()
        self._stopped: asyncio.Future[bool] = run.lease.loop.create_future()
        run.activity.pins += 1
        self.task = spawn(self._live())
        self.task.add_done_callback(self._unpin)

    def stop(self, *, is_journaled: bool = False) -> None:
        """Unless the function itself asked for it, a command that is stopped has not finished, and may run again."""
        if not self._stopped.done():
            self._stopped.set_result(is_journaled)

    async def send(self, data: bytes) -> bool:
        """Returns whether the process could still take it."""
        await self.process.until_room()
        if not self.process.takes_input:
            return False
        self.process.write(data)
        self.recorder.note_input(len(data))
        return True

    def _unpin(self, task: asyncio.Task[None]) -> None:
        self._run.activity.pins -= 1

    async def _live(self) -> None:
        run = self._run
        async with run.enter(self._identity):
            try:
                with closing(self.recorder), closing(self.process):
                    await self._start()
                    ending, is_journaled = await self._see_out()
            except (LimitExceeded, NotFound) as refusal:
                await run.journal.refuse(self._identity, refusal)
                return
            if is_journaled:
                failed = ending.exit_code or ending.timed_out or ending.was_killed
                await run.journal.write(self._identity, to_json({"error" if failed else "value": ending}).decode())
                self.ending = ending

    async def _start(self) -> None:
        spec, recorder = self._spec, self.recorder
        check_program(spec.argv[0], self._cwd, self._env)
        await Workbench.of(self._run).log.flush()
        facts = {"label": self._label, "cwd": clip(str(self._cwd), 4096)}
        await recorder.open(facts | ({"background_id": recorder.execution_id} if spec.background else {}))
        try:
            await self.process.start(spec.argv, self._cwd, self._env)
        except OSError as error:
            recorder.note(unknown_reason=f"it could not be started: {error.strerror}")
            await recorder.flush()
            raise LimitExceeded(f"this worker cannot start {self._label}: {error.strerror}") from None
        if spec.input:
            self.process.write(spec.input.encode())
        if not self._takes_input:
            self.process.close_input()
        self.started.set_result(None)

    async def _see_out(self) -> tuple[CommandEnding, bool]:
        process, recorder = self.process, self.recorder
        ends: list[asyncio.Future[Any]] = [process.exited, self._stopped]
        async with steering(self._run, self.send, self._spec.pty) if self._is_steered else nullcontext():
            await asyncio.wait(ends, timeout=self._spec.timeout, return_when=asyncio.FIRST_COMPLETED)
        is_stopped = self._stopped.done() and not process.exited.done()
        timed_out = not is_stopped and not process.exited.done()
        # Half of it, so that a cancelled attempt still has the time to record the exit.
        exit_code = await process.end(self._run.runtime.settings.cancel_grace_seconds / 2)
        process.close()
        recorder.feed(b"", final=True)
        recorder.note(process_status="exited", exit_code=exit_code)
        await recorder.flush()
        ending = CommandEnding(
            execution_id=recorder.execution_id,
            label=self._label,
            exit_code=exit_code,
            output=recorder.output,
            output_truncated=recorder.is_truncated,
            timed_out=timed_out,
            was_killed=is_stopped,
        )
        return ending, not is_stopped or self._stopped.result()


class ExecutionFacts:
    """What a command's handle knows without I/O, in async and in blocking code alike."""

    _source: Command | CommandEnding

    @property
    def _ending(self) -> CommandEnding | None:
        return self._source.ending if isinstance(self._source, Command) else self._source

    @property
    def execution_id(self) -> str:
        """Of its record in `session.executions`."""
        return (self._source.recorder if isinstance(self._source, Command) else self._source).execution_id

    @property
    def exit_code(self) -> int | None:
        """None while it runs, and minus the signal's number if one ended it."""
        return self._ending.exit_code if self._ending else None

    @property
    def output(self) -> str:
        """Its stdout and stderr so far. Past `max_output_bytes`, only the last 16 KiB."""
        return (self._source.recorder if isinstance(self._source, Command) else self._source).output

    @property
    def output_truncated(self) -> bool:
        source = self._source
        return source.recorder.is_truncated if isinstance(source, Command) else source.output_truncated


class Execution(ExecutionFacts):
    """A command that `ctx.exec` started. In a replay, one that had finished takes no input and needs no kill."""

    def __init__(self, run: Run, spec: CommandSpec, source: Command | CommandEnding) -> None:
        self._run, self._spec, self._source = run, spec, source
        self._is_input_closed = not spec.background

    def __repr__(self) -> str:
        return f"<Execution {self.execution_id}>"

    async def send(self, text: str) -> None:
        """Writes the text, as it is, to its input. Once it has exited this does nothing."""
        check_text("the input", text, self._run.runtime.settings.max_value_bytes, "max_value_bytes")
        if self._is_input_closed:
            raise Conflict("its input is closed; start it with background=True, and send before you wait")
        if isinstance(self._source, Command):
            await self._source.send(text.encode())

    async def wait(self) -> int:
        """Closes its input, unless that is a terminal, and returns its exit code.

        Raises `TimeoutError` if it ran past its timeout, and with `check` `CommandFailed` if it failed by itself.
        """
        self._is_input_closed = not self._spec.pty
        if isinstance(self._source, Command):
            self._source.process.close_input()
        return await self._verdict()

    async def kill(self) -> None:
        """Ends its process group: with SIGTERM, and after half of the cancel grace with SIGKILL."""
        if isinstance(self._source, Command):
            self._source.stop(is_journaled=True)
        await self._until_ended()

    async def _until_ended(self) -> CommandEnding:
        if isinstance(self._source, Command):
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
    if not run.journal.get(identity):
        command = Workbench.of(run).command(identity, lambda: Command(run, identity, spec, is_steered))
        try:
            await asyncio.wait([command.started, command.task], return_when=asyncio.FIRST_COMPLETED)
            if command.started.done():
                execution = Execution(run, spec, command)
                if not spec.background:
                    await execution._verdict()
                return execution
        except asyncio.CancelledError:
            command.stop()
            await asyncio.wait([command.task])
            raise
        command.task.result()
    entry = run.journal.read(identity)
    execution = Execution(run, spec, CommandEnding.model_validate(entry.get("value") or entry["error"]))
    if not spec.background:
        await execution._verdict()
    return execution
