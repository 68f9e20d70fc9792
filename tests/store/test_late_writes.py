"""A request on a connection that its sender gave up can still reach Redis, after the sender's later ones."""

import json

import pytest

from depute.records.settings import SHARED
from depute.store.scripts import build
from depute.store.wire import Wire


@pytest.fixture
def held_up(engine, monkeypatch):
    """Breaks the connection of the next call of a script, which is then repeated. Returns how to deliver the first."""

    def hold_up(script):
        send, requests = Wire.send, []
        followed = set(SHARED) - engine.runtime.own_settings.model_fields_set
        command = "EVALSHA", build(script, engine.runtime.own_settings, followed).sha

        def send_or_break(wire, commands):
            if requests or not (late := [one for one in commands if one[:2] == command]):
                return send(wire, commands)
            requests.extend(late)
            engine.client.client_kill_filter(_type="normal", skipme=True)

        def deliver():
            before = engine.snapshot()
            (answer,) = json.loads(engine.client.execute_command(*requests[0])[0])["answers"]
            assert answer["refused"] == "Interrupted"
            assert engine.snapshot() == before

        monkeypatch.setattr(Wire, "send", send_or_break)
        return deliver

    return hold_up


async def test_a_late_park_frees_no_limit_that_its_owner_is_using(engine, held_up):
    await engine.publish(engine.job, concurrency=1)
    _, owner = await engine.start()
    await engine.session.delegate(engine.job)
    deliver = held_up("park")
    await engine.store.park(owner.fence, reason="sleep")
    assert await engine.store.resume(owner.fence)

    deliver()

    assert await engine.dequeue() is None
    assert await owner.succeed() == "completed"


async def test_a_late_delete_spares_the_session_that_has_the_name_now(engine, held_up):
    await engine.session.delegate(engine.job)
    deliver = held_up("delete_session")
    await engine.session.delete()
    attempt = await engine.session.delegate(engine.job)

    deliver()

    assert (await attempt.record()).execution_status == "accepted"


async def test_a_late_pause_does_not_undo_a_resume(engine, held_up):
    deliver = held_up("pause")
    for paused in True, False:
        await engine.store.pause(name="job", paused=paused)

    deliver()

    await engine.session.delegate(engine.job)
    assert await engine.dequeue()


async def test_a_late_delegation_does_not_bring_a_deleted_session_back(engine, held_up):
    deliver = held_up("accept")
    await engine.session.delegate(engine.job)
    await engine.session.delete()

    deliver()

    await engine.timers(after=3601)
    await engine.timers()  # a call that does not store the count again
    assert engine.lasting_keys() == set()
