"""`purge`, on a store whose workers the test plays."""

import secrets

import pytest
from pydantic import BaseModel
from redis import from_url

from depute import NotFound, ResultExpired
from tests.support.engine import Engine
from tests.support.rig import ended, rig  # noqa: F401
from tests.support.waiting import PATIENCE


@pytest.fixture
async def engine(redis, monkeypatch):
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)
    engine = Engine(redis, namespace="default")
    await engine.store.sync_settings("beat")  # which raises the format, as a retry needs
    yield engine
    engine.close()


async def delivered(engine, value=None, **options):
    attempt = await engine.finished(value, **options)
    await attempt.result(PATIENCE)
    return attempt


def outcome(done):
    assert done.code == 0, done.err
    return [row["attempt_id"] for row in done.json["purged"]], {
        row["attempt_id"]: row["reason"] for row in done.json["skipped"]
    }


@pytest.mark.parametrize(
    "arguments", [[], ["--dry-run"], ["--forget"], ["--all", "--name", "job"], ["att_1", "--all"], ["att_1", "-s", "s"]]
)
async def test_it_needs_exactly_one_way_to_select(engine, depute, arguments):
    assert (await depute("purge", *arguments)).refused(2, "or --all, or at least one filter")


async def test_it_makes_room_in_a_full_redis_and_can_be_repeated(engine, depute):
    attempts = [await delivered(engine, secrets.token_urlsafe(750_000)) for _ in range(10)]
    other = await delivered(engine, parent=engine.app.session("other"))
    engine.client.config_set("maxmemory", engine.client.info()["used_memory"] - 3_000_000)
    assert not await engine.store.has_room()

    before = engine.lasting_keys()
    foreseen = outcome(await depute("purge", "-s", "chat", "--dry-run", "--json"))
    assert engine.lasting_keys() == before
    done = outcome(await depute("purge", "-s", "chat", "--json"))

    assert done == foreseen == ([attempt.id for attempt in attempts], {})
    assert (await engine.store.has_room(), await engine.artifact_bytes()) == (True, 0)
    assert [key for key in engine.lasting_keys() if "att_" in key and other.id not in key] == []
    assert (await depute("purge", "-s", "chat")).out == "0 attempts purged, 0 skipped.\n"
    assert (await other.record()).retention_status == "inline"


async def test_it_never_drops_what_is_live_undelivered_claimed_or_read_by_live_work(engine, depute):
    parent, owner = await engine.start()
    child = await delivered(engine, parent=owner.ctx)
    undelivered = await engine.finished(parent=engine.app.session("other"))
    claimed = await engine.finished()

    async with engine.session.turn():
        purged, skipped = outcome(await depute("purge", "--all", "--forget", "--json"))

    assert (purged, len(skipped)) == ([], 5)
    assert "has not ended" in skipped[parent.id]
    assert "live work may still read it" in skipped[child.id]
    assert "undelivered" in skipped[undelivered.id]
    assert "claimed" in skipped[claimed.id]
    assert (await depute("purge", undelivered.id)).code == 4


async def test_what_a_retry_would_read_goes_only_with_whatever_would_read_it(engine, depute):
    parent, owner = await engine.start(notify="none")
    child = await delivered(engine, parent=owner.ctx)
    await owner.fail()
    retry = await parent.retry()

    assert retry.id in outcome(await depute("purge", "--status", "failed", "--json"))[1][parent.id]
    assert outcome(await depute("purge", "--all", "--json"))[0] == []
    await retry.cancel()
    assert parent.id in outcome(await depute("purge", "--status", "completed", "--json"))[1][child.id]

    foreseen = outcome(await depute("purge", "--all", "--dry-run", "--json"))
    assert outcome(await depute("purge", "--all", "--json")) == foreseen == ([parent.id, child.id, retry.id], {})


async def test_a_key_and_a_named_agent_last_unless_it_is_told_to_forget(engine, depute):
    keyed = await delivered(engine, "result", key="once")
    named, owner = await engine.start(agent_id="scout", notify="none")
    await owner.ctx.append("monday")
    await owner.succeed()

    done = await depute("purge", "--all")

    assert ("2 attempts purged" in done.out, "2 bare records kept" in done.err) == (True, True)
    assert (await engine.session.delegate(engine.job, key="once")).id == keyed.id
    with pytest.raises(ResultExpired):
        await keyed.result(PATIENCE)
    _, skipped = outcome(await depute("purge", "--all", "--json"))
    assert ("an idempotency key" in skipped[keyed.id], "a named agent" in skipped[named.id]) == (True, True)
    _, owner = await engine.start(agent_id="scout", notify="none")
    assert await owner.ctx.transcript() == ["monday"]
    await owner.succeed()

    assert len(outcome(await depute("purge", "--all", "--forget", "--json"))[0]) == 3
    with pytest.raises(NotFound):
        await named.record()
    assert (await engine.finished(key="once")).id != keyed.id
    assert await (await engine.start(agent_id="scout"))[1].ctx.transcript() == []


class State(BaseModel):
    count: int = 0


async def test_a_run_goes_with_its_occurrences_children_and_output(rig, depute, monkeypatch):  # noqa: F811
    flow = rig.app.workflow("flow", State)

    @rig.subagent()
    async def noisy(ctx):
        for _ in range(25):
            await ctx.exec(["printf", "hello"])

    @flow.node()
    async def node(ctx, state):
        await (await ctx.delegate(noisy)).result()
        raise ValueError

    run = await (await rig.start()).start(flow, notify="none")
    first = await ended(rig.app.attempt((await rig.records(name="flow"))[0].attempt_id))
    latest = await ended(await run.resume())
    monkeypatch.setenv("DEPUTE_REDIS_URL", rig.store.url)

    assert latest.attempt_id in (await depute("purge", first.attempt_id)).out
    assert outcome(await depute("purge", "--name", "noisy", "--json"))[0] == []
    foreseen = outcome(await depute("purge", "--all", "--dry-run", "--json"))
    assert outcome(await depute("purge", "--all", "--json")) == foreseen

    assert (foreseen[1], await rig.records()) == ({}, [])
    with from_url(rig.store.url, decode_responses=True) as client:
        stems = {key.split(":")[2] for key in client.keys("depute:*")}
    assert stems & {"attempt", "content", "journal", "run", "checkpoints", "execution", "output", "ran"} == set()
