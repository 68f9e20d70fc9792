"""Each refusal names its cause, and leaves the store as it was."""

from itertools import repeat

import pytest
from pydantic import BaseModel

from depute import InvalidInput, LimitExceeded

NAN = float("nan")
LOOP = []
LOOP.append(LOOP)
NOT_JSON = {
    "nan": (NAN, "nan is not JSON"),
    "nested infinity": ({"a": [float("inf")]}, "inf is not JSON"),
    "surrogate": (["\ud800"], "lone surrogate"),
    "surrogate as a key": ({"\udfff": 1}, "lone surrogate"),
    "object": (object(), "not JSON"),
    "cycle": (LOOP, "max_json_depth"),
    "iterator": (iter([NAN]), "make it a list"),
    "endless integer": (10**5000, "pass it as text"),
}


class Order(BaseModel):
    count: int
    price: float = 0


@pytest.mark.parametrize("case", NOT_JSON)
async def test_what_is_not_json_is_refused_as_an_input_as_metadata_and_in_a_transcript(engine, case):
    value, message = NOT_JSON[case]
    _, owner = await engine.start()
    for call in (
        lambda: engine.app.session("new").delegate(engine.job, value),
        lambda: engine.session.delegate_many(engine.job, [*range(150), value]),
        lambda: engine.session.delegate(engine.job, metadata={"a": value}),
        lambda: owner.ctx.delegate(engine.job, value),
        lambda: owner.ctx.append("fine", value),
    ):
        with engine.refuses(InvalidInput, message):
            await call()


@pytest.mark.parametrize("value", [b"text", {b"a": 1}], ids=["bytes", "bytes as a key"])
async def test_bytes_are_refused_where_only_json_is_kept(engine, value):
    _, owner = await engine.start()
    for call in (
        lambda: engine.session.delegate(engine.job, metadata={"a": value}),
        lambda: owner.ctx.append("fine", value),
        lambda: owner.ctx.ask("Is it fine?", data=value),
    ):
        with engine.refuses(InvalidInput, "base64"):
            await call()


@pytest.mark.parametrize("is_declared_here", [True, False])
@pytest.mark.parametrize(("value", "message"), [({"count": "many"}, "count"), ({}, "count"), (None, "does not fit")])
async def test_an_input_of_the_wrong_type_is_refused_even_where_only_its_schema_is_known(
    engine, make_engine, is_declared_here, value, message
):
    @(engine if is_declared_here else await make_engine()).app.subagent()
    async def buy(ctx, order: Order): ...

    await engine.publish(buy)
    with engine.refuses(InvalidInput, f"the input of buy.*{message}"):
        await engine.session.delegate("buy", value)
    await engine.session.delegate("buy", {"count": 1})


@pytest.mark.parametrize("order", [Order(count=1, price=NAN), {"count": 1, "price": "nan"}])
async def test_nan_is_refused_inside_a_model_too(engine, order):
    @engine.app.subagent()
    async def buy(ctx, order: Order): ...

    with engine.refuses(InvalidInput, "nan is not JSON"):
        await engine.session.delegate(buy, order)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timout": 5}, "did you mean 'timeout'"),
        ({"timeout": 0}, "timeout"),
        ({"delay": -1}, "delay"),
        ({"delay": NAN}, "delay"),
        ({"priority": 1001}, "priority"),
        ({"notify": "never"}, "'inbox'"),
        ({"metadata": ["a"]}, "metadata"),
        ({"capabilities": "read"}, "capabilities"),
        ({"budget": {"tokens": 10**400}}, "budget"),
    ],
)
async def test_a_bad_option_of_a_delegation_is_refused(engine, options, message):
    with engine.refuses(InvalidInput, message):
        await engine.session.delegate(engine.job, **options)


@pytest.mark.parametrize(
    ("bad", "message"), [("", "1 to 512 bytes"), ("a\0b", "no NUL"), ("\ud800", "surrogate"), (42, "must be text")]
)
async def test_a_bad_id_is_refused_wherever_it_is_given(engine, bad, message):
    attempt, owner = await engine.start()
    for make in (engine.app.session, engine.app.attempt, lambda key: engine.session.turn(key=key)):
        with engine.refuses(InvalidInput, message):
            make(bad)
    for call in (
        lambda: engine.session.delegate(engine.job, key=bad),
        lambda: engine.session.delegate(engine.job, agent_id=bad),
        lambda: engine.session.delegate(engine.job, task_id=bad),
        lambda: attempt.steer("hello", key=bad),
        lambda: owner.ctx.step(bad, int),
    ):
        with engine.refuses(InvalidInput, message):
            await call()


async def test_a_call_of_the_wrong_shape_says_what_it_takes(engine):
    attempt = await engine.session.delegate(engine.job)
    for call, message in (
        (lambda: engine.session.delegate(print), "decorate it"),
        (lambda: engine.session.delegate_many(engine.job, "abc"), "list of inputs"),
        (lambda: engine.session.delegate_many(engine.job, [1], agent_id="ada"), "no agent_id"),
        (lambda: engine.session.wait(attempt), "list of attempts"),
        (lambda: engine.session.wait(until="first"), "'all' or 'any'"),
        (lambda: attempt.result(timeout="5"), "number of seconds"),
        (lambda: attempt.cancel(ValueError()), "must be text"),
    ):
        with engine.refuses(InvalidInput, message):
            await call()


async def test_a_wait_for_endlessly_many_attempts_is_refused(engine):
    attempt = await engine.session.delegate(engine.job)
    with engine.refuses(LimitExceeded, "max_open_attempts"):
        await engine.session.wait(repeat(attempt))
