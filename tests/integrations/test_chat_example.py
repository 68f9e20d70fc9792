import asyncio
import json
import runpy
import socket
from contextlib import asynccontextmanager

import httpx2
import pytest
import uvicorn

from tests.integrations.model_server import call
from tests.support.fleet import ROOT


@asynccontextmanager
async def serving(web):
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(web, log_level="warning", timeout_graceful_shutdown=1))
    task = asyncio.create_task(server.serve([listener]))
    try:
        async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=45) as http:
            yield http
    finally:
        server.should_exit = True
        await task


async def read_until(http, last, **headers):
    """Returns the lines up to that one, and the id of its event."""
    lines = []
    async with http.stream("GET", "/chats/c/events", headers=headers) as response:
        async for line in response.aiter_lines():
            if line.startswith("id: "):
                cursor = line[4:]
            elif line.startswith("data: "):
                lines += map(tuple, json.loads(line[6:]))
                if last in lines:
                    return lines, cursor


@pytest.mark.heavy
async def test_the_follow_up_is_pushed_to_a_browser_that_asks_for_nothing(models, monkeypatch):
    monkeypatch.setenv("MODEL", "openai-chat:m")
    example, released = runpy.run_path(str(ROOT / "examples/chat/chat.py")), []

    def script(request):
        if "delegate" not in request.tools:
            models.hold(lambda: released)
            return "Leases expire."
        return [[call("delegate", subagent="researcher", input="leases")], "On it.", "They expire."][request.turn]

    models.scripts["m"] = script
    async with example["app"].local(), serving(example["web"]) as http:
        assert "EventSource" in (await http.get("/")).text
        assert (await http.post("/chats/c/messages", json={"text": "Look into leases"})).status_code == 204
        first, cursor = await read_until(http, ("assistant", "On it."))
        following = asyncio.create_task(read_until(http, ("assistant", "They expire."), **{"Last-Event-ID": cursor}))
        released.append(True)

        later, _ = await following
        assert (await http.get("/chats/c/events", headers={"Last-Event-ID": "junk"})).status_code == 400
    assert [line for line in first + later if line[0] != "status"] == [
        ("user", "Look into leases"),
        ("assistant", "On it."),
        ("assistant", "They expire."),
    ]
    assert ("status", "researcher completed") in later and "Leases expire." in models.requests[-1].text
