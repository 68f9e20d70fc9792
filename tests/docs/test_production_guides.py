"""The snippets of the guides to production, run as they are printed."""

import json
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

import depute
from depute.tasks.core.unwrapping import unwrap
from tests.docs.pages import blocks, execute, following
from tests.docs.shell import Shell, commands
from tests.support.tokens import Issuer
from tests.support.waiting import until_record

GUIDES = "docs/guides/production"


def python(*argv, **options):
    return subprocess.run([sys.executable, *argv], capture_output=True, text=True, **options)


def without_ids(text):
    return re.sub(r"att_\w+", "att", text)


@pytest.mark.parametrize("page", ["large-values.md", "recovering.md", "telemetry.md"])
def test_a_pages_example_prints_what_the_page_says(page, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    ran = python("-c", *blocks(f"{GUIDES}/{page}"))

    assert (ran.returncode, ran.stdout) == (0, blocks(f"{GUIDES}/{page}", "text")[0]), ran.stderr


@pytest.mark.heavy
@pytest.mark.parametrize("has_takeovers", [True, False])
async def test_the_fleet_of_the_workers_page_prints_the_result(fleet, redis, monkeypatch, has_takeovers):
    page, shell = f"{GUIDES}/workers.md", Shell(fleet)
    (fleet.folder / "shop.py").write_text(blocks(page)[0])
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)
    [session] = blocks(page, "console")
    _, worker, beat, delegate, without_takeovers = commands(session, *blocks(page, "sh"))

    await shell.start(worker if has_takeovers else without_takeovers)
    await shell.start(beat)
    await shell.until_healthy()

    assert await shell.run(f"{delegate} 2>stderr") == session.splitlines(keepends=True)[-1]


async def test_the_examples_of_queues_and_lifespans_declare_what_they_say():
    names = await execute(blocks(f"{GUIDES}/workers.md")[:-1], {})

    async with names["app"].local():
        attempts = [await names["app"].session("s").delegate(name, "a") for name in ("transcribe", "deploy")]
        records = [await attempt.record() for attempt in attempts]
        assert not names["client"].is_closed

    assert [record.queue for record in records] == ["gpu", "depute.deploy"]
    assert names["client"].is_closed


def test_the_example_of_a_celery_app_gains_the_tasks():
    first, *_, last = blocks(f"{GUIDES}/workers.md")

    ran = python("-c", f"{first}{last}print(*celery.tasks)")

    assert {"depute.run", "depute.sweep"} <= set(ran.stdout.split()), ran.stderr


async def test_the_example_of_a_credential_provider_logs_in(redis, tmp_path, monkeypatch):
    Issuer(tmp_path, monkeypatch, "secret").guard(redis.client)
    redis.client.config_set("requirepass", "unknown")
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)
    app = (await execute(blocks(f"{GUIDES}/servers.md"), {}))["app"]

    try:
        assert await app.questions() == []
        assert "depute" in {client["user"] for client in redis.client.client_list()}
    finally:
        unwrap(app).link.close()


@pytest.mark.heavy
async def test_the_example_of_a_check_prints_its_finding(fleet, redis, monkeypatch):
    page = f"{GUIDES}/checking-a-deploy.md"
    monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)
    (fleet.folder / "old.py").write_text(blocks(page)[0])
    (fleet.folder / "agents.py").write_text(blocks(page)[0].replace('"search"', '"find"'))
    fleet.spawn("-m", "depute", "-A", "old:app", "worker")
    app = (await execute(blocks(page)[:1], {}))["app"]
    try:
        for attempt in await app.session("s").delegate_many("researcher", ["leases", "queues"]):
            await until_record(attempt, waiting_reason="question")
    finally:
        unwrap(app).link.close()
    check, printed = blocks(page, "console")[0].split("\n", 1)

    ran = python("-m", *shlex.split(check.strip("$")), cwd=fleet.folder)

    assert (ran.returncode, without_ids(ran.stdout)) == (1, without_ids(printed)), ran.stderr


async def test_the_example_of_a_replay_raises_what_production_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with following(f"{GUIDES}/checking-a-deploy.md") as (names, rest):
        attempt = await names["app"].session("s").delegate("researcher", "unicorns")
        with pytest.raises(depute.AttemptFailed):
            await attempt.result()
        (tmp_path / "failure.json").write_text(json.dumps(await attempt.export()))
    monkeypatch.setitem(sys.modules, "agents", SimpleNamespace(app=names["app"]))

    with pytest.raises(IndexError):
        (await execute(rest, {}))["test_a_search_that_finds_nothing"]()
