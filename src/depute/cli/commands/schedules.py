"""`schedules`."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from depute.cli.loading import get_app
from depute.cli.options import AsJson, Key
from depute.printing import print_json, print_table, print_text, styled
from depute.records.errors import InvalidInput
from depute.tasks.core.unwrapping import unwrap

if TYPE_CHECKING:
    from depute.records.schedules import Schedule

Action = StrEnum("Action", ["list", "pause", "resume", "trigger"])


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def _row(schedule: Schedule) -> tuple[object, ...]:
    return (
        schedule.name,
        schedule.session_id,
        schedule.target,
        f"{schedule.cron} {schedule.timezone}" if schedule.cron else f"every {schedule.every:.15g}s",
        styled(schedule.state, "green" if schedule.state == "active" else "yellow"),
        _time(schedule.next_at),
        schedule.last_attempt_id,
        schedule.skipped,
        schedule.failed,
    )


def _show(found: list[Schedule], misses_each: int) -> None:
    if not found:
        return print_text("There are no schedules.")
    print_table(("name", "session", "target", "when", "state", "next", "last", "skipped", "failed"), map(_row, found))
    misses = [(one, miss) for one in found for miss in one.misses[-misses_each:]]
    if misses:
        print()
        rows = ((one.name, one.session_id, _time(miss.at), miss.kind, miss.reason) for one, miss in misses)
        print_table(("name", "session", "tick", "was", "because"), rows)


async def schedules(
    context: typer.Context,
    action: Annotated[Action, typer.Argument(metavar="[ACTION]", help="list, pause, resume or trigger.")] = Action.list,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The schedule.")] = None,
    session: Annotated[
        str | None,
        typer.Option("--session", "-s", metavar="ID", help="Its session. A declared schedule is found without it."),
    ] = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List the schedules with their next times, or pause, resume or trigger one."""
    from depute.tasks.schedules.directing import Schedules

    if key is not None and action != Action.trigger:
        raise InvalidInput("--key is for trigger alone")
    if name is None and action != Action.list:
        raise InvalidInput(f"name the schedule, as in `depute schedules {action} NAME`")
    directory = Schedules(unwrap(get_app(context)), session)
    if name is None or action == Action.list:
        found = [one for one in await directory.all() if name in (None, one.name)]
        return print_json(found) if as_json else _show(found, 1 if name is None else 10)
    if action == Action.trigger:
        attempt_id = await directory.trigger(name, key)
        if as_json:
            return print_json({"attempt_id": attempt_id})
        return print_text(attempt_id or f"{name} will start once its last attempt has ended.")
    schedule = await directory.set_paused(name, action == Action.pause)
    if as_json:
        return print_json(schedule)
    print_text(f"{name} is paused." if schedule.paused else f"{name} ticks next at {_time(schedule.next_at)}.")
