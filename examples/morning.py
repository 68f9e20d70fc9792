"""An agent that looks at the disk every weekday morning, and a week of its life in a few seconds.

Run it with `python examples/morning.py`. It needs no model and starts a throwaway Redis.
"""

import asyncio
import shutil
from datetime import datetime
from zoneinfo import ZoneInfo

from depute import Context, Depute, Turn

ZONE = "Asia/Tokyo"
app = Depute()


def percent_free(path: str) -> int:
    usage = shutil.disk_usage(path)
    return round(100 * usage.free / usage.total)


@app.subagent()
async def check_disk(ctx: Context, path: str) -> str:
    """Says how much room a disk has left."""
    morning = datetime.fromisoformat(ctx.metadata["scheduled_at"]).astimezone(ZoneInfo(ZONE))
    return f"{morning:%a %d %b %H:%M}: {await ctx.step('measure', percent_free, path)}% of the disk is free"


@app.continuation()
async def tell_the_user(turn: Turn) -> None:
    """Each result wakes the session. A real agent would give `turn.prompt` to its model here."""
    await turn.append(*(result.output for result in turn.results))


async def main() -> None:
    async with app.local() as local:
        session = app.session("ops")
        await session.schedule("disk", check_disk, ".", cron="0 7 * * MON-FRI", timezone=ZONE)

        await local.advance(7 * 86_400)

        print(*await session.transcript(), sep="\n")
        await session.unschedule("disk")
        print(f"Schedules left: {len(await session.schedules())}")


if __name__ == "__main__":
    asyncio.run(main())
