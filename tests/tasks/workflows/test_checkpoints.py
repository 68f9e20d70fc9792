import pytest

from depute import Action, Goto, InvalidInput, NotFound, ResultExpired, Sequence
from depute.records.settings import DAY
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.workflows.history import history
from tests.support.waiting import PATIENCE, until, until_record
from tests.tasks.workflows.conftest import Lab, State, checkpoints, client, failure, resumed


def add_loop(lab, text="x"):
    @lab.flow.node()
    async def spin(ctx, state):
        update = {"log": [text], "total": 1}
        return Goto(spin, update=update) if state.total + 1 < state.n else update


async def test_checkpoints_of_all_five_kinds_say_where_the_run_stood_and_never_change(lab):
    lab.broken = {"b"}
    lab.add("a")
    lab.add("b", after="a")

    async with lab.app.local():
        run, _ = await lab.fail()
        before = await checkpoints(run)
        lab.broken = set()
        await resumed(run)
        saved = await checkpoints(run)

        assert saved[:4] == before
        assert await run.checkpoint("latest") == saved[-1]
        assert [await run.checkpoint(Sequence(n)) for n in range(7)] == saved
        assert await run.checkpoint(Action(0)) == await run.checkpoint({"kind": "action", "value": 0}) == saved[1]
        assert await run.checkpoint(Action(1)) == saved[5]
        for absent in (Sequence(7), Action(2)):
            with pytest.raises(NotFound, match="has no checkpoint"):
                await run.checkpoint(absent)

    assert {(one.run, one.workflow, one.revision, one.lineage) for one in saved} == {
        (run.id, "flow", unwrap(lab.flow).graph.revision, None)
    }
    assert [
        (one.sequence, one.occurrence, one.kind, one.status, one.action_ordinal, one.position, one.state["log"])
        for one in saved
    ] == [
        (0, 1, "initial", "planned", None, None, []),
        (1, 1, "action", "running", 0, "a", ["a"]),
        (2, 1, "failed", "running", 0, "a", ["a"]),
        (3, 1, "terminal", "completed", 0, "a", ["a"]),
        (4, 2, "control", "planned", 0, "a", ["a"]),
        (5, 2, "action", "running", 1, "b", ["a", "b"]),
        (6, 2, "terminal", "completed", 1, "b", ["a", "b"]),
    ]
    outcomes = [[(one.node, one.ordinal, one.result) for one in checkpoint.outcomes] for checkpoint in saved]
    assert outcomes == [[], [("a", 0, "success")], [("b", 1, "failure")], [], [], [("b", 1, "success")], []]
    assert [one.changed for one in saved[1:]] == [["log"], [], [], [], ["log"], []]


async def test_every_checkpoint_of_a_long_run_reads_back_whole(lab):
    add_loop(lab, "line\n")

    async with lab.app.local():
        run = await lab.start({"n": 150})
        await run.result(PATIENCE)
        page = await run.history(limit=7)
        saved = page.checkpoints
        while page.next:
            saved += (page := await run.history(page.next, 7)).checkpoints

        assert [one.state["log"] for one in saved] == [["line\n"] * min(n, 150) for n in range(152)]
        assert [await run.checkpoint(Action(n)) for n in range(0, 150, 11)] == saved[1:151:11]


async def test_history_pages_up_to_the_head_as_it_stood_at_the_first_page(lab):
    lab.add("a", RuntimeError())

    async with lab.app.local():
        run, _ = await lab.fail()
        first = await run.history(limit=2)
        await run.resume()
        await failure(run)
        second = await run.history(first.next)

    assert ([one.sequence for one in first.checkpoints + second.checkpoints], second.next) == ([0, 1, 2], None)


async def test_a_foreign_or_mangled_cursor_a_bad_limit_and_a_bad_selector_are_refused(lab, monkeypatch):
    lab.add("a")

    async with lab.app.local():
        run, other = await lab.start(), await lab.start()
        await lab.session.wait([run, other])
        cursor = (await run.history(limit=1)).next

        for asked, bad in [(other, cursor), *((run, bad) for bad in (cursor[:-1], f"c2{cursor[2:]}", "", 1))]:
            with pytest.raises(InvalidInput, match="cursor is mangled, or belongs to another"):
                await asked.history(bad)
        for limit in (0, 1001, "5"):
            with pytest.raises(InvalidInput, match="max_history_page"):
                await run.history(limit=limit)
        for selector in ("first", 1, Sequence(-1), Action(True), {"kind": "action"}):
            with pytest.raises(InvalidInput, match="selects no checkpoint"):
                await run.checkpoint(selector)
        with monkeypatch.context() as patch, pytest.raises(InvalidInput, match="belongs to another"):
            patch.setattr(lab.store, "settings", lab.store.settings.model_copy(update={"namespace": "other"}))
            await history(lab.store, run.id, cursor, 1)


@pytest.mark.parametrize("shape", ["waves", "fan-out"])
async def test_ten_times_the_work_stores_at_most_twelve_times_the_bytes(lab, shape):
    if shape == "waves":
        add_loop(lab, "x" * 200)
    else:
        lab.add("fan", {"log": ["x" * 200]}, each=lambda state: range(state.n))

    async def stored(size):
        run = await lab.start({"n": size})
        assert len((await run.result(PATIENCE)).log) == size
        with client(lab.app) as store:
            return sum(store.memory_usage(key, samples=0) for key in store.keys(f"*{run.id}"))

    async with lab.app.local():
        assert await stored(250) <= 12 * await stored(25)


async def test_a_large_field_that_no_node_writes_is_not_stored_with_each_wave(lab):
    add_loop(lab)

    async with lab.app.local():
        run = await lab.start({"n": 50, "text": "x" * 100_000})
        await run.result(PATIENCE)
        with client(lab.app) as store:
            assert sum(store.memory_usage(key, samples=0) for key in store.keys(f"*{run.id}")) < 200_000


def traces(lab, runs):
    """The keys that are named for one of the runs, or that index one."""
    with client(lab.app) as store:
        read = {"zset": lambda key: store.zrange(key, 0, -1), "set": store.smembers, "hash": store.hgetall}
        texts = {key: f"{key} {read.get(store.type(key), str)(key)}" for key in store.scan_iter() if store.ttl(key) < 0}
    return [key for key, text in texts.items() if any(run.id in text for run in runs)]


@pytest.mark.parametrize("end", ["delete", "retention", "session"])
async def test_no_key_outlasts_a_run(end):
    lab = Lab(record_retention_seconds=0)
    lab.broken = {"b1"}
    lab.add("a")
    lab.add("b", after="a", each=lambda state: range(state.n))

    async with lab.app.local():
        sound = await lab.start(key="k")
        failed, _ = await lab.fail({"n": 2})
        await failed.resume()
        planned, cancelled, continued = [await lab.restore(failed, checkpoint=Action(1), key=key) for key in "xyz"]
        await cancelled.cancel()
        await continued.resume()
        await lab.session.wait()
        runs = [sound, failed, planned, cancelled, continued]
        assert all(traces(lab, [run]) for run in runs)

        if end == "session":
            runs.append(await lab.start(delay=1000))
            await lab.session.delete()
        else:
            for run in runs * 2 if end == "delete" else ():
                await run.delete()
                assert not [key for key in traces(lab, [run]) if ":agents:" not in key]
            lab.store.clock_shift = 8 * DAY * 1000
        await until(lambda: not traces(lab, runs), "the end of every key")

        for run in runs:
            with pytest.raises(NotFound, match="no workflow run"):
                await run.status()


async def test_a_run_expires_only_after_its_last_occurrence():
    lab = Lab(failed_retention_seconds=DAY)
    lab.broken = {"b"}
    lab.add("a")
    lab.add("b", after="a")

    async with lab.app.local():
        run, error = await lab.fail()
        lab.store.clock_shift = DAY * 900
        lab.broken = set()
        await run.resume()
        await run.result(PATIENCE)

        async def expire(days):
            lab.store.clock_shift = int(days * DAY * 1000)
            await lab.store.sweep_retention()

        await expire(1.1)
        assert (await lab.app.attempt(error.record.attempt_id).record()).retention_status == "expired"
        assert (await run.checkpoint(Sequence(1))).state == State(log=["a"]).model_dump()
        await expire(2)
        with pytest.raises(NotFound):
            await run.history()
        with pytest.raises(ResultExpired):
            await run.result()


async def test_the_children_of_an_earlier_occurrence_last_as_long_as_the_run_may_replay_them():
    lab = Lab(unload_seconds=0)

    @lab.app.subagent()
    async def child(ctx) -> str:
        return "paid for"

    @lab.flow.node()
    async def a(ctx, state):
        text = await (await ctx.delegate(child)).result()
        if not lab.store.clock_shift:
            raise RuntimeError
        await ctx.ask("Go?")
        return {"text": text}

    async with lab.app.local():
        run, _ = await lab.fail()
        lab.store.clock_shift = 1
        attempt = await run.resume()
        await lab.question()
        await until_record(attempt, owner_lease=None)
        for day in range(2, 22, 2):
            lab.store.clock_shift = day * DAY * 1000
            await lab.store.sweep_retention()
        await lab.answer()

        assert (await run.result(PATIENCE)).text == "paid for"
