"""Execution records, and what commands and worktrees need of the store."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from depute.store.bindings.binding import Bindings, Fence, script


class ExecutionBindings(Bindings):
    @script
    async def write_output(
        self,
        fence: Fence,
        /,
        *,
        execution_id: str,
        capture: Mapping[str, Any],
        kind: Literal["command", "log"] | None = None,
        fragment: bytes | None = None,
        screen: bytes | None = None,
        detection: bytes | None = None,
        identities: Sequence[str] | None = None,
        text: Mapping[str, Any] | None = None,
    ) -> int: ...

    @script
    async def capture(
        self,
        *,
        session_id: str,
        execution_id: str,
        creates: bool,
        capture: Mapping[str, Any],
        fragment: bytes | None = None,
        snapshot: bytes | None = None,
        screen: bytes | None = None,
        detection: bytes | None = None,
    ) -> dict[str, Any] | None: ...

    @script
    async def read_output(
        self, *, session_id: str, budget: int, items: Sequence[Mapping[str, Any]]
    ) -> list[dict[str, Any]]: ...

    @script
    async def read_executions(
        self,
        *,
        session_id: str,
        sid: str,
        after: int,
        ids: Sequence[str] | None = None,
        pending: bool = False,
        process: str | None = None,
    ) -> dict[str, Any]: ...

    @script
    async def follow_output(
        self, *, attempt_id: str, position: Mapping[str, Any], limit: int, process: str | None
    ) -> dict[str, Any]: ...

    @script
    async def relay_message(self, fence: Fence, /, *, written: int) -> dict[str, Any] | None: ...

    @script
    async def set_workspace(
        self, fence: Fence, /, *, workspace: Mapping[str, Any] | None = None, changes: Mapping[str, Any] | None = None
    ) -> None: ...

    @script
    async def enter_worktree(self, fence: Fence, /, *, place: Mapping[str, str] | None) -> dict[str, Any]: ...

    @script
    async def pass_worktree_on(self, fence: Fence, /, *, delay: int) -> bool: ...

    @script
    async def note_snapshot(
        self,
        fence: Fence,
        /,
        *,
        snapshot: Mapping[str, Any],
        is_base: bool,
        identity: str | None = None,
        entry: bytes | None = None,
    ) -> None: ...

    @script
    async def read_branches(self, *, ids: Sequence[str]) -> list[dict[str, Any]]: ...

    @script
    async def note_branch(self, fence: Fence, /, *, attempt_id: str, place: Mapping[str, str]) -> None: ...

    @script
    async def visit_work_dir(self, *, work_dir: str, process: str, removed: str | None) -> list[str] | None: ...
