import pytest
from celery import Celery

from depute import Depute
from depute.cli.diagnosis import check_redis, diagnose
from depute.workers.celery.app import broker_url_for, own_configuration
from tests.support.buckets import both_stores


async def levels(depute):
    done = await depute("doctor", "--json")
    assert done.code == int(not done.json["healthy"])
    return {finding["check"]: finding["level"] for finding in done.json["findings"]}


async def test_a_good_redis_with_no_fleet_fails_only_for_its_workers(redis, depute, monkeypatch):
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)

    found = await levels(depute)

    assert {check: level for check, level in found.items() if level != "ok"} == {
        "workers": "failure",
        "beat": "warning",
    }
    assert found.keys() >= {"redis", "persistence", "eviction", "memory", "work", "broker"}


@pytest.mark.parametrize(
    ("configuration", "check", "level"),
    [
        ({"appendonly": "no"}, "persistence", "warning"),
        ({"maxmemory-policy": "allkeys-lru"}, "eviction", "warning"),
        ({"maxmemory-policy": "allkeys-lru", "maxmemory": "1gb"}, "eviction", "failure"),
        ({"maxmemory-policy": "volatile-lru", "maxmemory": "1gb"}, "eviction", "ok"),
        ({"maxmemory": "1"}, "memory", "failure"),
    ],
)
async def test_a_setting_of_redis_that_risks_work_is_named(redis, depute, monkeypatch, configuration, check, level):
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)
    for name, value in configuration.items():
        redis.client.config_set(name, value)

    assert (await levels(depute))[check] == level


def test_an_old_redis_fails():
    finding = next(check_redis({"redis_version": "6.2.14"}, "there"))

    assert (finding.level, "too old" in finding.text) == ("failure", True)


@pytest.mark.parametrize(
    ("setting", "scheme", "check"), [("REDIS", "unix", "redis"), ("BROKER", "redis+socket", "broker")]
)
async def test_what_cannot_be_reached_fails_with_its_password_hidden(
    redis, depute, monkeypatch, setting, scheme, check
):
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)
    monkeypatch.setenv(f"DEPUTE_{setting}_URL", f"{scheme}://:hunter2@{redis.folder}/none.sock")

    assert (await levels(depute))[check] == "failure"
    assert "hunter2" not in (await depute("doctor")).out


async def test_a_celery_app_of_the_users_is_told_what_to_change_until_it_has(redis):
    celery = Celery(broker=broker_url_for(redis.url), set_as_current=False)
    app = Depute(redis.url, celery=celery)

    advice = [finding.text for finding in await diagnose(app) if finding.check == "celery"]
    assert any("worker_disable_prefetch = True" in text for text in advice)
    assert any("['ack_emulation'] = False" in text for text in advice)
    assert celery.conf.worker_prefetch_multiplier == 4

    celery.conf.update(own_configuration(broker_url_for(redis.url), "default"))
    assert [finding.level for finding in await diagnose(app) if finding.check == "celery"] == ["ok"]


@both_stores
async def test_the_object_store_is_tried_and_left_as_it_was(redis, depute, bucket, monkeypatch):
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)
    assert "objects" not in await levels(depute)
    monkeypatch.setenv("DEPUTE_BLOB_URL", bucket.url)

    assert (await levels(depute))["objects"] == "ok"
    assert bucket.paths() == []
    bucket.stop()
    assert (await levels(depute))["objects"] == "failure"
