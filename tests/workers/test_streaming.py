"""A reply whose worker goes away in the middle."""

import signal

import pytest

from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.events import text_so_far
from tests.support.following import shown, take, texts
from tests.support.waiting import until


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "handed over"])
async def test_a_reset_withdraws_the_step_that_was_cut_short_and_keeps_the_one_beside_it(fleet, how):
    app = fleet.load("streaming", shutdown_grace_seconds=0).app
    worker, session, client = await fleet.worker(), app.session("s"), fleet.redis.client
    following, events = session.events(text=True), []
    await session.delegate("echo", "go")
    while "try 1" not in shown(events):
        events += await take(following, "delta")
    await until(lambda: client.hexists(*client.keys(f"*:journal:{events[-1].attempt_id}"), "/quick"))

    worker.send_signal(how)
    await fleet.until_exited(worker)
    reloaded = await text_so_far(unwrap(app), "s")
    fleet.open_gate("rest")
    await fleet.worker()
    events += await take(following)

    assert texts(events, "reset") == ["Hello. Quick. "] and fleet.count("quick") == 1
    assert shown(events) == "Hello. Quick. Slow, try 2, done."
    assert reloaded.text == "Hello. Quick. Slow, try 1"
    assert shown(await take(session.events(reloaded.cursor, text=True))) == shown(events)
    assert await take(session.events(text=True)) == events
