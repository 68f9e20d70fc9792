"""Each module here is found by itself, and has a `commands = typer.Typer()` whose commands each name a panel."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Annotated, Any, ParamSpec

import typer

PANELS = TRY, RUN, WORK, WORKFLOWS, WATCH, OPERATE = (
    "Try it",
    "Run processes",
    "Start and direct work",
    "Workflows",
    "Watch",
    "Operate the fleet",
)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AttemptId = Annotated[str, typer.Argument(metavar="ATTEMPT", help="An attempt's id, as `depute ps` lists it.")]
P = ParamSpec("P")


def asynchronous(command: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Lets a command be an `async def`."""

    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        import asyncio

        asyncio.run(command(*args, **kwargs))

    return run
