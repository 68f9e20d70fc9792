"""`depute ps --watch`: a screen that is redrawn, or in a pipe a new list at each change."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable

from rich.console import Group
from rich.live import Live

from depute.cli.listing import Listing
from depute.printing import console, note, print_json, print_view, styled
from depute.records.errors import StoreUnavailable

_REFRESH_SECONDS = 0.5


async def _readings(listing: Listing, read: Callable[[], Awaitable[Listing]]) -> AsyncIterator[tuple[Listing, str]]:
    """The latest list, and what keeps it from being fresh. A watch outlasts a restart of Redis."""
    trouble = ""
    while True:
        yield listing, trouble
        await asyncio.sleep(_REFRESH_SECONDS)
        try:
            listing, trouble = await read(), ""
        except StoreUnavailable as error:
            trouble = str(error)


async def _redraw(readings: AsyncIterator[tuple[Listing, str]]) -> None:
    with Live(console=console(), screen=True, auto_refresh=False) as live:
        async for listing, trouble in readings:
            fleet = listing.explainer.fleet
            counts = "  ".join(f"{label} {count:,}" for label, count in sorted(fleet.counts.items(), reverse=True))
            header = f"workers {len(fleet.workers):,}  jobs and turns: {counts}"
            top = styled(trouble, "red") if trouble else styled(f"{header}  (Ctrl-C leaves)", "dim")
            live.update(Group(top, "", listing.view()), refresh=True)


async def follow(first: Listing, read: Callable[[], Awaitable[Listing]], as_json: bool) -> None:
    if sys.stdout.isatty() and not as_json:
        return await _redraw(_readings(first, read))
    shown, was_down = None, False
    async for listing, trouble in _readings(first, read):
        if trouble and not was_down:
            note(f"depute: {trouble}")
        was_down = bool(trouble)
        state = [(one.attempt_id, one.execution_status, listing.explainer.explain(one)) for _, one in listing.rows]
        if state == shown:
            continue
        shown = state
        if as_json:
            print_json(listing.data(), indent=None)
        else:
            print_view(listing.view())
            print(flush=True)
