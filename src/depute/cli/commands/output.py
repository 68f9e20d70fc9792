"""`logs` and `executions`."""

from __future__ import annotations

import sys
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depute.cli.loading import get_app
from depute.cli.options import (
    AsJson,
    AttemptId,
)
from depute.printing import note, one_line, print_json, print_table
from depute.records.errors import InvalidInput, NotFound
from depute.records.plain import PlainStream, plain

if TYPE_CHECKING:
    from depute.app import Depute
    from depute.tasks.client.attempt import Attempt

_CLEAR = "\x1b[H\x1b[2J"


def _write(text: str) -> None:
    print(text, end="", flush=True)


async def _print_output(attempt: Attempt[Any], follow: bool, raw: bool, as_json: bool) -> None:
    streams: dict[str | None, PlainStream] = defaultdict(PlainStream)
    async for page in attempt.output(follow=follow):
        if as_json:
            print_json(page, indent=None)
        elif page.gap:
            streams.pop(page.execution_id, None)
            note("[some output is no longer kept]")
        elif page.restarted:
            note("[the attempt ran again from here]")
        else:
            _write(page.text if raw else streams[page.execution_id].feed(page.text))


async def _print_screen(app: Depute, attempt: Attempt[Any], follow: bool, as_json: bool) -> None:
    from depute.records.executions import MAX_PAGE_BYTES

    record, shown = await attempt.record(), None
    executions, cursor = app.session(record.parent_session_id).executions, None
    while True:
        # An attempt's end is no change to its records, so the wait is cut short to look for that.
        changes = await executions.changes(cursor, timeout=1 if cursor and not record.is_terminal else 0)
        cursor = changes.cursor
        if drawn := [one for one in changes.records if one.attempt_id == attempt.id and one.screen_retained_bytes]:
            page = await executions.read(drawn[0].execution_id, source="screen", limit=MAX_PAGE_BYTES)
            if page.text != shown and as_json:
                print_json(page, indent=None)
            elif page.text != shown:
                _write(_CLEAR * (follow and sys.stdout.isatty()) + plain(page.text) + "\n")
            shown = page.text
        if record.is_terminal or not follow:
            break
        record = await attempt.record()
    if shown is None:
        raise NotFound(f"attempt {attempt.id} has no screen; only a command that runs with pty=True draws one")


async def logs(
    context: typer.Context,
    attempt_id: AttemptId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the attempt ends.")] = False,
    screen: Annotated[bool, typer.Option("--screen", help="Show its terminal as it looks now.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Keep control sequences, which then drive your terminal.")] = False,
    tree: Annotated[bool, typer.Option("--tree", help="Add its descendants' output, and mark each line.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what an attempt has logged and what its commands have printed."""
    from depute.cli.runs import attempt_id_of
    from depute.cli.tree_logs import print_tree

    if tree and screen:
        raise InvalidInput("--screen shows one terminal, so it cannot go with --tree")
    app = get_app(context)
    attempt = app.attempt(await attempt_id_of(app, attempt_id))
    if tree:
        return await print_tree(app, await attempt.record(), follow, raw, as_json)
    await (_print_screen(app, attempt, follow, as_json) if screen else _print_output(attempt, follow, raw, as_json))


async def executions(
    context: typer.Context,
    session: Annotated[str, typer.Argument(metavar="SESSION", help="A session's id, as `depute ps` lists it.")],
    pending: Annotated[bool, typer.Option("--pending", help="Only foreground ones that have not finished.")] = False,
    as_json: AsJson = False,
) -> None:
    """List a session's commands and logs, the latest to change first."""
    of_session = get_app(context).session(session).executions
    records = await of_session.pending() if pending else (await of_session.list()).records
    if as_json:
        return print_json(records)
    if not records:
        return note(f"session {session!r} has no {'pending ' * pending}executions")
    print_table(
        ["execution", "attempt", "status", "exit", "turn", "bytes", "label"],
        (
            [
                record.execution_id,
                record.attempt_id,
                record.process_status,
                record.exit_code,
                record.turn_state if record.process_status == "running" and record.kind != "log" else None,
                f"{record.retained_end:,}",
                one_line(record.label or "", 80),
            ]
            for record in records
        ),
    )
