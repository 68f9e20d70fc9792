import pytest

from depute import NotFound
from tests.support.engine import DAY
from tests.support.waiting import PATIENCE, until_record


async def test_a_key_starts_no_second_run_while_the_record_of_the_first_lasts(lab):
    lab.add("pay")

    async with lab.app.local():
        run = await lab.start(key="order 7")
        await run.result(PATIENCE)
        attempt = lab.app.attempt((await run.status()).attempt_id)
        lab.store.clock_shift = 2 * DAY * 1000
        await until_record(attempt, retention_status="expired")
        with pytest.raises(NotFound):
            await run.status()

        assert (await lab.start(key="order 7")).id == run.id
