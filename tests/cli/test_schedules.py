import asyncio

from depute import Context, Depute
from depute.tasks.core.unwrapping import unwrap
from depute.web import create_app
from tests.web.conftest import client_of, refusal

HOUR = 3600


def make_app():
    app = Depute()

    @app.subagent()
    async def check(ctx: Context) -> None:
        await ctx.sleep(100 * HOUR)

    app.schedule("nightly", check, cron="0 3 1 1 *", timezone="Europe/Oslo", session="ops")
    return app


async def test_the_command_lists_pauses_resumes_and_triggers(depute, monkeypatch):
    app = make_app()
    async with app.local() as local:
        monkeypatch.setenv("DEPUTE_REDIS_URL", unwrap(app).store.url)
        own = await app.session("a\x1b[2J").schedule("hourly", "check", every=HOUR)
        listed = await depute("schedules")
        assert f"{own.next_at:%Y-%m-%dT%H:%M:%SZ}" in listed.row("hourly") and "\x1b" not in listed.out
        assert "0 3 1 1 * Europe/Oslo  active" in listed.row("nightly")

        assert (await depute("schedules", "pause", "nightly")).out == "nightly is paused.\n"
        assert [one["state"] for one in (await depute("schedules", "-s", "ops", "--json")).json] == ["paused"]
        assert "ticks next at" in (await depute("schedules", "resume", "nightly", "-s", "ops")).out
        started = (await depute("schedules", "trigger", "nightly", "--key", "k")).out.strip()
        assert (await depute("schedules", "trigger", "nightly", "--key", "k", "--json")).json == {"attempt_id": started}
        assert (await app.attempt(started).record()).metadata["schedule"] == "nightly"

        for arguments, cause in [
            (("trigger", "nightly"), "was still live"),
            (("pause", "hourly"), "name that session"),
            (("pause", "nightly", "-s", "other"), "has no schedule nightly"),
            (("pause",), "name the schedule"),
        ]:
            refused = await depute("schedules", *arguments)
            assert refused.code and refused.refused(refused.code, cause)

        await local.advance(3 * HOUR + 1)
        assert (await depute("schedules", "list", "hourly")).out.count("skipped  attempt") == 2


async def test_the_http_api_lists_pauses_resumes_and_triggers():
    app = make_app()
    async with app.local(), client_of(create_app(app)) as http:
        own = await app.session("a/b").schedule("hourly", "check", every=HOUR)
        first = (await http.get("/v1/schedules", params={"limit": 1})).json()
        second = (await http.get("/v1/schedules", params={"cursor": first["next"]})).json()
        assert [one["name"] for one in first["schedules"]] == ["nightly"]
        assert second == {"schedules": [own.model_dump(mode="json")], "next": None}

        session = {"session": "a/b"}
        assert (await http.post("/v1/schedules/hourly/pause", params=session)).json()["paused"]
        assert (await http.post("/v1/schedules/hourly/resume", params=session)).json()["state"] == "active"
        trigger = "/v1/schedules/nightly/trigger"
        one, again = await asyncio.gather(*(http.post(trigger, headers={"Idempotency-Key": "k"}) for _ in "ab"))
        assert (one.status_code, one.json()) == (202, again.json())
        assert (await app.attempt(one.json()["attempt_id"]).record()).parent_session_id == "ops"

        assert refusal(await http.post(trigger))[0] == 409
        assert refusal(await http.post("/v1/schedules/hourly/pause"))[0] == 404
        assert refusal(await http.get("/v1/schedules", params={"cursor": first["next"]} | session))[0] in (400, 422)
