"""The connection that event loops borrow."""

import asyncio
import socket
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from redis import TimeoutError as Silence

from depute.store import pipeline, wire
from tests.support.waiting import PATIENCE, until_record


@pytest.fixture
async def link(monkeypatch):
    """A wire, the far end of its socket, and a queue of the replies and the failure that it reports."""
    monkeypatch.setattr(wire, "REPLY_SECONDS", 0.5)
    near, far = socket.socketpair()
    with near, far:
        lent, heard = wire.Wire(SimpleNamespace(_sock=near)), asyncio.Queue()
        lent.lend(asyncio.get_running_loop(), heard.put_nowait, heard.put_nowait)
        far.setblocking(False)
        yield lent, far, heard
        lent.take_back()


async def test_a_write_may_take_longer_than_the_limit_on_silence_while_it_moves(link):
    (lent, far, heard), loop = link, asyncio.get_running_loop()
    lent.send([("SET", "large", b"x" * 2**22)])
    lent.send([("PING",)])

    received = b""
    while not received.endswith(b"PING\r\n"):
        received += await loop.sock_recv(far, 2**18)
        await asyncio.sleep(0.04)
    far.send(b"+OK\r\n+PONG\r\n")

    assert received.count(b"x") == 2**22
    assert await asyncio.wait_for(heard.get(), PATIENCE) == [b"OK", b"PONG"]


async def test_new_calls_do_not_keep_a_silent_connection_alive(link):
    lent, _, heard = link

    async with asyncio.timeout(PATIENCE):
        while heard.empty():
            lent.send([("PING",)])
            await asyncio.sleep(0.05)

    assert isinstance(heard.get_nowait(), Silence)


def test_successive_loops_share_a_connection_and_one_that_is_left_in_mid_call_is_closed(engine):
    def connections():
        return {client["id"] for client in engine.client.client_list() if client["cmd"] == "evalsha"}

    async def leave():
        task = asyncio.ensure_future(engine.inspector.fleet())
        await asyncio.sleep(0)
        asyncio.get_running_loop().stop()
        return task

    before = connections()
    for _ in range(3):
        asyncio.run(engine.inspector.fleet())
    assert connections() <= before

    loop = asyncio.new_event_loop()
    task = loop.run_until_complete(leave())
    task._log_destroy_pending = False  # noqa: SLF001 (asyncio has no other way to keep quiet)
    loop.close()
    asyncio.run(engine.inspector.fleet())
    assert engine.store.pipeline.exchanges == {}


async def test_a_loop_that_is_blocked_in_mid_call_holds_up_no_other(engine):
    stuck = asyncio.ensure_future(engine.inspector.fleet())
    for _ in range(2):
        await asyncio.sleep(0)
    other = threading.Thread(target=asyncio.run, args=(engine.session.delegate(engine.job),))

    other.start()
    other.join(PATIENCE)

    assert not other.is_alive()
    assert not stuck.done()
    await stuck
    assert await engine.dequeue()


async def test_a_loop_that_is_blocked_between_two_calls_keeps_its_connection(engine, monkeypatch):
    monkeypatch.setattr(wire, "REPLY_SECONDS", 0.5)
    await asyncio.sleep(0)
    await engine.store.sweep_timers()
    before = engine.client.info()["total_connections_received"]

    time.sleep(0.55)
    await engine.store.sweep_timers()

    assert engine.client.info()["total_connections_received"] == before


@pytest.mark.parametrize(("owner", "step"), [(wire.Wire, "send"), (pipeline.Exchange, "_receive")])
def test_after_ctrl_c_in_mid_call_each_reply_still_goes_to_its_own_call(engine, monkeypatch, owner, step):
    def interrupt(*args):
        patch.undo()
        raise KeyboardInterrupt

    async def ids():
        async with asyncio.timeout(PATIENCE):
            return [record.attempt_id for record in await asyncio.gather(cut, second.record())]

    with closing(asyncio.new_event_loop()) as loop, monkeypatch.context() as patch:
        first, second = loop.run_until_complete(engine.session.delegate_many(engine.job, [1, 2]))
        loop.run_until_complete(first.record())
        patch.setattr(owner, step, interrupt)
        cut = loop.create_task(first.record())
        with pytest.raises(KeyboardInterrupt):
            loop.run_forever()

        assert loop.run_until_complete(ids()) == [first.id, second.id]


async def test_a_wait_that_is_cancelled_as_its_loop_ends_gives_its_result_back(engine):
    attempt = await engine.finished(1)

    async def request():
        waiting = asyncio.ensure_future(attempt.result())
        await asyncio.sleep(0)
        waiting.cancel()

    await asyncio.sleep(0)
    await asyncio.to_thread(asyncio.run, request())

    await until_record(attempt, delivery_status="undelivered")
