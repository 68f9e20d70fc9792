"""`ps` and `show`."""

from typing import Annotated

import typer

from depute.cli.loading import get_app
from depute.cli.options import (
    AsJson,
    AttemptId,
    Cursor,
    EndedSince,
    ErrorType,
    Meta,
    OnlyName,
    OnlySession,
    OnlyStatus,
    Since,
    Until,
    read_filters,
)
from depute.printing import counted, note, print_json, print_view
from depute.tasks.core.unwrapping import unwrap


async def ps(
    context: typer.Context,
    session: OnlySession = None,
    name: OnlyName = None,
    status: OnlyStatus = None,
    meta: Meta = None,
    error_type: ErrorType = None,
    since: Since = None,
    until: Until = None,
    ended_since: EndedSince = None,
    tree: Annotated[bool, typer.Option("--tree", "-t", help="Put children under their parents.")] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep the list up to date, until Ctrl-C.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Attempts on a page.")] = 50,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List attempts, newest first, and say why each waits."""
    from depute.cli.following import follow
    from depute.cli.listing import Listing
    from depute.tasks.engine.inspection import Inspector

    filters = read_filters(session, name, status, meta, error_type, since, until, ended_since)
    inspector = Inspector(unwrap(get_app(context)))

    async def read() -> Listing:
        return await Listing.read(
            inspector, filters, tree=tree, limit=limit, cursor=cursor, counts=as_json and not watch
        )

    listing = await read()
    if watch:
        await follow(listing, read, as_json)
    elif as_json:
        print_json(listing.data())
    else:
        print_view(listing.view())
        # The count may take far longer than the page, so the rows do not wait for it.
        is_counted = listing.count is not None
        if count := listing.count if is_counted else await inspector.search(**filters).count(cursor or listing.next):
            note(f"{counted(count, 'attempt')} in all.")
        if listing.next:
            note(f"There are more: add --cursor {listing.next}")


async def show(context: typer.Context, attempt_id: AttemptId, as_json: AsJson = False) -> None:
    """Show an attempt's record, timeline, result, traceback and questions, and a run's nodes."""
    from depute.cli.details import print_details, read_details
    from depute.cli.runs import run_view

    app = get_app(context)
    if attempt_id.startswith("run_"):
        run = await app.workflow_run(attempt_id).status()
        if run.attempt_id is None:
            return print_json({"run": run}) if as_json else print_view(run_view(run))
        attempt_id = run.attempt_id
    details = await read_details(app, attempt_id)
    if as_json:
        print_json(details)
    else:
        print_details(**details)
