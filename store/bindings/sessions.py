"""A session's side: waits, turns, continuations, questions and its end."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from depute.store.bindings.attempts import Assignment
from depute.store.bindings.binding import Bindings, Fence, script
from depute.store.packing import Bulk


class Watch(TypedDict):
    session_id: str
    id: str


class SessionBindings(Bindings):
    @script
    async def collect(
        self,
        *,
        ids: Sequence[str],
        process: str | None = None,
        results: bool = False,
        session_id: str | None = None,
        claim_id: str | None = None,
        hold: int | None = None,
        ends_watch: Watch | None = None,
        reports_gone: bool | None = None,
    ) -> list[dict[str, Any]]: ...

    @script
    async def watch(
        self, *, ids: Sequence[str], watch: Watch, process: str, duration: int, holds: bool
    ) -> dict[str, Any] | None: ...

    @script
    async def read_owed(self, *, session_id: str, after: Mapping[str, Any] | None) -> dict[str, Any] | None: ...

    @script
    async def release(
        self, fence: Fence | None, /, *, ids: Sequence[str], session_id: str | None = None, claim_id: str | None = None
    ) -> None: ...

    @script
    async def open_turn(
        self,
        *,
        session_id: str,
        turn_id: str,
        process: str,
        token: str,
        spec: Mapping[str, Any],
        interrupt: bool = False,
        metadata: str | None = None,
    ) -> Assignment | None: ...

    @script
    async def open_delivering_turn(self, **as_for_open_turn: Any) -> Assignment | Literal[False] | None: ...

    @script
    async def leave_turn(self, *, session_id: str, turn_id: str) -> None: ...

    @script
    async def wakeable(self, *, sid: str, profile: str) -> dict[str, Any] | None: ...

    @script
    async def admit(
        self,
        *,
        sid: str,
        profile: str,
        turn_id: str,
        spec: Mapping[str, Any],
        input: str,
        causes: Sequence[Mapping[str, Any]],
        timeout: int | None = None,
        is_sent: bool = False,
    ) -> None: ...

    @script
    async def send(
        self,
        *,
        session_id: str,
        turn_id: str,
        spec: Mapping[str, Any],
        message: str | Bulk,
        if_busy: str,
        steering: str | None = None,
        key: str | None = None,
        digest: str | None = None,
        metadata: str | None = None,
    ) -> dict[str, str]: ...

    @script
    async def stop_turn(self, *, session_id: str, stop_id: str, turn_id: str | None = None) -> None: ...

    @script
    async def rewind(self, *, session_id: str, to: int, key: str, opens: bool = False) -> bool: ...

    @script
    async def read_events(
        self, *, session_id: str, process: str, sid: str | None, after: int, after_delta: Sequence[int] | None = None
    ) -> dict[str, Any]: ...

    @script
    async def read_draft(
        self, *, session_id: str, turn_id: str | None = None, only_end: bool = False, inherits: bool = False
    ) -> dict[str, Any]: ...

    @script
    async def read_questions(
        self, *, question_id: str | None = None, session_id: str | None = None, after: int | None = None
    ) -> dict[str, Any]: ...

    @script
    async def answer(self, *, question_id: str, answer: str, digest: str, by: str | None = None) -> None: ...

    @script
    async def wake_session(
        self, *, session_id: str, after: int | None = None, metadata: str | None = None
    ) -> int | None: ...

    @script
    async def cancel_session(self, *, session_id: str, cancel_id: str, reason: str | None = None) -> None: ...

    @script
    async def delete_session(self, *, session_id: str | None = None, sid: str | None = None) -> str | None: ...
