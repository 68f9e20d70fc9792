"""The index of objects, and the archives of what has gone idle."""

from collections.abc import Sequence
from typing import Any

from depute.store.bindings.binding import Bindings, Fence, script
from depute.store.packing import Bulk

Span = tuple[str, int, int]
"""A log, and the offsets of a first entry and of the one after the last."""


class ObjectBindings(Bindings):
    @script
    async def note_uploads(self, *, names: Sequence[str], uploads: Sequence[str]) -> None: ...

    @script
    async def count_objects(self) -> dict[str, Any]: ...

    @script
    async def stall(self, fence: Fence, /, *, detail: str | None, reason: str | None = None) -> None: ...

    @script
    async def sweep_objects(self, *, deleted: Sequence[str]) -> list[str]: ...

    @script
    async def sweep_idle(self) -> list[dict[str, Any]]: ...

    @script
    async def archive_journal(
        self, *, id: str, claim: str, archive: Bulk | None = None, context: Span | None = None, is_merged: bool = False
    ) -> None: ...

    @script
    async def archive_output(
        self, *, id: str, claim: str, archive: Bulk | None = None, context: Span | None = None
    ) -> None: ...

    @script
    async def restore_output(self, *, key: str, text: bytes | None = None) -> dict[str, Any] | None: ...

    @script
    async def archive_log(self, *, id: str, claim: str, first: int, count: int, chunk: Bulk | None = None) -> bool: ...

    @script
    async def read_log(self, *, log: str, start: int, stop: int) -> list[dict[str, Any]]: ...
