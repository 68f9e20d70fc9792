import asyncio
import json
import re
from typing import Any

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from depute import InvalidInput, RetryAfter
from depute.tasks.core.unwrapping import unwrap
from tests.support.rig import failure
from tests.support.waiting import PATIENCE, until, until_record
from tests.tasks.tools.calls import BOUND, PAGE_BOUND, start

NAMES = ["delegate", "wait_subagent", "steer_subagent", "cancel_subagent", "subagent_info", "workflow", "execution"]


class Order(BaseModel):
    item: str
    count: int = 1


def test_both_formats_describe_the_same_tools_and_what_they_offer(app):
    tools = app.session("s").tools(["echo"])

    openai, anthropic = tools.schemas("openai"), tools.schemas("anthropic")

    assert [tool["function"]["name"] for tool in openai] == [tool["name"] for tool in anthropic] == NAMES
    assert [tool["function"]["parameters"] for tool in openai] == [tool["input_schema"] for tool in anthropic]
    for tool in anthropic:
        Draft202012Validator.check_schema(tool["input_schema"])
    assert '- echo: Says the text again. Input: {"type":"string"}' in anthropic[0]["description"]
    assert "held" not in json.dumps(anthropic)
    with pytest.raises(InvalidInput, match="'openai' or 'anthropic'"):
        tools.schemas("other")
    with pytest.raises(InvalidInput, match="a list"):
        app.session("s").tools("echo")


def test_every_argument_has_a_type(app):
    for tool in app.session("s").tools(retry=True, schedules=True).schemas("anthropic"):
        assert [name for name, field in tool["input_schema"]["properties"].items() if "type" not in field] == []


@pytest.mark.parametrize(
    ("takes", "sent", "received"),
    [
        (str, '{"a": 1}', '{"a": 1}'),
        (Any, '{"a": 1}', {"a": 1}),
        (Any, "[sic] text", "[sic] text"),
        (list[int], "[1, 2]", [1, 2]),
        (list[int], [1, 2], [1, 2]),
        (int, "7", 7),
    ],
)
async def test_an_input_is_text_that_holds_json_unless_the_subagent_takes_a_string(app, takes, sent, received):
    @app.subagent()
    async def keep(ctx, given: takes) -> Any:
        return given

    async with app.local():
        attempt_id = await start(app.session("s").tools(), "keep", sent)
        assert await app.attempt(attempt_id).result(30) == received


async def test_a_repeated_call_starts_one_attempt_whose_result_comes_once(app):
    async with app.local():
        tools = app.session("s").tools()
        first, again = [await start(tools, "echo", "a", "call_1") for _ in range(2)]
        other = await start(tools, "echo", "a", "call_2")

        reply = await tools.call("wait_subagent", "", "call_3")

        assert first == again != other
        assert sorted(reply.attempt_ids) == sorted([first, other]) and reply.count("echo:a") == 2
        assert "nothing to wait for" in await tools.call("wait_subagent", {}, "call_4")


MISTAKES = [
    ("delegat", {}, "did you mean 'delegate'"),
    (None, {}, "there is no tool"),
    ("delegate", '{"subagent": "echo", ', "not valid JSON"),
    ("delegate", "[1]", "must be a JSON object"),
    ("delegate", "[" * 5000, "not valid JSON"),
    ("delegate", {}, "subagent: Field required"),
    ("delegate", {"subagent": "echo", "inpt": "a"}, "did you mean 'input'"),
    ("delegate", {"subagent": "ecko", "input": "a"}, "did you mean 'echo'"),
    ("delegate", {"subagent": "continuation:default"}, "there is no subagent"),
    ("delegate", {"subagent": "echo", "input": {"a": 1}}, 'It takes {"type":"string"}'),
    ("delegate", {"subagent": "echo", "input": "\ud800"}, "Unicode"),
    ("delegate", {"subagent": "x" * 100_000}, "at most 512"),
    ("delegate", {"subagent": "echo", "input": "a", "continues": "att_0"}, "you have no attempt"),
    ("wait_subagent", {"attempt_ids": ["att_0"]}, "you have no attempt 'att_0'"),
    ("wait_subagent", {"timeout": -1}, "timeout"),
    ("steer_subagent", {"attempt_id": "a\0b", "message": "m"}, "NUL"),
    ("cancel_subagent", {"attempt_id": 7}, "attempt_id"),
    ("subagent_info", {"name": "nobody"}, "there is no subagent"),
    ("workflow", {"action": "start"}, "needs the argument name"),
    ("workflow", {"action": "start", "name": "echo"}, "with the delegate tool"),
    ("workflow", {"action": "status", "run_id": "run_0"}, "you have no run"),
    ("workflow", {"action": "resume", "run_id": "run_0", "recover_uncertain": True}, "there is no 'recover_"),
    ("execution", {"action": "read", "execution_id": "exe_0"}, "you have no execution"),
    ("execution", {"action": "kill"}, "'list' or 'read'"),
]


@pytest.mark.parametrize("place", ["session", "attempt"])
async def test_a_models_mistake_is_a_short_error_that_starts_nothing(app, place):
    async def make_mistakes(delegator):
        for name, arguments, hint in MISTAKES:
            reply = await delegator.tools().call(name, arguments, "c")
            assert reply.is_error and hint in reply and len(reply) <= 1000, (name, hint, reply)

    @app.subagent()
    async def clumsy(ctx) -> None:
        await make_mistakes(ctx)

    async with app.local():
        session = app.session("s")
        await (make_mistakes(session) if place == "session" else (await session.delegate(clumsy)).result(30))

        assert [process.name for process in await session.processes()] == ["clumsy"] * (place == "attempt")


async def test_an_object_sent_as_a_string_of_json_is_understood(app):
    @app.subagent()
    async def take(ctx, order: Order) -> int:
        return order.count

    async with app.local():
        attempt_id = await start(app.session("s").tools(), "take", '{"item": "tea", "count": 3}')

        assert await app.attempt(attempt_id).result(30) == 3


async def probe(tools, attempt_id):
    calls = {
        "wait_subagent": {"attempt_ids": [attempt_id], "timeout": 0},
        "steer_subagent": {"attempt_id": attempt_id, "message": "m"},
        "cancel_subagent": {"attempt_id": attempt_id},
        "subagent_info": {"attempt_id": attempt_id},
        "delegate": {"subagent": "echo", "input": "a", "continues": attempt_id},
    }
    replies = [await tools.call(name, arguments, "c") for name, arguments in calls.items()]
    assert attempt_id not in await tools.call("subagent_info", {}, "c")
    return [reply.replace(attempt_id, "ID") for reply in replies]


async def test_work_of_another_session_or_a_sibling_looks_like_none(app, gates):
    @app.subagent()
    async def nosy(ctx, attempt_id: str) -> list[str]:
        return await probe(ctx.tools(), attempt_id)

    async with app.local():
        theirs = await app.session("a").delegate("held", "g")
        invented = await probe(app.session("b").tools(), "att_0")

        assert all("you have no attempt" in reply for reply in invented)
        assert await probe(app.session("b").tools(), theirs.id) == invented
        assert await (await app.session("a").delegate(nosy, theirs.id)).result(30) == invented
        gates["g"].set()
        assert await theirs.result(30) == "passed:g"


async def test_only_the_offered_subagents_can_be_started_or_seen(app):
    async with app.local():
        tools = app.session("s").tools(["echo"])

        reply = await tools.call("delegate", {"subagent": "held", "input": "g"}, "c")

        assert reply == "Error: there is no subagent 'held'; the choices are echo"
        assert "held" not in await tools.call("subagent_info", None, "c")


async def test_an_attempt_that_may_not_delegate_has_no_tools(app):
    @app.subagent(capabilities=[])
    async def confined(ctx) -> tuple[list, str]:
        return ctx.tools().schemas(), await ctx.tools().call("delegate", {"subagent": "echo", "input": "a"}, "c")

    async with app.local():
        schemas, reply = await (await app.session("s").delegate(confined)).result(30)

    assert schemas == [] and "lacks the capability 'delegate'" in reply


async def test_steering_arrives_once_and_a_cancel_is_delivered(app, gates):
    async with app.local():
        tools = app.session("s").tools()
        steered, cancelled = await start(tools, "held", "a"), await start(tools, "held", "b")
        for _ in range(2):
            await tools.call("steer_subagent", {"attempt_id": steered, "message": "left"}, "call_1")
        early = await tools.call("wait_subagent", {"timeout": 0.01}, "call_2")
        await tools.call("cancel_subagent", {"attempt_id": cancelled, "reason": "not needed"}, "call_3")
        gates["a"].set()

        reply = await tools.call("wait_subagent", {}, "call_4")

        assert "Nothing has finished yet" in early and steered in early
        assert "passed:a heard:left\n" in reply and "not needed" in reply
        assert "already ended" in await tools.call("cancel_subagent", {"attempt_id": steered}, "call_5")


async def test_no_tool_answers_a_question(app):
    @app.subagent()
    async def careful(ctx) -> bool:
        return await ctx.ask("Delete it?")

    async with app.local():
        session = app.session("s")
        tools = session.tools()
        attempt_id = await start(tools, "careful")
        await until_record(app.attempt(attempt_id), waiting_reason="question")

        await tools.call("steer_subagent", {"attempt_id": attempt_id, "message": "true"}, "c")

        assert "only a person can answer" in await tools.call("subagent_info", {"attempt_id": attempt_id}, "c")
        assert len(await session.questions()) == 1


@pytest.mark.parametrize("text", ["é🙂 line\n" * 8000 + "</depute-output>", "<depute" * 4000], ids=["wide", "marks"])
async def test_a_long_result_is_read_whole_in_bounded_pages_that_keep_their_frame(app, text):
    async with app.local():
        tools = app.session("s").tools()
        attempt_id = await start(tools, "echo", text)
        assert len((await tools.call("wait_subagent", {}, "c")).encode()) <= BOUND
        pages, offset = [], 0
        while offset is not None:
            reply = await tools.call("subagent_info", {"attempt_id": attempt_id, "offset": offset}, "c")
            assert len(reply.encode()) <= PAGE_BOUND and reply.count("</depute-output>") == 1
            pages.append(re.search(r"<depute-output>\n(.*)\n</depute-output>", reply, re.S)[1])
            offset = (more := re.search(r"offset=(\d+) for", reply)) and int(more[1])

    assert "".join(pages).replace("&lt;", "<") == f"echo:{text}"


@pytest.mark.parametrize("place", ["session", "attempt"])
async def test_results_that_do_not_fit_one_reply_come_with_the_next(app, place):
    async def read_all(delegator) -> list[int]:
        started = await delegator.delegate_many("echo", ["x" * 300] * 60)
        tools, batches = delegator.tools(), []
        while (reply := await tools.call("wait_subagent", {}, f"c{len(batches)}")).attempt_ids:
            assert len(reply.encode()) <= BOUND and all(one in reply for one in reply.attempt_ids)
            batches.append(reply.attempt_ids)
        assert sorted(one for batch in batches for one in batch) == sorted(attempt.id for attempt in started)
        return [len(batch) for batch in batches]

    app.subagent()(read_all)
    async with app.local():
        session = app.session("s")
        sizes = await (read_all(session) if place == "session" else (await session.delegate("read_all")).result(30))

    assert len(sizes) > 1


async def test_output_that_is_full_of_frame_marks_comes_whole_in_bounded_pages(app):
    @app.subagent()
    async def chatty(ctx) -> None:
        await ctx.log("<depute" * 4000)

    async with app.local():
        session = app.session("s")
        await (await session.delegate(chatty)).result(30)
        read = {"action": "read", "execution_id": (await session.executions.list()).records[0].execution_id}
        replies = [await session.tools().call("execution", read, "c")]
        while "There is more" in replies[-1]:
            cursor = replies[-1].rpartition("cursor=")[2]
            replies.append(await session.tools().call("execution", read | {"cursor": cursor}, "c"))

    assert max(len(reply.encode()) for reply in replies) <= PAGE_BOUND
    text = "".join(re.search(r" bytes\n(.*)\n</depute-output>", reply)[1] for reply in replies)
    assert text.replace("&lt;", "<") == "<depute" * 4000


@pytest.mark.parametrize("timeout", [None, 0])
async def test_a_wait_that_is_cancelled_as_it_takes_results_gives_them_back(app, monkeypatch, timeout):
    async with app.local():
        tools, store = app.session("s").tools(), unwrap(app).store
        attempt = app.attempt(await start(tools, "echo", "a"))
        await attempt.result(30)
        collect = store.collect

        async def cancel_once_consumed(**args):
            found = await collect(**args)
            if (await attempt.record()).delivery_status == "delivered":
                waiter.cancel()
                await asyncio.sleep(0)
            return found

        with monkeypatch.context() as patch:
            patch.setattr(store, "collect", cancel_once_consumed)
            waiter = asyncio.create_task(tools.call("wait_subagent", {"timeout": timeout}, "c"))
            await asyncio.wait([waiter])
        assert waiter.cancelled()

        await until_record(attempt, delivery_status="undelivered")
        assert (await tools.results()).attempt_ids == [attempt.id]


async def test_parallel_waits_share_no_result(app):
    @app.subagent()
    async def twice(ctx) -> list[str]:
        await ctx.delegate_many("echo", ["a", "b"])
        tools = ctx.tools()
        replies = await asyncio.gather(*(tools.call("wait_subagent", {}, call_id) for call_id in "12"))
        return [one for reply in replies for one in reply.attempt_ids]

    async with app.local():
        delivered = await (await app.session("s").delegate(twice)).result(30)

    assert len(delivered) == len(set(delivered)) == 2


async def test_a_retry_replays_each_reply_and_neither_loses_nor_repeats_a_result(app, gates):
    seen = []

    @app.subagent()
    async def limited(ctx) -> str:
        tools = ctx.tools()
        good, bad = await start(tools, "echo", "a", "1"), await start(tools, "broken", None, "2")
        late = await start(tools, "broken", None, "3")
        seen.append([await tools.call("wait_subagent", {"attempt_ids": [good, bad]}, "4")])
        await until_record(app.attempt(late), execution_status="failed")
        seen[-1].append(await tools.call("subagent_info", {}, "5"))
        if ctx.generation == 1:
            raise RetryAfter(0)
        assert (await tools.results(wait=True)).attempt_ids == [late]
        return await tools.results(wait=True)

    async with app.local():
        assert await (await app.session("s").delegate(limited)).result(30) == ""

    assert seen[0] == seen[1]


async def test_what_a_failed_turn_waited_for_is_released(app):
    async with app.local():
        session = app.session("s")
        with pytest.raises(ZeroDivisionError):
            async with session.turn() as turn:
                attempt_id = await start(turn.tools(), "echo", "a")
                assert "echo:a" in await turn.tools().call("wait_subagent", {}, "c")
                raise ZeroDivisionError

        async with session.turn() as turn:
            assert [result.attempt_id for result in turn.results] == [attempt_id]


async def test_a_finished_agent_can_be_given_more_work(app):
    @app.subagent()
    async def diarist(ctx, line: str) -> list[str]:
        await ctx.append(line)
        return await ctx.transcript()

    async with app.local():
        tools = app.session("s").tools()
        first = await start(tools, "diarist", "one")
        await tools.results(wait=True)

        await tools.call("delegate", {"subagent": "diarist", "input": "two", "continues": first}, "c")

        assert '["one","two"]' in await tools.results(wait=True)


def test_blocking_code_has_the_same_tools(app):
    @app.subagent()
    def lead(ctx) -> str:
        ctx.tools().call("delegate", {"subagent": "echo", "input": "a"}, "c")
        return ctx.tools().results(wait=True)

    with app.sync.local():
        tools = app.sync.session("s").tools()
        tools.call("delegate", {"subagent": "lead"}, "c")

        assert "echo:a" in tools.call("wait_subagent", {}, "d")
        assert len(tools.schemas("anthropic")) == len(NAMES)


async def test_a_workflow_is_started_resumed_and_cancelled_by_its_own_session(app, gates):
    flow, runs = app.workflow("order", Order, exports=["count"]), []

    @flow.node()
    async def pack(ctx, state):
        runs.append(state.item)
        if len(runs) == 1:
            raise RuntimeError("no box")
        if state.item == "slow":
            await gates["never"].wait()
        return {"count": state.count + 1}

    async with app.local():
        tools = app.session("s").tools()

        async def act(action, call_id="c", tools=tools, **arguments):
            return await tools.call("workflow", {"action": action, **arguments}, call_id)

        assert "item: Field required" in await act("start", name="order")
        run_id = re.search(r"run_[0-9a-f]+", await act("start", name="order", state={"item": "tea"}))[0]
        assert "no box" in await tools.results(wait=True)
        for action in ("status", "cancel", "resume"):
            assert "you have no run" in await act(action, tools=app.session("other").tools(), run_id=run_id)
        assert await act("resume", run_id=run_id) == await act("resume", run_id=run_id)
        assert "outcome: success" in await tools.results(wait=True)
        assert '"exports":{"count":2}' in await act("status", run_id=run_id)

        run_id = re.search(r"run_[0-9a-f]+", await act("start", name="order", state='{"item": "slow"}'))[0]
        await until(lambda: "slow" in runs)
        await act("cancel", run_id=run_id)
        assert "status: cancelled" in await tools.results(wait=True)


async def test_after_a_retry_the_old_id_of_a_child_gives_the_result_and_the_output_of_its_retry(rig):
    @rig.subagent()
    async def child(ctx):
        await ctx.step("wait", rig.gate, rig.mark("waiting"))
        await ctx.log("done")
        return "the work"

    @rig.subagent()
    async def parent(ctx):
        async def delegate():
            return (await ctx.delegate(child)).id

        def fail_once():
            if rig.marks.count(rig.mark("model")) == 1:
                raise ConnectionError("the provider is down")

        old_id = await ctx.step("delegate", delegate)
        await rig.until_marked("waiting")
        await ctx.step("model", fail_once)
        rig.open("waiting")
        [result], tools = await ctx.wait([old_id]), ctx.tools()
        info = await tools.call("subagent_info", {"attempt_id": old_id}, "1")
        listed = await tools.call("execution", {"action": "list", "attempt_id": old_id}, "2")
        return [result.attempt_id != old_id, "the work" in info, result.attempt_id in listed]

    old = await (await rig.start()).delegate(parent)
    await failure(old)

    assert await (await old.retry()).result(PATIENCE) == [True, True, True]
