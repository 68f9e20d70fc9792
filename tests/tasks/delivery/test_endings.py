from tests.support.rig import ended, failure
from tests.support.waiting import PATIENCE, until_record


async def test_only_a_runs_parent_consumes_its_result(lab):
    lab.add("a")

    async with lab.app.local():
        run = await lab.start()
        await lab.app.workflow_run(run.id).result(PATIENCE)
        await run.checkpoint(), await run.history()
        attempt = lab.app.attempt((await run.status()).attempt_id)
        assert (await attempt.record()).delivery_status == "undelivered"

        await run.result()
        assert (await attempt.record()).delivery_status == "delivered"


async def test_a_continuation_that_runs_out_of_time_starts_no_other(rig):
    echo = rig.echo()

    @rig.continuation(timeout=500)
    async def wake(turn):
        await rig.gate("never")

    session = await rig.start(lease_seconds=1000)
    attempt = await session.delegate(echo, "hello")
    claim = (await until_record(attempt, delivery_status="claimed")).delivery_claim
    rig.store.clock_shift = 501_000

    assert (await failure(rig.app.attempt(claim.claim_id))).failure_category == "timeout"
    await rig.sweep()
    assert (await attempt.record()).automatic_continuation_suppressed_by_run_id == claim.claim_id
    assert len(await rig.turns()) == 1


async def test_a_parent_that_returned_first_is_delivered_as_timed_out_if_its_children_outlast_it(rig):
    echo = rig.echo()

    @rig.subagent(timeout=500)
    async def parent(ctx):
        rig.mark((await ctx.delegate(echo, None, delay=5000)).id)
        return "early"

    session = await rig.start(lease_seconds=1000)
    attempt = await session.delegate(parent)
    await until_record(attempt, waiting_reason="children", owner_lease=None)
    rig.store.clock_shift = 501_000

    assert [(result.failure_category, result.output) for result in await session.wait()] == [("timeout", None)]
    assert (await ended(rig.app.attempt(rig.marks[0]))).execution_status == "cancelled"
