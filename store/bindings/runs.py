"""Workflow runs and their checkpoints."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack

from depute.store.bindings.binding import Bindings, Fence, script
from depute.store.packing import Bulk


class News(TypedDict, total=False):
    """What a run shows of the wave that is under way."""

    nodes: Mapping[str, str]
    progress: Mapping[str, Any]
    recoveries: int
    blocking: list[str]
    """The nodes that run in threads, and so cannot be stopped."""


class RunBindings(Bindings):
    @script
    async def checkpoint(
        self,
        fence: Fence,
        /,
        *,
        kind: Literal["action", "failed"],
        wave: int,
        body: bytes | Bulk,
        is_whole: bool = False,
        actions: int | None = None,
        position: str | None = None,
        **news: Unpack[News],
    ) -> None: ...

    @script
    async def advance(
        self,
        fence: Fence,
        /,
        *,
        program: Mapping[str, Any] | None = None,
        closing: bytes | Bulk | None = None,
        exports: bytes | None = None,
        left_behind: str | None = None,
        **news: Unpack[News],
    ) -> None: ...

    @script
    async def mark_uncertain(
        self, fence: Fence, /, *, identity: str, node: str | None = None, entry: bytes | None = None
    ) -> None: ...

    @script
    async def read_run(self, *, run_id: str, full: bool = False) -> dict[str, Any]: ...

    @script
    async def read_checkpoints(
        self, *, run_id: str, first: int, last: int, from_base: bool
    ) -> dict[Literal["attachment"], str]: ...

    @script
    async def find_action(self, *, run_id: str, ordinal: int) -> int | None: ...

    @script
    async def plan_run(
        self,
        fence: Fence | None,
        /,
        *,
        session_id: str,
        run_id: str,
        key: str | None,
        digest: str,
        plan: Mapping[str, Any] | None = None,
        body: bytes | Bulk | None = None,
        entries: Mapping[str, str | Bulk] | None = None,
        identity: str | None = None,
        metadata: str | None = None,
    ) -> str | None: ...

    @script
    async def cancel_run(
        self, fence: Fence | None, /, *, run_id: str, reason: str | None = None, identity: str | None = None
    ) -> str: ...

    @script
    async def delete_run(self, fence: Fence | None, /, *, run_id: str, identity: str | None = None) -> str: ...
