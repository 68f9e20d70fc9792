"""What the dashboard's lists rest on: counts that are true, failures, pauses, acting on many, and the dialogue."""

import asyncio
import signal

import httpx
import pytest
from fastapi import FastAPI

from depute.web import create_app
from tests.support.rig import ended
from tests.support.waiting import PATIENCE, until
from tests.web.conftest import client_of, load_app, refusal, serve
from tests.web.test_metrics import scrape


@pytest.fixture
async def agents(monkeypatch, tmp_path):
    """tests/apps/operated.py, running in this process."""
    module = load_app("operated", monkeypatch, tmp_path)
    module.open_gate = lambda name: (tmp_path / f"marks.{name}").touch()
    async with module.app.local():
        yield module


async def get(http, path, **params):
    response = await http.get(f"/v1/{path}", params=params)
    assert response.status_code == 200, response.text
    return response.json()


async def run_jobs(agents, errors, **options):
    """Each in a session of its own."""
    sessions = (agents.app.session(f"s{n}") for n in range(len(errors)))
    attempts = [await one.delegate(agents.job, error, **options) for one, error in zip(sessions, errors, strict=True)]
    for attempt in attempts:
        await ended(attempt)
    return attempts


async def test_turns_are_counted_apart_from_jobs(agents, http):
    await run_jobs(agents, ["", "", "key"])

    async def throughput():
        periods = (await get(http, "throughput"))["periods"]
        found = [sum(period[field] for period in periods) for field in ("completed", "failed", "turns_completed")]
        return found[2] == 3 and found

    assert await until(throughput) == [2, 1, 3]
    samples = await scrape(http)
    assert samples["depute_attempts_ended_total", "job", "job", "completed"] == 2
    assert samples["depute_attempts_ended_total", "turn", "continuation:default", "completed"] == 3
    assert (await get(http, "overview"))["load"]["totals"]["continuation:default"] == {"completed": 3}
    assert (await get(http, "attempts", status="completed", kind="job", ended_since="1h"))["count"] == 2


async def test_failures_are_listed_by_when_they_failed_and_counted_by_cause(agents, http):
    first_accepted = await agents.app.session("s").delegate(agents.gated, "fail late", notify="none")
    others = await run_jobs(agents, ["key", "value", "key"], notify="none")
    await ended(await agents.app.session("chat").send("break"))
    agents.open_gate("fail late")
    last = await ended(first_accepted)

    page = await get(http, "failures", limit=3)
    rest = await get(http, "failures", cursor=page["next"])
    ids = [one["attempt_id"] for one in page["records"] + rest["records"]]
    assert (ids[0], set(ids[1:]), page["count"], rest["next"]) == (last.attempt_id, {a.id for a in others}, 4, None)
    since = last.terminal_at.isoformat()
    assert [(await get(http, "failures", **{bound: since}))["count"] for bound in ("since", "until")] == [1, 3]
    assert [(await get(http, "attempts", name="gated", **{b: since}))["count"] for b in ("ended_since", "since")] == [
        1,
        0,
    ]
    causes = (await get(http, "failures/causes"))["causes"]
    assert [causes[0][field] for field in ("name", "error_type", "count", "last_error")] == [
        "job",
        "KeyError",
        2,
        "KeyError: 'key'",
    ]
    assert {one["error_type"] for one in causes[1:]} == {"ValueError", "TimeoutError"}
    assert [one["error_type"] for one in (await get(http, "failures/causes", kind="turn"))["causes"]] == [
        "ConnectionError"
    ]
    assert refusal(await http.get("/v1/failures", params={"since": "soon"})) == (422, "invalid_input")
    assert refusal(await http.get("/v1/failures", params={"kind": "turn", "cursor": page["next"]}))[0] == 422


async def test_a_pause_holds_what_is_ready_and_what_is_delayed(agents, http):
    session = agents.app.session("s")
    await session.delegate(agents.gated, "runs on")
    await until(lambda: _count(http, status="running"))
    await http.post("/v1/definitions/gated/pause")
    await session.delegate_many(agents.gated, ["a", "b"])
    await session.delegate_many(agents.gated, ["c", "d", "e"], delay=600)

    assert (await get(http, "overview"))["pauses"] == [{"name": "gated", "held": 5, "ready": 2, "running": 1}]
    assert (await scrape(http))["depute_pause_held", "gated"] == 5
    agents.open_gate("runs on")


async def _count(http, **filters):
    return (await get(http, "attempts", **filters))["count"]


async def test_many_attempts_are_retried_or_cancelled_with_a_reason_for_each_skip(agents, http):
    done, failed = await run_jobs(agents, ["", "key"], notify="none")
    delayed = await agents.app.session("s").delegate(agents.job, "", delay=600)
    body = {"attempt_ids": [done.id, failed.id, delayed.id, "att_none"]}

    first, again = [
        (await http.post("/v1/attempts/retry", json=body, headers={"Idempotency-Key": "k"})).json() for _ in "12"
    ]
    cancels = (await http.post("/v1/attempts/cancel", json=body | {"reason": "enough"})).json()

    assert first == again
    assert first["done"] == [{"attempt_id": failed.id, "retried_by": (await failed.record()).retried_by}]
    assert [one["attempt_id"] for one in first["skipped"]] == [done.id, delayed.id, "att_none"]
    assert [one["attempt_id"] for one in cancels["done"]] == [delayed.id]
    assert [one["reason"] for one in cancels["skipped"][:2]] == ["it was already completed", "it was already failed"]
    assert (await delayed.record()).cancellation_reason == "enough"
    assert refusal(await http.post("/v1/attempts/cancel", json={"attempt_ids": ["a"] * 101}))[0] == 422


@pytest.mark.parametrize("dots", [".", ".."])
async def test_an_id_of_dots_goes_in_the_query(agents, dots):
    outer = FastAPI()
    outer.mount("/depute", create_app(agents.app))
    async with client_of(outer, "http://localhost/depute") as http:
        for params, session in (({"id": dots}, dots), ({}, "-"), ({"id": "other"}, "-")):
            sent = await http.post("/v1/sessions/-/attempts", params=params, json={"name": "job", "input": ""})
            assert (await agents.app.attempt(sent.json()["attempt_id"]).record()).parent_session_id == session


async def test_the_dialogue_has_what_was_said_what_is_being_said_and_what_waits(agents, http):
    session = agents.app.session("s")
    await session.delegate(agents.job, "")
    await until(session.transcript)
    await session.send("slowly")
    await session.send("x" * 20_005)

    async def streaming():
        turns = (await get(http, "sessions/s/dialogue"))["turns"]
        return turns[1]["draft"] and turns

    woken, active, queued = await until(streaming)
    assert [line["role"] for line in woken["lines"]] == ["results", "other", "assistant"]
    assert [line["text"] for line in woken["lines"][1:]] == ['{"tool":"lookup"}', "Heard the news"]
    assert (active["lines"][0]["text"], active["draft"]["text"].strip(), active["is_queued"]) == (
        "slowly",
        "Let me think",
        False,
    )
    assert (queued["is_queued"], queued["lines"][0]["left_out"]) == (True, 5)
    assert await get(http, "usage/keys") == ["name", "tenant"]
    agents.open_gate("reply")


@pytest.mark.heavy
async def test_the_probe_blames_a_frozen_redis_before_its_caller_gives_up(fleet):
    fleet.load("operated")
    url = await serve(fleet)
    async with httpx.AsyncClient(base_url=url, timeout=PATIENCE, trust_env=False) as http:
        await until(lambda: _is_healthy(http))
        fleet.redis.server.process.send_signal(signal.SIGSTOP)
        try:
            answer = await http.get("/healthz")
            command = fleet.spawn("-m", "depute", "health", "--url", url)
            await asyncio.to_thread(command.wait)
        finally:
            fleet.redis.server.process.send_signal(signal.SIGCONT)

    assert answer.json()["error"]["message"] == "this server cannot use Redis, which does not answer"
    assert "Redis does not answer" in command.log.read_text()


async def _is_healthy(http):
    return (await http.get("/healthz")).is_success
