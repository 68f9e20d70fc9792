import asyncio
import threading
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, model_validator

from depute import Append, Denied, Goto, RetryAfter, Sum, SyncContext
from tests.support.waiting import PATIENCE, until_record
from tests.tasks.workflows.conftest import Lab, State, checkpoints, failure, kinds, resumed


async def test_ready_nodes_run_together_on_one_state_and_the_wave_is_a_barrier(lab):
    meeting, slow_is_done = asyncio.Barrier(2), []

    @lab.flow.node()
    async def quick(ctx, state):
        state.items.append(1)
        await meeting.wait()
        return {"n": 1}

    @lab.flow.node()
    async def slow(ctx, state):
        await meeting.wait()
        await ctx.sleep(0.05)
        slow_is_done.append(True)
        return {"text": f"{state.n} {state.items}"}

    @lab.flow.node(after=quick)
    async def later(ctx, state):
        return {"log": [f"{slow_is_done} {state.n} {state.text}"]}

    async with lab.app.local():
        assert (await lab.finish()).log == ["[True] 1 0 []"]


async def test_updates_merge_in_declared_order_as_one_checkpoint_with_consecutive_ordinals(lab):
    turns = [asyncio.Event() for _ in range(4)]

    @lab.flow.node(each=lambda state: range(3))
    async def z(ctx, state, item):
        await turns[item + 1].wait()
        turns[item].set()
        return {"log": [f"z{item}"], "total": item, "table": {"last": item, f"k{item}": item}}

    @lab.flow.node()
    async def a(ctx, state):
        turns[3].set()
        return {"log": ["a"]}

    lab.add("end", after=[z, a])

    async with lab.app.local():
        run = await lab.start({"total": 10, "table": {"old": 0}, "log": ["old"]})
        state, saved = await run.result(PATIENCE), await checkpoints(run)

    assert (state.log, state.total) == (["old", "z0", "z1", "z2", "a", "end"], 13)
    assert state.table == {"old": 0, "last": 2, "k0": 0, "k1": 1, "k2": 2}
    actions = [[(one.node, one.index, one.ordinal) for one in checkpoint.outcomes] for checkpoint in saved]
    assert actions == [[], [("z", 0, 0), ("z", 1, 1), ("z", 2, 2), ("a", 0, 3)], [("end", 0, 4)], []]


async def test_collect_holds_the_last_wave_that_wrote_it(lab):
    lab.add("a", {"batch": [1]}, each=lambda state: range(2))
    lab.add("b", after="a")
    lab.add("c", {"batch": [2]}, after="b")

    async with lab.app.local():
        run = await lab.start({"batch": [0]})
        await run.result(PATIENCE)

        assert [one.state["batch"] for one in await checkpoints(run)] == [[0], [1, 1], [1, 1], [2], [2]]


async def test_reducers_work_in_the_type_of_their_field():
    class Bill(BaseModel):
        cost: Annotated[Decimal, Sum] = Decimal("0.1")
        log: Annotated[str | None, Append] = None

    lab = Lab(Bill)
    lab.add("a", {"cost": Decimal("0.1"), "log": "ab"}, each=lambda state: range(2))

    async with lab.app.local():
        assert await lab.finish() == Bill(cost=Decimal("0.3"), log="abab")


async def test_an_empty_each_succeeds(lab):
    lab.add("a", each=lambda state: state.items)
    lab.add("b", after="a")

    async with lab.app.local():
        run = await lab.start()

        assert (await run.result(PATIENCE)).log == ["b"]
        assert (await run.status()).nodes == {"a": "success", "b": "success"}


async def test_concurrency_bounds_the_activations_of_a_node(lab):
    running, most, pair = set(), [], asyncio.Barrier(2)

    @lab.flow.node(each=lambda state: range(6), concurrency=2)
    async def a(ctx, state, item):
        running.add(item)
        await pair.wait()
        most.append(len(running))
        running.remove(item)
        return {"total": 1}

    async with lab.app.local():
        assert (await lab.finish()).total == 6
    assert max(most) == 2


async def test_a_goto_makes_its_targets_and_all_after_them_pending_after_the_merge(lab):
    lab.add("setup")
    lab.add("left", after="setup")
    lab.add("right", after="setup")
    lab.add("beside", after="left")
    lab.add("apart", after="setup")

    @lab.flow.node(after=["left", "right"])
    async def judge(ctx, state):
        return (
            Goto("left", "right", update={"n": 1})
            if state.n == 0
            else Goto(judge, update={"n": 2})
            if state.n == 1
            else None
        )

    lab.add("end", after=judge)

    async with lab.app.local():
        state = await lab.finish()

    assert (state.n, state.log) == (2, ["setup", "left", "right", "apart", "beside", "left", "right", "beside", "end"])


async def test_when_decides_alone_and_otherwise_only_all_skipped_predecessors_skip(lab):
    lab.add("yes")
    lab.add("no", when=lambda state, outcomes: state.n)
    lab.add("after_no", after="no")
    lab.add("after_both", after=["yes", "no"])
    lab.add("because_no", after="no", when=lambda state, outcomes: outcomes["no"] == "skipped")

    async with lab.app.local():
        run = await lab.start()
        assert (await run.result(PATIENCE)).log == ["yes", "because_no", "after_both"]
        status = await run.status()

    assert [name for name, state in status.nodes.items() if state == "skipped"] == ["no", "after_no"]
    assert status.outcome == "success"


async def test_an_allowed_failure_gives_no_update_blocks_nothing_and_leaves_the_outcome_alone(lab):
    lab.broken = {"a1"}
    lab.add("a", each=lambda state: range(3), allow_failure=True)
    lab.add("unfit", {"n": "x", "log": ["unfit"]}, allow_failure=True)
    lab.add("denied", Denied("no"), allow_failure=True)
    lab.add("b", after=["a", "unfit", "denied"])

    async with lab.app.local():
        run = await lab.start()
        assert (await run.result(PATIENCE)).log == ["a0", "a2", "b"]
        status = await run.status()

    assert (status.outcome, list(status.nodes.values())) == ("success", ["failure", "failure", "denial", "success"])


async def test_a_failure_lets_siblings_finish_commits_nothing_runs_always_nodes_and_blocks_the_rest(lab):
    lab.broken = {"bad1", "bad2"}
    lab.add("first")

    @lab.flow.node(after="first")
    async def slow(ctx, state):
        await ctx.sleep(0.05)
        return {"log": ["slow"]}

    lab.add("bad", after="first", each=lambda state: range(3))
    lab.add("next", after=slow, when=lambda state, outcomes: True)
    lab.add("tidy", after="next", always=True)
    lab.add("tidier", after="tidy", always=True)

    async with lab.app.local():
        run, error = await lab.fail()
        status, (*_, failed, terminal) = await run.status(), await checkpoints(run)

        assert "node 'bad' (item 1) failed: RuntimeError: bad1 broke" in str(error)
        assert (status.lifecycle, status.outcome, status.error) == (
            "completed",
            "failure",
            error.record.result_ref.error,
        )
        assert list(status.nodes.values()) == ["success", "success", "failure", "blocked", "success", "success"]
        assert (failed.kind, failed.failed_node, failed.failed_ordinal) == ("failed", "bad", 3)
        assert (failed.state["log"], failed.position, failed.action_ordinal) == (["first"], "first", 0)
        assert [one.result for one in failed.outcomes] == ["success", "success", "failure", "failure"]
        assert terminal.state["log"] == status.exports["log"] == ["first", "tidy", "tidier"]

        lab.broken = set()
        assert (await resumed(run)).log == ["first", "slow", "bad0", "bad1", "bad2", "next", "tidy", "tidier"]


async def test_a_denial_outranks_a_failure(lab):
    lab.add("a", RuntimeError("broke"))

    @lab.flow.node()
    async def b(ctx, state):
        await ctx.step("check", ctx.require, "pay")

    async with lab.app.local():
        run = await lab.start(capabilities=[])
        error, status = await failure(run), await run.status()

    assert (error.record.failure_category, status.outcome) == ("denied", "denial")
    assert status.nodes == {"a": "failure", "b": "denial"}


class Guarded(State):
    @model_validator(mode="after")
    def check(self):
        if self.text == "forbidden":
            raise KeyError("no such text")
        return self


async def not_plain(state):
    return []


@pytest.mark.parametrize(
    ("update", "options", "message"),
    [
        ({"n": 2}, {}, "node 'good' and node 'bad' both wrote 'n', which has no reducer"),
        ({"items": ["x"]}, {}, "items.0: Input should be a valid integer"),
        ({"log": [1]}, {}, "log.2: Input should be a valid string"),
        ({"log": "x"}, {}, "'log' is reduced by Append, so its update must be a list"),
        ({"total": "x"}, {}, "'total' cannot be summed"),
        ({"txet": "x"}, {}, "no field 'txet'; did you mean 'text'"),
        ({"text": "forbidden"}, {}, "a validator of the state raised KeyError"),
        ({"text": "x" * 950}, {}, "max_value_bytes"),
        ({"n": float("nan")}, {}, "nan is not JSON"),
        ("done", {}, "must be a dict of fields, a Goto or None"),
        (Goto("good"), {}, "'good' is neither"),
        (Goto("frist"), {}, "Goto names 'frist', which is no node"),
        (SystemExit(3), {}, "SystemExit"),
        (None, {"when": lambda state, outcomes: 1 / 0}, "ZeroDivisionError"),
        (None, {"each": lambda state: range(10**9)}, "max_fan_out"),
        (None, {"each": lambda state: "abc"}, "not text"),
        (None, {"each": not_plain}, "each must be a plain function"),
    ],
)
async def test_what_cannot_be_merged_or_planned_fails_its_node_and_leaves_the_state(update, options, message):
    lab = Lab(Guarded, max_value_bytes=1000)
    lab.add("first")
    lab.add("good", {"n": 1, "log": ["good"]}, after="first")
    lab.add("bad", update, after="first", **options)

    async with lab.app.local():
        run, error = await lab.fail()

        assert "node 'bad'" in str(error)
        assert message in str(error)
        assert (await run.checkpoint()).state == Guarded(log=["first"]).model_dump()
        assert (await run.status()).nodes == {"first": "success", "good": "success", "bad": "failure"}


@pytest.mark.parametrize("options", [{}, {"allow_failure": True}, {"always": True}])
async def test_a_runaway_loop_fails_at_the_limit_and_still_tidies_up(options):
    lab = Lab(max_waves=5)
    lab.add("spin", Goto("spin", update={"total": 1}), **options)
    lab.add("tidy", after="spin", always=True)

    async with lab.app.local():
        run, error = await lab.fail()

        assert "node 'spin' failed: LimitExceeded: a run may have 5 waves (max_waves)" in str(error)
        assert (await run.checkpoint()).state["total"] == 5
    assert lab.calls == {"spin": 5, "tidy": 1}


async def test_a_retry_keeps_finished_steps_and_gets_the_state_unchanged(lab):
    tries, steps = [], []

    @lab.flow.node(retries=1, retry_on=OSError)
    async def a(ctx, state):
        await ctx.step("once", steps.append, 1)
        state.items.append(7)
        tries.append(ctx.idempotency_key)
        if len(tries) == 1:
            raise OSError
        return {"items": state.items}

    lab.add("b", ValueError("not retried"), after=a, retries=3, retry_on=OSError)

    async with lab.app.local():
        run, _ = await lab.fail()
        assert (await run.checkpoint()).state["items"] == [7]
    assert (steps, len(tries), len(set(tries)), lab.calls["b"]) == ([1], 2, 1, 1)


async def test_retry_after_starts_only_its_own_activation_over(lab):
    @lab.flow.node(each=lambda state: range(2))
    async def a(ctx, state, item):
        lab.calls[item] += 1
        if item and lab.calls[item] == 1:
            raise RetryAfter(0.01)

    async with lab.app.local():
        await lab.finish()
    assert lab.calls == {0: 1, 1: 2}


async def test_a_node_times_out_even_in_a_wait_that_would_be_unloaded():
    lab = Lab(unload_seconds=0)

    @lab.flow.node(timeout=0.3)
    async def a(ctx, state):
        await ctx.ask("Well?")

    async with lab.app.local():
        run, error = await lab.fail()

        assert "node 'a' failed: TimeoutError: no result within 0.3 s" in str(error)
        assert await kinds(run) == ["initial", "failed", "terminal"]


async def test_blocking_nodes_run_side_by_side_with_the_whole_context(lab):
    meeting = threading.Barrier(2)

    @lab.app.subagent()
    def double(ctx, number: int) -> int:
        return 2 * number

    @lab.flow.node(each=lambda state: [1, 2])
    def fan(ctx, state, item):
        assert isinstance(ctx, SyncContext)
        meeting.wait(PATIENCE)
        ctx.sleep(0.01)
        return {"total": ctx.step("negate", int.__neg__, ctx.delegate(double, item).result())}

    @lab.flow.node(after=fan)
    def confirm(ctx, state):
        return {"text": ctx.ask(f"Is it {state.total}?", str)}

    async with lab.app.local():
        run = await lab.start()
        assert (await lab.question()).text == "Is it -6?"
        await until_record(lab.app.attempt((await run.status()).attempt_id), waiting_reason="question")
        await lab.answer("it is")

        assert (await run.result(PATIENCE)).text == "it is"
