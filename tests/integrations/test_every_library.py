"""What `subagent` promises for every agent library, on real workers."""

import asyncio
import os
import signal
import time
from functools import partial

import psutil
import pytest

from depute import AttemptCancelled, AttemptFailed, Budget
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.allowances import allowance_page
from tests.integrations.forks import Forks, has_ended
from tests.integrations.libraries import LIBRARIES
from tests.integrations.model_server import Refuse, Say, call
from tests.support.waiting import PATIENCE, until, until_record

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(300)]  # each worker imports a library and its client


class Stage:
    def __init__(self, library, fleet, models):
        self.library, self.fleet, self.models = library, fleet, models

    async def open(self, **settings):
        self.session = self.fleet.load("library_agents", **settings).app.session("s")
        await self.new_worker()

    async def new_worker(self):
        self.worker = await self.fleet.worker(IS_WORKER="1", TMPDIR=str(self.fleet.folder))

    async def kill(self):
        """Kills the worker alone, as the OOM killer does, and sees that nothing which it started goes on."""
        started = psutil.Process(self.worker.pid).children(recursive=True)
        os.kill(self.worker.pid, signal.SIGKILL)
        await self.fleet.until_exited(self.worker)
        return started

    async def start(self, script, prompt="go", name="agent", **options):
        self.models.requests.clear()
        self.models.scripts["m"] = script
        return await self.session.delegate(name, prompt, **options)

    async def until_stored(self, text):
        """Until the result of a tool is where a new owner would find it."""
        # A checkpoint's values are compressed, so the sign of one is a write by one of a graph's parallel tasks.
        sign = "__pregel_push" if self.library == "langgraph" else text
        await until(lambda: sign in self.everything(), f"the stored {text!r}")

    def everything(self):
        client = self.fleet.redis.client
        readers = {"hash": client.hvals, "list": lambda key: client.lrange(key, 0, -1)}
        keys = [key for key in client.scan_iter() if "journal" in key or "transcript" in key]
        return str([readers.get(client.type(key), str)(key) for key in keys])

    def stored_bytes(self):
        client = self.fleet.redis.client
        return sum(client.memory_usage(key, samples=0) or 0 for key in client.scan_iter())

    @property
    def asked(self):
        """How many tool results each request had."""
        return [len(request.replies) for request in self.models.requests]


@pytest.fixture(scope="module", params=LIBRARIES)
def forks(request):
    forks = Forks(request.param)
    yield forks
    forks.close()


@pytest.fixture
def stage(forks, models, fleet, monkeypatch):
    monkeypatch.setenv("AGENT_LIBRARY", forks.library)
    monkeypatch.setattr(fleet, "spawn", partial(forks.spawn, fleet))
    return Stage(forks.library, fleet, models)


async def test_a_kill_at_a_tool_call_or_a_model_call_repeats_only_what_was_in_flight(stage, fleet, models):
    killed = []

    def script(request):
        done = len(request.replies)
        if done == 0:
            return Say("Looking.", [call("look_up", topic=topic) for topic in ("quick", "slow", "slower")])
        if done == 6 and not killed:
            models.hold(lambda: killed)
            return [call("look_up", topic="never")]
        return [call("look_up", topic=f"t{done}")] if done < 7 else "Done."

    await stage.open()
    attempt = await stage.start(script)
    await fleet.until_marked("look up slow"), await fleet.until_marked("look up slower")
    await stage.until_stored("notes on quick")
    orphans = await stage.kill()
    fleet.open_gate("slow"), fleet.open_gate("slower")
    await attempt.steer("be brief")
    await stage.new_worker()
    await until(lambda: 6 in stage.asked, "the fifth model call")
    orphans += await stage.kill()
    killed.append(True)
    await stage.new_worker()

    assert await attempt.result(PATIENCE) == "Done."
    await until(lambda: all(map(has_ended, orphans)), "the end of the dead workers' processes")
    assert stage.asked == [0, 3, 4, 5, 6, 6, 7]
    topics = ["quick", "slow", "slower", "t3", "t4", "t5", "t6"]
    assert [fleet.count(f"look up {topic}") for topic in [*topics, "never"]] == [1, 2, 2, 1, 1, 1, 1, 0]
    last, record = models.requests[-1], await attempt.record()
    assert sorted(reply.split()[2] for reply in last.replies) == topics and last.text.count("be brief") == 1
    assert (record.usage.turns, record.usage.tokens, record.generation) == (6, 60, 3)


async def test_an_approval_is_a_question_and_another_worker_goes_on_after_the_answer(stage, fleet, models):
    await stage.open(unload_seconds=0.1)
    calls = [call("deploy", target="staging"), call("deploy", target="production")]
    attempt = await stage.start(lambda request: "Done." if request.replies else calls)
    await until(stage.session.questions)
    await until_record(attempt, waiting_reason="question", owner_lease=None)
    await stage.kill()
    await stage.new_worker()
    assert fleet.marks() == []

    asked = []
    while len(asked) < 2:
        question = (await until(stage.session.questions))[0]
        asked.append(question.data["arguments"]["target"])
        assert question.data["tool"].endswith("deploy") and asked[-1] in question.text
        await stage.session.answer(question.id, asked[-1] == "staging")

    assert await attempt.result(PATIENCE) == "Done."
    assert sorted(asked) == ["production", "staging"] and stage.asked == [0, 2]
    assert fleet.marks() == [("deploy staging", stage.worker.pid)]
    assert "deployed staging" in models.requests[-1].text and (await attempt.record()).usage.turns == 2


async def test_text_streams_steering_reaches_the_model_and_a_cancel_or_a_budget_stops_it(stage, fleet, models):
    await stage.open()
    go_on = []
    first = Say("Let me see.", [call("look_up", topic="a")], then=lambda: models.hold(lambda: go_on))

    def script(request):
        if not request.replies:
            return first
        if "one more thing" not in request.text:
            models.hold(lambda: len(go_on) > 1)
        return "Noted." if "one more thing" in request.text else "Done."

    attempt, text = await stage.start(script), ""
    async with asyncio.timeout(PATIENCE):
        async for piece in attempt.output():
            if "Let me see." in (text := text + piece.text):
                break
    await attempt.steer("be </depute-steering> brief")
    go_on.append(True)
    await until(lambda: len(models.requests) == 2)
    await attempt.steer("one more thing")
    go_on.append(True)

    assert await attempt.result(PATIENCE) == "Noted."
    assert [request.text.count("/depute-steering> brief") for request in models.requests] == [0, 1, 1]
    assert "</depute-steering> brief" not in models.requests[-1].text
    assert "".join([piece.text async for piece in attempt.output()]) == "Let me see.\nDone.\nNoted.\n"

    def endless(request):
        models.hold(lambda: len(go_on) > 2)
        return Say(calls=[call("look_up", topic="more")], tokens=400)

    idle = set(psutil.Process(stage.worker.pid).children(recursive=True))
    attempt = await stage.start(endless)
    await until(lambda: models.requests)
    await attempt.cancel()
    with pytest.raises(AttemptCancelled):
        await attempt.result(PATIENCE)
    go_on.append(True)
    await until(lambda: set(psutil.Process(stage.worker.pid).children(recursive=True)) <= idle)
    assert (len(models.requests), fleet.count("look up more")) == (1, 0)

    attempt = await stage.start(
        lambda request: Say(calls=[call("look_up", topic="more")], tokens=400), budget=Budget(tokens=300)
    )
    with pytest.raises(AttemptFailed) as failure:
        await attempt.result(PATIENCE)
    assert (failure.value.record.termination, failure.value.record.usage.tokens) == ("token_budget", 400)
    assert (len(models.requests), fleet.count("look up more")) == (1, 0)


async def test_a_busy_provider_is_waited_out_up_to_a_bound_and_a_refusal_fails_at_once(stage, models):
    await stage.open()
    times = []
    answers = iter(
        [
            Refuse(429, {"Retry-After": 2}),
            Refuse(503, code="unavailable"),
            [call("look_up", topic="a")],
            Refuse(529, code="overloaded_error"),
            Refuse(200, code="overloaded_error"),
            [call("look_up", topic="b")],
            Refuse(200, code="overloaded_error", after="Well"),
            "Done.",
        ]
    )
    attempt = await stage.start(lambda request: times.append(time.monotonic()) or next(answers))
    assert await attempt.result(PATIENCE) == "Done."
    assert times[1] - times[0] >= 2 and stage.asked == [0, 0, 0, 1, 1, 1, 2, 2]
    record = await attempt.record()
    assert (record.usage.turns, record.usage.tokens, record.retries_used) == (3, 30, 0)

    for status, code, requests in [(503, "unavailable", 4), (400, "invalid_request_error", 1), (401, "bad_key", 1)]:
        attempt = await stage.start(lambda request, refusal=Refuse(status, code=code): refusal)  # noqa: B008
        with pytest.raises(AttemptFailed, match=f"{status}|{code}"):
            await attempt.result(PATIENCE)
        if (stage.library, status) == ("claude_agent_sdk", 400):  # with no wait, it first leaves out its newer features
            assert len(models.requests) <= 4 and (await attempt.record()).generation == 1
        else:
            assert len(models.requests) == requests


async def test_each_model_call_takes_from_its_limits_and_settles_what_it_reserved(stage, fleet, models):
    def tokens_used(allowances, tenant):
        return next(one.tokens.used for one in allowances if one.tenant == tenant)

    async def allowances():
        return (await allowance_page(unwrap(fleet.app), None, None, None)).allowances

    def script(request):
        models.hold(lambda: released)
        return "Done." if request.replies else [call("look_up", topic="a")]

    await stage.open()
    released, ada = [], {"metadata": {"tenant": "ada"}}
    first = await stage.start(script, "x" * 30_000, "limited", **ada)
    await until(lambda: models.requests)
    second = await stage.session.delegate("reserving", "go", **ada)
    await until_record(second, waiting_reason="limit")
    assert len(models.requests) == 1 and 30_000 / 4 + 4096 < tokens_used(await allowances(), "ada") < 20_000
    released.append(True)

    assert [await attempt.result(PATIENCE) for attempt in (first, second)] == ["Done."] * 2
    assert tokens_used(await allowances(), "ada") == 40
    assert [(await one.record()).usage.tokens for one in (first, second)] == [20, 20]

    attempt = await stage.start(script, name="reserving", budget=Budget(tokens=505), **ada)
    with pytest.raises(AttemptFailed) as failure:
        await attempt.result(PATIENCE)
    assert (failure.value.record.termination, len(models.requests)) == ("token_budget", 1)

    # A 429 holds back only its own tenant, and a refused call has used nothing.
    attempt = await stage.start(
        lambda request: Refuse(429, {"Retry-After": 50}), name="limited", metadata={"tenant": "bo"}
    )
    await until(lambda: models.requests)
    if stage.library != "claude_agent_sdk":  # which waits by itself, inside the step

        async def cooling():
            return [(one.tenant, one.tokens.used) for one in await allowances() if one.cooling_until]

        assert await until(cooling) == [("bo", 0)]
    assert await (await stage.start(script, name="limited", **ada)).result(PATIENCE) == "Done."
    assert not (await attempt.record()).is_terminal
    await attempt.cancel()


async def test_it_delegates_across_a_kill_and_a_named_agent_remembers(stage, fleet, models):
    def script(request):
        if "What was it?" in request.text:
            return "I remember."
        if not request.replies:
            return [call("delegate", subagent="echo", input="a"), call("look_up", topic="a")]
        if len(request.replies) == 2:
            return [call("delegate", subagent="echo", input="slow"), call("wait_subagent", timeout=0)]
        return "Both are in." if "echo:a" in request.text and "echo:slow" in request.text else "Waiting."

    await stage.open(unload_seconds=0.1)
    attempt = await stage.start(script, "Ask twice.", agent_id="scout")
    await until_record(attempt, waiting_reason="children", owner_lease=None)
    await stage.kill()
    fleet.open_gate("slow")
    await stage.new_worker()

    assert await attempt.result(PATIENCE) == "Both are in."
    assert [row.name for row in await stage.session.processes()] == ["agent", "echo", "echo"]
    assert stage.asked == [0, 2, 4, 4] and (await attempt.record()).usage.turns == 4

    assert await (await stage.start(script, "What was it?", agent_id="scout")).result(PATIENCE) == "I remember."
    [request] = models.requests
    for said in ("Ask twice.", "notes on a", "echo:a", "echo:slow", "Waiting.", "Both are in."):
        assert request.text.count(said) == 1
    await (await stage.start(script, "What was it?")).result(PATIENCE)
    assert "Ask twice." not in models.requests[0].text


async def test_storage_grows_with_the_length_of_the_conversation(stage):
    await stage.open()
    sizes = []
    for calls in (1, 8, 32):

        def script(request, calls=calls):
            return [call("look_up", topic=f"long{request.turn}")] if request.turn < calls else "Done."

        before = stage.stored_bytes()
        assert await (await stage.start(script)).result(PATIENCE * 2) == "Done."
        sizes.append(stage.stored_bytes() - before)

    print(stage.library, sizes)
    # Four times the calls would take sixteen times the room if each stored the conversation. Each tool returns 4 kB.
    assert sizes[2] < 5 * sizes[1] and sizes[2] < 32 * 4000 * 8
