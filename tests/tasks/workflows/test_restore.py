from collections import Counter

import pytest

from depute import Action, Conflict, Goto, InvalidInput, NotFound, Sequence
from tests.support.waiting import PATIENCE
from tests.tasks.workflows.conftest import State, checkpoints, failure, kinds, resumed

ALL = "a b0 b1 c"
# For each position: the log that the copy starts with, and the activations that it then runs.
AT_START = {"after_completed": ("", ALL), "at_saved": ("", ALL), "entrypoint": ("", ALL)}
AFTER_A = {"after_completed": ("a", "b0 b1 c"), "at_saved": ("", ALL), "entrypoint": ("a", ALL)}
B_FAILED = {"after_completed": ("a", "b1 c"), "at_saved": ("a", "b0 b1 c"), "entrypoint": ("a", ALL)}
AFTER_B = {"after_completed": ("a b0 b1", "c"), "at_saved": ("a", "b0 b1 c"), "entrypoint": ("a b0 b1", ALL)}
AFTER_C = {"after_completed": (ALL, ""), "at_saved": ("a b0 b1", "c"), "entrypoint": (ALL, ALL)}
# The selector; then the checkpoint's kind, sequence and occurrence, the ordinal in the lineage, and the copies.
WHILE_FAILED = [
    (Sequence(0), "initial", 0, 1, None, AT_START),
    (Sequence(1), "action", 1, 1, 0, AFTER_A),
    (Action(0), "action", 1, 1, 0, AFTER_A),
    (Sequence(2), "failed", 2, 1, 2, B_FAILED),
    ("latest", "failed", 2, 1, 2, B_FAILED),
    (Action(1), "failed", 2, 1, 1, B_FAILED),
    (Action(2), "failed", 2, 1, 2, B_FAILED),
    (Sequence(3), "terminal", 3, 1, 2, B_FAILED),
]
ONCE_RESUMED = [
    (Sequence(2), "failed", 2, 1, 2, B_FAILED),
    (Sequence(4), "control", 4, 2, 2, B_FAILED),
    ({"kind": "sequence", "value": 5}, "action", 5, 2, 2, AFTER_B),
    (Action(1), "action", 5, 2, 1, AFTER_B),
    ({"kind": "action", "value": 2}, "action", 5, 2, 2, AFTER_B),
    ("latest", "action", 6, 2, 3, AFTER_C),
    (Sequence(7), "terminal", 7, 2, 3, AFTER_C),
]


@pytest.fixture
def lab(lab):
    lab.add("a")
    lab.add("b", after="a", each=lambda state: range(2))
    lab.add("c", after="b")
    return lab


async def failed_source(lab):
    lab.broken = {"b1"}
    source, _ = await lab.fail()
    lab.broken = set()
    lab.calls.clear()
    return source


@pytest.mark.parametrize("position", ["after_completed", "at_saved", "entrypoint"])
@pytest.mark.parametrize("table", [WHILE_FAILED, ONCE_RESUMED], ids=["failed", "resumed"])
async def test_every_kind_of_checkpoint_restores_by_every_selector_at_every_position(lab, table, position):
    async with lab.app.local():
        source = await failed_source(lab)
        if table is ONCE_RESUMED:
            await resumed(source)
        before = await checkpoints(source), await source.status()

        for selector, kind, sequence, occurrence, ordinal, copies in table:
            starts_with, runs = (names.split() for names in copies[position])
            lab.calls.clear()

            copy = await lab.restore(source, checkpoint=selector, position=position)
            (initial,), status = await checkpoints(copy), await copy.status()
            final = await resumed(copy)

            reused = ["b0"] if runs[:1] == ["b1"] else []
            assert before[0][sequence].kind == kind
            assert (status.lifecycle, initial.kind, initial.state["log"]) == ("planned", "initial", starts_with), (
                selector
            )
            assert (lab.calls, final.log) == (Counter(runs), starts_with + reused + runs), selector
            assert status.lineage == initial.lineage == (await copy.checkpoint()).lineage
            assert status.lineage.model_dump() == {
                "source": source.id,
                "source_occurrence": occurrence,
                "checkpoint": sequence,
                "action_ordinal": ordinal,
            }
        assert (await checkpoints(source), await source.status()) == before


async def test_a_restored_run_waits_for_its_resume_and_survives_the_deletion_of_its_source(lab):
    async with lab.app.local():
        source = await failed_source(lab)
        elsewhere = lab.app.session("elsewhere")
        copy = await elsewhere.restore(lab.flow, source.id, key="k")
        await source.delete()
        await lab.session.delete()

        assert (await elsewhere.restore(lab.flow, source.id, key="k")).id == copy.id
        with pytest.raises(Conflict, match="use a new key"):
            await elsewhere.restore(lab.flow, source.id, position="at_saved", key="k")
        with pytest.raises(Conflict, match="resume it"):
            await copy.result()
        assert (await resumed(copy)).log == ALL.split()
        assert await kinds(copy) == ["initial", "resume", "action", "action", "terminal"]
    assert lab.calls == {"b1": 1, "c": 1}


async def test_overrides_replace_whole_fields_and_rerun_the_siblings_of_a_failed_wave(lab):
    async with lab.app.local():
        copy = await lab.restore(await failed_source(lab), overrides={"log": ["new"], "n": 3})

        assert await resumed(copy) == State(n=3, log=["new", "b0", "b1", "c"])
    assert lab.calls == {"b0": 1, "b1": 1, "c": 1}


async def test_a_checkpoint_in_a_loop_goes_on_round_the_loop(lab):
    @lab.flow.node(after="c")
    async def again(ctx, state):
        return None if state.n else Goto("c", update={"n": 1})

    async with lab.app.local():
        source = await lab.start()
        state = await source.result(PATIENCE)
        lab.calls.clear()

        assert await resumed(await lab.restore(source, checkpoint=Action(4))) == state
    assert lab.calls == {"c": 1}


async def test_what_always_nodes_wrote_is_carried_only_to_the_entrypoint(lab):
    lab.add("tidy", after="c", always=True)

    async with lab.app.local():
        source = await failed_source(lab)
        onward, over = [
            await lab.restore(source, checkpoint=Sequence(3), position=position)
            for position in ("after_completed", "entrypoint")
        ]

        assert (await resumed(onward)).log == [*ALL.split(), "tidy"]
        assert (await over.checkpoint()).state["log"] == ["a", "tidy"]


async def test_bad_arguments_are_refused_before_the_source_is_looked_for(lab):
    other = lab.app.workflow("other", State)
    lab.add("a", flow=other)

    async with lab.app.local():
        for options, message in [
            ({"overrides": {"n": "x"}}, "override of 'n'"),
            ({"overrides": {"lgo": []}}, "no field 'lgo'"),
            ({"overrides": [1]}, "must be a dict"),
            ({"position": "saved"}, "did you mean 'at_saved'"),
            ({"checkpoint": 3}, "selects no checkpoint"),
            ({"fallback": {"n": "x"}}, "n: Input should be"),
        ]:
            with pytest.raises(InvalidInput, match=message):
                await lab.restore("run_gone", **{"fallback": {}} | options)
        with pytest.raises(InvalidInput, match="is of workflow flow, not of other"):
            await lab.session.restore(other, await failed_source(lab), fallback={})


async def test_the_fallback_stands_in_for_an_absent_source_or_checkpoint_without_overrides_or_lineage(lab):
    async with lab.app.local():
        source, unstarted = await failed_source(lab), await lab.start(delay=1000)
        await unstarted.cancel()
        options = {"fallback": {"n": 1}, "overrides": {"n": 2}}

        for run, selector in [
            ("run_gone", "latest"),
            (unstarted, "latest"),
            (source, Sequence(4)),
            (source, Action(3)),
        ]:
            with pytest.raises(NotFound):
                await lab.restore(run, checkpoint=selector)
            copy = await lab.restore(run, checkpoint=selector, **options)

            assert (await copy.status()).lineage is None
            assert await resumed(copy) == State(n=1, log=ALL.split())
        assert (await resumed(await lab.restore(source, **options))).n == 2


async def test_latest_conflicts_while_work_is_in_flight_or_uncertain_despite_a_fallback(lab):
    @lab.flow.node(after="c", recoveries=0)
    async def pay(ctx, state):
        await ctx.ask("Go?")

    async with lab.app.local():
        source = await lab.start()
        await lab.question()
        for _ in ("in flight", "uncertain"):
            with pytest.raises(Conflict, match="in flight or uncertain"):
                await lab.restore(source, fallback={})
            assert (await (await lab.restore(source, checkpoint=Action(3))).status()).nodes["c"] == "success"
            await source.cancel()
            await failure(source)

        assert (await source.status()).uncertain == ["pay"]
