"""All that one run has going on its worker beside its function. A run that needs none of it has no workbench."""

from functools import cached_property
from typing import TYPE_CHECKING

from depute.tasks.commands.writers import Log

if TYPE_CHECKING:
    from depute.tasks.run import Run


class Workbench:
    def __init__(self, run: "Run") -> None:
        self._run = run

    @classmethod
    def of(cls, run: "Run") -> "Workbench":
        run.workbench = run.workbench or cls(run)
        return run.workbench

    @cached_property
    def log(self) -> Log:
        return Log(self._run)

    async def close(self) -> None:
        """Before the run's last write."""
        if not self._run.lease.is_lost:
            await self.log.close()
