from tests.web.conftest import refusal
from tests.web.test_api import delegate, result


async def test_a_list_takes_the_filters_and_its_first_page_counts_all_that_match(http):
    ids = [await delegate(http, "broken", "no", metadata={"n": n, "tenant": "acme"}) for n in (5, "5", 6)]
    for attempt_id in ids:
        await result(http, attempt_id)
    url = "/v1/attempts?meta=n=5&meta=tenant=acme&since=2h&error_type=RuntimeError&limit=1"

    first = (await http.get(url)).json()
    second = (await http.get(f"{url}&cursor={first['next']}")).json()

    assert [record["attempt_id"] for record in first["records"] + second["records"]] == [ids[1], ids[0]]
    assert (first["count"], second["count"]) == (2, None)
    assert (await http.get(f"{url}&count=false")).json()["count"] is None
    for wrong in ("meta=n", "since=soon", "until=", "error_type="):
        assert refusal(await http.get(f"/v1/attempts?{wrong}"))[1] == "invalid_input"


async def test_a_key_makes_one_retry_and_a_second_retry_is_a_conflict(http):
    old = await delegate(http, "broken", "no")
    await result(http, old)
    url, key = f"/v1/attempts/{old}/retry", {"Idempotency-Key": "k"}

    assert refusal(await http.post(url, json={"from_step": "explod"}))[1] == "invalid_input"
    assert refusal(await http.post(url, json={"version": "9"})) == (404, "not_found")
    first, again = await http.post(url, headers=key), await http.post(url, json={}, headers=key)

    assert (first.status_code, first.json()) == (202, again.json())
    assert (await http.get(f"/v1/attempts/{first.json()['attempt_id']}")).json()["retry_of"] == old
    assert refusal(await http.post(url)) == (409, "conflict")


async def test_waking_a_session_lifts_the_suppression_of_its_results(http):
    attempt_id = await delegate(http, "echo", "a", delay=600)
    await http.post("/v1/sessions/s/cancel")
    await result(http, attempt_id)

    async def suppressor():
        return (await http.get(f"/v1/attempts/{attempt_id}")).json()["automatic_continuation_suppressed_by_run_id"]

    assert await suppressor()
    assert (await http.post("/v1/sessions/s/wake")).status_code == 204
    assert await suppressor() is None
