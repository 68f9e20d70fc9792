"""All that one run has going on its worker beside its function. A run that needs none of it has no workbench."""

import asyncio
from functools import cached_property

from depute.records.commands import CommandSpec
from depute.tasks.commands.live import LiveCommand
from depute.tasks.commands.worktrees import Checkout
from depute.tasks.commands.writers import Log
from depute.tasks.engine.owner import Run


class Workbench:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._commands: dict[str, LiveCommand] = {}
        self._checkout: Checkout | None = None

    @classmethod
    def of(cls, run: Run) -> "Workbench":
        run.workbench = run.workbench or cls(run)
        return run.workbench

    @cached_property
    def log(self) -> Log:
        return Log(self._run)

    def command(self, identity: str, spec: CommandSpec, is_steered: bool) -> LiveCommand:
        """A step that is tried again finds the background command of its last try, and does not start a second."""
        if identity not in self._commands:
            self._commands[identity] = LiveCommand(self._run, self.log, identity, spec, is_steered)
            self._commands[identity].task.add_done_callback(lambda _: self._commands.pop(identity))
        return self._commands[identity]

    async def enter_worktree(self) -> None:
        checkout = Checkout(self._run)
        await checkout.enter()
        self._checkout = checkout

    async def leave_scope(self) -> None:
        """A replay skips a finished step or activation. So its lines are stored now, and a node's commands end."""
        if not self._run.is_in_step:
            await self._stop_commands(self._run.scope.path)
        await self.log.flush()

    async def close(self) -> None:
        """Before the run's last write. With the lease lost nothing can be stored, and the commands are killed."""
        if self._run.lease.is_lost:
            return
        await self._stop_commands()
        await self.log.close()
        if self._checkout:
            await self._checkout.note_commit()

    async def _stop_commands(self, path: str = "") -> None:
        if commands := [command for identity, command in self._commands.items() if identity.startswith(f"{path}/")]:
            for command in commands:
                command.stop()
            await asyncio.wait([command.task for command in commands])
