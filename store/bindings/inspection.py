"""What operators read about the whole namespace."""

from typing import Any

from depute.store.bindings.binding import Bindings, script


class InspectionBindings(Bindings):
    @script
    async def read_load(self) -> dict[str, Any]: ...

    @script
    async def read_throughput(self, *, step: int, points: int) -> dict[str, Any]: ...

    @script
    async def read_suppressed(self) -> dict[str, Any]: ...

    @script
    async def read_idle_runs(self, *, lifecycle: str, limit: int, session_id: str | None = None) -> dict[str, Any]: ...

    @script
    async def read_steps(self, *, attempt_id: str, cursor: str) -> dict[str, Any]: ...

    @script
    async def export_journal(self, *, origin_id: str, cursor: str) -> list[dict[str, str]]: ...

    @script
    async def export_artifact(self, *, attempt_id: str, start: int) -> dict[str, Any]: ...

    @script
    async def export_transcript(
        self, *, session_id: str, agent_id: str | None, start: int, stop: int
    ) -> list[dict[str, str]]: ...
