"""The fleet: its catalogue, its heartbeats and its sweeps."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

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
    async def register(self, *, definitions: Sequence[Mapping[str, Any]]) -> None: ...

    @script
    async def heartbeat(
        self,
        *,
        process: str,
        info: str | None,
        queues: Mapping[str, Mapping[str, str]],
        profiles: Sequence[str],
        has_room: bool,
        fed: Mapping[str, int] | None = None,
    ) -> dict[str, Any]: ...

    @script
    async def read_catalogue(self) -> list[dict[str, Any]]: ...

    @script
    async def read_fleet(self) -> dict[str, Any]: ...

    @script
    async def pause(self, *, name: str, paused: bool) -> None: ...

    @script
    async def sweep_leases(self, *, by_beat: bool = False) -> bool: ...

    @script
    async def sweep_timers(self) -> dict[str, Any]: ...

    @script
    async def sweep_retention(self) -> bool: ...
