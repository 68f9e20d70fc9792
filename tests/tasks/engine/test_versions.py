"""Work that only some workers can run."""

import asyncio

from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import PATIENCE, until
from tests.tasks.workflows.conftest import Lab


async def test_work_whose_wakeup_never_came_needs_at_most_two_heartbeats_of_a_worker_of_its_version(rig, monkeypatch):
    echo = rig.echo()
    session = await rig.start(lease_seconds=1000)
    await (await session.delegate(echo, "a wake-up that did come")).result(PATIENCE)
    heartbeat, accepted, beats = rig.store.heartbeat, asyncio.Event(), []

    async def two_more(**args):
        if accepted.is_set() and args["info"]:
            beats.append(args)
            if len(beats) > 2:
                return {"ready": [], "sweep": False}
        return await heartbeat(**args | {"has_room": args["has_room"] and accepted.is_set()})

    monkeypatch.setattr(rig.store, "heartbeat", two_more)
    monkeypatch.setattr(rig.store, "on_wakeups", lambda wakeups: None)
    attempt = await session.delegate(echo, "went to another version")
    accepted.set()

    assert await attempt.result(PATIENCE) == "went to another version"


async def test_ps_says_why_a_run_does_not_fit_a_workers_revision(lab, depute, monkeypatch):
    lab.add("draft")
    renamed = Lab()
    renamed.add("write")

    @lab.flow.node(after="draft")
    async def approve(ctx, state):
        await ctx.ask("Go?")

    async def says_why():
        line = (await depute("ps")).row(attempt_id)
        return "revision fits: this worker's revision of flow has no node 'approve', 'draft'" in line

    async with lab.app.local():
        monkeypatch.setenv("DEPUTE_REDIS_URL", lab.store.url)
        await lab.start()
        attempt_id = (await lab.question()).attempt_id
        unwrap(lab.app).declarations[unwrap(lab.flow).route] = unwrap(renamed.flow)
        await lab.hand_over(attempt_id)

        await until(says_why, "the reason in ps")
