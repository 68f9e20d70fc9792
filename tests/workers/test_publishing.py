"""What a worker publishes, and when."""

from datetime import timedelta
from itertools import accumulate

import pytest

from tests.support.waiting import PATIENCE
from tests.workers.watching import POOLS


@pytest.mark.parametrize("pool", POOLS)
async def test_a_limit_holds_from_a_cold_start_with_a_backlog(fleet, pool):
    session = fleet.load("catalogue").app.session("s")
    for _ in range(12):
        await session.delegate("alone")

    await fleet.worker("-c", "4", pool=pool, OTHERS="2000")

    assert len(await session.wait(timeout=PATIENCE)) == 12
    assert max(accumulate(1 if text == "in" else -1 for text, _ in fleet.marks())) == 1


async def test_a_caller_on_defaults_keeps_the_retention_of_a_real_worker(fleet):
    session = fleet.load("catalogue").app.session("s")
    await fleet.worker(DEPUTE_RETENTION_SECONDS=str(30 * 86_400))

    attempt = await session.delegate("alone")
    await attempt.result(PATIENCE)

    record = await attempt.record()
    assert record.retention_expires_at - record.terminal_at >= timedelta(days=30)
