"""Reading a session's events as a page that shows its turns' text would."""

import asyncio

from tests.support.waiting import PATIENCE


async def take(events, until="finished", of=None):
    """The events up to the next of that type from a turn, or from the turn `of`."""
    taken = []
    async with asyncio.timeout(PATIENCE):
        while True:
            taken.append(event := await anext(events))
            if (event.type, event.kind) == (until, "turn") and of in (None, event.attempt_id):
                return taken


def texts(events, kind="delta"):
    return [event.text for event in events if event.type == kind]


def shown(events, turn_id=None):
    text = ""
    for event in events:
        if event.text is not None and turn_id in (None, event.attempt_id):
            text = event.text if event.type == "reset" else text + event.text
    return text
