import asyncio
from urllib.parse import quote

import pytest
from fastapi import FastAPI

from depute import Goto
from depute.tasks.core.unwrapping import unwrap
from depute.web import create_app
from tests.support.waiting import until, until_record
from tests.web.conftest import client_of, events_of, listening, refusal


async def delegate(http, name, input=None, session="s", **options):
    response = await http.post(f"/v1/sessions/{session}/attempts", json={"name": name, "input": input} | options)
    assert response.status_code == 202, response.text
    return response.json()["attempt_id"]


async def result(http, attempt_id):
    return (await http.get(f"/v1/attempts/{attempt_id}/result?wait=40")).json()


async def test_a_key_starts_one_attempt_and_refuses_another_input(http):
    def send(text):
        return http.post(
            "/v1/sessions/s/attempts", json={"name": "echo", "input": text}, headers={"Idempotency-Key": "k"}
        )

    first, again, other = await send("a"), await send("a"), await send("b")

    assert first.json() == again.json()
    assert refusal(other) == (409, "conflict")
    assert len((await http.get("/v1/attempts")).json()["records"]) == 1


async def test_reading_a_result_consumes_nothing_and_a_wait_consumes_it_once(http):
    attempt_id = await delegate(http, "echo", "é" * 50_000, priority=3, metadata={"user": "ada"})

    assert (await result(http, attempt_id))["output"] == "é" * 50_000
    record = (await http.get(f"/v1/attempts/{attempt_id}")).json()
    assert (record["delivery_status"], record["priority"], record["metadata"]) == ("undelivered", 3, {"user": "ada"})
    waits = [(await http.post("/v1/sessions/s/wait", json={})).json() for _ in range(2)]
    assert [[one["attempt_id"] for one in wait] for wait in waits] == [[attempt_id], []]


async def test_an_attempt_has_no_result_until_it_ends_as_by_a_cancel(http):
    attempt_id = await delegate(http, "echo", "a", delay=600)
    assert (await http.get(f"/v1/attempts/{attempt_id}/result")).status_code == 204

    await http.post(f"/v1/attempts/{attempt_id}/cancel", json={"reason": "enough"})

    assert (await result(http, attempt_id))["cancellation_reason"] == "enough"


async def test_a_failure_shows_its_input_step_and_traceback(http):
    attempt_id = await delegate(http, "broken", "é" * 400)
    assert (await result(http, attempt_id))["status"] == "failed"

    read = {
        part: (await http.get(f"/v1/attempts/{attempt_id}/{part}")).json() for part in ("input", "journal", "traceback")
    }

    (step,) = read["journal"]["entries"]
    assert (step["path"], step["failed"], step["preview"][:17]) == (["explode"], True, "RuntimeError: ééé")
    assert read["input"] == {"input": "é" * 400}
    assert "in explode" in read["traceback"]["traceback"]


async def test_the_journal_is_paged_to_its_end(agents, http):
    @agents.app.subagent()
    async def many(ctx) -> None:
        await asyncio.gather(*(ctx.step(f"a/{n}", asyncio.sleep, 0, "x" * 100) for n in range(250)))

    attempt = await agents.app.session("s").delegate(many)
    await attempt.result(40)

    first = (await http.get(f"/v1/attempts/{attempt.id}/journal")).json()
    rest = (await http.get(f"/v1/attempts/{attempt.id}/journal", params={"cursor": first["next"]})).json()

    assert rest["next"] is None
    assert {entry["path"][0] for entry in first["entries"] + rest["entries"]} == {f"a/{n}" for n in range(250)}


async def test_only_an_answer_that_fits_is_taken(agents, http):
    attempt_id = await delegate(http, "asker", "Go?")
    await until(agents.app.questions)
    (question,) = (await http.get("/v1/questions?session_id=s")).json()["questions"]

    answers = [await http.post(f"/v1/questions/{question['id']}/answer", json={"value": v}) for v in ("?", False, True)]

    assert [answer.status_code for answer in answers] == [422, 204, 409]
    assert (await result(http, attempt_id))["status"] == "completed"


@pytest.mark.parametrize("session", ["a/b", "100%2F", "x/cancel", "é ?#\t"])
async def test_any_text_is_a_session_id_even_under_a_mount(agents, session):
    outer = FastAPI()
    outer.mount("/tools/depute", create_app(agents.app))
    async with client_of(outer, "http://localhost/tools/depute") as http:
        attempt_id = await delegate(http, "echo", "a", quote(session, safe=""))
        assert (await http.get("/static/app.js")).status_code == 200

    assert (await agents.app.attempt(attempt_id).record()).parent_session_id == session


async def test_the_list_is_filtered_searched_and_paged(http):
    ids = [await delegate(http, "echo", "a", f"s{n % 2}", delay=600, metadata={"ticket": f"T-{n}"}) for n in range(5)]
    run = (await http.post("/v1/sessions/s0/runs", json={"workflow": "essay"})).json()

    async def listed(**filters):
        page = (await http.get("/v1/attempts", params=filters | {"limit": 2})).json()
        more = await listed(**filters | {"cursor": page["next"]}) if page["next"] else []
        return [record["attempt_id"] for record in page["records"]] + more

    assert await listed(name="echo") == ids[::-1]
    assert await listed(session_id="s1", status="open") == [ids[3], ids[1]]
    assert await listed(text="t-2") == [ids[2]]
    assert await listed(kind="workflow") == [run["attempt_id"]]


async def test_events_resume_on_another_server_after_the_last_event_id(agents, http):
    await result(http, await delegate(http, "broken", "a"))

    async def first_event(**headers):
        async with (
            listening(create_app(agents.app)) as client,
            client.stream("GET", "/v1/sessions/s/events", headers=headers) as response,
        ):
            return await anext(events_of(response))

    started = await first_event()
    finished = await first_event(**{"Last-Event-ID": started["id"]})

    assert (started["event"], finished["event"], finished["data"]["status"]) == ("started", "finished", "failed")


async def test_events_have_a_turns_text_if_it_is_asked_for(agents, http):
    await result(http, await delegate(http, "echo", "a"))
    async with agents.app.session("t").turn() as turn:
        await turn.log("Hello")

    async def sent(query):
        found = []
        async with (
            listening(create_app(agents.app)) as client,
            client.stream("GET", f"/v1/sessions/t/events{query}") as response,
        ):
            async for event in events_of(response):
                if event["event"] == "finished":
                    return [(one["event"], one["data"]["text"]) for one in found if one["event"] != "output"]
                found.append(event)

    assert await sent("?text=true") == [("started", None), ("delta", "Hello"), ("turn_committed", None)]
    assert await sent("") == [("started", None), ("turn_committed", None)]


async def test_output_streams_while_the_attempt_runs_and_then_ends(agents, http):
    attempt_id = await delegate(http, "talker")
    url = f"/v1/attempts/{attempt_id}"

    async with listening(create_app(agents.app)) as client, client.stream("GET", f"{url}/output") as response:
        events = events_of(response)
        assert "first line" in (await anext(events))["data"]["text"]
        await http.post(f"{url}/steer", json={"message": "left"})
        assert (await anext(events))["data"]["text"] == "heard left\n"
        await http.post(f"{url}/cancel")
        assert [event["event"] async for event in events] == ["end"]

    (execution,) = (await http.get("/v1/sessions/s/executions")).json()["records"]
    page = (await http.get(f"/v1/sessions/s/executions/{execution['execution_id']}/output")).json()
    assert page["text"].endswith("heard left\n")
    assert refusal(await http.get(f"/v1/sessions/other/executions/{execution['execution_id']}")) == (404, "not_found")


async def test_a_wait_whose_client_has_left_takes_no_result(agents, http):
    attempt = agents.app.attempt(await delegate(http, "asker", "Go?"))
    (question,) = await until(agents.app.questions)
    waiters = unwrap(agents.app).store.pubsub.listeners

    async with listening(create_app(agents.app)) as client:
        wait = asyncio.create_task(client.post("/v1/sessions/s/wait", json={"timeout": 55}))
        await until(lambda: attempt.id in waiters, "the wait")
        wait.cancel()
        await until(lambda: attempt.id not in waiters, "the wait's end")
        await agents.app.session("s").answer(question.id, False)

        await until_record(attempt, execution_status="completed", delivery_status="undelivered")


async def test_a_run_is_read_restored_resumed_and_deleted(http):
    run = (await http.post("/v1/sessions/s/runs", json={"workflow": "essay", "state": {"topic": "a"}})).json()
    await result(http, run["attempt_id"])
    url = f"/v1/runs/{run['run_id']}"

    history = (await http.get(f"{url}/history")).json()["checkpoints"]
    assert [checkpoint["kind"] for checkpoint in history] == ["initial", "action", "action", "terminal"]
    assert (await http.get(f"{url}/checkpoint?kind=action&value=1")).json() == history[2]
    change = {"field": "lines", "removed": None, "added": '["polish on a"]', "is_appended": True}
    assert (await http.get(f"{url}/changes")).json()["checkpoints"][1]["changes"] == [change]

    body = {"source": run["run_id"], "checkpoint": {"kind": "sequence", "value": 1}, "overrides": {"topic": "b"}}
    copy = (await http.post("/v1/sessions/s/restores", json={"workflow": "essay"} | body)).json()
    await http.delete(url)
    resumed = (await http.post(f"/v1/runs/{copy['run_id']}/resume")).json()

    assert (await result(http, resumed["attempt_id"]))["output"]["lines"] == ["draft on a", "polish on b"]
    assert refusal(await http.get(url)) == (404, "not_found")


async def test_changes_are_paged_from_the_newest_with_none_lost_at_a_page_break(agents, http):
    loop = agents.app.workflow("loop", agents.Essay)

    @loop.node()
    async def add(ctx, state):
        update = {"lines": [str(len(state.lines))]}
        return Goto("add", update=update) if len(state.lines) < 39 else update

    run = await agents.app.session("s").start(loop)
    await run.result(40)

    newer = (await http.get(f"/v1/runs/{run.id}/changes")).json()
    older = (await http.get(f"/v1/runs/{run.id}/changes", params={"cursor": newer["next"]})).json()

    actions = [one for one in newer["checkpoints"] + older["checkpoints"] if one["kind"] == "action"]
    assert [one["changes"][0]["added"] for one in actions] == [f'["{n}"]' for n in reversed(range(40))]
    assert older["next"] is None


DELEGATE = "/v1/sessions/s/attempts"
BAD = [
    ("POST", DELEGATE, b'{"name": "ecko"}', 404, "did you mean 'echo'"),
    ("POST", DELEGATE, b'{"name": "echo", "input": 5}', 422, "does not fit its type"),
    ("POST", DELEGATE, b'{"name": "echo", "inptu": "a"}', 422, "inptu"),
    ("POST", DELEGATE, b'{"name": "echo", "input": "\\ud800"}', 422, "surrogate"),
    ("POST", DELEGATE, b'{"name": "\\ud800"}', 404, "nothing is named"),
    ("POST", DELEGATE, b'{"name": "echo", "input": "a", "metadata": {"x": NaN}}', 422, "nan is not JSON"),
    ("POST", DELEGATE, b'{"name": "echo", "input": "a", "capabilities": ["\\ud800"]}', 422, "capabilities"),
    ("POST", DELEGATE, b'{"name": "echo", "\\ud800": 1}', 422, "body"),
    ("POST", DELEGATE, b'{"name": ', 422, "not valid JSON"),
    ("POST", DELEGATE, b"[]", 422, "must be a JSON object"),
    ("POST", DELEGATE, b"[" * 100_000, 422, "max_json_depth"),
    ("POST", DELEGATE, b"\xff\xfe\xfd", 400, "body"),
    ("POST", DELEGATE, b" " * 10 * 2**20, 413, "max_value_bytes"),
    ("POST", "/v1/sessions/%00/cancel", b"{}", 422, "NUL"),
    ("POST", "/v1/sessions/s/wait", b'{"attempt_ids": ["att_0"]}', 404, "no attempt"),
    ("POST", "/v1/sessions/s/runs", b'{"workflow": "echo"}', 422, "not a workflow"),
    ("POST", "/v1/sessions/s/runs", b'{"workflow": "essay", "state": {"topik": 1}}', 422, "topik"),
    ("POST", "/v1/definitions/ecko/pause", b"", 404, "did you mean 'echo'"),
    ("GET", "/v1/sessions/s/events?cursor=c1", b"", 422, "cursor is mangled"),
    ("GET", "/v1/sessions/s/events?text=some", b"", 422, "text"),
    ("GET", "/v1/attempts/att_0/output", b"", 404, "no attempt"),
    ("GET", "/v1/attempts/att_0/result?wait=nan", b"", 422, "wait"),
    ("GET", "/v1/attempts?status=done", b"", 422, "status"),
    ("GET", "/v1/nowhere", b"", 404, "Not Found"),
    ("GET", "/static/%00.js", b"", 404, "Not Found"),
    ("PUT", "/v1/overview", b"", 405, "Not Allowed"),
]


async def test_bad_input_is_refused_in_one_shape_and_writes_nothing(http):
    for method, url, body, status, message in BAD:
        response = await http.request(method, url, content=body, headers={"Content-Type": "application/json"})

        assert refusal(response)[0] == status, (url, body[:80], response.text)
        assert message in response.json()["error"]["message"]
    assert (await http.get("/v1/attempts")).json()["records"] == []


async def test_with_redis_down_routes_answer_503_and_then_recover(fleet):
    async with client_of(create_app(fleet.load("web").app)) as http:
        attempt_id = await delegate(http, "echo", "a")
        fleet.redis.kill()
        reads = [
            "/healthz",
            "/metrics",
            "/v1/overview",
            "/v1/sessions/s/events",
            f"/v1/attempts/{attempt_id}/result?wait=55",
        ]
        writes = ["/v1/sessions/s/wait", "/v1/sessions/s/turns", "/v1/sessions/s/cancel"]

        answers = await asyncio.gather(*map(http.get, reads), *(http.post(url, json={}) for url in writes))

        assert set(map(refusal, answers)) == {(503, "store_unavailable")}
        assert "redis.sock" not in answers[0].text
        assert (await http.get("/")).status_code == 200
        fleet.redis.start()
        assert (await http.get("/healthz")).json() == {"status": "ok"}
