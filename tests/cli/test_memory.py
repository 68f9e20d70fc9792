"""What `health`, `ps` and `doctor` say of Redis's memory."""

import pytest
from redis import from_url

from depute.store import key_sizes
from tests.store.servers.acl import USER, grant, grant_store
from tests.support.waiting import PATIENCE, until_record

MB = 1_000_000


async def test_health_fails_for_a_full_redis_but_no_probe_of_a_process_does(fleet, redis, depute):
    module = fleet.load("full", lease_seconds=10)
    attempt = await module.app.session("s").delegate(module.parent, 1)
    redis.client.config_set("maxmemory", 1)
    await fleet.worker()
    await until_record(attempt, waiting_reason="store_full")

    plain, worker = await depute("health"), await depute("health", "--worker")

    assert (plain.code, "Redis is full" in plain.out, "depute purge" in plain.out) == (1, True, True)
    assert (worker.code, "Redis is full" in worker.err) == (0, True)
    assert (await fleet.inspector.overview()).is_full
    assert "store_full: waiting for room" in (await depute("ps")).row(attempt.id)
    assert "store_full: waiting for room" in (await depute("show", attempt.id)).out
    redis.client.config_set("maxmemory", 0)
    assert (await depute("health")).code == 0


async def test_doctor_says_what_fills_a_full_redis_by_kind_and_by_definition(fleet, redis, depute):
    module = fleet.load("full", lease_seconds=10)
    session = module.app.session("s")
    await fleet.worker()
    await (await session.delegate(module.chatty)).result(PATIENCE)
    await session.delegate_many(module.echo, ["x" * 40_000] * 50, delay=600)
    redis.client.set(b"theirs\xff", "x" * MB)
    redis.client.set("depute:{default}:unheard-of", "x")
    redis.client.config_set("maxmemory", 1)

    done = await depute("doctor", "--json")

    use, kinds = done.json["memory"], done.json["memory"]["by_kind"]
    assert [one["check"] for one in done.json["findings"] if one["level"] == "failure"] == ["memory"]
    assert (use["is_estimate"], use["keys"], list(use["by_definition"])) == (
        False,
        use["keys_read"],
        ["echo", "chatty"],
    )
    assert kinds.keys() >= {"records", "journals", "transcripts", "output", "events", "broker", "indexes", "other"}
    assert MB <= kinds["outside this namespace"] < 2 * MB
    assert "MiB" in (await depute("doctor")).row("outside this namespace")


async def test_doctor_estimates_from_a_sample_of_a_large_store(redis, depute, monkeypatch):
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)
    monkeypatch.setattr(key_sizes, "MOST_KEYS", 1000)
    keys = [f"depute:{{default}}:journal:att_{number:05}" for number in range(5000)]
    redis.client.mset(dict.fromkeys(keys, "x" * 1000))

    use = (await depute("doctor", "--json")).json["memory"]

    assert (use["is_estimate"], use["keys_read"] < 2000) == (True, True)
    assert use["by_kind"]["journals"] == pytest.approx(5000 * redis.client.memory_usage(keys[0]), rel=0.05)
    with from_url(f"{redis.url}?db=1") as other:
        other.set("elsewhere", "x" * 20 * MB)
    shown = await depute("doctor")
    assert ("estimated from" in shown.out, "sample missed" in shown.row("Redis uses")) == (True, True)


async def test_doctor_names_the_rights_that_it_lacks(redis, depute, monkeypatch):
    grant_store(redis)
    grant(redis, "ACL SETUSER depute -scan -dbsize -memory -info")
    redis.client.set("theirs", "unreadable")
    redis.client.config_set("maxmemory", 1)
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url.replace("unix://", f"unix://{USER}"))

    done = await depute("doctor")

    assert "allow this user +scan +dbsize +memory|usage" in done.row("What uses the memory is unknown")
    assert "Redis is full" in done.out
    grant(redis, "ACL SETUSER depute +scan +dbsize +memory|usage")
    assert "other" in (await depute("doctor", "--json")).json["memory"]["by_kind"]
