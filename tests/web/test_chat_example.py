"""examples/chat in Chromium, with its scripted model, its own web server and real workers."""

import asyncio
import os
import re
import runpy
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect

from tests.integrations.conftest import models  # noqa: F401 (a fixture)
from tests.integrations.model_server import call
from tests.support.fleet import ROOT
from tests.support.waiting import until
from tests.web.test_dashboard import MARKUP, page, press  # noqa: F401 (a fixture)

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(300)]

EXAMPLE = ROOT / "examples/chat"
FOLLOW_UP = "Some of the work is in. Findings on leases: there is more to it than it seems."


@pytest.fixture
def script():
    return runpy.run_path(str(EXAMPLE / "scripted.py"))


@pytest.fixture
def example(fleet, monkeypatch):
    fleet.load("chatting", lease_seconds=6)  # only to see the workers with
    fleet.target = "chat:app"
    monkeypatch.setenv("PYTHONPATH", f"{EXAMPLE}{os.pathsep}{ROOT}")
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("WORD_SECONDS", "0")
    monkeypatch.delenv("MODEL", raising=False)


async def serve(fleet, port=0):
    server = fleet.spawn("-m", "uvicorn", "chat:web", "--port", str(port))

    def address():
        assert server.poll() is None, server.log.read_text()
        return re.search(r"http://127\S+", server.log.read_text())

    return server, (await until(address, "the server's address"))[0]


@pytest.fixture
async def url(fleet, example):
    return (await serve(fleet))[1]


@pytest.fixture
async def chat(page, url):  # noqa: F811
    await page.goto(url)
    await expect(page.locator("#welcome")).to_be_visible()
    return page


async def say(chat, text):
    await chat.get_by_role("textbox").fill(text)
    await press(chat, "Send")


async def shows(chat, *texts):
    await expect(chat.locator("article .text")).to_have_text(list(texts))


def slow_worker(fleet):
    """It says the first word of a reply, and no more."""
    return fleet.worker(WORD_SECONDS="3600")


async def test_a_reply_survives_its_worker_and_a_reload_and_an_edit_cancels_its_work(fleet, chat, script):
    doomed, work = await slow_worker(fleet), chat.get_by_role("listitem")
    await say(chat, "research leases")
    await shows(chat, "research leases", "I")

    doomed.kill()
    await chat.reload()
    await shows(chat, "research leases", "I")
    await fleet.worker()

    await shows(chat, "research leases", script["STARTED"], FOLLOW_UP)
    await expect(work.filter(has_text="skimmer")).to_have_text(["skimmer completed"])
    await expect(work.filter(has_text="researcher")).to_have_text(["researcher running"])

    await press(chat, "Edit")
    await say(chat, MARKUP)

    for _ in range(2):
        await shows(chat, MARKUP, script["HELP"])
        await expect(work.filter(has_text="researcher")).to_have_text(["researcher cancelled"])
        await chat.reload()
    assert await chat.evaluate("window.ran") is None


async def test_a_message_sent_during_a_reply_waits_and_a_stopped_reply_is_regenerated(fleet, chat, url, script):
    slow = await slow_worker(fleet)
    await say(chat, "one")
    await shows(chat, "one", "I")
    await say(chat, "two")
    await expect(chat.get_by_text("Waiting for its turn")).to_be_visible()
    await chat.reload()
    await shows(chat, "one", "I", "two", "")
    await expect(chat.locator("article button")).to_have_text(["Edit", "Withdraw"])
    await say(chat, "three")
    await expect(chat.get_by_text("Waiting for its turn")).to_have_count(2)
    await press(chat.locator("article").last, "Withdraw")
    await shows(chat, "one", "I", "two", "")

    await press(chat, "Stop")
    await shows(chat, "one", "I", "two", "I")
    await press(chat, "Stop")
    await expect(chat.get_by_text("Stopped.")).to_have_count(2)
    slow.kill()
    await asyncio.gather(fleet.until_exited(slow), fleet.worker())
    await press(chat.locator("article").last, "Regenerate")

    await shows(chat, "one", "I", "two", script["HELP"])
    stranger = await chat.context.browser.new_page()
    await stranger.goto(url)
    await expect(stranger.locator("#welcome")).to_be_visible()


async def test_what_fails_says_so_and_can_be_retried(fleet, chat, script):
    await fleet.worker()
    await chat.route("**/api/chat", lambda route: route.abort(), times=1)
    await say(chat, "fail")
    await expect(chat.get_by_role("alert")).to_have_text("The server cannot be reached.")
    await press(chat, "Retry")

    await expect(chat.get_by_text("The reply failed.")).to_be_visible()
    await press(chat, "Retry")
    before = ["fail", "This time it worked."]
    await shows(chat, *before)

    await say(chat, "research failure")
    await expect(chat.get_by_text("The reply failed.")).to_be_visible()
    await chat.reload()
    before += ["research failure", script["STARTED"]]
    await shows(chat, *before, "")
    await press(chat, "Retry")

    await shows(chat, *before, re.compile("This time it worked. Findings on failure"))


async def test_an_open_page_goes_on_after_its_web_server_is_replaced(fleet, example, page, script):  # noqa: F811
    (server, url), slow = await asyncio.gather(serve(fleet), slow_worker(fleet))
    await page.goto(url)
    await say(page, "one")
    await shows(page, "one", "I")

    server.kill()
    await expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    slow.kill()
    await asyncio.gather(serve(fleet, urlsplit(url).port), fleet.worker())

    await shows(page, "one", script["HELP"])
    await expect(page.locator("#connection")).to_be_empty()


async def test_a_providers_model_can_take_the_scripts_place(fleet, example, page, models, monkeypatch):  # noqa: F811
    monkeypatch.setenv("MODEL", "openai-chat:m")
    released = []

    def answer(request):
        if "delegate" not in request.tools:
            models.hold(lambda: released)
            return "Leases expire."
        return [[call("delegate", subagent="researcher", input="leases")], "On it.", "They expire."][request.turn]

    models.scripts["m"] = answer
    (_, url), _ = await asyncio.gather(serve(fleet), fleet.worker())
    await page.goto(url)
    await say(page, "Look into leases")
    await shows(page, "Look into leases", "On it.")
    released.append(True)

    await shows(page, "Look into leases", "On it.", "They expire.")
    await expect(page.get_by_role("listitem")).to_have_text(["researcher completed"])
    assert "Leases expire." in models.requests[-1].text
