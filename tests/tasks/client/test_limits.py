"""At each limit a call goes through. Just past it, the refusal names the setting and nothing is written."""

import pytest

from depute import InvalidInput, LimitExceeded, StepFailed
from depute.records.settings import KIB, MIB


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def filling(size):
    """A text of that many bytes and fewer characters."""
    return "é" * (size // 2) + "x" * (size % 2)


LIMITS = {
    "key": ("max_id_bytes", 512, lambda session, attempt, n: session.delegate("job", key=filling(n))),
    "reason": ("max_reason_bytes", KIB, lambda session, attempt, n: attempt.cancel(filling(n))),
    "session's reason": ("max_reason_bytes", KIB, lambda session, attempt, n: session.cancel(filling(n))),
    "steering": ("max_message_bytes", 16 * KIB, lambda session, attempt, n: attempt.steer(filling(n))),
    "input": ("max_value_bytes", 8 * MIB, lambda session, attempt, n: session.delegate("job", filling(n - 2))),
    "depth": ("max_json_depth", 64, lambda session, attempt, n: session.delegate("job", nested(n))),
    "metadata": (
        "max_metadata_bytes",
        16 * KIB,
        lambda session, attempt, n: session.delegate("job", metadata={"a": filling(n - len('{"a":""}'))}),
    ),
}


@pytest.mark.parametrize("case", LIMITS)
async def test_a_size_is_limited_to_the_byte(engine, case):
    setting, limit, call = LIMITS[case]
    attempt = await engine.session.delegate(engine.job)
    with engine.refuses(InvalidInput, setting):
        await call(engine.session, attempt, limit + 1)
    await call(engine.session, attempt, limit)


async def test_a_steps_result_past_the_limit_fails_the_step(make_engine):
    _, owner = await (await make_engine(max_value_bytes=100)).start()
    assert await owner.ctx.step("fits", filling, 98) == filling(98)
    with pytest.raises(StepFailed, match="max_value_bytes"):
        await owner.ctx.step("too large", filling, 99)


async def test_unread_steering_is_limited(engine):
    attempt, owner = await engine.start()
    for _ in range(32):
        await attempt.steer("hurry")
    with engine.refuses(LimitExceeded, "32 unread messages .max_messages"):
        await attempt.steer("hurry")
    await owner.ctx.messages()
    await attempt.steer("hurry")


async def test_a_sessions_open_attempts_are_limited_and_a_batch_past_that_is_refused_whole(make_engine):
    engine = await make_engine(max_open_attempts=150)
    first = await engine.session.delegate(engine.job, key="k")
    with engine.refuses(LimitExceeded, "150 open attempts .max_open_attempts"):
        await engine.session.delegate_many(engine.job, range(150))
    await engine.session.delegate_many(engine.job, range(149))
    with engine.refuses(LimitExceeded, "max_open_attempts"):
        await engine.session.delegate(engine.job)

    assert (await engine.session.delegate(engine.job, key="k")).id == first.id
    await first.cancel()
    await engine.session.delegate(engine.job)


@pytest.mark.parametrize("detach", [False, True])
async def test_a_tree_is_eight_deep_at_most(engine, detach):
    _, owner = await engine.start()
    for _ in range(7):
        _, owner = await engine.start(owner.ctx, detach=detach)
    with engine.refuses(LimitExceeded, "max_tree_depth"):
        await owner.ctx.delegate(engine.job, key="one more")


async def test_descendants_count_at_every_depth_and_even_once_they_have_ended(make_engine):
    engine = await make_engine(max_descendants=3)
    root, owner = await engine.start()
    await engine.finished(parent=owner.ctx)
    _, child = await engine.start(owner.ctx)
    await child.ctx.delegate(engine.job)
    with engine.refuses(LimitExceeded, f"{root.id}.*max_descendants"):
        await child.ctx.delegate(engine.job, key="one more")


async def test_a_scopes_journal_is_limited(make_engine):
    engine = await make_engine(max_journal_entries=2)
    _, owner = await engine.start()
    await owner.ctx.step("one", int)
    await owner.ctx.append("two")
    with engine.refuses(LimitExceeded, "max_journal_entries"):
        await owner.ctx.step("three", int)
