"""The fleet: its catalogue, its heartbeats, its sweeps and its memory."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from depute.records.errors import StoreFull
from depute.store.bindings.binding import Bindings, script

Role = Literal["worker", "beat", "client"]


class FleetBindings(Bindings):
    @script
    async def check_in(
        self, *, process: str, role: Role, own: str, publishes: bool = False, since: int | None = None
    ) -> dict[str, Any]: ...

    @script
    async def read_settings(self) -> dict[str, Any]: ...

    @script
    async def register(
        self, *, definitions: Sequence[Mapping[str, Any]], limits: Mapping[str, str] | None = None
    ) -> None: ...

    @script
    async def heartbeat(
        self,
        *,
        process: str,
        info: str | None,
        queues: Mapping[str, Mapping[str, str]],
        profiles: Sequence[str],
        has_room: bool,
        unfed: Mapping[str, bool] | None = None,
        limits: Sequence[str] | None = None,
        schedules: Mapping[str, str] | None = None,
        is_draining: bool = False,
    ) -> dict[str, Any]: ...

    @script
    async def renew_process(
        self, *, process: str, takeover: bool = False, since: int | None = None, late: int | None = None
    ) -> dict[str, Any] | None: ...

    @script
    async def report_death(self, *, process: str, delay: int, seen_at: int | None = None) -> None: ...

    @script
    async def check_owned(
        self, *, process: str, cursor: str | None = None, strays: Sequence[str] | None = None
    ) -> dict[str, Any]: ...

    @script
    async def read_catalogue(self) -> list[dict[str, Any]]: ...

    @script
    async def read_fleet(self) -> dict[str, Any]: ...

    @script
    async def pause(self, *, name: str, paused: bool) -> None: ...

    @script
    async def check_room(self, *, wakes: bool = False) -> None: ...

    async def has_room(self, *, wakes: bool = False) -> bool:
        """Whether Redis takes new work, which it does not at `maxmemory`."""
        try:
            await self.check_room(wakes=wakes)
        except StoreFull:
            return False
        return True

    @script
    async def name_definitions(self, *, suffixes: Sequence[str]) -> list[str | Literal[False]]: ...

    @script
    async def purge_attempt(self, *, attempt_id: str, forgets: bool, only_check: bool) -> dict[str, Any]: ...

    @script
    async def sweep_leases(self, *, by_beat: bool = False) -> bool: ...

    @script
    async def sweep_timers(self) -> dict[str, Any]: ...

    @script
    async def sweep_retention(self) -> bool: ...
