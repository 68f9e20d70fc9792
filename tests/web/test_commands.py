import asyncio
import json
import socket

import httpx
import pytest
from typer.testing import CliRunner

from depute import InvalidInput
from depute.cli import build
from depute.cli.commands import serve as serve_command
from tests.support.waiting import until
from tests.web.conftest import address_of, serve

TOKEN = "a-token-that-may-write"


def depute(*argv):
    return CliRunner().invoke(build(), argv, catch_exceptions=False)


async def health(*options):
    outcome = await asyncio.to_thread(depute, "health", "--json", *options)
    return outcome.exit_code, json.loads(outcome.stdout)["problems"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "depute.example"])
def test_serve_refuses_any_address_but_loopback_without_a_token(monkeypatch, host):
    monkeypatch.setattr(serve_command, "listen", lambda *address: pytest.fail("it must not listen"))

    with pytest.raises(InvalidInput, match="set DEPUTE_TOKEN"):
        depute("serve", "--host", host)


def test_serve_names_a_port_that_is_taken(fleet):
    fleet.load("web")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InvalidInput, match="another --host or --port"):
        depute("serve", "--port", str(taken.getsockname()[1]))


@pytest.mark.heavy
async def test_a_server_with_only_a_redis_url_delegates_and_health_follows_each_part(fleet):
    fleet.load("web", lease_seconds=10)
    assert await health() == (0, [])
    code, problems = await health("--worker", "--beat")
    assert (code, len(problems)) == (1, 2)

    fleet.beat()
    url, _ = await asyncio.gather(serve(fleet, DEPUTE_TOKEN=TOKEN), fleet.worker())

    async def is_healthy():
        return await health("--worker", "--beat", "--url", url) == (0, [])

    await until(is_healthy)
    async with httpx.AsyncClient(base_url=url, timeout=45, trust_env=False) as http:
        assert (await http.get("v1/overview")).status_code == 401
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        assert (await http.post("v1/sessions/s/attempts", json={"name": "echo", "input": 5})).status_code == 422
        await http.post("v1/sessions/s/attempts", json={"name": "echo", "input": "a"})
        assert [one["output"] for one in (await http.post("v1/sessions/s/wait", json={})).json()] == ["a"]

    fleet.redis.kill()
    assert [(await health(*options))[0] for options in ([], ["--url", url])] == [1, 1]


@pytest.mark.heavy
async def test_stopping_a_server_with_a_stream_open_logs_no_error(fleet):
    fleet.load("web")
    process = fleet.spawn("-m", "depute", "serve", "--port", "0")
    async with httpx.AsyncClient(base_url=await address_of(process), timeout=45, trust_env=False) as http:
        assert (await http.head("healthz")).status_code == 200
        async with http.stream("GET", "v1/sessions/s/events") as stream:
            assert stream.status_code == 200
            process.terminate()
            await until(lambda: process.poll() is not None)

    assert process.log.read_text().splitlines()[1:] == []
