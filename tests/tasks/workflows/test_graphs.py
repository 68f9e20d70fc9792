import json
import random

import pytest
from pydantic import create_model

from depute import Goto, InvalidInput, LimitExceeded
from depute.records.deltas import diff, patch
from depute.tasks.core.unwrapping import unwrap
from tests.tasks.workflows.conftest import Lab, State


async def test_an_unknown_node_is_named_on_first_use_before_any_connection(lab):
    lab.add("plan")
    lab.add("check", after=["plann"])

    with pytest.raises(InvalidInput, match=r"'check' of flow comes after 'plann'.*did you mean 'plan'"):
        await lab.start()


async def test_a_cycle_in_after_is_spelt_out(lab):
    lab.add("a", after="b")
    lab.add("b", after="a")

    with pytest.raises(InvalidInput, match=r"cycle in `after`: (a -> b -> a|b -> a -> b)"):
        await lab.start()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda lab: lab.add("a"), "already has a node 'a'"),
        (lambda lab: lab.add("b", after=len), "no valid name"),
        (lambda lab: lab.add("b", concurrency=0), "node 'b'.*concurrency"),
        (lambda lab: lab.flow.node(lambda ctx, state: None), "with its parentheses"),
        (lambda lab: lab.flow.node(name="b", each=list)(lambda ctx, state: None), r"\(ctx, state, item\)"),
        (lambda lab: lab.app.workflow("other", dict), "must be a pydantic model"),
        (lambda lab: lab.app.workflow("other", State, exports=["lgo"]), "no field 'lgo'"),
        (lambda lab: lab.app.workflow("other", State, exports=[["log"]]), "no field"),
        (lambda lab: lab.app.workflow("other", State, exports=5), "a list of its state's fields"),
        (lambda lab: Goto(), "needs a node"),
    ],
)
def test_a_mistake_in_a_declaration_is_refused_at_once(lab, mistake, message):
    lab.add("a")

    with pytest.raises(InvalidInput, match=message):
        mistake(lab)


def test_the_number_of_nodes_is_limited():
    lab = Lab(max_nodes=1)
    lab.add("a")

    with pytest.raises(LimitExceeded, match="max_nodes"):
        lab.add("b")


@pytest.mark.parametrize(("state", "message"), [({"nn": 1}, "no field 'nn'"), ({"n": "x"}, "n: Input should be")])
async def test_a_state_that_does_not_fit_is_refused_at_the_start(lab, state, message):
    lab.add("a")

    with pytest.raises(InvalidInput, match=message):
        await lab.start(state)


def test_the_revision_covers_the_graph_and_the_schema_but_not_the_code():
    def revision(state=State, update=None, **options):
        lab = Lab(state)
        lab.add("a", update)
        lab.add("b", **options)
        return unwrap(lab.flow).graph.revision

    wider = create_model("State", __base__=State, note=(str, ""))

    assert revision() == revision(update={"n": 1})
    assert len({revision(), revision(after="a"), revision(always=True), revision(wider)}) == 4


def some_value(dice, depth):
    kind = dice.randrange(4 if depth else 2)
    if kind == 0:
        return dice.choice([None, True, False, 0, 1, 1.0, 0.0, -0.0, 2**70])
    if kind == 1:
        return "".join(dice.choices("a\n🙂", k=dice.randrange(3)))
    if kind == 2:
        return [some_value(dice, depth - 1) for _ in range(dice.randrange(3))]
    keys = dice.sample(["set", "append", "merge", "drop", ""], dice.randrange(4))
    return {key: some_value(dice, depth - 1) for key in keys}


def edited(dice, value):
    if dice.random() < 0.2:
        return some_value(dice, 2)
    if isinstance(value, dict):
        kept = {key: edited(dice, member) for key, member in value.items() if dice.random() < 0.8}
        return kept | dice.choice([{}, {"new": None}])
    if isinstance(value, list):
        return dice.choice([value, [edited(dice, item) for item in value]]) + [1] * dice.randrange(2)
    return value + "z" * dice.randrange(2) if isinstance(value, str) else value


def test_patching_with_a_diff_gives_the_very_same_json_and_leaves_the_old_value_alone():
    dice = random.Random(4)
    for _ in range(5000):
        old = some_value(dice, 4)
        before, new = json.dumps(old), edited(dice, old)

        delta = json.loads(json.dumps(diff(old, new)))

        assert json.dumps(patch(old, delta)) == json.dumps(new)
        assert (delta is None) == (before == json.dumps(new))
        assert json.dumps(old) == before
