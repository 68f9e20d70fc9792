"""A journal that one Python wrote replays on another, although asyncio's callbacks for its timers differ."""

import asyncio
from contextlib import suppress

from depute import Depute
from tests.support.waiting import until_record


async def test_asyncios_timers_are_stored_under_the_same_names_on_every_python():
    app = Depute()

    @app.subagent()
    async def patient(ctx) -> None:
        never = asyncio.get_running_loop().create_future
        await asyncio.sleep(0.2)
        await asyncio.wait([never()], timeout=0.2)
        with suppress(TimeoutError):
            await asyncio.wait_for(never(), 0.2)
        with suppress(TimeoutError):
            await next(iter(asyncio.as_completed([never()], timeout=0.2)))
        with suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await never()
        await ctx.ask("Go on?")

    async with app.local():
        attempt = await app.session("s").delegate(patient)
        await until_record(attempt, waiting_reason="question")
        journal = (await attempt.export())["journal"]

    timers = {name.partition("#timer:")[2] for name in journal if "#timer:" in name}
    assert timers == {"sleep:1", "timeout:1", "timeout:2", "timeout:3", "timeout:4"}
