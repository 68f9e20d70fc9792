"""`signal`."""

from typing import Annotated

import typer

from depute.cli.inputs import FORMS, parse_value, read_text
from depute.cli.loading import get_app
from depute.cli.options import Key
from depute.printing import print_text
from depute.records.errors import Conflict, InvalidInput
from depute.tasks.core.unwrapping import unwrap


async def signal(
    context: typer.Context,
    target: Annotated[str, typer.Argument(metavar="ID", help="An attempt's id, or a run's.")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that it passes to `ctx.receive`.")],
    value: Annotated[str, typer.Argument(metavar="[VALUE]", help=FORMS)] = "null",
    key: Key = None,
) -> None:
    """Send a signal to a live attempt or run."""
    app = get_app(context)
    settings, handle = await unwrap(app).store.fresh_settings(), app.attempt(target)
    text = read_text(value, settings)
    given = parse_value(text, {}, "the signal")
    try:
        await handle.signal(name, given, key=key)
    except (InvalidInput, Conflict) as error:
        if not isinstance(given, int | float):
            raise
        try:  # an attempt that waits for text gets 123456 as text, and so did an earlier use of this key
            await handle.signal(name, text, key=key)
        except (InvalidInput, Conflict):
            raise error from None
    print_text(f"{target} has the signal.")
