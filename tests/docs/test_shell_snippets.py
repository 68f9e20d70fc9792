"""The docs' shell commands, run as they are printed. One that no other test claims runs on the fleet of samples."""

import re
import shutil

import pytest

from depute.tasks.core.unwrapping import unwrap
from tests.docs import exports
from tests.docs.pages import PAGES, blocks
from tests.docs.samples import Samples, redis  # noqa: F401 (a fixture)
from tests.docs.shell import Shell, commands, shell_snippets
from tests.hosts.test_django import SITE
from tests.support.fleet import ROOT
from tests.tasks.commands.repositories import git, make_repo

NOT_RUN = {
    r"pip install |python3 -m venv ": "It installs Depute, as the tests of the wheel do.",
    r"docker compose up ": "It needs Docker.",
    r"(claude|codex) mcp add ": "It configures another maker's program.",
    r"scripts/|python -m bench\.|(\w+=\d+ )?\.venv/bin/": "It is one of the repository's scripts, tests or benchmarks.",
}

ROUTER = "docs/guides/chat/chat-router.md"
DJANGO = "docs/guides/libraries/django.md"
MCP = "docs/guides/libraries/mcp.md"
FULL_REDIS = blocks("docs/guides/production/operations.md", "sh")[0]
[FETCH] = blocks("docs/guides/agents/worktrees.md", "sh")
# Each of those tests names every line of its snippets, so it fails when one is added.
HAVE_THEIR_OWN_TEST = [
    *blocks("docs/tutorial/first-chat.md", "sh")[1:],  # test_first_steps.py
    *blocks("docs/guides/chat/multi-tenant.md", "sh"),  # test_multi_tenant.py
    *blocks("docs/guides/production/troubleshooting.md", "console"),  # test_troubleshooting.py
    blocks("docs/guides/production/checking-a-deploy.md", "console")[0],  # test_production_guides.py
    *blocks("docs/guides/production/workers.md", "console"),
    *blocks("docs/guides/production/workers.md", "sh"),
    blocks("docs/reference/cli.md", "sh")[0],  # test_reference.py
    blocks("docs/reference/http.md", "sh")[0],
    *blocks("docs/reference/dispatch-and-leases.md", "sh"),  # test_opening_examples.py
    *blocks("docs/design/leases.md", "sh"),
    *blocks(ROUTER, "sh"),  # below
    *blocks(DJANGO, "sh"),
    blocks(MCP, "sh")[0],
    FULL_REDIS,
    FETCH,
]
SNIPPETS = [snippet for page in PAGES for snippet in shell_snippets((ROOT / page).read_text())]
EXPORTS = [line for line in commands(*SNIPPETS) if line.startswith("export ")]
OTHERS = [
    line
    for line in commands(*(snippet for snippet in SNIPPETS if snippet not in HAVE_THEIR_OWN_TEST))
    if line not in EXPORTS and not re.match("|".join(NOT_RUN), line)
]
UNKNOWN = [line for line in OTHERS if not line.startswith(("depute ", "curl ", "redis-cli -u", "docker compose run"))]
# What some of them must print, by how they end.
PRINTS = {
    "fencing --wait": "notes on fencing",
    '"Look into fencing" --wait': "a reply",
    '"to be or not to be" --wait': '"to": 2',
    "logs ATTEMPT -f": "a drawing",
    "logs ATTEMPT --tree": r"draw att_\w+ \| a drawing",
    "logs ATTEMPT --screen": "a drawing",
    "logs RUN": "a review",
    "--error-type RateLimitError": "att_",
    "&error_type=RateLimitError'": "att_",
    "retry --status failed --since 2h --error-type ConnectionError": "1 attempt retried",
    "--name researcher --status failed": "is retried as",
    "--error-type HostProcessLost": "1 attempt retried",
    '"wrong input"}\'': r'"done":\[{',
    "depute doctor": "ok +objects",
    "grep ^depute_workers": "depute_workers 1.0",
}


def test_every_command_is_run_or_has_a_reason_not_to_be():
    assert UNKNOWN == []


def test_every_exported_variable_is_a_setting_that_depute_accepts():
    for line in EXPORTS:
        exports.check(line)


@pytest.mark.heavy
@pytest.mark.timeout(600)
@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
async def test_every_command_without_a_test_of_its_own_succeeds(bucket, fleet, monkeypatch):
    assert UNKNOWN == []
    monkeypatch.setenv("DEPUTE_BLOB_URL", bucket.url)
    samples = Samples(fleet)
    await samples.run("depute -A agents:app dev")
    await samples.run("depute serve")
    await samples.shell.until_healthy()
    await samples.app.session("ann").schedule("weather", "researcher", "the weather", cron="30 6 * * *")
    for error_type in "ConnectionError", "HostProcessLost", "RateLimitError":
        await samples.ended("researcher", error_type, metadata={"tenant": "acme"})

    printed = {line: await samples.run(line) for line in dict.fromkeys(OTHERS)}

    for end, expected in PRINTS.items():
        [text] = [text for line, text in printed.items() if line.endswith(end)]
        assert re.search(expected, text), end


@pytest.mark.heavy
async def test_a_full_redis_is_reported_and_purged(fleet):
    health, doctor, dry_run, purge = commands(FULL_REDIS)
    samples = Samples(fleet)
    await fleet.worker()
    unwrap(samples.app).store.clock_shift = -2 * 3600 * 1000
    old = await samples.ended("crawler", notify="none")
    fleet.redis.client.config_set("maxmemory", 1)

    assert "Redis is full" in await samples.shell.run(health, code=1)
    assert re.search("KIND.*crawler", await samples.shell.run(doctor, code=1), re.DOTALL)
    assert old in await samples.shell.run(dry_run)
    assert f"{old} is purged" in await samples.shell.run(purge)


@pytest.mark.heavy
async def test_the_ref_that_show_prints_is_fetched_and_merged(fleet):
    [fetch] = commands(FETCH)
    samples, origin = Samples(fleet), make_repo(fleet.folder / "origin", {"README": ""})
    for clone in "workers", "mine":
        git(fleet.folder, "clone", origin, clone)
    await fleet.worker()
    attempt = (await samples.shell.run("depute delegate edit --worktree ./workers --remote origin")).strip()
    await samples.app.attempt(attempt).result()
    [ref] = re.findall(r"refs/depute/branches/\S+", await samples.shell.run(f"depute show {attempt}"))

    await samples.shell.run(f"cd mine; {fetch.replace('refs/depute/branches/ATTEMPT/COMMIT', ref)}")

    assert (fleet.folder / "mine/edited").exists()


@pytest.mark.heavy
async def test_the_chat_router_answers_curl(fleet):
    dev, uvicorn, curl = commands(blocks(ROUTER, "sh")[0])
    (fleet.folder / "server.py").write_text(blocks(ROUTER)[0])
    shell = Shell(fleet)
    await shell.start(dev)
    await shell.start(uvicorn)

    assert "You said: Hello" in await shell.run(curl)


@pytest.mark.heavy
async def test_the_complete_chat_starts_and_serves_its_page(fleet):
    _install, cd, dev, uvicorn = commands(*blocks(ROUTER, "sh")[1:])
    shutil.copytree(ROOT / "examples/chat", fleet.folder / "examples/chat", ignore=shutil.ignore_patterns(".depute"))
    shell = Shell(fleet)
    await shell.start(f"{cd}; {dev}")
    await shell.start(f"{cd}; {uvicorn}")

    await shell.until_healthy(f"({cd}; depute health --worker)")
    assert "<title>" in await shell.run("curl http://127.0.0.1:8000/")


@pytest.mark.heavy
async def test_the_mcp_server_finds_the_redis_of_dev(fleet):
    dev, mcp = commands(blocks(MCP, "sh")[0])
    agents, client = blocks(MCP)
    (fleet.folder / "agents.py").write_text(agents)
    shell = Shell(fleet)
    await shell.start(dev)
    await shell.until_healthy()
    [url] = re.findall(r"http://\S+/mcp", (await shell.start(mcp)).log.read_text())
    (fleet.folder / "client.py").write_text(re.sub(r"http://\S+/mcp", url, client))

    assert "6 words" in await shell.run("python client.py")


@pytest.mark.heavy
async def test_a_worker_and_beat_start_with_djangos_settings(fleet):
    worker, beat = commands(*blocks(DJANGO, "sh"))
    files = SITE | {snippet.split()[1]: snippet for snippet in blocks(DJANGO)}
    files["mysite/settings.py"] += f"DEPUTE['redis_url'] = {fleet.redis.url!r}\nINSTALLED_APPS = ['shop']\n"
    for name, text in files.items():
        (fleet.folder / name).parent.mkdir(exist_ok=True)
        (fleet.folder / name).write_text(text)
    shell = Shell(fleet)

    assert "serving confirm" in (await shell.start(worker)).log.read_text()
    await shell.start(beat)
    await shell.until_healthy("depute -A mysite.worker health --worker --beat")
