"""The store and the broker behind Sentinels, through real failovers."""

import asyncio
import signal
from contextlib import suppress

import pytest
import redis

from depute import NotFound
from tests.store.servers.checks import (
    SIGNALLED,
    UNAIDED,
    assert_no_password_was_logged,
    findings,
    nothing_lost_under_load,
    persisting,
    refusal,
    run,
    run_plain_task,
)
from tests.store.servers.nodes import LOGIN, SECRET
from tests.support.waiting import PATIENCE, until
from tests.workers.watching import beat

pytestmark = pytest.mark.heavy
# For a failover that the test orders, where a slow machine must cause no other.
NEVER_DOWN = 60_000


async def test_a_failover_under_load_loses_nothing_acknowledged_and_every_part_goes_on(fleet, nodes, caplog):
    primary, *replicas = await nodes.replicated(2)
    sentinels = await nodes.sentinels(primary, down_after=2000)
    module = fleet.load("servers", redis_url=sentinels.url, min_replicas=1, lease_seconds=20)
    processes = [*await asyncio.gather(fleet.worker(), beat(fleet))]
    assert (await findings())["sentinels"] == "ok: all 3 answer, and have a quorum"
    running = await module.app.session("s").delegate(module.held, "held")
    waiter = asyncio.ensure_future(running.result())
    await fleet.until_marked("held")

    async with nothing_lost_under_load(fleet, module):
        for replica in replicas:  # so that the primary dies with writes that it alone has
            primary.cut_off(replica)
        await asyncio.sleep(0.5)
        primary.kill()
        sentinels.nodes[0].kill()
        for replica in replicas:
            primary.let_back(replica)
        await sentinels.until_replaced(primary)

    fleet.open_gate("held")
    assert await asyncio.wait_for(waiter, SIGNALLED) == 1
    await run_plain_task(fleet, module)
    since = (await fleet.inspector.fleet()).now

    async def has_swept():
        return (await fleet.inspector.fleet()).beat_at > since

    await until(has_swept, "a sweep by beat")
    assert [process.poll() for process in processes] == [None, None]
    assert (await findings())["sentinels"].startswith(f"warning: {sentinels.nodes[0].address} cannot help")
    assert_no_password_was_logged(fleet, caplog)


async def test_a_deposed_primary_that_still_answers_gets_nothing_acknowledged_and_is_left(fleet, nodes):
    primary, replica = await nodes.replicated()
    sentinels = await nodes.sentinels(primary, count=1, down_after=NEVER_DOWN)
    # The Sentinel cannot tell it that it was deposed, as if they were cut off from each other.
    primary.client.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
    module = fleet.load("servers", redis_url=sentinels.url, min_replicas=1, lease_seconds=20)
    await fleet.worker()

    async with nothing_lost_under_load(fleet, module):
        sentinels.nodes[0].client.sentinel_failover("main")
        await sentinels.until_replaced(primary)
        await nodes.replica_of(replica)

    assert primary.client.info("replication")["role"] == "master"
    assert await run(module, module.total, 5) == 20


async def test_an_owner_whose_generation_a_promoted_replica_reissued_cannot_write(fleet, nodes):
    primary, replica = await nodes.replicated()
    sentinels = await nodes.sentinels(primary, count=1, down_after=NEVER_DOWN)
    module = fleet.load("servers", redis_url=sentinels.url, lease_seconds=60)
    session = module.app.session("s")
    attempt = await session.delegate(module.owning)
    await primary.until_replicated()
    primary.cut_off(replica)
    unreplicated = await session.delegate(module.double, 1, delay=3600)
    stale = fleet.spawn("-m", "depute", "-A", fleet.target, "worker", OWNER="stale")
    await fleet.until_marked("stale has generation 1")

    sentinels.nodes[0].client.sentinel_failover("main")
    await sentinels.until_replaced(primary)
    fleet.spawn("-m", "depute", "-A", fleet.target, "worker", OWNER="fresh")
    await fleet.until_marked("fresh has generation 1")
    primary.kill()
    stale.send_signal(signal.SIGCONT)
    await fleet.until_marked("stale returned")
    fleet.open_gate("fresh")

    assert await attempt.result(PATIENCE) == "fresh"
    assert (fleet.count("stale wrote"), fleet.count("fresh wrote")) == (0, 1)
    assert len((await fleet.inspector.page()).records) == 2
    with pytest.raises(NotFound):  # what min_replicas is for
        await unreplicated.record()


async def test_a_client_leaves_a_deposed_primary_even_without_min_replicas(fleet, nodes):
    primary, replica = await nodes.replicated()
    sentinels = await nodes.sentinels(primary, count=1, down_after=NEVER_DOWN)
    primary.client.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
    module = fleet.load("servers", redis_url=sentinels.url)
    await module.app.questions()

    sentinels.nodes[0].client.sentinel_failover("main")

    async def has_moved():
        await persisting(module.app.questions)
        with suppress(redis.ConnectionError):  # its promotion drops every client
            return replica.calls("evalsha")

    await until(has_moved, "a call to the new primary")
    assert primary.client.info("replication")["role"] == "master"


async def test_sentinels_serve_store_and_broker_over_tls_and_each_mistake_is_named(fleet, nodes, tls):
    primary, _ = await nodes.replicated(tls=tls)
    sentinels = await nodes.sentinels(primary, count=1, down_after=NEVER_DOWN, tls=tls)
    url = f"{sentinels.url.replace('sentinel:', 'sentinel+tls:')}&{tls.query}"
    module = fleet.load("servers", redis_url=url, **UNAIDED)
    await fleet.worker()

    assert await run(module, module.total, 5) == 20
    assert "names only one" in (await findings())["sentinels"]
    assert "know no master_name 'mian', only ['main']" in await refusal(url.replace("=main", "=mian"))
    assert "refused the user or password" in await refusal(url.replace(LOGIN, f":{SECRET}@"))
    assert "sentinel_password" in (await refusal(url.replace("%263", ""))).rpartition("***")[2]
    assert "ssl_ca_certs" in await refusal(url.replace(tls.query, tls.identity))
