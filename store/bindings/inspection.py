"""What operators read about the whole namespace."""

from typing import Any, TypedDict, Unpack

from depute.records.filters import Bound
from depute.records.folding import Needle
from depute.store.bindings.binding import Bindings, script


class Selection(TypedDict, total=False):
    """The filters of lua/lib/selection.lua."""

    session_id: str | None
    name: str | None
    status: str | None
    kind: str | None
    text: Needle | None
    error_type: str | None
    fragments: list[str] | None
    start: Bound | None
    end: Bound | None
    ended_start: Bound | None
    ended_end: Bound | None


class Place(TypedDict):
    """Where lua/read_failures.lua goes on."""

    start: int
    top: int
    skip: int


class InspectionBindings(Bindings):
    @script
    async def list_records(
        self,
        *,
        limit: int,
        before: int | None = None,
        anchor: int | None = None,
        full: bool = False,
        **selection: Unpack[Selection],
    ) -> dict[str, Any]: ...

    @script
    async def count_records(
        self, *, before: int | None = None, anchor: int | None = None, **selection: Unpack[Selection]
    ) -> dict[str, Any]: ...

    @script
    async def read_failures(
        self,
        *,
        kind: str,
        limit: int,
        start: Bound | None = None,
        end: Bound | None = None,
        place: Place | None = None,
        by_cause: bool = False,
    ) -> dict[str, Any]: ...

    @script
    async def read_load(self) -> dict[str, Any]: ...

    @script
    async def read_throughput(self, *, step: int, points: int) -> dict[str, Any]: ...

    @script
    async def read_suppressed(self) -> dict[str, Any]: ...

    @script
    async def read_idle_runs(self, *, lifecycle: str, limit: int, session_id: str | None = None) -> dict[str, Any]: ...

    @script
    async def read_turns(
        self,
        *,
        session_id: str,
        limit: int,
        before: int | None = None,
        position: int | None = None,
        turn_id: str | None = None,
        key: str | None = None,
    ) -> dict[str, Any]: ...

    @script
    async def read_steps(self, *, attempt_id: str, cursor: str) -> dict[str, Any] | None: ...

    @script
    async def export_artifact(self, *, attempt_id: str, start: int) -> dict[str, Any]: ...
