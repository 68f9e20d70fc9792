"""Documents that were exported while their attempts ran. To try more programs, see `mid_run.py`."""

import asyncio

from depute import Depute
from depute.tasks.journal.stamps import Stamps
from depute.testing import replay
from tests.support.waiting import PATIENCE, until
from tests.tasks.replay.mid_run import compare

# Each of these has had a replay that went another way than the program, past what it had seen by the export.
SEEDS = [69, 109, 177, 179, 239, 281, 298, 356, 363, 379, 435, 635, 989, 995, 1177, 1266, 1277, 1445, 1452, 1591]


async def test_a_replay_sees_all_that_the_program_had_seen_by_its_export_as_the_program_did():
    verdicts = await compare(SEEDS)

    assert verdicts["faulty"] == []
    assert verdicts["the same"]


async def test_an_outcome_that_was_stored_ahead_of_an_earlier_one_is_replayed_without_it(monkeypatch):
    app, seen, has_fired, may_store = Depute(), [], asyncio.Event(), asyncio.Event()

    delay = 0.01

    @app.subagent()
    async def racer(ctx) -> bool:
        step = asyncio.ensure_future(ctx.step("work", until, has_fired.is_set))
        done, _ = await asyncio.wait([step], timeout=delay)
        seen.append(bool(done))
        await step
        return bool(done)

    async def write_timers_late(self, stamps, *args, **options):
        if any("#timer:" in name for name in stamps):
            has_fired.set()
            await until(may_store.is_set)
        return await write(self, stamps, *args, **options)

    async def export_with_the_step():
        return "/work" in (document := await attempt.export())["journal"] and document

    write = Stamps.write
    monkeypatch.setattr(Stamps, "write", write_timers_late)
    async with app.local():
        attempt = await app.session("s").delegate(racer)
        document = await until(export_with_the_step)
        assert seen == []
        may_store.set()
        assert await attempt.result(PATIENCE) is False

    delay = PATIENCE  # so that the timer cannot fire anew before the step is replayed
    assert (await replay(app, document)).output is True
