"""Real agents on real workers, which are killed."""

import os
import signal

import pytest

from depute.integrations.pydantic_ai import messages
from tests.integrations.model_server import call
from tests.support.waiting import until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(300)]  # each worker imports pydantic-ai and the OpenAI client


async def test_after_a_kill_the_server_sees_no_finished_request_again(fleet, models):
    module = fleet.load("model_agents")
    models.scripts["writer"] = [
        [call("delegate", subagent="echo", input="a"), call("wait_subagent", timeout=0)],
        [call("look_up", topic="quick"), call("look_up", topic="slow")],
        lambda request: "Done." if "echo:a" in request.text else "Waiting.",
        "Done.",
    ]
    fleet.open_gate("quick")
    await fleet.worker()
    session = module.app.session("s")
    attempt = await session.delegate(module.writer, "write")
    pid = await fleet.until_marked("look up slow")
    await until(lambda: any("notes on quick" in text for text in journals(fleet)), "the quick tool's entry")

    os.kill(pid, signal.SIGKILL)
    await attempt.steer("be brief")
    fleet.open_gate("slow")
    await fleet.worker()

    assert await attempt.result(60) == "Done."
    turns, record = [request.turn for request in models.to("writer")], await attempt.record()
    assert turns == list(range(record.usage.turns)) and record.generation > 1
    assert (fleet.count("look up quick"), fleet.count("look up slow")) == (1, 2)
    last = models.to("writer")[-1]
    assert last.text.count("echo:a") == last.text.count("be brief") == 1
    assert [process.name for process in await session.processes()] == ["writer", "echo"]


def journals(fleet):
    client = fleet.redis.client
    return [text for key in client.scan_iter("*journal*") for text in client.hvals(key)]


async def test_a_killed_continuation_resumes_and_commits_its_messages_once(fleet, models):
    module = fleet.load("model_agents")
    models.scripts["chat"] = [[call("look_up", topic="slow")], "Here is the summary."]
    await fleet.worker()
    session = module.app.session("s")
    await session.delegate("echo", "a")

    os.kill(await fleet.until_marked("look up slow"), signal.SIGKILL)
    fleet.open_gate("slow")
    await fleet.worker()

    transcript = await until(session.transcript)
    assert [request.turn for request in models.requests] == [0, 1]
    assert len(transcript) == 4 and messages(transcript)[-1].text == "Here is the summary."
    assert str(transcript).count("echo:a") == 1
