"""`min_replicas`: nothing is acknowledged or shown before a replica has it."""

import asyncio

import pytest

from depute import StoreUnavailable
from depute.tasks.core.unwrapping import unwrap
from tests.store.servers.acl import USER, grant_store
from tests.store.servers.checks import findings, persisting, refusal
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.heavy
SHORTFALL = "0 of its replicas answered and min_replicas is 1"


# What WAIT covers after a command that wrote nothing changed in Redis 7.2. Debian 12 has 7.0.
@pytest.mark.parametrize("build", ["debian", "redis-8", "valkey"])
async def test_neither_a_repeat_nor_a_read_shows_a_write_that_no_replica_has(fleet, nodes, build):
    primary, replica = await nodes.replicated(build=build)
    careless = fleet.load("servers", redis_url=primary.url)
    repeater, reader = (fleet.load("servers", redis_url=primary.url, min_replicas=1) for _ in range(2))
    await asyncio.gather(repeater.app.questions(), reader.app.questions())
    # It stays connected, and has confirmed all that those two wrote.
    replica.client.client_pause(60_000, all=False)
    first = await careless.app.session("s").delegate(careless.double, 1, key="once")

    repeat, read = await asyncio.gather(
        repeater.app.session("s").delegate(repeater.double, 1, key="once"),
        reader.app.attempt(first.id).record(),
        return_exceptions=True,
    )

    for outcome in (repeat, read):
        assert isinstance(outcome, StoreUnavailable)
        assert SHORTFALL in str(outcome)
    replica.client.client_unpause()
    assert (await persisting(lambda: repeater.app.session("s").delegate(repeater.double, 1, key="once"))).id == first.id


async def test_a_notification_is_heard_only_once_a_replica_has_what_it_tells_of(fleet, nodes):
    primary, replica = await nodes.replicated()
    pubsub = unwrap(fleet.load("servers", redis_url=primary.url, min_replicas=1).app).store.pubsub

    async def heard(listener):
        assert primary.client.publish(pubsub.channel, "ended") == 1
        return await listener.next(PATIENCE)

    with pubsub.listen(["ended"]) as listener:
        await listener.next(PATIENCE)  # the subscription is made
        assert await heard(listener) == {"ended"}
        primary.cut_off(replica)
        assert await heard(listener) == set()


async def test_a_batch_waits_once_even_in_a_full_redis_and_never_without_the_setting(fleet, nodes):
    primary, _ = await nodes.replicated()
    careless = fleet.load("servers", redis_url=primary.url).app
    grant_store(primary, also="+wait")
    careful = fleet.load("servers", redis_url=f"redis://{USER}{primary.address}", min_replicas=1).app
    await careful.questions()
    primary.client.config_set("maxmemory", 1)
    before = primary.calls("wait")

    await asyncio.gather(*(careless.questions() for _ in range(10)))
    assert primary.calls("wait") == before
    await asyncio.gather(*(careful.questions() for _ in range(10)))
    assert primary.calls("wait") == before + 1


async def test_without_its_replica_a_store_stands_still_and_then_goes_on_with_no_lease_lost(fleet, nodes):
    primary, replica = await nodes.replicated()
    assert (await findings(primary.url))["replicas"].startswith("warning: 1 replica online, but a failover")
    module = fleet.load("servers", redis_url=primary.url, min_replicas=1, lease_seconds=4)
    worker = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")
    assert (await findings())["replicas"].startswith("ok")

    primary.cut_off(replica)
    fleet.open_gate("held")
    waiter = asyncio.ensure_future(attempt.result(PATIENCE))
    await until(lambda: SHORTFALL in worker.log.read_text(), "the worker's complaint")
    assert SHORTFALL in await refusal(primary.url)
    assert (await findings())["replicas"].startswith("failure: 0 replicas online of 1 needed")
    newcomer = fleet.load("servers", redis_url=primary.url, min_replicas=1, lease_seconds=4)
    with pytest.raises(StoreUnavailable, match=SHORTFALL):
        await newcomer.app.session("s").delegate(newcomer.double, 1)
    assert not waiter.done()
    primary.let_back(replica)

    assert await waiter == 1
    assert len((await fleet.inspector.page()).records) == 1
