"""An agent that a worker of the first release left in flight."""

import pytest

from tests.compatibility.test_upgrade import old  # noqa: F401
from tests.integrations.model_server import call
from tests.support.waiting import PATIENCE, until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


async def test_a_new_worker_goes_on_from_its_approval_and_repeats_nothing(fleet, models, old):  # noqa: F811
    models.scripts["m"] = [
        [call("look_up", topic="a"), call("delegate", subagent="echo", input="b")],
        [call("wait_subagent")],
        [call("deploy", target="staging")],
        "Done.",
    ]
    session = fleet.load("upgrade_agent", shutdown_grace_seconds=0).app.session("s")
    old_worker = await fleet.worker(**old)
    attempt = await session.delegate("agent", "go")
    [question] = await until(session.questions)
    old_worker.terminate()
    await fleet.until_exited(old_worker)
    await fleet.worker()
    await session.answer(question.id, True)

    assert await attempt.result(PATIENCE) == "Done."
    usage = (await attempt.record()).usage
    assert (len(models.requests), usage.turns, usage.tokens) == (4, 4, 40)
    assert [fleet.count("look up a"), fleet.count("deploy staging")] == [1, 1]
    assert models.requests[-1].text.count("echo:b") == 1 and len(await session.processes()) == 2
