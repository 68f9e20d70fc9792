import pytest

from depute import RetryAfter
from tests.support.rig import both_styles
from tests.support.waiting import until, until_record


def marker(rig, **options):
    async def marker(ctx, value):
        rig.mark(value)

    return rig.subagent(**options)(marker)


async def take_the_only_slot(rig):
    held = rig.held()
    await rig.start(slots=1)
    await rig.session("hog").delegate(held, "hog")
    await rig.until_marked("hog")
    rig.marks.clear()


async def test_priority_goes_first_then_sessions_take_turns_then_the_oldest(rig):
    one, two = marker(rig, name="one"), marker(rig, name="two")
    await take_the_only_slot(rig)
    a, b = rig.session("a"), rig.session("b")
    await a.delegate(one, "a low", priority=-1)
    for session in (a, b):
        for index, subagent in enumerate([one, two, one]):
            await session.delegate(subagent, f"{session.id} {index}")
    await b.delegate(two, "b high", priority=1)

    rig.open("hog")
    await rig.until_marked("a low")

    assert rig.marks == ["b high", "a 0", "b 0", "a 1", "b 1", "a 2", "b 2", "a low"]


async def test_one_sessions_backlog_does_not_hold_up_another(rig):
    work = marker(rig)
    await take_the_only_slot(rig)
    await rig.session("a").delegate_many(work, range(500))
    await rig.session("b").delegate(work, "b")

    rig.open("hog")
    await rig.until_marked("b")

    assert rig.marks.index("b") <= 1


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("concurrency", {"concurrency": 1}),
        ("session_concurrency", {"session_concurrency": 1}),
        ("rate", {"rate": "1/m"}),
    ],
)
async def test_work_past_a_limit_says_why_slows_nothing_else_and_starts_when_there_is_room(rig, reason, options):
    held, echo = rig.held(**options), rig.echo()
    session = await rig.start(slots=2, lease_seconds=1000)
    _, second, *_ = await session.delegate_many(held, ["first", *["second"] * 50], priority=1)
    await rig.until_marked("first")

    assert await (await session.delegate(echo, "other")).result() == "other"
    assert (await second.record()).waiting_reason == reason
    assert rig.marks == ["first"]

    if reason == "rate":
        rig.store.clock_shift = 60_000
    else:
        rig.open("first")
    await rig.until_marked("second")


async def test_session_concurrency_counts_each_session_alone(rig):
    held = rig.held(session_concurrency=1)
    await rig.start()

    for name in "ab":
        await rig.session(name).delegate_many(held, [name, "held back"])

    await rig.until_marked("b")
    assert rig.marks == ["a", "b"]


async def test_a_pause_stops_new_starts_and_nothing_else(rig):
    held, echo = rig.held(), rig.echo()
    session = await rig.start(slots=2)
    running = await session.delegate(held, "running")
    await rig.until_marked("running")

    await rig.store.pause(name="held", paused=True)
    paused = await session.delegate(held, "paused")
    rig.open("running"), rig.open("paused")

    assert await running.result() == "running"
    assert await (await session.delegate(echo, "other")).result() == "other"
    assert (await paused.record()).waiting_reason == "paused"
    await rig.store.pause(name="held", paused=False)
    assert await paused.result() == "paused"


async def test_a_delay_holds_an_attempt_back_and_does_not_count_against_its_timeout(rig):
    echo = rig.echo()
    session = await rig.start(lease_seconds=10_000)
    attempt = await session.delegate(echo, "later", delay=1000, timeout=500)

    rig.store.clock_shift = 600_000
    await rig.sweep()
    assert (await attempt.record()).waiting_reason == "delay"

    rig.store.clock_shift = 1_000_000
    assert await attempt.result() == "later"


@both_styles
async def test_retry_after_cools_the_subagent_down_and_uses_no_retry(rig):
    def call_model(name):
        if rig.marks.count(rig.mark(name)) == 1 and name == "limited":
            raise RetryAfter(100)

    @rig.subagent()
    async def agent(ctx, name: str):
        await ctx.step("model", call_model, name)

    echo = rig.echo()
    session = await rig.start(lease_seconds=10_000)
    limited = await session.delegate(agent, "limited")
    await until_record(limited, waiting_reason="cooldown")
    sibling = await rig.session("other").delegate(agent, "sibling")

    assert await (await session.delegate(echo, "other")).result() == "other"
    assert (await sibling.record()).waiting_reason == "cooldown"

    rig.store.clock_shift = 126_000
    await until(lambda: len(rig.marks) == 3)
    await limited.result()
    assert (await limited.record()).retries_used == 0


async def test_siblings_return_from_one_shared_cooldown_at_different_times(rig):
    @rig.subagent()
    async def agent(ctx):
        rig.mark(ctx.generation)
        if ctx.generation == 1:
            await rig.gate("429")
            raise RetryAfter(1000)

    session = await rig.start(lease_seconds=10_000)
    siblings = await session.delegate_many(agent, [None] * 40)
    await rig.until_marked(1, 40)
    rig.open("429")
    for sibling in siblings:
        await until_record(sibling, waiting_reason="cooldown")

    rig.store.clock_shift = 1_125_000
    await rig.until_marked(2)
    await rig.sweep()
    assert "cooldown" in {record.waiting_reason for record in await rig.records()}

    rig.store.clock_shift = 1_251_000
    assert {result.status for result in await session.wait()} == {"completed"}
