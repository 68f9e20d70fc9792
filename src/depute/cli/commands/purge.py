"""`purge`."""

from typing import Annotated

import typer

from depute.cli.exits import Code
from depute.cli.loading import get_app
from depute.cli.options import (
    AsJson,
    AttemptIds,
    DryRun,
    ErrorType,
    Meta,
    OnlyName,
    OnlySession,
    OnlyStatus,
    Since,
    Until,
    read_filters,
)
from depute.printing import counted, note
from depute.records.errors import InvalidInput
from depute.tasks.core.unwrapping import unwrap


async def purge(
    context: typer.Context,
    attempt_ids: AttemptIds = None,
    session: OnlySession = None,
    name: OnlyName = None,
    status: OnlyStatus = None,
    meta: Meta = None,
    error_type: ErrorType = None,
    since: Since = None,
    until: Until = None,
    everything: Annotated[bool, typer.Option("--all", help="Select every attempt, in place of filters.")] = False,
    forget: Annotated[
        bool, typer.Option("--forget", help="Also free their idempotency keys, and end their named agents.")
    ] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Free memory by dropping attempts that have ended and were delivered. It cannot be undone."""
    from depute.cli.purging import Purge
    from depute.cli.selections import Report, select, select_by_id

    filters = read_filters(session, name, status, meta, error_type, since, until)
    if bool(attempt_ids) + bool(filters) + everything != 1:
        raise InvalidInput(
            "purge takes either attempts' ids, or --all, or at least one filter: "
            "--session, --name, --status, --meta, --error-type, --since or --until"
        )
    app = get_app(context)
    selected = await (select_by_id(app, attempt_ids) if attempt_ids else select(app, filters))
    job, report = Purge(unwrap(app).store, selected, forgets=forget, is_dry_run=dry_run), Report("purged", dry_run)
    await report.run(selected, job.drop)
    report.show(as_json)
    if job.kept_records:
        kept = f"{counted(job.kept_records, 'bare record')} {'would be ' if dry_run else ''}kept"
        note(f"{kept}, for idempotency keys and named agents. --forget drops those too.")
    if attempt_ids and report.skipped:
        raise typer.Exit(Code.REFUSED)
