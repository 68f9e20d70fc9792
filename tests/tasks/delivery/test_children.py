import pytest

from depute import Conflict, LimitExceeded
from tests.support.rig import UNLOAD, both_styles, ended, failure, replay
from tests.support.waiting import until_record

SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}


@both_styles
async def test_the_process_table_has_a_row_for_each_agent_and_none_for_a_turn(rig):
    echo, held = rig.echo(role="explore", isolation="read_only", capabilities=["search"]), rig.held()
    session = await rig.start()
    async with session.turn() as turn:
        for value in ("first", "latest"):
            await (await turn.delegate(echo, value, agent_id="scout")).result()
    await session.delegate(held, "running")
    await (await session.delegate(held, "stopped", delay=1000)).cancel()

    scout, running, stopped = await session.processes()

    assert scout.model_dump(exclude={"attempt_id", "result"}) == {
        "agent_id": "scout",
        "name": "echo",
        "parent_session_id": "s",
        "parent_attempt_id": None,
        "role": "explore",
        "isolation": "read_only",
        "context_inheritance": "system_only",
        "permitted_capability_ids": ["search"],
        "state": "joined",
        "termination": "completed",
    }
    assert scout.result.content == "latest"
    assert (running.state, running.termination, running.result) == ("running", None, None)
    assert (stopped.state, stopped.termination) == ("failed", "user_abort")


@both_styles
async def test_a_parent_that_returns_early_ends_with_its_last_child_and_lists_those_unread(rig):
    held = rig.held()

    @rig.subagent()
    async def parent(ctx):
        read, *unread = await ctx.delegate_many(held, ["read", "quick", "slow"])
        await read.result()
        return [child.id for child in unread]

    session = await rig.start()
    rig.open("read"), rig.open("quick")
    attempt = await session.delegate(parent)
    await until_record(attempt, execution_status="waiting", waiting_reason="children", owner_lease=None)

    rig.open("slow")
    (result,) = await session.wait()

    assert result.unread_children == result.output
    assert {record.delivered_claim_id for record in await rig.records(name="held")} == {attempt.id}


@both_styles
async def test_a_parent_cancels_its_children_only_when_it_fails_for_good_and_never_a_detached_one(rig):
    held = rig.held()

    @rig.subagent(retries=1)
    async def parent(ctx):
        await ctx.delegate(held, "own")
        await ctx.delegate(held, "detached", detach=True)
        await rig.gate(f"fail {ctx.generation}")
        raise ConnectionError

    session = await rig.start(cancel_grace_seconds=0)
    attempt = await session.delegate(parent)
    rig.open("fail 1")
    await until_record(attempt, generation=2)
    own, detached = (rig.app.attempt(record.attempt_id) for record in await rig.records(name="held"))
    assert not (await own.record()).is_terminal

    rig.open("fail 2")
    assert (await failure(attempt)).termination == "error"
    assert attempt.id in (await failure(own)).cancellation_reason
    rig.open("detached")
    assert [result.output for result in await session.wait()] == ["detached"]
    assert (await detached.record()).parent_attempt_id is None


async def test_children_inherit_metadata(rig):
    @rig.subagent()
    async def child(ctx):
        return ctx.metadata

    @rig.subagent()
    async def parent(ctx):
        return await (await ctx.delegate(child, metadata={"level": 2})).result()

    session = await rig.start()
    attempt = await session.delegate(parent, metadata={"user": "ada", "level": 1})

    assert await attempt.result() == {"user": "ada", "level": 2}


@both_styles
@pytest.mark.parametrize("parent_is_a_turn", [True, False])
async def test_a_child_is_seeded_with_its_parents_transcript_at_that_moment(rig, parent_is_a_turn):
    seeds = [
        ({"role": "explore"}, [SYSTEM]),
        ({"role": "verify"}, [SYSTEM]),
        ({"role": "plan"}, [SYSTEM, USER]),
        ({"role": "implement"}, [SYSTEM, USER]),
        ({}, []),
        ({"inherit": "full"}, [SYSTEM, USER]),
        ({"role": "plan", "inherit": "none"}, []),
    ]

    async def child(ctx):
        await rig.gate("read")
        await ctx.append("own")
        return await ctx.transcript()

    children = [rig.subagent(name=f"child{index}", **options)(child) for index, (options, _) in enumerate(seeds)]

    async def parent(ctx):
        await ctx.append(SYSTEM, USER)
        for child in children:
            await ctx.delegate(child)
        await ctx.append(SYSTEM | {"content": "later"})
        rig.open("read")
        return [result.output for result in await ctx.wait()], len(await ctx.transcript())

    declared = rig.subagent()(parent)
    session = await rig.start()
    if parent_is_a_turn:
        async with session.turn() as turn:
            transcripts, length = await parent(turn)
    else:
        transcripts, length = await (await session.delegate(declared)).result()

    assert transcripts == [[*seed, "own"] for _, seed in seeds]
    assert length == 3


@both_styles
async def test_delegating_to_a_finished_agent_continues_its_transcript_and_a_live_one_refuses(rig):
    @rig.subagent(inherit="full")
    async def agent(ctx, text: str):
        await rig.gate("go")
        await ctx.append(text)
        return await ctx.transcript()

    session = await rig.start()
    async with session.turn() as turn:
        await turn.append(USER)
    first = await session.delegate(agent, "one", agent_id="scout")
    with pytest.raises(Conflict, match="still at work"):
        await session.delegate(agent, "refused", agent_id="scout")
    rig.open("go")
    await first.result()

    assert await (await session.delegate(agent, "two", agent_id="scout")).result() == [USER, "one", "two"]


@both_styles
@pytest.mark.parametrize(
    ("limit", "value", "agents"), [("max_tree_depth", 3, 31), ("max_descendants", 22, 21), ("max_open_attempts", 5, 1)]
)
async def test_agents_that_each_delegate_five_more_are_stopped_by_the_limits(rig, limit, value, agents):
    @rig.subagent()
    async def swarm(ctx):
        try:
            await ctx.delegate_many("swarm", [None] * 5)
        except LimitExceeded as error:
            rig.mark(str(error))

    session = await rig.start(**{limit: value})
    await (await session.delegate(swarm)).result()

    assert len(await session.processes()) == agents
    assert rig.marks and all(limit in error for error in rig.marks)


async def test_detaching_does_not_evade_the_depth_limit(rig):
    @rig.subagent()
    async def chain(ctx):
        await (await ctx.delegate("chain", detach=True)).result()

    session = await rig.start(max_tree_depth=3)
    record = await ended(await session.delegate(chain))

    assert "max_tree_depth" in record.result_ref.error
    assert len(await rig.records()) == 3


async def test_a_replay_meets_the_same_limit_though_there_is_room_by_then(rig):
    echo = rig.echo()

    @rig.subagent()
    async def parent(ctx):
        try:
            await ctx.delegate_many(echo, [1, 2])
        except LimitExceeded:
            rig.mark("refused")
        await ctx.ask("go on?")

    session = await rig.start(max_open_attempts=3, unload_seconds=UNLOAD)
    filler = await session.delegate(echo, None, delay=1000)
    attempt = await session.delegate(parent)
    await rig.until_marked("refused")
    await filler.cancel()
    await replay(session, attempt)
    await attempt.result()

    assert rig.marks == 2 * ["refused"]
