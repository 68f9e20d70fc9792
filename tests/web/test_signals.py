"""Signals over HTTP, from the command line, and at callback URLs."""

import signal

import httpx

from depute.web import create_app
from tests.cli.conftest import depute  # noqa: F401 (a fixture)
from tests.support.rig import rig  # noqa: F401 (a fixture)
from tests.support.waiting import PATIENCE, until, until_record
from tests.web.conftest import address_of, client_of, refusal

TOKEN = "t" * 32


async def test_webhooks_reach_a_loop_once_each_while_its_workers_are_killed(fleet):
    app = fleet.load("signals").app
    server = fleet.spawn("-m", "depute", "serve", "--port", "0", DEPUTE_TOKEN=TOKEN)
    base = await address_of(server)
    attempt = await app.session("s").delegate("tally", [])

    async with httpx.AsyncClient(timeout=PATIENCE, trust_env=False) as stranger:
        for number, crash in enumerate(["before continue_as_new", "after continue_as_new", ""]):
            worker = await fleet.worker(CRASH_AT=crash, DEPUTE_PUBLIC_URL=base)
            if number == 1:
                assert await fleet.until_exited(worker) == -signal.SIGKILL
                await fleet.worker(DEPUTE_PUBLIC_URL=base)
            await until(lambda: len(fleet.marks()) > number)  # noqa: B023
            url = fleet.marks()[number][0]
            assert (await stranger.get(url)).status_code == 405
            assert (await stranger.post(url, json=number, headers={"Idempotency-Key": "0"})).status_code == 204
            if number == 0:
                assert await fleet.until_exited(worker) == -signal.SIGKILL
                assert (await stranger.post(url, json=0, headers={"Idempotency-Key": "0"})).status_code == 204

        assert await attempt.result(PATIENCE) == [0, 1, 2]
        urls = [url for url, _ in fleet.marks()]
        answers = [await stranger.post(one, json=9) for one in (*urls, url[:-64] + "0" * 64, f"{base}v1/callbacks/x")]

    assert len(set(urls)) == len(urls) == 3
    assert {(one.status_code, one.text) for one in answers} == {(404, answers[0].text)}
    assert not any(url[-64:] in process.log.read_text() for url in urls for process in fleet.processes)


async def test_a_callback_takes_only_a_bounded_body_that_fits_and_opens_no_other_route(rig):  # noqa: F811
    @rig.subagent()
    async def agent(ctx) -> list:
        rig.mark(await ctx.callback_url("paid"))
        return [await ctx.receive("paid", dict[str, int]), await ctx.receive("paid"), await ctx.receive("other")]

    attempt = await (await rig.start(public_url="http://127.0.0.1", max_value_bytes=2000)).delegate(agent)
    await until_record(attempt, waiting_reason="signal")
    (url,) = rig.marks
    route, other = f"/v1/attempts/{attempt.id}/signal", {"name": "other", "value": 2**70}

    async with client_of(create_app(rig.app, token=TOKEN)) as http:
        for body in (b"{", b'"text"', b"\xff", b"[" * 1900, b'{"n": NaN}'):
            assert refusal(await http.post(url, content=body)) == (422, "invalid_input")
        assert (await http.post(url, content=b" " * 9_000_000)).status_code == 413
        assert (await http.post(route, json=other, headers={"Authorization": f"Bearer {url[-64:]}"})).status_code == 401
        assert (await http.post(url, content=b'\xef\xbb\xbf{"n": 1}\r\n')).status_code == 204
        assert (await http.post(url)).status_code == 204
        assert (await http.post(route, json=other, headers={"Authorization": f"Bearer {TOKEN}"})).status_code == 204

    assert await attempt.result() == [{"n": 1}, None, 2**70]


async def test_the_read_only_token_gets_no_callback_url_from_an_export(rig):  # noqa: F811
    @rig.subagent()
    async def agent(ctx, has_url: bool):
        if has_url:
            rig.mark(await ctx.callback_url("paid"))
        await ctx.receive("paid")

    session, reader = await rig.start(public_url="http://127.0.0.1"), "r" * 32
    secret, plain = [await session.delegate(agent, has_url) for has_url in (True, False)]
    await until_record(secret, waiting_reason="signal")

    async with client_of(create_app(rig.app, token=TOKEN, read_token=reader)) as http:

        def export(attempt, token):
            return http.get(f"/v1/attempts/{attempt.id}/export", headers={"Authorization": f"Bearer {token}"})

        assert rig.marks[0][-64:] not in (refused := await export(secret, reader)).text
        assert refusal(refused) == (403, "denied")
        assert rig.marks[0][-64:] in (await export(secret, TOKEN)).text
        assert (await export(plain, reader)).status_code == 200


async def test_the_command_sends_digits_as_text_to_an_attempt_that_waits_for_text(fleet, depute):  # noqa: F811
    app = fleet.load("signals").app
    await fleet.worker()
    attempt = await app.session("s").delegate("code")
    await until_record(attempt, waiting_reason="signal")

    assert "waiting for the signal code" in (await depute("ps")).out
    assert (await depute("signal", attempt.id, "code", "[1]")).code == 2
    assert (await depute("signal", attempt.id, "code", "123456", "--key", "k")).code == 0
    assert await attempt.result(PATIENCE) == "123456"
    assert (await depute("signal", attempt.id, "code", "123456", "--key", "k")).code == 0
    assert "has finished" in (await depute("signal", attempt.id, "code", "x")).err
