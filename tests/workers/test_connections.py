"""A client's connection: to a Redis that will not do, and from any loop, thread or fork."""

import asyncio
import traceback
from concurrent.futures import ThreadPoolExecutor

import hiredis
import pytest

from depute import Depute, InvalidInput, StoreUnavailable
from depute.store.scripts import FORMAT
from depute.tasks.core.unwrapping import unwrap
from tests.support.servers import RedisServer
from tests.support.waiting import PATIENCE, until

SECRET = "hunter2"


async def refusal(url, kind=StoreUnavailable):
    """All that a first call would print."""
    app = Depute(url)

    @app.subagent()
    async def work(ctx) -> None: ...

    try:
        with pytest.raises(kind) as raised:
            await asyncio.wait_for(app.session("s").delegate(work), PATIENCE)
    finally:
        unwrap(app).link.close()
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


def with_password(url, password=SECRET):
    return url.replace("unix://", f"unix://:{password}@")


async def test_an_unreachable_redis_is_named_without_its_password(redis):
    redis.kill()

    for url in (with_password(redis.url), f"{redis.url}?password={SECRET}"):
        message = await refusal(url)
        assert "redis.sock" in message
        assert "DEPUTE_REDIS_URL" in message


async def test_a_wrong_password_is_refused_and_not_repeated(redis):
    redis.client.config_set("requirepass", "another")

    assert "refused the user or password" in await refusal(with_password(redis.url))


@pytest.fixture
async def old_redis():
    """Says that it is Redis 6, and OK to all else."""
    heard = []

    async def serve(reader, writer):
        parser = hiredis.Reader()
        while data := await reader.read(4096):
            parser.feed(data)
            while command := parser.gets():
                heard.append(command[0])
                writer.write(b"$20\r\nredis_version:6.2.14\r\n" if command[0] == b"INFO" else b"+OK\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], heard


async def test_a_redis_before_version_7_is_refused_before_any_script(old_redis):
    port, heard = old_redis

    assert "version 6.2.14; upgrade" in await refusal(f"redis://:{SECRET}@127.0.0.1:{port}")
    assert heard[-1] == b"INFO"


@pytest.mark.parametrize("character", "/?#")
async def test_a_password_that_needs_escaping_is_not_taken_for_an_address(old_redis, character):
    port, heard = old_redis
    url = f"redis://127.0.0.1:{port}{character}{SECRET}@127.0.0.1:{port}"

    assert "percent-encoded" in await refusal(url, InvalidInput)
    with pytest.raises(InvalidInput, match="percent-encoded"):
        Depute(url).celery.connection_for_write()
    assert heard == []


async def test_a_redis_that_may_evict_is_refused_with_nothing_written(redis):
    redis.client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")

    assert "set maxmemory-policy to noeviction" in await refusal(redis.url)
    assert redis.client.keys() == []


async def test_a_namespace_in_a_newer_format_is_refused(redis):
    redis.client.hset("depute:{default}:meta", "format", FORMAT + 1)

    assert "upgrade Depute" in await refusal(redis.url)
    assert len(redis.client.keys()) == 1


@pytest.mark.heavy
async def test_no_process_logs_the_password_even_through_an_outage(fleet, caplog):
    guarded = RedisServer("--requirepass", SECRET)
    guarded.client.connection_pool.connection_kwargs["password"] = SECRET
    guarded.start()
    try:
        module = fleet.load("faults", redis_url=with_password(guarded.url))
        beat = fleet.spawn("-m", "celery", "-A", f"{fleet.target}.celery", "beat", "-l", "debug")
        worker = await fleet.worker("-c", "1", "-l", "debug", pool="threads")
        assert await (await module.app.session("s").delegate(module.double, 1)).result(PATIENCE) == 2
        await until(lambda: "depute.sweep" in beat.log.read_text(), "beat's first tick")
    finally:
        guarded.close()

    await until(lambda: "no heartbeat" in worker.log.read_text() and "no sweep" in beat.log.read_text(), "complaints")
    assert SECRET not in worker.log.read_text() + beat.log.read_text() + caplog.text


async def test_a_client_that_waits_for_nothing_stops_reconnecting_until_it_waits_again(redis):
    app = Depute(redis.url)
    pubsub = unwrap(app).store.pubsub
    with pubsub.listen(["news"]) as listener:
        await listener.next(PATIENCE)

    redis.client.client_kill_filter(_type="pubsub")
    await until(lambda: not pubsub.is_started, "the end of its thread")

    with pubsub.listen(["news"]) as listener:
        await listener.next(PATIENCE)  # the subscription's start
        redis.client.publish(pubsub.channel, "news")
        assert await listener.next(PATIENCE) == {"news"}
    unwrap(app).link.close()


FORKING = """
import os, threading
from tests.apps.faults import app

def double(number):
    return app.sync.session("s").delegate("double", number).result(40)

app.sync.session("s").delegate("double", 0)  # its wake-up is still loading Celery at the fork
if not (child := os.fork()):
    os._exit(double(21))
assert double(4) == 8
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 42
"""


def test_one_app_works_across_event_loops_threads_and_a_fork(fleet):
    # No heartbeat comes in time to make up for a wake-up that was not sent.
    module = fleet.load("faults", lease_seconds=600, sweep_seconds=600)
    asyncio.run(fleet.worker())
    session = module.app.session("s")

    async def double(number):
        return await (await session.delegate(module.double, number)).result(PATIENCE)

    def double_blocking(number):
        return module.app.sync.session("s").delegate(module.double, number).result(PATIENCE)

    assert [asyncio.run(double(number)) for number in range(3)] == [0, 2, 4]
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(lambda number: asyncio.run(double(number)), range(32))) == list(range(0, 64, 2))
        assert list(threads.map(double_blocking, range(32))) == list(range(0, 64, 2))
    assert fleet.spawn("-c", FORKING).wait(PATIENCE) == 0


IMPORTING = """
import redis, sys, threading
for name in [name for name in sys.modules if name.startswith("opentelemetry")]:
    del sys.modules[name]  # redis-py loads it where it is installed
connections = []
sys.addaudithook(lambda event, args: event == "socket.connect" and connections.append(args))
from depute import Depute
Depute().session("s")
extras = {"rattler", "fastapi", "uvicorn", "prometheus_client", "pydantic_ai", "mcp", "opentelemetry", "celery"}
assert not extras & sys.modules.keys(), extras & sys.modules.keys()
assert (connections, threading.active_count()) == ([], 1)
"""


def test_importing_depute_loads_no_extra_and_opens_no_connection(fleet):
    process = fleet.spawn("-c", IMPORTING)

    assert process.wait(PATIENCE) == 0, process.log.read_text()
