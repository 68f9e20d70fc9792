import signal

import pytest

pytestmark = pytest.mark.parametrize("pool", ["asyncio", "prefork", "threads"])


async def test_a_blocking_parent_frees_the_only_slot_for_its_children(fleet, pool):
    module = fleet.load("pools")
    await fleet.worker("-c", "1", pool=pool)

    attempt = await module.app.session("s").delegate(module.total, 20)

    assert await attempt.result(30) == 380


async def test_sigterm_hands_unfinished_work_over_without_waiting_for_its_lease(fleet, pool):
    module = fleet.load("pools", lease_seconds=600, shutdown_grace_seconds=0.2)
    first = await fleet.worker("-c", "1", pool=pool)
    attempt = await module.app.session("s").delegate(module.held)
    await fleet.until_marked("held")

    first.send_signal(signal.SIGTERM)
    assert await fleet.until_exited(first) == 0
    fleet.open_gate("held")
    await fleet.worker("-c", "1", pool=pool)

    assert await attempt.result(30) == 2
    assert fleet.count("first") == 1
