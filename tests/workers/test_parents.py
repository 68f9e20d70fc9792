"""Callers in processes of their own."""

import signal

from tests.support.waiting import PATIENCE


def parent(fleet, name):
    return fleet.spawn("-c", f"from tests.apps.faults import take_turn; take_turn({name!r})")


async def pending_result(module):
    attempt = await module.app.session("s").delegate(module.double, 1)
    await attempt.cancel()
    return attempt.id


async def test_a_parent_killed_before_it_commits_leaves_one_copy_in_the_transcript(fleet):
    module = fleet.load("faults", lease_seconds=1)
    session, result = module.app.session("s"), await pending_result(module)
    killed = parent(fleet, "killed")
    await fleet.until_marked("turn")

    killed.kill()
    async with session.turn(timeout=PATIENCE) as turn:
        await turn.append({"by": "heir", "results": [result.attempt_id for result in turn.results]})

    assert await session.transcript() == [{"by": "heir", "results": [result]}]


async def test_of_two_processes_that_open_a_turn_one_gets_the_pending_result(fleet):
    module = fleet.load("faults", lease_seconds=30)
    result = await pending_result(module)
    parents = [parent(fleet, name) for name in "ab"]
    await fleet.until_marked("parent", 2)
    await fleet.until_marked("turn")

    fleet.open_gate("turn")

    assert [await fleet.until_exited(process) for process in parents] == [0, 0]
    assert [entry["results"] for entry in await module.app.session("s").transcript()] == [[result], []]


async def test_work_ends_though_its_caller_dies_before_it_can_send_a_wakeup(fleet):
    module = fleet.load("faults")
    await fleet.worker()
    code = "from tests.apps.faults import app; app.sync.session('s').delegate('double', 21)"

    caller = fleet.spawn("-c", code, CRASH_AT="publishing")

    assert await fleet.until_exited(caller) == -signal.SIGKILL
    assert [result.output for result in await module.app.session("s").wait(timeout=PATIENCE)] == [42]
