"""`start`, `history`, `resume`, `restore` and `graph`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from depute.cli.commands import WORKFLOWS, AsJson, asynchronous
from depute.cli.exits import Code
from depute.cli.inputs import read_value
from depute.cli.loading import get_app
from depute.cli.printing import as_text, note, print_json, print_text, print_view
from depute.records.errors import AttemptFailed, InvalidInput

if TYPE_CHECKING:
    from depute.app import Depute

commands = typer.Typer()
_OBJECT = "A JSON object, @file, or - for standard input."
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or that of one of its attempts.")]
SessionId = Annotated[
    str | None,
    typer.Option("--session", "-s", metavar="ID", help="The parent that gets the result. Without it, nobody does."),
]
Profile = Annotated[str, typer.Option(metavar="NAME", help="Which continuation the result wakes.")]
Key = Annotated[str | None, typer.Option(metavar="TEXT", help="The same key makes only one run.")]
Wait = Annotated[bool, typer.Option("--wait", "-w", help="Show progress, and print the final state instead of the id.")]
MaxWait = Annotated[float | None, typer.Option(metavar="SECONDS", help="Wait only so long. The run goes on.")]


def _read_object(argument: str | None, what: str) -> dict[str, Any] | None:
    if argument is None:
        return None
    value = read_value(argument, {"type": "object"}, what)
    if not isinstance(value, dict):
        raise InvalidInput(f'{what} must be a JSON object of fields, such as {{"name": "value"}}')
    return value


async def _report(app: Depute, run_id: str, wait: bool, max_wait: float | None, as_json: bool) -> None:
    """Through an observer's handles, so that the session still gets the result."""
    from depute.cli.runs import follow_run, why_waiting

    run = app.workflow_run(run_id)
    attempt = app.attempt(await run._attempt_id())
    if not wait and max_wait is None:
        for reason in await why_waiting(app, attempt):
            note(f"depute: accepted, but it waits: {reason}")
        return print_json({"run": await run.status()}) if as_json else print_text(run.id)

    note(f"depute: waiting for {run.id}, which goes on if you press Ctrl-C")
    await follow_run(app, run, attempt, max_wait)
    try:
        result = await attempt.result()
    except AttemptFailed as failure:
        status = await run.status()
        if as_json:
            print_json({"run": status, "result": None})
        note(f"depute: {failure}")
        note(f"depute: `depute resume {run.id}{' --recover-uncertain' * bool(status.uncertain)}` goes on from there")
        raise typer.Exit(Code.FAILED) from None
    return print_json({"run": await run.status(), "result": result}) if as_json else print_text(as_text(result))


@commands.command(rich_help_panel=WORKFLOWS)
@asynchronous
async def start(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A workflow, as `depute workers` lists it.")],
    state: Annotated[str | None, typer.Argument(metavar="[STATE]", help=_OBJECT)] = None,
    session: SessionId = None,
    profile: Profile = "default",
    wait: Wait = False,
    max_wait: MaxWait = None,
    key: Key = None,
    priority: Annotated[int, typer.Option(metavar="N", help="From -1000 to 1000. Higher starts sooner.")] = 0,
    delay: Annotated[float | None, typer.Option(metavar="SECONDS", help="Start no sooner than this.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Fail each occurrence after this.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a workflow, and print the run's id or its final state."""
    from depute.records.names import check_seconds

    app = get_app(context)
    check_seconds("--max-wait", max_wait)
    run = await app.session("cli" if session is None else session, profile=profile).start(
        name,
        _read_object(state, f"the state of {name}"),
        key=key,
        priority=priority,
        delay=delay,
        timeout=timeout,
        notify="none" if session is None else "wake",
    )
    await _report(app, run.id, wait, max_wait, as_json)


@commands.command(rich_help_panel=WORKFLOWS)
@asynchronous
async def history(
    context: typer.Context,
    run_id: RunId,
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", help="Checkpoints to list.")] = 100,
    cursor: Annotated[str | None, typer.Option(metavar="TEXT", help="Go on where a page ended.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a run's checkpoints, and what each one changed."""
    from depute.cli.runs import find_run, history_table

    run = await find_run(get_app(context), run_id)
    page = await run.history(cursor, limit)
    if as_json:
        return print_json(page)
    print_view(history_table(page.checkpoints))
    if page.next:
        note(f"depute: there are more: depute history {run.id} --cursor {page.next}")


@commands.command(rich_help_panel=WORKFLOWS)
@asynchronous
async def resume(
    context: typer.Context,
    run_id: RunId,
    recover_uncertain: Annotated[
        bool, typer.Option("--recover-uncertain", help="Also rerun an interrupted node that has recoveries=0.")
    ] = False,
    wait: Wait = False,
    max_wait: MaxWait = None,
    as_json: AsJson = False,
) -> None:
    """Start a planned run, or go on with an unsuccessful one."""
    from depute.cli.runs import find_run
    from depute.records.names import check_seconds

    app = get_app(context)
    check_seconds("--max-wait", max_wait)
    run = await find_run(app, run_id)
    await run.resume(recover_uncertain=recover_uncertain)
    await _report(app, run.id, wait, max_wait, as_json)


@commands.command(rich_help_panel=WORKFLOWS)
@asynchronous
async def restore(
    context: typer.Context,
    run_id: RunId,
    sequence: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The checkpoint. Default: the latest action or failed one.")
    ] = None,
    action: Annotated[int | None, typer.Option(min=0, metavar="N", help="Or the one that holds action #N.")] = None,
    position: Annotated[
        Literal["after_completed", "at_saved", "entrypoint"],
        typer.Option(help="Go on after that wave, run it again, or start over with its state."),
    ] = "after_completed",
    overrides: Annotated[str | None, typer.Option(metavar="JSON", help=f"Fields to replace. {_OBJECT}")] = None,
    session: SessionId = None,
    profile: Profile = "default",
    key: Key = None,
    wait: Annotated[bool, typer.Option("--wait", "-w", help="Resume it at once, and print its final state.")] = False,
    as_json: AsJson = False,
) -> None:
    """Copy a checkpoint into a new planned run, and print its id."""
    from depute.cli.runs import find_run
    from depute.records.workflows import Action, Selector, Sequence
    from depute.tasks.workflows.restore import restore as plan

    if sequence is not None and action is not None:
        raise InvalidInput("restore takes either --sequence or --action")
    selector: Selector = Action(action) if action is not None else "latest" if sequence is None else Sequence(sequence)
    app, changes = get_app(context), _read_object(overrides, "--overrides")
    source = await (await find_run(app, run_id)).status()
    parent = app.session("cli" if session is None else session, profile=profile)._parent
    definition, notify = await app._runtime.resolve(source.workflow), "none" if session is None else "wake"
    run = app.workflow_run(
        await plan(parent, definition, source.run_id, selector, position, changes, None, key, notify=notify)
    )
    status = await run.status()
    if wait:
        if status.attempt_id is None:  # with a key, an earlier call may have resumed it
            await run.resume()
        return await _report(app, run.id, wait, None, as_json)
    if status.attempt_id is None:
        note(f"depute: planned; `depute resume {run.id}` starts it")
    return print_json({"run": status}) if as_json else print_text(run.id)


@commands.command(rich_help_panel=WORKFLOWS)
@asynchronous
async def graph(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A workflow, or a run's id to add its nodes' states.")],
    as_json: AsJson = False,
) -> None:
    """Print a workflow's graph as a Mermaid flowchart."""
    from depute.cli.runs import find_run, is_id
    from depute.tasks.workflows.starting import graph_of

    app = get_app(context)
    status = await (await find_run(app, name)).status() if is_id(name) else None
    found = status.graph if status else graph_of(await app._runtime.resolve(name))
    return print_json(found) if as_json else print_text(found.mermaid(status.nodes if status else None))
