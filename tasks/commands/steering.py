"""Passes an attempt's steering messages on to its command's input."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from depute.tasks.core.threads import spawn
from depute.tasks.delivery.inbox import slow_timer
from depute.tasks.engine.owner import Run


def as_line(text: str, pty: bool) -> str:
    """With Enter pressed, unless it ends with a control character, such as a line end or Ctrl-C."""
    return text if text and text[-1] < " " else text + ("\r" if pty else "\n")


@asynccontextmanager
async def steering(run: Run, send: Callable[[bytes], Awaitable[bool]], pty: bool) -> AsyncIterator[None]:
    """A message leaves the queue only once it is written, so one that the command never got is reported unread."""
    lease, written = run.lease, 0

    async def relay() -> None:
        nonlocal written
        with run.store.signals.listen([f"steer:{lease.token}"]) as listener:
            while True:
                waiting = await lease.write(run.store.relay_message, written=written)
                if not waiting:
                    await listener.next(slow_timer(run.store))
                elif await send(as_line(waiting["message"], pty).encode()):
                    written = waiting["number"]
                else:
                    return

    relaying = spawn(relay())
    try:
        yield
    finally:
        relaying.cancel()
    await asyncio.wait([relaying])
    if written:
        await lease.write(run.store.relay_message, written=written)
