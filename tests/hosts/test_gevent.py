import pytest

from tests.store.servers.certificates import Certificates
from tests.store.servers.nodes import LOGIN, Nodes


async def run_client(fleet, *arguments):
    client = fleet.spawn("-m", "tests.apps.green", *arguments)
    code = await fleet.until_exited(client)
    assert (code, client.log.read_text()) == (0, "all is well\n")


@pytest.mark.parametrize("patched", ["before", pytest.param("after", marks=pytest.mark.heavy)])
async def test_greenlets_use_the_blocking_api_and_none_holds_up_another(fleet, patched):
    fleet.load("green", lease_seconds=10)
    await fleet.worker()

    await run_client(fleet, patched)


@pytest.mark.heavy
async def test_a_patched_process_can_run_its_attempts_locally(fleet):
    fleet.load("green", lease_seconds=10)

    await run_client(fleet, "before", "local")


@pytest.mark.heavy
@pytest.mark.parametrize("patched", ["before", "after"])
async def test_the_same_holds_over_tls(fleet, tmp_path, patched):
    tls = Certificates(tmp_path)
    with Nodes() as nodes:
        node = await nodes.start(tls=tls)
        fleet.load("green", redis_url=f"rediss://{LOGIN}{node.address}?{tls.query}", lease_seconds=10)
        await fleet.worker()

        await run_client(fleet, patched)
