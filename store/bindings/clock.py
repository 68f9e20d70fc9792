"""Moving the clock of a test's store."""

from collections.abc import Mapping, Sequence

from depute.store.bindings.binding import Bindings, script


class ClockBindings(Bindings):
    @script
    async def next_due(self, *, process: str, marker: str, tokens: Mapping[str, bool]) -> dict[str, int]: ...

    @script
    async def move_clock(
        self, *, by: int, process: str, tokens: Mapping[str, bool], topics: Sequence[str], work_dir: str | None
    ) -> None: ...
