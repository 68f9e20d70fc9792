"""The options that several commands share."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from depute.app import Depute
    from depute.records.options import Notify
    from depute.tasks.client.session import Session

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AttemptId = Annotated[str, typer.Argument(metavar="ATTEMPT", help="An attempt's id, as `depute ps` lists it.")]
Cursor = Annotated[str | None, typer.Option(metavar="TEXT", help="Go on where the last page ended.")]

ParentId = Annotated[
    str | None,
    typer.Option("--session", "-s", metavar="ID", help="The parent that gets the result. Without it, nobody does."),
]
Profile = Annotated[str, typer.Option(metavar="NAME", help="Which continuation the result wakes.")]
Key = Annotated[str | None, typer.Option(metavar="TEXT", help="A repeat with the same key has no second effect.")]
Priority = Annotated[int, typer.Option(metavar="N", help="From -1000 to 1000. Higher starts sooner.")]
Delay = Annotated[float | None, typer.Option(metavar="SECONDS", help="Start no sooner than this.")]
MaxWait = Annotated[float | None, typer.Option(metavar="SECONDS", help="Wait only so long. The work goes on.")]

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on. Any but loopback needs a token.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 takes a free one.")]
Level = StrEnum("Level", ["debug", "info", "warning", "error", "critical"])
LogLevel = Annotated[
    Level,
    typer.Option(
        "--loglevel", "-l", case_sensitive=False, metavar="LEVEL", help="debug, info, warning, error or critical."
    ),
]
LogJson = Annotated[bool, typer.Option("--log-json", envvar="DEPUTE_LOG_JSON", help="Log one JSON object a line.")]


def parent_session(app: Depute, session_id: str | None, profile: str) -> tuple[Session, Notify]:
    """Work that names no parent stands in the session `cli`, and is delivered to nobody."""
    if session_id is None:
        return app.session("cli", profile=profile), "none"
    return app.session(session_id, profile=profile), "wake"
