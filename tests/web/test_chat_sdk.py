"""The chat's router with the real AI SDK as its client, and real workers."""

import asyncio
from functools import partial

import pytest
from fastapi import Response

from tests.support.waiting import until
from tests.web import ai_sdk
from tests.web.chats import site_of
from tests.web.conftest import listening

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(300)]


@pytest.fixture(params=list(ai_sdk.VERSIONS))
def version(request):
    return request.param


@pytest.fixture
async def open_tab(fleet, version, tmp_path):
    async with listening(site_of(fleet.load("streamed_chat", lease_seconds=4).app)) as http:
        yield partial(ai_sdk.tab, version, tmp_path, http.base_url)


async def test_after_a_crash_an_open_tab_and_a_reloaded_one_show_one_whole_reply(fleet, open_tab, version):
    doomed = await fleet.worker(DOOMED="1")
    async with open_tab() as first:
        first.run('chat.sendMessage({ text: "delegate" })')
        await first.until_shown("user: delegate", "assistant: Doomed [running]", status="streaming")
        async with open_tab() as reloaded:
            await reloaded.until_shown("user: delegate", "assistant: Doomed [running]", status="streaming")

            doomed.kill()
            await fleet.worker()

            for one in (first, reloaded):
                await one.until_shown("user: delegate", "assistant: re: delegate")
            fleet.open_gate("child")
            for one in (first, reloaded):
                await one.until_shown("user: delegate", "assistant: re: delegate", "assistant: re: found")
    assert bool(first.errors) == (version < 7)


async def test_a_user_stops_regenerates_edits_and_retries(fleet, open_tab):
    await fleet.worker()
    session = fleet.app.session("s")
    async with open_tab() as tab:
        tab.run('chat.sendMessage({ text: "slow" })')
        await tab.until_shown("user: slow", "assistant: re:  [running]", status="streaming")
        tab.run("chat.stop()")
        await tab.until_shown("user: slow", "assistant: re:  [stopped]")

        fleet.open_gate("slow")
        tab.run("chat.regenerate()")
        await tab.until_shown("user: slow", "assistant: re: slow")

        tab.run('chat.sendMessage({ text: "delegate", messageId: chat.messages[0].id })')
        await tab.until_shown("user: delegate", "assistant: re: delegate")
        assert len(await session.rail()) == 1
        assert tab.errors == []

        tab.run('chat.sendMessage({ text: "fail", messageId: chat.messages[0].id })')
        await tab.until_shown("user: fail", "assistant: re:  [failed]", status="error")
        assert set(tab.errors) == {"The reply failed. Try again."}

        async def is_idle():
            return not await session.rail()

        await until(is_idle, "the cancel of the work")
        fleet.open_gate("mended")
        tab.run("chat.retry(chat.messages[1].id)")
        await tab.until_shown("user: fail", "assistant: re: fail")

    assert [entry["content"] for entry in await session.transcript()] == ["fail", "re: fail"]


async def test_a_message_sent_during_a_reply_is_there_after_a_reload(fleet, open_tab):
    await fleet.worker()
    waiting = "user: slow", "assistant: re:  [running]", "user: next", "assistant:  [waiting]"
    async with open_tab() as tab:
        tab.run('chat.sendMessage({ text: "slow" })')
        await tab.until_shown(*waiting[:2], status="streaming")
        tab.run('chat.sendMessage({ text: "next" })')
        await tab.until_shown(*waiting, status=None)

    async with open_tab() as reloaded:
        await reloaded.until_shown(*waiting, status="streaming")
        fleet.open_gate("slow")
        await reloaded.until_shown("user: slow", "assistant: re: slow", "user: next", "assistant: re: next")


async def test_a_refused_message_stays_on_the_page_with_the_reason(open_tab):
    async with open_tab() as tab:
        tab.run('chat.sendMessage({ text: " " })')

        await tab.until_shown("user:  ", status="error")

    assert set(tab.errors) == {"The message is empty."}


class Gateway:
    """While it is down, it breaks off its streams and answers 502, as a proxy does during a deploy."""

    def __init__(self, site):
        self._site, self._requests, self.is_down, self.refused = site, set(), False, 0

    def go_down(self):
        self.is_down = True
        for request in self._requests:
            request.cancel()

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._site(scope, receive, send)
        if self.is_down:
            self.refused += 1
            return await Response(status_code=502)(scope, receive, send)
        self._requests.add(asyncio.current_task())
        await self._site(scope, receive, send)


@pytest.mark.parametrize("ends_meanwhile", [False, True])
async def test_a_tab_recovers_by_itself_from_a_deploy_of_the_web_server(fleet, version, tmp_path, ends_meanwhile):
    app = fleet.load("streamed_chat").app
    gateway = Gateway(site_of(app))
    await fleet.worker()

    async def has_ended():
        return len(await app.session("s").transcript()) == 2

    async with listening(gateway) as http, ai_sdk.tab(version, tmp_path, http.base_url) as tab:
        tab.run('chat.sendMessage({ text: "slow" })')
        await tab.until_shown("user: slow", "assistant: re:  [running]", status="streaming")
        gateway.go_down()
        await tab.until_shown("user: slow", "assistant: re:  [running]", status="error")
        await until(lambda: gateway.refused, "a 502")
        if ends_meanwhile:
            fleet.open_gate("slow")
            await until(has_ended, "the reply")

        gateway.is_down = False

        if not ends_meanwhile:
            await tab.until_shown("user: slow", "assistant: re:  [running]", status="streaming")
            fleet.open_gate("slow")
        await tab.until_shown("user: slow", "assistant: re: slow")
