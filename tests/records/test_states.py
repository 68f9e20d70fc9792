"""A merge gives the same state whether or not its model is simple enough for the short way."""

from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator
from pydantic_core import from_json, to_json

from depute import Append, Merge
from depute.records.deltas import diff, patch
from depute.records.settings import Settings
from depute.records.states import BadUpdate, StateType

SETTINGS = Settings(max_value_bytes=2048)


class Item(BaseModel):
    name: Annotated[str, StringConstraints(strip_whitespace=True)]
    weight: float = 1.0


class Simple(BaseModel):
    count: int = Field(0, alias="n")
    items: Annotated[list[Item], Append] = []
    sizes: Annotated[list[float | str], Append, Field(max_length=4)] = []
    marks: Annotated[dict[int, bool], Merge] = {}


class Checked(Simple):
    @model_validator(mode="after")
    def _nothing(self):
        return self


TEXTS = st.sampled_from(["a", " a ", "1", "x" * 1500, "data:application/x-depute;base64,"])
SCALARS = st.sampled_from([1, 1.0, 1.5, True, None]) | TEXTS
ITEMS = st.fixed_dictionaries({"name": TEXTS}, optional={"weight": SCALARS, "other": SCALARS})
FIELDS = {
    "n": SCALARS,
    "items": st.lists(ITEMS, max_size=2),
    "sizes": st.lists(SCALARS, max_size=3),
    "marks": st.dictionaries(st.sampled_from(["1", "01", "x"]), SCALARS, max_size=2),
    "removed": SCALARS,
}
SIMPLE, CHECKED = StateType(Simple), StateType(Checked)


def outcome(kind, state, update):
    try:
        merged = kind.merge(state, [("a node", update)], SETTINGS)
    except BadUpdate as error:
        return str(error)
    assert to_json(patch(state, diff(state, merged.plain, merged.grown))).decode() == merged.text
    return merged.text, repr(dict(merged.spare[0]))


@given(st.lists(st.fixed_dictionaries({}, optional=FIELDS), max_size=6))
def test_the_short_way_merges_and_refuses_as_the_long_way_does(updates):
    assert SIMPLE.codec.shape.is_simple and not CHECKED.codec.shape.is_simple
    state = from_json(Simple().model_dump_json(by_alias=True))
    for update in updates:
        found = outcome(SIMPLE, state, update)
        assert found == outcome(CHECKED, state, update)
        state = state if isinstance(found, str) else from_json(found[0])


class Listed(BaseModel):
    items: Annotated[list[dict[str, list[int]]], Append]


class Loose(BaseModel):
    items: Annotated[list[dict[str, Any]], Append]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Extended(BaseModel):
    items: Annotated[list[Open], Append]


@pytest.mark.parametrize("model", [Listed, Loose, Extended])
def test_a_node_that_changes_its_copy_leaves_the_state_alone(model):
    merged = StateType(model).merge({"items": [{"a": [1]}]}, [("a node", {"items": [{"a": [2]}]})], SETTINGS)
    for item in merged.spare[0].items:
        dict(item)["a"].clear()

    assert merged.plain == {"items": [{"a": [1]}, {"a": [2]}]}
    assert bool(merged.grown) == (model is Listed)
