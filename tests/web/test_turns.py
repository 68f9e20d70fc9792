import asyncio

import pytest

from depute.tasks.core.unwrapping import unwrap
from depute.web import create_app
from tests.support.waiting import until_record
from tests.web.conftest import client_of, refusal

TURNS = "/v1/sessions/s/turns"


@pytest.fixture
async def pending(agents):
    attempt = await agents.app.session("s").delegate(agents.echo, "hello")
    await until_record(attempt, execution_status="completed")
    return attempt


def call(http, turn, verb, **body):
    return http.post(f"/v1/turns/{turn['turn_id']}/{verb}", json={"token": turn["token"]} | body)


async def test_a_turn_opened_on_one_server_commits_once_on_another(agents, http, pending):
    turn = (await http.post(TURNS, headers={"Idempotency-Key": "k"})).json()
    assert [result["output"] for result in turn["results"]] == ["hello"]
    assert "hello" in turn["prompt"]

    store = unwrap(agents.app).store
    replica = type(agents.app)(store.url)
    async with client_of(create_app(replica)) as other:
        statuses = [(await call(other, turn, "commit", entries=["a", {"b": 1}, "c"])).status_code for _ in range(2)]
    unwrap(replica).link.close()

    assert statuses == [204, 204]
    assert (await http.get("/v1/sessions/s/transcript")).json() == ["a", {"b": 1}, "c"]
    assert (await http.get("/v1/sessions/s/transcript?start=1&limit=1")).json() == [{"b": 1}]
    assert (await pending.record()).delivered_claim_id == turn["turn_id"]
    assert refusal(await http.post(TURNS, headers={"Idempotency-Key": "k"})) == (409, "conflict")


async def test_only_its_client_keeps_a_turn_and_a_lapsed_one_releases_its_results(agents, http, pending):
    turn = (await http.post(TURNS)).json()
    store, attempt = unwrap(agents.app).store, agents.app.attempt(turn["turn_id"])
    assert turn["token"] not in unwrap(agents.app).link.leases.by_token

    store.clock_shift = 4000
    before = (await attempt.record()).owner_lease.lease_expires_at
    assert (await call(http, turn, "renew")).status_code == 204
    assert ((await attempt.record()).owner_lease.lease_expires_at - before).total_seconds() >= 4

    while not (await attempt.record()).is_terminal:
        store.clock_shift += 2000
        await store.sweep_leases()

    for verb in ("renew", "commit"):
        assert refusal(await call(http, turn, verb)) == (409, "conflict")
    assert [result["attempt_id"] for result in (await http.post(TURNS)).json()["results"]] == [pending.id]


async def test_a_session_has_one_turn_unless_the_next_interrupts(http, pending):
    first = (await http.post(TURNS)).json()
    assert refusal(await http.post(TURNS, json={"timeout": 0})) == (409, "conflict")

    second = (await http.post(TURNS, json={"interrupt": True})).json()

    assert len(second["results"]) == 1
    assert refusal(await call(http, first, "commit", entries=["stale"])) == (409, "conflict", "turn_stopped")
    assert (await http.get("/v1/sessions/s/transcript")).json() == []


async def test_an_aborted_turn_leaves_its_results_to_the_next(http, pending):
    turn = (await http.post(TURNS)).json()

    assert (await call(http, turn, "abort")).status_code == 204

    assert len((await http.post(TURNS, json={"timeout": 0})).json()["results"]) == 1


async def test_a_wrong_token_or_a_bad_entry_leaves_the_turn_as_it_was(agents, http):
    turn, other = (await http.post(TURNS)).json(), (await http.post("/v1/sessions/t/turns")).json()
    late = await agents.app.session("s").delegate(agents.echo, "late")
    await until_record(late, execution_status="completed")
    deep = []
    for _ in range(70):
        deep = [deep]

    for verb in ("renew", "commit", "abort"):
        assert refusal(await call(http, turn, verb, token=other["token"])) == (409, "conflict")
    assert refusal(await call(http, turn, "commit", entries=[deep])) == (422, "invalid_input")

    assert (await call(http, turn, "commit", exclude=[late.id])).status_code == 204
    assert (await late.record()).delivery_status == "delivered"


async def test_a_cancelled_turn_learns_of_it_when_it_renews(http):
    turn = (await http.post(TURNS)).json()

    await http.post("/v1/sessions/s/cancel")

    assert refusal(await call(http, turn, "renew")) == (409, "conflict", "turn_stopped")
    assert refusal(await call(http, turn, "commit")) == (409, "conflict", "turn_stopped")


async def test_a_stopped_turn_is_a_conflict_that_says_so(http):
    turn = (await http.post(TURNS)).json()

    assert (await http.post("/v1/sessions/s/stop")).status_code == 204

    for verb in ("renew", "commit"):
        assert refusal(await call(http, turn, verb)) == (409, "conflict", "turn_stopped")


async def test_after_a_restart_of_redis_a_turn_commits_through_a_second_server(fleet, redis):
    first, second = (fleet.load("web", lease_seconds=60).app for _ in range(2))
    async with client_of(create_app(first)) as one, client_of(create_app(second)) as other:
        turn = (await one.post(TURNS)).json()
        redis.kill()
        # Only the first server has calls interrupted, and more of them than the second would repeat one.
        renewals = await asyncio.gather(*(call(one, turn, "renew") for _ in range(10)))
        assert set(map(refusal, renewals)) == {(503, "store_unavailable")}
        redis.start()
        assert (await call(one, turn, "renew")).status_code == 204

        assert (await call(other, turn, "commit", entries=["a"])).status_code == 204
        assert (await one.get("/v1/sessions/s/transcript")).json() == ["a"]
