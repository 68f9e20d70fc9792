"""What a running function journals."""

from collections.abc import Mapping, Sequence
from typing import Any

from depute.store.bindings.binding import Bindings, Fence, script
from depute.store.bindings.objects import Span
from depute.store.packing import Bulk


class JournalBindings(Bindings):
    @script
    async def write_entry(self, fence: Fence, /, *, identity: str, entry: bytes | Bulk) -> None: ...

    @script
    async def stamp(self, fence: Fence, /) -> None: ...

    @script
    async def note_begun(self, *, owner: Fence, stamps: Mapping[str, str]) -> None: ...

    @script
    async def read_heads(self, *, attempt_id: str, cursor: str, head_bytes: int) -> dict[str, Any]: ...

    @script
    async def read_entry(self, *, attempt_id: str, identity: str) -> dict[str, str | None] | None: ...

    @script
    async def read_outlines(self, *, ids: Sequence[str]) -> dict[str, Any]: ...

    @script
    async def note_divergence(self, fence: Fence, /) -> None: ...

    @script
    async def read_journal(self, *, origin_id: str, cursor: str) -> list[dict[str, Any]]: ...

    @script
    async def inherit(
        self,
        fence: Fence,
        /,
        *,
        entries: Mapping[str, str | Bulk],
        is_last: bool = False,
        unappended: Sequence[Span] | None = None,
        uncompacted: Mapping[str, Any] | None = None,
    ) -> None: ...

    @script
    async def forget(self, fence: Fence, /, *, identities: Sequence[str], children: Sequence[str]) -> None: ...

    @script
    async def consume(
        self, fence: Fence, /, *, ids: Sequence[str], identity: str | None = None, entry: bytes | None = None
    ) -> list[str]: ...

    @script
    async def append(self, fence: Fence, /, *, identity: str, entries: Sequence[Mapping[str, Any]]) -> str: ...

    @script
    async def see_transcript(
        self,
        fence: Fence | None,
        /,
        *,
        session_id: str | None = None,
        identity: str | None = None,
        compacted: bool = False,
        seen: Mapping[str, int] | None = None,
    ) -> str: ...

    @script
    async def prepare_compaction(self, fence: Fence, /) -> dict[str, Any]: ...

    @script
    async def compact(self, fence: Fence, /, *, identity: str, entries: Sequence[Mapping[str, Any]]) -> str: ...

    @script
    async def read_messages(self, fence: Fence, /, *, identity: str) -> str: ...

    @script
    async def spend(
        self,
        fence: Fence,
        /,
        *,
        identity: str,
        usage: Mapping[str, float],
        groups: Mapping[str, str] | None = None,
        reservations: Sequence[str] | None = None,
    ) -> str: ...

    @script
    async def ask(
        self,
        fence: Fence,
        /,
        *,
        identity: str,
        question_id: str,
        body: str | None,
        expires_at: int | None,
        signal: str | None = None,
        digest: str | None = None,
        is_tied: bool = False,
    ) -> str: ...

    @script
    async def withdraw_question(self, fence: Fence, /, *, identity: str, question_id: str | None = None) -> None: ...

    @script
    async def make_callback(self, fence: Fence, /, *, identity: str, name: str, secret: str, base: str) -> str: ...

    @script
    async def read_clock(self, fence: Fence | None, /, *, identity: str | None) -> str: ...

    @script
    async def await_answer(
        self, fence: Fence, /, *, question_id: str, process: str, expire: bool = False
    ) -> dict[str, str]: ...
