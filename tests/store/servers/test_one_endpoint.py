"""A cluster behind one address, as serverless offerings are. Here it is one node that has every slot."""

import asyncio

import pytest

from tests.store.servers.acl import BROKER_COMMANDS, USER, grant, grant_store
from tests.store.servers.checks import UNAIDED, findings, run, run_plain_task
from tests.store.servers.nodes import free_port
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.heavy


@pytest.fixture
async def node(nodes):
    node = await nodes.start("cluster-enabled yes", f"cluster-port {free_port()}")
    node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    await until(lambda: "cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO"), "the cluster's forming")
    return node


@pytest.mark.parametrize(("namespace", "pool"), [("default", "asyncio"), ("default", "prefork"), ("shop", "asyncio")])
async def test_it_serves_as_store_and_broker(fleet, node, namespace, pool):
    module = fleet.load("servers", redis_url=node.url, namespace=namespace, **UNAIDED)
    worker = await fleet.worker("-c", "2", "-Q", "depute,gpu", "--task-events", pool=pool)

    assert await run(module, module.double, 5) == 10
    await run_plain_task(fleet, module)
    assert await asyncio.to_thread(module.app.celery.control.ping, timeout=PATIENCE, limit=1)
    assert (await findings())["broker"].startswith("ok")
    worker.terminate()

    assert await fleet.until_exited(worker) == 0
    assert "CROSSSLOT" not in worker.log.read_text()
    assert [key for key in node.client.keys("*") if not key.startswith(f"depute:{{{namespace}}}:")] == []


async def test_the_documented_user_serves_there(fleet, node):
    grant_store(node)
    grant(node, BROKER_COMMANDS)
    grant(node, "ACL SETUSER depute &depute:{default}:broker:/0.celery.pidbox")
    module = fleet.load("servers", redis_url=f"redis://{USER}{node.address}", **UNAIDED)
    await fleet.worker()

    assert await run(module, module.total, 5) == 20


async def test_on_one_server_the_default_namespace_keeps_celerys_own_keys(fleet):
    module = fleet.load("servers")

    await asyncio.to_thread(module.plain.delay, "plain")

    assert fleet.redis.client.llen("depute") == 1
