"""Whatever is passed as an id, a key, a name, a duration or an option is taken, or refused with nothing written."""

import inspect

import pytest
from hypothesis import given
from hypothesis import strategies as st

from depute import Action, Budget, Depute, Goto, RetryAfter, Sequence, Worktree
from depute.records.options import Delegation, Policy
from tests.fuzz.world import ODD, WAVES, Notes, anything, app, echo, examples, notes


async def take_turn(session, **options):
    async with session.turn(**options):
        pass


def declare_node(**options):
    Depute().workflow("flow", Notes).node(**{"name": "only"} | options)(lambda ctx, state: None)


CALLS = {
    "session id": lambda w, x: app.session(x).rail(),
    "profile": lambda w, x: app.session("chat", profile=x).delegate(echo),
    "attempt id": lambda w, x: app.attempt(x).record(),
    "attempt id to cancel": lambda w, x: app.attempt(x).cancel(),
    "attempt id to steer": lambda w, x: app.attempt(x).steer("hurry"),
    "attempts to wait for": lambda w, x: w.session.wait(x, timeout=0),
    "attempt id to wait for": lambda w, x: w.session.wait([x], timeout=0),
    "run id": lambda w, x: app.workflow_run(x).status(),
    "run id to resume": lambda w, x: app.workflow_run(x).resume(),
    "question id": lambda w, x: w.session.answer(x, True),
    "execution id": lambda w, x: w.session.executions.read(x),
    "execution ids": lambda w, x: w.session.executions.changes(ids=x),
    "items to observe": lambda w, x: w.session.executions.observe([x, (w.execution_id, x)]),
    "source": lambda w, x: w.session.executions.read(w.execution_id, source=x),
    "subagent": lambda w, x: w.session.delegate(x),
    "workflow": lambda w, x: w.session.start(x),
    "input": lambda w, x: w.session.delegate("shout", x),
    "inputs": lambda w, x: w.session.delegate_many(echo, x),
    "state": lambda w, x: w.session.start(notes, x),
    "reason": lambda w, x: w.talked.cancel(x),
    "until": lambda w, x: w.session.wait([w.talked], until=x),
    "timeout of a result": lambda w, x: w.talked.result(x),
    "timeout of a wait": lambda w, x: w.session.wait([w.talked], timeout=x),
    "timeout of a turn": lambda w, x: take_turn(app.session("turns"), timeout=x),
    "timeout of changes": lambda w, x: w.session.executions.changes(timeout=x),
    "limit of output": lambda w, x: w.session.executions.read(w.execution_id, limit=x),
    "limit of history": lambda w, x: w.run.history(limit=x),
    "selector": lambda w, x: w.run.checkpoint(x),
    "selector's kind": lambda w, x: w.run.checkpoint({"kind": x, "value": 1}),
    "sequence": lambda w, x: w.run.checkpoint(Sequence(x)),
    "action": lambda w, x: w.run.checkpoint(Action(x)),
    "source run": lambda w, x: w.session.restore(notes, x),
    **{
        f"{option} of a restore": lambda w, x, option=option: w.session.restore(notes, w.run, **{option: x})
        for option in ("checkpoint", "position", "overrides", "fallback", "key")
    },
    **{
        f"{option} of a delegation": lambda w, x, option=option: w.session.delegate(echo, **{option: x})
        for option in Delegation.model_fields
    },
}
DECLARATIONS = {
    "RetryAfter": RetryAfter,
    "Goto": Goto,
    "repo": Worktree,
    "ref": lambda x: Worktree(".", x),
    "argv": lambda x: Depute().command("run", x),
    **{f"{limit} of a budget": lambda x, limit=limit: Budget(**{limit: x}) for limit in Budget.model_fields},
    **{
        f"{option} of a subagent": lambda x, option=option: Depute().subagent(**{"name": "job"} | {option: x})(abs)
        for option in ("name", *Policy.model_fields)
    },
    **{
        f"{option} of a node": lambda x, option=option: declare_node(**{option: x})
        for option in ("name", "after", "concurrency", "retries", "timeout", "recoveries")
    },
    **{
        f"the setting {name}": lambda x, name=name: Depute(**{name: x})
        for name in ("redis_url", "namespace", "lease_seconds", "retention_seconds", "max_waves", "work_dir")
    },
}


def attempt(world, place, value):
    with world.answers_or_refuses():
        outcome = CALLS[place](world, value) if place in CALLS else DECLARATIONS[place](value)
        if inspect.isawaitable(outcome):
            world.call(outcome)


@pytest.mark.heavy
@pytest.mark.parametrize("place", [*CALLS, *DECLARATIONS])
def test_an_odd_value_is_taken_or_refused(world, place):
    for value in ODD:
        attempt(world, place, value)


@pytest.mark.heavy
@examples(300)
@given(st.sampled_from([*CALLS, *DECLARATIONS]), anything)
def test_any_value_is_taken_or_refused(world, place, value):
    attempt(world, place, value)


@examples(40)
@given(st.floats(0, 1e9), st.floats(0, 1e9, exclude_min=True))
def test_any_duration_in_range_is_kept_and_holds_an_attempt_back_unless_it_is_zero(world, delay, timeout):
    started = world.call(app.session("durations").delegate(echo, delay=delay and delay + 60, timeout=timeout + 60))
    assert world.call(started.record()).waiting_reason == ("delay" if delay else "paused")


@examples(40)
@given(st.sampled_from([Sequence, Action]), st.integers(-2, WAVES + 3) | st.integers(), st.booleans())
def test_a_selector_finds_its_own_checkpoint_or_none(world, kind, number, as_json):
    selector = {"kind": kind.__name__.lower(), "value": number} if as_json else kind(number)
    with world.answers_or_refuses() as refusals:
        found = world.call(world.run.checkpoint(selector))
        assert number == (found.sequence if kind is Sequence else found.outcomes[0].ordinal)
        assert found.state["lines"] == list(range(min(found.sequence, WAVES)))
    assert bool(refusals) != (0 <= number < (WAVES + 2 if kind is Sequence else WAVES))
