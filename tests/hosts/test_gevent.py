import pytest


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
