import inspect
from datetime import timedelta

import pytest

from depute.records.errors import Fenced
from depute.records.outcomes import Outcome
from depute.store.store import Store
from depute.tasks.core.unwrapping import unwrap
from tests.support.engine import LEASE

SPEC = {"kind": "subagent", "subagent_name": "job", "version": "1", "queue": "depute", "recoveries": 3}
OWNER_SCRIPTS = {
    "accept": {
        "session_id": "chat",
        "spec": SPEC,
        "items": [{"id": "x", "input": "1", "identity": "i"}],
        "remaining": 1,
    },
    "append": {"identity": "i", "entries": [{"text": "1", "system": False}]},
    "ask": {"identity": "i", "question_id": "q", "body": "{}", "expires_at": None},
    "await_answer": {"question_id": "q", "process": "h"},
    "begin": {},
    "cancel": {"attempt_id": "x", "identity": "i"},
    "commit": {"fingerprint": "f", "outcome": Outcome().header()},
    "consume": {"ids": [], "identity": "i", "entry": "{}"},
    "cool_down": {"duration": 1000},
    "forget": {"identities": ["i"], "children": []},
    "park": {"reason": "sleep"},
    "plan_run": {"session_id": "chat", "run_id": "r", "plan": {}, "identity": "i"},
    "read_messages": {"identity": "i"},
    "resume": {},
    "retry": {"delay": 0, "reason": "retry"},
    "spend": {"identity": "i", "usage": {"tokens": 1}},
    "steer": {"attempt_id": "x", "message": "m", "key": "k", "identity": "i"},
    "unload": {"reason": "sleep", "attempts": [], "questions": [], "wake_at": None},
    "write_entry": {"identity": "i", "entry": b"{}"},
}
# Found by signature, so that a new script is tested without being listed: the fence comes before its arguments.
FENCED = [name for name, member in inspect.getmembers(Store, inspect.isfunction) if "fence" in member.__annotations__]
FENCED.remove("save_schedule")  # it is no script, and passes its fence to `put_schedule`


def test_the_owners_scripts_are_found_by_their_signatures():
    assert set(OWNER_SCRIPTS) <= set(FENCED)


@pytest.mark.parametrize("script", FENCED)
async def test_a_write_needs_both_the_current_generation_and_its_token(engine, script):
    _, stale = await engine.start()
    await engine.lapse()
    current = await engine.dequeue()

    for fence in (stale.fence, current.fence | {"generation": 1}, current.fence | {"token": stale.fence["token"]}):
        with engine.refuses(Fenced):
            await getattr(engine.store, script)(fence, **OWNER_SCRIPTS.get(script, {}))
    assert await current.succeed() == "completed"


async def test_a_stale_owner_can_neither_renew_nor_hand_over(engine):
    _, stale = await engine.start()
    await engine.lapse()
    await engine.dequeue()
    await engine.store.renew_process(process=stale.process)
    before = engine.snapshot()

    assert await engine.store.renew(leases={stale.fence["token"]: stale.attempt_id}, process=stale.process) == {
        stale.fence["token"]: "lost"
    }
    await engine.store.hand_over(fences=[stale.fence])
    assert engine.snapshot() == before


async def test_each_dequeue_raises_the_generation_and_the_timeline_says_whose_it_was(engine):
    attempt = await engine.session.delegate(engine.job)
    await engine.dequeue(process="first")
    lease = (await attempt.record()).owner_lease
    assert (lease.host_instance_id, lease.fencing_generation) == ("first", 1)
    assert lease.lease_expires_at - lease.heartbeat_at == timedelta(seconds=LEASE)

    await engine.lapse()
    lost = await attempt.record()
    assert (lost.execution_status, lost.owner_lease) == ("waiting", None)

    await (await engine.dequeue(process="second")).succeed()
    assert [(row.event, row.host_instance_id, row.fencing_generation) for row in (await attempt.record()).timeline] == [
        ("accepted", None, None),
        ("running", "first", 1),
        ("lost", "first", 1),
        ("running", "second", 2),
        ("completed", "second", 2),
    ]


async def test_the_timeline_is_bounded_and_keeps_its_first_and_latest_entries(engine):
    attempt, owner = await engine.start()
    for _ in range(30):
        await engine.store.park(owner.fence, reason="sleep")
        await engine.store.resume(owner.fence)
    await owner.succeed()
    events = [row.event for row in (await attempt.record()).timeline]
    assert (len(events), events[0], events[-1]) == (32, "accepted", "completed")


async def test_a_dequeue_that_is_sent_again_returns_the_same_attempts(engine):
    attempts = await engine.session.delegate_many(engine.job, [1, 2, 3])
    request = {"queue": "depute", "routes": {unwrap(engine.job).route: "job"}, "process": "h", "tokens": ["t", "u"]}
    for assignments in await engine.store.dequeue(**request), await engine.store.dequeue(**request):
        assert [(one["attempt_id"], one["token"], one["generation"], one["attachment"]) for one in assignments] == [
            (attempts[0].id, "t", 1, "1"),
            (attempts[1].id, "u", 1, "2"),
        ]


async def test_a_dequeue_of_many_keeps_to_priorities_turns_and_limits(engine):
    await engine.publish(engine.job, concurrency=5)
    for session, count in ("a", 4), ("b", 2):
        await engine.app.session(session).delegate_many(engine.job, [f"{session}{n}" for n in range(count)])
    await engine.app.session("b").delegate(engine.job, "urgent", priority=1)

    assignments = await engine.store.dequeue(
        queue="depute", routes={unwrap(engine.job).route: "job"}, process="h", tokens=[*"1234567"]
    )

    assert [one["attachment"].strip('"') for one in assignments] == ["urgent", "a0", "b0", "a1", "b1"]


async def test_a_dequeue_of_many_stops_at_a_mebibyte_of_input(make_engine):
    engine = await make_engine(format=1)  # where nothing is compressed
    await engine.session.delegate_many(engine.job, ["x" * 600_000] * 3)

    assignments = await engine.store.dequeue(
        queue="depute", routes={unwrap(engine.job).route: "job"}, process="h", tokens=[*"123"]
    )

    assert len(assignments) == 2


async def test_an_expired_lease_may_be_renewed_until_the_sweep_reclaims_it(engine):
    (_, late), (_, gone) = await engine.start(), await engine.start()
    await engine.store.sweep_leases()
    engine.advance(LEASE + 1)
    assert await engine.renew(late) == {}
    await engine.store.sweep_leases()

    assert await engine.renew(late, gone) == {gone.fence["token"]: "lost"}
    assert await late.succeed() == "completed"


async def test_after_a_gap_in_the_sweeps_owners_get_one_lease_length_to_renew(engine):
    attempt, _ = await engine.start()
    await engine.store.sweep_leases()
    for seconds, status in [(10 * LEASE, "running"), (0.8 * LEASE, "running"), (0.3 * LEASE, "waiting")]:
        engine.advance(seconds)
        await engine.store.sweep_leases()
        assert (await attempt.record()).execution_status == status


async def test_one_sweep_script_reclaims_a_bounded_share_and_says_that_more_is_left(engine):
    for _ in range(60):
        await engine.start()
    engine.advance(LEASE + 1)
    assert await engine.store.sweep_leases() is True
    assert (await engine.store.read_load())["leases"] == 10
    assert await engine.store.sweep_leases() is False
    assert (await engine.store.read_load())["leases"] == 0


async def begun(engine, definition):
    owner = await engine.dequeue(definition)
    await engine.store.begin(owner.fence)
    return owner


@pytest.mark.parametrize("recoveries", [0, 1, 3])
async def test_a_lost_attempt_runs_again_as_often_as_its_recoveries_and_then_fails(engine, recoveries):
    fragile = engine.declare("fragile", recoveries=recoveries)
    attempt = await engine.session.delegate(fragile)
    for _ in range(recoveries + 1):
        await begun(engine, fragile)
        await engine.lapse()
    record = await attempt.record()
    assert (record.failure_category, record.generation) == ("host_process_lost", recoveries + 1)


async def test_a_new_journal_entry_starts_the_count_of_losses_again(engine):
    fragile = engine.declare("fragile", recoveries=1)
    await engine.session.delegate(fragile)
    for index in range(4):
        await (await begun(engine, fragile)).ctx.step(f"step {index}", int)
        await engine.lapse()
    assert await (await begun(engine, fragile)).succeed() == "completed"


async def test_a_loss_while_starting_is_free_even_with_no_recoveries(engine):
    once = engine.declare("once", recoveries=0)
    attempt, _ = await engine.start(definition=once)
    assert (await attempt.record()).execution_status == "starting"
    await engine.lapse()
    assert await (await begun(engine, once)).succeed() == "completed"


async def test_a_loss_while_waiting_and_a_hand_over_are_free(engine):
    fragile = engine.declare("fragile", recoveries=1)
    await engine.session.delegate(fragile)
    for _ in range(3):
        await engine.store.park((await begun(engine, fragile)).fence, reason="sleep")
        await engine.lapse()
        await engine.store.hand_over(fences=[(await begun(engine, fragile)).fence])
    assert await (await begun(engine, fragile)).succeed() == "completed"


async def test_with_no_recoveries_a_function_that_began_never_runs_again(engine):
    once = engine.declare("once", recoveries=0)
    waiting, handed_over = await engine.session.delegate_many(once, [1, 2])
    await engine.store.park((await begun(engine, once)).fence, reason="sleep")
    await engine.store.hand_over(fences=[(await begun(engine, once)).fence])
    await engine.lapse()
    for attempt in (waiting, handed_over):
        assert (await attempt.record()).failure_category == "host_process_lost"


async def test_an_attempt_that_kills_every_worker_fails_alone(engine):
    attempts = await engine.session.delegate_many(engine.job, range(20))
    killer = attempts[7]
    for life in range(40):
        owners = []
        while owner := await engine.dequeue(process=f"worker {life}"):
            await engine.store.begin(owner.fence)
            owners.append(owner)
        if killer.id in [owner.attempt_id for owner in owners]:
            await engine.lapse()
        else:
            for owner in owners:
                await owner.succeed()

    assert (await killer.record()).failure_category == "host_process_lost"
    assert (await engine.inspector.fleet()).counts["completed"] == 19
