"""Beat goes on when its wall clock is set back, which only its own process sees here."""

from tests.support.waiting import until

# Runs beat with a wall clock that goes back an hour once the file "back" exists.
BEAT = """
import datetime, os, time
import celery.app.base, celery.schedules, celery.utils.time
from depute.cli import main

real_time, real_datetime = time.time, datetime.datetime
time.time = lambda: real_time() - 3600 * os.path.exists("back")

class Meta(type):
    def __instancecheck__(cls, value):
        return isinstance(value, real_datetime)

class Datetime(real_datetime, metaclass=Meta):
    @classmethod
    def now(cls, tz=None):
        return real_datetime.fromtimestamp(time.time(), tz)

celery.app.base.datetime = celery.schedules.datetime = celery.utils.time.datetime = Datetime
main()
"""


async def test_beat_goes_on_ticking_when_its_clock_is_set_back(fleet):
    fleet.load("faults")
    fleet.spawn("-c", BEAT, "-A", fleet.target, "beat")
    ticks = set()

    async def has_ticked(times):
        ticks.add((await fleet.inspector.fleet()).beat_at)
        return len(ticks - {None}) >= times

    await until(lambda: has_ticked(2))
    (fleet.folder / "back").touch()
    await until(lambda: has_ticked(7), "ticks after the clock was set back")
