"""A retry whose workers are killed."""

import signal

from tests.support.waiting import until, until_record


async def test_a_retry_outlives_a_kill_as_it_inherits_and_one_in_a_step_and_its_parent_hears_once(fleet):
    module = fleet.load("killed_retry")
    session = module.app.session("chat")
    inheriting = await fleet.worker(CRASH_AT="after inherit")
    old = await session.delegate("report")
    await until(session.transcript, "the delivery of the failure")
    fleet.open_gate("provider")

    retry = await module.app.attempt(old.id).retry()
    assert await fleet.until_exited(inheriting) == -signal.SIGKILL
    assert 0 < (await fleet.inspector.journal(retry.id, None)).total < module.KEPT

    working = await fleet.worker()
    await fleet.until_marked("announce")
    working.kill()
    await fleet.until_exited(working)
    fleet.open_gate("announce")
    await fleet.worker()

    record = await until_record(retry, delivery_status="delivered")
    assert (await retry.result(0), [one.event for one in record.timeline].count("lost") >= 2) == ("done", True)
    assert [fleet.count(name) for name in ("kept", "publish", "announce")] == [module.KEPT, 2, 2]
    assert await session.transcript() == [[old.id, "failed"], [retry.id, "completed"]]
