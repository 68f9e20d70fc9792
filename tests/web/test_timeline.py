"""What the API tells of an attempt's calls. Each test's attempt runs on a real store."""

import asyncio
import sys
from contextlib import suppress
from typing import Annotated

import pytest
from pydantic import BaseModel

from depute import Append, CommandFailed, StepFailed
from depute.store.store import Store
from depute.tasks.journal import slow_calls
from depute.web import create_app
from tests.support.rig import UNLOAD, both_styles, ended, questions, until_unloaded
from tests.support.waiting import PATIENCE, pause, until, until_record
from tests.web.conftest import client_of, refusal


class Reader:
    def __init__(self, http):
        self.http = http

    async def whole(self, attempt_id):
        return (await self.http.get(f"/v1/attempts/{attempt_id}/timeline")).raise_for_status().json()

    async def rows(self, attempt_id):
        """Without the small calls."""
        return [row for row in (await self.whole(attempt_id))["rows"] if row["kind"] != "call"]

    async def outline(self, attempt_id):
        return [
            f"{'  ' * row['depth']}{row['kind']} {row['name']}: {row['state']}" for row in await self.rows(attempt_id)
        ]

    async def until_outline(self, attempt_id, *lines):
        async def is_so():
            self.last = await self.outline(attempt_id)
            return self.last == list(lines)

        with suppress(AssertionError):
            await until(is_so)
        assert self.last == list(lines)
        return await self.rows(attempt_id)

    async def value(self, attempt_id, row):
        answer = await self.http.get(f"/v1/attempts/{attempt_id}/timeline/value", params={"row": row["id"]})
        return answer.raise_for_status().json()


@pytest.fixture
async def read(rig):
    async with client_of(create_app(rig.app)) as http:
        yield Reader(http)


def fail(text):
    raise RuntimeError(text)


@both_styles
async def test_calls_come_in_the_order_of_the_journal_with_tries_spending_and_whole_values(rig, read):
    echo, tries = rig.echo(), []

    @rig.subagent()
    async def agent(ctx):
        async def think():
            if not tries:
                fail(tries.append(1))
            await ctx.spend(tokens=120, cost=0.5)
            return await ctx.step("inner", str, "é" * 9000)

        await ctx.step("zebra", think, retries=1)
        await (await ctx.delegate(echo, 2**70)).result()
        await ctx.ask("Go on?", data={"n": 1})
        await ctx.receive("paid")
        await ctx.messages()
        await ctx.messages()
        await ctx.sleep(0.01)
        await ctx.step("apple", fail, "no stock")

    session = await rig.start()
    attempt = await session.delegate(agent)
    await attempt.steer("be brief")
    await attempt.signal("paid", {"cents": 5})
    await session.answer((await questions(session))[0].id, True, by="ada")
    await ended(attempt)

    rows = await read.until_outline(
        attempt.id,
        *("step zebra: completed", "  step inner: completed", "child echo: completed", "wait wait: completed"),
        *("question Go on?: completed", "signal paid: completed", "message messages: completed"),
        *("sleep sleep: completed", "step apple: failed"),
    )
    assert (rows[0]["tries"], rows[0]["tokens"], rows[0]["cost"]) == (2, 120, 0.5)
    assert all(row["started_ms"] <= row["ended_ms"] for row in rows)
    assert [await read.value(attempt.id, rows[at]) for at in (1, 2, 4, 5, 6, 8)] == [
        {"value": "é" * 9000},
        {"value": 2**70},
        {"value": True, "question": {"text": "Go on?", "data": {"n": 1}, "answered_by": "ada"}},
        {"value": {"cents": 5}},
        {"value": ["be brief"]},
        {"error": "RuntimeError: no stock"},
    ]


async def test_steps_that_are_running_are_there_and_overlap_and_a_cancel_interrupts_them(rig, read):
    @rig.subagent()
    async def agent(ctx):
        async def outer():
            await ctx.spend(tokens=7)
            await ctx.step("inner", rig.gate, "inner")

        await asyncio.gather(ctx.step("first", rig.gate, "first"), ctx.step("outer", outer))

    attempt = await (await rig.start()).delegate(agent)
    rows = await read.until_outline(attempt.id, "step first: running", "step outer: running", "  step inner: running")
    assert rows[1]["tokens"] == 7
    assert not any("ended_ms" in row for row in rows)

    rig.open("first")
    await attempt.steer("never read")
    lines = ["step first: completed", "step outer: running", "  step inner: running", "message unread: waiting"]
    first, outer, *_, unread = await read.until_outline(attempt.id, *lines)
    assert outer["started_ms"] < first["ended_ms"]
    assert await read.value(attempt.id, unread) == {"value": "never read"}

    await attempt.cancel()
    lines = ["step first: completed", "step outer: interrupted", "  step inner: interrupted"]
    await read.until_outline(attempt.id, *lines, "message unread: cancelled")


async def test_a_quick_step_costs_no_script_more(rig, monkeypatch):
    scripts, call = [], Store.call
    monkeypatch.setattr(slow_calls, "SLOW_SECONDS", 600)
    monkeypatch.setattr(Store, "call", lambda store, name, args: scripts.append(name) or call(store, name, args))

    @rig.subagent()
    async def agent(ctx):
        scripts.clear()
        for index in range(20):
            await ctx.step(f"s{index}", asyncio.sleep, 0)
        return [name for name in scripts if name in ("write_entry", "stamp", "note_begun")]

    assert await (await (await rig.start()).delegate(agent)).result(PATIENCE) == ["write_entry"] * 20


async def test_a_wait_keeps_its_start_through_an_unload_an_archive_and_a_retry(rig, read):
    @rig.subagent()
    async def agent(ctx):
        await asyncio.gather(ctx.ask("Go on?"), ctx.step("hold", rig.gate, "hold"))
        await ctx.step("worth archiving", str, "text " * 700)
        await ctx.step("last", fail, "always")

    async def asked(attempt):
        return next(row for row in await read.rows(attempt.id) if row["kind"] == "question")

    async def has_start():
        return any(row["kind"] == "question" and "started_ms" in row for row in await read.rows(attempt.id))

    async def is_archived():
        return await rig.store.read_entry(attempt_id=attempt.id, identity="/last") is None

    session = await rig.start(unload_seconds=UNLOAD, archive_seconds=0)
    attempt = await session.delegate(agent)
    await until(has_start)
    rig.open("hold")
    await until_unloaded(attempt)
    waiting = await asked(attempt)
    assert (waiting["state"], waiting["name"]) == ("waiting", "Go on?")

    await session.answer((await questions(session))[0].id, True)
    await until(is_archived)
    assert await read.value(attempt.id, {"id": "/last"}) == {"error": "RuntimeError: always"}
    retry = await attempt.retry()
    await ended(retry)
    for one in (attempt, retry):
        assert ((row := await asked(one))["state"], row["started_ms"]) == ("completed", waiting["started_ms"])


async def test_a_step_that_a_retry_keeps_has_its_old_times_however_slow_the_store(rig, read, monkeypatch):
    call = Store.call

    async def slow_call(store, name, args):
        if name == "stamp":
            await pause(0.05)
        return await call(store, name, args)

    @rig.subagent()
    async def agent(ctx):
        await ctx.step("kept", str)
        await ctx.step("last", fail, "always")

    attempt = await (await rig.start()).delegate(agent)
    await ended(attempt)
    monkeypatch.setattr(slow_calls, "SLOW_SECONDS", 0.005)
    monkeypatch.setattr(Store, "call", slow_call)
    retry = await attempt.retry()
    await ended(retry)

    assert (await read.rows(retry.id))[0] == (await read.rows(attempt.id))[0]


async def test_a_large_error_and_a_failed_command_are_failures_and_a_callback_url_stays_secret(rig, read):
    @rig.subagent()
    async def agent(ctx):
        await ctx.callback_url("done")
        with suppress(StepFailed):
            await ctx.step("escapes", fail, "\x01" * 2000)
        with suppress(CommandFailed):
            await ctx.exec([sys.executable, "-c", "print('x' * 9000); exit(3)"], label="build")

    attempt = await (await rig.start(public_url="http://127.0.0.1:1")).delegate(agent)
    await attempt.result(PATIENCE)

    _, command = await read.until_outline(attempt.id, "step escapes: failed", "command build: failed")
    assert (await read.value(attempt.id, command))["error"].startswith("build exited with code 3\n\nxxx")
    whole = await read.whole(attempt.id)
    assert "callbacks" not in str(whole) + str([await read.value(attempt.id, row) for row in whole["rows"]])


async def test_it_says_why_an_attempt_cannot_be_retried_and_a_rows_id_names_its_step(rig, read):
    @rig.subagent()
    async def agent(ctx):
        async def inner():
            return await ctx.step("b", rig.mark, "nested")

        await ctx.step("a/b", rig.mark, "plain")
        await ctx.step("a", inner)

    attempt = await (await rig.start()).delegate(agent)
    await attempt.result(PATIENCE)
    whole = await read.whole(attempt.id)
    assert whole["retry_refusal"] is None

    await (await attempt.retry(from_step=whole["rows"][2]["id"])).result(PATIENCE)

    assert rig.marks == ["plain", "nested", "nested"]
    assert "already retried" in (await read.whole(attempt.id))["retry_refusal"]
    assert refusal(await read.http.get("/v1/attempts/att_none/timeline")) == (404, "not_found")
    assert await read.value(attempt.id, {"id": "@write"}) == {}


class Review(BaseModel):
    files: list[str] = ["a.py", "b.py", "c.py"]
    notes: Annotated[list[str], Append] = []


def review_of(rig):
    """Its branch for b.py waits for the gate "b.py", and then fails unless the gate "mended" is open."""
    review = rig.app.workflow("review", Review)

    @review.node()
    async def plan(ctx, state):
        await ctx.spend(tokens=5)

    @review.node(after=plan, each=lambda state: state.files)
    async def check(ctx, state, item):
        await ctx.spend(tokens=10)
        if item == "b.py":
            await rig.gate(item)
            if not rig.is_open("mended"):
                fail("b.py does not parse")
        return {"notes": [f"read {item}"]}

    return review


async def test_a_workflow_has_each_branch_of_a_fan_out_while_it_runs_once_it_has_failed_and_after_a_resume(rig, read):
    def lines(state):
        branches = ["[0] a.py: completed", f"[1] b.py: {state}", "[2] c.py: completed"]
        return ["node plan: completed", f"group check: {state}", *(f"  node check{branch}" for branch in branches)]

    review = review_of(rig)
    run = await (await rig.start()).start(review)
    first = (await run.status()).attempt_id
    await read.until_outline(first, *lines("running"))

    rig.open("b.py")
    await until_record(rig.app.attempt(first), execution_status="failed")
    await read.until_outline(first, *lines("failed"))

    rig.open("mended")
    second = await run.resume()
    await second.result(PATIENCE)
    rows = await read.until_outline(second.id, *lines("completed"))
    assert [row["tokens"] for row in rows] == [5, 30, 10, 10, 10]
    assert all(row["started_ms"] <= row["ended_ms"] for row in rows)
    assert await read.value(second.id, rows[3]) == {"value": {"notes": ["read b.py"]}}
    earlier = await read.until_outline(first, *lines("failed"))
    assert await read.value(first, earlier[3]) == {"error": "RuntimeError: b.py does not parse"}


@pytest.mark.parametrize("notify", [None, "inbox", "none"])
async def test_a_restore_chooses_who_gets_the_result(rig, read, notify):
    review = review_of(rig)
    run = await (await rig.start()).start(review, {"files": []})
    await run.result(PATIENCE)

    body = {"workflow": "review", "source": run.id} | ({"notify": notify} if notify else {})
    copy = (await read.http.post("/v1/sessions/s/restores", json=body)).raise_for_status().json()

    assert (await (await rig.app.workflow_run(copy["run_id"]).resume()).record()).notify == (notify or "wake")
