import asyncio
from contextlib import suppress
from uuid import UUID, uuid4

import pytest
from pydantic import Field

from depute import AttemptCancelled, AttemptFailed, Conflict, Sequence
from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import PATIENCE, until, until_record
from tests.tasks.workflows.conftest import Lab, State, checkpoints, failure, kinds, resumed


class Stamped(State):
    stamp: UUID = Field(default_factory=uuid4)


async def test_a_duplicate_start_by_key_changes_nothing_even_with_a_random_default():
    lab = Lab(Stamped)
    lab.add("a")

    async with lab.app.local():
        runs = await asyncio.gather(*(lab.start({"n": 1}, key="k") for _ in range(3)))
        await runs[0].result(PATIENCE)
        runs.append(await lab.start(Stamped(n=1), key="k"))

        assert len({run.id for run in runs}) == 1
        assert await kinds(runs[0]) == ["initial", "action", "terminal"]
        with pytest.raises(Conflict, match="use a new key"):
            await lab.start({"n": 2}, key="k")
    assert lab.calls == {"a": 1}


async def test_a_resume_reuses_every_successful_activation(lab):
    lab.broken = {"call49"}
    lab.add("plan")
    lab.add("call", after="plan", each=lambda state: range(50))

    async with lab.app.local():
        run, _ = await lab.fail()
        await run.resume()
        await failure(run)
        lab.broken = set()

        assert (await resumed(run)).log == ["plan", *(f"call{n}" for n in range(50))]
        assert [one.occurrence for one in await checkpoints(run)] == [1, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert {name: count for name, count in lab.calls.items() if count > 1} == {"call49": 3}


async def test_a_resume_keeps_steps_answers_children_and_keys_and_reruns_what_failed(lab):
    keys = []

    @lab.app.subagent()
    async def child(ctx, name: str) -> str:
        lab.calls[name] += 1
        if name == "flaky" and lab.calls[name] == 1:
            raise RuntimeError
        return name

    @lab.flow.node()
    async def a(ctx, state):
        keys.append(ctx.idempotency_key)
        await ctx.step("paid", lab.calls.update, ["step"])
        answer = await ctx.ask("Name?", str)
        names = [await (await ctx.delegate(child, name, key=name)).result() for name in ("sound", "flaky")]
        return {"log": [answer, *names]}

    @lab.flow.node(each=lambda state: range(2), after=a)
    async def b(ctx, state, item):
        keys.append(ctx.idempotency_key)

    async with lab.app.local():
        run = await lab.start()
        await lab.answer("Ada")
        await failure(run)

        assert (await resumed(run)).log == ["Ada", "sound", "flaky"]
    assert lab.calls == {"step": 1, "sound": 1, "flaky": 2}
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


async def test_a_run_has_one_live_occurrence_and_a_success_is_final(lab):
    @lab.flow.node()
    async def a(ctx, state):
        await ctx.ask("Go?")

    async with lab.app.local():
        run = await lab.start()
        await lab.question()
        assert (await run.status()).lifecycle == "running"
        for refused in (run.resume, run.delete):
            with pytest.raises(Conflict, match="under way"):
                await refused()
        await run.cancel()
        await failure(run)

        rivals = await asyncio.gather(
            *(lab.app.workflow_run(run.id).resume() for _ in range(3)), return_exceptions=True
        )
        await lab.answer()
        await run.result(PATIENCE)

        assert len({rival.id for rival in rivals if not isinstance(rival, Conflict)}) == 1
        assert (await run.status()).occurrence == 2
        with pytest.raises(Conflict, match="has succeeded"):
            await run.resume()


async def test_each_occurrence_is_delivered_once_with_its_own_report(lab):
    lab.broken = {"a"}
    lab.add("a")

    async with lab.app.local():
        run = lab.app.workflow_run((await lab.start()).id)
        await failure(run)
        lab.broken = set()
        await resumed(run)

        async with lab.session.turn() as turn:
            assert [(one.status, one.child_run_id) for one in turn.results] == [
                ("failed", run.id),
                ("completed", run.id),
            ]
            assert turn.prompt.index("nodes in failure: a") < turn.prompt.index("nodes in success: a")
        async with lab.session.turn() as turn:
            assert turn.results == []


@pytest.mark.parametrize("stage", ["planned", "queued", "running", "waiting", "unloaded"])
async def test_a_cancel_at_any_stage_ends_the_run_runs_no_always_node_and_can_be_resumed(stage):
    lab = Lab(unload_seconds=0 if stage == "unloaded" else 300)
    is_first = True
    lab.add("a")
    lab.add("sibling", after="a")

    @lab.flow.node(after="a")
    async def b(ctx, state):
        if is_first:
            await (asyncio.Event().wait() if stage == "running" else ctx.ask("Go?"))

    lab.add("tidy", after=b, always=True)

    async with lab.app.local():
        has_begun = stage not in ("planned", "queued")
        if stage == "planned":
            run = await lab.restore("run_gone", fallback={})
        else:
            run = await lab.start(delay=None if has_begun else 1000)

        async def is_at_stage():
            return (await run.status()).nodes["sibling"] == "success"

        if has_begun:
            await until(is_at_stage)
        else:
            assert (await run.status()).lifecycle == "planned"
        if stage in ("waiting", "unloaded"):
            owner = {"owner_lease": None} if stage == "unloaded" else {}
            await until_record(lab.app.attempt((await run.status()).attempt_id), waiting_reason="question", **owner)

        await run.cancel("enough")
        await run.cancel("again")
        if stage != "planned":
            with pytest.raises(AttemptCancelled, match="enough"):
                await run.result(PATIENCE)
        status = await run.status()

        assert (status.lifecycle, status.outcome) == ("completed", "cancellation")
        assert list(status.nodes.values()) == ["success" if has_begun else "cancellation"] * 2 + ["cancellation"] * 2
        assert await kinds(run) == ["initial", *["action"] * has_begun, "cancel", "terminal"]
        assert (lab.calls["tidy"], await lab.session.questions()) == (0, [])

        is_first = False
        assert (await resumed(run)).log == ["a", "sibling", "tidy"]
    assert set(lab.calls.values()) == {1}


@pytest.mark.parametrize("then", ["returns", "raises"])
async def test_a_node_that_swallows_the_cancel_is_the_last_to_run(then):
    lab = Lab(cancel_grace_seconds=600)
    started, leave = asyncio.Event(), asyncio.Event()

    @lab.flow.node(retries=1)
    async def a(ctx, state):
        lab.calls["a"] += 1
        started.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await leave.wait()
        if then == "raises":
            raise RuntimeError

    lab.add("b", after=a, always=True)

    async with lab.app.local():
        run = await lab.start()
        await started.wait()
        await run.cancel()
        assert (await run.status()).lifecycle == "cancelling"
        leave.set()

        assert isinstance(await failure(run), AttemptCancelled)
    assert lab.calls == {"a": 1}


async def test_a_cancel_during_always_nodes_outranks_the_failure(lab):
    lab.add("a", RuntimeError())

    @lab.flow.node(after="a", always=True)
    async def tidy(ctx, state):
        await ctx.ask("Tidy up?")

    async with lab.app.local():
        run = await lab.start()
        await lab.question()
        await run.cancel()
        await failure(run)
        status = await run.status()

        assert (status.outcome, status.nodes) == ("cancellation", {"a": "failure", "tidy": "cancellation"})
        assert await kinds(run) == ["initial", "failed", "cancel", "terminal"]


async def test_a_replay_during_always_nodes_reports_the_failed_wave_as_it_was(lab):
    lab.add("good")
    lab.add("bad", RuntimeError())
    lab.add("rest", after="good")

    @lab.flow.node(after="rest", always=True)
    async def tidy(ctx, state):
        await ctx.ask("Tidy up?")

    async with lab.app.local():
        run = await lab.start()
        await lab.hand_over((await lab.question()).attempt_id)
        await lab.answer()
        await failure(run)

        assert (await run.status()).nodes == {"good": "success", "bad": "failure", "rest": "blocked", "tidy": "success"}
        assert await kinds(run) == ["initial", "failed", "terminal"]
    assert lab.calls == {"good": 1, "bad": 1}


async def test_a_timeout_ends_the_occurrence_and_a_resume_gets_a_new_one(lab):
    @lab.flow.node()
    async def a(ctx, state):
        await ctx.ask("Go?")

    async with lab.app.local():
        run = await lab.start(timeout=1000)
        await lab.question()
        await until_record(lab.app.attempt((await run.status()).attempt_id), waiting_reason="question")
        lab.store.clock_shift = 1001_000
        assert (await failure(run)).record.failure_category == "timeout"
        await run.resume()
        await lab.answer()

        assert await run.result(PATIENCE) == State()


async def test_a_child_workflow_is_started_restored_and_resumed_once_across_replays():
    lab = Lab(Stamped)
    inner = lab.app.workflow("inner", Stamped)
    lab.add("x", flow=inner)
    lab.add("y", flow=inner, after="x")
    lab.broken = {"y"}

    @lab.flow.node()
    async def a(ctx, state):
        child = await ctx.start(inner, {"n": 1})
        with suppress(AttemptFailed):
            await child.result()
        outcome = (await child.status()).outcome
        await ctx.ask("Resume it?")
        await child.resume()
        first = await child.result()
        copy = await ctx.restore(inner, child, checkpoint=Sequence(1), overrides={"log": ["other"]})
        await copy.resume()
        second = await copy.result()
        await child.delete()
        await ctx.ask("Done?")
        return {"log": [outcome, *first.log, *second.log]}

    async with lab.app.local():
        run = await lab.start()
        for _ in range(2):
            await lab.hand_over((await lab.question()).attempt_id)
            lab.broken = set()
            await lab.answer()

        assert (await run.result(PATIENCE)).log == ["failure", "x", "y", "other", "y"]
        assert await lab.session.rail() == []
    assert lab.calls == {"x": 1, "y": 3}


async def test_a_resumed_node_resumes_its_restored_child_and_sees_the_new_outcome(lab):
    inner = lab.app.workflow("inner", State)
    lab.add("x", flow=inner)
    lab.add("y", flow=inner, after="x")
    lab.broken = {"y"}

    @lab.flow.node()
    async def a(ctx, state):
        child = await ctx.restore(inner, "run_gone", fallback={})
        await child.resume()
        return {"log": (await child.result()).log}

    async with lab.app.local():
        run, _ = await lab.fail()
        lab.broken = set()

        assert (await resumed(run)).log == ["x", "y"]
    assert lab.calls == {"x": 1, "y": 2}


async def test_a_cancel_reaches_a_child_workflow(lab):
    inner, children = lab.app.workflow("inner", State), []

    @inner.node()
    async def x(ctx, state):
        await ctx.ask("Go?")

    @lab.flow.node()
    def a(ctx, state):
        children.append(ctx.start(inner))
        children[0].result()

    async with lab.app.local():
        run = await lab.start()
        await lab.question()
        await until(lambda: children)
        await run.cancel()

        assert isinstance(await failure(lab.app.workflow_run(children[0].id)), AttemptCancelled)


async def test_the_rail_follows_the_nodes(lab):
    lab.add("a")

    @lab.flow.node(after="a")
    async def b(ctx, state):
        await ctx.ask("Go?")
        raise RuntimeError

    lab.add("c", after=b)

    async def row():
        (only,) = await lab.session.rail()
        return only.lifecycle, only.outcome, only.completed_tasks, only.total_tasks, only.active_task, only.is_failure

    async with lab.app.local():
        run = lab.app.workflow_run((await lab.start()).id)
        await lab.question()
        assert await row() == ("running", None, 1, 3, "b", False)
        assert (await run.status()).nodes == {"a": "success", "b": "running", "c": "pending"}
        await lab.answer()
        await failure(run)

        assert await row() == ("completed", "failure", 1, 3, None, True)
        assert (await lab.session.rail())[0].run_id == run.id


@pytest.mark.parametrize("runs", [1, 5])
async def test_the_prompt_shows_outcome_digest_nodes_and_bounded_exports(runs):
    lab = Lab(exports=["text", "n"])
    lab.add("a", {"text": "é" * 50_000, "n": 4242, "log": ["not exported"]})
    lab.add("b", when=lambda state, outcomes: False)

    async with lab.app.local():
        for _ in range(runs):
            await lab.app.workflow_run((await lab.start()).id).result(PATIENCE)
        async with lab.session.turn() as turn:
            prompt = turn.prompt
            assert [len(result.output.text) for result in turn.results] == [50_000] * runs

    status = (
        f"outcome: success\nprogram digest: {unwrap(lab.flow).graph.revision}\nnodes in skipped: b\nnodes in success: a"
    )
    assert (
        prompt.count(status) == prompt.count('export="n">\n4242\n') == prompt.count("of 100000 bytes left out") == runs
    )
    assert 2000 * runs < 2 * prompt.count("é") <= 4096 * runs
    assert len(prompt.encode()) <= 16 * 1024
    assert "not exported" not in prompt
