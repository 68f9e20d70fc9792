"""The takeover and the keeper on each kind of server, with the documented rights."""

import os
import signal

import pytest

from tests.store.servers.acl import USER, grant_store
from tests.store.servers.checks import assert_no_password_was_logged
from tests.store.servers.nodes import SECRET, slot_of
from tests.support.tokens import Issuer
from tests.support.waiting import PATIENCE, until
from tests.workers.takeover import NO_LAPSE, check_takeover, keepers, until_outlived, until_watched
from tests.workers.watching import events, sweeps

pytestmark = pytest.mark.heavy


@pytest.fixture(params=["acl over tls", "sentinel", "cluster", "provider"])
async def server(request, fleet, nodes, tls, tmp_path, monkeypatch):
    """The settings that lead to it, and a client of the node that has the namespace."""
    settings = {"broker_url": fleet.redis.url}
    if request.param == "sentinel":
        node, _ = await nodes.replicated()
        sentinels = await nodes.sentinels(node, count=1, down_after=60_000)
        node.client.connection_pool.connection_kwargs["db"] = 1
        node.client.connection_pool.reset()
        return settings | {"redis_url": sentinels.url, "min_replicas": 1}, node.client
    if request.param == "cluster":
        shards = await nodes.cluster(2)
        for node in shards:
            grant_store(node, also="+cluster|slots")
        url = f"cluster://{USER}{','.join(node.address for node in shards)}"
        return settings | {"redis_url": url}, shards[slot_of("default") // 8192].client
    if request.param == "provider":
        node = await nodes.start()
        Issuer(tmp_path, monkeypatch, SECRET).guard(node.client)
        provided = {"redis_url": f"redis://{node.address}", "credential_provider": "tests.support.tokens:FromFile"}
        return settings | provided, node.client
    node = await nodes.start(tls=tls)
    grant_store(node)
    return settings | {"redis_url": f"rediss://{USER}{node.address}?{tls.query}"}, node.client


async def test_a_killed_worker_is_taken_over_before_its_lease_lapses(fleet, server):
    settings, client = server

    await check_takeover(fleet, fleet.load("faults", **settings, **NO_LAPSE), client)

    assert [entry for entry in client.acl_log(100) if not entry["object"].startswith("client|")] == []


async def test_the_keeper_logs_in_and_shows_no_secret(fleet, server, caplog):
    module = fleet.load("faults", **server[0], lease_seconds=3)
    worker = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.crunching, "crunch")
    await fleet.until_marked("crunch")

    await until_outlived(attempt)

    assert [SECRET in " ".join(keeper.cmdline()) for keeper in keepers(worker)] == [False]
    fleet.open_gate("crunch")
    assert await attempt.result(PATIENCE) == 1
    assert_no_password_was_logged(fleet, caplog)


async def test_a_worker_that_is_late_to_follow_a_failover_is_not_taken_over(fleet, nodes):
    primary, replica = await nodes.replicated()
    sentinels = await nodes.sentinels(primary, count=1)
    module = fleet.load("faults", redis_url=sentinels.url.replace("/1?", "/0?"), **NO_LAPSE, sweep_seconds=0.2)
    late = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")
    await fleet.worker()
    await until_watched(primary.client, 2)
    await primary.until_replicated()
    os.killpg(late.pid, signal.SIGSTOP)

    primary.kill()
    await sentinels.until_replaced(primary)
    await until(lambda: replica.client.info("replication")["role"] == "master")
    await until_watched(replica.client, 1)

    await sweeps(fleet, 15)
    assert "lost" not in await events(attempt)
