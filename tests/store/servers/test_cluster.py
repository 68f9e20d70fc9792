"""The store on Redis Cluster, where a namespace lives on one shard."""

import asyncio

import pytest

from depute import StoreUnavailable
from depute.cli.memory import measure
from tests.store.servers.acl import USER, grant_store
from tests.store.servers.checks import (
    SIGNALLED,
    UNAIDED,
    assert_no_password_was_logged,
    findings,
    nothing_lost_under_load,
    refusal,
    run,
)
from tests.store.servers.nodes import HOST, LOGIN, PASSWORD, slot_of
from tests.support.waiting import until

pytestmark = pytest.mark.heavy
LOW, HIGH = (next(name for name in "abcdefgh" if slot_of(name) // 8192 == half) for half in (0, 1))


def url_of(nodes):
    return f"cluster://{LOGIN}{','.join(node.address for node in nodes)}"


def cluster(node, *words):
    return node.client.execute_command("CLUSTER", *words)


async def test_memory_is_measured_on_the_shard_that_has_the_namespace(fleet, nodes, redis):
    shards = await nodes.cluster(2)
    for namespace in (LOW, HIGH):
        module = fleet.load("servers", redis_url=url_of(shards[:1]), broker_url=redis.url, namespace=namespace)
        await module.app.session("s").delegate(module.held, "x" * 50_000)

        use = await measure(module.app)

        assert (use.by_definition["held"] > 500, "outside this namespace" in use.by_kind) == (True, False)


async def test_two_namespaces_work_on_their_own_shards_and_share_a_broker(fleet, nodes, redis, tls):
    shards = await nodes.cluster(2, tls=tls)
    url = f"cluster+tls://{USER}{shards[0].address}?{tls.query}"
    modules = []
    for namespace in (LOW, HIGH):
        for shard in shards:
            grant_store(shard, namespace, also="+cluster|slots")
        modules.append(fleet.load("servers", redis_url=url, broker_url=redis.url, namespace=namespace, **UNAIDED))
        await fleet.worker()

    assert await asyncio.gather(*(run(module, module.total, 5) for module in modules)) == [20, 20]
    for shard, namespace in zip(shards, (LOW, HIGH), strict=True):
        assert {key.split(":")[1] for key in shard.client.scan_iter()} == {f"{{{namespace}}}"}
    found = await findings()
    assert [found[check].partition(":")[0] for check in ("redis", "broker", "replicas")] == ["ok", "ok", "warning"]


async def test_a_cluster_needs_its_own_scheme_and_a_broker(fleet, nodes, caplog):
    shards = await nodes.cluster(2)

    assert "start the URL with cluster://" in await refusal(shards[0].url, namespace=HIGH)
    assert (
        "start the URL with cluster://"
        in (await findings(shards[0].url, namespace=LOW, broker_url=fleet.redis.url))["redis"]
    )
    assert "it is no cluster" in await refusal(url_of([await nodes.start()]))
    fleet.load("servers", redis_url=url_of(shards))
    assert "set DEPUTE_BROKER_URL" in (await findings())["broker"]
    for process in (fleet.spawn("-m", "depute", "-A", fleet.target, "worker"), fleet.beat()):
        assert await fleet.until_exited(process) != 0
        assert "set DEPUTE_BROKER_URL" in process.log.read_text()
        assert "Traceback" not in process.log.read_text()
    assert_no_password_was_logged(fleet, caplog)


@pytest.mark.parametrize("build", ["debian", "redis-8", "valkey"])
async def test_no_script_runs_while_a_slot_is_half_moved_and_work_goes_on_after(fleet, nodes, redis, build):
    source, target = await nodes.cluster(2, build=build)
    module = fleet.load("servers", redis_url=url_of([source]), broker_url=redis.url, namespace=LOW, lease_seconds=20)
    await fleet.worker()
    slot = slot_of(LOW)

    def move(count):
        keys = cluster(source, "GETKEYSINSLOT", slot, count)
        source.client.migrate(HOST, target.port, keys, 0, 10_000, auth=PASSWORD)

    async with nothing_lost_under_load(fleet, module):
        cluster(target, "SETSLOT", slot, "IMPORTING", source.id)
        cluster(source, "SETSLOT", slot, "MIGRATING", target.id)
        move(source.client.dbsize() // 2)
        halves = sorted(source.client.keys()), sorted(target.client.keys())
        with pytest.raises(StoreUnavailable, match="moving to another node"):
            await module.app.session("s").delegate(module.double, 1)
        assert (sorted(source.client.keys()), sorted(target.client.keys())) == halves
        move(source.client.dbsize())
        for node in (target, source):
            cluster(node, "SETSLOT", slot, "NODE", target.id)

    assert source.client.dbsize() == 0


async def test_a_shards_failover_under_load_loses_nothing_acknowledged(fleet, nodes, redis):
    # The third primary has one slot, so that it may vote.
    primary, other, voter, *replicas = members = await nodes.cluster(5)
    for node in (voter, other, primary):
        cluster(node, "SETSLOT", 16383, "NODE", voter.id)
    for replica in replicas:
        cluster(replica, "REPLICATE", primary.id)
    await primary.until_replicated(2)
    await until(lambda: all(cluster(node, "NODES").count(" slave ") == 2 for node in (other, voter)), "the news")
    settings = {"broker_url": redis.url, "namespace": LOW, "min_replicas": 1, "lease_seconds": 20}
    module = fleet.load("servers", redis_url=url_of(members), **settings)
    await fleet.worker()
    waiter = asyncio.ensure_future((await module.app.session("s").delegate(module.held, "held")).result())
    await fleet.until_marked("held")

    async with nothing_lost_under_load(fleet, module):
        for replica in replicas:
            primary.cut_off(replica)
        await asyncio.sleep(0.5)
        primary.kill()
        for replica in replicas:
            primary.let_back(replica)
        await until(lambda: any(one.client.info("replication")["role"] == "master" for one in replicas), "the failover")

    fleet.open_gate("held")
    assert await asyncio.wait_for(waiter, SIGNALLED) == 1
