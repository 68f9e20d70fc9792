import asyncio

from depute import Conflict
from tests.support.rig import UNLOAD, both_styles, ended, questions, replay, until_unloaded
from tests.support.waiting import until


@both_styles
async def test_a_replay_repeats_no_effect_of_a_context_call(rig):
    held = rig.held()

    @rig.subagent()
    async def agent(ctx):
        child = await ctx.delegate(held, "child")
        await child.steer("hurry")
        await ctx.append("entry")
        await ctx.spend(tokens=5)
        await ctx.milestone("tests", False)
        await ctx.ask("go on?")
        rig.open("child")
        await child.result()
        return await ctx.transcript()

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await replay(session, attempt)

    assert await attempt.result() == ["entry"]
    parent, child = await rig.records()
    assert (parent.usage.tokens, parent.usage.milestone_failures) == (5, 1)
    assert child.unread_messages == ["hurry"]


@both_styles
async def test_a_replay_reads_what_the_first_run_read_though_the_state_has_changed(rig):
    held, seen = rig.held(), []

    @rig.subagent()
    async def agent(ctx):
        await rig.gate("steered")
        child = await ctx.delegate(held, "child")
        read = [await ctx.messages(), await ctx.transcript(), (await child.record()).is_terminal]
        read.append(await ctx.wait([child], timeout=0))
        try:
            await child.result(0)
        except TimeoutError:
            read.append("timed out")
        try:
            await ctx.delegate(held, "child", agent_id=child.id)
        except Conflict:
            read.append("busy")
        await ctx.append("later")
        seen.append(read)
        await ctx.ask("go on?")
        return await ctx.messages()

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await attempt.steer("first")
    rig.open("steered")
    await questions(session)
    rig.open("child")
    await ended(rig.app.attempt((await rig.records())[1].attempt_id))
    await attempt.steer("second")
    await replay(session, attempt)

    assert await attempt.result() == ["second"]
    assert len(seen) > 1
    assert all(read == [["first"], [], False, [], "timed out", "busy"] for read in seen)


@both_styles
async def test_identical_calls_each_have_their_effect_unless_they_share_a_key(rig):
    echo = rig.echo()

    @rig.subagent()
    async def agent(ctx):
        for _ in range(3):
            await ctx.spend(turns=1)
            await ctx.spend(tokens=1, key="once")
            await ctx.delegate(echo, "each")
            await ctx.delegate(echo, "once", key="once")
        return [result.output for result in await ctx.wait()]

    session = await rig.start()
    attempt = await session.delegate(agent)

    assert await attempt.result() == ["each", "once", "each", "each"]
    usage = (await attempt.record()).usage
    assert (usage.turns, usage.tokens) == (3, 1)


@both_styles
async def test_a_loop_of_sleeps_sleeps_each_time_and_a_replay_only_what_is_left(rig):
    @rig.subagent()
    async def agent(ctx):
        for index in range(2):
            await ctx.sleep(1000)
            await ctx.step(f"woke {index}", rig.mark, index)

    session = await rig.start(unload_seconds=UNLOAD, lease_seconds=10_000)
    attempt = await session.delegate(agent)
    assert (await until_unloaded(attempt)).waiting_reason == "sleep"

    rig.store.clock_shift = 1_001_000
    await rig.until_marked(0)
    await until_unloaded(attempt)
    assert rig.marks == [0]

    rig.store.clock_shift = 2_100_000
    await attempt.result()
    assert rig.marks == [0, 1]


async def test_the_order_of_different_concurrent_calls_does_not_matter(rig):
    echo, seen = rig.echo(), []

    @rig.subagent()
    async def agent(ctx):
        words = ["a", "b", "c"][:: 1 if ctx.generation == 1 else -1]
        children = await asyncio.gather(*(ctx.delegate(echo, word) for word in words))
        seen.append({word: child.id for word, child in zip(words, children, strict=True)})
        await ctx.ask("go on?")

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await replay(session, attempt)
    await attempt.result()

    assert seen == 2 * seen[:1]
    assert len(await rig.records(name="echo")) == 3


@both_styles
async def test_a_retry_keeps_what_succeeded_and_runs_what_failed_afresh(rig):
    def flaky(name):
        if rig.marks.count(rig.mark(name)) == 1 and name.startswith("bad"):
            raise ConnectionError

    @rig.subagent()
    async def child(ctx, name: str):
        flaky(name)

    @rig.subagent(retries=1)
    async def agent(ctx):
        await ctx.step("good", flaky, "good step")
        await ctx.delegate_many(child, ["good child", "bad child"])
        results = await ctx.wait()
        await ctx.step("bad", flaky, "bad step")
        return [result.status for result in results]

    session = await rig.start()

    assert await (await session.delegate(agent)).result() == ["completed", "completed"]
    assert sorted(rig.marks) == ["bad child", "bad child", "bad step", "bad step", "good child", "good step"]


async def test_a_wait_in_a_retry_does_not_take_children_that_are_delegated_after_it(rig):
    @rig.subagent()
    async def child(ctx, name: str):
        if rig.marks.count(rig.mark(name)) == 1 and name == "first":
            raise ConnectionError
        return name

    @rig.subagent(retries=1)
    async def agent(ctx):
        await ctx.delegate(child, "first")
        first = await ctx.wait()
        await ctx.delegate(child, "second")
        if ctx.generation == 1:
            raise ConnectionError
        return [[result.output for result in results] for results in (first, await ctx.wait())]

    session = await rig.start()

    assert await (await session.delegate(agent)).result() == [["first"], ["second"]]


async def test_an_attempt_keeps_the_version_that_it_was_accepted_under(rig):
    @rig.subagent(name="agent", version="1")
    async def old(ctx):
        await ctx.ask("go on?")
        return "old"

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate("agent")

    @rig.subagent(name="agent", version="2")
    async def new(ctx):
        return "new"

    await replay(session, attempt)

    assert await attempt.result() == "old"
    assert await (await session.delegate("agent")).result() == "new"


async def test_a_version_that_nobody_has_says_so_wakes_no_worker_and_starts_once_served(rig):
    rig.echo(name="agent", version="1")
    session = await rig.start(sweep_seconds=0.02)
    newer = type(rig)("async").echo(name="agent", version="2")
    attempt = await session.delegate(newer, "hello")
    woken = []
    rig.store.on_wakeups = woken.append

    async def has_beaten():
        return (await rig.inspector.fleet()).workers[0].seen_at

    beats = set()
    while len(beats) < 5:
        beats.add(await until(has_beaten))
    assert (await attempt.record()).waiting_reason == "unserved"
    assert woken == []

    rig.echo(name="agent", version="2")
    assert await attempt.result() == "hello"
