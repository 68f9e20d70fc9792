import asyncio
import json
import signal
from collections import Counter
from uuid import UUID, uuid4

import pytest
from pydantic import Field, create_model

from depute import Budget, Conflict
from depute.records.errors import Fenced
from depute.store.store import Store, key_prefix
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.journal.entries import Value
from tests.support.waiting import PATIENCE, until, until_record
from tests.tasks.workflows.conftest import Lab, State, checkpoints, client, failure, kinds, resumed

# Whether a wait gets as far as these depends on how quick the child is.
OPTIONAL_WRITES = ("park", "resume")


async def lapse(app, tokens):
    """Leases are long, so that a slow machine loses none by itself."""
    with client(app) as store:
        for process in store.zrange(f"{key_prefix('default')}process-leases", 0, -1) if tokens else ():
            if store.exists(f"{key_prefix('default')}owned:{process}"):
                await unwrap(app).store.check_owned(process=process, strays=tokens)
        for token in tokens:
            store.zadd(f"{key_prefix('default')}leases", {token: 0}, xx=True)


async def tour_with_a_stop(fleet, module, point):
    """Returns all that a run came to, and the marks that it made."""
    session, seen = module.app.session(str(point)), len(fleet.marks())
    (fleet.folder / "plan").write_text(json.dumps([session.id, point]))
    (fleet.folder / "plan").replace(fleet.folder / "marks.stop")
    run = await session.start(module.tour)

    ending = asyncio.create_task(session.wait())

    def marks():
        return [text for text, _ in fleet.marks()[seen:]]

    async def has_ended():
        await lapse(module.app, [one for text in marks() if text.startswith("stopped") for one in text.split()[1:]])
        # The worker's last mark must not be taken for one of the next run.
        return ending.done() and [text for text in marks() if " commit " in text][-1].startswith("after")

    await until(has_ended, f"the end of the run that stops {point}")
    history = [one.model_dump(exclude={"run", "created_at"}) for one in await checkpoints(run)]
    delivered = [result.output for result in await ending]
    return (delivered, history, (await run.status()).nodes, len(await session.processes())), marks()


async def check_stops(fleet, module, stride):
    expected, marks = await tour_with_a_stop(fleet, module, None)
    points = [text for text in marks if text.startswith(("before", "after"))]
    activations = Counter(text for text in marks if text.startswith("done"))
    assert expected[0] == [module.Tour(lap=2, log=["a0", "b0", "loop0", "a1", "b1", "loop1", "inner", "parent"])]
    assert {"after dequeue 2", "before activation 4", "after checkpoint 6", "before accept 1"} <= set(points)

    for point in points[::stride]:
        found, marks = await tour_with_a_stop(fleet, module, point)

        assert found == expected, point
        stop = next((place for place, text in enumerate(marks) if text.startswith("stopped")), 0)
        assert stop or point.split()[1] in OPTIONAL_WRITES, f"it never stopped {point}"
        in_doubt = [text for text in marks[:stop] if text.startswith("done")][-1:]
        again = Counter(text for text in marks if text.startswith("done")) - activations
        is_stored = point.startswith(("after activation", "after checkpoint", "before commit", "after commit"))
        assert list(again.elements()) in ([[]] if is_stored else [[], in_doubt]), point


@pytest.mark.heavy
@pytest.mark.timeout(900)
async def test_a_worker_killed_at_any_write_changes_no_checkpoint_and_repeats_no_finished_activation(fleet):
    module = fleet.load("workflows", lease_seconds=600, sweep_seconds=0.1)
    # Celery replaces the child that was killed, which is far quicker than a new worker.
    await fleet.worker("-c", "1", pool="prefork", STOPS="1")

    await check_stops(fleet, module, stride=1)


async def test_an_owner_lost_at_a_write_changes_no_checkpoint_and_repeats_no_finished_activation(fleet, monkeypatch):
    module = fleet.load("workflows", lease_seconds=600, sweep_seconds=0.02)

    def stop(write):
        for lease in list(unwrap(module.app).link.leases.by_token.values()):
            lease.hear("lost")
        if write != "dequeue":
            raise Fenced

    monkeypatch.setattr(Store, "call", module.stopping(Store.call, stop))
    async with module.app.local():
        await check_stops(fleet, module, stride=3)


async def test_a_killed_node_with_no_recoveries_needs_recovery_and_runs_again_only_when_told(fleet):
    module = fleet.load("workflows", lease_seconds=600, sweep_seconds=0.1)
    session, killed = module.app.session("s"), await fleet.worker()
    run = module.app.workflow_run((await session.start(module.payout)).id)

    async def is_halfway():
        return fleet.count("paying") and (await run.status()).nodes["sibling"] == "success"

    await until(is_halfway)
    killed.kill()
    await fleet.until_exited(killed)
    fleet.open_gate("pay")
    await fleet.worker()
    error, status = await failure(run), await run.status()

    assert error.record.failure_category == "host_process_lost"
    assert (status.lifecycle, status.uncertain) == ("needs_recovery", ["pay"])
    assert status.nodes == {"sibling": "success", "pay": "failure", "receipt": "blocked"}
    assert [(row.lifecycle, row.is_failure) for row in await session.rail()] == [("needs_recovery", True)]
    with pytest.raises(Conflict, match="recover_uncertain"):
        await run.resume()
    assert fleet.count("paying") == 1

    assert (await resumed(run, recover_uncertain=True)).log == ["sibling", "pay", "receipt"]
    assert (fleet.count("paying"), fleet.count("done sibling")) == (2, 1)


async def test_a_node_with_no_recoveries_that_had_finished_is_no_reason_to_stop(lab):
    lab.add("pay", recoveries=0)

    @lab.flow.node()
    async def other(ctx, state):
        await ctx.ask("Go?")

    async def has_paid():
        return (await run.status()).nodes["pay"] == "success"

    async with lab.app.local():
        run = await lab.start()
        await until(has_paid)
        await lab.hand_over((await lab.question()).attempt_id)
        await lab.answer()

        assert (await run.result(PATIENCE)).log == ["pay"]
    assert lab.calls == {"pay": 1}


async def test_a_node_that_keeps_losing_its_worker_stops_at_its_own_recoveries(lab):
    @lab.flow.node(recoveries=1)
    async def a(ctx, state):
        lab.calls["a"] += 1
        await lapse(lab.app, [unwrap(ctx).owner.lease.token])
        await until(lambda: False)

    async with lab.app.local():
        run, _ = await lab.fail()

        assert (await run.status()).lifecycle == "needs_recovery"
    assert lab.calls == {"a": 2}


@pytest.mark.heavy
async def test_a_question_outlasts_a_deploy_that_does_not_fit_and_goes_on_after_one_that_adds_an_optional_field(fleet):
    module = fleet.load("workflows", lease_seconds=600, sweep_seconds=0.1)
    session, worker = module.app.session("s"), await fleet.worker()
    run = await session.start(module.approval)
    (question,) = await until(session.questions)

    async def deploy(old, revision):
        old.send_signal(signal.SIGTERM)
        new = await fleet.worker(REVISION=revision)
        await fleet.until_exited(old)
        return new

    worker = await deploy(worker, "required")
    await session.answer(question.id, "Ada")
    record = await until_record(module.app.attempt(question.attempt_id), waiting_reason="revision")
    assert "owner: Field required" in record.waiting_detail
    await deploy(worker, "optional")

    assert (await run.result(PATIENCE)).log == ["prepare", "Ada", "added"]
    saved = await checkpoints(run)
    assert [one.state.get("note") for one in saved] == [None, None, "added", "added"]
    assert saved[0].revision == saved[1].revision != saved[2].revision
    assert fleet.count("done prepare") == 1


def revision_of(state, first, stamps):
    lab = Lab(state)
    lab.add(first)

    @lab.flow.node(after=first)
    async def b(ctx, state):
        stamps.append(getattr(state, "stamp", None))
        await ctx.ask("Go?")

    return lab


async def test_a_run_waits_for_a_revision_that_has_its_nodes_and_keeps_the_defaults_that_it_gets_there():
    stamps = []
    stamped = create_model("State", __base__=State, stamp=(UUID, Field(default_factory=uuid4)))
    lab = revision_of(State, "a", stamps)

    async with lab.app.local():
        run = await lab.start()
        attempt, definitions = lab.app.attempt((await lab.question()).attempt_id), unwrap(lab.app).declarations
        definitions[unwrap(lab.flow).route] = unwrap(revision_of(State, "renamed", stamps).flow)
        await lab.hand_over(attempt.id)
        record = await until_record(attempt, waiting_reason="revision")
        assert "has no node 'a'" in record.waiting_detail

        definitions[unwrap(lab.flow).route] = unwrap(revision_of(stamped, "a", stamps).flow)
        await until(lambda: len(stamps) == 2)
        await lab.hand_over(attempt.id)
        await lab.answer()
        await run.result(PATIENCE)

        assert stamps == [None, *[UUID((await run.checkpoint()).state["stamp"])] * 2]
        assert await kinds(run) == ["initial", "action", "action", "terminal"]


async def test_a_run_keeps_to_its_declared_version(lab):
    lab.broken = {"old"}
    lab.add("old")
    lab.add("new", flow=lab.app.workflow("flow", State, version="2"))

    async with lab.app.local():
        run, _ = await lab.fail()
        lab.broken = set()

        assert (await resumed(lab.app.workflow_run(run.id))).log == ["old"]
        assert (await (await lab.session.start("flow")).result(PATIENCE)).log == ["new"]


async def test_a_run_that_spent_its_budget_goes_on_when_it_is_resumed(lab):
    @lab.flow.node()
    async def spender(ctx, state):
        await ctx.spend(tokens=6, key="first")
        await ctx.spend(tokens=6, key="second")
        await ctx.spend(tokens=3, key="third")
        return {"log": ["spent"]}

    async with lab.app.local():
        run = await lab.start(budget=Budget(tokens=10))
        assert (await failure(run)).record.failure_category == "budget"

        again = await run.resume()

        assert (await again.result(PATIENCE)).log == ["spent"]
        assert (await again.record()).usage.tokens == 3


async def test_a_resumed_run_goes_on_although_a_format_1_worker_began_it_and_kept_the_spent_budget(lab):
    @lab.flow.node()
    async def spender(ctx, state):
        calls.append(owner := unwrap(ctx).owner)
        if len(calls) == 2:
            await owner.journal.record(f"{owner.scope.path}/#spend=all", Value.of("tokens"), replace=True)
            await owner.store.hand_over(fences=[owner.lease.fence])
            await owner.lease.stop("lost")
        assert len(calls) <= 3, "it is replayed over and over"
        await ctx.spend(tokens=11, key="all")
        return {"log": ["spent"]}

    calls = []
    async with lab.app.local():
        run = await lab.start(budget=Budget(tokens=10))
        assert (await failure(run)).record.failure_category == "budget"

        assert (await resumed(run)).log == ["spent"]
