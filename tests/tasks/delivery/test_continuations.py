import hashlib

import pytest

from depute import Conflict
from tests.support.rig import UNLOAD, both_styles, ended, questions, replay
from tests.support.waiting import until, until_record


def record_turns(rig, **options):
    """Declares a continuation that appends its outputs as one entry."""

    @rig.continuation(**options)
    async def wake(turn):
        rig.mark(turn.prompt)
        await turn.append([result.output for result in turn.results])


async def delivered(*attempts):
    return [await until_record(attempt, delivery_status="delivered") for attempt in attempts]


@both_styles
async def test_children_that_end_during_a_turn_all_arrive_unprompted_once_each(rig):
    echo = rig.echo()
    record_turns(rig)
    session = await rig.start()

    async with session.turn() as turn:
        attempts = [rig.app.attempt(child.id) for child in await turn.delegate_many(echo, range(20))]
        for attempt in attempts:
            await attempt.result()
        await rig.sweep()
        assert rig.marks == []
    await delivered(*attempts)
    await rig.sweep()

    (outputs,) = await session.transcript()
    assert sorted(outputs) == list(range(20))


async def test_results_that_land_together_share_one_continuation_and_one_bounded_prompt(rig):
    echo = rig.echo()
    record_turns(rig)
    session = await rig.start(coalesce_seconds=500, lease_seconds=10_000)
    attempts = await session.delegate_many(echo, [str(digit) * 100_000 for digit in range(10)])
    for attempt in attempts:
        await ended(attempt)
    assert await rig.turns() == []

    rig.store.clock_shift = 501_000
    records = await delivered(*attempts)

    (turn,), (prompt,) = await rig.turns(), rig.marks
    assert {record.continuation_run_id for record in records} == {turn.attempt_id}
    assert 15_000 < len(prompt.encode()) <= 16 * 1024
    assert all(str(digit) * 1000 in prompt for digit in range(10))
    assert [len(output) for output in (await session.transcript())[0]] == 10 * [100_000]


@both_styles
async def test_the_parent_makes_no_model_call_while_its_child_works(rig):
    @rig.subagent()
    async def slow(ctx):
        await ctx.sleep(60)
        return "found"

    record_turns(rig)
    session = await rig.start(unload_seconds=UNLOAD, lease_seconds=1000)
    async with session.turn() as turn:
        child = await turn.delegate(slow)
    assert child.id in child.receipt and "do not poll" in child.receipt
    attempt = rig.app.attempt(child.id)
    await until_record(attempt, execution_status="waiting", owner_lease=None)

    rig.store.clock_shift = 30_000
    await rig.sweep()
    assert len(await rig.turns()) == 1

    rig.store.clock_shift = 61_000
    await delivered(attempt)
    assert (len(rig.marks), await session.transcript()) == (1, [["found"]])


async def test_results_that_land_during_a_continuation_start_the_next(rig):
    echo = rig.echo()

    @rig.continuation()
    async def wake(turn):
        rig.mark("woken")
        await rig.gate("reply")
        await turn.append([result.output for result in turn.results])

    session = await rig.start()
    await session.delegate(echo, "first")
    await rig.until_marked("woken")
    await ended(second := await session.delegate(echo, "second"))
    await rig.sweep()
    assert len(await rig.turns()) == 1

    rig.open("reply")
    await delivered(second)
    assert await session.transcript() == [["first"], ["second"]]


async def test_each_profile_has_its_own_continuation_and_one_with_no_handler_has_none(rig):
    echo = rig.echo()
    for profile in ("default", "coder"):

        @rig.continuation(profile=profile)
        async def wake(turn, profile=profile):
            await turn.append([profile, *(result.output for result in turn.results)])

    session = await rig.start()
    async with session.turn():
        attempts = [await rig.session("s", profile=name).delegate(echo, name) for name in ("bare", "default", "coder")]
        for attempt in attempts:
            await ended(attempt)
    await delivered(*attempts[1:])
    await rig.sweep()

    assert sorted(await session.transcript()) == [["coder", "coder"], ["default", "default"]]
    assert (await attempts[0].record()).delivery_status == "undelivered"


async def test_the_sweep_delivers_what_ended_before_any_worker_had_a_handler(rig):
    echo = rig.echo()
    session = await rig.start()
    await ended(attempt := await session.delegate(echo, "early"))
    await rig.sweep()

    record_turns(rig)

    await delivered(attempt)
    assert await session.transcript() == [["early"]]


async def test_notify_says_who_gets_a_result(rig):
    echo = rig.echo()
    record_turns(rig)
    session = await rig.start()
    for notify in ("none", "inbox"):
        await ended(await session.delegate(echo, notify, notify=notify))
    await delivered(await session.delegate(echo, "wake"))

    async with session.turn() as turn:
        assert [result.output for result in turn.results] == ["inbox"]
    assert await session.transcript() == [["wake"]]


@both_styles
async def test_a_continuation_holds_a_cause_for_each_result(rig):
    echo = rig.echo()

    @rig.continuation()
    async def wake(turn):
        rig.mark((turn.attempt_id, turn.causes, turn.prompt))

    session = await rig.start()
    async with session.turn() as turn:
        await ended(first := rig.app.attempt((await turn.delegate(echo, "first", agent_id="scout")).id))
        await ended(second := await session.delegate(echo, "second"))
    records = await delivered(first, second)

    ((turn_id, causes, prompt),) = rig.marks
    digest = hashlib.sha256(b"depute.continuation.input.v1\0" + prompt.encode()).hexdigest()
    assert [cause.model_dump() for cause in causes] == [
        {
            "trigger_type": "async_subagent_result",
            "attempt_id": record.attempt_id,
            "agent_id": record.agent_id,
            "session_id": "s",
            "parent_run_id": record.parent_run_id,
            "child_run_id": record.attempt_id,
            "result_digest": record.result_ref.digest,
            "result_size_bytes": record.result_ref.size_bytes,
            "trace_context": record.trace_context,
            "input_digest": f"sha256:{digest}",
        }
        for record in records
    ]
    assert (await rig.app.attempt(turn_id).record()).parent_run_id == turn.attempt_id


async def test_a_continuation_takes_its_parent_run_and_trace_from_the_oldest_result(rig, monkeypatch):
    echo = rig.echo()
    record_turns(rig)
    session = await rig.start()
    traces = [{"traceparent": f"00-{digit * 32}-{digit * 16}-01"} for digit in "12"]
    monkeypatch.setattr("depute.tasks.engine.requests.trace_context", iter(traces).__next__)

    async with session.turn() as turn:
        await ended(oldest := await turn.delegate(echo, "oldest"))
        await ended(await session.delegate(echo, "newest"))
    (record,) = await delivered(oldest)

    continuation = await rig.app.attempt(record.continuation_run_id).record()
    assert (continuation.parent_run_id, continuation.trace_context) == (turn.attempt_id, traces[0])


async def test_admission_refuses_a_cause_that_does_not_match_and_repeats_harmlessly(rig):
    echo = rig.echo()
    session = await rig.start()
    record = await ended(attempt := await session.delegate(echo, "hello"))
    sid = (await rig.store.read_events(session_id="s", process="test", sid="", after=0))["sid"]
    spec = {"kind": "turn", "subagent_name": "wake", "version": "1", "queue": "q", "recoveries": 3, "notify": "none"}
    cause = {"attempt_id": attempt.id, "digest": record.result_ref.digest, "size_bytes": 5, "expired": False}

    async def admit(**wrong):
        arguments = {"profile": "default", "turn_id": "turn_1", "spec": spec, "input": "[]", "timeout": None}
        await rig.store.admit(sid=sid, causes=[cause | wrong], **arguments)

    for wrong in ({"digest": "sha256:other"}, {"size_bytes": 6}):
        with pytest.raises(Conflict, match="does not match"):
            await admit(**wrong)
    assert await rig.turns() == []

    await admit()
    await admit()
    assert len(await rig.turns()) == 1
    assert (await attempt.record()).delivery_claim.continuation_run_id == "turn_1"


@both_styles
async def test_a_replayed_continuation_is_the_same_turn_and_appends_each_entry_once(rig):
    echo = rig.echo()

    @rig.continuation()
    async def wake(turn):
        async def reply():
            await turn.append("in a step")

        rig.mark((turn.attempt_id, turn.prompt))
        await turn.append("before")
        await turn.step("reply", reply)
        await turn.ask("go on?")
        await turn.append("after")

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(echo, "hello")
    await replay(session, rig.app.attempt((await questions(session))[0].attempt_id))
    await delivered(attempt)

    assert rig.marks == 2 * rig.marks[:1]
    assert await session.transcript() == ["before", "in a step", "after"]


async def test_a_continuation_keeps_only_what_the_last_run_of_a_step_appended(rig):
    echo = rig.echo()

    @rig.continuation()
    async def wake(turn):
        async def reply():
            await turn.append(f"reply of run {turn.generation}")
            await turn.ask("send it?")

        await turn.step("reply", reply)
        await turn.ask("go on?")

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(echo, "hello")
    for _ in range(2):
        await replay(session, rig.app.attempt((await questions(session))[0].attempt_id))
    await delivered(attempt)

    assert await session.transcript() == ["reply of run 2"]


@both_styles
async def test_a_continuation_out_of_retries_leaves_its_results_to_an_explicit_turn(rig):
    echo = rig.echo()

    @rig.continuation(retries=1)
    async def wake(turn):
        await turn.append("half")
        raise ConnectionError(rig.mark(turn.attempt_id))

    session = await rig.start()
    attempt = await session.delegate(echo, "hello")
    record = await until_record(attempt, release_reason="consumer_terminated")
    await rig.sweep()

    assert rig.marks == 2 * [record.automatic_continuation_suppressed_by_run_id]
    assert len(await rig.turns()) == 1
    async with session.turn() as turn:
        assert ([result.output for result in turn.results], await turn.transcript()) == (["hello"], [])


async def test_a_failed_explicit_turn_leaves_its_results_to_a_continuation(rig):
    echo = rig.echo()
    record_turns(rig)
    session = await rig.start()

    with pytest.raises(KeyError):
        async with session.turn() as turn:
            attempt = await turn.delegate(echo, "hello")
            await attempt.result()
            raise KeyError

    await delivered(rig.app.attempt(attempt.id))
    assert await session.transcript() == [["hello"]]


@both_styles
async def test_cancelling_a_session_suppresses_what_was_accepted_before_and_nothing_after(rig):
    echo = rig.echo()
    record_turns(rig)
    session = await rig.start()
    before = await session.delegate(echo, "before", delay=1000)

    await session.cancel("stop")
    await delivered(await session.delegate(echo, "after"))

    assert await session.transcript() == [["after"]]
    assert (await ended(before)).automatic_continuation_suppressed_by_run_id
    assert [result.cancellation_reason for result in await session.wait()] == ["stop"]


async def test_continuations_stop_at_their_cap_until_an_explicit_turn(rig):
    echo = rig.echo()

    @rig.continuation()
    async def wake(turn):
        await turn.delegate(echo, rig.mark("again"))

    async def suppressed():
        return [record for record in await rig.records() if record.automatic_continuation_suppressed_by_run_id]

    session = await rig.start(max_continuations=3)
    await session.delegate(echo, "start")
    await until(suppressed)
    assert len(rig.marks) == 3

    async with session.turn() as turn:
        assert len(turn.results) == 1
        await turn.delegate(echo, "start")
    await rig.until_marked("again", 6)
