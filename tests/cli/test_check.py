"""`depute check` and `depute export`, against work that a real worker has begun."""

import asyncio
import signal
import sys

import pytest

from depute.testing import replay
from depute.web import create_app
from tests.compatibility import dumps
from tests.support.fleet import Fleet
from tests.support.servers import RedisServer
from tests.support.waiting import until_record
from tests.web.conftest import client_of

TARGET = "tests.apps.deploys:app"


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    """Two subagents and a workflow wait for answers, a third subagent has not begun, and the worker has stopped."""

    async def begin():
        worker, session = await fleet.worker(), fleet.app.session("chat")
        fleet.attempts = await session.delegate_many("researcher", ["leases", "fences"])
        run = await session.start("shop")
        for attempt in (*fleet.attempts, fleet.app.attempt((await run.status()).attempt_id)):
            await until_record(attempt, waiting_reason="question")
        await session.delegate("researcher", "later", delay=3600)
        worker.send_signal(signal.SIGTERM)
        await fleet.until_exited(worker)

    redis = RedisServer().start()
    with pytest.MonkeyPatch.context() as monkeypatch:
        fleet = Fleet(redis, tmp_path_factory.mktemp("fleet"), monkeypatch)
        try:
            fleet.load("deploys", lease_seconds=600)
            asyncio.run(begin())
            yield fleet
        finally:
            fleet.close()
            redis.close()


@pytest.fixture
def check(begun, depute, monkeypatch):
    monkeypatch.setenv("DEPUTE_REDIS_URL", begun.redis.url)

    async def run(*options, change=""):
        monkeypatch.setenv("CHANGE", change)
        monkeypatch.delitem(sys.modules, "tests.apps.deploys", raising=False)
        return await depute("-A", TARGET, "check", *options)

    return run


async def test_a_renamed_step_is_named_and_fails_the_check(check):
    outcome = await check("--name", "researcher", change="rename")

    assert outcome.code == 1
    finding, summary = outcome.out.splitlines()
    assert finding.startswith("diverged: researcher version 1: it did not come to the step 'fetch'")
    assert r"the step 'load\x1b[2J' (2 attempts: att_" in finding
    assert summary == "1 finding in 4 live attempts; 2 replayed, 1 with nothing to replay"


async def test_all_covers_the_nodes_of_workflows(check):
    outcome = await check("--all", "--json", change="rename")

    assert outcome.code == 1
    assert [(one["name"], one["count"]) for one in outcome.json["findings"]] == [("researcher", 2), ("shop", 1)]
    assert "in the node 'approve', it did not come to the step 'price'" in outcome.json["findings"][1]["message"]


async def test_a_version_with_live_work_that_the_app_lacks_is_named(check):
    outcome = await check(change="version")

    assert outcome.code == 1
    assert outcome.out.startswith("missing: researcher version 1: this app does not declare that version (3 attempts")


async def test_no_code_is_replayed_unless_that_is_asked_for(check):
    outcome = await check(change="rename")

    assert (outcome.code, outcome.err) == (0, "")


@pytest.mark.parametrize(("change", "code"), [("", 0), ("rename", 1)])
async def test_a_check_writes_nothing_runs_no_step_and_stops_at_the_last_outcome(check, begun, change, code):
    def state():
        keys = [(row["key"], row["value"]) for row in dumps.dump(begun.redis.url)]
        return keys, begun.redis.client.info("persistence")["rdb_changes_since_last_save"], begun.marks()

    before = state()

    assert (await check("--all", change=change)).code == code
    assert state() == before


async def test_bad_options_are_refused(check, depute):
    assert (await check("--name", "reseacher")).refused(3, "did you mean 'researcher'")
    assert (await check("--name", "shop", "--all")).refused(2, "not both")
    assert (await check("--timeout", "nan")).refused(2, "--timeout")
    assert (await depute("check")).refused(2, "check needs your app")
    assert (await depute("export", "att_missing")).refused(3, "att_missing")


async def test_the_command_the_route_and_both_methods_give_one_document_that_replays(check, begun, depute):
    attempt = begun.attempts[0]
    printed = await depute("export", attempt.id)
    async with client_of(create_app(begun.app)) as client:
        served = await client.get(f"/v1/attempts/{attempt.id}/export")
        assert (await client.get("/v1/attempts/att_missing/export")).status_code == 404
    blocking = await asyncio.to_thread(begun.app.sync.attempt(attempt.id).export)

    documents = [one | {"exported_at": None} for one in (printed.json, served.json(), blocking, await attempt.export())]
    assert documents == [documents[0]] * 4
    assert (await replay(begun.app, printed.out)).stopped_at == "a call of ask()"
