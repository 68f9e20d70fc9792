"""`export` and `check`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from depute.cli.exits import Code
from depute.cli.loading import get_app, require_app
from depute.cli.options import AsJson, AttemptId
from depute.printing import counted, one_line, print_json, print_text
from depute.records.errors import InvalidInput
from depute.tasks.core.unwrapping import unwrap


async def export(context: typer.Context, attempt_id: AttemptId) -> None:
    """Print an attempt and all that its replay reads, as one JSON document for `depute.testing.replay`."""
    with redirect_stdout(sys.stderr):
        app = get_app(context)
    print_json(await app.attempt(attempt_id).export())


async def check(
    context: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="NAME", help="Also replay the live attempts of this definition. Repeatable."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also replay every live attempt.")] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a replay's code may go without a call.")
    ] = 30,
    as_json: AsJson = False,
) -> None:
    """Check your app against the live work before a deploy, and exit with 1 if it lacks a version or would diverge.

    It writes nothing and runs no step. A replay does run your code outside steps, which is why you must ask for it.
    """
    from depute.records.names import check_seconds
    from depute.tasks.replay.checking import Check

    check_seconds("--timeout", timeout)
    if not timeout:
        raise InvalidInput("--timeout must be more than 0")
    if names and everything:
        raise InvalidInput("give --name or --all, not both")
    with redirect_stdout(sys.stderr):  # what the app's code prints is no part of the report
        report = await Check(unwrap(require_app(context)), timeout).run(None if everything else names or ())
    if as_json:
        print_json(report)
        raise typer.Exit(Code.FAILED if report.findings else 0)
    for found in report.findings:
        attempts = ", ".join(found.attempts) + ", ..." * (found.count > len(found.attempts))
        subject = f"{found.problem}: {found.name} version {found.version}"
        print_text(one_line(f"{subject}: {found.message} ({counted(found.count, 'attempt')}: {attempts})"))
    summary = f"{counted(len(report.findings), 'finding')} in {counted(report.live, 'live attempt')}"
    if names or everything:
        partly = f" ({report.partly_replayed:,} only in part)" if report.partly_replayed else ""
        print_text(f"{summary}; {report.replayed:,} replayed{partly}, {report.skipped:,} with nothing to replay")
    else:
        print_text(f"{summary}; none was replayed, which takes --name or --all")
    raise typer.Exit(Code.FAILED if report.findings else 0)
